"""Confusion counts and the ratios made of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type FloatArray = NDArray[np.float64]
type Numbers = Any
"""A number, or an array with one for each label, threshold or bootstrap round."""

COUNTS = ("tp", "tn", "fp", "fn")
RATIOS = ("accuracy", "precision", "recall", "specificity", "npv", "f1")
RATIO_CELLS = {
    "accuracy": (("tp", "tn"), ("fp", "fn")),
    "precision": (("tp",), ("fp",)),
    "recall": (("tp",), ("fn",)),
    "specificity": (("tn",), ("fp",)),
    "npv": (("tn",), ("fn",)),
    "f1": (("tp",), ("fp", "fn")),
}
"""The counts that are each ratio's successes and its errors."""


def compute_ratio(numerator: Numbers, denominator: Numbers) -> Numbers:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(np.asarray(denominator) > 0, np.divide(numerator, denominator), np.nan)[()]


def compute_nanmean(values: FloatArray) -> Numbers:
    """The mean over the last axis of the values that are not NaN."""
    return compute_ratio(np.nansum(values, axis=-1), np.isfinite(values).sum(axis=-1))


@dataclass(frozen=True, slots=True)
class Confusion:
    """Counts, or sums of weights. A ratio with a zero denominator is NaN, never 0."""

    tp: Numbers
    tn: Numbers
    fp: Numbers
    fn: Numbers

    def __getitem__(self, index: Any) -> Confusion:
        return Confusion(self.tp[index], self.tn[index], self.fp[index], self.fn[index])

    def pool_labels(self) -> Confusion:
        """The sums over labels (the last axis), whose ratios are the micro averages."""
        return Confusion(*(np.sum(getattr(self, name), axis=-1) for name in COUNTS))

    def to_columns(self) -> dict[str, Numbers]:
        return {name: getattr(self, name) for name in ("positives", *COUNTS, *RATIOS)}

    @property
    def total(self) -> Numbers:
        return self.tp + self.tn + self.fp + self.fn

    @property
    def positives(self) -> Numbers:
        return self.tp + self.fn

    @property
    def negatives(self) -> Numbers:
        return self.tn + self.fp

    @property
    def accuracy(self) -> Numbers:
        return compute_ratio(self.tp + self.tn, self.total)

    @property
    def precision(self) -> Numbers:
        return compute_ratio(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> Numbers:
        return compute_ratio(self.tp, self.positives)

    @property
    def specificity(self) -> Numbers:
        return compute_ratio(self.tn, self.negatives)

    @property
    def npv(self) -> Numbers:
        return compute_ratio(self.tn, self.tn + self.fn)

    @property
    def f1(self) -> Numbers:
        return compute_ratio(2 * self.tp, 2 * self.tp + self.fp + self.fn)

    @property
    def youden(self) -> Numbers:
        return self.recall + self.specificity - 1


def compute_class_weights(gold: ArrayLike, weights: ArrayLike | None) -> tuple[FloatArray, FloatArray]:
    """Each row's weight as a positive and as a negative. An unjudged row is neither."""
    gold_values = np.asarray(gold, dtype=float)
    weight = np.ones(len(gold_values)) if weights is None else np.asarray(weights, dtype=float)
    return weight * (gold_values == 1), weight * (gold_values == 0)


def count_confusion(gold: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None) -> Confusion:
    """The counts for one label. Weights of shape (rounds, rows) give counts for each round."""
    positive, negative = compute_class_weights(gold, weights)
    is_positive = np.asarray(predicted, dtype=bool)
    return Confusion(
        tp=positive @ is_positive, tn=negative @ ~is_positive, fp=negative @ is_positive, fn=positive @ ~is_positive
    )
