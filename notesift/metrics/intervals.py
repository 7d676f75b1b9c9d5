"""95% intervals: a bootstrap that resamples patients, and Wilson's for small counts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from notesift.metrics.confusion import FloatArray, Numbers

BOOTSTRAP_ROUNDS = 1000
_CELLS_PER_BLOCK = 1_000_000


@dataclass(frozen=True, slots=True)
class SamplingDesign:
    """How the rows were drawn: each row's weight, patient and stratum. Build one with `SamplingDesign.from_rows`."""

    weights: FloatArray
    patients: NDArray[np.intp]
    strata: NDArray[np.intp]
    rounds: int = BOOTSTRAP_ROUNDS
    seed: int = 0

    @classmethod
    def from_rows(
        cls,
        rows: int,
        *,
        patients: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        rounds: int = BOOTSTRAP_ROUNDS,
        seed: int = 0,
    ) -> SamplingDesign:
        """A row with no patient (None or NaN) is a patient of its own. A weight is the inverse sampling probability."""
        patient = _encode_categories(patients, rows)
        return cls(
            np.ones(rows) if weights is None else np.asarray(weights, dtype=float),
            _encode_categories(np.where(patient < 0, -1 - np.arange(rows), patient), rows),
            _encode_categories(strata, rows),
            rounds,
            seed,
        )

    def bootstrap_statistic(self, statistic: Callable[[FloatArray], Numbers]) -> FloatArray:
        """The statistic in each round. It maps weights of shape (some rounds, rows) to a result for each round.

        The resamples depend only on the design and its seed, so the difference of two calls is a paired difference.
        """
        return np.concatenate([statistic(weights) for weights in self._iter_resampled_weights()])

    def _iter_resampled_weights(self) -> Iterator[FloatArray]:
        rng = np.random.default_rng(self.seed)
        pools = self._group_patients_by_stratum()
        block = max(1, _CELLS_PER_BLOCK // max(len(self.weights), 1))
        for completed_rounds in range(0, self.rounds, block):
            rounds = min(block, self.rounds - completed_rounds)
            draw_counts = np.zeros((rounds, sum(map(len, pools))))
            for pool in pools:
                size = len(pool)
                draws = rng.integers(size, size=(rounds, size)) + size * np.arange(rounds)[:, None]
                draw_counts[:, pool] = np.bincount(draws.ravel(), minlength=rounds * size).reshape(rounds, size)
            yield draw_counts[:, self.patients] * self.weights

    def _group_patients_by_stratum(self) -> list[NDArray[np.intp]]:
        """Patients by stratum. One with notes in several stays whole, in the stratum of the heaviest note."""
        heaviest_first = np.argsort(-self.weights, kind="stable")
        _, first = np.unique(self.patients[heaviest_first], return_index=True)
        _, stratum, sizes = np.unique(self.strata[heaviest_first[first]], return_inverse=True, return_counts=True)
        # A stratum of one patient would never vary, so those share a pool.
        stratum = np.where(sizes[stratum] == 1, -1, stratum)
        return [np.flatnonzero(stratum == name) for name in np.unique(stratum)]


def _encode_categories(values: ArrayLike | None, rows: int) -> NDArray[np.intp]:
    return np.full(rows, -1) if values is None else np.asarray(pd.factorize(np.asarray(values, dtype=object))[0])


def compute_percentile_interval(draws: FloatArray) -> tuple[Numbers, Numbers]:
    """The 2.5th and 97.5th percentiles over the first axis, of the rounds in which the statistic is defined."""
    ranked = np.sort(draws, axis=0)
    last = np.maximum(np.isfinite(draws).sum(axis=0, keepdims=True) - 1, 0)
    low, high = np.floor(last * 0.025).astype(int), np.ceil(last * 0.975).astype(int)
    return np.take_along_axis(ranked, low, axis=0)[0], np.take_along_axis(ranked, high, axis=0)[0]


def compute_wilson_interval(successes: Numbers, trials: Numbers) -> tuple[Numbers, Numbers]:
    """Wilson's score interval for a proportion; NaN where `trials` is 0."""
    from statsmodels.stats.proportion import proportion_confint

    with np.errstate(invalid="ignore", divide="ignore"):
        low, high = proportion_confint(np.minimum(successes, trials), trials, method="wilson")
    return low, high
