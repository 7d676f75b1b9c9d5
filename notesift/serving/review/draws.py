"""The draws of a new review: single notes, or the notes of an admission, patient or cohort window."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import orjson
from numpy.typing import NDArray

from notesift.errors import NotesiftError
from notesift.serving.review.sampling import assign_strata


@dataclass(frozen=True, slots=True)
class SamplingFrame:
    """The units from which the sample is drawn."""

    unit: str
    """`note`, `admission`, `patient`, `window` or a column's name."""
    options: dict[str, object]
    """The options that defined the units."""
    note_rows: Mapping[str, Sequence[int]]
    """By unit id, the row indices of its notes in the labels file, in time order."""


def add_draws(
    connection: sqlite3.Connection,
    frame: SamplingFrame | None,
    empty_note_ids: Mapping[int, str],
    order_draws: Callable[[Sequence[str]], NDArray[np.intp]],
) -> dict[str, int]:
    """Insert the draw order, and return the size of each stratum. A unit has the labels of all its notes."""
    positive_labels, notes_with_evidence = {}, set()
    for note, predictions_json in connection.execute("SELECT note, predictions FROM notes"):
        predictions = orjson.loads(predictions_json)
        positive_labels[note] = tuple(label for label, prediction in predictions.items() if prediction["given"])
        if predictions:
            notes_with_evidence.add(note)
    units = (
        [(unit_id, [row + 1 for row in rows]) for unit_id, rows in frame.note_rows.items()]
        if frame
        else [("", [note]) for note in positive_labels]
    )
    units = [unit for unit in units if any(note in positive_labels for note in unit[1])]
    if not units:
        raise NotesiftError(f"No {frame.unit if frame else 'note'} of the run has both labels and text to review.")
    strata = assign_strata(
        [tuple({label for note in notes for label in positive_labels.get(note, ())}) for _, notes in units],
        [not notes_with_evidence.isdisjoint(notes) for _, notes in units],
    )
    order = order_draws(strata).tolist()
    connection.executemany(
        "INSERT INTO draws (rank, note, stratum) VALUES (?, ?, ?)",
        (
            (rank, note, strata[index])
            for rank, index in enumerate(order)
            for note in units[index][1]
            if note in positive_labels
        ),
    )
    if frame and frame.unit != "note":
        for rank, (unit_id, notes) in enumerate(units[index] for index in order):
            note_ids = [empty_note_ids[note] for note in notes if note in empty_note_ids]
            connection.execute("INSERT INTO units VALUES (?, ?, ?)", (rank, unit_id, orjson.dumps(note_ids).decode()))
    return dict(sorted(Counter(strata).items()))
