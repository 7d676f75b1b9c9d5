"""A review as an annotation table: a row for each note and reviewer."""

import sqlite3
from collections.abc import Iterator

import orjson
import pandas as pd

from notesift.annotations.dataset import DRAW_PROBABILITY, STRATUM, TRAINING_ONLY
from notesift.annotations.merge import is_adjudicator
from notesift.annotations.units import SAMPLE_UNIT, UNIT_COLUMNS, UNIT_ID, UNIT_NOTE_COUNT
from notesift.corpora.schema import Row
from notesift.errors import NotesiftError
from notesift.serving.review.database import open_transaction
from notesift.serving.review.judgements import Answer, load_judgements
from notesift.serving.review.progress import Progress, ValidationSplit, compute_progress
from notesift.serving.review.store import ReviewStore, fetch_note

RESERVED_COLUMNS = (
    *("note_id", "subject_id", "text", "reviewer", "mode", "cohort"),
    *(STRATUM, DRAW_PROBABILITY, TRAINING_ONLY, *UNIT_COLUMNS),
)


def export_table(store: ReviewStore) -> tuple[pd.DataFrame, Progress]:
    """Return the table and the progress from one transaction, since reviewers may be writing concurrently."""
    metadata = store.metadata
    with open_transaction(store.path) as connection:
        if not (judgements := load_judgements(connection)):
            raise NotesiftError(f"{store.path.name} has no decisions to export yet.")
        progress = compute_progress(connection, metadata)
        split = ValidationSplit(connection, progress.measurable)
        notes = {note: fetch_note(connection, note) for note in sorted(judgements)}
        labels = metadata.labels
        if metadata.listed:
            # Include predicted labels that no blind reviewer added, so that they count as false positives.
            predictions = (item for row in notes.values() for item in orjson.loads(row["predictions"]).items())
            answers = (judgement.answers for note in judgements.values() for judgement in note.values())
            labels = sorted({label for label, prediction in predictions if prediction["given"]}.union(*answers))
        draw_cells, empty_note_rows = _build_draw_cells(connection, progress)
        rows = []
        for note, row in notes.items():
            stratum = connection.execute("SELECT min(stratum) FROM draws WHERE note = ?", [note]).fetchone()[0]
            note_cells = {"note_id": row["note_id"], "subject_id": row["patient"], "text": row["text"]}
            note_cells["cohort"] = "validation" if split.is_held_out(note) else "train"
            for reviewer, judgement in sorted(judgements[note].items()):
                cells = note_cells | {"reviewer": reviewer, "mode": "blind" if judgement.is_blind else "assisted"}
                for label in labels:
                    cells |= _build_label_cells(label, judgement.get_answer(label), row["text"])
                draws = draw_cells.get(note) if judgement.is_sampled or is_adjudicator(reviewer) else None
                rows += [cells | draw for draw in draws or [{STRATUM: stratum, TRAINING_ONLY: 1}]]
    is_used = {"subject_id": metadata.has_patients, "cohort": progress.measurable > 0}
    is_used |= dict.fromkeys(UNIT_COLUMNS, metadata.unit != "note")
    columns = [name for name in RESERVED_COLUMNS if is_used.get(name, True)]
    columns += [name for label in labels for name in _build_label_cells(label, Answer(None), "")]
    types = dict.fromkeys(labels, "Int8") | {DRAW_PROBABILITY: "float64", UNIT_NOTE_COUNT: "Int64"}
    table = pd.DataFrame(rows + empty_note_rows, columns=columns)
    return table.astype({name: dtype for name, dtype in types.items() if name in columns}), progress


def _build_draw_cells(connection: sqlite3.Connection, progress: Progress) -> tuple[dict[int, list[Row]], list[Row]]:
    """Return the sampling columns of each draw that contains a note, and the rows of the drawn units' empty notes.

    Those rows tell `prevalence` that the empty notes were not skipped.
    """
    draw_cells: dict[int, list[Row]] = {}
    empty_note_rows = []
    for row, notes in _iter_draws(connection, progress.measurable):
        empty_note_ids = orjson.loads(row["empty_note_ids"] or "[]")
        cells = {
            STRATUM: row["stratum"],
            DRAW_PROBABILITY: progress.chances[row["stratum"]],
            TRAINING_ONLY: 0,
            SAMPLE_UNIT: progress.unit,
            UNIT_ID: row["unit_id"],
            UNIT_NOTE_COUNT: len(notes) + len(empty_note_ids),
        }
        for note in notes:
            draw_cells.setdefault(note, []).append(cells)
        empty_note_rows += [cells | {"note_id": note_id, "text": ""} for note_id in empty_note_ids]
    return draw_cells, empty_note_rows


def _iter_draws(connection: sqlite3.Connection, draw_count: int) -> Iterator[tuple[sqlite3.Row, list[int]]]:
    query = "SELECT *, json_group_array(note) AS notes FROM draws LEFT JOIN units USING (rank) WHERE rank < ?"
    return ((row, orjson.loads(row["notes"])) for row in connection.execute(f"{query} GROUP BY rank", [draw_count]))


def _build_label_cells(label: str, answer: Answer, text: str) -> Row:
    return {
        label: None if answer.present is None else int(answer.present),
        f"{label} Text": "\n".join(" ".join(text[start:end].split()) for start, end in answer.passages),
        f"{label} Spans": ";".join(f"{start}-{end}" for start, end in answer.passages),
    }
