"""Read another system's labels or scores for annotated notes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from notesift.annotations.dataset import AnnotatedNote, Annotations
from notesift.annotations.label_lists import normalize_codes, split_list
from notesift.annotations.labels import (
    BINARY_VALUES,
    VALUE_COLUMNS,
    build_cell_error,
    format_truncated_list,
    normalize_label,
)
from notesift.annotations.tasks import get_task_index
from notesift.corpora.cells import normalize_id
from notesift.corpora.columns import describe_columns, find_column, normalize_column_name, require_column
from notesift.corpora.labels import is_label_output, open_labels
from notesift.corpora.notes import ID_COLUMNS, NoteOptions
from notesift.corpora.rows import open_rows
from notesift.corpora.run_notes import RunNotes, get_recorded_options, open_note_rows
from notesift.corpora.run_record import RunRecord, add_digests, hash_note, read_record
from notesift.corpora.tables import read_table
from notesift.errors import NotesiftError

_SCORE_NAMES = ("score", "probability", "prob", "proba", "confidence")
_DECISION_NAMES = ("predicted", "prediction", "predictions", "pred")


@dataclass
class Predictions:
    labels: list[str]
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    """By note id. Empty if the file has only labels."""
    positive_labels: dict[str, set[str]] = field(default_factory=dict)
    """By note id. Empty if the file has only scores."""


def read_predictions(
    path: Path, name: str, annotations: Annotations, *, id_column: str | None = None, encoding: str = "utf-8"
) -> Predictions:
    """Read the output of `notesift label`, or a table of ids with label columns, label lists, or label-score pairs."""
    ids = {note.note_id for note in annotations.notes}
    id_names = [*filter(None, [id_column]), *ID_COLUMNS]
    with open_rows(path, encoding=encoding, expect=id_names) as rows:
        first_row = next(iter(rows), [""] * len(rows.columns))
    if is_label_output(rows.columns, first_row):
        return _read_label_output(path, name, annotations, encoding)
    table = read_table(path, encoding=encoding, expect=id_names)
    id_name = require_column(table.columns, *id_names, source=path, option="--id-column")
    table = table.assign(**{id_name: table[id_name].map(normalize_id)})
    table = table[table[id_name].isin(ids)]
    has_pairs = find_column(table.columns, "label") and table[id_name].duplicated().any()
    if predictions := None if has_pairs else _read_label_columns(table, id_name, annotations.labels):
        if len(duplicate_rows := np.flatnonzero(table[id_name].duplicated())):
            raise build_cell_error(
                table, id_name, duplicate_rows[0], "An earlier row has this id too. Give each note one row."
            )
        return predictions
    if listing_column := _find_label_list_column(table):
        return _read_label_lists(table, id_name, listing_column, annotations)
    raise NotesiftError(
        f"{path} has no column for any of {format_truncated_list(annotations.labels)}, and none named labels. "
        f"{describe_columns(list(table.columns))}"
    )


def _read_label_output(path: Path, name: str, annotations: Annotations, encoding: str) -> Predictions:
    note_ids = match_run_ids(path, annotations)
    predictions, model = Predictions([]), name
    with open_labels(path, encoding=encoding) as stream:
        for row in stream.rows:
            if "labels" not in row or (note := note_ids.get(normalize_id(str(row["note_id"])))) is None:
                continue
            if name not in row["labels"] and len(row["labels"]) > 1:
                raise NotesiftError(
                    f"{path} holds the models {format_truncated_list(list(row['labels']))}. Use one as NAME in "
                    "NAME=FILE."
                )
            model = name if name in row["labels"] else next(iter(row["labels"]))
            if predictions.positive_labels.setdefault(note, positive := set(row["labels"][model])) != positive:
                raise NotesiftError(f"{path} has two rows for the note {note!r}, with different labels. Keep one.")
            if "scores" in row:
                predictions.scores[note] = row["scores"][model]
        model_labels = stream.models.get(model, {}).get("labels") or annotations.labels
    predictions.labels = sorted(set(model_labels).union(*predictions.positive_labels.values()))
    return predictions


def _read_label_columns(table: pd.DataFrame, id_name: str, labels: Collection[str]) -> Predictions | None:
    columns = [column for column in table.columns if column != id_name]
    decisions, scores = {}, {}
    for label in labels:
        # If LABEL_pred exists, a column named LABEL holds the gold standard.
        decision = _find_affixed_column(columns, label, _DECISION_NAMES, allow_affix_only=len(labels) == 1)
        if column_name := decision or _find_affixed_column(columns, label, [""]):
            decisions[label] = _parse_numeric_column(table, column_name)
        if column_name := _find_affixed_column(columns, label, _SCORE_NAMES, allow_affix_only=len(labels) == 1):
            scores[label] = _parse_numeric_column(table, column_name)
    if not decisions and not scores:
        return None
    ids = table[id_name].tolist()
    predictions = Predictions(list({**decisions, **scores}))
    has_binary_decisions = decisions.keys() >= scores.keys() and all(
        np.isin(values, (0, 1)).all() for values in decisions.values()
    )
    if has_binary_decisions:
        predictions.positive_labels = {
            note: {label for label in decisions if decisions[label][row]} for row, note in enumerate(ids)
        }
    if scores or not has_binary_decisions:
        values_by_label = decisions | scores
        predictions.scores = {
            note: {label: float(values[row]) for label, values in values_by_label.items() if values[row]}
            for row, note in enumerate(ids)
        }
    return predictions


def _find_affixed_column(
    columns: Sequence[str], label: str, affixes: Sequence[str], *, allow_affix_only: bool = False
) -> str | None:
    """Find the column named `label` with one of `affixes` as prefix or suffix, or optionally by an affix alone."""
    label_keys = {normalize_label(label), *([""] if allow_affix_only else [])}
    for affix in affixes:
        for column in columns:
            key = normalize_column_name(column)
            stems = (key.removeprefix(affix), key.removesuffix(affix))
            if any(normalize_label(stem) in label_keys and (stem != key or not affix) for stem in stems):
                return column
    return None


def _find_label_list_column(table: pd.DataFrame) -> str | None:
    """Find the column of predicted labels. If `predicted_labels` exists, `labels` holds the gold standard."""
    list_columns = get_task_index().list_columns
    affixed_columns = (_find_affixed_column(list(table.columns), name, _DECISION_NAMES) for name in list_columns)
    decision_column = find_column(table.columns, *_DECISION_NAMES)
    if decision_column and _is_numeric(table[decision_column]):
        decision_column = None
    return (
        next(filter(None, affixed_columns), None)
        or decision_column
        or find_column(table.columns, *list_columns, *_DECISION_NAMES)
    )


def _is_numeric(cells: pd.Series) -> bool:
    """Whether all `cells` are binary values or probabilities, and thus not lists of labels or codes."""
    cells = cells.str.strip().str.lower()
    return bool((cells.isin(BINARY_VALUES) | cells.str.fullmatch(r"0?[.,]\d+|[\d.]+e-\d+")).all())


def _read_label_lists(table: pd.DataFrame, id_name: str, list_column: str, annotations: Annotations) -> Predictions:
    """Read rows that each hold a list of labels, or one label with its score, its decision or both."""
    other_columns = [column for column in table.columns if column != list_column]
    score = find_column(other_columns, *_SCORE_NAMES)
    decision = find_column(other_columns, *_DECISION_NAMES, *(name for name in VALUE_COLUMNS if name != "gold"))
    lists = [split_list(cell, codes=annotations.code_system is not None) for cell in table[list_column]]
    if annotations.code_system:
        dotted = normalize_codes(table, list_column, lists, annotations.code_system, remarks=[])
        lists = [[dotted[item] for item in items] for items in lists]

    def group_values_by_note(column: str | None) -> dict[str, dict[str, float]]:
        values = (
            _parse_numeric_column(table, column, required_mask=np.array([*map(bool, lists)], bool))
            if column
            else np.ones(len(table))
        )
        values_by_note: dict[str, dict[str, float]] = {}
        for note, items, value in zip(table[id_name], lists, values, strict=True):
            values_by_note.setdefault(note, {}).update(dict.fromkeys(items, value))
        return values_by_note

    scores = group_values_by_note(decision or score)
    listed_labels = set().union(*scores.values())
    if listed_labels and set(map(normalize_label, listed_labels)).isdisjoint(map(normalize_label, annotations.labels)):
        raise NotesiftError(
            f"{table.attrs['source']} lists none of the labels {format_truncated_list(annotations.labels)}."
        )
    labels = sorted(listed_labels.union(annotations.labels))
    if (score and not decision) or any(value not in (0, 1) for row in scores.values() for value in row.values()):
        return Predictions(labels, scores)
    given = {note: {label for label in row if row[label]} for note, row in scores.items()}
    return Predictions(labels, group_values_by_note(score) if score else {}, given)


def _parse_numeric_column(table: pd.DataFrame, column: str, required_mask: np.ndarray | bool = True) -> np.ndarray:
    cells = table[column].str.strip().str.lower()
    values = (
        pd.to_numeric(cells.str.replace(",", "."), errors="coerce").fillna(cells.map(BINARY_VALUES)).to_numpy(float)
    )
    if len(invalid_rows := np.flatnonzero(~np.isfinite(values) & required_mask)):
        raise build_cell_error(table, column, invalid_rows[0], "Expected 0, 1 or a finite score.")
    return np.asarray(values)


def match_run_ids(output: Path, annotations: Annotations) -> dict[str, str]:
    """Map each annotated note's id in the run to its `note_id`. Raise if the run is known to have had other texts."""
    record = read_record(output)
    id_column = get_recorded_options(record).id_column
    notes = {_get_run_id(note, id_column): note for note in annotations.notes}
    digests = {run_id: hash_note(run_id, note.text) for run_id, note in notes.items()}
    if record.notes_digest not in (None, add_digests(*digests.values())):
        # The annotations may be a sample of the run, so only its input can tell which texts differ.
        run_digests = _hash_input_notes(record, set(digests))
        if mismatch_count := sum(digests[run_id] != digest for run_id, digest in run_digests.items()):
            raise NotesiftError(
                f"{mismatch_count:,} notes of {annotations.name} have another text than {output} had under their "
                f"{id_column or 'row number'}. Label the annotated notes, or add the run's id column to them."
            )
    return {run_id: note.note_id for run_id, note in notes.items()}


def _get_run_id(note: AnnotatedNote, id_column: str | None) -> str:
    column = find_column(note.columns, id_column) if id_column else None
    return normalize_id(note.columns[column]) if column else note.note_id


def _hash_input_notes(record: RunRecord, run_ids: set[str]) -> dict[str, int]:
    """Return the digests of `run_ids` in the run's input; empty if that is no longer at its recorded path."""
    path = Path(record.input or "-")
    if not (path.is_file() or path.is_dir()):
        return {}
    with open_note_rows(path, record, NoteOptions()) as rows:
        run_notes = RunNotes(rows, record, NoteOptions(), run_ids, needs_text=True)
        digests = {normalize_id(note.note_id): hash_note(note.note_id, note.text) for note in run_notes}
    run_notes.verify_notes()
    return digests
