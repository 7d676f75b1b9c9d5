"""Jobs turn notes into output rows, for the command line, Python, Spark and the HTTP service alike."""

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from notesift.corpora.batching import iter_batches
from notesift.corpora.columnar import Categorical, ColumnarRows, Columns, ResultRows
from notesift.corpora.notes import Note
from notesift.corpora.run_record import add_digests, hash_note
from notesift.corpora.schema import LabelSchema, ModelInfo, OutputSchema, Row, build_mention_schema
from notesift.errors import NotesiftError
from notesift.llm.model import LLMModel, find_llm
from notesift.models.base import restore_offsets
from notesift.models.external import ExternalModel, ModelError

if TYPE_CHECKING:
    from notesift.models.base import Evidence, Model, Prediction
    from notesift.nlp.pipeline import Batch, Pipeline

_WARM_UP_NOTE = "No cough."


def iter_chunks(notes: Iterable[Note]) -> Iterator[list[Note]]:
    return iter_batches(notes, attrgetter("text"))


@dataclass(frozen=True, slots=True)
class Failure:
    reason: str


class ChunkRows(NamedTuple):
    rows: ResultRows
    note_indices: list[int]
    """Each row's index in the chunk."""
    failures: list[Row]


class Job(ABC):
    """With `include_text=False`, no row contains note text."""

    def __init__(self, pipeline: Pipeline, *, include_text: bool = True) -> None:
        self.pipeline, self.include_text = pipeline, include_text
        self._lock = threading.Lock()  # threads may share a loaded job

    @abstractmethod
    def _build_rows(self, batch: Batch, note_ids: Sequence[str]) -> Sequence[list[Row] | Failure]: ...

    @abstractmethod
    def build_schema(self, kept: Sequence[str] = ()) -> OutputSchema: ...

    @abstractmethod
    def count_results(self, rows: ResultRows) -> dict[str, Counter[str]]:
        """Return the counts of `rows` for the run's summary."""

    @property
    def llms(self) -> dict[str, LLMModel]:
        """The LLMs among the job's models, by output name."""
        return {}

    def warm_up(self) -> None:
        """Trigger lazy loading, so that a configuration error is raised once and does not fail every note."""
        self._build_rows(self.pipeline.parse_texts([_WARM_UP_NOTE]), [""])

    def run_notes(self, note_ids: Sequence[str], texts: Sequence[str]) -> list[Row]:
        """Return the rows of any number of notes, in order. A failed note has one row, of `note_id` and `error`."""
        rows: list[Row] = []
        for chunk in iter_chunks(Note(*pair) for pair in zip(note_ids, texts, strict=True)):
            try:
                results = self.run_per_note(chunk)
            except ModelError as error:  # a service keeps running, and reports it for each note
                results = [Failure(str(error))] * len(chunk)
            for note, result in zip(chunk, results, strict=True):
                rows += [build_failure_row(note, result)] if isinstance(result, Failure) else result
        return rows

    def build_chunk_rows(self, notes: Sequence[Note], kept_columns: Sequence[str]) -> ChunkRows:
        """Return the rows with their pass-through columns. A failed note has a label row, but no mention rows."""
        rows: list[Row] = []
        note_indices, failures = [], []
        for index, (note, result) in enumerate(zip(notes, self.run_per_note(notes), strict=True)):
            if isinstance(result, Failure):
                failures.append(build_failure_row(note, result))
                result = failures[-1:] if isinstance(self, LabelJob) else []
            if kept_columns:
                leading_columns = {"note_id": note.note_id, **dict(zip(kept_columns, note.kept, strict=True))}
                result = [leading_columns | row for row in result]
            rows += result
            note_indices += [index] * len(result)
        return ChunkRows(rows, note_indices, failures)

    def run_per_note(self, notes: Sequence[Note]) -> list[list[Row] | Failure]:
        """Return the rows or the failure of each note. Bisecting the batch isolates a note that fails."""
        try:
            if message := next((note.error for note in notes if note.error), ""):
                raise NotesiftError(message)
            with self._lock:
                batch = self.pipeline.parse_texts([note.text for note in notes])
                return list(self._build_rows(batch, [note.note_id for note in notes]))
        except MemoryError, OSError, ModelError:  # not caused by one note
            raise
        except Exception as error:
            # Report only the type of a library's error: its message may contain note text.
            reason = str(error) if isinstance(error, NotesiftError) else f"An unexpected {type(error).__name__}."
        if len(notes) == 1:
            return [Failure(reason)]
        return self.run_per_note(notes[: len(notes) // 2]) + self.run_per_note(notes[len(notes) // 2 :])


def build_failure_row(note: Note, failure: Failure) -> Row:
    return {"note_id": note.note_id, "error": failure.reason}


class LabelJob(Job):
    """One row per note."""

    def __init__(self, models: Sequence[Model], pipeline: Pipeline, *, include_text: bool = True) -> None:
        super().__init__(pipeline, include_text=include_text)
        if duplicate_names := [name for name, count in Counter(model.name for model in models).items() if count > 1]:
            raise NotesiftError(f"Two models are named {duplicate_names[0]}. Pass each once, or rename one.")
        self.models = models

    @cached_property
    def external_models(self) -> list[ExternalModel]:
        """The users' models, also those inside a wrapper such as a tuned model."""
        wrappers: list[object] = list(self.models)
        for wrapper in wrappers:
            if not isinstance(wrapper, ExternalModel) and (inner := getattr(wrapper, "inner", None)) is not None:
                wrappers.append(inner)
        return [model for model in wrappers if isinstance(model, ExternalModel)]

    @property
    def llms(self) -> dict[str, LLMModel]:
        return {model.name: llm for model in self.models if (llm := find_llm(model))}

    def warm_up(self) -> None:
        # A user's model and an LLM receive only the user's notes.
        for model in self.models:
            if not (isinstance(model, ExternalModel) or find_llm(model)):
                model.predict(self.pipeline.parse_texts([_WARM_UP_NOTE]))

    def _build_rows(self, batch: Batch, note_ids: Sequence[str]) -> list[list[Row] | Failure]:
        rows: list[Row] = [
            {"note_id": note_id, "labels": {}, "scores": {}, "evidence": {}, "details": {}} for note_id in note_ids
        ]
        for model in self.models:
            predictions = restore_offsets(model.predict(batch), batch)
            for row, text, prediction in zip(rows, batch.notes.source_texts, predictions, strict=True):
                if prediction.error:
                    row["error"] = prediction.error
                else:
                    self._add_prediction(row, text, model, prediction)
        return [Failure(row["error"]) if "error" in row else [row] for row in rows]

    def _add_prediction(self, row: Row, text: str, model: Model, prediction: Prediction) -> None:
        name, scores = model.name, prediction.scores
        positive_labels = row["labels"][name] = model.task.policy.select_labels(scores) if scores else []
        row["scores"][name] = {label: float(scores[label]) for label in sorted(scores)} if scores else {}
        row["details"][name] = prediction.details if self.include_text else _remove_note_text(prediction.details)
        evidence = row["evidence"][name] = {}
        for label in positive_labels:
            passages: Iterable[Evidence] = prediction.evidence.get(label, ())
            if sources := model.task.policy.derived.get(label):
                passages = [
                    passage
                    for source in sources
                    if source in positive_labels
                    for passage in prediction.evidence.get(source, ())
                ]
            evidence[label] = [
                {"start": start, "end": end, "rule": rule, "text": text[start:end]}
                if self.include_text
                else {"start": start, "end": end, "rule": rule}
                for start, end, rule in dict.fromkeys(passages)
            ]

    @cached_property
    def infos(self) -> list[ModelInfo]:
        return [
            ModelInfo(
                model.name, model.task.policy.labels, dict(model.task.policy.thresholds), tuple(model.task.details)
            )
            for model in self.models
        ]

    def build_schema(self, kept: Sequence[str] = ()) -> OutputSchema:
        return LabelSchema(self.infos, kept)

    def count_results(self, rows: ResultRows) -> dict[str, Counter[str]]:
        labels = [row["labels"] for row in rows if "error" not in row]
        return {
            model.name: Counter(chain.from_iterable(positive_labels[model.name] for positive_labels in labels))
            for model in self.models
        }


class AnnotateJob(Job):
    """One row per mention."""

    def _build_rows(self, batch: Batch, note_ids: Sequence[str]) -> list[list[Row]]:
        from notesift.nlp.rows import build_mention_rows

        rows = build_mention_rows(batch, note_ids)
        if not self.include_text:
            for row in chain.from_iterable(rows):
                del row["text"]
        return rows

    def build_chunk_rows(self, notes: Sequence[Note], kept_columns: Sequence[str]) -> ChunkRows:
        """Return the rows by column, unless a note fails: the base class then isolates it, or raises the error."""
        from notesift.nlp.rows import build_mention_columns

        if not any(note.error for note in notes):
            with suppress(Exception), self._lock:
                batch = self.pipeline.parse_texts([note.text for note in notes])
                columns, note_indices = build_mention_columns(batch, [note.note_id for note in notes])
                if not self.include_text:
                    del columns["text"]
                leading_columns: Columns = {"note_id": columns["note_id"]}
                for index, name in enumerate(kept_columns):
                    leading_columns[name] = Categorical([note.kept[index] for note in notes], note_indices)
                return ChunkRows(ColumnarRows(leading_columns | columns), note_indices, [])
        return super().build_chunk_rows(notes, kept_columns)

    def build_schema(self, kept: Sequence[str] = ()) -> OutputSchema:
        from notesift.nlp.rows import MENTION_COLUMNS

        return build_mention_schema([name for name in MENTION_COLUMNS if self.include_text or name != "text"], kept)

    def count_results(self, rows: ResultRows) -> dict[str, Counter[str]]:
        cues = rows.columns["cues"] if isinstance(rows, ColumnarRows) else [row["cues"] for row in rows]
        flags = Counter([cue["flag"] for cue in chain.from_iterable(filter(None, cues))])
        return {"mentions": Counter(all=len(rows)) + flags}


def _remove_note_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _remove_note_text(item) for key, item in value.items() if key != "text"}
    return [_remove_note_text(item) for item in value] if isinstance(value, list | tuple) else value


@dataclass(slots=True)
class RunStatistics:
    notes: int = 0
    characters: int = 0
    failed: int = 0
    found: dict[str, dict[str, int]] = field(default_factory=dict)
    """The note count of each label, by model; or the mention count, in total and by flag."""
    notes_digest: int = 0
    llm_usage: dict[str, dict[str, int]] = field(default_factory=dict)
    """The request and token counts, by model."""

    def add_counts(self, other: RunStatistics) -> None:
        self.notes += other.notes
        self.characters += other.characters
        self.failed += other.failed
        self.notes_digest = add_digests(self.notes_digest, other.notes_digest)
        for groups, other_groups in ((self.found, other.found), (self.llm_usage, other.llm_usage)):
            for group, counts in other_groups.items():
                totals = groups.setdefault(group, {})
                for name, count in counts.items():
                    totals[name] = totals.get(name, 0) + count


class ChunkResults(NamedTuple):
    rows: ResultRows
    notes: Categorical[Note]
    """The note of each row."""
    failures: list[Row]
    statistics: RunStatistics


def run_chunk(job: Job, notes: Sequence[Note], kept_columns: Sequence[str]) -> ChunkResults:
    """Return a chunk's rows, failures and statistics."""
    for llm in job.llms.values():
        llm.pop_usage()  # a cached job may hold the counts of an aborted run
    rows, note_indices, failures = job.build_chunk_rows(notes, kept_columns)
    found = {group: dict(counts) for group, counts in job.count_results(rows).items()}
    digest = add_digests(*(hash_note(note.note_id, note.text) for note in notes))
    usage = {name: llm.pop_usage() for name, llm in job.llms.items()}
    statistics = RunStatistics(len(notes), sum(len(note.text) for note in notes), len(failures), found, digest, usage)
    return ChunkResults(rows, Categorical(notes, note_indices), failures, statistics)
