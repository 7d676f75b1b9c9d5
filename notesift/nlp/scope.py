"""Scope resolution for assertion cues, as in the ConText algorithm.

A scope extends from the cue in its `direction` to the nearest of: the window size (`reach`), the sentence boundary,
and a scope terminator. In "No fever but cough", the scope of "No" ends at "but" and contains only "fever".
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from notesift.nlp.arrays import IntArray, iter_rows
from notesift.nlp.cues import CueFinder
from notesift.nlp.phrases import Spans
from notesift.nlp.rulebook import Cue, Rulebook
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.stages import AssertionTrigger
from notesift.nlp.terminators import TerminatorIndex, TerminatorMatcher

_MAX_SPAN_LENGTH = 30
_BLOCK_SIZE = 10_000
"""The number of scopes whose terminators are in memory at once."""
_FORWARD, _BACKWARD, _ACROSS = range(3)
_DIRECTIONS = (("forward", "both"), ("backward", "both"), ("across",))


class _Scopes(NamedTuple):
    """Scopes before terminators apply, in text order, as arrays of shape (scope_count,)."""

    match_index: IntArray
    direction: IntArray
    window_start: IntArray
    """`window_start` and `window_end` bound the token indices at which a terminator can shorten the scope."""
    window_end: IntArray
    first_span: IntArray
    """The scope can contain only the sorted spans `[first_span, last_span)`."""
    last_span: IntArray


class ScopeResolver:
    def __init__(self, rulebook: Rulebook) -> None:
        cues = rulebook.cues
        self._cue_finder, self._terminator_matcher = CueFinder(rulebook), TerminatorMatcher(rulebook.stops)
        encode_kinds = self._terminator_matcher.encode_kinds
        self._rules = [(cue, cue.id, encode_kinds(cue.until), encode_kinds(cue.starts_after)) for cue in cues]
        self._reach = np.array([cue.reach for cue in cues], np.int64)
        self._leads_lists = np.array([cue.leads_lists for cue in cues], bool)
        has_direction = np.array([cue.direction in names for cue in cues for names in _DIRECTIONS], bool)
        self._has_direction = has_direction.reshape(len(cues), len(_DIRECTIONS))

    def __call__(self, segmentation: Segmentation, spans: Spans) -> Iterator[tuple[Cue, AssertionTrigger, list[int]]]:
        """Yield (cue, trigger, indices into `spans`) for each non-empty scope, in text order.

        `spans` may overlap and be in any order. A bidirectional cue yields once for each direction.
        """
        order = spans.start.argsort(kind="stable")
        spans = spans[order]
        cue_spans, cue_indices = self._cue_finder.find_cues(segmentation, spans)
        if not len(cue_spans):
            return
        all_scopes = self._find_scopes(segmentation, spans, cue_spans, cue_indices)
        tokens = segmentation.tokens
        span_indices, starts, ends = order.tolist(), spans.start.tolist(), spans.end.tolist()
        for block_start in range(0, len(all_scopes.match_index), _BLOCK_SIZE):
            scopes = _Scopes(*(column[block_start : block_start + _BLOCK_SIZE] for column in all_scopes))
            windows, matches = Spans(scopes.window_start, scopes.window_end), cue_spans[scopes.match_index]
            terminators = TerminatorIndex(segmentation, self._terminator_matcher, windows)
            for cue_index, direction, window_start, window_end, first, last, low, high, start, end in iter_rows(
                cue_indices[scopes.match_index],
                *scopes[1:],
                terminators.window_ranges.start,
                terminators.window_ranges.end,
                tokens.start[matches.start],
                tokens.end[matches.end - 1],
            ):
                cue, cue_id, until, starts_after = self._rules[cue_index]
                if direction == _FORWARD:
                    if low < high and (stop := terminators.find_first(range(low, high), until)) is not None:
                        last = bisect_left(starts, terminators.starts[stop], first, last)
                    if cue.starts_after:
                        if (opener := terminators.find_first(range(low, high), starts_after)) is None:
                            continue
                        first = bisect_left(starts, terminators.ends[opener], first, last)
                    in_scope = span_indices[first:last]
                elif direction == _BACKWARD:
                    preceding = (
                        index for index in range(high - 1, low - 1, -1) if terminators.ends[index] <= window_end
                    )
                    if low < high and (stop := terminators.find_first(preceding, until)) is not None:
                        window_start = terminators.ends[stop]
                    in_scope = [span_indices[i] for i in range(first, last) if window_start < ends[i] <= window_end]
                else:
                    in_scope = [span_indices[i] for i in range(first, last) if ends[i] > window_start]
                if in_scope:
                    yield cue, AssertionTrigger(start, end, cue_id), in_scope

    def _find_scopes(
        self, segmentation: Segmentation, spans: Spans, cue_spans: Spans, cue_indices: IntArray
    ) -> _Scopes:
        """Return a scope for each direction of each cue, unless it has no span even without terminators."""
        match_index, direction = self._has_direction[cue_indices].nonzero()
        cues, cue_indices = cue_spans[match_index], cue_indices[match_index]
        sentences, reach = segmentation.sentences[segmentation.sentence[cues.start]], self._reach[cue_indices]
        is_forward, is_backward = direction == _FORWARD, direction == _BACKWARD

        # A forward scope that reaches the end of a line that introduces a list includes the list.
        lists, forward_end = segmentation.lists, np.minimum(sentences.end, cues.end + reach)
        list_indices = lists.start.searchsorted(cues.start)
        reaches_list = np.append(lists.start, len(segmentation.tokens))[list_indices] < forward_end
        list_end = np.append(lists.end, 0)[list_indices] * (reaches_list & self._leads_lists[cue_indices])

        backward_start = np.maximum(sentences.start, cues.start - reach)
        min_backward_start = np.maximum(sentences.start, backward_start - _MAX_SPAN_LENGTH)
        min_start = np.where(is_forward, cues.end, np.where(is_backward, min_backward_start, cues.start + 1))
        max_start = np.where(is_forward, np.maximum(forward_end, list_end), np.where(is_backward, cues.start, cues.end))
        first_span, last_span = spans.start.searchsorted(min_start), spans.start.searchsorted(max_start)
        first_span = np.maximum(first_span, np.maximum.accumulate(spans.end).searchsorted(backward_start, "right"))

        # A terminator after the start of the last span changes nothing.
        forward_end = np.minimum(forward_end, np.append(spans.start, 0)[last_span - 1] + 1)
        window_start = np.where(is_backward, backward_start, cues.end)
        window_end = np.where(is_forward, forward_end, np.where(is_backward, cues.start, cues.end))
        columns = match_index, direction, window_start, window_end, first_span, last_span
        has_spans = np.flatnonzero(first_span < last_span)
        return _Scopes(*(column[has_spans] for column in columns))
