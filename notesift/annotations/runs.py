"""Read the output of `notesift label` as model-labelled annotations, and override those with human answers."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Literal

import orjson
import pandas as pd

from notesift.annotations.dataset import DRAW_PROBABILITY, STRATUM, AnnotatedNote, Annotations
from notesift.annotations.labels import format_truncated_list, normalize_label
from notesift.annotations.options import AnnotationOptions
from notesift.annotations.tasks import get_task_index
from notesift.corpora.cells import normalize_id
from notesift.corpora.columns import find_column, get_candidate_names
from notesift.corpora.labels import open_labels
from notesift.corpora.notes import ADMISSION_COLUMNS, PATIENT_COLUMNS, Note, NoteOptions
from notesift.corpora.run_notes import RunNotes, open_note_rows
from notesift.corpora.run_record import read_record
from notesift.corpora.schema import Row
from notesift.errors import NotesiftError
from notesift.llm.options import NAME_SUFFIX, UNVERIFIED


def read_run(run: str | Path | pd.DataFrame, options: AnnotationOptions) -> Annotations:
    """Return one model's labels as annotations, with its evidence as quotes. Failed notes are excluded.

    The texts come from `options.notes`, or else from the input that the run's record names.
    """
    name = "The table" if isinstance(run, pd.DataFrame) else str(run)
    if options.where:
        raise NotesiftError(f"{name} is a label run, which --where cannot filter. Pass --where to notesift label.")
    with open_labels(run, encoding=options.encoding) as stream:
        all_rows = list(stream.rows)
    rows = {normalize_id(str(row["note_id"])): row for row in all_rows}
    if len(rows) < len(all_rows):
        raise NotesiftError(f"{name} has several rows with one id. Label the notes with a unique --id-column.")
    labelled_rows = [row for row in all_rows if not row.get("error")]
    if not labelled_rows:
        raise NotesiftError(f"{name} has no labelled note.")
    model = _select_model(list(labelled_rows[0]["labels"]), name)
    metadata = stream.models.get(model, {})
    observed_labels = sorted(set(chain.from_iterable(row["scores"][model] for row in labelled_rows)))
    labels = list(metadata.get("thresholds") or metadata["labels"]) if "labels" in metadata else observed_labels
    if options.labels:
        labels = [label for label in labels if normalize_label(label) in map(normalize_label, options.labels)]
    if not labels:
        raise NotesiftError(f"{name} has none of the requested labels.")

    notes = [
        _build_note(row, model, labels, note, columns, options.patient_column)
        for note, columns in _read_input_notes(run, rows.keys(), options)
        if not (row := rows[normalize_id(note.note_id)]).get("error") and note.text.strip()
    ]
    remarks = [f"{len(all_rows) - len(labelled_rows):,} notes failed in {name}, and are excluded."] * (
        len(labelled_rows) < len(all_rows)
    )
    if unverified_count := sum(len(note.unjudged) for note in notes):
        remarks.append(f"{unverified_count:,} positives of {model} have no quote from the note, and count neither way.")
    if not (notes := [note for note in notes if len(note.unjudged) < len(labels)]):
        raise NotesiftError(f"{name} has no note with both a text and a verified label.")
    code_system = None if "labels" in metadata else get_task_index().detect_code_system(labels)
    # A run of a large label set lists only the labels that occur, so any other label is negative, not unjudged.
    is_exhaustive = (code_system or "default_threshold" in metadata) and not options.labels
    form: Literal["lists", "columns"] = "lists" if is_exhaustive else "columns"
    return Annotations(notes, tuple(labels), form, code_system, name, remarks=tuple(remarks), labelled_by=model)


def _select_model(models: list[str], run_name: str) -> str:
    candidates = [model for model in models if model.endswith(NAME_SUFFIX)] or models
    if len(candidates) > 1:
        raise NotesiftError(
            f"{run_name} holds the labels of {format_truncated_list(models)}. Use a run of one model, or of one LLM."
        )
    return candidates[0]


def _read_input_notes(
    run: str | Path | pd.DataFrame, run_ids: Collection[str], options: AnnotationOptions
) -> list[tuple[Note, dict[str, str]]]:
    """Return the run's notes with their other columns, verified against the run's digest."""
    record = read_record(run)
    source = Path(options.notes or record.input or "-")
    if not (source.is_file() or source.is_dir()):
        raise NotesiftError(f"{record.output_name} is a label run, which has no texts. Give its input with --notes.")
    note_options = NoteOptions(options.text_column, options.id_column, options.encoding)
    with open_note_rows(source, record, note_options) as rows:
        if options.patient_column:
            rows.require_column_index(options.patient_column)
        keep = tuple(column for column in rows.columns if column and rows.columns.count(column) == 1)
        run_notes = RunNotes(rows, record, replace(note_options, keep=keep), run_ids, needs_text=True)
        names, text_column = run_notes.notes.kept_columns, run_notes.notes.text_column
        notes = [
            (note, {name: cell for name, cell in zip(names, note.kept, strict=True) if name != text_column})
            for note in run_notes
        ]
    if len(notes) != len(run_ids):
        raise NotesiftError(
            f"{source} has {len(notes):,} notes with the {len(run_ids):,} ids of {record.output_name}. "
            "Give the run's input with --notes; its ids must be unique."
        )
    run_notes.verify_notes()
    return notes


def _build_note(
    row: Row, model: str, labels: list[str], note: Note, columns: Mapping[str, str], patient_column: str | None
) -> AnnotatedNote:
    positive = frozenset(row["labels"][model]).intersection(labels)
    passages = {
        label: tuple(sorted({(passage["start"], passage["end"]) for passage in evidence}))
        for label, evidence in row["evidence"][model].items()
        if evidence and label in positive
    }
    if any(end > len(note.text) for spans in passages.values() for _, end in spans):
        raise NotesiftError(f"The evidence of note {note.note_id!r} is outside its text. Give the run's input.")
    unverified = row["details"][model].get(UNVERIFIED) or []
    patient, admission = (
        normalize_id(columns[column]) if (column := find_column(columns, *names)) else ""
        for names in (get_candidate_names(patient_column, PATIENT_COLUMNS), ADMISSION_COLUMNS)
    )
    return AnnotatedNote(
        note_id=normalize_id(note.note_id),
        text=note.text,
        labels=positive,
        unjudged=frozenset(orjson.loads(unverified) if isinstance(unverified, str) else unverified).intersection(
            labels
        ),
        passages=passages,
        quotes={label: tuple(note.text[start:end] for start, end in spans) for label, spans in passages.items()},
        patient=patient or None,
        admission=admission or None,
        weight=1 / float(str(row.get(DRAW_PROBABILITY) or 1).replace(",", ".")),
        stratum=row.get(STRATUM) or None,
        columns=columns,
    )


def override_labels(run: Annotations, answers: Annotations) -> tuple[Annotations, str]:
    """Replace each label of `run` that `answers` judges on the same text, and add the other answered notes.

    Returns:
        The merged annotations, and a sentence that summarizes the changes.
    """
    if not (labels := frozenset(run.labels).intersection(answers.labels)):
        raise NotesiftError(f"{answers.name} has none of the labels {format_truncated_list(run.labels)}.")
    # A list of labels judges every label, including one that no note has.
    labels = labels if answers.form == "columns" else frozenset(run.labels)
    # By text, since two files may number their rows differently.
    answers_by_text = {"".join(note.text.split()): note for note in answers.notes}
    notes, unmatched = [], answers_by_text.copy()
    matched_count = changed_count = 0
    for note in run.notes:
        if answer := answers_by_text.get(key := "".join(note.text.split())):
            unmatched.pop(key, None)
            judged = labels - answer.unjudged
            matched_count += 1
            changed_count += len((note.labels ^ answer.labels) & judged - note.unjudged)
            note = _apply_answer(note, answer, judged)
        notes.append(note)
    notes += [
        replace(
            note,
            labels=note.labels & labels,
            unjudged=frozenset(run.labels) - (labels - note.unjudged),
            weight=1,
            stratum=None,
            training_only=True,
            cohort=None,
            units=(),
        )
        for note in unmatched.values()
    ]
    remark = (
        f"{answers.name} overrides {run.labelled_by} on {matched_count:,} notes, where {changed_count:,} labels "
        f"differ, and adds {len(unmatched):,} notes."
    )
    return replace(run, notes=notes), remark


def _apply_answer(note: AnnotatedNote, answer: AnnotatedNote, judged: frozenset[str]) -> AnnotatedNote:
    """A confirmed label keeps the model's passages unless the answer has its own."""
    positive = note.labels - judged | answer.labels & judged
    passages = {**note.passages, **(answer.passages if answer.text == note.text else {})}
    return replace(
        note,
        labels=positive,
        unjudged=note.unjudged - judged,
        passages={label: spans for label, spans in passages.items() if label in positive},
        quotes={label: quotes for label, quotes in {**note.quotes, **answer.quotes}.items() if label in positive},
    )
