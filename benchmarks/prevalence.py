"""Coverage and width of the prevalence interval in seeded, simulated studies.

Usage: python benchmarks/prevalence.py [STUDY_COUNT]. If ppi-python can be imported, it is compared too.
"""

import sys
from importlib.util import find_spec
from itertools import product

import numpy as np
import pandas as pd

from notesift.metrics.prevalence import ReviewedSample, compute_difference, estimate_prevalence

PATIENT_COUNT, SAMPLE_SIZE = 1000, 200
INTRACLASS_CORRELATION = 0.3
CLASSIFIERS = ((0.7, 0.95), (0.95, 0.98))
"""Sensitivity and specificity."""
DESIGNS = ("simple", "stratified", "patients")


def generate_population(rng, prevalence, sensitivity, specificity):
    """Return gold labels, predictions and patients. Both the label and the errors are correlated within a patient."""
    patients = np.repeat(np.arange(PATIENT_COUNT), 1 + rng.poisson(3, PATIENT_COUNT))
    concentration = 1 / INTRACLASS_CORRELATION - 1

    def draw_flags(rate):
        rates = rng.beta(rate * concentration, (1 - rate) * concentration, PATIENT_COUNT)
        return rng.random(len(patients)) < rates[patients]

    gold = draw_flags(prevalence)
    return gold, np.where(gold, draw_flags(sensitivity), ~draw_flags(specificity)), patients


def draw_sample(rng, design, gold, predicted, patients):
    """Draw notes at random, notes stratified by prediction as a review does, or all notes of random patients."""
    strata = predicted.astype(int) * (design == "stratified")
    sizes = np.bincount(strata)
    if design == "patients":
        sampled_patients = rng.choice(PATIENT_COUNT, SAMPLE_SIZE // 4, replace=False)
        units = np.flatnonzero(np.isin(patients, sampled_patients))
    else:
        counts = np.round(SAMPLE_SIZE * (1 / len(sizes) + sizes / sizes.sum()) / 2).astype(int)
        units = np.concatenate(
            [rng.choice(np.flatnonzero(strata == code), count, replace=False) for code, count in enumerate(counts)]
        )
    weights = sizes / np.bincount(strata[units])
    return ReviewedSample(units, gold[units].astype(float), weights[strata[units]], strata[units])


def simulate_setting(prevalence, classifier, design, study_count):
    """Return the coverage, the bias, and the mean width: absolute, and relative to two estimates without the model.

    `vs_same_sample` uses the same reviews and weights. `vs_unstratified` uses a sample that was drawn without the
    model, which differs only for the stratified design.
    """
    rng, rows = np.random.default_rng(0), []
    for _ in range(study_count):
        gold, predicted, patients = generate_population(rng, prevalence, *classifier)
        sample = draw_sample(rng, design, gold, predicted, patients)
        unstratified = draw_sample(rng, "simple", gold, predicted, patients) if design == "stratified" else sample
        estimate = estimate_prevalence(predicted, patients, sample)
        low, high = estimate.compute_interval()
        baselines = (estimate_prevalence(np.zeros_like(gold), patients, other) for other in (sample, unstratified))
        widths = [np.ptp(baseline.compute_interval()) for baseline in baselines]
        rows.append((low <= prevalence <= high, estimate.value - prevalence, high - low, *widths))
    coverage, bias, width, same_width, unstratified_width = np.mean(rows, axis=0)
    ratios = {"vs_same_sample": width / same_width, "vs_unstratified": width / unstratified_width}
    return {"coverage": coverage, "bias": bias, "width": width} | ratios


def simulate_differences(study_count):
    """Return the coverage and mean width of the interval for the difference of two groups that share patients."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(study_count):
        gold, predicted, patients = generate_population(rng, 0.25, *CLASSIFIERS[0])
        sample = draw_sample(rng, "stratified", gold, predicted, patients)
        is_first = rng.random(len(gold)) < np.where(gold, 0.6, 0.4)
        estimates = (estimate_prevalence(predicted, patients, sample, domain) for domain in (is_first, ~is_first))
        _, low, high = compute_difference(*estimates)
        rows.append((low <= 0.15 / 0.45 - 0.1 / 0.55 <= high, high - low))
    return np.mean(rows, axis=0)


def compare_with_ppi_python(study_count):
    """Return the mean and maximum absolute differences from ppi-python, on independent notes and simple samples."""
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    rng, rows = np.random.default_rng(0), []
    for _ in range(study_count):
        gold = rng.random(4000) < 0.25
        predicted = rng.random(4000) < np.where(gold, 0.7, 0.05)
        clusters = np.arange(4000)
        sample = draw_sample(rng, "simple", gold, predicted, clusters)
        estimate = estimate_prevalence(predicted, clusters, sample)
        arrays = sample.gold, predicted[sample.units] * 1.0, np.delete(predicted, sample.units) * 1.0
        # ppi-python averages the unreviewed predictions only, which rescales the power.
        same_power = ppi_mean_pointestimate(*arrays, lam=estimate.power * (1 - SAMPLE_SIZE / 4000))
        expected = np.ravel([same_power, ppi_mean_pointestimate(*arrays), *ppi_mean_ci(*arrays, alpha=0.05)])
        rows.append(np.abs(expected - [estimate.value, estimate.value, *estimate.compute_interval()]))
    return pd.DataFrame(rows, columns=["estimate_at_same_power", "estimate", "low", "high"]).agg(["mean", "max"])


def main():
    study_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    rows = [
        {"prevalence": prevalence, "sensitivity": classifier[0], "design": design}
        | simulate_setting(prevalence, classifier, design, study_count)
        for prevalence, classifier, design in product((0.05, 0.25), CLASSIFIERS, DESIGNS)
    ]
    print(pd.DataFrame(rows).round(4).to_string(index=False))
    print("Differences: coverage {:.3f}, width {:.3f}".format(*simulate_differences(study_count)))
    if find_spec("ppi_py"):
        print(compare_with_ppi_python(study_count).to_string())


if __name__ == "__main__":
    main()
