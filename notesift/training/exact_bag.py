"""Moseley's bag of words (Advanced Care Planning BoW Model, 2017), step for step, as a baseline."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from notesift.errors import NotesiftError
from notesift.models.base import Prediction
from notesift.models.task import TaskSpec
from notesift.nlp.tokens import hash_token
from notesift.training.estimator import Estimator, Files
from notesift.training.weights import read_array, serialize_array

if TYPE_CHECKING:
    from notesift.annotations.dataset import Annotations

_FILE = "bags.npy"
_PUNCTUATION = re.compile(r"[^\w\s]|_")
_EXTRA_WHITESPACE = re.compile(r"(?<=\s)\s+")


def clean_text(text: str) -> list[str]:
    """Lower-case `text`, remove bracketed spans and punctuation, and split it on spaces."""
    *bracketed_parts, remainder = text.replace("\n", " ").lower().split("]")
    text = (
        "".join(part.partition("[")[0].rstrip(" ") + " " if "[" in part else part for part in bracketed_parts)
        + remainder
    )
    return _EXTRA_WHITESPACE.sub("", _PUNCTUATION.sub("", text)).strip().split(" ")


def build_bag_files(quotes: Sequence[Iterable[str]]) -> Files:
    """Build the bags from each label's quotes. A word is stored as its hash and its length."""
    rows = {
        (hash_token(word), len(word), label)
        for label, label_quotes in enumerate(quotes)
        for quote in label_quotes
        for word in clean_text(quote)
        if word
    }
    return {_FILE: serialize_array(np.array(sorted(rows), np.uint64).reshape(-1, 3))}


class ExactBagEstimator(Estimator):
    """A note's score is the count of a label's words that it contains, also as substrings. There is no evidence."""

    outputs_probabilities = False
    fold_count = 20  # Scores grow with the bag, so a fold's bag must be nearly complete.

    @classmethod
    def supports_task(cls, task: TaskSpec) -> bool:
        return task.code_system is None

    @classmethod
    def select_trainable_labels(cls, annotations: Annotations, labels: list[str], remarks: list[str]) -> list[str]:
        from notesift.annotations.labels import format_truncated_list

        quoted = {label for note in annotations.notes for label in note.quotes}
        if not quoted.intersection(labels):
            raise NotesiftError(
                f"bow-exact requires quoted passages, and {annotations.name} has none in a column such as "
                f"'{labels[0]} Text'. Use --method bow or linear."
            )
        if unquoted := [label for label in labels if label not in quoted]:
            remarks.append(
                "These labels are excluded from the model, as bow-exact requires quoted passages: "
                f"{format_truncated_list(unquoted)}."
            )
        return [label for label in labels if label in quoted]

    def fit(self, texts: Iterable[str], annotations: Annotations) -> Files:
        notes = annotations.notes
        return build_bag_files(
            [[quote for note in notes for quote in note.quotes.get(label, ())] for label in self.task.labels]
        )

    def load(self, files: Files) -> None:
        rows = read_array(files[_FILE])
        self._word_hashes, self._lengths = set(rows[:, 0].tolist()), sorted(set(rows[:, 1].tolist()))
        self._bags = {label: set(rows[rows[:, 2] == index, 0].tolist()) for index, label in enumerate(self.task.labels)}
        self._find_cached_subwords = lru_cache(2**16)(self._find_subwords)

    def predict(self, texts: Iterable[str]) -> list[Prediction]:
        return [Prediction(self._count_matches(text)) for text in texts]

    def _count_matches(self, text: str) -> dict[str, float]:
        matches = set[int]().union(*map(self._find_cached_subwords, set(clean_text(text))))
        return {label: float(count) for label, bag in self._bags.items() if (count := len(matches & bag))}

    def _find_subwords(self, word: str) -> frozenset[int]:
        parts = (word[start : start + size] for size in self._lengths for start in range(len(word) - size + 1))
        return frozenset(self._word_hashes.intersection(map(hash_token, parts)))
