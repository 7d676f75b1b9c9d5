"""Fit a `CodeModel`: one regression that all codes share, then an L1-regularised correction for each code."""

from typing import Any

import numpy as np
from scipy.sparse import csc_array
from scipy.special import expit

from notesift.annotations.dataset import Annotations
from notesift.models.task import TaskSpec
from notesift.nlp.arrays import BoolArray, IntArray
from notesift.training.code_model import (
    MASK_BITS,
    POSITIVE_RULE_BIT,
    RULE_BITS,
    TITLE_BITS,
    WEAK_TITLE_BIT,
    CodeWeights,
    build_masks,
    build_note_features,
    list_sources,
)
from notesift.training.logistic import fit_elastic_net, fit_ridge, fit_with_prior
from notesift.training.matrices import build_feature_matrix, find_recurring_features, sample_stratified_rows
from notesift.training.passages import FloatArray, Floats, Passages, look_up
from notesift.training.title_index import build_title_index, hash_prefix_features

_PRIOR_MEANS = (5.0, 2.0, 2.0, 1.0, 2.0, 1.0)
"""The prior weight of each indicator bit."""
_BIT_DEVIATION, _INTERACTION_DEVIATION = 2.0, 1.0
_RULE_DROPOUT = 0.1
"""Rules miss more on new notes than on those that they were written for, so this fraction of their codes is hidden."""
_MIN_NOTE_COUNT = 2
"""A code that is annotated or indicated in fewer notes has no correction."""
_MAX_FEATURES = 15
_MAX_ROWS_PER_STRATUM = 2_500
_TEXT_PENALTY, _RULE_PENALTY, _INDICATOR_PENALTY = 0.7, 0.25, 0.2
"""L1 penalties. The words of a code's own title count as indicators."""
_EMBEDDING_SCALE = 1.0


class CodeTrainer:
    def __init__(self, passages: Passages, annotations: Annotations, task: TaskSpec, embeddings: Floats) -> None:
        assert task.code_system
        labels = list(task.labels)
        self._labels, self._embeddings = labels, embeddings
        entries, text_keys = build_note_features(passages), find_recurring_features(passages)
        self._keys = np.union1d(text_keys, entries.key[len(passages.text_features.key) :])
        self._penalties = np.where(np.isin(self._keys, text_keys), _TEXT_PENALTY, _RULE_PENALTY)
        self._matrix = build_feature_matrix(entries, len(annotations), self._keys)
        self._title_index, label_set = build_title_index(labels, task.code_system, passages), frozenset(labels)
        notes = [build_masks(sources, label_set) for sources in list_sources(passages, self._title_index, labels)]
        self._title_features = look_up(self._keys, hash_prefix_features(self._title_index["key"]))
        """The feature column of each word of the title index, or -1."""
        # In a table of 0/1 columns, other codes were not judged.
        other_codes = sorted(set().union(*notes).difference(labels)) if annotations.form != "columns" else []
        self._codes = np.array([*labels, *other_codes])
        columns = {code: column for column, code in enumerate(self._codes.tolist())}
        cells = [
            (row, columns[code], mask)
            for row, masks in enumerate(notes)
            for code, mask in masks.items()
            if code in columns
        ]
        rows, code_columns, masks = np.array(cells, np.int64).reshape(-1, 3).T
        self._masks = csc_array((masks, (rows, code_columns)), shape=(len(notes), len(columns)))
        """A bit for each indicator of each note and code."""
        self._positive, self._unjudged = annotations.build_matrices(list(columns))

    def fit_rows(self, rows: IntArray) -> CodeWeights:
        masks, positive, unjudged = (cells[rows] for cells in (self._masks, self._positive, self._unjudged))
        masks = csc_array(masks - masks * unjudged, dtype=np.int64).sorted_indices()
        # Only annotated codes have titles, so a title match is no evidence for its code's only annotation.
        positive_counts = positive.sum(axis=0)
        cell_columns = np.arange(masks.shape[1]).repeat(np.diff(masks.indptr))
        cell_targets = (masks + (masks > 0) * positive).sorted_indices().data - masks.data
        masks.data[positive_counts[cell_columns] <= cell_targets] &= ~TITLE_BITS
        note_counts = positive_counts + np.bincount(
            cell_columns, (masks.data & ~WEAK_TITLE_BIT > 0) & (cell_targets == 0), masks.shape[1]
        )
        judged_count = len(rows) * len(self._labels) - unjudged.sum()
        shared = _fit_shared_logits(masks.data, cell_targets > 0, judged_count, positive_counts.sum())
        matrix, embeddings = self._matrix[rows], self._embeddings[rows].astype(float)
        columns, by_feature, frequencies = (
            np.flatnonzero(note_counts >= _MIN_NOTE_COUNT),
            matrix.tocsc(),
            matrix.sum(axis=0),
        )
        indicator_count = MASK_BITS.shape[1] + 1  # The last is the bias.
        indicator_weights = np.zeros((len(columns), indicator_count))
        embedding_weights = np.zeros((len(columns), embeddings.shape[1]))
        cells = [(np.empty(0, np.uint64), np.empty(0, np.int64), np.empty(0))]
        for index, column in enumerate(columns.tolist()):
            mask, gold, is_unjudged = (_get_column(part, column) for part in (masks, positive, unjudged))
            target, is_judged = gold > 0, is_unjudged == 0
            residuals = (target - expit(shared)[mask]) * (target | (mask > 0))
            title_features = self._title_features[(self._title_index["label"] == column) & (self._title_features >= 0)]
            features = np.union1d(self._select_features(matrix, frequencies, residuals), title_features)
            strata = [target, ~target & (mask > 0), ~target & (mask == 0) & is_judged]
            sample, weights = sample_stratified_rows(strata, _MAX_ROWS_PER_STRATUM)
            indices, sample_masks, row_weights = _drop_rules(mask[sample], weights)
            sample = sample[indices]
            indicators = np.column_stack([MASK_BITS[sample_masks], np.ones(len(sample))])
            design = np.hstack([indicators, by_feature[:, features].toarray()[sample]])
            feature_penalties = np.where(
                np.isin(features, title_features), _INDICATOR_PENALTY, self._penalties[features]
            )
            penalties = np.append(np.full(indicator_count, _INDICATOR_PENALTY), feature_penalties)
            coefficients = fit_elastic_net(design, target[sample], row_weights, shared[sample_masks], penalties)
            indicator_weights[index] = coefficients[:indicator_count]
            if embeddings.shape[1]:
                offset = design @ coefficients + shared[sample_masks]
                dense, bias = fit_ridge(_EMBEDDING_SCALE * embeddings[sample], target[sample], row_weights, offset)
                embedding_weights[index] = _EMBEDDING_SCALE * dense
                indicator_weights[index, -1] += bias
            kept = np.flatnonzero(feature_weights := coefficients[indicator_count:])
            cells.append((self._keys[features[kept]], np.full(len(kept), index), feature_weights[kept]))
        keys, key_codes, key_weights = map(np.concatenate, zip(*cells, strict=True))
        order = keys.argsort(kind="stable")
        return CodeWeights(
            np.array(self._labels),
            self._codes[columns],
            indicator_weights[:, -1] + shared[0],
            indicator_weights[:, :-1],
            embedding_weights.astype(np.float32),
            shared,
            self._title_index[positive_counts[self._title_index["label"]] > 0],
            keys[order],
            key_codes[order],
            key_weights[order].astype(np.float32),
        )

    def _select_features(self, matrix: Any, frequencies: FloatArray, residuals: FloatArray) -> IntArray:
        """Return the columns with the highest score statistic for the shared model's `residuals`."""
        rows = np.flatnonzero(residuals)
        gradients = residuals[rows] @ matrix[rows] - frequencies * residuals.mean()
        # Where the gradient is within the L1 penalty, the weight stays 0.
        columns = np.flatnonzero((abs(gradients) > self._penalties) & (frequencies > 1))
        statistics = (abs(gradients[columns]) - self._penalties[columns]) ** 2 / (frequencies[columns] + 1)
        return np.asarray(columns[np.argsort(-statistics, kind="stable")[:_MAX_FEATURES]])


def _fit_shared_logits(masks: IntArray, targets: BoolArray, pair_count: int, positive_count: int) -> FloatArray:
    """Return a logit for each mask. Of `pair_count` pairs of a note and a code, those not in `masks` have mask 0."""
    size = len(MASK_BITS)
    totals, positives = np.bincount(masks, minlength=size), np.bincount(masks[targets], minlength=size)
    positives[0] += positive_count - positives.sum()
    totals[0] = max(pair_count - totals[1:].sum(), positives[0])
    design = np.hstack([MASK_BITS, np.eye(size)[:, 1:]])
    coefficients, bias = fit_with_prior(
        np.vstack([design, design]),
        np.arange(2 * size) < size,
        np.append(positives, totals - positives).astype(float),
        np.append(_PRIOR_MEANS, np.zeros(size - 1)),
        np.repeat([_BIT_DEVIATION, _INTERACTION_DEVIATION], [len(_PRIOR_MEANS), size - 1]),
    )
    return np.asarray(design @ coefficients + bias)


def _get_column(matrix: Any, column: int) -> IntArray:
    """Equivalent to `matrix[:, column].toarray()` for a CSC matrix of integers, without its overhead."""
    values, cells = np.zeros(matrix.shape[0], np.int64), slice(*matrix.indptr[column : column + 2])
    values[matrix.indices[cells]] = matrix.data[cells]
    return values


def _drop_rules(masks: IntArray, weights: Floats) -> tuple[IntArray, IntArray, FloatArray]:
    """Repeat each row that the rules code, without its rule indicators. Return row indices, masks and weights."""
    is_coded = masks & POSITIVE_RULE_BIT > 0
    return (
        np.append(np.arange(len(masks)), np.flatnonzero(is_coded)),
        np.append(masks, masks[is_coded] & ~RULE_BITS),
        np.append(weights * (1 - _RULE_DROPOUT * is_coded), weights[is_coded] * _RULE_DROPOUT),
    )
