"""Which draws of the random sample are finished, and which notes are held out for validation."""

import sqlite3
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from notesift.evaluation.splits import VALIDATION_SHARE, compute_text_key
from notesift.serving.review.database import ReviewMetadata
from notesift.serving.review.judgements import find_unresolved_labels, load_judgements
from notesift.serving.review.sampling import (
    compute_draw_probabilities,
    count_contiguous_draws,
    select_validation_groups,
)


@dataclass(frozen=True, slots=True)
class Progress:
    notes: int
    """The number of notes in the review."""
    reviewed: int
    """The notes with any answer."""
    unit: str
    """What one draw is: `note`, `admission`, `patient`, `window` or a column's name."""
    sampled: int
    """The draws, from the first, that are finished."""
    sampled_notes: int
    """The notes of the `measurable` draws."""
    waiting: int
    """Later draws that are finished, and count once those before them are."""
    needed: int
    """The number of draws that covers every stratum."""
    chances: dict[str, float]
    """The draw probability of each stratum. Empty until `needed` draws are finished."""
    reviewers: dict[str, int]
    """The number of notes that each reviewer has answered."""
    disputed: int
    """The notes with a disputed label that no adjudicator has answered."""

    @property
    def measurable(self) -> int:
        return self.sampled if self.chances else 0


def find_finished_ranks(connection: sqlite3.Connection, reviewer: str | None = None) -> set[int]:
    """Return the draws whose every note `reviewer`, or else any reviewer, has finished in the random sample."""
    rows = connection.execute(
        """WITH done AS (SELECT DISTINCT note FROM finished WHERE sampled AND reviewer = coalesce(?, reviewer))
        SELECT rank FROM done CROSS JOIN draws AS d USING (note)
        GROUP BY rank HAVING count(*) = (SELECT count(*) FROM draws WHERE rank = d.rank)""",
        [reviewer],
    )
    return {rank for (rank,) in rows}


def compute_progress(connection: sqlite3.Connection, metadata: ReviewMetadata) -> Progress:
    ranks, judgements = find_finished_ranks(connection), load_judgements(connection)
    sampled = count_contiguous_draws(ranks)
    draws = connection.execute("SELECT * FROM draws WHERE rank < ?", [sampled]).fetchall()
    probabilities = compute_draw_probabilities({row["rank"]: row["stratum"] for row in draws}.values(), metadata.strata)
    return Progress(
        notes=metadata.note_count or metadata.draw_count,
        reviewed=len(judgements),
        unit=metadata.unit,
        sampled=sampled,
        sampled_notes=len({row["note"] for row in draws}) if probabilities else 0,
        waiting=len(ranks) - sampled,
        needed=len(metadata.strata),
        chances=probabilities,
        reviewers=dict(sorted(Counter(name for note in judgements.values() for name in note).items())),
        disputed=sum(bool(find_unresolved_labels(note)) for note in judgements.values() if len(note) > 1),
    )


def record_pick(connection: sqlite3.Connection, note: int) -> None:
    """Record an answer outside the random sample, unless a reviewer has already finished `note` in it."""
    connection.execute(
        "INSERT OR IGNORE INTO picks SELECT :note, :draw_count WHERE :note NOT IN "
        "(SELECT note FROM finished WHERE sampled UNION SELECT note FROM reopened WHERE sampled)",
        {"note": note, "draw_count": count_contiguous_draws(find_finished_ranks(connection))},
    )


class ValidationSplit:
    """The cohort of every note, given the first `draw_count` draws.

    A group (a patient, and a unit or text) with a note that was picked before it was sampled is never held out, since
    that note could then be neither trained on nor measured.
    """

    def __init__(self, connection: sqlite3.Connection, draw_count: int) -> None:
        self._connection = connection
        draws: dict[int, tuple[str, list[Hashable]]] = {}
        for rank, note, stratum in connection.execute(
            "SELECT rank, note, stratum FROM draws WHERE rank < ? ORDER BY rank, rowid", [draw_count]
        ):
            draws.setdefault(rank, (stratum, []))[1].extend(self._fetch_groups(note))
        picked_groups = {
            group: pick_draw_count
            for note, pick_draw_count in connection.execute("SELECT * FROM picks ORDER BY draw_count DESC")
            for group in self._fetch_groups(note)
        }
        self._is_validation = select_validation_groups(draws.values(), VALIDATION_SHARE, picked_groups)

    def is_held_out(self, note: int) -> bool:
        cohorts = (self._is_validation[group] for group in self._fetch_groups(note) if group in self._is_validation)
        return next(cohorts, False)

    def _fetch_groups(self, note: int) -> list[Hashable]:
        patient, text, unit_id = self._connection.execute(
            "SELECT patient, text, unit_id FROM texts LEFT JOIN draws USING (note) LEFT JOIN units USING (rank) "
            "WHERE note = ?",
            [note],
        ).fetchone()
        # Units are not linked by text: a template that most of them contain would merge them all.
        group = ("unit", unit_id.partition("@")[0]) if unit_id else ("text", compute_text_key(text))
        return [("patient", patient), group] if patient else [group]
