"""How well scores rank positives above negatives, whatever the threshold."""

import numpy as np
from numpy.typing import ArrayLike

from notesift.metrics.confusion import FloatArray, Numbers, compute_ratio
from notesift.metrics.thresholds import sweep


def compute_auc(gold: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> Numbers:
    """The area under the ROC curve; a tie counts half. NaN with one class. One value for each row of 2-D weights."""
    counts = sweep(gold, scores, weights).confusion
    new_tp, new_fp = np.diff(counts.tp, prepend=0), np.diff(counts.fp, prepend=0)
    return compute_ratio(np.sum(new_fp * (counts.tp - new_tp / 2), axis=-1), new_tp.sum(axis=-1) * new_fp.sum(axis=-1))


def compute_roc_curve(
    gold: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None
) -> tuple[FloatArray, FloatArray]:
    """False and true positive rates, from (0, 0) to (1, 1)."""
    counts = sweep(gold, scores, weights).confusion
    return np.append(0, 1 - counts.specificity), np.append(0, counts.recall)


def compute_pr_curve(
    gold: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None
) -> tuple[FloatArray, FloatArray]:
    """Recall and precision at each threshold above 0, from the highest down."""
    return sweep(gold, scores, weights).pr_curve()


def compute_ks_test(gold: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> tuple[float, float]:
    """The Kolmogorov-Smirnov distance between the scores of positives and negatives, and its two-sided p-value.

    With unequal `weights`, the p-value is asymptotic, at Kish's effective sample sizes.
    """
    from scipy.stats import ks_2samp, kstwo

    gold_values, values = np.asarray(gold, dtype=float), np.asarray(scores, dtype=float)
    if not ((gold_values == 1).any() and (gold_values == 0).any()):
        return np.nan, np.nan
    if weights is not None and np.ptp(row_weights := np.asarray(weights, dtype=float)):
        false_positive_rate, true_positive_rate = compute_roc_curve(gold_values, values, row_weights)
        distance = float(np.abs(true_positive_rate - false_positive_rate).max())
        groups = (row_weights[gold_values == 1], row_weights[gold_values == 0])
        effective_size = 1 / sum((group**2).sum() / group.sum() ** 2 for group in groups)
        return distance, float(kstwo.sf(distance, max(1, round(effective_size))))
    result = ks_2samp(values[gold_values == 1], values[gold_values == 0])
    return float(result.statistic), float(result.pvalue)
