"""Agreement between annotators, beyond chance."""

from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from notesift.metrics.confusion import compute_ratio, count_confusion


def compute_kappa(first: ArrayLike, second: ArrayLike) -> float:
    """Cohen's kappa over the rows that both judged. NaN when both always gave the same one answer."""
    other = np.asarray(second, dtype=float)
    counts = count_confusion(first, other == 1, weights=~np.isnan(other))
    return float(
        compute_ratio(
            2 * (counts.tp * counts.tn - counts.fp * counts.fn),
            (counts.tp + counts.fp) * counts.negatives + counts.positives * (counts.fn + counts.tn),
        )
    )


def compute_pairwise_kappa(ratings: ArrayLike) -> float:
    """For annotators by notes: the mean of each pair's kappa, weighted by the notes that the pair shares."""
    pairs = list(combinations(np.asarray(ratings, dtype=float), 2))
    kappas = np.array([compute_kappa(first, second) for first, second in pairs])
    shared = np.array([np.isfinite(first + second).sum() for first, second in pairs]) * np.isfinite(kappas)
    return float(compute_ratio(np.nansum(kappas * shared), shared.sum()))
