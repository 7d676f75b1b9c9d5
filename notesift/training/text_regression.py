"""Logistic regression on the text of notes or passages."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import LinearOperator

from notesift.nlp.arrays import BoolArray, IntArray
from notesift.training.features import compute_length_scales, pool_by_note
from notesift.training.logistic import fit_ridge
from notesift.training.matrices import build_feature_matrix
from notesift.training.ngrams import hash_character_ngrams
from notesift.training.passages import FloatArray, Passages, SparseFeatures

_TEXT_SCALE = 1 / 6
"""Gives a row an L2 norm near 2, which equals scikit-learn's C = 4 on unit rows."""
_EMBEDDING_SCALE, _DEFINITION_SCALE = 2.5, 3.0


class TextFit(NamedTuple):
    weights: FloatArray
    """For each of `TextMatrices.keys`."""
    embedding_weights: FloatArray
    bias: float


@dataclass(frozen=True)
class Instances:
    """Notes or passages, as rows of unexpanded features."""

    matrix: Any
    length_scales: FloatArray
    note: IntArray
    embeddings: FloatArray
    """Has no columns for the linear method."""

    def __getitem__(self, rows: IntArray) -> Instances:
        return Instances(self.matrix[rows], self.length_scales[rows], self.note[rows], self.embeddings[rows])


class TextMatrices:
    """The features of all training notes. Rows hold words, and `expansion` maps each word to its n-grams.

    The product of the two is about ten times larger, so it is never built.
    """

    def __init__(self, passages: Passages) -> None:
        word_keys = np.fromiter(passages.words, np.uint64)
        ngrams = hash_character_ngrams(passages.words.values())
        self.keys = np.unique(np.concatenate([word_keys, ngrams.key, passages.text_features.key]))
        ngrams = ngrams.map_rows(self.keys.searchsorted(word_keys))
        self.expansion = csr_array(build_feature_matrix(ngrams, len(self.keys), self.keys) + eye_array(len(self.keys)))
        entries = passages.word_features, passages.text_features
        self.passages = self._build_instances(*entries, passages.note)
        words, others = (pool_by_note(part, passages) for part in entries)
        self.notes = self._build_instances(words, others, np.arange(len(passages.texts)))

    def _build_instances(self, words: SparseFeatures, others: SparseFeatures, note: IntArray) -> Instances:
        matrix = build_feature_matrix(SparseFeatures.join_parts(words, others), len(note), self.keys).astype(float)
        return Instances(matrix, compute_length_scales(words, len(note)), note, np.zeros((len(note), 0)))

    def mask_recurring_features(self, notes: IntArray, groups: IntArray) -> BoolArray:
        """Return whether each feature occurs in two `groups` among `notes`. The others may identify a patient."""
        powers = groups[notes, None].astype(float) ** np.arange(3)
        count, total, square_total = (self.expansion.T @ ((self.notes.matrix[notes] > 0).T @ powers)).T
        return np.asarray(count * square_total > total**2)  # The variance of the group numbers is positive.

    def compute_logits(self, instances: Instances, fit: TextFit) -> FloatArray:
        text_logits = instances.matrix @ (self.expansion @ fit.weights) * instances.length_scales
        return np.asarray(text_logits + instances.embeddings @ fit.embedding_weights + fit.bias)

    def fit_instances(
        self, instances: Instances, target: BoolArray, is_recurring: BoolArray, definition: FloatArray
    ) -> TextFit:
        """Fit with balanced classes. Weights along `definition`, an embedding, are penalised less."""
        matrix, base_columns = _drop_columns(instances.matrix, np.ones(len(self.keys), bool))
        expansion, columns = _drop_columns(self.expansion[base_columns], is_recurring)
        classes = np.column_stack([~target, target]).astype(float)
        class_counts = classes.sum(axis=0)
        frequencies = np.minimum(expansion.T @ ((matrix > 0).T @ classes), class_counts)
        scales = _TEXT_SCALE * _compute_feature_scales(frequencies, class_counts)
        similarities = _DEFINITION_SCALE * instances.embeddings @ definition
        dense = np.column_stack([_EMBEDDING_SCALE * instances.embeddings, similarities])
        transposed, transposed_expansion, size = matrix.T, expansion.T, len(columns)
        operator = LinearOperator(
            (len(target), size + dense.shape[1]),
            lambda v: matrix @ (expansion @ (scales * v[:size])) * instances.length_scales + dense @ v[size:],
            lambda v: np.append(
                scales * (transposed_expansion @ (transposed @ (v * instances.length_scales))), v @ dense
            ),
            dtype=float,
        )
        note_count = len(np.unique(instances.note))
        row_weights = classes @ (note_count / 2 / np.maximum(class_counts, 1))
        coefficients, bias = fit_ridge(operator, target, row_weights, similarities)
        weights = np.zeros(len(self.keys))
        weights[columns] = scales * coefficients[:size]
        definition_weights = _DEFINITION_SCALE * (1 + coefficients[-1]) * definition
        return TextFit(weights, _EMBEDDING_SCALE * coefficients[size:-1] + definition_weights, bias)


def _drop_columns(matrix: Any, is_allowed: BoolArray) -> tuple[Any, IntArray]:
    """Return the non-empty allowed columns, and their indices."""
    columns = np.flatnonzero((np.bincount(matrix.indices, minlength=len(is_allowed)) > 0) & is_allowed)
    return matrix[:, columns], columns


def _compute_feature_scales(frequencies: FloatArray, class_counts: FloatArray) -> FloatArray:
    """Supervised term weighting: idf, times a factor that grows with the feature's chi-squared for the positives.

    `frequencies` has shape (features, 2), with the numbers of negative and positive rows that have each feature.
    """
    total, row_count = frequencies.sum(axis=1), class_counts.sum() + 1
    rate = class_counts[1] / row_count
    chi2 = (frequencies[:, 1] - total * rate).clip(0) ** 2 / (total * rate * (1 - rate) * (1 - total / row_count) + 0.5)
    variances = (1 + chi2) / (1 + chi2.sum() / max(len(chi2), 1))
    return np.asarray((np.log(row_count / (1 + total)) + 1) * np.sqrt(variances))
