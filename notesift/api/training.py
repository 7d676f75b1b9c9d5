"""Train a model from an annotation file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from notesift.annotations.dataset import Annotations
from notesift.annotations.labels import format_truncated_list, normalize_label
from notesift.annotations.options import AnnotationOptions
from notesift.annotations.reader import read_annotations
from notesift.annotations.runs import override_labels
from notesift.api.scoring import score_model
from notesift.corpora.output import check_output, write_directory_atomically
from notesift.errors import NotesiftError
from notesift.evaluation.evaluate import build_agreement_table, evaluate_scores
from notesift.evaluation.score_tables import ScoreTable
from notesift.evaluation.splits import (
    compute_note_groups,
    describe_grouping,
    has_cohorts,
    select_subsample,
    split_train_validation,
)
from notesift.models.registry import TASKS
from notesift.models.task import TaskSpec
from notesift.nlp.options import PipelineOptions
from notesift.nlp.pipeline import Pipeline
from notesift.training.estimator import CUSTOM_TASK, DEFAULT_METHOD, Estimator, TrainingConfig, get_method_name
from notesift.training.fitting import infer_task, train_model
from notesift.training.loading import is_built_in
from notesift.training.model_directory import InMemoryModel, write_model_directory
from notesift.training.persistence import build_directory_content
from notesift.training.task_files import resolve_task_path


class Training(InMemoryModel):
    """The result of `train`: a `Model`, with its metrics."""

    directory: Path | None
    """The model directory, if `output` was given."""
    notes: int
    """The number of training notes."""
    thresholds: dict[str, float]
    metrics: pd.DataFrame
    """In the format of `evaluate`. Empty if every note is for training only."""
    measured_on: str
    """A description of the notes behind `metrics`."""
    agreement: pd.DataFrame
    """Inter-annotator agreement by label."""
    remarks: list[str]

    def __repr__(self) -> str:
        return f"Training(name={self.name!r}, notes={self.notes}, thresholds={self.thresholds})"


def train(
    task: str | Path | TaskSpec,
    annotations: str | Path | pd.DataFrame,
    output: str | Path | None = None,
    *,
    answers: str | Path | pd.DataFrame | None = None,
    method: str | type[Estimator] = DEFAULT_METHOD,
    encoder: str | Path | None = None,
    all_notes: bool = False,
    rule_features: bool = True,
    concept_weight: bool = True,
    drop_negated: bool = True,
    reading: AnnotationOptions = AnnotationOptions(),
    options: PipelineOptions = PipelineOptions(),
    overwrite: bool = False,
) -> Training:
    """Fit a model, and evaluate it on the validation cohort, or else out of fold.

    Args:
        task: A task file or rule directory, a `TaskSpec`, a registered task's name, `package.module:object`, or any
            other name for your own labels.
        annotations: An annotation file or table, or the output of `label_file`, whose labels the model imitates.
        output: The model directory to write, if any.
        answers: For a label run, human annotations that override its labels. Their validation cohort is held out.
        method: A registered method's name, `package.module:object`, or a subclass of `Estimator`.
        encoder: For the method `encoder`, a directory with `model.onnx` and `tokenizer.json`, instead of a download.
        all_notes: Train on the validation cohort too.
        rule_features: For `linear` and `encoder`, use the matches of the task's rules as features.
        concept_weight: For `similarity`, give more weight to vocabulary concepts.
        drop_negated: For `similarity`, exclude negated and uncertain words.
        reading: How to read `annotations`.
        options: The pipeline options. The model requires the same ones when it is used.
        overwrite: Replace an existing model in `output`.

    Returns:
        A model that `label` and the other functions accept, with its thresholds and metrics.
    """
    resolved_task = resolve_task(task)
    encoder_directory = Path(encoder) if encoder else None
    config = TrainingConfig(
        resolved_task or CUSTOM_TASK,
        get_method_name(method),
        rule_features,
        concept_weight,
        drop_negated,
        encoder_directory,
    )
    directory = None if output is None else Path(output)
    inputs = [annotations, answers, reading.notes, encoder, config.task_spec.source]
    task_name = config.task_spec.name if resolved_task else task
    name = directory.name if directory else f"{task_name}_{config.method.rpartition(':')[2]}"
    if directory:
        if is_built_in(str(directory)):
            raise NotesiftError(f"output {name} is the name of a built-in model. Use another, such as {name}-trained.")
        config.check_serializable()
        check_output(directory, overwrite=overwrite, inputs=inputs, is_directory=True)
    dataset = read_annotations(annotations, reading, [config.task_spec], allow_run=True)
    # A misspelt task name must not be treated as a custom task, which has no rules.
    if not resolved_task and (inferred_task := infer_task(dataset)) != CUSTOM_TASK:
        raise NotesiftError(
            f"There is no task {task!r}, and {dataset.name} has labels of {inferred_task}. "
            f"Use {inferred_task}, or {CUSTOM_TASK} to train without its rules."
        )
    dataset = match_task_labels(dataset, resolved_task)
    remarks = list(dataset.remarks)
    if answers is not None:
        training, validation = _apply_answers(dataset, answers, reading, config.task_spec, all_notes, remarks)
    else:
        training, validation = (dataset, dataset.select_rows([])) if all_notes else _split_cohorts(dataset, remarks)

    pipeline = Pipeline(options)
    trained = train_model(config, training, pipeline)
    remarks += trained.remarks
    positives = dict(zip(training.labels, training.build_matrices()[0].sum(axis=0).astype(int).tolist(), strict=True))
    metadata = {"notes": len(training), "positives": positives, "merge": reading.merge}
    metadata |= {"labelled_by": training.labelled_by} if training.labelled_by else {}
    result = Training(name, *build_directory_content(trained, training.texts, metadata, options))
    if len(validation):
        evaluated, scores = validation, score_model(result, pipeline, validation)
        result.measured_on = f"the {len(validation):,} notes of the validation cohort"
    else:
        rows = [row for row, note in enumerate(training.notes) if not note.training_only]
        evaluated = training.select_rows(rows)
        scores = ScoreTable.from_scores(name, trained.policy, trained.out_of_fold).select_rows(rows)
        result.measured_on = f"{len(rows):,} training notes, out of fold"
        if training.labelled_by:
            result.measured_on += f", as agreement with the labels of {training.labelled_by}"
            remarks.append(
                f"These metrics are agreement with {training.labelled_by}, a model, and do not show that either is "
                "correct. To measure that, evaluate on notes that people annotated."
            )
        remarks.append(
            f"The folds were split {describe_grouping(training)}. The thresholds were selected on the same scores, "
            "which biases the metrics slightly upward: 'notesift compare --method' uses nested cross-validation."
        )
    result.metrics = evaluate_scores(evaluated, scores).metrics if len(evaluated) else pd.DataFrame()
    result.directory, result.notes, result.remarks = directory, len(training), remarks
    result.thresholds, result.agreement = dict(trained.policy.thresholds), build_agreement_table(dataset)
    if directory:
        with write_directory_atomically(directory, overwrite=overwrite, inputs=inputs, private=False) as staging:
            write_model_directory(staging, result.manifest, result.files)
    return result


def resolve_task(task: str | Path | TaskSpec) -> str | TaskSpec | None:
    """Return the name under which `task` is registered, an unregistered `TaskSpec`, or None for an unknown name."""
    task = task if isinstance(task, TaskSpec) else resolve_task_path(task)
    if isinstance(task, TaskSpec):
        return task.name if task.name in TASKS and TASKS.load_object(task.name) == task else task
    return next((name for name in (task, task.lower()) if name in TASKS or name == CUSTOM_TASK), None)


def match_task_labels(annotations: Annotations, task: str | TaskSpec | None) -> Annotations:
    """Rename the labels that differ from those of a task file in case or punctuation, so that its rules apply."""
    if isinstance(task, TaskSpec) and task.source and not task.code_system:
        return _rename_labels(annotations, task)
    return annotations


def _rename_labels(annotations: Annotations, task: TaskSpec) -> Annotations:
    spellings = {normalize_label(label): label for label in task.labels}
    names = {label: spellings.get(normalize_label(label), label) for label in annotations.labels}
    missing = [label for label in task.labels if label not in names.values()]
    if len(missing) == len(task.labels):
        raise NotesiftError(
            f"{annotations.name} has none of the labels of {task.name}: {format_truncated_list(missing)}. "
            f"Its labels are {format_truncated_list(annotations.labels)}. Rename them, or list them under aliases."
        )
    notes = [
        replace(
            note,
            labels=frozenset(names.get(label, label) for label in note.labels),
            unjudged=frozenset(names.get(label, label) for label in note.unjudged),
            passages={names.get(label, label): spans for label, spans in note.passages.items()},
            quotes={names.get(label, label): quotes for label, quotes in note.quotes.items()},
        )
        for note in annotations.notes
    ]
    remarks = [f"These labels have no annotations, and are excluded: {format_truncated_list(missing)}."] * bool(missing)
    return replace(annotations, notes=notes, labels=tuple(names.values()), remarks=(*annotations.remarks, *remarks))


def _apply_answers(
    run: Annotations,
    answers: str | Path | pd.DataFrame,
    reading: AnnotationOptions,
    task: TaskSpec,
    all_notes: bool,
    remarks: list[str],
) -> tuple[Annotations, Annotations]:
    """Return `run` overridden by `answers`, without the patients of their validation cohort; and that cohort."""
    if not run.labelled_by:
        raise NotesiftError(f"--answers overrides the labels of a label run, and {run.name} is not one.")
    human = read_annotations(answers, reading, [task])
    remarks += human.remarks
    human = _rename_labels(human, TaskSpec(task.name, run.labels))
    is_held_out = [note.cohort == "validation" and not note.training_only and not all_notes for note in human.notes]
    validation_rows = [row for row, flag in enumerate(is_held_out) if flag]
    validation = select_subsample(human, validation_rows, remarks) if validation_rows else human.select_rows([])
    training, summary = override_labels(run, human.select_rows(row for row, flag in enumerate(is_held_out) if not flag))
    remarks.append(summary)
    groups = compute_note_groups(replace(training, notes=[*training.notes, *validation.notes]))
    training_rows = np.flatnonzero(~np.isin(groups[: len(training)], groups[len(training) :]))
    if excluded_count := len(training) - len(training_rows):
        remarks.append(
            f"{excluded_count:,} notes share a text or patient with the validation cohort of {human.name}, and are "
            "excluded from training. --all-notes trains on them."
        )
    return training.select_rows(training_rows), validation


def _split_cohorts(annotations: Annotations, remarks: list[str]) -> tuple[Annotations, Annotations]:
    if not has_cohorts(annotations):
        return annotations, annotations.select_rows([])
    split = split_train_validation(annotations)
    if not len(split.train):
        raise NotesiftError(f"{annotations.name} has no note in its training cohort. Train on all with --all-notes.")
    remarks += split.remarks
    training = select_subsample(annotations, split.train.tolist(), [])
    return training, select_subsample(annotations, split.validation.tolist(), remarks)
