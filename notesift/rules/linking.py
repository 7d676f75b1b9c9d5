"""Match rules through the pipeline's linked mentions, so that a synonym of a concept matches the concept's rule."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from notesift.nlp.arrays import IntArray, expand_ranges
from notesift.nlp.concepts.vocabulary import compute_stems
from notesift.nlp.matcher import Predicate, compile_predicate
from notesift.nlp.pipeline import Batch
from notesift.nlp.segmentation import SpanContext, to_spans
from notesift.nlp.stages import Concept
from notesift.rules.engine import RuleMatch
from notesift.rules.schema import Rule

_CACHE_SIZE = 50_000


def is_general_rule(rule: Rule) -> bool:
    """Whether the rule's phrases match with no particular wording around them."""
    return not (rule.before or rule.after or rule.sentence)


class MentionMatcher[R: Rule]:
    """Matches a mention to the first general rule that has the concept's name among its phrases."""

    def __init__(self, rules: Sequence[R], find_fallback: Callable[[Concept], R | None] | None = None) -> None:
        """`find_fallback` provides the rule of a concept that no rule names."""
        self._rules_by_name = {
            compute_stems(phrase): rule for rule in reversed(rules) if is_general_rule(rule) for phrase in rule.phrases
        }
        self._find_fallback = find_fallback
        self._find_rule = lru_cache(_CACHE_SIZE)(self._resolve_concept)

    def find_matches(
        self, batch: Batch, within: IntArray, existing: Sequence[SpanContext]
    ) -> Iterator[tuple[RuleMatch[R], bool]]:
        """Yield, without flags, the matches that start at `within` and have a token outside the `existing` spans.

        Each comes with whether it overlaps one of those spans.
        """
        mentions, segmentation = batch.mentions, batch.segmentation
        spans, existing_spans = mentions.spans, to_spans(list(existing))
        is_covered = np.zeros(len(segmentation.tokens), bool)
        is_covered[expand_ranges(existing_spans.start, existing_spans.end)] = True
        is_allowed = np.zeros(len(segmentation.tokens), bool)
        is_allowed[within] = True
        covered_tokens = is_covered.nonzero()[0]
        covered_counts = covered_tokens.searchsorted(spans.end) - covered_tokens.searchsorted(spans.start)
        selected = np.flatnonzero(is_allowed[spans.start] & (covered_counts < spans.end - spans.start))
        # Resolving a concept can parse a category's titles, so only those of the selected mentions are resolved.
        concepts = mentions.concept[selected].tolist()
        resolved = {index: self._find_rule(mentions.concepts[index]) for index in set(concepts)}
        selected = selected[np.array([resolved[index] is not None for index in concepts], bool)]
        for context, concept, covered_count in zip(
            segmentation.build_contexts(spans[selected]),
            mentions.concept[selected].tolist(),
            covered_counts[selected].tolist(),
            strict=True,
        ):
            if (pair := resolved[concept]) and (pair[1] is None or pair[1](context)):
                yield RuleMatch(context, pair[0], {}), covered_count > 0

    def add_matches(self, batch: Batch, within: IntArray, notes: Sequence[list[RuleMatch[R]]]) -> None:
        """Append to each note's matches, with their flags, those that overlap none of them."""
        existing = [match.context for matches in notes for match in matches]
        added = [match for match, overlaps in self.find_matches(batch, within, existing) if not overlaps]
        all_flags = batch.compute_flags(to_spans([match.context for match in added])) if added else []
        for (context, rule, _), flags in zip(added, all_flags, strict=True):
            if rule.unless.isdisjoint(flags) and rule.flagged.issubset(flags):
                notes[context.note].append(RuleMatch(context, rule, flags))

    def _resolve_concept(self, concept: Concept) -> tuple[R, Predicate | None] | None:
        rule = self._rules_by_name.get(compute_stems(concept.name))
        if rule is None and self._find_fallback:
            rule = self._find_fallback(concept)
        return None if rule is None else (rule, compile_predicate(rule))
