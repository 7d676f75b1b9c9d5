"""Which notes a reviewer sees next: the random sample, picked notes, or the disputed notes."""

import sqlite3
import threading
import time
from itertools import islice
from typing import Literal, NamedTuple

import orjson

from notesift.annotations.merge import is_adjudicator
from notesift.corpora.schema import Row
from notesift.errors import NotesiftError
from notesift.serving.review.active_learning import POOL_SIZE, ActiveLearner, iter_pool
from notesift.serving.review.database import ANY_LABEL, open_transaction
from notesift.serving.review.judgements import (
    Judgement,
    find_disputes,
    find_unresolved_labels,
    load_judgements,
    normalize_reviewer,
    resolve_reviewer,
)
from notesift.serving.review.progress import ValidationSplit, compute_progress, find_finished_ranks
from notesift.serving.review.store import ReviewStore

Order = Literal["score", "threshold", "file", "informative"]

MAX_SELECTED_NOTES = 500
_LEASE_SECONDS = 600
_ORDER_CLAUSES: dict[Order, str] = {"score": "score DESC, note", "threshold": "distance, note", "file": "note"}


class Queue(NamedTuple):
    notes: list[Row]
    total: int
    start: int | None
    """The index in `notes` of the first unfinished note."""


class Queues:
    def __init__(self, store: ReviewStore) -> None:
        self.store = store
        self.sample_size = min(store.sample_size, store.metadata.draw_count)
        self._learner = ActiveLearner(store)
        self._leases: dict[str, tuple[int, float]] = {}
        self._lease_lock = threading.Lock()

    def get_sample_queue(self, reviewer: str, *, share: bool = False) -> Queue:
        """The notes of the draws up to this reviewer's next. Later draws stay hidden, so that none can be skipped.

        Each reviewer gets every draw, unless they `share` the work: then none that another has finished or has open.
        """
        with self._lease_lock, open_transaction(self.store.path) as connection:
            reviewer = resolve_reviewer(connection, reviewer)
            finished_ranks = find_finished_ranks(connection, None if share else reviewer)
            now, key = time.monotonic(), normalize_reviewer(reviewer)
            self._leases = {name: lease for name, lease in self._leases.items() if lease[1] > now and name != key}
            unavailable_ranks = finished_ranks | {rank for rank, _ in self._leases.values() if share}
            next_rank = next((rank for rank in range(self.sample_size) if rank not in unavailable_ranks), None)
            if next_rank is not None:
                self._leases[key] = (next_rank, now + _LEASE_SECONDS)
            rows = connection.execute(
                "SELECT note, rank, unit_id FROM draws LEFT JOIN units USING (rank) WHERE rank <= ? "
                "ORDER BY rank, draws.rowid",
                [self.sample_size - 1 if next_rank is None else next_rank],
            )
            judgements, entries = _load_own_judgements(connection, reviewer), []
            for note, rank, unit_id in rows:
                state = _get_state(judgements.get(note), note in judgements and judgements[note].is_sampled)
                entries.append(self._build_entry(connection, note, state) | {"rank": rank, "unit_id": unit_id})
        is_next = [entry["rank"] == next_rank and entry["state"] != "done" for entry in entries]
        return Queue(entries, self.sample_size, is_next.index(True) if any(is_next) else None)

    def get_selected_queue(
        self, reviewer: str, *, label: str = ANY_LABEL, patient: str = "", order: Order = "score", to_do: bool = False
    ) -> Queue:
        """The first notes with evidence of a label, or of a patient. With `to_do`, none that the reviewer has done.

        The order `informative` retrains a model, and gives one batch of the notes that no reviewer has done. Held-out
        notes are omitted, and so is the reviewer's own sample, which corrections guided by score would bias.
        """
        if self.store.blind:
            raise NotesiftError("A blind review has only the random sample: a filter would reveal the predictions.")
        where = "label = :label" + " AND note IN (SELECT note FROM texts WHERE patient = :patient)" * bool(patient)
        parameters = {"label": label, "patient": patient}

        def is_done(judgement: Judgement | None) -> bool:
            return judgement is not None and (judgement.is_finished or label in judgement.answers)

        with open_transaction(self.store.path) as connection:
            judgements = _load_own_judgements(connection, resolve_reviewer(connection, reviewer))
            split = ValidationSplit(connection, compute_progress(connection, self.store.metadata).measurable)
            if order != "informative":
                excluded = {note for note, own in judgements.items() if own.is_sampled or (to_do and is_done(own))}
                total = connection.execute(f"SELECT count(*) FROM scores WHERE {where}", parameters).fetchone()[0]
                query, entries = f"SELECT note, score FROM scores WHERE {where} ORDER BY {_ORDER_CLAUSES[order]}", []
                for note, score in connection.execute(query, parameters).fetchmany(len(excluded) + POOL_SIZE):
                    if note in excluded or split.is_held_out(note):
                        total -= 1
                        continue
                    state = _get_state(judgements.get(note), is_done(judgements.get(note)))
                    entries.append(self._build_entry(connection, note, state) | {"score": score})
                    if len(entries) == MAX_SELECTED_NOTES:
                        break
                return _build_queue(entries, total)
            excluded = {note for note, row in load_judgements(connection).items() if any(map(is_done, row.values()))}
            candidates = iter_pool(connection, label, patient, seed=len(excluded))
            pool = list(islice((n for n in candidates if not (n in excluded or split.is_held_out(n))), POOL_SIZE))
        notes = self._learner.select_batch(pool, label)  # outside the transaction, which would block writers
        with open_transaction(self.store.path) as connection:
            entries = [self._build_entry(connection, note, _get_state(judgements.get(note), False)) for note in notes]
        return _build_queue(entries, len(entries))

    def get_dispute_queue(self, reviewer: str) -> Queue:
        """The notes on which reviewers disagree, each with its disputed labels."""
        if not is_adjudicator(reviewer):
            raise NotesiftError("reviewer: the disputes show other reviewers' answers, so only to an adjudicator.")
        with open_transaction(self.store.path) as connection:
            entries = [
                self._build_entry(connection, note, "new" if find_unresolved_labels(judgements) else "done")
                | {"labels": list(disputes)}
                for note, judgements in sorted(load_judgements(connection).items())
                if (disputes := find_disputes(judgements.values()))
            ]
        return _build_queue(entries, len(entries))

    def _build_entry(self, connection: sqlite3.Connection, note: int, state: str) -> Row:
        query = "SELECT note, note_id, category, written, predictions FROM notes JOIN texts USING (note) WHERE note = ?"
        entry = dict(connection.execute(query, [note]).fetchone())
        predictions = orjson.loads(entry.pop("predictions"))
        labels = [label for label, prediction in predictions.items() if prediction["given"] and not self.store.blind]
        return entry | {"state": state, "labels": labels, "score": None}


def _load_own_judgements(connection: sqlite3.Connection, reviewer: str) -> dict[int, Judgement]:
    return {note: row[reviewer] for note, row in load_judgements(connection).items() if reviewer in row}


def _get_state(judgement: Judgement | None, is_done: bool) -> str:
    return "done" if is_done else "begun" if judgement else "new"


def _build_queue(entries: list[Row], total: int) -> Queue:
    return Queue(entries, total, next((index for index, entry in enumerate(entries) if entry["state"] != "done"), None))
