"""Retrain on a review's answers, and select the notes that are most informative to answer next."""

import random
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from notesift.annotations.dataset import AnnotatedNote, Annotations
from notesift.annotations.reader import read_annotations
from notesift.serving.review.database import open_transaction
from notesift.serving.review.export import export_table
from notesift.serving.review.store import ReviewStore, fetch_note

BATCH_SIZE = 10
POOL_SIZE = 2000
_MAX_POOL_CHARACTERS = 4_000_000  # bounds the time of one retraining


def iter_pool(connection: sqlite3.Connection, label: str, patient: str, seed: int) -> Iterator[int]:
    """Yield candidates: a patient's notes, or alternately a random note with evidence of `label` and any random note.

    Random notes alone would hold few positives of a rare label, and notes with evidence none that the model missed.
    """
    if patient:
        return (note for (note,) in connection.execute("SELECT note FROM texts WHERE patient = ?", [patient]))
    generator, samples = random.Random(seed), []
    for query, parameters in (("scores WHERE label = ? AND score > 0", [label]), ("notes", [])):
        notes = [note for (note,) in connection.execute(f"SELECT note FROM {query}", parameters)]
        samples.append(generator.sample(notes, min(len(notes), 2 * POOL_SIZE)))
    return iter(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*samples)))))


class ActiveLearner:
    def __init__(self, store: ReviewStore) -> None:
        self._store = store

    def select_batch(self, pool: Sequence[int], label: str) -> list[int]:
        """Return the `BATCH_SIZE` most informative notes of `pool`, for `label` or else for every label."""
        from notesift.training.active_learning import rank_unlabelled

        texts: list[str] = []
        character_count = 0
        with open_transaction(self._store.path) as connection:
            for note in pool:
                texts.append(fetch_note(connection, note)["text"])
                if (character_count := character_count + len(texts[-1])) > _MAX_POOL_CHARACTERS:
                    break
        if not texts:
            return []
        answers = self._load_training_answers(label)
        with self._store.use_pipeline() as pipeline:
            ranking = rank_unlabelled(answers, texts, self._store.task, pipeline)
        return [pool[index] for index in ranking[:BATCH_SIZE]]

    def _load_training_answers(self, label: str) -> Annotations:
        """Omit the validation cohort, which must not influence the choice of training notes."""
        store = self._store
        notes: list[AnnotatedNote] = []
        labels = tuple(store.metadata.labels)
        if store.get_progress().reviewed:
            answers = read_annotations(export_table(store)[0], tasks=[store.task] if store.task else [])
            notes, labels = [note for note in answers.notes if note.cohort != "validation"], answers.labels
        if label:
            notes = [
                replace(note, labels=note.labels & {label}, unjudged=frozenset())
                for note in notes
                if label in labels and label not in note.unjudged
            ]
        return Annotations(notes, (label,) if label else labels, code_system=store.code_system)
