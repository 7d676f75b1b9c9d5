"""Simulate the error rate of the paired test of `notesift compare`, and the coverage of its interval.

Usage: python benchmarks/paired_test.py [SAMPLES]
"""

import sys
from typing import NamedTuple

import numpy as np

from notesift.metrics import ConfusionIndicators, SamplingDesign, build_paired_differences

POPULATION_PATIENTS = 200_000
LABELS = ("a", "b", "c")


class Scenario(NamedTuple):
    patients: int
    notes_per_patient: int = 1
    second_error_rates: tuple[float, float] = (0.2, 0.05)
    """Among positives and negatives. The first model's are the default."""
    prevalence: float = 0.3
    is_stratified: bool = False
    """Half of the sample has a positive prediction of the first model."""


SCENARIOS = {
    "equal, 30 notes": Scenario(30),
    "equal, 300 notes": Scenario(300),
    "equal, 30 patients of 5 correlated notes": Scenario(30, 5),
    "equal, 200 notes stratified by the first model": Scenario(200, prevalence=0.02, is_stratified=True),
    "unequal, 30 notes": Scenario(30, 1, (0.4, 0.05)),
    "unequal, 300 notes": Scenario(300, 1, (0.4, 0.05)),
    "unequal, 30 patients of 5 correlated notes": Scenario(30, 5, (0.4, 0.05)),
    "unequal, 200 notes stratified by the first model": Scenario(200, 1, (0.4, 0.01), 0.02, True),
}


def simulate_scenario(scenario: Scenario, sample_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rejection rate and the coverage for F1, of the first label, micro and macro."""
    rng = np.random.default_rng(0)
    shape = (POPULATION_PATIENTS, scenario.notes_per_patient, len(LABELS))

    def draw_correlated_uniform() -> np.ndarray:
        return np.where(rng.random(shape) < 0.8, rng.random((shape[0], 1, shape[2])), rng.random(shape))

    gold = draw_correlated_uniform() < scenario.prevalence
    predictions = [
        gold ^ (draw_correlated_uniform() < np.where(gold, *error_rates))
        for error_rates in (Scenario(0).second_error_rates, scenario.second_error_rates)
    ]

    def build_indicators(patients: np.ndarray) -> list[ConfusionIndicators]:
        gold_rows, *predicted_rows = (values[patients].reshape(-1, len(LABELS)) for values in (gold, *predictions))
        return [ConfusionIndicators.from_matrices(gold_rows, rows) for rows in predicted_rows]

    population = np.arange(POPULATION_PATIENTS)
    first_f1, second_f1 = (
        np.array([counts.f1[0], counts.pool_labels().f1, counts.f1.mean()])
        for counts in (model.compute_confusion() for model in build_indicators(population))
    )
    is_flagged = predictions[0].any(axis=(1, 2))
    strata = [population[is_flagged], population[~is_flagged]] if scenario.is_stratified else [population]
    stratum_size = scenario.patients // len(strata)
    design = SamplingDesign.from_rows(
        scenario.patients * scenario.notes_per_patient,
        patients=np.arange(scenario.patients).repeat(scenario.notes_per_patient),
        weights=np.repeat([len(rows) / stratum_size for rows in strata], stratum_size * scenario.notes_per_patient),
    )
    results = []
    for _ in range(sample_count):
        first, second = build_indicators(np.concatenate([rng.choice(rows, stratum_size) for rows in strata]))
        tests = build_paired_differences(first, second, LABELS, design).iloc[[0, -2, -1]]
        is_missed = (tests.low > first_f1 - second_f1) | (tests.high < first_f1 - second_f1)
        results.append([tests.p_value <= 0.05, ~is_missed])
    rejection_rate, coverage = np.mean(results, axis=0)
    return rejection_rate, coverage


if __name__ == "__main__":
    print("Percent, for one label, micro and macro F1")
    for name, scenario in SCENARIOS.items():
        rejection_rate, coverage = simulate_scenario(scenario, int(sys.argv[1]) if sys.argv[1:] else 1000)
        print(f"{name:50} rejected {np.round(100 * rejection_rate, 1)}  covered {np.round(100 * coverage, 1)}")
