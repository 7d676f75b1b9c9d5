"""Prediction-powered prevalence: a model's labels on every unit, corrected by a reviewed probability sample.

With predictions f and gold labels y, the estimate is `power * mean(f) + weighted_mean(y - power * f)`, where the first
mean is over all units and the second over the sample. For a binary f, the power that minimises the residual variance is
the difference between the gold rates of the predicted positives and the predicted negatives. The estimate is then a
mixture of those two rates, so its interval combines an interval for each rate with one for `mean(f)`, by the method of
variance estimates recovery (MOVER). A Wald interval undercovers when the sample has few errors.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack
from scipy.special import betaincinv

from notesift.metrics.confusion import FloatArray

type IndexArray = NDArray[np.intp]
type Mask = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class ReviewedSample:
    """An entry for each reviewed unit."""

    units: IndexArray
    """The unit's index in the population."""
    gold: FloatArray
    weights: FloatArray
    """The inverse draw probability."""
    strata: IndexArray


@dataclass(frozen=True, slots=True)
class _Rate:
    value: float
    count: int
    effective_count: float
    """The geometric mean of Kish's effective numbers of units and of clusters.

    It sets the weight of the prior, which stands for errors that the sample missed. Their correlation within a cluster
    cannot be estimated: the number of units assumes 0 and undercovers, and the number of clusters assumes 1.
    """
    influence: Any
    """A sparse (1, clusters) array of each cluster's linearised contribution to the error."""

    def compute_margins(self, scale: float = 1) -> tuple[float, float]:
        """The distances to the 95% limits, for a sample `scale` times as large.

        The limits are quantiles of the beta distribution with the design's variance, after adding half a positive and
        half a negative. In a simple random sample of independent units this is the Jeffreys interval.
        """
        count, variance = self.effective_count * scale, float((self.influence**2).sum()) / scale
        mean = (count * self.value + 0.5) / (count + 1)
        squared_error = count**2 * variance + count * (self.value - mean) ** 2 + (mean**2 + (1 - mean) ** 2) / 2
        size = min(mean * (1 - mean) * (count + 1) ** 2 / squared_error, self.count * scale + 1)
        low, high = betaincinv(mean * size, (1 - mean) * size, [0.025, 0.975])
        return max(self.value - low, 0), max(high - self.value, 0)


@dataclass(frozen=True, slots=True)
class PrevalenceEstimate:
    value: float
    power: float
    """The weight of the model's labels, in [0, 1]. At 0 the estimate is the sample's alone."""
    reviewed_count: int
    unit_count: int
    _rates: list[_Rate]
    """The gold rates, then the predicted rate if `power` is positive."""
    _coefficients: FloatArray

    @property
    def influence(self) -> Any:
        return csr_array(self._coefficients[None]) @ vstack([rate.influence for rate in self._rates])

    def compute_interval(self, reviewed_count: int | None = None) -> tuple[float, float]:
        """The 95% interval; or its projection for `reviewed_count` reviews with the same design and rates."""
        scale = (reviewed_count or self.reviewed_count) / self.reviewed_count
        margins = np.array([rate.compute_margins(scale if i < 2 else 1) for i, rate in enumerate(self._rates)])
        margins *= self._coefficients[:, None]
        correlations = _compute_correlations([rate.influence for rate in self._rates])
        below, above = np.sqrt(np.maximum((margins * (correlations @ margins)).sum(axis=0), 0))
        return max(self.value - float(below), 0), min(self.value + float(above), 1)

    def count_additional_reviews(self, width: float) -> int | None:
        """The reviews to add for an interval of at most `width`; None if reviewing every unit would not suffice."""
        counts = range(self.reviewed_count, self.unit_count + 1)
        index = bisect_left(counts, True, key=lambda count: bool(np.ptp(self.compute_interval(count)) <= width))
        return index if index < len(counts) else None


def estimate_prevalence(
    predicted: Mask, clusters: IndexArray, sample: ReviewedSample, domain: Mask | None = None
) -> PrevalenceEstimate | None:
    """Estimate the prevalence in `domain` (default: all units). None if fewer than 2 of its clusters were reviewed.

    `predicted`, `clusters` (codes from 0) and `domain` have an entry for each unit of the population.
    """
    domain = np.ones(len(predicted), bool) if domain is None else domain
    in_domain, is_predicted = domain[sample.units], predicted[sample.units]
    if len(np.unique(clusters[sample.units[in_domain]])) < 2:
        return None
    counts = int(in_domain.sum()), int(domain.sum())
    masks = in_domain & is_predicted, in_domain & ~is_predicted
    # Where every unit was reviewed, the model's labels add no information.
    if counts[0] < counts[1] and all(mask.any() for mask in masks):
        positive, negative = (_estimate_gold_rate(sample, mask, clusters) for mask in masks)
        if (power := positive.value - negative.value) > 0:
            share, unit_count = float(predicted[domain].mean()), counts[1]
            influence = _sum_by_cluster((predicted[domain] - share) / unit_count, clusters[domain], len(clusters))
            rates = [positive, negative, _Rate(share, unit_count, unit_count, influence)]
            value = negative.value + power * share
            return PrevalenceEstimate(value, power, *counts, rates, np.array([share, 1 - share, power]))
    rate = _estimate_gold_rate(sample, in_domain, clusters)
    return PrevalenceEstimate(rate.value, 0, *counts, [rate], np.ones(1))


def compute_difference(first: PrevalenceEstimate, second: PrevalenceEstimate) -> tuple[float, float, float]:
    """`first - second` with its 95% limits, by MOVER. Clusters that are in both domains correlate the estimates."""
    correlation = _compute_correlations([first.influence, second.influence])[0, 1]
    first_margins = np.abs(np.array(first.compute_interval()) - first.value)
    second_margins = np.abs(np.array(second.compute_interval()) - second.value)[::-1]
    squared_margins = first_margins**2 + second_margins**2 - 2 * correlation * first_margins * second_margins
    below, above = np.sqrt(np.maximum(squared_margins, 0))
    difference = first.value - second.value
    return difference, difference - float(below), difference + float(above)


def _estimate_gold_rate(sample: ReviewedSample, mask: Mask, clusters: IndexArray) -> _Rate:
    weights = sample.weights * mask
    value = float(np.average(sample.gold, weights=weights))
    residuals = weights * (sample.gold - value) / weights.sum()
    # If the weights do not sum to the population, as in a subset of a sample, the strata's sample sizes are random.
    has_fixed_sizes = abs(sample.weights.sum() - len(clusters)) < 0.5
    _, strata, sizes = np.unique(sample.strata * has_fixed_sizes, return_inverse=True, return_counts=True)
    means = (np.bincount(strata, residuals) / sizes * (sizes > 1))[strata]
    # Stratifying removes the between-stratum variance of the draw, but not that of the population itself.
    retained_means = means / np.sqrt(np.maximum(sample.weights, 1))
    residuals = (residuals - means) * np.sqrt(sizes / np.maximum(sizes - 1, 1))[strata] + retained_means
    influence = _sum_by_cluster(residuals, clusters[sample.units], len(clusters))
    cluster_weights = np.bincount(clusters[sample.units], weights)
    effective_count = weights.sum() ** 2 / np.sqrt((weights**2).sum() * (cluster_weights**2).sum())
    return _Rate(value, int(mask.sum()), float(effective_count), influence)


def _sum_by_cluster(values: FloatArray, clusters: IndexArray, cluster_count: int) -> Any:
    return csr_array(np.bincount(clusters, values, cluster_count)[None])


def _compute_correlations(influences: list[Any]) -> FloatArray:
    stacked = vstack(influences)
    covariances = (stacked @ stacked.T).toarray()
    # The floor makes the correlations of a rate with no observed variance 0.
    deviations = np.maximum(np.sqrt(covariances.diagonal()), 1e-9)
    correlations: FloatArray = covariances / np.outer(deviations, deviations)
    np.fill_diagonal(correlations, 1)
    return correlations
