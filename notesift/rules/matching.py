"""Find the occurrences of rules' phrases and concepts that satisfy the rules' conditions."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from notesift.nlp.arrays import BoolArray, IntArray, expand_ranges
from notesift.nlp.matcher import Matcher, Predicate, compile_predicate
from notesift.nlp.patterns import Pattern
from notesift.nlp.phrases import Spans
from notesift.nlp.pipeline import Batch
from notesift.nlp.segmentation import Segmentation, SpanContext, normalize_text
from notesift.nlp.stages import Concept
from notesift.rules.schema import ContextPattern, Rule

_NO_REQUIREMENT = -1


class _IndexLists:
    """Lists of indices in compressed sparse row form."""

    def __init__(self, lists: Sequence[Sequence[int]]) -> None:
        self._values = np.fromiter(chain.from_iterable(lists), np.int64)
        self._offsets = np.cumsum([0, *map(len, lists)])

    def expand_rows(self, rows: IntArray) -> tuple[IntArray, IntArray]:
        """Return the concatenated lists of `rows`, as each value's index in `rows` and the value."""
        starts, ends = self._offsets[rows], self._offsets[rows + 1]
        return np.arange(len(rows)).repeat(ends - starts), self._values[expand_ranges(starts, ends)]


class RuleMatcher:
    """One phrase search serves all the rules, and a second one all their `required_phrases`."""

    def __init__(self, rules: Sequence[Rule], *, inflected: bool) -> None:
        self._rules = rules
        self._predicates = list(map(compile_context_predicate, rules))
        self._is_conditional = np.array([predicate is not None for predicate in self._predicates], bool)
        self._matcher, self._rules_by_group = _index_phrases([rule.phrases for rule in rules], inflected)
        requirements = list(dict.fromkeys(rule.required_phrases for rule in rules if rule.required_phrases))
        requirement_indices = {phrases: index for index, phrases in enumerate(requirements)}
        self._requirement_by_rule = np.array(
            [requirement_indices.get(rule.required_phrases, _NO_REQUIREMENT) for rule in rules], np.int64
        )
        self._required_matcher, self._requirements_by_group = _index_phrases(requirements, inflected)
        self._rules_by_concept: dict[str, list[int]] = defaultdict(list)
        for index, rule in enumerate(rules):
            for concept in rule.concepts:
                self._rules_by_concept[concept].append(index)

    def find_matches(self, batch: Batch, within: IntArray | None) -> tuple[Spans, IntArray]:
        """Return the spans and rule indices of the matches that start at `within`.

        They are sorted by start, then descending length, then rule index, with phrases before concepts.
        """
        segmentation = batch.segmentation
        spans, groups = self._matcher.find_phrases(segmentation, within)
        occurrences, rule_indices = self._rules_by_group.expand_rows(groups)
        spans = spans[occurrences]
        if self._rules_by_concept:
            spans, rule_indices = self._add_concept_matches(batch, within, spans, rule_indices)
        selected = self._check_requirements(segmentation, spans, rule_indices).nonzero()[0]
        spans, rule_indices = spans[selected], rule_indices[selected]
        selected = self._check_conditions(segmentation, spans, rule_indices).nonzero()[0]
        return spans[selected], rule_indices[selected]

    def _add_concept_matches(
        self, batch: Batch, within: IntArray | None, spans: Spans, rule_indices: IntArray
    ) -> tuple[Spans, IntArray]:
        mentions = batch.find_mentions_including(self._rules_by_concept)
        rules_by_concept = _IndexLists(list(map(self._find_concept_rules, mentions.concepts)))
        occurrences, concept_rules = rules_by_concept.expand_rows(mentions.concept)
        if within is not None:
            is_within = np.isin(mentions.spans.start[occurrences], within)
            occurrences, concept_rules = occurrences[is_within], concept_rules[is_within]
        starts = np.concatenate([spans.start, mentions.spans.start[occurrences]])
        ends = np.concatenate([spans.end, mentions.spans.end[occurrences]])
        order = np.lexsort((-ends, starts))
        return Spans(starts[order], ends[order]), np.concatenate([rule_indices, concept_rules])[order]

    def _find_concept_rules(self, concept: Concept) -> list[int]:
        inherited = (
            index
            for ancestor in concept.ancestors
            for index in self._rules_by_concept.get(ancestor, ())
            if self._rules[index].include_descendants
        )
        # A rule that lists several of the concept's ancestors matches once.
        return list(dict.fromkeys(chain(self._rules_by_concept.get(concept.id, ()), inherited)))

    def _check_requirements(self, segmentation: Segmentation, spans: Spans, rule_indices: IntArray) -> BoolArray:
        """Return a mask of the candidates whose rule has no `required_phrases`, or has one in their sentence."""
        requirements = self._requirement_by_rule[rule_indices]
        is_satisfied: BoolArray = requirements == _NO_REQUIREMENT
        if len(pending := np.flatnonzero(~is_satisfied)):
            starts, sentence = spans.start[pending], segmentation.sentence
            found, groups = self._required_matcher.find_phrases(segmentation, segmentation.expand_to_sentences(starts))
            occurrences, found_requirements = self._requirements_by_group.expand_rows(groups)
            # A key encodes a (requirement, sentence) pair.
            stride = len(segmentation.sentences)
            found_keys = np.sort(found_requirements * stride + sentence[found.start[occurrences]])
            keys = requirements[pending] * stride + sentence[starts]
            is_satisfied[pending] = np.append(found_keys, -1)[found_keys.searchsorted(keys)] == keys
        return is_satisfied

    def _check_conditions(self, segmentation: Segmentation, spans: Spans, rule_indices: IntArray) -> BoolArray:
        """Return a mask of the candidates that satisfy their rule's conditions."""
        is_satisfied: BoolArray = ~self._is_conditional[rule_indices]
        if len(pending := np.flatnonzero(~is_satisfied)):
            # The candidates of one span share a context, which caches its normalized text.
            spans, is_first = spans[pending], np.ones(len(pending), bool)
            is_first[1:] = (spans.start[1:] != spans.start[:-1]) | (spans.end[1:] != spans.end[:-1])
            contexts = segmentation.build_contexts(spans[is_first])
            predicates = map(self._predicates.__getitem__, rule_indices[pending].tolist())
            is_satisfied[pending] = [
                predicate is None or predicate(contexts[index])
                for predicate, index in zip(predicates, (is_first.cumsum() - 1).tolist(), strict=True)
            ]
        return is_satisfied


def _index_phrases(phrase_lists: Sequence[tuple[str, ...]], inflected: bool) -> tuple[Matcher[Pattern], _IndexLists]:
    """Return a matcher of all the phrases, and for each of its groups, the indices into `phrase_lists`."""
    patterns = [Pattern.model_construct(id=str(index), phrases=phrases) for index, phrases in enumerate(phrase_lists)]
    matcher = Matcher(patterns, inflected=inflected)
    return matcher, _IndexLists([[int(pattern.id) for pattern, _ in group] for group in matcher.phrase_patterns])


def compile_context_predicate(pattern: ContextPattern) -> Predicate | None:
    """As `compile_predicate`, with the conditions on the matched text and on the character window too."""
    predicate = compile_predicate(pattern)
    matched_text, left, right, both = pattern.matched_text, pattern.left_context, pattern.right_context, pattern.context
    if not (matched_text or left or right or both):
        return predicate

    def is_satisfied(span: SpanContext) -> bool:
        if (predicate and not predicate(span)) or (matched_text and not matched_text.search(normalize_text(span.text))):
            return False
        text = span.note_text
        start, end = max(span.start - pattern.context_characters, 0), span.end + pattern.context_characters
        return bool(
            (not left or left.search(normalize_text(text[start : span.start])))
            and (not right or right.search(normalize_text(text[span.end : end])))
            and (not both or both.search(normalize_text(text[start:end])))
        )

    return is_satisfied
