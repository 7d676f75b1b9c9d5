import numpy as np
import pytest
from sklearn import metrics as sk

from notesift import metrics
from notesift.metrics import Confusion, ConfusionIndicators, Goal, SamplingDesign


def drawn(seed, rows=60):
    random = np.random.default_rng(seed)
    gold = np.append([0, 1], random.integers(2, size=rows - 2))
    return gold, np.round(random.random(rows) * 0.7 + gold * 0.3, 1), random.uniform(0.5, 5, rows)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [((111, 0, 338, 0), [24.72, 24.72, 100, 0, 39.64]), ((25, 58, 107, 2), [43.23, 18.94, 92.59, 35.15, 31.45])],
)
def test_the_published_bag_of_words_rows(counts, expected):
    confusion = Confusion(*counts)
    names = ("accuracy", "precision", "recall", "specificity", "f1")
    assert [round(100 * getattr(confusion, name), 2) for name in names] == expected


def test_nothing_to_divide_by_is_nan():
    confusion = Confusion(tp=0, tn=5, fp=0, fn=0)
    assert np.isnan([confusion.precision, confusion.recall, confusion.f1]).all()
    assert confusion.npv == 1
    assert np.isnan(
        [metrics.compute_auc([1, 1], [0.2, 0.3]), metrics.compute_auc([], []), metrics.compute_kappa([0, 0], [0, 0])]
    ).all()


def test_a_blank_counts_nowhere():
    assert metrics.count_confusion([1, np.nan, 0, np.nan], [1, 1, 0, 0]) == Confusion(1, 1, 0, 0)
    assert metrics.sweep([1, np.nan, 0], [0.9, 0.5, 0.1]).thresholds.tolist() == [0.9, 0.1]
    outcomes = ConfusionIndicators.from_matrices(
        [[1], [0], [0], [0]], [[1], [1], [0], [0]], unjudged=[[0], [1], [0], [1]]
    )
    assert outcomes.compute_confusion()[0] == Confusion(1, 1, 0, 0)


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_scikit_learn(seed):
    gold, scores, weights = drawn(seed)
    on = scores >= 0.5
    assert metrics.count_confusion(gold, on, weights).f1 == pytest.approx(sk.f1_score(gold, on, sample_weight=weights))
    assert metrics.compute_auc(gold, scores, weights) == pytest.approx(
        sk.roc_auc_score(gold, scores, sample_weight=weights)
    )
    assert metrics.compute_kappa(gold, on) == pytest.approx(sk.cohen_kappa_score(gold, on))
    false, true = metrics.compute_roc_curve(gold, scores)
    assert sk.auc(false, true) == pytest.approx(sk.roc_auc_score(gold, scores))
    assert metrics.compute_ks_test(gold, scores)[0] == pytest.approx(np.abs(true - false).max())


@pytest.mark.parametrize("seed", range(10))
def test_a_sweep_equals_counting_at_each_threshold(seed):
    gold, scores, weights = drawn(seed)
    swept = metrics.sweep(gold, scores, weights)
    for threshold in [*swept.thresholds, 0.55, 2, -1]:
        expected = metrics.count_confusion(gold, scores >= threshold, weights)
        assert swept.at(threshold).to_columns() == pytest.approx(expected.to_columns(), nan_ok=True)
    choice = swept.choose(Goal("precision", min_recall=0.8))
    reached = metrics.count_confusion(gold, scores >= choice.threshold, weights)
    assert reached.recall >= 0.8
    assert reached.precision == pytest.approx(swept.confusion.precision[swept.confusion.recall >= 0.8].max())


def test_the_choice_sits_in_the_gap_and_keeps_a_threshold_that_is_as_good():
    swept = metrics.sweep([1, 1, 0, 0], [0.95, 0.9, 0.3, 0])
    assert swept.choose(Goal()).threshold == 0.6
    assert swept.choose(Goal(), prefer=0.5).threshold == 0.5
    assert swept.choose(Goal(), prefer=0.2).threshold == 0.6
    assert metrics.sweep([1, 0], [173, 172]).choose(Goal()).threshold == 173


def test_a_score_of_zero_cannot_meet_a_recall_floor():
    assert metrics.sweep([1, 1, 0], [0.9, 0, 0]).choose(Goal(min_recall=0.9)) is None


@pytest.mark.parametrize("seed", range(3))
def test_label_table_agrees_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    gold = random.random((80, 4)) < 0.3
    scores = (random.random((80, 4)) + gold * 0.4) * (random.random((80, 4)) < 0.7)
    weights = random.uniform(1, 3, 80)
    table = metrics.build_label_metrics(
        ConfusionIndicators.from_matrices(gold, scores > 0.6),
        "abcd",
        SamplingDesign.from_rows(80, weights=weights),
        scores,
    )
    table = table.set_index("label")
    for average in ("micro", "macro"):
        expected = sk.f1_score(gold, scores > 0.6, average=average, sample_weight=weights)
        assert table.f1[average] == pytest.approx(expected)
    assert table.auc["macro"] == pytest.approx(sk.roc_auc_score(gold, scores, sample_weight=weights))
    for name in metrics.RATIOS:
        assert ((table[f"{name}_low"] <= table[name]) & (table[name] <= table[f"{name}_high"])).all()


def test_ten_hits_in_ten_is_not_certainty():
    gold = np.arange(50)[:, None] < 10
    row = metrics.build_label_metrics(
        ConfusionIndicators.from_matrices(gold, gold), ["a"], SamplingDesign.from_rows(50)
    ).iloc[0]
    assert (row.recall, row.recall_high) == pytest.approx((1, 1))
    assert row.recall_low == pytest.approx(0.7225, abs=1e-4)


def test_no_miss_in_a_thin_sample_of_negatives_leaves_recall_unsure():
    gold = np.arange(100)[:, None] < 50
    sample = SamplingDesign.from_rows(100, weights=np.where(gold[:, 0], 1, 20), strata=gold[:, 0])
    row = metrics.build_label_metrics(ConfusionIndicators.from_matrices(gold, gold), ["a"], sample).iloc[0]
    assert row.recall_low < 0.5 < 0.9 < row.precision_low


def test_copies_of_a_patient_add_no_certainty():
    gold, scores, _ = drawn(0)
    once = SamplingDesign.from_rows(60).bootstrap_statistic(lambda weights: metrics.compute_auc(gold, scores, weights))
    copies = SamplingDesign.from_rows(600, patients=np.repeat(np.arange(60), 10))
    tenfold = copies.bootstrap_statistic(
        lambda weights: metrics.compute_auc(gold.repeat(10), scores.repeat(10), weights)
    )
    assert metrics.compute_percentile_interval(tenfold) == pytest.approx(metrics.compute_percentile_interval(once))


def test_strata_keep_their_sizes():
    strata = np.arange(30) < 10
    sample = SamplingDesign.from_rows(30, strata=strata, weights=np.where(strata, 1, 7))
    assert set(sample.bootstrap_statistic(lambda weights: weights.sum(axis=1))) == {150}


def test_cost_score_by_hand():
    outcomes = ConfusionIndicators.from_matrices([[1, 1, 0], [1, 0, 0], [1, 0, 0]], [[1, 0, 0], [1, 1, 0], [1, 0, 0]])
    assert outcomes.compute_cost_score() == pytest.approx(((1 - 0.33 / 2) + (1 - 1 / 2) + 1) / 3)


def test_pairwise_kappa_uses_the_notes_that_each_pair_shares():
    nan = np.nan
    ratings = [[1, 0, 1, 0, 1, 0], [1, 0, 1, 0, nan, nan], [nan, nan, nan, nan, 0, 1]]
    assert metrics.compute_pairwise_kappa(ratings) == pytest.approx((4 * 1 + 2 * -1) / 6)
