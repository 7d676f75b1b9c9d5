"""Score the `linear` and `encoder` models of format version 1, which have their own features and ONNX weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from notesift.models.base import Prediction
from notesift.models.policy import DEFAULT_THRESHOLD
from notesift.models.task import TaskSpec
from notesift.nlp.arrays import HashArray, IntArray, expand_ranges
from notesift.nlp.pipeline import Batch
from notesift.nlp.tokens import hash_token
from notesift.training.embedding import Encoder
from notesift.training.estimator import Files
from notesift.training.features import (
    STATUS_HASHES,
    BatchColumns,
    deduplicate_features,
    extract_document_features,
    get_assertion_statuses,
    hash_pair,
    hash_rule_feature,
    map_to_training_code,
)
from notesift.training.onnx_estimators import OnnxEstimator
from notesift.training.passages import Floats, Passages, SparseFeatures, invert_indices, look_up, rank_in_group
from notesift.training.weights import Weights

if TYPE_CHECKING:
    from notesift.annotations.dataset import Annotations

_MIN_CANDIDATE_SCORE = 0.03
_MAX_CANDIDATES = 8
_EMBEDDING_SCALE = 4


class Format1Estimator(OnnxEstimator):
    @staticmethod
    def can_load(method: str, files: Files) -> bool:
        return method in ("linear", "encoder") and "weights.onnx" in files

    def fit(self, passages: Passages, annotations: Annotations) -> Files:
        raise TypeError("Models of format version 1 are read-only.")

    def load(self, files: Files) -> None:
        super().load(files)
        self._weighted_keys = self._weights.keys
        self._encoder = Encoder(files) if self.config.method == "encoder" else None
        if self._encoder and not self.task.code_system:
            self._second_pass_weights = Weights(files, "encoded")
            self._weighted_keys = np.union1d(self._weights.keys, self._second_pass_weights.keys)

    def extract_features(self, batch: Batch, rule_predictions: Sequence[Prediction]) -> Passages:
        passages = super().extract_features(batch, rule_predictions)
        if not self.config.uses_rules:
            return passages
        return replace(passages, rule_features=_extract_rule_features(passages, self.task))

    def _extract_text_features(self, columns: BatchColumns) -> SparseFeatures:
        if self.task.code_system:
            return extract_document_features(columns)
        return _extract_passage_features(columns, self._weighted_keys)

    def _score_passages(self, passages: Passages) -> Floats:
        entries = SparseFeatures.join_parts(passages.features, _extract_length_features(passages))
        scores = self._weights(entries, len(passages))
        if self._encoder:
            rows = _select_candidates(passages, scores)
            embeddings = _to_sparse_features(np.arange(len(rows)), self._encoder(passages.get_texts(rows)))
            entries = SparseFeatures.join_parts(entries.map_rows(invert_indices(rows, len(passages))), embeddings)
            scores = scores.clip(max=_MIN_CANDIDATE_SCORE)
            scores[rows] = self._second_pass_weights(entries, len(rows))
        return scores

    def _score_documents(self, passages: Passages) -> NDArray[np.float64]:
        entries = passages.features.map_rows(passages.note)
        if self._encoder:
            entries = SparseFeatures.join_parts(entries, _to_sparse_features(*self._encoder.embed_findings(passages)))
        return self._weights(entries, len(passages.texts)).astype(float)


def _to_sparse_features(rows: IntArray, vectors: Floats) -> SparseFeatures:
    keys = np.array([hash_token(f"embedding {dimension}") for dimension in range(vectors.shape[1])], np.uint64)
    return SparseFeatures.from_arrays(
        rows.repeat(len(keys)), np.tile(keys, len(rows)), _EMBEDDING_SCALE * vectors.ravel()
    )


def _select_candidates(passages: Passages, scores: Floats) -> IntArray:
    """Return the rows to embed: for each note and label, the top passages that reach `_MIN_CANDIDATE_SCORE`."""
    rows, columns = np.nonzero(scores >= _MIN_CANDIDATE_SCORE)
    ranks = rank_in_group(passages.note[rows] * scores.shape[1] + columns, scores[rows, columns])
    return np.unique(rows[ranks < _MAX_CANDIDATES])


def _compute_length_keys(keys: HashArray | np.uint64, length_buckets: IntArray) -> HashArray:
    """Cross `keys` with the note length: bucket b is a note of 2 ** b passages."""
    return np.asarray(hash_pair(length_buckets.astype(np.uint64) + np.uint64(hash_token("note length")), keys))


def _extract_length_features(passages: Passages) -> SparseFeatures:
    """The note's length bucket, for each passage and crossed with each rule match."""
    length_buckets = np.log2(np.bincount(passages.note)[passages.note]).astype(np.int64)
    rule_features = passages.rule_features._replace(
        key=_compute_length_keys(passages.rule_features.key, length_buckets[passages.rule_features.row])
    )
    return SparseFeatures.join_parts(
        SparseFeatures.from_arrays(np.arange(len(passages)), _compute_length_keys(np.uint64(0), length_buckets)),
        rule_features,
    )


def _extract_passage_features(columns: BatchColumns, weighted_keys: HashArray) -> SparseFeatures:
    """Unigrams, bigrams, and concepts with their assertion status, scaled by passage length ** -0.25."""
    spans, concepts = columns.batch.mentions.spans, columns.concept
    selected = np.flatnonzero((look_up(weighted_keys, hash_pair(concepts[:, None], STATUS_HASHES)) >= 0).any(axis=1))
    spans, concepts = spans[selected], concepts[selected]
    concepts = hash_pair(concepts, STATUS_HASHES[get_assertion_statuses(columns.batch.compute_flags(spans))])
    following = np.append(columns.word[1:], np.uint64(0))[: len(columns.word)]
    following[columns.token_starts + columns.sizes - 1] = hash_token("passage end")
    rows = np.concatenate([columns.passage, columns.passage, columns.passage[spans.start]])
    keys = np.concatenate([columns.word, hash_pair(columns.word, following), concepts])
    return deduplicate_features(
        SparseFeatures.from_arrays(rows, keys, (columns.sizes.astype(np.float32) ** -0.25)[rows])
    )


def _extract_rule_features(passages: Passages, task: TaskSpec) -> SparseFeatures:
    """Each label that the rules scored, at its best passage. Rule ids change between releases, so they are unused.

    A positive label also sets a feature for each label that it excludes, on every passage of the note.
    """
    entries, labels, exclusive = [], task.policy.thresholds, task.constraints.exclusive
    for note, prediction in enumerate(passages.rule_predictions):
        note_span, seen_labels = (note, 0, len(passages.texts[note])), set()
        for rule_label, score in sorted(prediction.scores.items(), key=lambda item: -item[1]):
            label = map_to_training_code(rule_label, labels) if task.code_system else rule_label
            if label not in seen_labels and (evidence := prediction.evidence.get(rule_label)):
                seen_labels.add(label)
                span, is_positive = (note, *evidence[0][:2]), score >= DEFAULT_THRESHOLD
                entries.append((*span, hash_rule_feature(label, "on" if is_positive else "weak"), 1.0))
                if task.code_system:
                    entries.append((*span, hash_rule_feature(label, "score"), score))
                elif is_positive and label in exclusive:
                    entries += [
                        (*note_span, hash_rule_feature(other, "rival"), 1.0) for other in exclusive if other != label
                    ]
    if not entries:
        return SparseFeatures.from_arrays()
    notes, starts, ends, keys, values = zip(*entries, strict=True)
    row_starts, row_ends = passages.find_overlapping(notes, starts, ends)
    sizes = np.minimum(row_ends - row_starts, 1) if task.code_system else row_ends - row_starts
    return SparseFeatures.from_arrays(
        expand_ranges(row_starts, row_starts + sizes), np.array(keys, np.uint64).repeat(sizes), np.repeat(values, sizes)
    )
