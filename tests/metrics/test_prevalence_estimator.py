import runpy
from pathlib import Path

import numpy as np
import pytest
from statsmodels.stats.proportion import proportion_confint

from notesift.metrics.prevalence import ReviewedSample, estimate_prevalence

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "prevalence.py"))


def build_study(tp, fp, fn, tn, predicted_count=1000, unit_count=4000):
    """Return the predictions, clusters and simple random sample of independent units with these confusion counts."""
    units = np.concatenate([np.arange(tp + fp), predicted_count + np.arange(fn + tn)])
    gold = np.repeat([1.0, 0, 1, 0], [tp, fp, fn, tn])
    sample = ReviewedSample(units, gold, np.full(len(units), unit_count / len(units)), np.zeros(len(units), int))
    return np.arange(unit_count) < predicted_count, np.arange(unit_count), sample


@pytest.mark.parametrize(("prevalence", "design"), [(0.05, "simple"), (0.05, "stratified"), (0.25, "patients")])
def test_simulated_intervals_cover_the_truth_and_are_narrower(prevalence, design):
    result = SIMULATION["simulate_setting"](prevalence, (0.95, 0.98), design, 100)
    assert result["coverage"] >= 0.9
    assert abs(result["bias"]) < 0.005
    assert result["vs_same_sample"] < 0.72


def test_estimate_is_the_power_tuned_mean():
    predicted, clusters, sample = build_study(36, 9, 15, 140)
    estimate = estimate_prevalence(predicted, clusters, sample)
    sampled = predicted[sample.units]
    power = np.cov(sample.gold, sampled)[0, 1] / sampled.var(ddof=1)
    residuals = sample.gold - power * sampled
    assert (estimate.power, estimate.value) == pytest.approx((power, power * 0.25 + residuals.mean()))
    wald_width = 3.92 * np.sqrt(residuals.var() / 200 + power**2 * predicted.var() / 4000)
    assert np.ptp(estimate.compute_interval()) == pytest.approx(wald_width, rel=0.03)


@pytest.mark.parametrize("positive_count", [0, 3, 50])
def test_an_uninformative_model_gives_the_jeffreys_interval(positive_count):
    estimate = estimate_prevalence(*build_study(0, 20, positive_count, 180 - positive_count))
    assert (estimate.power, estimate.value) == pytest.approx((0, positive_count / 200))
    expected = proportion_confint(positive_count, 200, method="jeffreys")
    assert estimate.compute_interval() == pytest.approx(expected, abs=3e-4)


def test_duplicated_notes_of_a_patient_do_not_narrow_the_interval():
    predicted, clusters, sample = build_study(36, 9, 15, 140)
    units = np.concatenate([sample.units, sample.units + 4000])
    doubled = ReviewedSample(units, *(np.tile(values, 2) for values in (sample.gold, sample.weights, sample.strata)))
    interval = estimate_prevalence(np.tile(predicted, 2), np.tile(clusters, 2), doubled).compute_interval()
    assert interval == pytest.approx(estimate_prevalence(predicted, clusters, sample).compute_interval(), abs=2e-3)


def test_strata_narrow_the_interval_only_if_their_sizes_are_known():
    strata = np.repeat([0, 1], 100)
    gold = (np.arange(200) % 100 < np.where(strata, 40, 100)).astype(float)
    widths = [
        np.ptp(estimate_prevalence(np.zeros(4000, bool), np.arange(4000), sample).compute_interval())
        for weights in ([8, 32], [9, 36])
        for sample in [ReviewedSample(np.arange(200), gold, np.repeat(weights, 100), strata)]
    ]
    assert widths[0] < 0.97 * widths[1]


def test_projected_reviews_reach_the_width():
    estimate = estimate_prevalence(*build_study(36, 9, 15, 140))
    larger_width = np.ptp(estimate_prevalence(*build_study(144, 36, 60, 560)).compute_interval())
    assert estimate.count_additional_reviews(larger_width) == pytest.approx(600, abs=20)
    assert (estimate.count_additional_reviews(0.5), estimate.count_additional_reviews(0.01)) == (0, None)


def test_difference_intervals_cover_the_truth():
    coverage, width = SIMULATION["simulate_differences"](100)
    assert coverage >= 0.9
    assert width < 0.2
