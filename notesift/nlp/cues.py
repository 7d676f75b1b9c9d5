"""The search for the assertion cues that can affect a batch's spans."""

from collections.abc import Iterable

import numpy as np

from notesift.nlp.arrays import BoolArray, IntArray, find_next_position
from notesift.nlp.matcher import Matcher
from notesift.nlp.patterns import FLAGS, Flag
from notesift.nlp.phrases import Spans, expand_to_overlapping, select_longest
from notesift.nlp.rulebook import Rulebook
from notesift.nlp.segmentation import Segmentation

_SENTINEL_INDEX = 2**40


class CueFinder:
    """Conditions dominate the run time, so array operations first discard the phrases that cannot affect any span."""

    def __init__(self, rulebook: Rulebook) -> None:
        self._matcher = Matcher(rulebook.cues)
        self._is_active = np.array([bool(cue.flags or cue.clears) for cue in rulebook.cues], bool)
        groups = [[cue for cue, _ in pairs if cue.flags or cue.clears] for pairs in self._matcher.phrase_patterns]
        self._forward_window, self._backward_window = (
            np.array(
                [max((cue.reach for cue in cues if cue.direction != excluded), default=0) for cues in groups], np.int64
            )
            for excluded in ("backward", "forward")
        )
        self._leads_lists = np.array([any(cue.leads_lists for cue in cues) for cues in groups], bool)
        self._set_bits = np.array([_to_bits(flag for cue in cues for flag in cue.flags) for cues in groups], np.int64)
        self._cleared_bits = np.array(
            [_to_bits(flag for cue in cues for flag in cue.clears) for cues in groups], np.int64
        )
        self._section_bits = np.array([*(_to_bits(header.flags) for header in rulebook.sections), 0], np.int64)
        self._is_unconditional = np.array(
            [not all(predicate for _, predicate in pairs) for pairs in self._matcher.phrase_patterns], bool
        )

    def find_cues(self, segmentation: Segmentation, spans: Spans) -> tuple[Spans, IntArray]:
        """Return the non-overlapping cues near `spans`, which are sorted by start, and their rulebook indices."""
        lists = segmentation.lists
        list_indices = lists.start.searchsorted(spans.start) - 1
        list_colons = lists.start[list_indices[spans.start < np.append(lists.end, 0)[list_indices]]]
        cue_spans, group_indices = self._matcher.find_phrases(
            segmentation, segmentation.expand_to_sentences(np.concatenate([spans.start, list_colons]))
        )
        sentences = segmentation.sentences[segmentation.sentence[cue_spans.start]]
        starts, ends = np.append(spans.start, _SENTINEL_INDEX), np.append(np.sort(spans.end), -_SENTINEL_INDEX)
        next_span_start = starts[starts.searchsorted(cue_spans.start + 1)]
        previous_span_end = ends[ends[:-1].searchsorted(cue_spans.start, "right") - 1]
        is_in_window = next_span_start < np.minimum(cue_spans.end + self._forward_window[group_indices], sentences.end)
        is_in_window |= previous_span_end > np.maximum(
            cue_spans.start - self._backward_window[group_indices], sentences.start
        )
        precedes_list = find_next_position(lists.start, cue_spans.start, _SENTINEL_INDEX) < sentences.end
        is_relevant = is_in_window | (self._leads_lists[group_indices] & precedes_list)
        is_selected = expand_to_overlapping(
            cue_spans, is_relevant & self._can_change_flags(segmentation, cue_spans, group_indices)
        )
        # A phrase inside one that has no conditions loses to it, so its own conditions need no evaluation.
        covered_ends = np.maximum.accumulate(np.where(self._is_unconditional[group_indices], cue_spans.end, 0))
        is_selected[1:] &= cue_spans.end[1:] > covered_ends[:-1]

        cue_spans = cue_spans[is_selected]
        cue_indices = self._matcher.select_patterns(segmentation, cue_spans, group_indices[is_selected])
        selected = np.flatnonzero(cue_indices >= 0)
        selected = selected[select_longest(cue_spans[selected])]
        selected = selected[self._is_active[cue_indices[selected]]]
        return cue_spans[selected], cue_indices[selected]

    def _can_change_flags(self, segmentation: Segmentation, cue_spans: Spans, group_indices: IntArray) -> BoolArray:
        """A phrase that only clears flags matters only where a cue, a list's title or a section may have set them."""
        sections, lists = segmentation.sections, segmentation.lists
        sentences, set_bits = segmentation.sentence[cue_spans.start], self._set_bits[group_indices]
        sentence_bits = np.full(len(segmentation.sentences), _to_bits(["family"]))  # a pronoun may carry it over
        np.bitwise_or.at(sentence_bits, sentences, set_bits)
        headers = np.append(sections.header, -1)[sections.find_indices(cue_spans.start)]
        is_in_list = cue_spans.start < np.append(lists.end, 0)[lists.start.searchsorted(cue_spans.start) - 1]
        possible_bits = sentence_bits[sentences] | self._section_bits[headers]
        return np.asarray((set_bits != 0) | is_in_list | (self._cleared_bits[group_indices] & possible_bits != 0))


def _to_bits(flags: Iterable[Flag]) -> int:
    return sum({1 << FLAGS.index(flag) for flag in flags})
