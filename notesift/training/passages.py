"""Passages of notes, and their features as a sparse matrix whose columns are hashes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from notesift.models.base import Prediction
from notesift.nlp.arrays import BoolArray, HashArray, IntArray

Floats = NDArray[np.float32]
FloatArray = NDArray[np.float64]


class SparseFeatures(NamedTuple):
    """A sparse matrix in coordinate (COO) format. Duplicate entries are summed."""

    row: NDArray[np.int32]
    key: HashArray
    value: Floats

    @classmethod
    def from_arrays(cls, row: ArrayLike = (), key: ArrayLike = (), value: ArrayLike = 1) -> Self:
        rows = np.asarray(row, np.int32)
        return cls(rows, np.asarray(key, np.uint64), np.broadcast_to(np.asarray(value, np.float32), rows.shape))

    @classmethod
    def join_parts(cls, *parts: SparseFeatures) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def filter_entries(self, selection: BoolArray | IntArray) -> SparseFeatures:
        return SparseFeatures(self.row[selection], self.key[selection], self.value[selection])

    def map_rows(self, rows: IntArray) -> SparseFeatures:
        """Move row i to `rows[i]`, and drop it where that is -1."""
        mapped = self._replace(row=rows.astype(np.int32)[self.row])
        return mapped.filter_entries(mapped.row >= 0) if (rows < 0).any() else mapped


@dataclass(frozen=True)
class Passages:
    """The passages of some notes, in order. `note`, `start` and `end` have one element for each passage."""

    texts: Sequence[str] = field(repr=False)
    note: IntArray
    start: IntArray
    end: IntArray
    has_affirmed_concept: BoolArray
    """Computed only for tasks with a code system."""
    text_features: SparseFeatures
    rule_features: SparseFeatures
    """The features derived from `rule_predictions`."""
    rule_predictions: Sequence[Prediction] = field(repr=False)
    """The prediction of the task's rules for each note."""
    word_features: SparseFeatures = field(default_factory=SparseFeatures.from_arrays)
    """Each passage's distinct stems, where they are expanded to character n-grams and so not in `text_features`."""
    words: Mapping[int, str] = field(default_factory=dict, repr=False)
    """A spelling for each key of `word_features`; empty for numbers and punctuation."""
    concept_predictions: Sequence[Prediction] = field(default=(), repr=False)
    """For a trained coder, the codes of each note's concepts."""

    def __len__(self) -> int:
        return len(self.note)

    @property
    def features(self) -> SparseFeatures:
        return SparseFeatures.join_parts(self.text_features, self.rule_features)

    def get_texts(self, rows: IntArray) -> list[str]:
        spans = zip(self.note[rows].tolist(), self.start[rows].tolist(), self.end[rows].tolist(), strict=True)
        return [self.texts[note][start:end] for note, start, end in spans]

    def find_overlapping(self, notes: ArrayLike, starts: ArrayLike, ends: ArrayLike) -> tuple[IntArray, IntArray]:
        """Return the half-open range of passage rows that each span overlaps."""
        note, passage_offsets = np.asarray(notes, np.int64) << 32, self.note << 32
        return (
            (passage_offsets + self.end).searchsorted(note + np.asarray(starts, np.int64), "right"),
            (passage_offsets + self.start).searchsorted(note + np.asarray(ends, np.int64)),
        )

    def __getitem__(self, notes: IntArray) -> Passages:
        """Return the passages of `notes`, which must be in ascending order."""
        note = invert_indices(notes, len(self.texts))[self.note]
        selected = np.flatnonzero(note >= 0)
        rows = invert_indices(selected, len(self))
        texts, rule_predictions = (
            [self.texts[n] for n in notes.tolist()],
            [self.rule_predictions[n] for n in notes.tolist()],
        )
        spans = self.start[selected], self.end[selected], self.has_affirmed_concept[selected]
        return Passages(
            texts,
            note[selected],
            *spans,
            self.text_features.map_rows(rows),
            self.rule_features.map_rows(rows),
            rule_predictions,
            self.word_features.map_rows(rows),
            self.words,
            [self.concept_predictions[n] for n in notes.tolist()] if self.concept_predictions else (),
        )

    @classmethod
    def join_parts(cls, parts: Sequence[Passages]) -> Passages:
        notes, rows = np.cumsum([0, *(len(part.texts) for part in parts)]), np.cumsum([0, *map(len, parts)])
        shifted = [(part, np.arange(len(part)) + offset) for part, offset in zip(parts, rows, strict=False)]
        return cls(
            [text for part in parts for text in part.texts],
            np.concatenate([part.note + offset for part, offset in zip(parts, notes, strict=False)]),
            np.concatenate([part.start for part in parts]),
            np.concatenate([part.end for part in parts]),
            np.concatenate([part.has_affirmed_concept for part in parts]),
            SparseFeatures.join_parts(*(part.text_features.map_rows(row) for part, row in shifted)),
            SparseFeatures.join_parts(*(part.rule_features.map_rows(row) for part, row in shifted)),
            [prediction for part in parts for prediction in part.rule_predictions],
            SparseFeatures.join_parts(*(part.word_features.map_rows(row) for part, row in shifted)),
            {key: word for part in parts for key, word in part.words.items()},
            [prediction for part in parts for prediction in part.concept_predictions],
        )


def invert_indices(indices: IntArray, size: int) -> IntArray:
    """Return the index in `indices` of each of range(size), or -1. Example: [2, 0] and 3 give [1, -1, 0]."""
    inverse = np.full(size, -1)
    inverse[indices] = np.arange(len(indices))
    return inverse


def compute_probabilities(logits: ArrayLike) -> FloatArray:
    """The logistic function, rounded to the precision of a score."""
    return np.asarray((0.5 + np.tanh(np.asarray(logits) / 2) / 2).round(4))


def look_up(sorted_keys: HashArray, keys: HashArray) -> IntArray:
    """Return each key's index in `sorted_keys`, or -1."""
    if not len(sorted_keys):
        return np.full(keys.shape, -1)
    indices = sorted_keys.searchsorted(keys)
    return np.where(sorted_keys.take(indices, mode="clip") == keys, indices, -1)


def rank_in_group(group: IntArray, scores: NDArray[np.floating]) -> IntArray:
    """Return each score's rank within its group, from 0 for the highest. Ties keep their order."""
    order = np.lexsort((-scores, group))
    ranks = np.empty(len(group), np.int64)
    ranks[order] = np.arange(len(group)) - group[order].searchsorted(group[order])
    return ranks


def compute_dot_products(left: Floats | FloatArray, right: Floats | FloatArray) -> FloatArray:
    """Return `left @ right.T`. Unlike BLAS, einsum rounds a row the same way in any batch."""
    if not left.shape[1]:  # Over an empty axis, einsum reads uninitialised memory and can return NaN.
        return np.zeros((len(left), len(right)))
    return np.asarray(np.einsum("ld,rd->lr", left, right))
