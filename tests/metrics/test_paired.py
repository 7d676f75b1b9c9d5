from itertools import product

import numpy as np
import pytest
from scipy.stats import binomtest

from notesift.metrics import RATIOS, ConfusionIndicators, SamplingDesign, build_paired_differences, count_confusion


def compute_differences(gold, first, second, metric="f1", **design):
    gold, first, second = (np.reshape(values, (len(gold), -1)) for values in (gold, first, second))
    indicators = [ConfusionIndicators.from_matrices(gold, predicted) for predicted in (first, second)]
    labels = list("abc"[: gold.shape[1]])
    return build_paired_differences(*indicators, labels, SamplingDesign.from_rows(len(gold), **design), metric)


def build_discordant_notes(first_only, second_only, concordant=40):
    first = [1] * first_only + [0] * second_only + [1] * concordant
    return [1] * len(first), first, [0] * first_only + [1] * second_only + [1] * concordant


@pytest.mark.parametrize("metric", ["f1", "accuracy", "recall"])
@pytest.mark.parametrize(("wins", "losses"), [(7, 1), (5, 0), (6, 0), (1, 9), (3, 3), (260, 215)])
def test_one_note_per_patient_gives_the_exact_mcnemar_test(metric, wins, losses):
    for row in compute_differences(*build_discordant_notes(wins, losses), metric).itertuples():
        assert row.p_value == pytest.approx(binomtest(wins, wins + losses).pvalue)
        assert (row.patients_favouring_first, row.patients_favouring_second) == (wins, losses)
        assert (row.low > 0 or row.high < 0) == (row.p_value <= 0.05)


def test_notes_of_one_patient_count_once():
    notes = build_discordant_notes(20, 0)
    assert compute_differences(*notes).p_value[0] < 0.001
    clustered = compute_differences(*notes, patients=np.arange(60) // 5).iloc[0]
    assert clustered.p_value == pytest.approx(2 / 2**4)
    assert clustered.low <= 0


def test_light_notes_cannot_decide_against_an_unobserved_heavy_stratum():
    result = compute_differences(*build_discordant_notes(20, 0), weights=[1] * 20 + [50] * 40).iloc[0]
    assert result.p_value > 0.05
    assert result.low < 0
    assert compute_differences(*build_discordant_notes(20, 0), weights=[50] * 20 + [1] * 40).p_value[0] < 0.001


def test_identical_predictions_have_an_interval_of_nonzero_width():
    result = compute_differences(*build_discordant_notes(0, 0, 100), "accuracy").iloc[0]
    assert (result.difference, result.p_value) == (0, 1)
    assert (result.low, result.high) == pytest.approx((-0.0277, 0.0277), abs=1e-4)


def test_an_undefined_metric_has_no_test():
    assert compute_differences([1, 0], [1, 0], [0, 0], "precision")[["difference", "p_value"]].isna().all(axis=None)


@pytest.mark.parametrize("metric", RATIOS)
@pytest.mark.parametrize("seed", range(4))
def test_weighted_differences_are_exact_and_intervals_agree_with_p_values(metric, seed):
    rng = np.random.default_rng(seed)
    gold = rng.random((120, 3)) < 0.4
    first, second = (gold ^ (rng.random(gold.shape) < error_rate) for error_rate in (0.1, 0.2))
    weights = rng.choice([1, 2.5], 120)
    result = compute_differences(gold, first, second, metric, weights=weights, patients=rng.integers(60, size=120))
    first_counts, second_counts = (
        ConfusionIndicators.from_matrices(gold, predicted).compute_confusion(weights) for predicted in (first, second)
    )
    by_label = getattr(first_counts, metric) - getattr(second_counts, metric)
    micro = getattr(first_counts.pool_labels(), metric) - getattr(second_counts.pool_labels(), metric)
    assert result.difference.tolist() == pytest.approx([*by_label, micro, by_label.mean()])
    assert ((result.low > 0) | (result.high < 0)).equals(result.p_value <= 0.05)


def test_the_error_rate_over_all_swaps_is_at_most_five_percent():
    gold, first = np.array([1] * 5 + [0] * 3 + [1] * 6), np.array([1] * 5 + [0] * 3 + [1] * 6)
    rejections = []
    for swaps in product([0, 1], repeat=8):
        is_swapped = np.array([*swaps, *[0] * 6])
        predictions = first ^ is_swapped, first ^ is_swapped ^ (np.arange(14) < 8)
        result = compute_differences(gold, *predictions).iloc[0]
        assert result.difference == pytest.approx(np.subtract(*(count_confusion(gold, row).f1 for row in predictions)))
        rejections.append(result.p_value <= 0.05)
    assert 0 < np.mean(rejections) <= 0.05
