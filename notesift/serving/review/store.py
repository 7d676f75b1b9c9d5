"""Reading a review file's notes, and saving decisions in it."""

import sqlite3
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import orjson

from notesift.annotations.merge import is_adjudicator
from notesift.corpora.schema import Row
from notesift.errors import NotesiftError
from notesift.models.registry import TASKS
from notesift.models.task import TaskSpec
from notesift.nlp.options import PipelineOptions
from notesift.nlp.pipeline import Pipeline
from notesift.serving.review.database import ReviewMetadata, check_format, open_transaction
from notesift.serving.review.judgements import (
    Answer,
    find_disputes,
    load_judgements,
    parse_passages,
    resolve_reviewer,
)
from notesift.serving.review.progress import Progress, compute_progress, record_pick

_NO_ANSWER = Answer(None, [])


class StaleAnswerError(NotesiftError):
    """An answer was changed after the caller read it."""


def find_task(model: str, labels: Collection[str]) -> TaskSpec | None:
    """Find the registered task that defines all of `labels`, trying the one named `model` first.

    A run records only its model's name and labels, and the model itself may no longer exist.
    """
    for name in sorted(TASKS.list_names(), key=lambda name: name != model):
        task = TASKS.load_object(name)
        is_defined = task.code_system.is_valid if task.code_system else task.policy.labels.__contains__
        if (labels or name == model) and all(map(is_defined, labels)):
            return task
    return None


class ReviewStore:
    """Any number of threads and processes may use one file. A `blind` store never returns the model's predictions."""

    def __init__(self, path: Path, pipeline_options: PipelineOptions = PipelineOptions()) -> None:
        check_format(path)
        self.path, self._pipeline_options, self._pipeline_lock = path, pipeline_options, threading.Lock()
        with open_transaction(path) as connection:
            self.metadata = ReviewMetadata(**orjson.loads(connection.execute("SELECT json FROM about").fetchone()[0]))
            blind, sample_size = connection.execute("SELECT blind, sample_size FROM settings").fetchone()
        self.blind: bool = bool(blind)
        self.sample_size: int = sample_size
        self.task = find_task(self.metadata.model, self.metadata.labels)
        self.code_system = self.task.code_system if self.task and self.metadata.codes else None

    def update_settings(self, *, blind: bool | None, sample_size: int | None) -> None:
        """Apply and store the values that are not None. `blind=False` is not stored, so a review stays blind."""
        if sample_size is not None and sample_size < 1:
            raise NotesiftError(f"sample must be at least 1; got {sample_size}.")
        if blind or sample_size:
            with open_transaction(self.path, write=True) as connection:
                connection.execute(
                    "UPDATE settings SET blind = max(blind, ?), sample_size = coalesce(?, sample_size)",
                    (bool(blind), sample_size),
                )
        self.blind = self.blind if blind is None else blind
        self.sample_size = sample_size or self.sample_size

    @contextmanager
    def use_pipeline(self) -> Iterator[Pipeline]:
        """Lock the pipeline that code search and active learning share, loading it on first use."""
        with self._pipeline_lock:
            yield self._pipeline

    @cached_property
    def _pipeline(self) -> Pipeline:
        return Pipeline(self._pipeline_options)

    def load_titles(self) -> dict[str, str]:
        """The titles of the reviewed task's labels and codes."""
        if not self.task:
            return {}
        return {**(self.task.code_system.load_titles() if self.task.code_system else {}), **self.task.titles}

    def can_add(self, label: str) -> bool:
        """Whether a reviewer can add `label`: any billable code, unless `--label` limited the review."""
        if self.code_system and not self.metadata.chosen:
            return self.code_system.is_billable(label) and label == self.code_system.format_code(label)
        return label in self.metadata.labels

    def get_note(self, note: int, reviewer: str) -> Row:
        """A note, with the model's predictions and the answers of `reviewer`. Only an adjudicator gets `disputes`."""
        with open_transaction(self.path) as connection:
            row, reviewer = fetch_note(connection, note), resolve_reviewer(connection, reviewer)
            marked_passages = connection.execute(
                "SELECT label, passages FROM decisions WHERE note = ? AND reviewer = ? AND present ORDER BY id",
                (note, reviewer),
            )
            return {
                **{name: row[name] for name in ("note", "note_id", "patient", "category", "written", "text")},
                "predictions": {} if self.blind else orjson.loads(row["predictions"]),
                "answers": _serialize_answers(_fetch_answers(connection, note, reviewer)),
                # Those of each label's last positive answer, which the page restores after No and then Yes.
                "marked_passages": {label: parse_passages(passages) for label, passages in marked_passages},
                "disputes": {
                    label: _serialize_answers(answers)
                    for label, answers in (
                        _fetch_disputes(connection, note) if is_adjudicator(reviewer) else {}
                    ).items()
                },
            }

    def save_answers(
        self,
        note: int,
        reviewer: str,
        answers: Mapping[str, Answer],
        *,
        finish: bool = False,
        sampled: bool = False,
        previous: Mapping[str, Answer] | None = None,
    ) -> None:
        """Save `answers` in one durable transaction. The call is idempotent.

        `finish` says that the whole note is judged, and `sampled` that the random sample led to it. `previous` has the
        answers that the caller last read; nothing is saved if it would replace any other.
        """
        with open_transaction(self.path, write=True) as connection:
            row, reviewer = fetch_note(connection, note), resolve_reviewer(connection, reviewer)
            saved_answers = _fetch_answers(connection, note, reviewer)
            if is_adjudicator(reviewer) and (
                finish or answers.keys() - saved_answers.keys() - _fetch_disputes(connection, note).keys()
            ):
                raise NotesiftError("answers: an adjudicator answers only the disputed labels, without finish.")
            for label, answer in answers.items():
                self._validate_answer(label, answer, len(row["text"]), is_known=_has_decision(connection, note, label))
                saved_answer, answer = saved_answers.get(label, _NO_ANSWER), _normalize_answer(answer)
                if answer == saved_answer:
                    continue
                if previous and label in previous and _normalize_answer(previous[label]) != saved_answer:
                    raise StaleAnswerError(f"{label} was changed in another tab, and that answer was kept.")
                connection.execute(
                    "INSERT INTO decisions (note, reviewer, label, present, passages, blind) VALUES (?,?,?,?,?,?)",
                    (note, reviewer, label, answer.present, orjson.dumps(answer.passages).decode(), self.blind),
                )
            unanswered = self._get_required_labels(row) - _fetch_answers(connection, note, reviewer).keys()
            if finish and unanswered:
                raise NotesiftError(f"finish: {min(unanswered)} has no answer yet.")
            if not unanswered:
                _move_finished_row(connection, note, reviewer, "reopened", "finished")
            elif any(answer.present is None for answer in answers.values()):
                _move_finished_row(connection, note, reviewer, "finished", "reopened")
            if finish:
                connection.execute(
                    "INSERT INTO finished (note, reviewer, sampled, blind) VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
                    "SET sampled = max(sampled, excluded.sampled), blind = min(blind, excluded.blind)",
                    (note, reviewer, sampled, self.blind),
                )
            if not sampled and not is_adjudicator(reviewer):
                record_pick(connection, note)

    def get_progress(self) -> Progress:
        with open_transaction(self.path) as connection:
            return compute_progress(connection, self.metadata)

    def _get_required_labels(self, note: sqlite3.Row) -> set[str]:
        if not self.metadata.listed:
            return set(self.metadata.labels)
        return {
            label
            for label, prediction in orjson.loads(note["predictions"]).items()
            if prediction["given"] and not self.blind
        }

    def _validate_answer(self, label: str, answer: Answer, text_length: int, *, is_known: bool) -> None:
        if not (is_known or label in self.metadata.labels or self.can_add(label)):
            raise NotesiftError(
                f"answers: a key is not a {'billable code' if self.code_system else 'label'} of this review."
            )
        if answer.passages and not answer.present:
            raise NotesiftError(f"answers.{label}.passages: only a label that is present has passages.")
        if not all(0 <= start < end <= text_length for start, end in answer.passages):
            raise NotesiftError(f"answers.{label}.passages: each needs 0 <= start < end <= {text_length}.")


def fetch_note(connection: sqlite3.Connection, note: int) -> sqlite3.Row:
    row: sqlite3.Row = connection.execute(
        "SELECT * FROM notes JOIN texts USING (note) WHERE note = ?", [note]
    ).fetchone()
    if not row:
        raise NotesiftError("note: the review has no such note.")
    return row


def _fetch_answers(connection: sqlite3.Connection, note: int, reviewer: str) -> dict[str, Answer]:
    judgement = load_judgements(connection, note).get(note, {}).get(reviewer)
    return judgement.answers if judgement else {}


def _fetch_disputes(connection: sqlite3.Connection, note: int) -> dict[str, dict[str, Answer]]:
    return find_disputes(load_judgements(connection, note).get(note, {}).values())


def _has_decision(connection: sqlite3.Connection, note: int, label: str) -> bool:
    """A format 1 file can hold non-billable codes, whose answers must stay editable."""
    return bool(connection.execute("SELECT 1 FROM decisions WHERE note = ? AND label = ?", (note, label)).fetchone())


def _move_finished_row(connection: sqlite3.Connection, note: int, reviewer: str, source: str, target: str) -> None:
    rows = f"FROM {source} WHERE note = ? AND reviewer = ?"
    connection.execute(f"INSERT OR REPLACE INTO {target} SELECT * {rows}", (note, reviewer))
    connection.execute(f"DELETE {rows}", (note, reviewer))


def _normalize_answer(answer: Answer) -> Answer:
    return Answer(answer.present, sorted(set(answer.passages)))


def _serialize_answers(answers: Mapping[str, Answer]) -> Row:
    return {key: answer._asdict() for key, answer in answers.items()}
