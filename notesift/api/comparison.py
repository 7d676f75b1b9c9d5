"""Compare models, methods and other systems' predictions on the same notes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from notesift.annotations.dataset import Annotations
from notesift.annotations.options import AnnotationOptions
from notesift.annotations.predictions import Predictions, read_predictions
from notesift.annotations.reader import read_annotations
from notesift.api.descriptions import collect_settings, describe_result
from notesift.api.labelling import Models, list_model_specs
from notesift.api.scoring import check_code_systems, score_model, score_rows, select_evaluation_rows
from notesift.api.training import match_task_labels, resolve_task
from notesift.corpora.columns import split_option_values
from notesift.corpora.output import check_output, write_directory_atomically
from notesift.errors import NotesiftError
from notesift.evaluation import splits
from notesift.evaluation.categories import apply_code_level, check_code_level
from notesift.evaluation.compare import Comparison, compare_scores
from notesift.evaluation.score_tables import ScoreTable, stack_folds
from notesift.llm.options import LLMOptions
from notesift.metrics import RATIOS
from notesift.models.policy import DEFAULT_THRESHOLD, DecisionPolicy
from notesift.models.task import TaskSpec
from notesift.nlp.options import PipelineOptions
from notesift.nlp.pipeline import Pipeline
from notesift.training.estimator import CUSTOM_TASK, TrainingConfig
from notesift.training.fitting import fit_model
from notesift.training.loading import load_model

FOLDS = 5
_Splits = list[tuple[splits.RowIndices, splits.RowIndices]]


def compare(
    annotations: str | Path | pd.DataFrame,
    models: Models = (),
    output: str | Path | None = None,
    *,
    methods: str | Sequence[str] = (),
    task: str | Path | TaskSpec | None = None,
    predictions: Mapping[str, str | Path] | None = None,
    predictions_threshold: float | None = None,
    metric: str = "f1",
    folds: int | None = None,
    unit: str | None = None,
    code_level: str = "code",
    per_note: bool = False,
    seed: int = 0,
    reading: AnnotationOptions = AnnotationOptions(),
    options: PipelineOptions = PipelineOptions(),
    llm: LLMOptions = LLMOptions(),
    overwrite: bool = False,
) -> Comparison:
    """Compare models on the notes that none was trained or tuned on.

    Args:
        annotations: An annotation file or DataFrame.
        models: One model or several, as for `label`.
        output: A directory for the report and tables.
        methods: Training methods. Each is fitted on the training cohort, or cross-validated if there is none.
        task: The task of `methods`, as for `train`: a name, a task file or a `TaskSpec`. By default it is inferred
            from the labels.
        predictions: Files of other systems' labels or scores, by display name.
        predictions_threshold: The threshold for the scores in `predictions`; 0.5 by default.
        metric: The metric that decides the verdict.
        folds: Cross-validate `methods` in this many folds, even if there is a training cohort.
        unit: Evaluate by `admission`, `patient` or this column instead of by note.
        code_level: `category` truncates annotated and predicted codes to the part before the dot.
        per_note: Include each note's gold label, scores, predictions and evidence.
        seed: The seed of the folds.
        reading: How to read `annotations`.
        options: The pipeline options.
        llm: The server of an `llm:TASK` model.
        overwrite: Replace an existing `output`.

    Returns:
        Each model's metrics, their paired differences, and a verdict.
    """
    models, methods = list_model_specs(models), split_option_values(methods)
    files = {name: Path(path) for name, path in (predictions or {}).items()}
    method_task = None if task is None else _resolve_method_task(task, methods)
    task_specs = [TrainingConfig(method_task).task_spec] if method_task else []
    inputs = [annotations, reading.notes, *models, *files.values(), *(spec.source for spec in task_specs)]
    if metric not in RATIOS:
        raise NotesiftError(f"There is no metric {metric!r} to compare by. Use {', '.join(RATIOS)}.")
    if output:
        check_output(output, overwrite=overwrite, inputs=inputs, is_directory=True)
    loaded = [load_model(model, options, encoding=reading.encoding, llm=llm) for model in models]
    method_names = [f"{method} (method)" if method in [m.name for m in loaded] else method for method in methods]
    _check_names([*(model.name for model in loaded), *method_names, *files])
    notes = read_annotations(annotations, reading, [*task_specs, *(model.task for model in loaded)], allow_run=True)
    notes = match_task_labels(notes, method_task)
    check_code_systems(notes, loaded)
    check_code_level(notes, code_level)
    remarks = list(notes.remarks)
    external_predictions = {
        name: read_predictions(path, name, notes, id_column=reading.id_column, encoding=reading.encoding)
        for name, path in files.items()
    }

    rows = select_evaluation_rows(notes, loaded, unit, remarks)
    fold_indices = _make_splits(notes, folds, seed, unit, remarks) if methods else []
    if methods:
        rows = sorted(set(rows).intersection(np.concatenate([test for _, test in fold_indices]).tolist()))
    if not rows:
        raise NotesiftError(f"{notes.name} has no validation note to measure on. Cross-validate with --folds 5.")
    for name, external in external_predictions.items():
        rows = _select_covered_rows(notes, rows, external, files[name], remarks)

    pipeline = Pipeline(options)
    rows, tables = score_rows(loaded, pipeline, notes, rows, remarks, timed=True)
    test_notes = splits.select_subsample(notes, rows, remarks)
    for name, method in zip(method_names, methods, strict=True):
        table = _compute_fitted_scores(method_task, method, pipeline, notes, fold_indices, rows)
        tables.append(replace(table, name=name))
    tables += [
        _build_score_table(name, external, test_notes, predictions_threshold, remarks)
        for name, external in external_predictions.items()
    ]
    test_notes, tables = apply_code_level(test_notes, tables, code_level, remarks)
    result = compare_scores(test_notes, tables, metric=metric, unit=unit, per_note=per_note, remarks=remarks)
    result = describe_result(result, notes, loaded, reading)
    if output:
        from notesift.evaluation.reports import write_comparison

        with write_directory_atomically(output, overwrite=overwrite, inputs=inputs) as staging_directory:
            settings = collect_settings(reading, options, unit=unit, code_level=code_level, folds=folds, seed=seed)
            settings |= {"task": task_specs[0].name} if task_specs else {}
            write_comparison(result, Path(notes.name).name, staging_directory, settings)
    return result


def _resolve_method_task(task: str | Path | TaskSpec, methods: Sequence[str]) -> str | TaskSpec:
    if not methods:
        raise NotesiftError("--task requires --method. To measure a task file's rules, pass it as --model.")
    if resolved_task := resolve_task(task):
        return resolved_task
    raise NotesiftError(f"--task must be a .toml task file, a built-in task or {CUSTOM_TASK}; got {task!r}.")


def _check_names(names: list[str]) -> None:
    if len(names) < 2:
        raise NotesiftError("Name two or more things to compare, with --model, --method or --predictions.")
    if repeated := [name for name, count in Counter(["note_id", "label", "gold", *names]).items() if count > 1]:
        raise NotesiftError(f"The name {repeated[0]} is taken. Give each model once, or rename its path.")


def _make_splits(notes: Annotations, folds: int | None, seed: int, unit: str | None, remarks: list[str]) -> _Splits:
    """The rows to fit on and to test on, for each fit."""
    if folds is None and splits.has_cohorts(notes):
        split = splits.split_train_validation(notes)
        if not len(split.train):
            raise NotesiftError(f"{notes.name} has no training cohort to fit on. Cross-validate with --folds 5.")
        remarks += [*split.remarks, "Methods were fitted on the training cohort. --folds 5 measures on every note."]
        return [(split.train, split.validation)]
    grouped = notes
    if unit and not any(note.patient for note in notes.notes):
        # An admission's notes are one patient's.
        pairs = zip(notes.notes, notes.get_unit_ids(unit), strict=True)
        grouped = replace(notes, notes=[replace(note, patient=value or None) for note, value in pairs])
    fold_indices = splits.make_folds(grouped, folds or FOLDS, seed)
    remarks.append(
        f"Methods were cross-validated in {len(fold_indices)} folds (seed {seed}), "
        f"{splits.describe_grouping(grouped)}. Each fold's thresholds were chosen inside its training notes."
    )
    return fold_indices


def _compute_fitted_scores(
    task: str | TaskSpec | None,
    method: str,
    pipeline: Pipeline,
    notes: Annotations,
    fold_indices: _Splits,
    rows: list[int],
) -> ScoreTable:
    tables, tested = [], []
    for train, test in fold_indices:
        if test_rows := sorted(set(rows).intersection(test.tolist())):
            model = fit_model(task, method, notes.select_rows(train), pipeline.options)
            tables.append(score_model(model, pipeline, notes.select_rows(test_rows), timed=True))
            tested += test_rows
    return stack_folds(tables).select_rows(np.argsort(tested).tolist())


def _select_covered_rows(
    notes: Annotations, rows: list[int], external: Predictions, path: Path, remarks: list[str]
) -> list[int]:
    """All of `rows`, or all that are in the validation cohort. Any other gap could hide errors."""
    missing = [row for row in rows if notes.notes[row].note_id not in (external.positive_labels or external.scores)]
    if not missing:
        return rows
    validation = [row for row in rows if notes.notes[row].cohort == "validation"]
    if not validation or set(missing).intersection(validation):
        raise NotesiftError(
            f"{path} has no row for {len(missing):,} of the {len(rows):,} notes, such as "
            f"{notes.notes[missing[0]].note_id!r}. Give every note a row, or narrow them with --where."
        )
    remarks.append(f"{path.name} covers the validation cohort but not all notes, so all are measured on that cohort.")
    return validation


def _build_score_table(
    name: str, external: Predictions, notes: Annotations, threshold: float | None, remarks: list[str]
) -> ScoreTable:
    ids = [note.note_id for note in notes.notes]
    policy = DecisionPolicy(dict.fromkeys(external.labels, DEFAULT_THRESHOLD if threshold is None else threshold))
    scores = [external.scores.get(note_id, {}) for note_id in ids]
    remarks.append(f"Whether {name} was trained on these notes could not be checked.")
    if external.positive_labels:
        judged = set(notes.labels).intersection(external.labels)
        if all(note.labels & judged == external.positive_labels[note.note_id] & judged for note in notes.notes):
            remarks.append(f"{name} agrees with the annotations on every note. Check that it is not the gold labels.")
        return ScoreTable(
            name, policy, scores, [external.positive_labels[note_id] for note_id in ids], ranked=bool(external.scores)
        )
    if threshold is None and not all(0 <= value <= 1 for row in scores for value in row.values()):
        raise NotesiftError(
            f"The scores of {name} are not all from 0 to 1. Give its threshold with --predictions-threshold."
        )
    if threshold is not None and threshold < 0:
        raise NotesiftError("--predictions-threshold cannot be below 0. Shift the scores, or give 0/1 labels.")
    remarks.append(f"A score of {name} is positive from {DEFAULT_THRESHOLD if threshold is None else threshold:g}.")
    return ScoreTable.from_scores(name, policy, scores)
