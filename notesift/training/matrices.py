"""Sparse feature matrices and passage targets, for fitting."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from notesift.annotations.dataset import Annotations
from notesift.nlp.arrays import BoolArray, HashArray, IntArray, expand_ranges
from notesift.training.passages import Floats, Passages, SparseFeatures, look_up


def build_feature_matrix(entries: SparseFeatures, row_count: int, keys: HashArray) -> Any:
    """Return a CSR matrix with a column for each of the sorted `keys`. Other features are dropped."""
    column = look_up(keys, entries.key).astype(np.int32)
    is_known = column >= 0
    return csr_array((entries.value[is_known], (entries.row[is_known], column[is_known])), shape=(row_count, len(keys)))


def find_recurring_features(passages: Passages) -> HashArray:
    """Return the sorted keys that occur in at least two notes. The others may identify a patient."""
    keys, counts = np.unique(passages.text_features.key, return_counts=True)
    keys = keys[counts > 1]
    columns = build_feature_matrix(passages.text_features.map_rows(passages.note), len(passages.texts), keys).indices
    return np.asarray(keys[np.bincount(columns, minlength=len(keys)) > 1])


def number_patients(annotations: Annotations) -> IntArray:
    """Return a number for each note that is equal within a patient, if patients are known."""
    first_rows: dict[object, int] = {}
    return np.array([first_rows.setdefault(note.patient or row, row) for row, note in enumerate(annotations.notes)])


class PassageTargets(NamedTuple):
    """Passage masks for one label. All three are False in a note where the label is unjudged."""

    quoted: BoolArray
    """The passage is quoted as evidence."""
    unquoted: BoolArray
    """The note is positive and has no quote."""
    negative: BoolArray


def build_targets(passages: Passages, annotations: Annotations, labels: Sequence[str]) -> list[PassageTargets]:
    targets = []
    for label in labels:
        spans = [(row, *span) for row, note in enumerate(annotations.notes) for span in note.passages.get(label, ())]
        quoted = np.zeros(len(passages), bool)
        quoted[_find_main_passages(passages, *np.array(spans, np.int64).reshape(-1, 3).T)] = True
        has_quote = np.bincount(passages.note[quoted], minlength=len(annotations))[passages.note] > 0
        gold = annotations.get_gold(label)[passages.note]
        targets.append(PassageTargets(quoted, (gold == 1) & ~has_quote, gold == 0))
    return targets


def _find_main_passages(passages: Passages, notes: IntArray, starts: IntArray, ends: IntArray) -> IntArray:
    """Return each quote's passages whose overlap is at least a third of its largest overlap."""
    row_starts, row_ends = passages.find_overlapping(notes, starts, ends)
    rows, quote = expand_ranges(row_starts, row_ends), np.arange(len(notes)).repeat(row_ends - row_starts)
    overlap = np.minimum(passages.end[rows], ends[quote]) - np.maximum(passages.start[rows], starts[quote])
    max_overlap = np.zeros(len(notes), np.int64)
    np.maximum.at(max_overlap, quote, overlap)
    return np.asarray(rows[3 * overlap >= max_overlap[quote]])


def sample_stratified_rows(strata: Sequence[BoolArray], max_rows: int) -> tuple[IntArray, Floats]:
    """Sample up to `max_rows` per stratum to bound the cost of a fit. Return rows and inverse sampling weights."""
    generator = np.random.default_rng(0)
    samples = [
        generator.choice(np.flatnonzero(stratum), min(stratum.sum(), max_rows), replace=False) for stratum in strata
    ]
    counts = [
        np.full(len(rows), stratum.sum() / max(len(rows), 1)) for stratum, rows in zip(strata, samples, strict=True)
    ]
    return np.concatenate(samples), np.concatenate(counts, dtype=np.float32)
