"""Each reviewer's answers to a note, and the labels on which reviewers disagree."""

import sqlite3
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from notesift.annotations.merge import is_adjudicator


class Answer(NamedTuple):
    present: bool | None
    """None withdraws an answer."""
    passages: Sequence[tuple[int, int]] = ()


@dataclass(slots=True)
class Judgement:
    """One reviewer's current answers to one note."""

    reviewer: str
    is_finished: bool = False
    is_sampled: bool = False
    """Whether the reviewer finished the note in the random sample."""
    is_blind: bool = True
    answers: dict[str, Answer] = field(default_factory=dict)

    def get_answer(self, label: str) -> Answer:
        """In a finished note, a label without an answer is absent."""
        return self.answers.get(label, Answer(False if self.is_finished else None))


def parse_passages(passages_json: str) -> list[tuple[int, int]]:
    return list(map(tuple, orjson.loads(passages_json)))


def load_judgements(connection: sqlite3.Connection, note: int | None = None) -> dict[int, dict[str, Judgement]]:
    """Return the judgements of `note`, or of all notes, by note and reviewer."""
    where, parameters = ("", []) if note is None else ("WHERE note = ?", [note])
    notes: dict[int, dict[str, Judgement]] = {}
    for row in connection.execute(f"SELECT * FROM finished {where}", parameters):
        judgement = Judgement(row["reviewer"], True, bool(row["sampled"]), bool(row["blind"]))
        notes.setdefault(row["note"], {})[row["reviewer"]] = judgement
    for row in connection.execute(f"SELECT * FROM answers {where}", parameters):
        judgement = notes.setdefault(row["note"], {}).setdefault(row["reviewer"], Judgement(row["reviewer"]))
        judgement.answers[row["label"]] = Answer(bool(row["present"]), parse_passages(row["passages"]))
        judgement.is_blind &= bool(row["blind"])
    return notes


def find_disputes(judgements: Iterable[Judgement]) -> dict[str, dict[str, Answer]]:
    """Return each reviewer's answer to each disputed label of one note.

    Picked answers to a sampled note count in no metric, so they dispute nothing.
    """
    independent = [judgement for judgement in judgements if not is_adjudicator(judgement.reviewer)]
    voters = [judgement for judgement in independent if judgement.is_sampled] or independent
    disputes = {}
    for label in sorted({label for voter in voters for label in voter.answers}):
        answers = {
            voter.reviewer: answer for voter in voters if (answer := voter.get_answer(label)).present is not None
        }
        if len({answer.present for answer in answers.values()}) > 1:
            disputes[label] = answers
    return disputes


def find_unresolved_labels(judgements: dict[str, Judgement]) -> list[str]:
    """Return the disputed labels of one note that no adjudicator has answered."""
    rulings = [judgement for name, judgement in judgements.items() if is_adjudicator(name)]
    return [
        label
        for label in find_disputes(judgements.values())
        if all(ruling.get_answer(label).present is None for ruling in rulings)
    ]


def normalize_reviewer(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def resolve_reviewer(connection: sqlite3.Connection, name: str) -> str:
    """Return the stored spelling of `name`, ignoring case and spacing.

    An exact match takes precedence, because a format 1 file can hold several spellings as separate reviewers.
    """
    names = [row[0] for row in connection.execute("SELECT reviewer FROM decisions UNION SELECT reviewer FROM finished")]
    matches = [stored for stored in names if normalize_reviewer(stored) == normalize_reviewer(name)]
    return matches[0] if matches and name not in matches else name
