"""Evaluate one model, and tune its thresholds."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd

from notesift.annotations.options import AnnotationOptions
from notesift.annotations.reader import read_annotations
from notesift.api.descriptions import collect_settings, describe_result
from notesift.api.scoring import check_code_systems, score_rows, select_evaluation_rows
from notesift.corpora.output import check_output, write_directory_atomically
from notesift.errors import NotesiftError
from notesift.evaluation.categories import apply_code_level, check_code_level
from notesift.evaluation.evaluate import Evaluation, evaluate_scores
from notesift.evaluation.score_tables import ScoreTable, group_unit_rows, pool_notes, pool_scores
from notesift.evaluation.splits import select_subsample, split_train_validation
from notesift.evaluation.sweep import SweepResult, sweep_scores
from notesift.llm.options import LLMOptions
from notesift.metrics import Goal
from notesift.metrics.thresholds import OPTIMIZABLE
from notesift.models.base import ModelSpec
from notesift.nlp.options import PipelineOptions
from notesift.nlp.pipeline import Pipeline
from notesift.training.loading import is_built_in, load_model
from notesift.training.persistence import look_up_oof_scores, mask_seen_texts, save_tuned_model


def evaluate(
    annotations: str | Path | pd.DataFrame,
    model: ModelSpec,
    output: str | Path | None = None,
    *,
    unit: str | None = None,
    by: str | None = None,
    code_level: str = "code",
    per_note: bool = False,
    reading: AnnotationOptions = AnnotationOptions(),
    options: PipelineOptions = PipelineOptions(),
    llm: LLMOptions = LLMOptions(),
    overwrite: bool = False,
) -> Evaluation:
    """Evaluate a model on the annotated notes that it was not trained or tuned on.

    Args:
        annotations: An annotation file or DataFrame.
        model: A model, as for `label`.
        output: A directory for the report and tables.
        unit: Evaluate by `admission`, `patient` or this column instead of by note.
        by: Also evaluate each value of this column.
        code_level: `category` truncates annotated and predicted codes to the part before the dot.
        per_note: Include each note's gold label, score, prediction and evidence.
        reading: How to read `annotations`.
        options: The pipeline options.
        llm: The server of an `llm:TASK` model.
        overwrite: Replace an existing `output`.

    Returns:
        The metrics by label, with 95% intervals.
    """
    inputs = [annotations, reading.notes, model]
    if output:
        check_output(output, overwrite=overwrite, inputs=inputs, is_directory=True)
    loaded = load_model(model, options, encoding=reading.encoding, llm=llm)
    notes = read_annotations(annotations, reading, [loaded.task], allow_run=True)
    check_code_systems(notes, [loaded])
    check_code_level(notes, code_level)
    remarks = list(notes.remarks)
    rows = select_evaluation_rows(notes, [loaded], unit, remarks)
    rows, [table] = score_rows([loaded], Pipeline(options), notes, rows, remarks)
    notes = select_subsample(notes, rows, remarks)
    notes, [table] = apply_code_level(notes, [table], code_level, remarks)
    result = evaluate_scores(notes, table, unit=unit, by=by, per_note=per_note, remarks=remarks)
    result = describe_result(result, notes, [loaded], reading)
    if output:
        from notesift.evaluation.reports import write_evaluation

        with write_directory_atomically(output, overwrite=overwrite, inputs=inputs) as staging_directory:
            settings = collect_settings(reading, options, unit=unit, by=by, code_level=code_level)
            write_evaluation(result, Path(notes.name).name, staging_directory, settings)
    return result


def sweep(
    annotations: str | Path | pd.DataFrame,
    model: ModelSpec,
    output: str | Path | None = None,
    *,
    optimize: str = "f1",
    min_recall: float = 0,
    min_precision: float = 0,
    shared: bool = False,
    unit: str | None = None,
    seed: int = 0,
    reading: AnnotationOptions = AnnotationOptions(),
    options: PipelineOptions = PipelineOptions(),
    llm: LLMOptions = LLMOptions(),
    overwrite: bool = False,
) -> SweepResult:
    """Choose thresholds on the training notes, and report metrics on the held-out notes.

    Args:
        annotations: An annotation file or DataFrame.
        model: A model, as for `label`.
        output: A directory for the tuned model and its report.
        optimize: The metric to maximise.
        min_recall: The minimum recall on the training notes, in [0, 1].
        min_precision: The minimum precision on the training notes, in [0, 1].
        shared: Choose one threshold for all labels.
        unit: Evaluate by `admission`, `patient` or this column instead of by note.
        seed: The seed of the split, where the annotations have no cohort column.
        reading: How to read `annotations`.
        options: The pipeline options.
        llm: The server of an `llm:TASK` model.
        overwrite: Replace an existing `output`.

    Returns:
        The chosen thresholds, and the metrics at every threshold.
    """
    if optimize not in OPTIMIZABLE:
        raise NotesiftError(f"There is no metric {optimize!r} to optimize. Use {', '.join(OPTIMIZABLE)}.")
    for name, minimum in (("min_recall", min_recall), ("min_precision", min_precision)):
        if not 0 <= minimum <= 1:
            raise NotesiftError(f"{name} must be in [0, 1]; got {minimum:g}.")
    goal, inputs = Goal(optimize, min_recall, min_precision), [annotations, reading.notes, model]
    if output and is_built_in(str(Path(output))):
        raise NotesiftError(f"--model {output} would mean the built-in model. Choose another name: {output}-tuned.")
    if output:
        check_output(output, overwrite=overwrite, inputs=inputs, is_directory=True)
    loaded = load_model(model, options, encoding=reading.encoding, llm=llm)
    notes = read_annotations(annotations, reading, [loaded.task])
    check_code_systems(notes, [loaded])
    remarks = list(notes.remarks)

    # Scores on training notes are optimistic, so those notes use their stored out-of-fold scores.
    scores = {row: oof for row, oof in enumerate(look_up_oof_scores(loaded, notes.texts)) if oof is not None}
    if scores:
        remarks.append(f"{loaded.name} was fitted on {len(scores):,} of the notes, so their scores are out of fold.")
    unseen_rows = [row for row in range(len(notes)) if row not in scores]
    scored_rows, [table] = score_rows([loaded], Pipeline(options), notes, unseen_rows, remarks)
    scores.update(zip(scored_rows, table.scores, strict=True))
    if len(scores) < len(notes):
        notes = select_subsample(notes, sorted(scores), remarks)
    table = ScoreTable.from_scores(loaded.name, loaded.task.policy, [scores[row] for row in sorted(scores)])
    texts, is_seen = notes.texts, mask_seen_texts(loaded, notes.texts)

    row_groups = group_unit_rows(notes, unit, remarks) if unit else [[row] for row in range(len(notes))]
    if unit:
        notes, table = pool_notes(notes, row_groups), pool_scores(table, row_groups)
        is_seen = [any(is_seen[row] for row in rows) for rows in row_groups]
    split = split_train_validation(notes, seed, is_seen)
    if excluded_count := sum(
        flag and note.cohort == "validation" for flag, note in zip(is_seen, notes.notes, strict=True)
    ):
        remarks.append(
            f"{excluded_count:,} of the validation cohort are left out: {loaded.name} was trained or tuned on them."
        )
    result = sweep_scores(notes, table, split, goal, shared=shared, remarks=remarks)
    result = describe_result(result, notes, [loaded], reading)
    if output:
        from notesift.evaluation.reports import write_sweep

        tuned_on = [
            texts[row]
            for unit_index in split.train
            if not notes.notes[unit_index].training_only
            for row in row_groups[unit_index]
        ]
        with write_directory_atomically(output, overwrite=overwrite, inputs=inputs, private=False) as staging_directory:
            metadata = {**asdict(goal), "shared": shared, "unit": unit}
            save_tuned_model(
                model, result.policy.thresholds, tuned_on, staging_directory, metadata, options, reading.encoding, llm
            )
            settings = collect_settings(reading, options, shared=shared, unit=unit, seed=seed)
            write_sweep(result, Path(notes.name).name, staging_directory, settings)
    return result
