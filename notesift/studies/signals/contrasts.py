"""Stratified comparisons of patient groups. Counts have the shape (stratum count, 2): with the event, and without."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri
from scipy.stats import hypergeom
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from statsmodels.stats.contingency_tables import StratifiedTable

from notesift.studies.outcomes.features import PredictorEncoder

MAX_STRATA = 20


def assign_strata(covariates: pd.DataFrame, had_event: NDArray[np.bool_]) -> NDArray[np.int8]:
    """For each patient and event, a stratum: the covariates' own values if they are few, or else a band of risk."""
    strata = np.zeros(had_event.shape, np.int8)
    if covariates.columns.empty:
        return strata
    combination_ids = covariates.groupby(list(covariates.columns), dropna=False).ngroup().to_numpy()
    if combination_ids.max() < MAX_STRATA:
        return np.asarray(strata + combination_ids[:, None], np.int8)
    design_matrix = scale(PredictorEncoder.from_predictors(covariates).encode_prepared(covariates))
    band_count = np.clip(len(design_matrix) // 100, 5, MAX_STRATA)
    for event, outcome in enumerate(had_event.T):
        if 0 < outcome.mean() < 1:
            risk = LogisticRegression(max_iter=500).fit(design_matrix, outcome).decision_function(design_matrix)
            strata[:, event] = np.searchsorted(np.quantile(risk, np.arange(1, band_count) / band_count), risk)
    return strata


StratumCounts = NDArray[np.int64]
_Z = float(ndtri(0.975))


class Estimate(NamedTuple):
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def compute_odds_ratio(exposed: StratumCounts, reference: StratumCounts) -> Estimate:
    """Mantel and Haenszel's, with its 95% interval. A ratio of 0 or infinity gets a continuity correction of 0.5."""
    is_shared = exposed.any(axis=1) & reference.any(axis=1)
    if not is_shared.any():
        return Estimate()
    cells = np.stack([exposed[is_shared].T, reference[is_shared].T]).astype(float)
    if not ((cells[0, 0] * cells[1, 1]).any() and (cells[0, 1] * cells[1, 0]).any()):
        cells += 0.5 / is_shared.sum()
    table = StratifiedTable(cells)
    ratio, interval_factor = float(table.oddsratio_pooled), math.exp(_Z * table.logodds_pooled_se)
    return Estimate(ratio, ratio / interval_factor, ratio * interval_factor)


def compute_exact_p(exposed: StratumCounts, reference: StratumCounts) -> float:
    """Fisher's one-sided test, over strata. With few cases, asymptotic tests give too many false positives."""
    sizes, cases, totals = exposed.sum(axis=1), exposed[:, 0] + reference[:, 0], (exposed + reference).sum(axis=1)
    max_cases = np.minimum(sizes, cases)
    strata = np.repeat(np.arange(len(max_cases)), max_cases + 1)
    counts = np.concatenate([np.arange(max_count + 1) for max_count in max_cases])
    probabilities = np.exp(hypergeom.logpmf(counts, np.maximum(totals, 1)[strata], cases[strata], sizes[strata]))
    distribution = np.ones(1)
    for stratum in np.split(probabilities, np.cumsum(max_cases + 1)[:-1]):
        distribution = np.convolve(distribution, stratum)
    return min(float(distribution[exposed[:, 0].sum() :].sum()), 1.0)


def compute_excess_risk(
    both: StratumCounts, first: StratumCounts, second: StratumCounts, neither: StratumCounts
) -> tuple[Estimate, float]:
    """The risk on both drugs beyond the sum of their separate effects, and its one-sided p-value."""
    groups = np.stack([both, first, second, neither])
    groups = groups[:, groups.any(axis=2).all(axis=0)]
    if not groups.size:
        return Estimate(), 1.0
    cases, sizes = groups[..., 0], groups.sum(axis=2)
    weights = 1 / (1 / sizes).sum(axis=0)
    weights /= weights.sum()
    excess = float(np.array([1, -1, -1, 1]) @ (cases / sizes) @ weights)
    # Each group's risk over all strata, with Agresti and Caffo's two extra patients: a stratum's own may be 0 of 1.
    risks = (cases.sum(axis=1) + 1) / (sizes.sum(axis=1) + 2)
    standard_error = math.sqrt((risks * (1 - risks)) @ (1 / sizes) @ weights**2)
    return Estimate(excess, excess - _Z * standard_error, excess + _Z * standard_error), float(
        ndtr(-excess / standard_error)
    )
