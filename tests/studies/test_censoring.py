import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.duration.hazard_regression import PHReg

from notesift.metrics import compute_auc, compute_ks_test
from notesift.studies.outcomes import censoring, compute_outcome_at_horizon
from notesift.studies.outcomes.api import outcomes
from notesift.studies.outcomes.models import MODELS
from notesift.studies.outcomes.odds_ratios import compute_odds_ratios

OPTIONS = {"time": "years", "event": "died", "horizon": 5, "predictors": "site,marker"}


def simulate_cohort(row_count, pattern="exponential", effect=0.0, seed=0):
    """The five-year risk is 30% at marker 0, with log odds ratio `effect`. `site` only shortens follow-up."""
    random = np.random.default_rng(seed)
    site, marker = random.integers(2, size=row_count), random.normal(size=row_count)
    risk = expit(np.log(3 / 7) + effect * marker)
    event_time = random.exponential(-5 / np.log1p(-risk))
    censoring_time = {
        "exponential": random.exponential(np.where(site, 3, 40)),
        "staggered": random.uniform(np.where(site, 0, 4), np.where(site, 6.5, 10)),
        "yearly": random.geometric(np.where(site, 0.3, 0.03)),
    }[pattern]
    if pattern == "yearly":
        event_time = np.ceil(event_time)
    columns = {"years": np.minimum(event_time, censoring_time), "died": (event_time <= censoring_time).astype(int)}
    return pd.DataFrame({"site": site, "marker": marker, **columns, "true_outcome": event_time <= 5})


def test_weights_equal_kaplan_meier_without_a_predictor_effect():
    outcome, follow_up = np.tile([1, np.nan, 1, 1, 0], 2), np.tile([1.0, 2, 2, 3, 9], 2)
    weights, _ = censoring.estimate_censoring(pd.DataFrame({"site": np.repeat([0, 1], 5)}), outcome, follow_up)
    np.testing.assert_allclose(weights, np.tile([1, 0, 1, 1.5, 1.5], 2))


def test_cox_coefficients_match_statsmodels(monkeypatch):
    monkeypatch.setattr(censoring, "_RIDGE_PENALTY", 0)
    cohort = simulate_cohort(500, "yearly").query("years < 4")
    design, times, censored = cohort[["site", "marker"]].to_numpy(), cohort["years"].to_numpy(int), cohort["died"] == 0
    coefficients, _ = censoring._fit_cox(design, times - 1, censored.to_numpy())
    np.testing.assert_allclose(coefficients, PHReg(times, design, censored.to_numpy(int)).fit().params, atol=1e-3)


@pytest.mark.parametrize("pattern", ["exponential", "staggered", "yearly"])
def test_weights_recover_the_risk_and_give_no_false_effect(pattern):
    cohort = simulate_cohort(20_000, pattern)
    predictors, outcome = (
        cohort[["site", "marker"]],
        compute_outcome_at_horizon(cohort["years"], cohort["died"], 5).to_numpy(),
    )
    weights, _ = censoring.estimate_censoring(predictors, outcome, cohort["years"].to_numpy())
    known = weights > 0
    arguments = (predictors[known], outcome[known], np.arange(known.sum()))
    assert compute_odds_ratios(*arguments)["odds_ratio"][0] > 2
    assert compute_odds_ratios(*arguments, weights[known])["odds_ratio"][0] == pytest.approx(1, abs=0.1)
    assert np.average(outcome[known], weights=weights[known]) == pytest.approx(0.3, abs=0.01)


def test_weighted_odds_ratio_has_a_sandwich_interval():
    counts = [30, 20, 10, 40]
    predictors, outcome = pd.DataFrame({"smoker": np.repeat([1, 0], 50)}), np.repeat([1.0, 0, 1, 0], counts)
    [row] = compute_odds_ratios(predictors, outcome, np.arange(100), np.repeat([1.0, 3, 1, 1], counts)).itertuples()
    # A weight that is constant within a cell cancels from the variance of the cell's log total.
    margin = np.exp(1.959964 * np.sqrt(sum(1 / count for count in counts)))
    assert (row.odds_ratio, row.low, row.high) == pytest.approx((2, 2 / margin, 2 * margin))


def test_complete_separation_is_not_estimable():
    table = compute_odds_ratios(pd.DataFrame({"age": np.arange(60.0)}), np.repeat([0.0, 1], 30), np.arange(60))
    assert "does not converge" in table["note"][0]


def test_weighted_ks_distance():
    assert compute_ks_test([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4], [3, 1, 1, 1])[0] == pytest.approx(0.75)


def test_study_matches_the_uncensored_cohort():
    cohort = simulate_cohort(9000, effect=1.0)
    study = outcomes(cohort, **OPTIONS)
    true_risk = cohort["true_outcome"].mean()
    assert study.risk == pytest.approx(true_risk, abs=0.015)
    ratios = study.odds_ratios.set_index("predictor")
    assert ratios.loc["site", "low"] < 1 < ratios.loc["site", "high"]
    assert ratios.loc["marker", "low"] < np.e < ratios.loc["marker", "high"]
    assert study.models["auc"][0] == pytest.approx(compute_auc(cohort["true_outcome"], cohort["marker"]), abs=0.025)
    for model in MODELS:
        assert np.average(study.predictions[model], weights=study.predictions["weight"]) == pytest.approx(
            true_risk, abs=0.025
        )
    groups = study.calibration.query("model == 'logistic'")
    assert (groups["observed"] - groups["predicted"]).mean() == pytest.approx(0, abs=0.025)


def test_validation_follow_up_does_not_change_predictions():
    cohort = simulate_cohort(300)
    before = outcomes(cohort, **OPTIONS).predictions
    cohort.loc[before.index[before["outcome"] == 1], "years"] /= 10
    after = outcomes(cohort, **OPTIONS).predictions
    pd.testing.assert_frame_equal(before[list(MODELS)], after[list(MODELS)])
    assert not np.allclose(before["weight"], after["weight"])


def test_group_with_no_follow_up_to_the_horizon_is_reported():
    cohort = simulate_cohort(300)
    cohort.loc[(cohort["site"] == 1) & (cohort["years"] > 3), ["years", "died"]] = [3, 0]
    assert any("shorter --horizon" in remark for remark in outcomes(cohort, **OPTIONS).remarks)
