"""A new review file, from the output of `notesift label` and the notes that it read."""

import hashlib
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import orjson

from notesift.annotations.labels import format_truncated_list, normalize_label
from notesift.corpora.cells import normalize_id
from notesift.corpora.labels import open_labels
from notesift.corpora.notes import CATEGORY_COLUMNS, DATE_COLUMNS, PATIENT_COLUMNS, TIME_COLUMNS, NoteOptions
from notesift.corpora.output import check_output, write_file_atomically
from notesift.corpora.rows import list_input_files, open_rows
from notesift.corpora.run_notes import RunNotes, get_recorded_options
from notesift.corpora.run_record import read_record
from notesift.corpora.schema import MAX_LABEL_COLUMNS, Row
from notesift.errors import NotesiftError
from notesift.models.policy import DEFAULT_THRESHOLD
from notesift.serving.review.database import ANY_LABEL, INDEXES, TABLES, ReviewMetadata, ReviewUnavailableError
from notesift.serving.review.draws import SamplingFrame, add_draws
from notesift.serving.review.export import RESERVED_COLUMNS
from notesift.serving.review.sampling import draw_order
from notesift.serving.review.store import find_task
from notesift.terminology.code_system import CodeSystem

_SENTINEL_DISTANCE = 2.0  # further from a threshold than any score is


@dataclass(frozen=True, slots=True)
class NotesFile:
    """The notes of a run. A field that is None defaults to its value in the run's record."""

    path: Path
    text_column: str | None = None
    id_column: str | None = None
    patient_column: str | None = None
    encoding: str | None = None


def compute_run_digest(run: Path) -> str:
    digest = hashlib.sha256()
    for path in list_input_files(run):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def select_model_to_review(run: Path, requested_model: str | None, encoding: str = "utf-8") -> str:
    with open_labels(run, encoding=encoding) as labels:
        models = list(next((row["labels"] for row in labels.rows if not row.get("error")), ()))
    if not models:
        raise NotesiftError(f"{run} has no labelled note to review.")
    if requested_model in models or (requested_model is None and len(models) == 1):
        return requested_model or models[0]
    raise NotesiftError(
        f"{run} holds the labels of {format_truncated_list(models)}. Name one of them with --review-model."
    )


def create_review(
    path: Path,
    run: Path,
    notes: NotesFile,
    model: str,
    selected_labels: Sequence[str] = (),
    frame: SamplingFrame | None = None,
) -> None:
    """Write the review file at `path` atomically, with owner-only permissions."""
    with write_file_atomically(path) as staging_path:
        try:
            with closing(sqlite3.connect(staging_path)) as connection:
                connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {TABLES}")
                _fill_database(connection, run, notes, model, selected_labels, frame)
                connection.commit()
        except sqlite3.OperationalError as error:
            raise ReviewUnavailableError(f"{path} cannot be written: {error}.") from None
        check_output(path)  # another server may have made it meanwhile


def _fill_database(
    connection: sqlite3.Connection,
    run: Path,
    notes: NotesFile,
    model: str,
    selected_labels: Sequence[str],
    frame: SamplingFrame | None,
) -> None:
    with open_labels(run, encoding=notes.encoding or "utf-8") as stream:
        model_metadata = stream.models.get(model, {})
        failed_count, scored, derived = _add_predictions(
            connection, run, stream.rows, model, model_metadata, set(map(normalize_label, selected_labels))
        )
    listed = "labels" not in model_metadata
    scored_labels = sorted(scored) if listed else list(model_metadata.get("thresholds") or model_metadata["labels"])
    scored_labels = [label for label in scored_labels if label not in derived]
    task = find_task(model, scored_labels) if listed else None
    code_system = task.code_system if task else None
    labels = _filter_labels(scored_labels, selected_labels, model, code_system)
    empty_note_ids = _add_texts(connection, run, notes)
    connection.executescript(INDEXES)
    digest = compute_run_digest(run)
    metadata = ReviewMetadata(
        run=run.name,
        digest=digest,
        model=model,
        labels=labels,
        chosen=labels if selected_labels else [],
        listed=listed and not 0 < len(selected_labels) <= MAX_LABEL_COLUMNS,
        codes=code_system is not None,
        strata=add_draws(connection, frame, empty_note_ids, partial(draw_order, seed=int(digest, 16))),
        left_out=failed_count + len(empty_note_ids),
        has_patients=bool(connection.execute("SELECT 1 FROM texts WHERE patient > '' LIMIT 1").fetchone()),
        unit=frame.unit if frame else "note",
        unit_options=frame.options if frame else {},
        note_count=connection.execute("SELECT count(*) FROM notes").fetchone()[0],
    )
    connection.execute("INSERT INTO about VALUES (?)", [orjson.dumps(asdict(metadata)).decode()])


def _filter_labels(
    scored_labels: list[str], selected_labels: Sequence[str], model: str, code_system: CodeSystem | None
) -> list[str]:
    canonical_labels = {normalize_label(label): label for label in scored_labels}
    if code_system:
        canonical_labels |= {
            normalize_label(name): code_system.format_code(name)
            for name in selected_labels
            if code_system.is_valid(name)
        }
    if unknown := [name for name in selected_labels if normalize_label(name) not in canonical_labels]:
        raise NotesiftError(
            f"{model} scores no label {unknown[0]}. "
            f"It scores {format_truncated_list(scored_labels, MAX_LABEL_COLUMNS)}."
        )
    labels = list(dict.fromkeys(canonical_labels[normalize_label(name)] for name in selected_labels)) or scored_labels
    if not labels and not code_system:
        raise NotesiftError(f"The labels of {model} are not known. Restore the run's .run.json file.")
    if reserved := [label for label in labels if normalize_label(label) in map(normalize_label, RESERVED_COLUMNS)]:
        raise NotesiftError(f"The label {reserved[0]} has the name of a column of the export. Rename it in the model.")
    return labels


def _add_predictions(
    connection: sqlite3.Connection,
    run: Path,
    rows: Iterable[Row],
    model: str,
    model_metadata: Row,
    normalized_selection: set[str],
) -> tuple[int, set[str], set[str]]:
    """Return the count of failed notes, the scored labels and the derived labels."""
    thresholds, default_threshold = (
        model_metadata.get("thresholds", {}),
        model_metadata.get("default_threshold", DEFAULT_THRESHOLD),
    )
    failed_count, scored, derived = 0, set[str](), set[str]()
    for note, row in enumerate(rows, 1):
        if row.get("error"):
            failed_count += 1
            continue
        try:
            positive_labels, scores = row["labels"][model], row["scores"][model]
            predictions = {
                label: {
                    "score": float(score),
                    "threshold": thresholds.get(label, default_threshold),
                    "given": label in positive_labels,
                    "evidence": row["evidence"][model].get(label, []),
                }
                for label, score in scores.items()
                if score and (not normalized_selection or normalize_label(label) in normalized_selection)
            }
            connection.execute(
                "INSERT INTO notes VALUES (?, ?, ?)", (note, row["note_id"], orjson.dumps(predictions).decode())
            )
        except AttributeError, LookupError, TypeError, ValueError:
            raise NotesiftError(f"Row {note} of {run} lacks the scores or evidence of {model}.") from None
        except sqlite3.IntegrityError:
            raise NotesiftError(
                f"Row {note} of {run} has the id of an earlier note. "
                "Label the notes again, with an --id-column whose values are unique."
            ) from None
        scored.update(scores)
        derived.update(label for label in positive_labels if label not in scores)
        score_rows = [
            (note, label, item["score"], abs(item["score"] - item["threshold"])) for label, item in predictions.items()
        ]
        any_label_row = (
            note,
            ANY_LABEL,
            max((item[2] for item in score_rows), default=0),
            min((item[3] for item in score_rows), default=_SENTINEL_DISTANCE),
        )
        connection.executemany("INSERT INTO scores VALUES (?, ?, ?, ?)", [any_label_row, *score_rows])
    return failed_count, scored, derived


def _add_texts(connection: sqlite3.Connection, run: Path, source: NotesFile) -> dict[int, str]:
    """Insert the texts, verify that they are the labelled ones, and return the ids of the empty notes."""
    record, options = read_record(run), NoteOptions(source.text_column, source.id_column)
    recorded = get_recorded_options(record)
    with open_labels(run, encoding=source.encoding or "utf-8") as stream:
        run_ids = {normalize_id(str(row["note_id"])) for row in stream.rows}
    encoding = source.encoding or recorded.encoding
    with open_rows(source.path, encoding=encoding, expect=[*options.names, *recorded.names]) as rows:
        patient_index = (
            rows.require_column_index(source.patient_column)
            if source.patient_column
            else rows.find_column_index(*PATIENT_COLUMNS)
        )
        column_indices = [
            patient_index,
            rows.find_column_index(*CATEGORY_COLUMNS),
            rows.find_column_index(*TIME_COLUMNS),
            rows.find_column_index(*DATE_COLUMNS),
        ]
        names = [None if index is None else rows.columns[index] for index in column_indices]
        notes = RunNotes(rows, record, replace(options, keep=tuple(filter(None, names))), run_ids, needs_text=True)
        empty_note_ids = {}
        for note in notes:
            row = connection.execute(
                "SELECT note, predictions, text FROM notes LEFT JOIN texts USING (note) WHERE note_id = ?",
                [note.note_id],
            ).fetchone()
            if row is None or row[2] == note.text:
                continue
            if row[2] is not None:
                raise rows.build_error("an earlier note has the same id. Give only the notes that were labelled.")
            if not _has_matching_evidence(note.text, orjson.loads(row[1])):
                raise rows.build_error(
                    f"this is not the text that {run} has under its id. Give the notes that were labelled."
                )
            cells = dict(zip(notes.notes.kept_columns, note.kept, strict=True))
            patient_id, category, time, date = (cells.get(name or "", "").strip() for name in names)
            try:
                connection.execute(
                    "INSERT INTO texts VALUES (?, ?, ?, ?, ?)", (row[0], patient_id, category, time or date, note.text)
                )
            except UnicodeError:
                raise rows.build_error("the note holds half of a surrogate pair, which is not text.") from None
            if not note.text.strip():
                empty_note_ids[row[0]] = note.note_id
    missing_count, first_missing = connection.execute(
        "SELECT count(*), min(note) FROM notes WHERE note NOT IN (SELECT note FROM texts)"
    ).fetchone()
    if missing_count:
        raise NotesiftError(
            f"{missing_count:,} notes of {run} are not in {source.path}; the first is its row {first_missing}. "
            "Give the notes that were labelled, or name their ids with --id-column."
        )
    notes.verify_notes()
    for table in ("notes", "texts", "scores"):
        connection.executemany(f"DELETE FROM {table} WHERE note = ?", zip(empty_note_ids))
    return empty_note_ids


def _has_matching_evidence(text: str, predictions: Row) -> bool:
    """Compare by prefix and without whitespace, since CSV output normalizes and may truncate a passage."""
    return all(
        passage["end"] <= len(text)
        and "".join(text[passage["start"] : passage["end"]].split()).startswith(
            "".join(passage.get("text", "").split())
        )
        for prediction in predictions.values()
        for passage in prediction["evidence"]
    )
