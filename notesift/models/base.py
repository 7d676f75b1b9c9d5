"""The contract that built-in, trained and users' models all meet."""

import operator
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from notesift.models.task import TaskSpec

if TYPE_CHECKING:
    from notesift.nlp.cleaning import CleanNotes
    from notesift.nlp.pipeline import Batch


class Evidence(NamedTuple):
    """A passage, as code point offsets into the note, and the id of the rule or method that selected it."""

    start: int
    end: int
    rule: str


@dataclass(slots=True)
class Prediction:
    """One note's result."""

    scores: dict[str, float] = field(default_factory=dict)
    """By label. A missing label scores 0."""
    evidence: dict[str, list[Evidence]] = field(default_factory=dict)
    """The passages that support each label, best first."""
    details: dict[str, Any] = field(default_factory=dict)
    """JSON values for the keys in `TaskSpec.details`. Note text goes under a key `text`, which `--no-text` removes."""
    error: str | None = None
    """Why the note could not be scored, without note text. The note then fails: it is never a negative."""


class Model(Protocol):
    """Scores a batch of notes."""

    name: str
    """The prefix of the model's output columns."""
    task: TaskSpec
    """Declares the labels, thresholds and details."""

    def predict(self, batch: Batch) -> list[Prediction]:
        """Return one prediction for each of `batch.texts`, independent of the other notes in the batch."""
        ...


def restore_offsets(predictions: list[Prediction], batch: Batch) -> list[Prediction]:
    """Return `predictions` with offsets and quotes of the notes as given, instead of those of `batch.texts`."""
    predictions, notes = predictions.copy(), batch.notes
    for index in compress(range(len(predictions)), map(operator.is_not, notes.texts, notes.source_texts, strict=True)):
        prediction = predictions[index]
        evidence = prediction.evidence
        if edited := notes.edited.get(index):
            evidence = {
                label: [Evidence(*edited.map_to_source(start, end), rule) for start, end, rule in passages]
                for label, passages in evidence.items()
            }
        details = _restore_quotes(prediction.details, notes, index)
        predictions[index] = Prediction(prediction.scores, evidence, details, prediction.error)
    return predictions


def _restore_quotes(value: Any, notes: CleanNotes, index: int) -> Any:
    match value:
        case None | str():
            return value
        case {"start": int(start), "end": int(end), "text": str()} if 0 <= start <= end <= len(notes.texts[index]):
            start, end = notes.map_to_source(index, start, end)
            return {**value, "start": start, "end": end, "text": notes.source_texts[index][start:end]}
        case dict():
            return {
                key: item if item is None or type(item) is str else _restore_quotes(item, notes, index)
                for key, item in value.items()
            }
        case list() | tuple():
            return [_restore_quotes(item, notes, index) for item in value]
    return value


type ModelSpec = str | Path | Model
"""A built-in name, an entry point's name, `package.module:object`, a model's file or directory, or a model."""
