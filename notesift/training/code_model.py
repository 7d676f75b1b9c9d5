"""Score codes with the weights that `code_training` fits.

A code's logit is a function of its indicators that all codes share: whether the rules give it, a concept with that code
is mentioned, or its title occurs. The codes that occur in training add sparse corrections.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from notesift.models.base import Evidence, Prediction
from notesift.models.policy import DEFAULT_THRESHOLD
from notesift.models.task import TaskSpec
from notesift.nlp.arrays import HashArray, IntArray, expand_ranges
from notesift.training.embedding import Encoder
from notesift.training.features import find_untrained_codes, hash_rule_feature, map_to_training_code
from notesift.training.passages import (
    FloatArray,
    Floats,
    Passages,
    SparseFeatures,
    compute_dot_products,
    compute_probabilities,
    look_up,
)
from notesift.training.title_index import match_titles

RULE_BITS, TITLE_BITS = 0b000011, 0b110000
"""An indicator mask has two bits, positive and weak, for each of the rules, the concepts and the titles."""
POSITIVE_RULE_BIT, WEAK_TITLE_BIT = 0b000001, 0b100000
MASK_BITS = (np.arange(64)[:, None] >> np.arange(6) & 1).astype(float)
"""The bits of each mask, as a row."""
_MIN_SCORE = 0.05

type Sources = list[tuple[Prediction, Prediction, Prediction]]


@dataclass(frozen=True)
class CodeWeights:
    labels: NDArray[np.str_]
    """The annotated codes."""
    codes: NDArray[np.str_]
    """The codes that have corrections. They index the first axis of the next three arrays."""
    bias: FloatArray
    indicator_weights: FloatArray
    embedding_weights: Floats
    shared_logits: FloatArray
    """For each indicator mask."""
    title_index: NDArray[np.void]
    keys: HashArray
    """Sorted feature hashes. A hash is repeated for each code that has a weight for it."""
    key_codes: IntArray
    key_weights: Floats


def list_sources(passages: Passages, title_index: NDArray[np.void], labels: list[str]) -> Sources:
    """Return each note's predictions by the rules, the concepts and the titles."""
    titles = match_titles(passages, title_index, labels)
    return list(zip(passages.rule_predictions, passages.concept_predictions, titles, strict=True))


def build_masks(sources: Sequence[Prediction], labels: Collection[str]) -> dict[str, int]:
    """Return the indicator mask of each code that one note's `sources` score."""
    masks: dict[str, int] = {}
    for index, prediction in enumerate(sources):
        ranked = sorted(prediction.scores.items(), key=lambda item: item[1])
        for code, score in {map_to_training_code(code, labels): score for code, score in ranked}.items():
            masks[code] = masks.get(code, 0) | (1 if score >= DEFAULT_THRESHOLD else 2) << 2 * index
    return masks


def build_note_features(passages: Passages) -> SparseFeatures:
    """Return each note's text features, and the codes that the rules give it, which can exclude other codes."""
    cells = [
        (row, hash_rule_feature(code, "on"))
        for row, prediction in enumerate(passages.rule_predictions)
        for code, score in prediction.scores.items()
        if score >= DEFAULT_THRESHOLD
    ]
    rule_features = SparseFeatures.from_arrays([row for row, _ in cells], [key for _, key in cells])
    return SparseFeatures.join_parts(passages.text_features.map_rows(passages.note), rule_features)


def embed_reports(passages: Passages, encoder: Encoder | None) -> Floats:
    embeddings = np.zeros((len(passages.texts), encoder.dimension_count if encoder else 0), np.float32)
    if encoder:
        notes, vectors = encoder.embed_findings(passages)
        embeddings[notes] = vectors
    return embeddings


class CodeModel:
    def __init__(self, task: TaskSpec, method: str, weights: CodeWeights, encoder: Encoder | None = None) -> None:
        self._task, self._method, self._weights, self._encoder = task, method, weights, encoder
        self._labels, self._codes = frozenset(weights.labels.tolist()), weights.codes.tolist()
        self._columns = {code: column for column, code in enumerate(self._codes)}
        self._shared_scores: list[float] = compute_probabilities(weights.shared_logits).tolist()
        self._keys, starts = np.unique(weights.keys, return_index=True)
        self._bounds = np.append(starts, len(weights.keys))

    def predict(self, passages: Passages) -> list[Prediction]:
        sources = list_sources(passages, self._weights.title_index, self._weights.labels.tolist())
        all_scores = self.compute_scores(passages, sources, embed_reports(passages, self._encoder))
        predictions = [Prediction(scores) for scores in all_scores]
        rows, columns, terms = self._expand_entries(passages.text_features)
        # Only the terms of scored codes can select evidence.
        is_scored = np.zeros((len(predictions), len(self._codes)), bool)
        for note, scores in enumerate(all_scores):
            is_scored[note, [self._columns[code] for code in scores if code in self._columns]] = True
        selected = np.flatnonzero(is_scored[passages.note[rows], columns])
        selected = selected[np.lexsort((-rows[selected], terms[selected]))]
        best_rows = dict(
            zip(
                zip(passages.note[rows[selected]].tolist(), columns[selected].tolist(), strict=True),
                rows[selected].tolist(),
                strict=True,
            )
        )
        for note, prediction in enumerate(predictions):
            prediction.details["other_codes"] = find_untrained_codes(passages.rule_predictions[note], self._labels)
            # Evidence is that of the first source, or else the passage with the strongest feature.
            for source in sources[note]:
                for code, evidence in source.evidence.items():
                    if evidence and (label := map_to_training_code(code, self._labels)) in prediction.scores:
                        prediction.evidence.setdefault(label, list(evidence))
            for code in self._task.policy.select_labels(prediction.scores):
                if code not in prediction.evidence:
                    row = best_rows.get((note, self._columns.get(code, -1)), passages.note.searchsorted(note))
                    prediction.evidence[code] = [
                        Evidence(int(passages.start[row]), int(passages.end[row]), self._method)
                    ]
        return predictions

    def compute_scores(self, passages: Passages, sources: Sources, embeddings: Floats) -> list[dict[str, float]]:
        weights, shape = self._weights, (len(passages.texts), len(self._codes))
        rows, columns, terms = self._expand_entries(build_note_features(passages))
        shifts = np.bincount(rows * shape[1] + columns, terms, shape[0] * shape[1]).reshape(shape).astype(float)
        shifts += compute_dot_products(embeddings, weights.embedding_weights)
        all_scores: list[dict[str, float]] = []
        for row, note_sources in enumerate(sources):
            all_scores.append({})
            for code, mask in build_masks(note_sources, self._labels).items():
                if (column := self._columns.get(code)) is not None:
                    shared_shift = weights.shared_logits[mask] - weights.shared_logits[0]
                    shifts[row, column] += shared_shift + weights.indicator_weights[column] @ MASK_BITS[mask]
                elif score := self._score_untrained_code(code, mask, note_sources[0].scores):
                    all_scores[row][code] = score
        scores = compute_probabilities(shifts + weights.bias)
        # A frequent code has a high prior, which is not evidence: the note must at least double its odds.
        for row, column in np.argwhere((scores >= _MIN_SCORE) & (shifts > np.log(2))).tolist():
            all_scores[row][self._codes[column]] = float(scores[row, column])
        return all_scores

    def _score_untrained_code(self, code: str, mask: int, rule_scores: Mapping[str, float]) -> float:
        """The training data say nothing about `code`, so it keeps at least a positive score of the rules."""
        score = self._shared_scores[mask]
        if mask & POSITIVE_RULE_BIT:
            return max(score, rule_scores.get(code, 0))
        assert self._task.code_system
        return (
            score if score >= _MIN_SCORE and (code in self._labels or self._task.code_system.is_billable(code)) else 0
        )

    def _expand_entries(self, entries: SparseFeatures) -> tuple[IntArray, IntArray, Any]:
        """Return the row, the code's column and the weight of each weight that `entries` select."""
        indices = look_up(self._keys, entries.key)
        rows, indices = entries.row[indices >= 0].astype(np.int64), indices[indices >= 0]
        starts, ends = self._bounds[indices], self._bounds[indices + 1]
        cells = expand_ranges(starts, ends)
        return rows.repeat(ends - starts), self._weights.key_codes[cells], self._weights.key_weights[cells]
