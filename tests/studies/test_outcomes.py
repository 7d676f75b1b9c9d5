import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notesift import NotesiftError
from notesift.evaluation.splits import make_cross_validation_splits, make_holdout_split
from notesift.metrics import SamplingDesign
from notesift.studies.outcomes import compute_outcome_at_horizon, run_outcome_study
from notesift.studies.outcomes.analysis import compare_models, compute_calibration
from notesift.studies.outcomes.features import PredictorEncoder
from notesift.studies.outcomes.models import MODELS, fit_tree, tabulate_tree_nodes
from notesift.studies.outcomes.odds_ratios import compute_odds_ratios

NAN = math.nan


def test_outcome_at_horizon_matches_reference_values():
    time = pd.Series([2, 5, 6, 2, 5, 6, NAN, 2, 6])
    event = pd.Series([1, 1, 1, 0, 0, 0, 1, NAN, NAN])
    np.testing.assert_array_equal(compute_outcome_at_horizon(time, event, 5), [1, 1, 0, NAN, 0, 0, NAN, NAN, 0])


@pytest.mark.parametrize(
    ("times", "horizon", "message"), [([1, 4], 1826, "unit"), ([-1, 9], 5, "negative"), ([1, 9], 0, "above 0")]
)
def test_impossible_times_are_rejected(times, horizon, message):
    with pytest.raises(NotesiftError, match=message):
        compute_outcome_at_horizon(pd.Series(times), pd.Series([1, 0]), horizon)


def test_log_and_the_mean_come_from_the_training_rows():
    training = pd.DataFrame({"marker": [1, 1, 2, 4, 128, NAN], "age": [50, 60, 70, 55, 65, NAN], "same": 1})
    encoder = PredictorEncoder.from_predictors(training)
    validation = pd.DataFrame({"marker": [NAN, 1024, -3], "age": [NAN, 900, 20], "same": 2})
    # The logs to base 2 are 0, 0, 1, 2 and 7, whose mean is 2.
    np.testing.assert_allclose(encoder.encode_prepared(validation), [[2, 60], [10, 900], [0, 20]])
    assert list(encoder.describe_predictors(training)["used_as"]) == ["number, log", "number", "left out"]


def test_reference_level_is_most_frequent_and_rare_levels_are_pooled():
    encoder = PredictorEncoder.from_predictors(pd.DataFrame({"site": ["b"] * 7 + ["a"] * 6 + [None] * 5 + ["c", "d"]}))
    assert list(encoder.list_terms()["level"]) == ["a", "(missing)", "(other)"]
    matrix = encoder.encode_prepared(pd.DataFrame({"site": ["b", "a", None, "new"]}))
    np.testing.assert_array_equal(matrix, [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])


@given(st.lists(st.tuples(st.integers(0, 30), st.booleans()), min_size=1), st.integers(2, 5), st.integers(0, 9))
def test_training_and_test_patients_are_disjoint(rows, folds, seed):
    patients, outcome = np.array(rows).T
    splits = make_cross_validation_splits(outcome, patients, folds, seed)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(rows)))
    for train, test in splits + make_holdout_split(outcome, patients, 0.4, seed):
        assert not set(patients[train]) & set(patients[test])
        assert len(train) + len(test) == len(rows)


def test_split_is_60_40_in_both_classes():
    outcome = np.repeat([1.0, 0.0], [20, 80])
    [(_, test)] = make_holdout_split(outcome, np.arange(100), 0.4, 0)
    assert (len(test), outcome[test].sum()) == (40, 8)


def build_two_by_two_table():
    return pd.DataFrame({"smoker": np.repeat([1, 0], 50)}), np.repeat([1.0, 0, 1, 0], [30, 20, 10, 40])


def test_odds_ratio_with_reference_values():
    [row] = compute_odds_ratios(*build_two_by_two_table(), np.arange(100)).itertuples()
    margin = math.exp(1.959964 * math.sqrt(1 / 30 + 1 / 20 + 1 / 10 + 1 / 40))
    assert (row.odds_ratio, row.low, row.high) == pytest.approx((6, 6 / margin, 6 * margin))


def test_copies_of_a_patient_do_not_narrow_the_interval():
    predictors, outcome = build_two_by_two_table()
    rows = np.tile(np.arange(100), 4)
    copied = compute_odds_ratios(predictors.iloc[rows], outcome[rows], rows)
    assert copied["low"][0] == pytest.approx(
        compute_odds_ratios(predictors, outcome, np.arange(100))["low"][0], rel=0.02
    )


def test_inestimable_terms_are_reported_without_affecting_others():
    predictors, outcome = build_two_by_two_table()
    predictors = pd.concat([predictors, pd.DataFrame({"smoker": [1] * 3, "rare": 1})], ignore_index=True).fillna(0)
    predictors["never"] = 1 - predictors["smoker"]
    table = compute_odds_ratios(predictors, np.append(outcome, [1, 1, 1]), np.arange(103))
    np.testing.assert_allclose(table["odds_ratio"], [6, NAN, NAN])
    assert "same outcome" in table["note"][1] and "earlier predictors" in table["note"][2]


def test_model_comparison_matches_reference_values():
    # Of the 9 pairs of a case and a control, the case ranks higher in 8.
    predictions = pd.DataFrame({"outcome": [0, 0, 1, 0, 1, 1], "weight": 1, **dict.fromkeys(MODELS, 0.5)})
    predictions["logistic"] = [0.1, 0.2, 0.3, 0.4, 0.8, 0.9]
    table = compare_models(predictions, SamplingDesign.from_rows(6)).set_index("model")
    assert list(table.loc["logistic", ["auc", "ks", "ks_p", "brier"]]) == pytest.approx([8 / 9, 2 / 3, 0.6, 0.75 / 6])
    assert list(table.loc["tree", ["auc", "ks", "gap"]]) == pytest.approx([0.5, 0, 0.5 - 8 / 9])
    groups = compute_calibration(predictions, "logistic")
    np.testing.assert_allclose(groups[["rows", "predicted", "observed"]], [[3, 0.2, 1 / 3], [3, 0.7, 2 / 3]])


def test_tree_is_pruned_to_the_informative_split():
    generator = np.random.default_rng(0)
    predictors = pd.DataFrame({"stage": np.repeat([1, 2], 200), "noise": generator.normal(size=400)})
    outcome = np.concatenate([np.arange(200) % 10 == 0, np.arange(200) % 10 != 0]).astype(float)
    encoder = PredictorEncoder.from_predictors(predictors)
    nodes = tabulate_tree_nodes(
        fit_tree(encoder.encode_raw(predictors), outcome, np.ones(400), np.arange(400), 0), encoder
    )
    assert list(nodes["condition"]) == ["All", "stage <= 1.5", "stage > 1.5"]
    assert list(nodes["risk"]) == pytest.approx([0.5, 0.1, 0.9])


def test_repeated_patients_do_not_leak_across_folds():
    generator = np.random.default_rng(0)
    patients = pd.Series(np.repeat(np.arange(150), 6))
    predictors = pd.DataFrame(generator.normal(size=(150, 3))[patients], columns=list("abc"))
    study = run_outcome_study(predictors, pd.Series(generator.integers(2, size=150)[patients]), patients, folds=2)
    assert (study.models["auc"] < 0.62).all()
    assert len(study.predictions) == 900 and "no better than chance" in study.verdict


def test_nonlinear_models_fit_a_nonlinear_outcome():
    generator = np.random.default_rng(0)
    predictors = pd.DataFrame(generator.normal(size=(500, 2)), columns=["a", "b"])
    study = run_outcome_study(predictors, predictors["a"].abs() + generator.normal(0, 0.2, 500) > 0.8)
    auc = study.models.set_index("model")["auc"]
    assert auc["logistic"] < 0.6 and (auc.drop("logistic") > 0.9).all()


def test_smallest_study_runs_with_a_predictor_that_is_nearly_all_missing():
    predictors = pd.DataFrame({"age": np.arange(30.0), "rare": [1, 2, 3, 4] + [NAN] * 26})
    study = run_outcome_study(predictors, pd.Series([0, 1] * 15))
    assert study.counts["validation_rows"] == 12 and study.models["auc"].notna().all()
    with pytest.raises(NotesiftError, match="14 patients have the outcome"):
        run_outcome_study(predictors[:28], pd.Series([0, 1] * 14))
