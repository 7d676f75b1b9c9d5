"""The outcome study: fit the models on the training rows, and evaluate them on the validation rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import brier_score_loss

from notesift.errors import NotesiftError
from notesift.evaluation.splits import make_cross_validation_splits, make_holdout_split
from notesift.metrics import (
    SamplingDesign,
    compute_auc,
    compute_ks_test,
    compute_percentile_interval,
    compute_roc_curve,
)
from notesift.metrics.confusion import FloatArray
from notesift.studies.outcomes.censoring import estimate_censoring
from notesift.studies.outcomes.features import EXCLUDED, UNUSABLE, PredictorEncoder
from notesift.studies.outcomes.models import MODELS, fit_models, fit_tree, tabulate_tree_nodes
from notesift.studies.outcomes.odds_ratios import compute_odds_ratios

MIN_PATIENTS = 15
"""The minimum in each outcome class."""
_ROC_POINTS = 500
_SUSPECT_AUC = 0.98
_POSITIVITY_THRESHOLD = 0.05


@dataclass(frozen=True, slots=True)
class OutcomeStudy:
    models: pd.DataFrame
    """Per model: `auc` (`low`, `high`), its `gap` to the champion's (`gap_low`, `gap_high`), `ks`, `ks_p`, `brier`."""
    champion: str
    odds_ratios: pd.DataFrame
    tree: pd.DataFrame
    predictors: pd.DataFrame
    """Each predictor's encoding (`used_as`) and `missing` count."""
    predictions: pd.DataFrame
    """On the index of the validation rows with a known outcome: `fold`, `outcome`, each model's risk and `weight`."""
    risk: float
    """The proportion of all rows with the outcome, corrected for censoring."""
    roc: pd.DataFrame
    calibration: pd.DataFrame
    counts: dict[str, int]
    remarks: list[str]

    @property
    def verdict(self) -> str:
        table = self.models.set_index("model")
        best, tied_models = table.loc[self.champion], table.index[table["gap_high"] >= 0].drop(self.champion)
        verdict = f"The champion is {self.champion}, with an AUC of {best.auc:.3f} ({best.low:.3f}-{best.high:.3f})."
        if best.low <= 0.5:
            return f"{verdict} That is no better than chance."
        return f"{verdict} Its lead over {', '.join(tied_models)} could be chance." if len(tied_models) else verdict


def run_outcome_study(
    predictors: pd.DataFrame,
    outcome: pd.Series,
    patients: pd.Series | None = None,
    *,
    follow_up: pd.Series | None = None,
    validation_share: float = 0.4,
    folds: int | None = None,
    hidden: int = 3,
    seed: int = 0,
) -> OutcomeStudy:
    """Fit and evaluate the models for a 1/0 `outcome`. With `folds`, all predictions are out-of-fold.

    With `follow_up` times, `outcome` is NaN in the rows that were censored before the horizon.
    """
    order = np.arange(len(outcome)) if patients is None else _sort_by_patient(patients)
    predictors, targets = predictors.iloc[order], outcome.to_numpy(float)[order]
    patient_indices = SamplingDesign.from_rows(
        len(targets), patients=None if patients is None else patients.iloc[order]
    ).patients
    times = np.zeros(len(targets)) if follow_up is None else follow_up.to_numpy(float)[order]
    is_observed = ~np.isnan(targets) | (follow_up is None)
    if not np.isin(targets[is_observed], (0, 1)).all():
        raise NotesiftError("The outcome must be 1 or 0 in every row.")
    if not 0 < validation_share < 1:
        raise NotesiftError(f"validation_share must be in (0, 1); got {validation_share}.")
    if hidden < 1:
        raise NotesiftError(f"hidden must be at least 1; got {hidden}.")
    if folds is not None and folds < 2:
        raise NotesiftError(f"folds must be at least 2; got {folds}.")
    class_sizes = [len(np.unique(patient_indices[targets == value])) for value in (1, 0)]
    if min(class_sizes) < MIN_PATIENTS:
        raise NotesiftError(
            f"{class_sizes[0]:,} patients have the outcome and {class_sizes[1]:,} do not. "
            f"At least {MIN_PATIENTS} of each are required."
        )
    events = np.nan_to_num(targets)
    splits = (
        make_cross_validation_splits(events, patient_indices, folds, seed)
        if folds
        else make_holdout_split(events, patient_indices, validation_share, seed)
    )
    risks, row_folds = np.zeros((len(targets), len(MODELS))), np.zeros(len(targets), int)
    for fold_number, (train, test) in enumerate(splits, 1):
        if min(len(np.unique(patient_indices[train][targets[train] == value])) for value in (1, 0)) < 5 or not len(
            test
        ):
            raise NotesiftError(
                f"The split (validation_share={validation_share}, folds={folds}) leaves no validation row, or fewer "
                "than 5 training patients in an outcome class. Use --folds 5."
            )
        # The censoring model is refitted, so that no validation row influences a training weight.
        train_weights, _ = estimate_censoring(predictors.iloc[train], targets[train], times[train])
        rows = train[is_observed[train]]
        fitted = fit_models(
            predictors.iloc[rows], targets[rows], train_weights[is_observed[train]], patient_indices[rows], hidden, seed
        )
        risks[test], row_folds[test] = fitted.predict_risks(predictors.iloc[test]), fold_number
    weights, uncensored_probability = estimate_censoring(predictors, targets, times)
    is_validation = (row_folds > 0) & is_observed
    encoder, tree = fitted.encoder, fitted.models["tree"]
    if folds:
        encoder = PredictorEncoder.from_predictors(predictors[is_observed])
        tree = fit_tree(
            encoder.encode_raw(predictors[is_observed]),
            targets[is_observed],
            weights[is_observed],
            patient_indices[is_observed],
            seed,
        )

    if len(np.unique(targets[is_validation])) < 2:
        raise NotesiftError(
            "The validation rows all have the same outcome. Increase --validation-share, or use --folds 5."
        )
    predictions = pd.DataFrame(risks, predictors.index, list(MODELS)).assign(weight=weights)
    predictions.insert(0, "outcome", events.astype(int))
    predictions.insert(0, "fold", row_folds)
    predictions = predictions[is_validation]
    models = compare_models(
        predictions,
        SamplingDesign.from_rows(
            int(is_validation.sum()), patients=patient_indices[is_validation], weights=weights[is_validation], seed=seed
        ),
    )
    counts = {
        "rows": len(targets),
        "patients": len(np.unique(patient_indices)),
        "with_outcome": int(events.sum()),
        "censored": int((~is_observed).sum()),
        "validation_rows": int(is_validation.sum()),
    }
    predictor_table = encoder.describe_predictors(predictors)
    risk = float(np.average(events, weights=weights))
    return OutcomeStudy(
        models=models,
        champion=str(models["model"][models["auc"].idxmax()]),
        odds_ratios=compute_odds_ratios(
            predictors[is_observed], targets[is_observed], patient_indices[is_observed], weights[is_observed]
        ),
        tree=tabulate_tree_nodes(tree, encoder),
        predictors=predictor_table,
        predictions=predictions.iloc[np.argsort(order[is_validation])],
        risk=risk,
        roc=pd.concat([_compute_roc(predictions, model) for model in MODELS], ignore_index=True),
        calibration=pd.concat([compute_calibration(predictions, model) for model in MODELS], ignore_index=True),
        counts=counts,
        remarks=[
            *_describe_censoring(weights, uncensored_probability, risk),
            *_describe_predictor_issues(predictor_table),
            *_collect_warnings(models, counts, min(class_sizes), len(encoder.list_terms())),
        ],
    )


def _sort_by_patient(patients: pd.Series) -> np.ndarray:
    """Return the row order by patient id, which makes the split independent of the input order."""
    ids = patients.astype(object).fillna("").to_numpy(str)
    return np.asarray(np.lexsort((ids, np.char.str_len(ids))))


def compare_models(predictions: pd.DataFrame, sampling_design: SamplingDesign) -> pd.DataFrame:
    targets, weights, rows, bootstrap_aucs = predictions["outcome"].to_numpy(), sampling_design.weights, [], []
    for model in MODELS:
        risks = predictions[model].to_numpy()
        bootstrap_aucs.append(sampling_design.bootstrap_statistic(partial(compute_auc, targets, risks)))
        brier = brier_score_loss(targets, risks, sample_weight=weights)
        rows.append(
            (
                model,
                compute_auc(targets, risks, weights),
                *compute_percentile_interval(bootstrap_aucs[-1]),
                *compute_ks_test(targets, risks, weights),
                brier,
            )
        )
    table = pd.DataFrame(rows, columns=["model", "auc", "low", "high", "ks", "ks_p", "brier"])
    best = table["auc"].idxmax()
    table["gap"] = table["auc"] - table["auc"][best]
    table["gap_low"], table["gap_high"] = compute_percentile_interval(
        np.column_stack(bootstrap_aucs) - bootstrap_aucs[best][:, None]
    )
    return table


def compute_calibration(predictions: pd.DataFrame, model: str) -> pd.DataFrame:
    """Compute predicted and observed risk in up to ten quantile groups. Tied risks share a group."""
    groups = int(np.clip(len(predictions) // 40, 2, 10))
    group = np.ceil(predictions[model].rank(pct=True) * groups)
    weights = predictions["weight"]
    weighted = predictions[[model, "outcome"]].mul(weights, axis="index").assign(weight=weights)
    table = weighted.groupby(group.to_numpy()).agg(
        rows=("outcome", "size"), predicted=(model, "sum"), observed=("outcome", "sum"), weight=("weight", "sum")
    )
    total_weights = table.pop("weight")
    table[["predicted", "observed"]] = table[["predicted", "observed"]].div(total_weights, axis="index")
    return table.assign(model=model)[["model", *table.columns]]


def _compute_roc(predictions: pd.DataFrame, model: str) -> pd.DataFrame:
    false_positive_rates, true_positive_rates = compute_roc_curve(
        predictions["outcome"], predictions[model], predictions["weight"]
    )
    point_indices = np.unique(np.linspace(0, len(false_positive_rates) - 1, _ROC_POINTS).round().astype(int))
    return pd.DataFrame(
        {
            "model": model,
            "false_positive_rate": false_positive_rates[point_indices],
            "true_positive_rate": true_positive_rates[point_indices],
        }
    )


def _describe_censoring(weights: FloatArray, uncensored_probability: FloatArray, risk: float) -> list[str]:
    remarks = []
    if censored_count := (weights == 0).sum():
        remarks.append(
            f"Rows censored before the horizon: {censored_count:,}. With censoring weights (maximum "
            f"{weights.max():.1f}), the risk by the horizon is {risk:.1%}."
        )
    if unsupported_count := (uncensored_probability < _POSITIVITY_THRESHOLD).sum():
        remarks.append(
            f"{unsupported_count:,} rows have a probability below {_POSITIVITY_THRESHOLD:.0%} of follow-up to the "
            "horizon, given their predictors. Weights cannot correct for that, so the results may be biased: use a "
            "shorter --horizon."
        )
    return remarks


def _describe_predictor_issues(predictor_table: pd.DataFrame) -> list[str]:
    is_excluded = predictor_table["used_as"] == EXCLUDED
    names = {
        f"Predictors left out, as {UNUSABLE}": predictor_table["predictor"][is_excluded],
        "Predictors with missing values (see predictors.csv)": predictor_table["predictor"][
            ~is_excluded & (predictor_table["missing"] > 0)
        ],
    }
    return [f"{description}: {', '.join(map(str, columns))}." for description, columns in names.items() if len(columns)]


def _collect_warnings(models: pd.DataFrame, counts: dict[str, int], minority_count: int, term_count: int) -> list[str]:
    conditions = {
        "An AUC this high often means that a predictor was recorded after the outcome, or restates it.": (
            models["auc"].max() > _SUSPECT_AUC
        ),
        f"{minority_count:,} patients in the minority class are few for {term_count:,} terms: "
        "the odds ratios may be exaggerated.": (minority_count < 10 * term_count),
        "Patients have several rows. The intervals allow for that, but the p-values of KS do not, and are too low.": (
            counts["patients"] < counts["rows"]
        ),
    }
    return [warning for warning, is_applicable in conditions.items() if is_applicable]
