"""Threshold selection from out-of-sample scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from notesift.annotations.dataset import Annotations, build_label_matrix
from notesift.annotations.labels import format_truncated_list
from notesift.evaluation.score_tables import Scores, map_label_names, rename_scores
from notesift.metrics import Goal, Sweep, sweep
from notesift.metrics.confusion import FloatArray
from notesift.metrics.multilabel import SparseColumn, extract_sparse_column
from notesift.models.policy import DecisionPolicy

MIN_CLASS_COUNT = 5


@dataclass
class TuningResult:
    policy: DecisionPolicy
    chosen: dict[str, float] = field(default_factory=dict)
    """By the annotations' name for the label."""
    too_few: list[str] = field(default_factory=list)
    unmet: dict[str, str] = field(default_factory=dict)
    """For a label on which no threshold meets the goal, the nearest result."""

    @property
    def remarks(self) -> list[str]:
        reasons = {
            f"with fewer than {MIN_CLASS_COUNT} positive or negative notes to choose on": self.too_few,
            "since none meets the goal": [f"{label} ({nearest})" for label, nearest in self.unmet.items()],
        }
        return [
            f"These keep their thresholds, {reason}: {format_truncated_list(labels)}."
            for reason, labels in reasons.items()
            if labels
        ]


class ScoreColumns:
    """Each label's gold, scores and weights, under the annotations' names, stored sparsely."""

    def __init__(self, annotations: Annotations, scores: Sequence[Scores], policy: DecisionPolicy) -> None:
        self.names = map_label_names(annotations, policy.thresholds)
        scored = set(self.names.values())
        self.labels = [label for label in annotations.labels if label in scored]
        if policy.constraints.comparable_scores:
            # An outranked label is negative at any threshold.
            scores = list(map(policy.drop_outranked, scores))
        if policy.fall_back_to_best:
            # A note's best label is positive at any threshold.
            max_score = max([1.0, *(max(row.values()) for row in scores if row)])
            scores = [
                {**row, best: max_score} if row and row[best := max(row, key=row.__getitem__)] > 0 else row
                for row in scores
            ]
        matrices = (
            *annotations.build_matrices(self.labels),
            build_label_matrix(rename_scores(scores, self.names), self.labels),
        )
        self.columns: dict[str, SparseColumn] = {
            label: extract_sparse_column(*matrices, index) for index, label in enumerate(self.labels)
        }
        self._weights = annotations.weights
        self._total = self._weights.sum()
        self.sweep = cache(self._sweep_labels)

    def _sweep_labels(self, *labels: str) -> Sweep:
        """One label's sweep, or several labels' pooled."""
        columns = [self.columns[label] for label in labels]
        return sweep(
            np.concatenate([column.gold for column in columns]),
            np.concatenate([column.scores for column in columns]),
            np.concatenate([column.compute_weights(self._weights, self._total) for column in columns]),
        )

    def get_note_scores(self, label: str) -> tuple[FloatArray, FloatArray]:
        """The gold and the score of each note on which the label was judged."""
        column = self.columns[label]
        gold, scores = np.zeros((2, len(self._weights)))
        gold[column.rows], scores[column.rows] = column.gold[:-1], column.scores[:-1]
        return gold[~np.isnan(gold)], scores[~np.isnan(gold)]

    def has_both_classes(self, *labels: str) -> bool:
        gold = np.concatenate([self.columns[label].gold for label in labels])
        positives = np.sum(gold == 1)
        negatives = len(labels) * len(self._weights) - positives - np.isnan(gold).sum()
        return bool(min(positives, negatives) >= MIN_CLASS_COUNT)


def choose_thresholds(
    annotations: Annotations,
    scores: Sequence[Scores],
    policy: DecisionPolicy,
    goal: Goal = Goal(),
    shared: bool = False,
) -> TuningResult:
    """A threshold for each label, or with `shared` one for all, by their pooled counts.

    Notes for training only are a biased sample, and count only where there are no others.
    """
    sampled_rows = [row for row, note in enumerate(annotations.notes) if not note.training_only] or range(
        len(annotations)
    )
    return choose_column_thresholds(
        ScoreColumns(annotations.select_rows(sampled_rows), [scores[row] for row in sampled_rows], policy),
        policy,
        goal,
        shared,
    )


def choose_column_thresholds(columns: ScoreColumns, policy: DecisionPolicy, goal: Goal, shared: bool) -> TuningResult:
    current = {name: policy.thresholds[label] for label, name in columns.names.items()}
    tuning = TuningResult(policy)
    for labels in [columns.labels] if shared and columns.labels else [[label] for label in columns.labels]:
        if not columns.has_both_classes(*labels):
            tuning.too_few += labels
            continue
        threshold_sweep = columns.sweep(*labels)
        if choice := threshold_sweep.choose(goal, prefer=current[labels[0]]):
            tuning.chosen |= dict.fromkeys(labels, choice.threshold)
        else:
            tuning.unmet["all labels" if shared else labels[0]] = _describe_nearest_result(threshold_sweep, goal)
    chosen = {label: tuning.chosen[name] for label, name in columns.names.items() if name in tuning.chosen}
    tuning.policy = replace(policy, thresholds={**policy.thresholds, **chosen})
    return tuning


def _describe_nearest_result(threshold_sweep: Sweep, goal: Goal) -> str:
    if best_precision := threshold_sweep.choose(Goal("precision", min_recall=goal.min_recall)):
        return f"precision reaches {best_precision.confusion.precision:.1%}"
    best_recall = threshold_sweep.choose(Goal("recall"))
    return f"recall reaches {best_recall.confusion.recall if best_recall else 0:.1%}"
