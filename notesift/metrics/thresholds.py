"""The counts at every threshold, from one sort, and the choice among them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from notesift.metrics.confusion import Confusion, FloatArray, compute_class_weights

OPTIMIZABLE = ("f1", "accuracy", "precision", "recall", "specificity", "npv", "youden")
_TOLERANCE = 1e-12


@dataclass(frozen=True, slots=True)
class Goal:
    """The metric to maximise, among the thresholds that reach the minimums (fractions, 0 to 1)."""

    optimize: str = "f1"
    min_recall: float = 0.0
    min_precision: float = 0.0

    def __str__(self) -> str:
        minimums = {"recall": self.min_recall, "precision": self.min_precision}
        limits = " and ".join(f"{name} at least {minimum * 100:g}%" for name, minimum in minimums.items() if minimum)
        return f"the best {self.optimize.replace('f1', 'F1')}" + (f" with {limits}" if limits else "")


class Choice(NamedTuple):
    threshold: float
    confusion: Confusion


@dataclass(frozen=True, slots=True)
class Sweep:
    """`confusion[i]` holds the counts when a score of `thresholds[i]` or more is positive. Thresholds descend."""

    thresholds: FloatArray
    confusion: Confusion

    def at(self, thresholds: ArrayLike) -> Confusion:
        """The counts at any thresholds, among the scores or not."""
        reached = np.searchsorted(-self.thresholds, -np.asarray(thresholds, dtype=float), side="right")
        tp, fp = np.append(0, self.confusion.tp), np.append(0, self.confusion.fp)
        return Confusion(tp=tp[reached], tn=fp[-1] - fp[reached], fp=fp[reached], fn=tp[-1] - tp[reached])

    def pr_curve(self) -> tuple[FloatArray, FloatArray]:
        """Recall and precision at each threshold above 0, from the highest down."""
        counts = self.confusion[: np.count_nonzero(self.thresholds > 0)]
        return counts.recall, counts.precision

    def choose(self, goal: Goal, prefer: float | None = None) -> Choice | None:
        """The best threshold above 0, or None when none finds a positive and meets the minimums.

        Ties go to the better F1, then to `prefer` (the threshold in use), then to the middle one. The value
        lies well inside the gap between two scores, so that new notes near either fall on the same side.
        """
        counts = self.confusion
        best = (self.thresholds > 0) & (counts.tp > 0)
        best &= (counts.recall >= goal.min_recall - _TOLERANCE) & (counts.precision >= goal.min_precision - _TOLERANCE)
        if not best.any():
            return None
        for metric in (goal.optimize, "f1"):
            values = np.nan_to_num(getattr(counts, metric), nan=-1)
            best &= values >= values[best].max() - _TOLERANCE
        tied = np.flatnonzero(best)
        if prefer is not None and np.count_nonzero(self.thresholds >= prefer) - 1 in tied:
            return Choice(prefer, self.at(prefer))
        index = tied[len(tied) // 2]
        below = max(self.thresholds[index + 1], 0) if index + 1 < len(self.thresholds) else 0
        return Choice(_choose_round_threshold(float(below), float(self.thresholds[index])), counts[index])


def _choose_round_threshold(low: float, high: float) -> float:
    """A short number in (low, high]: near the middle, or `high` itself where the scores are consecutive counts."""
    if high > 1 and high.is_integer() and high - low == 1:
        return high
    middle = (low + high) / 2
    rounded = (round(middle, digits) for digits in range(17))
    return next((value for value in rounded if low < value and abs(value - middle) < (high - low) / 4), high)


def sweep(gold: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> Sweep:
    """The counts at every distinct score. Weights of shape (rounds, rows) give counts for each round."""
    judged = np.flatnonzero(~np.isnan(np.asarray(gold, dtype=float)))
    values = np.asarray(scores, dtype=float)
    order = judged[np.argsort(-values[judged])]
    ranked = values[order]
    last_of_tie = np.flatnonzero(ranked != np.append(ranked[1:], np.nan)[: len(ranked)])
    tp, fp = (
        np.cumsum(class_weights[..., order], axis=-1)[..., last_of_tie]
        for class_weights in compute_class_weights(gold, weights)
    )
    return Sweep(ranked[last_of_tie], Confusion(tp=tp, tn=fp[..., -1:] - fp, fp=fp, fn=tp[..., -1:] - tp))
