"""Select a trained model's thresholds on its out-of-fold scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from notesift.annotations.dataset import Annotations
from notesift.annotations.labels import format_truncated_list
from notesift.evaluation.thresholds import ScoreColumns, choose_thresholds
from notesift.metrics import Confusion
from notesift.models.policy import DEFAULT_THRESHOLD, DecisionPolicy
from notesift.training.logistic import select_f1_threshold

_MIN_LIFT = 1.1
"""The threshold of an uninformative label, as a multiple of its prevalence."""


def select_thresholds(
    annotations: Annotations, scores: Sequence[Mapping[str, float]], policy: DecisionPolicy, remarks: list[str]
) -> DecisionPolicy:
    """Select a threshold for each label. Notes for training only count only where there are no others."""
    if not policy.constraints.comparable_scores:
        tuning = choose_thresholds(annotations, scores, policy)
        remarks += tuning.remarks
        policy = tuning.policy
    rows = [row for row, note in enumerate(annotations.notes) if not note.training_only] or range(len(annotations))
    annotations, thresholds, uninformative = annotations.select_rows(rows), dict(policy.thresholds), []
    columns = ScoreColumns(annotations, [scores[row] for row in rows], replace(policy, fall_back_to_best=False))
    for label in policy.thresholds:
        gold, label_scores = columns.get_note_scores(label)
        if not 0 < gold.sum() < len(gold):
            continue
        if policy.constraints.comparable_scores:
            weights = annotations.weights[~np.isnan(annotations.get_gold(label))]
            threshold = select_f1_threshold(gold, label_scores, weights)
            counts = columns.sweep(label).at([threshold, DEFAULT_THRESHOLD])
            if threshold > DEFAULT_THRESHOLD and counts.f1[0] <= counts.f1[1]:
                threshold = DEFAULT_THRESHOLD  # Calibrated scores need no more.
            elif counts.specificity[0] < 0.5 and not _beats_all_positive(counts):
                # An uninformative model's F1 is highest when it labels every note, which is of no use.
                threshold = min(_MIN_LIFT * np.average(gold, weights=weights), DEFAULT_THRESHOLD)
            thresholds[label] = float(f"{threshold:.2g}")
        if not _beats_all_positive(columns.sweep(label).at([thresholds[label]])):
            uninformative.append(label)
    if uninformative:
        remarks.append(
            f"Do not rely on {format_truncated_list(uninformative)}: the out-of-fold F1 is no higher than that of "
            "labelling every note positive. Annotate more notes, and quote their passages."
        )
    return replace(policy, thresholds=thresholds)


def _beats_all_positive(counts: Confusion) -> bool:
    """Whether the F1 of the first of `counts` exceeds that of labelling every note positive."""
    return bool(counts.f1[0] > Confusion(tp=counts.tp + counts.fn, tn=0, fp=counts.fp + counts.tn, fn=0).f1[0])
