"""Annotated notes, independent of the file format that they were read from."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from notesift.annotations.labels import format_truncated_list, normalize_label
from notesift.corpora.cells import normalize_id
from notesift.corpora.columns import find_column, require_column
from notesift.corpora.notes import LEVELS
from notesift.errors import NotesiftError
from notesift.terminology.code_system import CodeSystem

Cohort = Literal["train", "validation"]

# The columns that record how a reviewed note was sampled.
STRATUM, DRAW_PROBABILITY, TRAINING_ONLY = "stratum", "draw_probability", "training_only"


@dataclass(frozen=True, slots=True)
class SampledUnit:
    """An admission, patient or cohort window that was drawn with all its notes."""

    level: str
    """`admission`, `patient`, `window`, or the name of a column."""
    id: str
    note_count: int
    weight: float
    stratum: str | None


@dataclass(frozen=True, slots=True)
class AnnotatedNote:
    note_id: str
    text: str = field(repr=False)
    labels: frozenset[str] = frozenset()
    """The positive labels."""
    unjudged: frozenset[str] = frozenset()
    """The unjudged labels, which are neither positive nor negative."""
    passages: Mapping[str, tuple[tuple[int, int], ...]] = field(default_factory=dict)
    """The offsets in `text` of each positive label's quotes."""
    quotes: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    """Each label's raw quote cells from every annotator, including labels that are negative after merging."""
    patient: str | None = None
    cohort: Cohort | None = None
    weight: float = 1.0
    """The sampling weight: 1 / draw probability."""
    stratum: str | None = None
    training_only: bool = False
    """Purposively selected, so used for training but excluded from evaluation."""
    columns: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The file's columns, except the text and quotes. Values that differ between a note's rows are joined by `;`."""
    coders: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """In CMC files, each coder's own codes."""
    admission: str | None = None
    units: tuple[SampledUnit, ...] = ()
    """In a sample of units, those that contain the note: several if windows overlap. `weight` is the first one's."""


@dataclass(frozen=True)
class Annotations:
    notes: Sequence[AnnotatedNote]
    labels: tuple[str, ...]
    form: Literal["columns", "lists", "cmc"] = "columns"
    """With `columns`, only `labels` were judged. Otherwise any label that a note does not list is negative."""
    code_system: CodeSystem | None = None
    """Set if the labels are dotted codes."""
    name: str = "the annotations"
    """The file's name, for messages."""
    ratings: Mapping[str, NDArray[np.float64]] = field(default_factory=dict, repr=False)
    """Per label, an (annotators, multiply annotated notes) array of 1, 0 or NaN, for Cohen's kappa."""
    remarks: tuple[str, ...] = ()
    """Warnings about how the file was read, one sentence each."""
    unread_columns: tuple[str, ...] = ()
    """Non-empty columns that have no other use, and whose values are not 0/1 answers."""
    empty_note_ids: frozenset[str] = frozenset()
    """The notes that were excluded for having no text."""
    labelled_by: str | None = None
    """The model that assigned the labels, if they come from a label run. Metrics then measure agreement with it."""

    def __len__(self) -> int:
        return len(self.notes)

    @property
    def texts(self) -> list[str]:
        return [note.text for note in self.notes]

    @property
    def weights(self) -> NDArray[np.float64]:
        return np.array([note.weight for note in self.notes], dtype=float)

    @property
    def sample_level(self) -> str | None:
        """The level of the sampled units; None in a sample of notes."""
        return next((unit.level for note in self.notes for unit in note.units), None)

    def is_sample_level(self, name: str) -> bool:
        """Whether the `--unit` value `name` refers to the sampled units."""
        level = self.sample_level
        return level is not None and find_column([name], level, *LEVELS.get(level, ())) is not None

    def select_rows(self, rows: Iterable[int | np.integer[Any]]) -> Annotations:
        """Return the notes at the indices `rows`, with the same labels."""
        return replace(self, notes=[self.notes[int(row)] for row in rows])

    def get_gold(self, label: str) -> NDArray[np.float64]:
        """Return 1, 0 or NaN (unjudged) for each note."""
        return np.array(
            [np.nan if label in note.unjudged else label in note.labels for note in self.notes], dtype=float
        )

    def check_label_columns(self, model_labels: Iterable[str]) -> None:
        """Raise if one of `model_labels` has an unparsed column, since the metrics would omit that label."""
        keys = (
            set(map(normalize_label, model_labels)) - set(map(normalize_label, self.labels))
            if self.unread_columns
            else set()
        )
        if columns := [column for column in self.unread_columns if normalize_label(column) in keys]:
            raise NotesiftError(
                f"{self.name}: the values of {format_truncated_list(columns)} are not 1 and 0, so it is unknown which "
                "mean present. Recode them as 1 and 0, or select the other labels with --labels."
            )

    def get_column(self, name: str, option: str) -> list[str]:
        """Return the values of the column `name`. Errors refer to the CLI `option`."""
        source = f"{self.name} (--notes adds the columns of a notes file)"
        names = (name, *LEVELS.get(name.lower(), ()))
        column = require_column(self.notes[0].columns, *names, source=source, option=option)
        return [note.columns[column].strip() for note in self.notes]

    def get_unit_ids(self, name: str) -> list[str]:
        """Return each note's id in the `--unit` column `name`, or "" if it is missing."""
        if self.is_sample_level(name):
            return [note.units[0].id if note.units else "" for note in self.notes]
        return list(map(normalize_id, self.get_column(name, "--unit")))

    def build_matrices(self, labels: Sequence[str] | None = None) -> tuple[Any, Any]:
        """Return two sparse (notes, labels) indicator matrices: positive and unjudged."""
        labels = self.labels if labels is None else labels
        positive, unjudged = [note.labels for note in self.notes], [note.unjudged for note in self.notes]
        return build_label_matrix(positive, labels), build_label_matrix(unjudged, labels)


def build_label_matrix(rows: Sequence[Collection[str]] | Sequence[Mapping[str, float]], labels: Sequence[str]) -> Any:
    """Build a (notes, labels) CSC matrix from each note's labels (as 1) or scores. Other labels are ignored."""
    label_indices = {label: column for column, label in enumerate(labels)}
    note_indices = np.repeat(np.arange(len(rows)), np.fromiter(map(len, rows), np.intp))
    columns = np.fromiter(map(label_indices.get, chain.from_iterable(rows), repeat(-1)), np.intp, len(note_indices))
    values = np.ones(len(note_indices))
    if rows and isinstance(rows[0], Mapping):
        scores = cast(Sequence[Mapping[str, float]], rows)
        values = np.fromiter(chain.from_iterable(row.values() for row in scores), float, len(note_indices))
    mask = (columns >= 0) & (values != 0)
    return csc_array((values[mask], (note_indices[mask], columns[mask])), shape=(len(rows), len(labels)))
