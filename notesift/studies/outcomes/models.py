"""The four outcome models. Hyperparameters are tuned on inner folds of the training rows."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from notesift.evaluation.splits import Fold, RowIndices, make_cross_validation_splits, make_holdout_split
from notesift.metrics import compute_auc
from notesift.metrics.confusion import FloatArray
from notesift.studies.outcomes.features import PredictorEncoder

MODELS = ("logistic", "tree", "network", "boosting")
"""In order of complexity; the simpler model wins a tie."""
_RAW_INPUT_MODELS = ("tree", "boosting")
_LARGE_ROW_COUNT = 5000  # from this size, a single holdout split suffices for tuning
_PRUNING_CANDIDATE_COUNT = 8
_WEIGHT_DECAYS = (2.0, 12.0, 72.0)
_MIN_RISK_DIFFERENCE = 0.001
_MAX_ROUNDS = 150


@dataclass(frozen=True, slots=True)
class FittedOutcomeModels:
    encoder: PredictorEncoder
    models: dict[str, Any]

    def predict_risks(self, predictors: pd.DataFrame) -> FloatArray:
        """Return risks of shape (rows, len(MODELS))."""
        raw_features, prepared_features = self.encoder.encode_raw(predictors), self.encoder.encode_prepared(predictors)
        return np.column_stack(
            [
                _predict_probabilities(self.models[m], raw_features if m in _RAW_INPUT_MODELS else prepared_features)
                for m in MODELS
            ]
        )


def fit_models(
    predictors: pd.DataFrame, outcome: FloatArray, weights: FloatArray, patients: RowIndices, hidden: int, seed: int
) -> FittedOutcomeModels:
    encoder = PredictorEncoder.from_predictors(predictors)
    raw_features, prepared_features = encoder.encode_raw(predictors), encoder.encode_prepared(predictors)
    is_large = len(outcome) >= _LARGE_ROW_COUNT
    inner_folds = (
        make_holdout_split(outcome, patients, 0.3, seed)
        if is_large
        else make_cross_validation_splits(outcome, patients, 4, seed)
    )
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
    networks = [
        make_pipeline(
            StandardScaler(),
            MLPClassifier((hidden,), "tanh", solver="lbfgs", alpha=decay, max_iter=150, random_state=seed),
        )
        for decay in _WEIGHT_DECAYS
    ]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        models = {
            "logistic": _fit_weighted(logistic, prepared_features, outcome, weights),
            "tree": fit_tree(raw_features, outcome, weights, patients, seed),
            "network": _select_best_model(networks, prepared_features, outcome, weights, inner_folds),
            "boosting": _fit_boosting(raw_features, outcome, weights, inner_folds, seed),
        }
    return FittedOutcomeModels(encoder, models)


def fit_tree(
    raw_features: FloatArray, outcome: FloatArray, weights: FloatArray, patients: RowIndices, seed: int
) -> Any:
    """Fit CART, with the cost-complexity pruning strength selected by cross-validation."""
    tree = DecisionTreeClassifier(max_depth=5, min_samples_leaf=math.isqrt(len(outcome)), random_state=seed)
    path = np.unique(tree.cost_complexity_pruning_path(raw_features, outcome, sample_weight=weights).ccp_alphas.clip(0))
    # Between two steps of the path the tree is the same: Breiman takes their geometric mean.
    alphas = np.append(np.sqrt(path[:-1] * path[1:]), 1.0)[::-1]
    alpha_indices = np.unique(np.geomspace(1, len(alphas), _PRUNING_CANDIDATE_COUNT).round().astype(int)) - 1
    folds = make_cross_validation_splits(outcome, patients, 3 if len(outcome) >= _LARGE_ROW_COUNT else 5, seed)
    return _select_best_model(
        [clone(tree).set_params(ccp_alpha=alpha) for alpha in alphas[alpha_indices]],
        raw_features,
        outcome,
        weights,
        folds,
    )


def _fit_boosting(
    raw_features: FloatArray, outcome: FloatArray, weights: FloatArray, inner_folds: list[Fold], seed: int
) -> Any:
    # The built-in early stopping would split a patient's rows between training and validation.
    model = HistGradientBoostingClassifier(
        learning_rate=0.07,
        max_iter=_MAX_ROUNDS,
        max_leaf_nodes=16 if len(outcome) >= _LARGE_ROW_COUNT else 4,
        l2_regularization=5,
        early_stopping=False,
        random_state=seed,
    )
    errors = np.zeros(_MAX_ROUNDS)
    for train, test in inner_folds:
        stages = _fit_weighted(model, raw_features[train], outcome[train], weights[train]).staged_predict_proba(
            raw_features[test]
        )
        errors += [np.average((risks[:, 1] - outcome[test]) ** 2, weights=weights[test]) for risks in stages]
    return _fit_weighted(model.set_params(max_iter=int(errors.argmin()) + 1), raw_features, outcome, weights)


def _select_best_model(
    candidates: list[Any], features: FloatArray, outcome: FloatArray, weights: FloatArray, folds: list[Fold]
) -> Any:
    """Select the candidate with the highest total AUC over `folds`, and refit it on all rows."""

    def compute_total_auc(model: Any) -> float:
        fits = ((_fit_weighted(model, features[train], outcome[train], weights[train]), test) for train, test in folds)
        return float(
            np.nansum(
                [
                    compute_auc(outcome[test], _predict_probabilities(fit, features[test]), weights[test])
                    for fit, test in fits
                ]
            )
        )

    return _fit_weighted(max(candidates, key=compute_total_auc), features, outcome, weights)


def _fit_weighted(model: Any, features: FloatArray, outcome: FloatArray, weights: FloatArray) -> Any:
    """Fit a clone of `model`. The weights are scaled to mean 1, so that censoring does not weaken the penalties."""
    parameter = f"{model.steps[-1][0]}__sample_weight" if isinstance(model, Pipeline) else "sample_weight"
    return clone(model).fit(features, outcome, **{parameter: weights / weights.mean() if np.ptp(weights) else None})


def _predict_probabilities(model: Any, features: FloatArray) -> FloatArray:
    return np.asarray(model.predict_proba(features)[:, 1])


def tabulate_tree_nodes(tree: Any, encoder: PredictorEncoder) -> pd.DataFrame:
    """Return a row for each node, parents first, with the split condition that leads to it."""
    nodes, terms = tree.tree_, encoder.list_terms()
    parents, depths, conditions = [-1] * nodes.node_count, [0] * nodes.node_count, ["All"] * nodes.node_count
    for node in np.flatnonzero(nodes.children_left >= 0):
        name, level, _ = terms.iloc[nodes.feature[node]]
        threshold = nodes.threshold[node]
        branch_conditions = [f"{name} <= {threshold:.6g}", f"{name} > {threshold:.6g}"]
        if level:
            branch_conditions = [f"{name} is not {level}", f"{name} is {level}"]
        elif np.isinf(threshold):
            branch_conditions = [f"{name} is known", f"{name} is missing"]
        elif name in encoder.incomplete_predictors:
            branch_conditions[0 if nodes.missing_go_to_left[node] else 1] += " or missing"
        for child, condition in zip(
            (nodes.children_left[node], nodes.children_right[node]), branch_conditions, strict=True
        ):
            parents[child], depths[child], conditions[child] = int(node), depths[node] + 1, condition
    table = pd.DataFrame(
        {
            "node": range(nodes.node_count),
            "parent": parents,
            "depth": depths,
            "condition": conditions,
            "rows": nodes.n_node_samples,
            "risk": nodes.value[:, 0, 1],
            "leaf": nodes.children_left < 0,
        }
    )
    return merge_equal_leaves(table)


def merge_equal_leaves(nodes: pd.DataFrame) -> pd.DataFrame:
    """Remove, bottom-up, each split into two leaves with equal risks at the reported precision, and renumber."""
    nodes = nodes.copy()
    for node in nodes.index[~nodes["leaf"]][::-1]:
        children = nodes[nodes["parent"] == node]
        if children["leaf"].all() and np.ptp(children["risk"]) < _MIN_RISK_DIFFERENCE:
            nodes = nodes.drop(children.index)
            nodes.loc[node, "leaf"] = True
    renumbered = nodes.assign(node=range(len(nodes)), parent=nodes.index.get_indexer(nodes["parent"]))
    return renumbered.reset_index(drop=True)
