"""Compare the pipeline's mentions, codes and assertion flags with span annotations."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from notesift.annotations.spans import GoldNote, GoldSpan
from notesift.corpora.batching import iter_batches
from notesift.corpora.schema import Row
from notesift.errors import NotesiftError
from notesift.metrics.spans import build_span_metrics
from notesift.nlp.assertion import AssertionFlags
from notesift.nlp.patterns import FLAGS
from notesift.nlp.pipeline import Batch, Pipeline
from notesift.nlp.rows import build_mention_rows

_TASKS = ("detection", "exact detection", "linking", "note linking", "assertion")
_BUILT_IN_TYPES = ("finding", "disorder", "test", "procedure", "device", "drug", "care")
_DEFAULT_TYPES = {name: (name,) for name in _BUILT_IN_TYPES} | {
    "problem": ("finding", "disorder"),
    "treatment": ("drug", "procedure", "device"),
}


@dataclass(frozen=True, slots=True)
class MentionEvaluation:
    metrics: pd.DataFrame
    """A row for each `task` and `measure`: the counts, then precision, recall and F1 with 95% intervals."""
    errors: pd.DataFrame
    """The `note_id`, `task`, `measure`, `error` (`missed` or `spurious`), `start` and `end` of each error."""
    count: int
    """The number of notes."""
    remarks: list[str]


class _Outcome(NamedTuple):
    """Whether a gold item was predicted, or a predicted item is in the gold."""

    task: str
    measure: str
    is_gold: bool
    is_matched: bool
    start: int | None = None
    end: int | None = None


def _find_overlapping(mentions: Sequence[Row], start: int, end: int) -> Sequence[Row]:
    """`mentions` are sorted and disjoint."""
    return mentions[
        bisect_right(mentions, start, key=itemgetter("end")) : bisect_left(mentions, end, key=itemgetter("start"))
    ]


def _get_codes(mention: Row, system: str) -> set[str]:
    return {mention["cui"]} - {None} if system == "cui" else set(mention["codes"].get(system, ()))


def _compare_detection(
    measure: str, spans: Sequence[GoldSpan], mentions: Sequence[Row], *, scores_precision: bool
) -> Iterator[_Outcome]:
    gold = dict.fromkeys((span.start, span.end) for span in spans)
    predicted = dict.fromkeys((row["start"], row["end"]) for row in mentions)
    overlapped_starts: set[int] = set()
    for offsets in gold:
        overlapping = _find_overlapping(mentions, *offsets)
        overlapped_starts.update(row["start"] for row in overlapping)
        yield _Outcome("detection", measure, True, bool(overlapping), *offsets)
        yield _Outcome("exact detection", measure, True, offsets in predicted, *offsets)
    for offsets in predicted if scores_precision else ():
        yield _Outcome("detection", measure, False, offsets[0] in overlapped_starts, *offsets)
        yield _Outcome("exact detection", measure, False, offsets in gold, *offsets)


def _compare_links(spans: Sequence[GoldSpan], mentions: Sequence[Row]) -> Iterator[_Outcome]:
    accepted_codes: dict[tuple[str, int, int], set[str]] = {}
    for span in spans:
        for system, codes in span.collect_codes().items():
            accepted_codes.setdefault((system, span.start, span.end), set()).update(codes)
    for (system, start, end), codes in accepted_codes.items():
        linked = [row for row in _find_overlapping(mentions, start, end) if _get_codes(row, system)]
        is_linked = any(codes & _get_codes(row, system) for row in linked)
        yield _Outcome("linking", system, True, is_linked, start, end)
        # A mention with other boundaries may correctly have another concept.
        if linked and (linked[0]["start"], linked[0]["end"]) == (start, end):
            yield _Outcome("linking", system, False, is_linked, start, end)


def _compare_note_codes(note: GoldNote, mentions: Sequence[Row]) -> Iterator[_Outcome]:
    gold_codes = note.collect_codes()
    for system in (*note.model_fields_set & {"cui"}, *note.codes):
        gold = gold_codes.get(system, set())
        predicted = {code: row for row in mentions if not row["negated"] for code in sorted(_get_codes(row, system))}
        yield from (_Outcome("note linking", system, True, code in predicted) for code in sorted(gold))
        for code, row in predicted.items():
            yield _Outcome("note linking", system, False, code in gold, row["start"], row["end"])


def _compare_flags(span: GoldSpan, flags: AssertionFlags) -> Iterator[_Outcome]:
    for flag in FLAGS:
        expected, is_set = getattr(span, flag), flag in flags
        if expected:
            yield _Outcome("assertion", flag, True, is_set, span.start, span.end)
        if is_set and expected is not None:
            yield _Outcome("assertion", flag, False, expected, span.start, span.end)


def _compute_gold_flags(batch: Batch, notes: Sequence[GoldNote]) -> list[AssertionFlags]:
    """Return the pipeline's flags for each gold span, so that assertion is scored independently of detection."""
    offsets = [
        (note_index, *batch.notes.map_from_source(note_index, span.start, span.end))
        for note_index, note in enumerate(notes)
        for span in note.spans or ()
    ]
    spans = batch.segmentation.align_spans(*np.array(offsets, np.int64).reshape(-1, 3).T)
    has_tokens = spans.start < spans.end
    flags = iter(batch.compute_flags(spans[has_tokens]))
    return [next(flags) if is_aligned else {} for is_aligned in has_tokens]


def _iter_outcomes(
    notes: Sequence[GoldNote], pipeline: Pipeline, mention_types: Mapping[str | None, Collection[str] | None]
) -> Iterator[tuple[int, _Outcome]]:
    """`mention_types` maps each gold type to the mention types that can match it; None accepts any."""
    groups = list(mention_types.values())
    all_types = None if None in groups else {name for group in groups for name in group or ()}
    note_indices = iter(range(len(notes)))
    for chunk in iter_batches(notes, attrgetter("text")):
        batch = pipeline.parse_texts([note.text for note in chunk])
        gold_flags = iter(_compute_gold_flags(batch, chunk))
        for note, mentions in zip(chunk, build_mention_rows(batch, [""] * len(chunk)), strict=True):
            spans = note.spans or []
            outcomes = [*_compare_links(spans, mentions), *_compare_note_codes(note, mentions)]
            outcomes += (outcome for span in spans for outcome in _compare_flags(span, next(gold_flags)))
            is_exhaustive = note.exhaustive and note.spans is not None
            selected = [row for row in mentions if all_types is None or row["type"] in all_types]
            outcomes += _compare_detection("all", spans, selected, scores_precision=is_exhaustive)
            for name, types in mention_types.items():
                if name is not None:
                    outcomes += _compare_detection(
                        name,
                        [span for span in spans if span.type == name],
                        [row for row in mentions if types is None or row["type"] in types],
                        scores_precision=is_exhaustive and types is not None,
                    )
            note_index = next(note_indices)
            yield from ((note_index, outcome) for outcome in outcomes)


def _splits_word(text: str, span: GoldSpan) -> bool:
    return any(0 < offset < len(text) and text[offset - 1 : offset + 1].isalpha() for offset in (span.start, span.end))


def score_mentions(
    notes: Sequence[GoldNote], pipeline: Pipeline, types: Mapping[str, Collection[str]], remarks: Sequence[str]
) -> MentionEvaluation:
    """`types` maps a gold type to mention types, in addition to the defaults."""
    gold_types = dict.fromkeys(span.type for note in notes for span in note.spans or ())
    if unknown_types := types.keys() - gold_types.keys():
        raise NotesiftError(f"--span-type: no span has the type {min(unknown_types)!r}.")
    if "all" in gold_types:
        raise NotesiftError("A span's type cannot be 'all', which names the total. Rename it.")
    mention_types = {name: types.get(name or "") or _DEFAULT_TYPES.get((name or "").lower()) for name in gold_types}
    rows = [(note_index, *outcome) for note_index, outcome in _iter_outcomes(notes, pipeline, mention_types)]
    table = pd.DataFrame(rows, columns=["note", *_Outcome._fields]).astype({"start": "Int64", "end": "Int64"})
    if not table["is_gold"].any():
        raise NotesiftError("The annotations have no span and no code.")
    table["task"] = pd.Categorical(table["task"], _TASKS)
    by_measure = table.groupby(["task", "measure"], observed=True)
    measures = by_measure.size().index.to_frame(index=False).astype(str)
    columns = (table["note"], by_measure.ngroup(), table["is_gold"], table["is_matched"])
    note_indices, measure_indices, is_gold, is_matched = (column.to_numpy() for column in columns)
    metrics = build_span_metrics(note_indices, measure_indices, is_gold, is_matched, (len(notes), len(measures)))
    table["note_id"] = np.array([note.note_id for note in notes], object)[note_indices]
    table["error"] = np.where(is_gold, "missed", "spurious")
    errors = table.loc[~is_matched, ["note_id", "task", "measure", "error", "start", "end"]].reset_index(drop=True)
    if unmapped := [name for name, group in mention_types.items() if name and group is None]:
        remarks = [*remarks, f"Any mention matches these types; restrict them with --span-type: {', '.join(unmapped)}."]
    if split_count := sum(_splits_word(note.text, span) for note in notes for span in note.spans or ()):
        remarks = [*remarks, f"Spans that start or end inside a word, so their offsets may be wrong: {split_count:,}."]
    return MentionEvaluation(measures.join(metrics), errors, len(notes), list(remarks))
