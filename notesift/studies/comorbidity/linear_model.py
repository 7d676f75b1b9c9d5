"""A linear model of an outcome on covariates, cluster and their interactions, with type III tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS

from notesift.errors import NotesiftError
from notesift.studies.comorbidity.config import Interactions

CLUSTER = "cluster"
MAX_LEVELS = 50
MAX_COEFFICIENTS = 400

_Term = dict[str, np.ndarray]
"""A term's columns of the design, by the names of their coefficients."""


@dataclass(frozen=True, slots=True)
class LinearModel:
    rows: int
    r_squared: float
    adjusted_r_squared: float
    aic: float
    tests: pd.DataFrame
    """Type III: `term`, `df`, `sum_of_squares`, `F` and `p`, and last the residual."""
    coefficients: pd.DataFrame
    cluster_means: pd.DataFrame
    """Each `cluster`'s `adjusted_mean`, standardised to the observed covariates, with `low` and `high`."""
    predictions: pd.DataFrame
    """For each row with all covariates: `predicted`, and the 95% interval of a new outcome, `low` and `high`."""
    excluded_terms: list[str]
    """The interactions that are not estimable from the data."""


def fit_linear_model(outcome: pd.Series, inputs: pd.DataFrame, interactions: Interactions = "all") -> LinearModel:
    """Fit OLS. Float `inputs` are centred and all others sum-coded, as type III tests require."""
    inputs = inputs.dropna()
    has_outcome = outcome[inputs.index].notna().to_numpy()
    if has_outcome.sum() < 3:
        raise NotesiftError(f"Too few clustered patients have {outcome.name} and every covariate, to fit a model.")
    y = outcome[inputs.index].to_numpy(float)[has_outcome]
    if np.ptp(y) == 0:
        raise NotesiftError(f"{outcome.name} is the same for every patient, so there is nothing to model.")
    levels = {name: _get_levels(values[has_outcome]) for name, values in inputs.items() if values.dtype.kind != "f"}
    has_valid_levels = np.ones(len(inputs), bool)
    for name, column_levels in levels.items():
        has_valid_levels &= inputs[name].isin(column_levels).to_numpy()
    inputs, has_outcome = inputs[has_valid_levels], has_outcome[has_valid_levels]

    main_effects = {name: _encode_main_effect(values, has_outcome, levels.get(name)) for name, values in inputs.items()}
    pairs = [
        p
        for p in combinations(main_effects, 2)
        if interactions == "all" or (interactions != "none" and CLUSTER not in p)
    ]
    design, columns = _build_design_matrix(main_effects, pairs, len(inputs))
    is_estimable, excluded_terms = _select_estimable_terms(design[has_outcome], columns["term"], list(main_effects))
    design, columns = (design[:, is_estimable], columns[is_estimable]) if excluded_terms else (design, columns)
    fit = OLS(y, design if has_outcome.all() else design[has_outcome], hasconst=True).fit(method="qr")
    if fit.ssr < 1e-20 * fit.centered_tss:
        raise NotesiftError(f"{outcome.name} is an exact linear function of the covariates: the residual is 0.")

    tests = []
    for term in columns["term"].unique()[1:]:
        test = fit.f_test(np.eye(len(columns))[columns["term"] == term])
        df, f = int(test.df_num), float(test.fvalue)
        tests.append({"term": term, "df": df, "sum_of_squares": f * df * fit.scale, "F": f, "p": float(test.pvalue)})
    tests.append({"term": "residual", "df": int(fit.df_resid), "sum_of_squares": fit.ssr, "F": np.nan, "p": np.nan})
    low, high = fit.conf_int().T
    coefficients = columns.assign(estimate=fit.params, error=fit.bse, low=low, high=high, p=fit.pvalues)

    prediction = fit.get_prediction(design)
    low, high = prediction.conf_int(obs=True).T
    predictions = pd.DataFrame({"predicted": prediction.predicted_mean, "low": low, "high": high}, inputs.index)
    means = pd.DataFrame({CLUSTER: levels.get(CLUSTER, [])})
    if CLUSTER in levels:
        # Each column is averaged over the fitted rows as if all were in one cluster. A cluster column is then its
        # code, and an interaction with the cluster is that code times the covariate's mean.
        cluster_codes = dict(zip(main_effects[CLUSTER], _build_sum_coding(len(means)).T, strict=True))
        mean_effects = {
            factor: {name: np.full(len(means), values[has_outcome].mean()) for name, values in term.items()}
            for factor, term in main_effects.items()
        }
        at_means, _ = _build_design_matrix(mean_effects | {CLUSTER: cluster_codes}, pairs, len(means))
        has_cluster = [CLUSTER in term.split(" x ") for term in columns["term"]]
        adjusted = fit.get_prediction(np.where(has_cluster, at_means[:, is_estimable], fit.model.exog.mean(axis=0)))
        means["adjusted_mean"], means[["low", "high"]] = adjusted.predicted_mean, adjusted.conf_int()
    r_squared_values = (
        round(fit.rsquared, 12) + 0.0,
        round(fit.rsquared_adj, 12) + 0.0,
    )  # 0, not -2e-16, if intercept-only
    return LinearModel(
        len(y), *r_squared_values, fit.aic, pd.DataFrame(tests), coefficients, means, predictions, excluded_terms
    )


def _get_levels(values: pd.Series) -> list[object]:
    levels = sorted(values.unique())
    if len(levels) > MAX_LEVELS:
        raise NotesiftError(f"{values.name} has {len(levels):,} categories. Group them into at most {MAX_LEVELS}.")
    return levels


def _build_sum_coding(levels: int) -> np.ndarray:
    return np.vstack([np.eye(levels - 1), -np.ones(levels - 1)])


def _encode_main_effect(values: pd.Series, has_outcome: np.ndarray, levels: Sequence[object] | None) -> _Term:
    if values[has_outcome].nunique() < 2:
        raise NotesiftError(f"{values.name} is the same for every patient with an outcome, so it cannot be modelled.")
    if levels is None:
        return {str(values.name): (values - values[has_outcome].mean()).to_numpy()}
    coded = _build_sum_coding(len(levels)).astype(np.int8)[pd.Index(levels).get_indexer(values)]
    return {f"{values.name}[{level}]": coded[:, index] for index, level in enumerate(levels[:-1])}


def _build_design_matrix(
    main_effects: dict[str, _Term], pairs: Sequence[tuple[str, ...]], rows: int
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the design matrix, and the `term` and `coefficient` of each of its columns."""
    terms = [(), *((name,) for name in main_effects), *pairs]
    columns = [(term, names) for term in terms for names in product(*(main_effects[factor] for factor in term))]
    if len(columns) > MAX_COEFFICIENTS:
        raise NotesiftError(
            f"The model has {len(columns):,} coefficients, and the limit is {MAX_COEFFICIENTS}. "
            "Use fewer covariates or categories, or --interactions none."
        )
    design = np.ones((rows, len(columns)), order="F")
    for index, (term, names) in enumerate(columns):
        for factor, name in zip(term, names, strict=True):
            design[:, index] *= main_effects[factor][name]
    column_names = [[" x ".join(parts) or "intercept" for parts in column] for column in columns]
    return design, pd.DataFrame(column_names, columns=["term", "coefficient"])


def _select_estimable_terms(
    design: np.ndarray, terms: pd.Series, main_effects: Sequence[str]
) -> tuple[np.ndarray, list[str]]:
    """Add each term that preserves full rank and residual degrees of freedom. Main effects are mandatory."""
    gram_matrix = design.T @ design
    column_norms = np.sqrt(np.diag(gram_matrix)).clip(1e-150)
    gram_matrix = gram_matrix / column_norms[:, None] / column_norms
    is_estimable, excluded_terms = np.zeros(len(terms), bool), []
    for term in terms.unique():
        candidate_columns = is_estimable | (terms == term).to_numpy()
        if (
            candidate_columns.sum() < len(design)
            and np.linalg.eigvalsh(gram_matrix[np.ix_(candidate_columns, candidate_columns)])[0] > 1e-10
        ):
            is_estimable = candidate_columns
        elif term in main_effects:
            raise NotesiftError(
                f"The effect of {term} is not estimable: there are too few patients, or it is collinear "
                "with other covariates. Use fewer covariates or clusters."
            )
        else:
            excluded_terms.append(term)
    return is_estimable, excluded_terms
