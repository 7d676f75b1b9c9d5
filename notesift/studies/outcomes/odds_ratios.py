"""Odds ratios from an unpenalised logistic regression."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from statsmodels.discrete.discrete_model import Logit
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from notesift.evaluation.splits import RowIndices
from notesift.metrics.confusion import FloatArray
from notesift.studies.outcomes.features import PredictorEncoder

_METRIC_COLUMNS = ["odds_ratio", "low", "high", "p"]


def compute_odds_ratios(
    predictors: pd.DataFrame, outcome: FloatArray, patients: RowIndices, weights: FloatArray | None = None
) -> pd.DataFrame:
    """Compute mutually adjusted odds ratios, with cluster-robust intervals if `patients` repeat.

    Unequal `weights` give robust (sandwich) standard errors.
    """
    weights = np.ones(len(outcome)) if weights is None else weights
    encoder = PredictorEncoder.from_predictors(predictors)
    table, design = (
        encoder.list_terms().assign(**dict.fromkeys(_METRIC_COLUMNS, np.nan), note=""),
        encoder.encode_prepared(predictors),
    )
    is_separating, rows = _find_separating_columns(design, outcome)
    table.loc[is_separating, "note"] = "Not estimable: its rows all have the same outcome."
    design, outcome, patients, weights = design[rows], outcome[rows], patients[rows], weights[rows] / weights.mean()
    if len(np.unique(outcome)) < 2:
        return table.assign(note=table["note"].replace("", "Not estimable: other predictors settle the outcome."))
    standard_deviations = design.std(axis=0)
    design = (design - design.mean(axis=0)) / np.where(standard_deviations > 0, standard_deviations, 1)
    is_independent = _find_independent_columns(design)
    table.loc[~is_independent & ~is_separating, "note"] = "Not estimable: it follows from earlier predictors."
    covariance_options: dict[str, object] = {"cov_type": "HC0"} if (weights != 1).any() else {}
    if len(np.unique(patients)) < len(patients):
        covariance_options = {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(patients)[0]}}
    with warnings.catch_warnings(action="ignore"):
        try:
            matrix = np.column_stack([np.ones(len(outcome)), design[:, is_independent]])
            # GLM reports convergence under separation. Logit detects it, and it does not depend on the weights.
            unweighted = Logit(outcome, matrix, check_rank=False).fit(disp=False)
            fit = GLM(outcome, matrix, Binomial(), var_weights=weights).fit(unweighted.params, **covariance_options)
        except np.linalg.LinAlgError, ValueError:
            fit = None
        if fit is None or not (fit.converged and unweighted.mle_retvals["converged"]):
            table.loc[is_independent, "note"] = "Not estimable: the fit does not converge. Use fewer predictors."
            return table
        log_odds_ratios = np.column_stack([fit.params, fit.conf_int()])[1:] / standard_deviations[is_independent, None]
        table.loc[is_independent, _METRIC_COLUMNS] = np.column_stack([np.exp(log_odds_ratios), fit.pvalues[1:]])
    return table


def _find_separating_columns(design: FloatArray, outcome: FloatArray) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return masks of the binary columns that cause quasi-complete separation, and of the unseparated rows.

    The odds ratio of such a column is 0 or infinite, and its separated rows carry no information on other columns.
    """
    is_maximum = design == design.max(axis=0)
    is_binary = (is_maximum | (design == design.min(axis=0))).all(axis=0)
    is_separating, rows = np.zeros(len(is_binary), bool), np.ones(len(outcome), bool)
    while True:
        previous_row_count = rows.sum()
        for column in np.flatnonzero(is_binary & ~is_separating):
            for level_rows in (is_maximum[:, column] & rows, ~is_maximum[:, column] & rows):
                if 0 < level_rows.sum() < rows.sum() and np.ptp(outcome[level_rows]) == 0:
                    is_separating[column], rows = True, rows & ~level_rows
        if rows.sum() == previous_row_count:
            return is_separating, rows


def _find_independent_columns(design: FloatArray) -> NDArray[np.bool_]:
    """Return a mask of the centred columns that are linearly independent of the preceding columns."""
    residual_covariance = design.T @ design / len(design)
    is_independent = np.zeros(len(residual_covariance), bool)
    for column in range(len(residual_covariance)):
        if residual_covariance[column, column] > 1e-9:
            is_independent[column] = True
            residual_covariance = (
                residual_covariance
                - np.outer(residual_covariance[column], residual_covariance[column])
                / residual_covariance[column, column]
            )
    return is_independent
