"""Convert mentions to the output rows of `annotate`."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import compress

from notesift.corpora.columnar import Categorical, ColumnarRows, Columns
from notesift.corpora.schema import Row
from notesift.nlp.patterns import FLAGS
from notesift.nlp.pipeline import Batch

MENTION_COLUMNS = ("note_id", "start", "end", "text", "cui", "name", "type", "icd9", "section", *FLAGS, "cues", "codes")
_FLAG_BITS = {flag: 1 << index for index, flag in enumerate(FLAGS)}
_VALUES_BY_FLAG = {flag: [bool(mask & bit) for mask in range(1 << len(FLAGS))] for flag, bit in _FLAG_BITS.items()}


def build_mention_columns(batch: Batch, note_ids: Sequence[str]) -> tuple[Columns, list[int]]:
    """Return the `MENTION_COLUMNS` of a batch, and each row's note index. A concept's rows share their `codes`."""
    mentions, texts, sections = batch.mentions, batch.notes.source_texts, batch.segmentation.sections
    note_indices, starts, ends = batch.segmentation.get_offsets(mentions.spans)
    flags, flag_masks = batch.mention_flags, [0] * len(starts)
    cues: list[list[Row]] = [[] for _ in starts]
    for index in compress(range(len(flags)), flags):
        for flag, (start, end, rule) in flags[index].items():
            flag_masks[index] |= _FLAG_BITS[flag]
            cues[index].append({"flag": flag, "start": start, "end": end, "rule": rule})
    for note_index, edited in batch.notes.edited.items():
        for index in range(bisect_left(note_indices, note_index), bisect_right(note_indices, note_index)):
            starts[index], ends[index] = edited.map_to_source(starts[index], ends[index])
            for cue in cues[index]:
                cue["start"], cue["end"] = edited.map_to_source(cue["start"], cue["end"])
    concepts, concept_indices = mentions.concepts, mentions.concept.tolist()
    section_indices = sections.find_indices(mentions.spans.start) + 1
    columns: Columns = {
        "note_id": Categorical(note_ids, note_indices),
        "start": starts,
        "end": ends,
        "text": [texts[index][start:end] for index, start, end in zip(note_indices, starts, ends, strict=True)],
        "cui": Categorical([concept.cui for concept in concepts], concept_indices),
        "name": Categorical([concept.name for concept in concepts], concept_indices),
        "type": Categorical([concept.type for concept in concepts], concept_indices),
        "icd9": Categorical([concept.icd9 for concept in concepts], concept_indices),
        "section": Categorical([None, *sections.get_names(sections.heading.start)], section_indices.tolist()),
        **{flag: Categorical(values, flag_masks) for flag, values in _VALUES_BY_FLAG.items()},
        "cues": cues,
        "codes": Categorical([concept.codes.to_dict() for concept in concepts], concept_indices),
    }
    return columns, note_indices


def build_mention_rows(batch: Batch, note_ids: Sequence[str]) -> list[list[Row]]:
    """Return, for each note, one row per mention."""
    columns, note_indices = build_mention_columns(batch, note_ids)
    rows: list[list[Row]] = [[] for _ in batch.texts]
    for note_index, row in zip(note_indices, ColumnarRows(columns), strict=True):
        rows[note_index].append(row)
    return rows
