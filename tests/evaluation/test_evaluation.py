import random
from dataclasses import replace

import numpy as np
import pytest

from notesift.annotations.dataset import AnnotatedNote, Annotations
from notesift.errors import NotesiftError
from notesift.evaluation.categories import truncate_annotations, truncate_scores
from notesift.evaluation.compare import TOO_CLOSE, compare_scores
from notesift.evaluation.evaluate import ANY_LABEL, evaluate_scores
from notesift.evaluation.score_tables import ScoreTable
from notesift.evaluation.splits import make_folds, select_subsample, split_train_validation
from notesift.evaluation.sweep import sweep_scores
from notesift.evaluation.thresholds import choose_thresholds
from notesift.metrics import Goal
from notesift.models.policy import DecisionPolicy
from notesift.reports.metric_tables import build_count_tables, select_ratios
from notesift.reports.score_plots import plot_metrics_by_threshold, plot_score_histograms

ONE = DecisionPolicy({"a": 0.5})


def annotated(gold, labels=("a",), form="columns", codes=False, **fields):
    notes = [
        replace(AnnotatedNote(str(row), f"note {row}", frozenset(on)), **{k: v[row] for k, v in fields.items()})
        for row, on in enumerate(gold)
    ]
    return Annotations(notes, labels, form, codes)


def table(scores, name="m"):
    return ScoreTable.from_scores(name, ONE, [{"a": score} for score in scores])


def counts(metrics, label):
    return metrics.set_index("label").loc[label, ["tp", "tn", "fp", "fn"]].tolist()


@pytest.mark.parametrize("seed", range(10))
def test_patients_and_identical_texts_stay_on_one_side(seed):
    pick = random.Random(seed)
    notes = annotated(
        [pick.choice(["a", "", ""]) for _ in range(80)],
        patient=[pick.choice([None, str(pick.randrange(25))]) for _ in range(80)],
        text=[pick.choice(["note ", "NOTE  "]) + str(pick.randrange(150)) for _ in range(80)],
        training_only=[pick.random() < 0.1 for _ in range(80)],
    )
    parts = make_folds(notes, seed=seed)
    assert sorted(row for _, test in parts for row in test) == list(range(80))
    sides = split_train_validation(notes, seed)
    assert not any(note.training_only for note in notes.select_rows(sides.validation).notes)
    for pair in [*parts, sides[:2]]:
        first, second = (
            {key for note in notes.select_rows(rows).notes for key in (note.patient, tuple(note.text.lower().split()))}
            for rows in pair
        )
        assert len(pair[1])
        assert first & second <= {None}


def test_folds_share_out_a_rare_label():
    notes = annotated(["a"] * 5 + [""] * 95)
    assert [(len(test), notes.select_rows(test).get_gold("a").sum()) for _, test in make_folds(notes)] == [(20, 1)] * 5


def test_a_cohort_split_counts_what_crosses_it():
    cohorts = ["train", "train", "validation", "validation", None]
    notes = annotated([""] * 5, cohort=cohorts, patient="pqprs", text="abcbd")
    train, validation, remarks = split_train_validation(notes)
    assert (train.tolist(), validation.tolist()) == ([0, 1], [2])
    assert all(any(part in remark for remark in remarks) for part in ("neither", "repeat", "1 patients"))
    assert "could not be checked" in split_train_validation(annotated([""] * 5, cohort=cohorts)).remarks[-1]


def test_notes_that_a_model_has_seen_never_validate():
    sides = split_train_validation(annotated([""] * 100), seen=[row < 70 for row in range(100)])
    assert sides.validation.tolist() == list(range(70, 100))


def test_a_derived_label_follows_its_sources_and_stays_out_of_the_averages():
    scheme = DecisionPolicy({"a": 0.5, "b": 0.5}, {"either": ("a", "b")})
    notes = annotated(
        ["a", "b", "", "a"], ("a", "b"), unjudged=[frozenset(), frozenset(), frozenset("b"), frozenset("b")]
    )
    metrics = evaluate_scores(notes, ScoreTable.from_scores("m", scheme, [{"b": 1}, {}, {"b": 1}, {"a": 1}])).metrics
    assert counts(metrics, "either") == [2, 0, 0, 1]
    assert counts(metrics, "micro") == [1, 2, 1, 2]


def test_a_code_subdivided_since_is_not_wrong_and_other_codes_are_counted_apart():
    scheme = DecisionPolicy(dict.fromkeys(["780.60", "486", "401.9"], 0.5))
    notes = annotated([["780.6"], ["486", "591"]], ("486", "591", "780.6"), "lists", codes=True)
    metrics = evaluate_scores(
        notes, ScoreTable.from_scores("m", scheme, [{"780.60": 1}, {"486": 1, "401.9": 1}])
    ).metrics
    assert counts(metrics, "micro") == [2, 3, 0, 1]
    assert counts(metrics, ANY_LABEL)[2] == 1


def test_by_admission_and_by_group():
    columns = [
        {"HADM_ID": admission, "KIND": kind} for admission, kind in zip(["1", "1", "2", ""], "xyxx", strict=True)
    ]
    notes, scores = annotated(["a", "", "", "a"], columns=columns), table([0, 0.9, 0, 0])
    result = evaluate_scores(notes, scores, unit="hadm_id", by="kind")
    assert counts(result.metrics, "a") == [1, 1, 0, 0]
    assert counts(result.groups[result.groups.group == "x"], "a") == [0, 1, 0, 1]
    assert "1 notes have no hadm_id, and are left out." in result.remarks


def test_weights_undo_a_biased_sample():
    notes = annotated(["a"] * 11 + [""] * 9, weight=[1] * 10 + [10] * 10, stratum="p" * 10 + "n" * 10)
    assert evaluate_scores(notes, table([1] * 10 + [0] * 10)).metrics.recall[0] == 0.5


def test_a_stratum_keeps_its_weight_when_notes_are_held_out():
    notes, remarks = annotated([""] * 7, weight=[1, 1, 1, 1, 10, 10, 6], stratum="ppppnnx"), []
    assert select_subsample(notes, [0, 4, 5], remarks).weights.tolist() == [4, 10, 10]
    assert "20.0% of the run" in remarks[0]


def test_a_model_with_other_labels_is_an_error():
    with pytest.raises(NotesiftError, match="none of the labels"):
        evaluate_scores(annotated(["b"], ("b",)), table([1]))


def test_the_choice_is_made_on_train_and_reported_on_validation():
    notes = annotated(["a", ""] * 10, cohort=["train"] * 10 + ["validation"] * 10)
    result = sweep_scores(notes, table([0.3, 0.1] * 5 + [0.9, 0.6] * 5), split_train_validation(notes))
    assert result.policy.thresholds == {"a": 0.2}
    assert counts(result.metrics, "a") == [5, 0, 5, 0]
    train = result.sweep[result.sweep.cohort == "train"]
    assert (train.threshold.tolist(), train.tp.tolist()) == ([0.1, 0.2, 0.3, 0.6, 0.9], [5, 5, 5, 0, 0])


def test_with_no_validation_notes_the_choice_is_cross_validated():
    notes = annotated(["a", ""] * 10)
    result = sweep_scores(notes, table([0.2, 0.1] + [0.45, 0.1] * 9), split_train_validation(notes, seen=[True] * 20))
    assert result.reported_on == "cross-validation"
    assert (result.thresholds.train_recall[0], result.metrics.recall[0]) == (1, 0.9)


@pytest.mark.parametrize(
    ("gold", "goal", "message"),
    [(["a", ""] * 10, Goal(min_recall=0.9), "recall reaches 50.0%"), (["a"] + [""] * 19, Goal(), "needs 5 positive")],
)
def test_a_sweep_that_cannot_choose_says_why(gold, goal, message):
    notes = annotated(gold, cohort=["train"] * 20)
    with pytest.raises(NotesiftError, match=message):
        sweep_scores(notes, table([0.9, 0, 0, 0] * 5), split_train_validation(notes), goal)


def test_rare_labels_keep_their_thresholds_or_share_one():
    notes, scheme = annotated("abcdef", tuple("abcdef")), DecisionPolicy(dict.fromkeys("abcdef", 0.5))
    scores = [{label: 0.4} for label in "abcdef"]
    assert choose_thresholds(notes, scores, scheme).policy == scheme
    assert set(choose_thresholds(notes, scores, scheme, shared=True).policy.thresholds.values()) == {0.2}


@pytest.mark.parametrize(("misses", "better"), [(0, TOO_CLOSE), (5, TOO_CLOSE), (15, "good")])
def test_the_verdict(misses, better):
    tables = [table([0] * misses + [1] * (50 - misses) + [0] * 50, "poor"), table([1] * 50 + [0] * 50, "good")]
    result = compare_scores(annotated(["a"] * 50 + [""] * 50), tables)
    assert result.differences.better[0] == better
    assert result.verdict.startswith("Too close to call" if better == TOO_CLOSE else "good has the highest micro F1")
    assert ("poor and good tie for the highest micro F1, 100.0." in result.verdict) == (misses == 0)
    assert result.disagreements.values.tolist() == [[str(row), "a", 1, 0, 1] for row in range(misses)]


def test_an_admissions_notes_stay_on_one_side_where_patients_are_not_known():
    notes = annotated([""] * 40, admission=[str(row // 4) for row in range(40)])
    for train, test in [*make_folds(notes), split_train_validation(notes)[:2]]:
        assert set(train // 4).isdisjoint(test // 4)


def test_a_derived_label_without_its_sources_ranks_by_the_higher_of_them():
    scheme = DecisionPolicy({"a": 0.5, "b": 0.5}, {"either": ("a", "b")})
    notes = annotated([["either"], ["either"], [], []], ("either",), cohort=["train"] * 4)
    scores = ScoreTable.from_scores("m", scheme, [{"a": 0.9}, {"b": 0.3}, {"a": 0.4}, {}])
    assert evaluate_scores(notes, scores).metrics.auc[0] == 0.75
    with pytest.raises(NotesiftError, match="either follows a and b"):
        sweep_scores(notes, scores, split_train_validation(notes))


def test_seven_against_one_is_too_close_to_call_and_its_interval_contains_zero():
    tables = [table([1] * 7 + [0] + [1] * 12 + [0] * 20, "first"), table([0] * 7 + [1] * 13 + [0] * 20, "second")]
    result = compare_scores(annotated(["a"] * 20 + [""] * 20), tables)
    difference = result.differences.iloc[0]
    assert (difference.better, difference.p_value) == (TOO_CLOSE, pytest.approx(18 / 256))
    assert difference.low <= 0 < difference.difference
    assert "p = 0.070" in result.verdict


def test_a_weighted_sample_has_raw_and_weighted_counts():
    notes = annotated(["a"] * 6 + [""] * 14, weight=[1] * 5 + [45] * 15, stratum="p" * 5 + "n" * 15)
    result = evaluate_scores(notes, table([1] * 5 + [0] * 15))
    raw_counts, weighted_counts = build_count_tables(result.metrics, "note").values()
    assert (counts(raw_counts, "a"), counts(weighted_counts, "a")) == ([5, 14, 0, 1], [5, 630, 0, 45])
    assert (select_ratios(result.metrics).positives[0], result.metrics.positives[0]) == (6, 50)


def test_codes_are_scored_by_category():
    notes = annotated([["J18.9", "J18.1"], ["N20.0"]], ("J18.1", "J18.9", "N20.0"), "lists", codes=True)
    scores = ScoreTable.from_scores("m", DecisionPolicy({}), [{"J18.0": 0.9, "J18.9": 0.2}, {"N20.1": 0.3, "J18.9": 1}])
    metrics = evaluate_scores(truncate_annotations(notes), truncate_scores(scores)).metrics
    assert (counts(metrics, "J18"), counts(metrics, "N20")) == ([1, 0, 1, 0], [0, 1, 0, 1])


def test_sweep_plots_show_overlapping_scores_as_overlapping_from_zero():
    notes = annotated(["a"] * 10 + [""] * 10, cohort=["train"] * 20)
    scores = table([0.4] * 2 + [1.7] * 8 + [0.4] * 9 + [1.7])
    result = sweep_scores(notes, scores, split_train_validation(notes))
    threshold = result.policy.thresholds["a"]
    negatives, positives = (
        patch.get_data() for patch in plot_score_histograms(result.scores, result.policy.thresholds).axes[0].patches
    )
    assert np.array_equal(negatives.edges, positives.edges)
    assert threshold in positives.edges
    assert [(n, p) for n, p in zip(negatives.values, positives.values, strict=True) if n or p] == [(9, 2), (1, 8)]
    assert plot_metrics_by_threshold(result.sweep).axes[0].get_xlim()[0] == 0


def test_a_shared_threshold_has_a_pooled_curve():
    notes = annotated("abcdef", tuple("abcdef"), cohort=["train"] * 6)
    scores = ScoreTable.from_scores("m", DecisionPolicy({}), [{"a": 0.1, label: 0.4} for label in "abcdef"])
    result = sweep_scores(notes, scores, split_train_validation(notes), shared=True)
    assert result.pooled[["tp", "fp", "chosen"]].values.tolist() == [[6, 5, False], [6, 0, True], [6, 0, False]]
    assert any("--shared" in remark for remark in result.remarks)


def test_stop_words_and_words_from_one_patients_quotes_are_not_reported():
    quotes = [{"a": ("son Zebedee",)}] * 2 + [{"a": ("the son's",)}] * 18
    notes = annotated(["a", ""] * 10, cohort=["train"] * 20, quotes=quotes, patient=["p", "p", *map(str, range(18))])
    assert sweep_scores(notes, table([0.9, 0.1] * 10), split_train_validation(notes)).words.word.tolist() == ["son"]
