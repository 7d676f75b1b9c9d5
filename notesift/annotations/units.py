"""Samples of whole admissions, patients or cohort windows in an annotation file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from notesift.annotations.dataset import AnnotatedNote, Annotations, SampledUnit
from notesift.annotations.labels import build_cell_error
from notesift.corpora.columns import find_column, require_column
from notesift.corpora.values import clean_ids
from notesift.errors import NotesiftError

SAMPLE_UNIT, UNIT_ID, UNIT_NOTE_COUNT = UNIT_COLUMNS = ("sample_unit", "unit_id", "unit_note_count")


def read_sampled_units(
    table: pd.DataFrame, strata: Sequence[str], draw_probabilities: Sequence[float | None]
) -> list[SampledUnit | None]:
    """Return each row's unit: None in a sample of notes, and for a row that was not drawn at random."""
    if not find_column(table.columns, SAMPLE_UNIT):
        return [None] * len(table)
    columns = [require_column(table.columns, name, source=table.attrs["source"]) for name in UNIT_COLUMNS]
    units: list[SampledUnit | None] = []
    units_by_id: dict[str, SampledUnit] = {}
    for row, (name, unit_id, count) in enumerate(zip(*(clean_ids(table[column]) for column in columns), strict=True)):
        if (probability := draw_probabilities[row]) is None:
            units.append(None)
            continue
        if not (name and unit_id and count.isdecimal()):
            message = f"A sampled row requires {SAMPLE_UNIT}, {UNIT_ID} and an integer {UNIT_NOTE_COUNT}."
            raise build_cell_error(table, columns[1], row, message)
        unit = SampledUnit(name, unit_id, int(count), 1 / probability, strata[row] or None)
        if units_by_id.setdefault(unit_id, unit) != unit or next(iter(units_by_id.values())).level != name:
            message = f"A unit's rows require one stratum, probability and note count, and a file one {SAMPLE_UNIT}."
            raise build_cell_error(table, columns[1], row, message)
        units.append(unit)
    return units


def discount_empty_notes(notes: Sequence[AnnotatedNote]) -> list[AnnotatedNote]:
    """Remove the notes without text from their units' note counts, since the reader excludes them."""
    counts = Counter(unit.id for note in notes if not note.text.strip() for unit in note.units)
    return [
        replace(note, units=tuple(replace(unit, note_count=unit.note_count - counts[unit.id]) for unit in note.units))
        if any(counts[unit.id] for unit in note.units)
        else note
        for note in notes
    ]


def group_sampled_rows(annotations: Annotations) -> dict[SampledUnit, list[int]]:
    """Return the note indices of each sampled unit. Raise if a unit is only partly reviewed."""
    row_groups: dict[SampledUnit, list[int]] = {}
    for row, note in enumerate(annotations.notes):
        for unit in note.units:
            row_groups.setdefault(unit, []).append(row)
    if partial_count := sum(len(rows) < unit.note_count for unit, rows in row_groups.items()):
        raise NotesiftError(
            f"{annotations.name}: {partial_count:,} sampled units have fewer judged notes than their "
            f"{UNIT_NOTE_COUNT}, so their labels are unknown. Review every note of each, and do not select or group "
            "by a column that varies within a unit."
        )
    return row_groups
