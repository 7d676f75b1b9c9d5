"""Score labels with the weights that `text_training` fits.

A label's text logit is that of the whole note, or the maximum over its passages. A second regression, the calibrator,
combines it with the rule matches. The encoder's model rescores the candidates that the linear model selects.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from notesift.models.base import Evidence, Prediction
from notesift.models.policy import DEFAULT_THRESHOLD
from notesift.nlp.arrays import BoolArray, HashArray, IntArray
from notesift.nlp.tokens import hash_token
from notesift.training.embedding import Encoder
from notesift.training.features import compute_length_scales, pool_by_note
from notesift.training.ngrams import hash_character_ngrams
from notesift.training.passages import (
    FloatArray,
    Floats,
    Passages,
    SparseFeatures,
    compute_dot_products,
    compute_probabilities,
    look_up,
    rank_in_group,
)

MAX_CANDIDATES = 3
"""The number of passages that the encoder embeds for each note and label."""
MIN_CANDIDATE_LOGIT = -4.0
_MAX_CACHED_WORDS = 60_000
_MAX_EVIDENCE = 5
_LENGTH_PENALTY = 1.0


@dataclass(frozen=True)
class TextWeights:
    """One fitted model. The first axis of each array but `keys` and `rule_keys` is the label."""

    keys: HashArray
    """The sorted feature hashes."""
    weights: Floats
    embedding_weights: Floats
    bias: FloatArray
    by_passage: BoolArray
    rule_keys: HashArray
    """The sorted hashes of the rules' labels."""
    rule_weights: FloatArray
    """For each of `build_rule_matrix`'s columns. They are added after pooling."""
    passage_count: FloatArray
    """The length of a long training note."""


def build_rule_matrix(rule_predictions: Sequence[Prediction], rule_keys: HashArray) -> FloatArray:
    """Return shape (notes, 2 * rule labels): each label's positive match, then each label's weaker match."""
    matrix = np.zeros((len(rule_predictions), 2, len(rule_keys)))
    columns = {key: column for column, key in enumerate(rule_keys.tolist())}
    for row, prediction in enumerate(rule_predictions if columns else ()):
        for label, score in prediction.scores.items():
            if score and (column := columns.get(hash_token(label))) is not None:
                matrix[row, int(score < DEFAULT_THRESHOLD), column] = 1
    return matrix.reshape(len(matrix), -1)


def mask_rule_passages(passages: Passages, label: str) -> BoolArray:
    """Return whether each passage starts the best evidence of a positive rule match for `label`."""
    spans = [
        (note, *prediction.evidence[label][0][:2])
        for note, prediction in enumerate(passages.rule_predictions)
        if prediction.scores.get(label, 0) >= DEFAULT_THRESHOLD and prediction.evidence.get(label)
    ]
    starts, ends = passages.find_overlapping(*np.array(spans, np.int64).reshape(-1, 3).T)
    mask = np.zeros(len(passages), bool)
    mask[starts[starts < ends]] = True
    return mask


def pool_maximum(note: IntArray, logits: FloatArray, note_count: int) -> FloatArray:
    """Return the highest of each note's `logits`, or -inf."""
    pooled = np.full(note_count, -np.inf)
    np.maximum.at(pooled, note, logits)
    return pooled


def select_top_rows(note: IntArray, logits: FloatArray, mask: BoolArray, count: int) -> IntArray:
    """Return up to `count` rows of `mask` for each note, with the highest `logits`."""
    rows = np.flatnonzero(mask)
    return rows[rank_in_group(note[rows], logits[rows]) < count]


class _TextScorer:
    def __init__(self, weights: TextWeights) -> None:
        self.weights = weights
        self._empty_cache = np.empty(0, np.uint64), np.empty((len(weights.bias), 0), np.float32)
        self._cache = self._empty_cache
        """Sorted word hashes, and each word's weight plus those of its n-grams. Replaced whole, so thread-safe."""

    def compute_logits(
        self, words: SparseFeatures, others: SparseFeatures, spellings: Mapping[int, str], row_count: int
    ) -> FloatArray:
        """Return shape (labels, rows)."""
        word_keys, word_weights = self._update_cache(spellings)
        logits = _sum_weights(word_keys, word_weights, words, row_count)
        logits += _sum_weights(self.weights.keys, self.weights.weights, others, row_count)
        return logits * compute_length_scales(words, row_count) + self.weights.bias[:, None]

    def _update_cache(self, spellings: Mapping[int, str]) -> tuple[HashArray, Floats]:
        keys, table = self._cache if len(self._cache[0]) < _MAX_CACHED_WORDS else self._empty_cache
        requested = np.fromiter(spellings, np.uint64, len(spellings))
        if len(missing := np.sort(requested[look_up(keys, requested) < 0])):
            ngrams = hash_character_ngrams(map(spellings.__getitem__, missing.tolist()))
            entries = SparseFeatures.join_parts(ngrams, SparseFeatures.from_arrays(np.arange(len(missing)), missing))
            sums = _sum_weights(self.weights.keys, self.weights.weights, entries, len(missing))
            positions = keys.searchsorted(missing)
            keys, table = np.insert(keys, positions, missing), np.insert(table, positions, sums, axis=1)
            self._cache = keys, table
        return keys, table


def _sum_weights(keys: HashArray, weights: Floats, entries: SparseFeatures, row_count: int) -> FloatArray:
    columns = look_up(keys, entries.key)
    known = np.flatnonzero(columns >= 0)
    rows, columns, values = entries.row[known].astype(np.intp), columns[known], entries.value[known]
    return np.array([np.bincount(rows, label_weights[columns] * values, row_count) for label_weights in weights], float)


class TextModel:
    def __init__(
        self, thresholds: Mapping[str, float], method: str, stages: Sequence[TextWeights], encoder: Encoder | None
    ) -> None:
        """`stages` has the linear model, followed by the encoder's if there is an `encoder`."""
        self._thresholds, self._method, self._encoder = thresholds, method, encoder
        self._scorers = [_TextScorer(weights) for weights in stages]
        self._linear = stages[0]
        self.weighted_keys = np.unique(np.concatenate([weights.keys for weights in stages]))
        if len(self._linear.bias) != len(thresholds):
            raise ValueError(f"it lists {len(thresholds)} labels, and has weights for {len(self._linear.bias)}")

    def predict(self, passages: Passages) -> list[Prediction]:
        note_count, note = len(passages.texts), passages.note
        passage_counts = np.bincount(note, minlength=note_count)
        rule_matrix = build_rule_matrix(passages.rule_predictions, self._linear.rule_keys)
        stages = [self._score_stage(scorer, passages, rule_matrix) for scorer in self._scorers]
        predictions = [Prediction() for _ in passages.texts]
        encoder = self._encoder.copy_with_cache() if self._encoder else None
        for index, (label, threshold) in enumerate(self._thresholds.items()):
            by_passage, is_match = self._linear.by_passage[index], mask_rule_passages(passages, label)
            has_match = np.bincount(note[is_match], minlength=note_count) > 0
            # The maximum over more passages than in training is more often a false positive.
            penalty = _LENGTH_PENALTY * np.log(np.maximum(passage_counts / self._linear.passage_count, 1)) * ~has_match
            passage_logits, note_logits = (logits[index] for logits in stages[0])
            logits = passage_logits - penalty[note] if by_passage else note_logits
            if encoder:
                weights = self._scorers[1].weights.embedding_weights[index]
                is_candidate = logits >= MIN_CANDIDATE_LOGIT
                if by_passage:
                    rows = select_top_rows(note, np.where(is_match, np.inf, logits), is_candidate, MAX_CANDIDATES)
                    vectors, base = encoder(passages.get_texts(rows)), stages[1][0][index] - penalty[note]
                else:
                    rows = np.flatnonzero(is_candidate & (passage_counts > 0))
                    vectors, base = (
                        encoder.embed_notes([passages.texts[row] for row in rows.tolist()]),
                        stages[1][1][index],
                    )
                logits = logits.clip(max=MIN_CANDIDATE_LOGIT)
                logits[rows] = base[rows] + (vectors * weights).sum(axis=1)
            pooled = pool_maximum(note, logits if by_passage else logits[note], note_count)
            scores = compute_probabilities(pooled)
            for prediction, score in zip(predictions, scores.tolist(), strict=True):
                if score:
                    prediction.scores[label] = score
            is_positive = (scores >= threshold) & (scores > 0)
            for row in np.flatnonzero(is_positive & has_match).tolist():
                predictions[row].evidence[label] = list(passages.rule_predictions[row].evidence[label])
            needs_evidence = (is_positive & ~has_match)[note]
            if by_passage:
                needs_evidence[needs_evidence] = compute_probabilities(logits[needs_evidence]) >= threshold
            ranking = logits if by_passage else passage_logits
            rows = select_top_rows(note, ranking, needs_evidence, _MAX_EVIDENCE if by_passage else 1)
            for row in rows[np.argsort(-ranking[rows], kind="stable")].tolist():
                evidence = Evidence(int(passages.start[row]), int(passages.end[row]), self._method)
                predictions[note[row]].evidence.setdefault(label, []).append(evidence)
        return predictions

    @staticmethod
    def _score_stage(scorer: _TextScorer, passages: Passages, rule_matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the logits of passages and of notes, with the rules' terms and without the embeddings'."""
        entries = passages.word_features, passages.text_features
        note_logits = compute_dot_products(scorer.weights.rule_weights, rule_matrix)
        passage_logits = scorer.compute_logits(*entries, passages.words, len(passages)) + note_logits[:, passages.note]
        if not scorer.weights.by_passage.all():
            words, others = (pool_by_note(part, passages) for part in entries)
            note_logits += scorer.compute_logits(words, others, passages.words, len(passages.texts))
        return passage_logits, note_logits
