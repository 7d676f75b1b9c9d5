"""Pattern matching for cues, scope terminators, terms and label rules.

There are two stages: a vectorized phrase search over the batch, then each pattern's conditions on each occurrence.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from notesift.nlp.arrays import IntArray
from notesift.nlp.lexicon import split_words, stem_word
from notesift.nlp.patterns import Pattern
from notesift.nlp.phrases import PhraseTable, Spans
from notesift.nlp.segmentation import Segmentation, SpanContext
from notesift.nlp.spelling import correct_word, normalize_abbreviations

Predicate = Callable[[SpanContext], bool]


def compile_predicate(pattern: Pattern) -> Predicate | None:
    """Return a predicate that evaluates the pattern's conditions, cheapest first, or None if it has none."""
    sections, not_sections = pattern.sections, pattern.not_sections
    searches = [
        # Consecutive matches often share a sentence, which is then searched once.
        (attribute, functools.lru_cache(1)(regex.search) if attribute == "passage" else regex.search, is_required)
        for attribute, regex, is_required in (
            ("after", pattern.after, True),
            ("before", pattern.before, True),
            ("passage", pattern.sentence, True),
            ("after", pattern.not_after, False),
            ("before", pattern.not_before, False),
            ("passage", pattern.not_sentence, False),
        )
        if regex
    ]

    def is_satisfied(context: SpanContext) -> bool:
        if context.section in not_sections or (sections and context.section not in sections):
            return False
        # A generator doubles the cost of this hot loop.
        for attribute, search, is_required in searches:
            if (search(getattr(context, attribute)) is None) is is_required:
                return False
        return True

    return is_satisfied if searches or sections or not_sections else None


@functools.lru_cache(2**13)
def _normalize_word(word: str, inflected: bool) -> tuple[str, ...]:
    """Return the tokens that one whitespace-delimited word of a phrase has in a clean note."""
    words = split_words(correct_word(word))
    return tuple(map(stem_word, words) if inflected else words)


class Matcher[P: Pattern]:
    """The phrases that belong to the same patterns form a group. A search reports each occurrence's group index."""

    def __init__(self, patterns: Sequence[P], *, inflected: bool = False) -> None:
        """If `inflected` is true, phrases are matched by stem, so plurals and spelling variants match too."""
        self._inflected = inflected
        group_by_phrase: dict[tuple[str, ...], tuple[int, ...]] = {}
        for index, pattern in enumerate(patterns):
            for phrase in pattern.phrases:
                words: tuple[str, ...] = ()
                for word in normalize_abbreviations(phrase).split():
                    words += _normalize_word(word, inflected)
                if index not in (group := group_by_phrase.get(words, ())):
                    group_by_phrase[words] = (*group, index)
        groups = {group: index for index, group in enumerate(dict.fromkeys(group_by_phrase.values()))}
        predicates = list(map(compile_predicate, patterns))
        self.phrase_patterns = [[(patterns[index], predicates[index]) for index in group] for group in groups]
        """For each group index, the patterns that contain its phrases, each with its predicate."""
        self._indexed_predicates = [[(index, predicates[index]) for index in group] for group in groups]
        self._unconditional_choice = np.array([-1 if predicates[group[0]] else group[0] for group in groups], np.int64)
        self._table = PhraseTable.from_phrases(
            zip(group_by_phrase, map(groups.__getitem__, group_by_phrase.values()), strict=True)
        )

    def __call__(
        self, segmentation: Segmentation, start_indices: IntArray | None = None
    ) -> list[tuple[SpanContext, P]]:
        """Return the matches whose conditions are satisfied, sorted by start, descending length and pattern order.

        `start_indices`, if given, are the only token indices at which a match may start.
        """
        return self.filter_matches(segmentation, *self.find_phrases(segmentation, start_indices))

    def find_phrases(self, segmentation: Segmentation, start_indices: IntArray | None) -> tuple[Spans, IntArray]:
        """Return the phrase occurrences and their group indices, without evaluating conditions."""
        token_hashes = segmentation.tokens.stem if self._inflected else segmentation.tokens.lower
        return self._table.find_matches(token_hashes, segmentation.is_sentence_start, start_indices)

    def filter_matches(
        self, segmentation: Segmentation, spans: Spans, group_indices: IntArray
    ) -> list[tuple[SpanContext, P]]:
        """Evaluate the conditions on the occurrences from `find_phrases`, and return the matches that pass."""
        if not len(spans):
            return []
        return [
            (context, pattern)
            for context, group_index in zip(segmentation.build_contexts(spans), group_indices.tolist(), strict=True)
            for pattern, predicate in self.phrase_patterns[group_index]
            if predicate is None or predicate(context)
        ]

    def select_patterns(self, segmentation: Segmentation, spans: Spans, group_indices: IntArray) -> IntArray:
        """Return, for each occurrence from `find_phrases`, the index of the first pattern that it satisfies, or -1."""
        pattern_indices: IntArray = self._unconditional_choice[group_indices]
        if len(conditional := np.flatnonzero(pattern_indices < 0)):
            contexts, choices = segmentation.build_contexts(spans[conditional]), []
            for context, group_index in zip(contexts, group_indices[conditional].tolist(), strict=True):
                for index, predicate in self._indexed_predicates[group_index]:
                    if predicate is None or predicate(context):
                        choices.append(index)
                        break
                else:
                    choices.append(-1)
            pattern_indices[conditional] = choices
        return pattern_indices
