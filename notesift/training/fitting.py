"""Fit any estimator, and select its thresholds on out-of-fold scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from notesift.annotations.cleaning import clean_annotations
from notesift.annotations.dataset import AnnotatedNote, Annotations
from notesift.annotations.labels import format_truncated_list
from notesift.corpora.batching import iter_batches
from notesift.errors import NotesiftError
from notesift.evaluation.splits import Fold, make_folds
from notesift.evaluation.thresholds import MIN_CLASS_COUNT, choose_thresholds
from notesift.models.base import Model
from notesift.models.policy import DEFAULT_THRESHOLD, DecisionPolicy
from notesift.models.registry import TASKS
from notesift.models.task import TaskSpec
from notesift.nlp.options import PipelineOptions
from notesift.nlp.pipeline import Pipeline
from notesift.training.estimator import CUSTOM_TASK, Estimator, Files, TrainingConfig
from notesift.training.methods import LinearEstimator
from notesift.training.model_directory import check_file_names
from notesift.training.task_files import copy_rule_files
from notesift.training.thresholds import select_thresholds
from notesift.training.trained_model import FittedModel, predict_rules, predict_validated

_LARGE_NOTE_COUNT, _LARGE_DATASET_FOLD_COUNT = 5_000, 3
_ENRICHED_MATCH_FRACTION = 0.8


@dataclass(frozen=True)
class TrainingResult:
    config: TrainingConfig
    policy: DecisionPolicy
    files: Files
    out_of_fold: Sequence[Mapping[str, float]]
    """Each note's scores from a model that was fitted without it."""
    remarks: Sequence[str]

    def build_model(self, name: str) -> Model:
        return FittedModel(name, self.config, self.policy, self.files)


def fit_model(
    task: str | TaskSpec | None, method: str, annotations: Annotations, options: PipelineOptions = PipelineOptions()
) -> Model:
    """Return a model fitted on all of `annotations`. If `task` is None, it is inferred from the labels."""
    config = TrainingConfig(task or infer_task(annotations), method)
    return train_model(config, annotations, Pipeline(options)).build_model(method)


def infer_task(annotations: Annotations) -> str:
    """Return the first registered task that has one of the annotations' labels, or a code system for their codes."""
    for name in TASKS.list_names():
        task = TASKS.load_object(name)
        has_labels = not annotations.code_system and not set(task.policy.labels).isdisjoint(annotations.labels)
        if has_labels or (task.code_system and task.code_system == annotations.code_system):
            return name
    return CUSTOM_TASK


def train_model(
    config: TrainingConfig,
    annotations: Annotations,
    pipeline: Pipeline | None = None,
    min_class_count: int = MIN_CLASS_COUNT,
) -> TrainingResult:
    """Cross-validate, select thresholds, and fit on all notes.

    A label with fewer than `min_class_count` positive or negative notes is excluded, unless the labels are codes.
    """
    remarks: list[str] = []
    labels = _select_labels(config, annotations, min_class_count, remarks)
    default_policy = _build_policy(config, annotations, labels, remarks)
    task = config.task_spec.replace_policy(default_policy)
    estimator = config.estimator_class(task, config)
    rule_model = task.rules() if task.rules and config.uses_rules else None
    reads_rules = task.rules and (config.uses_rules or task.postprocess)
    rule_files = copy_rule_files(task.source) if task.source and reads_rules else {}
    examples = [] if task.code_system else build_example_notes(task)
    training = replace(annotations, notes=[*annotations.notes, *examples])
    batches = map((pipeline or Pipeline()).parse_texts, iter_batches(training.texts))
    parts, matched_count = [], 0
    for batch in batches:
        rule_predictions = predict_rules(rule_model, batch)
        matched_count += sum(bool(prediction.scores) for prediction in rule_predictions)
        parts.append(estimator.extract_features(batch, rule_predictions))
    features = estimator.concatenate_features(parts)
    remarks += _describe_enrichment(annotations, 0 if task.code_system else matched_count / len(training))
    training = clean_annotations(training)  # The features index the clean texts.

    fold_count = _LARGE_DATASET_FOLD_COUNT if len(annotations) >= _LARGE_NOTE_COUNT else estimator.fold_count
    example_rows = np.arange(len(annotations), len(training))
    folds = [(np.append(train, example_rows), test) for train, test in make_folds(annotations, fold_count)]
    if isinstance(estimator, LinearEstimator):
        # The problems are small, so BLAS threads mostly wait for each other, and their count would change the sums.
        with threadpool_limits(1):
            files, scores = estimator.fit_folds(features, training, folds)
    else:
        scores = _cross_validate(estimator, features, training, folds)
        files = estimator.fit(features, training)
    scores = scores[: len(annotations)]
    if task.code_system:
        tuning = choose_thresholds(annotations, scores, default_policy, shared=True)
        # The out-of-fold scores include codes that only the rules give.
        policy, remarks = tuning.policy.add_labels(chain.from_iterable(scores)), remarks + tuning.remarks
    else:
        policy = select_thresholds(annotations, scores, default_policy, remarks)
    return TrainingResult(config, policy, files | rule_files, scores, remarks)


def _describe_enrichment(annotations: Annotations, matched_fraction: float) -> list[str]:
    if len({note.weight for note in annotations.notes if not note.training_only}) > 1:
        return ["The notes are an enriched sample. Metrics and thresholds are weighted back to the whole run."]
    if matched_fraction >= _ENRICHED_MATCH_FRACTION:
        return [
            f"The rules match {matched_fraction:.0%} of the notes, so they appear to be an enriched sample. "
            "Precision and F1 will be lower where the labels are rarer."
        ]
    return []


def build_example_notes(task: TaskSpec) -> list[AnnotatedNote]:
    """Return the examples and counterexamples of the task's labels, each judged for its own label only."""
    return [
        AnnotatedNote("example", text, frozenset([label] * is_positive), frozenset(task.labels) - {label})
        for is_positive, texts in ((True, task.examples), (False, task.counterexamples))
        for label in task.labels
        for text in texts.get(label, ())
    ]


def _cross_validate(
    estimator: Estimator, features: Any, annotations: Annotations, folds: Sequence[Fold]
) -> list[Mapping[str, float]]:
    scores: list[Mapping[str, float]] = [{}] * len(annotations)
    for train_rows, test_rows in folds:
        files = estimator.fit(features[train_rows], annotations.select_rows(train_rows))
        check_file_names(files, estimator.config.method)
        estimator.load(files)
        predictions = predict_validated(estimator, features[test_rows], len(test_rows))
        for row, prediction in zip(test_rows.tolist(), predictions, strict=True):
            scores[row] = prediction.scores
    return scores


def _select_labels(
    config: TrainingConfig, annotations: Annotations, min_class_count: int, remarks: list[str]
) -> list[str]:
    task = config.task_spec
    codes = task.code_system
    if codes and codes != annotations.code_system and not all(map(codes.is_valid, annotations.labels)):
        raise NotesiftError(
            f"The labels of {annotations.name} are not {codes.name} codes: "
            f"{format_truncated_list(annotations.labels, 4)}. "
            f"Name the column of codes with --label-column, or use: notesift train {CUSTOM_TASK}."
        )
    if annotations.unread_columns:
        annotations.check_label_columns((task.rules().task if task.rules else task).policy.labels)
    positive_counts, unjudged_counts = (
        cells.sum(axis=0).astype(int).tolist() for cells in annotations.build_matrices()
    )
    rare_labels = {}
    for label, positives, unjudged in zip(annotations.labels, positive_counts, unjudged_counts, strict=True):
        if min(positives, negatives := len(annotations) - positives - unjudged) < min_class_count:
            rare_labels[label] = f"{label} ({positives} positive, {negatives} negative)"
    requirement = f"{min_class_count} positive and {min_class_count} negative notes"
    summary = format_truncated_list(list(rare_labels.values()))
    if len(rare_labels) == len(annotations.labels):
        raise NotesiftError(
            f"No label of {annotations.name} has the {requirement} that training requires: {summary}. "
            "Annotate more notes."
        )
    labels = [label for label in annotations.labels if task.code_system or label not in rare_labels]
    if len(labels) < len(annotations.labels):
        remarks.append(f"These labels are excluded from the model, as a label requires {requirement}: {summary}.")
    return config.estimator_class.select_trainable_labels(annotations, labels, remarks)


def _build_policy(
    config: TrainingConfig, annotations: Annotations, labels: list[str], remarks: list[str]
) -> DecisionPolicy:
    """Return the task's policy restricted to `labels`, with default thresholds."""
    task = config.task_spec
    for label, sources in task.policy.derived.items():
        if label not in labels and len(missing := set(sources) - set(labels)) == 1:
            remarks.append(f"The model gives no {label}, which is {' or '.join(sources)}, as it has no {min(missing)}.")
    derived = {label: sources for label, sources in task.policy.derived.items() if set(sources) <= set(labels)}
    exclusive = task.constraints.exclusive
    if conflict_count := sum(len(note.labels.intersection(exclusive)) > 1 for note in annotations.notes):
        remarks.append(
            f"{conflict_count:,} notes are annotated with more than one of {', '.join(exclusive)}, and a {task.name} "
            f"model predicts at most one. To allow several, use: notesift train {CUSTOM_TASK}."
        )
    is_always_coded = task.code_system is not None and all(note.labels for note in annotations.notes)
    thresholds = {label: DEFAULT_THRESHOLD for label in labels if label not in derived}
    return DecisionPolicy(thresholds, derived, is_always_coded or task.fall_back_to_best, config.constraints)
