"""Many labels at once. Matrices are sparse, notes by labels, so a true negative costs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from notesift.metrics.confusion import (
    COUNTS,
    RATIO_CELLS,
    RATIOS,
    Confusion,
    FloatArray,
    Numbers,
    compute_nanmean,
    compute_ratio,
)
from notesift.metrics.intervals import SamplingDesign, compute_percentile_interval, compute_wilson_interval
from notesift.metrics.ranking import compute_auc

type Matrix = Any
"""Anything that `scipy.sparse.csc_array` takes."""

FALSE_CODE_COST, MISSED_CODE_COST = 1.0, 0.33
# Past either of these, the bootstrap of AUC would take longer than all the rest, and is skipped.
_MAX_AUC_LABELS, _MAX_AUC_SCORES = 60, 100_000


@dataclass(frozen=True, slots=True)
class ConfusionIndicators:
    """Sparse (notes, labels) indicators of each outcome. Build one with `ConfusionIndicators.from_matrices`."""

    tp: Matrix
    fp: Matrix
    fn: Matrix
    unjudged: Matrix

    @classmethod
    def from_matrices(cls, gold: Matrix, predicted: Matrix, unjudged: Matrix | None = None) -> ConfusionIndicators:
        gold_values, predictions = csc_array(gold, dtype=float), csc_array(predicted, dtype=float)
        unjudged = csc_array(gold_values.shape if unjudged is None else unjudged, dtype=float)
        gold_values, predictions = gold_values - gold_values * unjudged, predictions - predictions * unjudged
        true_positives = gold_values * predictions
        return cls(true_positives, predictions - true_positives, gold_values - true_positives, unjudged)

    def compute_confusion(self, weights: FloatArray | None = None) -> Confusion:
        """Counts for each label. Weights of shape (rounds, notes) give counts of shape (rounds, labels)."""
        weights = np.ones(self.tp.shape[0]) if weights is None else weights
        by_note = np.ascontiguousarray(weights.T)
        tp, fp, fn, unjudged = ((cells.T @ by_note).T for cells in (self.tp, self.fp, self.fn, self.unjudged))
        # Round, so that floating-point error does not turn a zero count into a tiny nonzero one.
        tn = np.round(weights.sum(axis=-1, keepdims=True) - tp - fp - fn - unjudged, 6) + 0.0
        return Confusion(tp=tp, tn=tn, fp=fp, fn=fn)

    def compute_cost_score(self, weights: FloatArray | None = None) -> Numbers:
        """The 2007 challenge's score: the mean over notes of 1 - (false + 0.33 missed) / (predicted or gold codes)."""
        tp, fp, fn = (cells.sum(axis=1) for cells in (self.tp, self.fp, self.fn))
        scores = 1 - (FALSE_CODE_COST * fp + MISSED_CODE_COST * fn) / np.maximum(tp + fp + fn, 1)
        weights = np.ones(len(scores)) if weights is None else weights
        return compute_ratio(weights @ scores, weights.sum(axis=-1))


def build_label_metrics(
    indicators: ConfusionIndicators,
    labels: Sequence[str],
    design: SamplingDesign,
    scores: Matrix | None = None,
    derived: Sequence[str] = (),
) -> pd.DataFrame:
    """A row for each label, then `micro` and `macro`: counts, ratios and AUC, each with `_low` and `_high`.

    Derived labels have no AUC, and stay out of the averages, where their sources would count twice. With
    weights, the counts are weighted, and `sample_positives`, `sample_tp` and so on are the raw counts.
    """
    averaged = np.array([label not in derived for label in labels], dtype=bool)
    counts = append_micro_counts(indicators.compute_confusion(design.weights), averaged)
    squares = append_micro_counts(indicators.compute_confusion(design.weights**2), averaged)
    table = {"label": [*labels, "micro", "macro"]}
    columns = {name: np.append(getattr(counts, name), np.nan) for name in ("positives", *COUNTS)}

    def compute_ratios(weights: FloatArray) -> FloatArray:
        confusion = indicators.compute_confusion(weights)
        return np.stack([_append_averages(confusion, name, averaged) for name in RATIOS], axis=-2, dtype=np.float32)

    lows, highs = compute_percentile_interval(design.bootstrap_statistic(compute_ratios))
    for name, low, high in zip(RATIOS, lows, highs, strict=True):
        value = _append_averages(indicators.compute_confusion(design.weights), name, averaged)
        minimum, maximum = _compute_wilson_bounds(name, counts, squares)
        # The macro average takes the micro average's margins, since it is never the more precise of the two.
        minimum, maximum = (
            np.append(end, np.clip(value[-1] + end[-1] - value[-2], 0, 1)) for end in (minimum, maximum)
        )
        columns |= {name: value, f"{name}_low": np.fmin(low, minimum), f"{name}_high": np.fmax(high, maximum)}
    columns |= _compute_auc_columns(indicators, scores, design, averaged)
    if (design.weights != 1).any():
        raw_counts = append_micro_counts(indicators.compute_confusion(), averaged)
        columns |= {f"sample_{name}": np.append(getattr(raw_counts, name), np.nan) for name in ("positives", *COUNTS)}
    return pd.DataFrame(table | columns)


def append_micro_counts(confusion: Confusion, averaged: Numbers) -> Confusion:
    micro = confusion[..., averaged].pool_labels()
    return Confusion(*(np.append(getattr(confusion, name), getattr(micro, name)) for name in COUNTS))


def _append_averages(confusion: Confusion, metric: str, averaged: Numbers) -> FloatArray:
    values = getattr(confusion, metric)
    averages = [getattr(confusion[..., averaged].pool_labels(), metric), compute_nanmean(values[..., averaged])]
    return np.concatenate([values, np.stack(averages, axis=-1)], axis=-1)


def _compute_wilson_bounds(metric: str, counts: Confusion, squares: Confusion) -> tuple[FloatArray, FloatArray]:
    """Wilson's interval on Kish's effective sample size, for small counts, where the bootstrap has zero width."""
    numerator_cells, error_cells = RATIO_CELLS[metric]
    true_positives = sum(getattr(counts, cell) for cell in numerator_cells)
    total, squared = (
        sum(getattr(source, cell) for cell in numerator_cells + error_cells) for source in (counts, squares)
    )
    effective_weight = compute_ratio(squared, total)
    if "fn" in error_cells:
        # With no false negative in the sample, assume that one would have the weight of a true negative.
        effective_weight = np.fmax(
            effective_weight, np.where(counts.fn == 0, compute_ratio(squares.tn, counts.tn), np.nan)
        )
    low, high = compute_wilson_interval(true_positives / effective_weight, total / effective_weight)
    # F1 rises with tp / (tp + fp + fn), which is a proportion.
    return (2 * low / (1 + low), 2 * high / (1 + high)) if metric == "f1" else (low, high)


def _compute_auc_columns(
    indicators: ConfusionIndicators, scores: Matrix | None, design: SamplingDesign, averaged: Numbers
) -> dict[str, FloatArray]:
    value, low, high = np.full((3, len(averaged) + 2), np.nan)
    if scores is not None:
        gold, ranked = csc_array(indicators.tp + indicators.fn), csc_array(scores)
        columns = {
            int(label): extract_sparse_column(gold, indicators.unjudged, ranked, label)
            for label in np.flatnonzero(averaged & (np.diff(gold.indptr) > 0))
        }
        areas = partial(_compute_label_aucs, columns, len(averaged))
        value = areas(design.weights)
        if len(columns) <= _MAX_AUC_LABELS and ranked.nnz <= _MAX_AUC_SCORES:
            low, high = compute_percentile_interval(design.bootstrap_statistic(areas))
            # A bootstrap of a perfect ranking has zero width, which is uninformative.
            low, high = np.where(low < high, (low, high), np.nan)
    return {"auc": value, "auc_low": low, "auc_high": high}


def _compute_label_aucs(columns: dict[int, SparseColumn], labels: int, weights: FloatArray) -> FloatArray:
    """Each label's AUC, NaN for micro, and their mean for macro."""
    areas = np.full((*weights.shape[:-1], labels + 2), np.nan)
    total = weights.sum(axis=-1, keepdims=True)
    for label, column in columns.items():
        areas[..., label] = compute_auc(column.gold, column.scores, column.compute_weights(weights, total))
    areas[..., -1] = compute_nanmean(areas[..., :labels])
    return areas


@dataclass(frozen=True, slots=True)
class SparseColumn:
    """One label's gold and scores. The last entry stands for all the negatives that score 0."""

    rows: Numbers
    gold: FloatArray
    scores: FloatArray

    def compute_weights(self, weights: FloatArray, total: Numbers) -> FloatArray:
        """The entries' weights, from those of all notes and their sum."""
        entry_weights = weights[..., self.rows]
        return np.concatenate([entry_weights, np.round(total - entry_weights.sum(axis=-1, keepdims=True), 6)], axis=-1)


def extract_sparse_column(gold: Matrix, unjudged: Matrix, scores: Matrix, label: Numbers) -> SparseColumn:
    """One column of three CSC matrices, in time proportional to its nonzero entries."""
    positive, unjudged, scored = (
        matrix.indices[matrix.indptr[label] : matrix.indptr[label + 1]] for matrix in (gold, unjudged, scores)
    )
    rows = np.sort(np.concatenate([positive, unjudged, scored]), kind="stable")  # merges the runs, unlike np.unique
    rows = rows[np.diff(rows, prepend=-1) > 0]
    gold_values, values = np.zeros((2, len(rows) + 1))
    gold_values[rows.searchsorted(positive)] = 1
    gold_values[rows.searchsorted(unjudged)] = np.nan
    values[rows.searchsorted(scored)] = scores.data[scores.indptr[label] : scores.indptr[label + 1]]
    return SparseColumn(rows, gold_values, values)
