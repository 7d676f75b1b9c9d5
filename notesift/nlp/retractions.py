"""The `negated` flag for a span whose words a later revision of its note denies."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from notesift.nlp.arrays import expand_ranges, iter_rows
from notesift.nlp.layout import WordSet
from notesift.nlp.patterns import Flag
from notesift.nlp.phrases import Spans
from notesift.nlp.revisions import FINAL_RANK, RETRACTION_RULE_ID, find_retractions, is_retractable
from notesift.nlp.segmentation import Segmentation, SpanContext
from notesift.nlp.stages import AssertionTrigger

_Flags = dict[Flag, AssertionTrigger]
_MODIFIERS = WordSet("left right bilateral upper middle lower lobe sided small mild moderate large acute")


class _Statement(NamedTuple):
    context: SpanContext
    flags: _Flags


def apply_retractions(
    segmentation: Segmentation, spans: Spans, flags: Sequence[_Flags], detect_flags: Callable[[Spans], list[_Flags]]
) -> None:
    """Update `flags`. The denials are searched in the text, so that one span never affects another."""
    tokens, revisions = segmentation.tokens, segmentation.revisions
    if not len(revisions.start):
        return
    is_revised = np.zeros(len(tokens.texts), bool)
    is_revised[tokens.note[revisions.start]] = True
    has_addendum = np.zeros(len(tokens.texts), bool)
    has_addendum[tokens.note[revisions.start[revisions.rank > FINAL_RANK]]] = True
    indices = np.flatnonzero(
        is_revised[tokens.note[spans.start]] & (revisions.find_ranks(spans.start) != FINAL_RANK)
        | has_addendum[tokens.note[spans.start]]
    )
    keys, searched_keys = [], set()
    for index, start, end, note, section in zip(
        indices.tolist(),
        spans.start[indices].tolist(),
        spans.end[indices].tolist(),
        tokens.note[spans.start[indices]].tolist(),
        segmentation.sections.get_names(spans.start[indices]),
        strict=True,
    ):
        while start + 1 < end and tokens.lower[start] in _MODIFIERS:
            start += 1
        keys.append(key := tuple(tokens.stem[start:end].tolist()))
        if is_retractable(flags[index], section):
            searched_keys.add((note, key))
    if not searched_keys:
        return

    # Search by first stem, in the tokens that outrank some part of their note.
    revised_notes = np.flatnonzero(is_revised)
    candidates = expand_ranges(tokens.note.searchsorted(revised_notes), tokens.note.searchsorted(revised_notes + 1))
    min_ranks = np.zeros(len(tokens.texts), np.int64)
    np.minimum.at(min_ranks, tokens.note[revisions.start], revisions.rank)
    candidates = candidates[revisions.find_ranks(candidates) > min_ranks[tokens.note[candidates]]]
    first_stems = np.array([key[0] for _, key in searched_keys], np.uint64)
    candidates = candidates[np.isin(tokens.stem[candidates], first_stems)]
    lengths = sorted({len(key) for _, key in searched_keys})
    sentence_ends = segmentation.sentences.end[segmentation.sentence[candidates]]
    occurrences = [
        (start, start + length, key)
        for start, note, sentence_end in iter_rows(candidates, tokens.note[candidates], sentence_ends)
        for length in lengths
        if start + length <= sentence_end
        and (note, key := tuple(tokens.stem[start : start + length].tolist())) in searched_keys
    ]
    if not occurrences:
        return
    occurrence_spans = Spans(*np.array([occurrence[:2] for occurrence in occurrences], np.int64).T)
    occurrence_flags = detect_flags(occurrence_spans)
    if not any("negated" in values for values in occurrence_flags):
        return
    span_flags = [flags[index] for index in indices.tolist()]
    statements = [
        *map(_Statement, segmentation.build_contexts(spans[indices]), span_flags, strict=True),
        *map(_Statement, segmentation.build_contexts(occurrence_spans), occurrence_flags, strict=True),
    ]
    retractions = find_retractions(segmentation, statements, keys + [key for _, _, key in occurrences])
    for index, trigger in retractions.items():
        if index < len(indices):
            span_flags[index]["negated"] = trigger._replace(rule=RETRACTION_RULE_ID)
