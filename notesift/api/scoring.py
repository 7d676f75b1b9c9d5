"""Score annotated notes, and exclude those that a model was trained or tuned on."""

import time
from collections.abc import Sequence
from dataclasses import replace

from notesift.annotations.dataset import Annotations
from notesift.corpora.notes import Note
from notesift.errors import NotesiftError
from notesift.evaluation.score_tables import ScoreTable
from notesift.llm.model import describe_usage, find_llm
from notesift.models.base import Model, Prediction, restore_offsets
from notesift.nlp.pipeline import Pipeline
from notesift.serving.jobs import iter_chunks
from notesift.training.persistence import mask_seen_texts


def score_model(model: Model, pipeline: Pipeline, annotations: Annotations, *, timed: bool = False) -> ScoreTable:
    """Score every note, or raise if one fails. With `timed`, also measure the time of parsing and predicting."""
    table, errors = _score_notes(model, pipeline, annotations, timed)
    if errors:
        raise NotesiftError(_describe_failures(model, annotations, errors))
    return table


def score_rows(
    models: Sequence[Model],
    pipeline: Pipeline,
    annotations: Annotations,
    rows: Sequence[int],
    remarks: list[str],
    *,
    timed: bool = False,
) -> tuple[list[int], list[ScoreTable]]:
    """Return those of `rows` on which no model failed, and each model's scores on them."""
    notes, tables, failed_indices = annotations.select_rows(rows), [], set[int]()
    for model in models:
        table, errors = _score_notes(model, pipeline, notes, timed)
        tables.append(table)
        failed_indices |= errors.keys()
        if errors and len(failed_indices) == len(rows):
            raise NotesiftError(f"No note is left to measure on. {_describe_failures(model, notes, errors)}")
        if errors:
            remarks.append(f"{_describe_failures(model, notes, errors)} They are excluded, which may bias the metrics.")
        if (llm := find_llm(model)) and rows:
            remarks.append(f"{model.name}: {describe_usage(llm.pop_usage())}")
    indices = [index for index in range(len(rows)) if index not in failed_indices]
    return [rows[index] for index in indices], [table.select_rows(indices) for table in tables]


def _score_notes(
    model: Model, pipeline: Pipeline, annotations: Annotations, timed: bool
) -> tuple[ScoreTable, dict[int, str]]:
    """Return the scores, and the error of each failed row."""
    chunks = [[note.text for note in chunk] for chunk in iter_chunks(Note("", text) for text in annotations.texts)]
    llm = find_llm(model)
    if timed and not llm:
        # Warm up, so that the first model's time excludes loading and filling the tokenizer's cache.
        model.predict(pipeline.parse_texts(["No cough."]))
        for texts in chunks[:8]:
            _ = pipeline.parse_texts(texts).segmentation
    # An LLM's time is spent in its server, and is unknown if a cache may hold the replies.
    read_clock, timed = time.monotonic if llm else time.process_time, timed and not (llm and llm.options.cache)
    start = read_clock()
    predictions: list[Prediction] = [
        prediction
        for batch in map(pipeline.parse_texts, chunks)
        for prediction in restore_offsets(model.predict(batch), batch)
    ]
    seconds = read_clock() - start
    table = replace(
        ScoreTable.from_scores(model.name, model.task.policy, [prediction.scores for prediction in predictions]),
        evidence=[prediction.evidence for prediction in predictions],
        notes_per_second=len(predictions) / seconds if timed and seconds else float("nan"),
    )
    return table, {row: prediction.error for row, prediction in enumerate(predictions) if prediction.error}


def _describe_failures(model: Model, annotations: Annotations, errors: dict[int, str]) -> str:
    row, error = next(iter(errors.items()))
    return (
        f"{model.name} failed on {len(errors):,} of {len(annotations):,} notes, such as "
        f"{annotations.notes[row].note_id!r}: {error}"
    )


def check_code_systems(annotations: Annotations, models: Sequence[Model]) -> None:
    """Raise if a model's codes are of another system, in which the same characters can mean another condition."""
    for model in models:
        system, expected = model.task.code_system, annotations.code_system
        if system and expected and system.name != expected.name:
            raise NotesiftError(
                f"{model.name} gives {system.name} codes, but {annotations.name} has {expected.name} codes. "
                f"Use a model for {expected.name}."
            )


def select_evaluation_rows(
    annotations: Annotations, models: Sequence[Model], unit: str | None, remarks: list[str]
) -> list[int]:
    """Return the held-out rows: randomly sampled, and not trained or tuned on by any of the models."""
    notes = annotations.notes
    rows = [row for row, note in enumerate(notes) if not note.training_only]
    if not rows:
        raise NotesiftError(
            f"Every note of {annotations.name} is for training only. Review a random sample to measure on."
        )
    if training_only_count := len(notes) - len(rows):
        remarks.append(
            f"{training_only_count:,} notes were picked by hand or by score, and are excluded from the metrics."
        )
    units = annotations.get_unit_ids(unit) if unit else [""] * len(notes)
    for model in models:
        is_seen = mask_seen_texts(model, annotations.texts)
        seen_units = {name for name, flag in zip(units, is_seen, strict=True) if flag and name}
        unseen_rows = [row for row in rows if not is_seen[row] and units[row] not in seen_units]
        if not unseen_rows:
            raise NotesiftError(
                f"{model.name} was trained or tuned on every note of {annotations.name} that could be measured. "
                "Annotate other notes, or cross-validate its method with: notesift compare --method."
            )
        if excluded_count := len(rows) - len(unseen_rows):
            unit_clause = f", or share their {unit} with such a note" if seen_units else ""
            remarks.append(
                f"{excluded_count:,} notes are left out: {model.name} was trained or tuned on them{unit_clause}."
            )
        patients = {note.patient for note, flag in zip(notes, is_seen, strict=True) if flag} - {None}
        if shared_patients := patients & {notes[row].patient for row in unseen_rows}:
            remarks.append(f"{len(shared_patients):,} patients have other notes seen by {model.name}: a possible leak.")
        elif any(is_seen) and not patients:
            leakage_remark = (
                "Patients are not known (--notes adds them), so a model may have seen other notes of theirs."
            )
            remarks += [] if leakage_remark in remarks else [leakage_remark]
        rows = unseen_rows
    return rows
