"""Threshold selection on the training notes, with metrics on held-out notes."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from notesift.annotations.dataset import Annotations
from notesift.annotations.labels import format_truncated_list
from notesift.errors import NotesiftError
from notesift.evaluation.evaluate import (
    Curves,
    build_agreement_table,
    build_metrics_table,
    collect_warnings,
    select_plotted_labels,
)
from notesift.evaluation.score_tables import AlignedScores, ScoreTable, align_scores
from notesift.evaluation.splits import Split, compute_note_groups, make_folds, select_subsample
from notesift.evaluation.thresholds import (
    MIN_CLASS_COUNT,
    ScoreColumns,
    TuningResult,
    choose_column_thresholds,
    choose_thresholds,
)
from notesift.metrics import COUNTS, RATIOS, Goal, Sweep
from notesift.models.policy import DecisionPolicy

MAX_WORDS = 20
POOLED_LABEL = "all labels pooled"
_CLINICAL_WORDS = frozenset({"back", "call", "full", "serious", "side"})
"""On scikit-learn's list of stop words, but informative in notes."""


@dataclass(frozen=True)
class SweepResult:
    model: str
    goal: Goal
    policy: DecisionPolicy
    """The model's, with the chosen thresholds."""
    counts: dict[str, int]
    """The notes in each cohort."""
    reported_on: str
    """`validation`; or `cross-validation`, where no note is left to validate on."""
    thresholds: pd.DataFrame
    """For each label, the threshold and the metrics before and after."""
    sweep: pd.DataFrame
    """For each label, cohort and threshold, the counts and ratios."""
    pooled: pd.DataFrame
    """With `shared`, the same for the counts of all labels pooled, on which the threshold was chosen."""
    metrics: pd.DataFrame
    """The held-out metrics at the chosen thresholds."""
    scores: pd.DataFrame
    """For the most frequent labels: each note's `label`, `cohort`, `gold` and `score`."""
    words: pd.DataFrame
    """The most frequent words of the training notes' quoted passages."""
    curves: Curves
    agreement: pd.DataFrame
    remarks: list[str]
    titles: Mapping[str, str] = field(default_factory=dict)
    """The display name of each label that has one."""


def sweep_scores(
    annotations: Annotations,
    table: ScoreTable,
    split: Split,
    goal: Goal = Goal(),
    *,
    shared: bool = False,
    remarks: Sequence[str] = (),
) -> SweepResult:
    """Choose on the training rows, whose scores must be out of fold, and report on the validation rows."""
    sampled_rows = [row for row in split.train if not annotations.notes[row].training_only]
    if not sampled_rows:
        raise NotesiftError(f"{annotations.name} has no training cohort, or random sample, to choose thresholds on.")
    cohorts = {"train": sampled_rows, "validation": list(split.validation)}
    remarks = [*remarks, *split.remarks]
    cohort_data = {
        name: (select_subsample(annotations, rows, remarks), table.select_rows(rows))
        for name, rows in cohorts.items()
        if rows
    }
    columns = {name: ScoreColumns(notes, scored.scores, table.policy) for name, (notes, scored) in cohort_data.items()}
    if not columns["train"].labels:
        align_scores(annotations, [table])  # raises if the model has none of the labels
    tuning = choose_column_thresholds(columns["train"], table.policy, goal, shared)
    _require_tuned_threshold(tuning, goal)
    remarks += tuning.remarks
    if shared:
        remarks.append(
            f"With --shared, the {len(tuning.chosen):,} annotated labels that {table.name} scores have one threshold, "
            "chosen on their pooled counts."
        )

    notes, before = cohort_data.get("validation", cohort_data["train"])
    if "validation" in cohort_data:
        reported_on, after = "validation", ScoreTable.from_scores(table.name, tuning.policy, before.scores)
    else:
        reported_on, after = "cross-validation", _predict_cross_validated(notes, before, goal, shared)
        remarks.append(
            "No note is left to validate on, so the metrics are cross-validated: "
            "each fifth of the notes is labelled at thresholds chosen on the rest."
        )
    tuned = align_scores(notes, [before, replace(after, policy=tuning.policy)])
    metrics = build_metrics_table(tuned, tuned.tables[1])
    thresholds = _build_threshold_table(tuned, columns["train"], tuning)
    train = cohort_data["train"][0]
    displayed = select_plotted_labels(train, columns["train"].labels)
    chosen = dict(zip(thresholds.label, thresholds.threshold, strict=True))
    pooled_sweeps = {POOLED_LABEL: _sweep_cohorts(columns, *chosen)} if shared else {}
    sweeps = {label: _sweep_cohorts(columns, label) for label in chosen}
    plotted_sweeps = pooled_sweeps | {label: sweeps[label] for label in displayed}
    return SweepResult(
        model=table.name,
        goal=goal,
        policy=tuning.policy,
        counts={name: len(notes) for name, (notes, _) in cohort_data.items()},
        reported_on=reported_on,
        thresholds=thresholds,
        sweep=_build_sweep_table(sweeps, chosen),
        pooled=_build_sweep_table(pooled_sweeps, {POOLED_LABEL: thresholds.threshold[0]}) if shared else pd.DataFrame(),
        metrics=metrics,
        scores=_build_score_table(columns, displayed),
        words=_count_frequent_words(train, displayed),
        curves={
            label: {cohort: cohort_sweep.pr_curve() for cohort, cohort_sweep in by_cohort.items()}
            for label, by_cohort in plotted_sweeps.items()
        },
        agreement=build_agreement_table(annotations),
        remarks=[*remarks, *_describe_shortfalls(thresholds, goal, shared), *dict.fromkeys(collect_warnings(tuned))],
    )


def _require_tuned_threshold(tuning: TuningResult, goal: Goal) -> None:
    if tuning.unmet and (goal.min_recall or goal.min_precision or not tuning.chosen):
        nearest = [f"{label} ({nearest_result})" for label, nearest_result in tuning.unmet.items()]
        raise NotesiftError(
            f"No threshold gives {goal} on the training notes for {format_truncated_list(nearest)}. "
            "Lower --min-recall or --min-precision, or tune the other labels with --labels."
        )
    if not tuning.chosen and not tuning.too_few:
        derived = format_truncated_list(
            [f"{label} follows {' and '.join(sources)}" for label, sources in tuning.policy.derived.items()]
        )
        raise NotesiftError(f"No annotated label has a threshold of its own: {derived}. Annotate those to tune them.")
    if not tuning.chosen:
        raise NotesiftError(
            f"A threshold needs {MIN_CLASS_COUNT} positive and {MIN_CLASS_COUNT} negative training notes, "
            f"and no label has them ({format_truncated_list(tuning.too_few)}). Annotate more notes."
        )


def _predict_cross_validated(notes: Annotations, table: ScoreTable, goal: Goal, shared: bool) -> ScoreTable:
    predicted: list[Collection[str]] = [()] * len(notes)
    for train, test in make_folds(notes):
        policy = choose_thresholds(
            notes.select_rows(train), table.select_rows(train).scores, table.policy, goal, shared
        ).policy
        for row in test:
            predicted[row] = policy.select_labels(table.scores[row])
    return replace(table, predicted=predicted)


def _build_threshold_table(tuned: AlignedScores, train: ScoreColumns, tuning: TuningResult) -> pd.DataFrame:
    before, after = (
        tuned.compute_indicators(table, train.labels).compute_confusion(tuned.annotations.weights)
        for table in tuned.tables
    )
    previous, chosen = (table.policy.thresholds for table in tuned.tables)
    on_train = [train.sweep(label).at(chosen[label]) for label in train.labels]
    table = {
        "label": train.labels,
        "tuned": [label in tuning.chosen for label in train.labels],
        "previous_threshold": [previous[label] for label in train.labels],
        "threshold": [chosen[label] for label in train.labels],
    }
    names = ("precision", "recall", "f1")
    table |= {f"train_{name}": [getattr(counts, name) for counts in on_train] for name in names}
    return pd.DataFrame(table | {name: getattr(after, name) for name in names} | {"previous_f1": before.f1})


def _describe_shortfalls(thresholds: pd.DataFrame, goal: Goal, shared: bool) -> list[str]:
    tuned = thresholds[thresholds.tuned & (not shared)]
    remarks = [
        f"On held-out notes, {name} falls below {minimum * 100:g}% for {format_truncated_list(labels_below)}."
        for name, minimum in (("recall", goal.min_recall), ("precision", goal.min_precision))
        if (labels_below := tuned.label[tuned[name] < minimum].tolist())
    ]
    if goal == Goal() and (degraded_labels := tuned.label[tuned.f1 < tuned.previous_f1].tolist()):
        remarks.append(
            f"On held-out notes, the old threshold had the better F1 for {format_truncated_list(degraded_labels)}."
        )
    return remarks


def _sweep_cohorts(cohorts: dict[str, ScoreColumns], *labels: str) -> dict[str, Sweep]:
    return {cohort: columns.sweep(*labels) for cohort, columns in cohorts.items()}


def _build_sweep_table(sweeps: dict[str, dict[str, Sweep]], chosen: dict[str, float]) -> pd.DataFrame:
    """Both cohorts at the same thresholds: every score above 0 in either, and the chosen one."""
    thresholds = {}
    for label, threshold in chosen.items():
        values = np.concatenate([[threshold], *(sweep.thresholds[::-1] for sweep in sweeps[label].values())])
        values.sort(kind="stable")
        thresholds[label] = values[(np.diff(values, prepend=-1) > 0) & (values > 0)]
    groups = [(label, cohort) for label in chosen for cohort in sweeps[label]]
    sizes = [len(thresholds[label]) for label, _ in groups]
    # Filled in place, and in single precision: a million scores make two million rows.
    metric_columns = {name: np.empty(sum(sizes), np.float32) for name in ("positives", *COUNTS, *RATIOS)}
    for (label, cohort), end, size in zip(groups, accumulate(sizes), sizes, strict=True):
        for name, values in sweeps[label][cohort].at(thresholds[label]).to_columns().items():
            metric_columns[name][end - size : end] = values
    keys = {
        "threshold": np.concatenate([thresholds[label] for label, _ in groups]),
        "chosen": np.concatenate([thresholds[label] == chosen[label] for label, _ in groups]),
    }
    return pd.DataFrame(_build_key_columns(groups, sizes) | keys | metric_columns, copy=False)


def _build_score_table(cohorts: dict[str, ScoreColumns], labels: Sequence[str]) -> pd.DataFrame:
    groups = [(label, cohort) for cohort in cohorts for label in labels]
    gold, scores = zip(*(cohorts[cohort].get_note_scores(label) for label, cohort in groups), strict=True)
    values = {"gold": np.concatenate(gold), "score": np.concatenate(scores)}
    return pd.DataFrame(_build_key_columns(groups, list(map(len, gold))) | values, copy=False)


def _build_key_columns(groups: Sequence[tuple[str, str]], sizes: Sequence[int]) -> dict[str, Any]:
    labels, cohorts = zip(*groups, strict=True)
    return {"label": pd.Categorical(labels).repeat(sizes), "cohort": pd.Categorical(cohorts).repeat(sizes)}


def _count_frequent_words(train: Annotations, labels: Sequence[str]) -> pd.DataFrame:
    """Count the quoted words, except stop words and those of only one patient, which may be names."""
    rows, patients = [], compute_note_groups(train).tolist() if any(note.quotes for note in train.notes) else []
    for label in labels if patients else ():
        stop_words = _load_stop_words()
        quoted = [re.findall(r"[^\W\d_]{2,}", " ".join(note.quotes.get(label, ())).lower()) for note in train.notes]
        word_patient_pairs = {
            (word, patient) for words, patient in zip(quoted, patients, strict=True) for word in words
        }
        patient_counts = Counter(word for word, _ in word_patient_pairs)
        counts = Counter(
            word for words in quoted for word in words if patient_counts[word] > 1 and word not in stop_words
        )
        rows += [(label, word, count) for word, count in counts.most_common(MAX_WORDS)]
    return pd.DataFrame(rows, columns=["label", "word", "count"])


def _load_stop_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset({*ENGLISH_STOP_WORDS, "did", "does", "pt"} - _CLINICAL_WORDS)
