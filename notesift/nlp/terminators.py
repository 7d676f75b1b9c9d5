"""The scope terminators inside the windows of a batch's cues."""

from collections.abc import Iterable, Sequence

import numpy as np

from notesift.nlp.arrays import expand_union
from notesift.nlp.matcher import Matcher
from notesift.nlp.phrases import Spans
from notesift.nlp.rulebook import ScopeTerminator
from notesift.nlp.segmentation import Segmentation


class TerminatorMatcher(Matcher[ScopeTerminator]):
    """A set of terminator kinds is a bit mask, in a Python integer because rule files may add any number of kinds."""

    def __init__(self, terminators: Sequence[ScopeTerminator]) -> None:
        super().__init__(terminators)
        kinds = dict.fromkeys(terminator.kind for terminator in terminators)
        self._bit_by_kind = {kind: 1 << bit for bit, kind in enumerate(kinds)}
        self.unconditional_masks = [
            self.encode_kinds(stop.kind for stop, predicate in pairs if not predicate) for pairs in self.phrase_patterns
        ]
        self.conditions = [
            [(self._bit_by_kind[stop.kind], predicate) for stop, predicate in pairs if predicate]
            for pairs in self.phrase_patterns
        ]
        self.possible_masks = [self.encode_kinds(stop.kind for stop, _ in pairs) for pairs in self.phrase_patterns]
        self.has_conditions = np.array(list(map(bool, self.conditions)), bool)

    def encode_kinds(self, kinds: Iterable[str]) -> int:
        return sum({self._bit_by_kind.get(kind, 0) for kind in kinds})


class TerminatorIndex:
    """The terminator phrases that start in `windows`, sorted by start. Conditions run lazily, and only once."""

    def __init__(self, segmentation: Segmentation, matcher: TerminatorMatcher, windows: Spans) -> None:
        spans, group_indices = matcher.find_phrases(segmentation, expand_union(windows.start, windows.end))
        self.starts: list[int] = spans.start.tolist()
        self.ends: list[int] = spans.end.tolist()
        self.window_ranges = Spans(spans.start.searchsorted(windows.start), spans.start.searchsorted(windows.end))
        """For each window, the range of its terminators' indices."""
        self._matcher, self._group_indices = matcher, group_indices.tolist()
        self._possible_masks = list(map(matcher.possible_masks.__getitem__, self._group_indices))
        self._confirmed_masks = list(map(matcher.unconditional_masks.__getitem__, self._group_indices))
        conditional = np.flatnonzero(matcher.has_conditions[group_indices])
        self._contexts = dict(zip(conditional.tolist(), segmentation.build_contexts(spans[conditional]), strict=True))

    def find_first(self, indices: Iterable[int], kind_mask: int) -> int | None:
        """Return the first of `indices` that has a kind in `kind_mask` and whose conditions are satisfied."""
        possible_masks = self._possible_masks
        for index in indices:
            if possible_masks[index] & kind_mask and (
                self._confirmed_masks[index] & kind_mask or self._evaluate_conditions(index, kind_mask)
            ):
                return index
        return None

    def _evaluate_conditions(self, index: int, kind_mask: int) -> bool:
        pending_mask = self._possible_masks[index] & kind_mask
        for kind_bit, predicate in self._matcher.conditions[self._group_indices[index]]:
            if kind_bit & pending_mask and predicate(self._contexts[index]):
                self._confirmed_masks[index] |= kind_bit
                return True
        self._possible_masks[index] &= ~kind_mask
        return False
