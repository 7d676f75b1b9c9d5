"""Fit the count-based baselines: the weighted bag of words, and similarity."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from notesift.annotations.dataset import Annotations
from notesift.nlp.arrays import BoolArray
from notesift.training.estimator import Files
from notesift.training.matrices import (
    PassageTargets,
    build_feature_matrix,
    build_targets,
    find_recurring_features,
)
from notesift.training.passages import Passages, rank_in_group
from notesift.training.weights import build_weight_files

_MAX_WORDS = 20_000
_SMOOTHING_SENTENCE_COUNT = 60


def fit_bow(passages: Passages, annotations: Annotations, labels: Sequence[str]) -> Files:
    """A word's weight is the squared fraction of its passages that are positive, which suppresses common words."""
    keys = find_recurring_features(passages)
    matrix = build_feature_matrix(passages.text_features, len(passages), keys)
    weights = np.zeros((len(keys), len(labels)), np.float32)
    for column, target in enumerate(build_targets(passages, annotations, labels)):
        is_positive = target.quoted | select_likeliest_passages(passages, matrix, target)
        positive_counts, negative_counts = matrix.T @ is_positive.astype(float), matrix.T @ target.negative
        weights[:, column] = (positive_counts / (positive_counts + negative_counts + 2)) ** 2
    is_nonzero = weights.any(axis=1)
    return build_weight_files(keys[is_nonzero], weights[is_nonzero])


def fit_similarity(passages: Passages, annotations: Annotations, labels: Sequence[str]) -> Files:
    """Rhodes's method (2009): a report's mean word overlap with the sentences of a code's reports.

    That is the sum of each word's weight times the fraction of the code's sentences that contain it, so counts suffice.
    """
    keys = find_recurring_features(passages)
    matrix = build_feature_matrix(passages.text_features, len(passages), keys) > 0
    top_columns = np.sort(np.argsort(-matrix.sum(axis=0), kind="stable")[:_MAX_WORDS])
    passage_codes = annotations.build_matrices(labels)[0].tocsr()[passages.note]
    counts = (matrix[:, top_columns].T @ passage_codes).toarray()
    # Smoothing stops a code with one report from dominating, and the square root does the same for stopwords.
    return build_weight_files(
        keys[top_columns], np.sqrt(counts / (passage_codes.sum(axis=0) + _SMOOTHING_SENTENCE_COUNT))
    )


def select_likeliest_passages(passages: Passages, matrix: Any, target: PassageTargets) -> BoolArray:
    """In each positive note without a quote, select the passage with the most discriminative features."""
    if not target.unquoted.any():
        return target.unquoted
    presence, counts = (matrix > 0).astype(np.float32), []
    for mask in (target.quoted | target.unquoted, target.negative):
        rows = np.flatnonzero(mask)
        _, note = np.unique(passages.note[rows], return_inverse=True)
        cells = presence[rows].tocoo()
        columns = np.unique(note[cells.row].astype(np.int64) * matrix.shape[1] + cells.col) % matrix.shape[1]
        counts.append((np.bincount(columns, minlength=matrix.shape[1]), note.max(initial=0) + 1))
    (positive_counts, positive_notes), (negative_counts, negative_notes) = counts
    ratio = ((positive_counts + 0.5) / (positive_notes + 1)) / ((negative_counts + 0.5) / (negative_notes + 1))
    relevance = positive_counts / positive_notes * np.log(ratio).clip(0)
    return select_best_per_note(passages, target.unquoted, presence @ relevance**2)


def select_best_per_note(passages: Passages, mask: BoolArray, scores: NDArray[np.floating]) -> BoolArray:
    is_best = np.zeros(len(passages), bool)
    is_best[mask] = rank_in_group(passages.note[mask], scores[mask]) == 0
    return is_best
