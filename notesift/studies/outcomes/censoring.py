"""Censored outcomes: the binary outcome at a horizon, and inverse probability of censoring weights.

The weights come from a Cox model of censoring with time-varying coefficients.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.preprocessing import StandardScaler

from notesift.errors import NotesiftError
from notesift.metrics.confusion import FloatArray
from notesift.studies.outcomes.features import PredictorEncoder

MIN_PROBABILITY = 0.01
"""Lower bound on the probability of remaining uncensored, which caps a weight at 100."""
_MAX_TIME_POINTS = 256
_MAX_INTERVALS = 8
_CENSORED_ROWS_PER_COEFFICIENT = 15
_RIDGE_PENALTY = 1.0


def compute_outcome_at_horizon(time: pd.Series, event: pd.Series, horizon: float) -> pd.Series:
    """Return 1 for an event by `horizon`, 0 for event-free follow-up to it, and NaN if censored or missing."""
    if not 0 < horizon < math.inf:
        raise NotesiftError(f"horizon must be above 0, in the unit of the times; got {horizon:g}.")
    if (time < 0).any():
        raise NotesiftError(f"{time.name} has {(time < 0).sum():,} negative times. Correct them, or empty them.")
    has_event = (event == 1) & (time <= horizon)
    is_event_free = (time > horizon) | ((time == horizon) & (event == 0))
    if not is_event_free.any():
        raise NotesiftError(
            f"No event-free row reaches horizon={horizon:g}: the maximum {time.name} is {time.max():g}. "
            "Give the horizon in the unit of the times."
        )
    return has_event.astype(float).where(has_event | is_event_free)


def estimate_censoring(
    predictors: pd.DataFrame, outcome: FloatArray, follow_up: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each row's weight (0 if censored), and its probability of remaining uncensored until the horizon.

    `outcome` is NaN in a row that was censored before the horizon, at time `follow_up`.
    """
    censored = np.isnan(outcome)
    until_exit, until_horizon = np.ones(len(outcome)), np.ones(len(outcome))
    if not censored.any():
        return until_exit, until_horizon
    time_points = np.unique(follow_up[censored])
    if len(time_points) > _MAX_TIME_POINTS:
        quantiles = np.linspace(0, 1, _MAX_TIME_POINTS)
        time_points = np.unique(np.quantile(follow_up[censored], quantiles, method="inverted_cdf"))
    # A row is at risk of censoring at the time points below this index. An event precedes a tied censoring.
    exit_index = np.searchsorted(time_points, follow_up) + censored
    design = np.hstack(
        [
            PredictorEncoder.from_predictors(predictors).encode_prepared(predictors),
            predictors.select_dtypes("number").isna(),
        ]
    )
    design = StandardScaler().fit_transform(design[:, np.ptp(design, axis=0) > 0])
    for index, hazard in enumerate(_estimate_hazards(design, exit_index, censored)):
        until_horizon *= 1 - np.minimum(hazard, 1)
        np.copyto(until_exit, until_horizon, where=exit_index > index)
    return ~censored / np.maximum(until_exit, MIN_PROBABILITY), until_horizon


def _estimate_hazards(
    design: FloatArray, exit_index: NDArray[np.intp], censored: NDArray[np.bool_]
) -> Iterator[FloatArray]:
    """Yield every row's censoring hazard at each time point.

    Each interval has its own coefficients, as staggered enrolment makes the hazards non-proportional.
    """
    interval_count = np.clip(censored.sum() // (_CENSORED_ROWS_PER_COEFFICIENT * design.shape[1]), 1, _MAX_INTERVALS)
    quantiles = np.arange(1, interval_count + 1) / interval_count
    start = 0
    for stop in np.unique(np.quantile(exit_index[censored], quantiles, method="inverted_cdf")):
        at_risk = exit_index > start
        last_index = np.minimum(exit_index[at_risk], stop) - start - 1
        coefficients, baseline = _fit_cox(design[at_risk], last_index, (censored & (exit_index <= stop))[at_risk])
        hazard_ratios = np.exp(design @ coefficients)
        yield from (hazard * hazard_ratios for hazard in baseline)
        start = stop


def _fit_cox(
    design: FloatArray, last_index: NDArray[np.intp], censored: NDArray[np.bool_]
) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients and the Breslow baseline hazard at each time point.

    The ridge penalty keeps the fit finite for collinear predictors and for groups with no censoring, where the Newton
    solver of statsmodels' PHReg fails.
    """
    censored_counts = np.bincount(last_index, censored)

    def sum_risk_sets(hazard_ratios: FloatArray) -> FloatArray:
        return np.bincount(last_index, hazard_ratios)[::-1].cumsum()[::-1]

    def compute_loss(coefficients: FloatArray) -> tuple[float, FloatArray]:
        scores = design @ coefficients
        scores = np.maximum(scores - scores.max(), -500)  # prevents overflow and underflow in the line search
        hazard_ratios = np.exp(scores)
        totals = sum_risk_sets(hazard_ratios)
        expected = hazard_ratios * np.cumsum(censored_counts / totals)[last_index]
        penalty = _RIDGE_PENALTY * coefficients @ coefficients / 2
        loss = censored_counts @ np.log(totals) - scores[censored].sum() + penalty
        return float(loss), design.T @ (expected - censored) + _RIDGE_PENALTY * coefficients

    coefficients = minimize(compute_loss, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x
    return coefficients, censored_counts / sum_risk_sets(np.exp(design @ coefficients))
