"""The estimators whose weights are an ONNX graph: `bow` and `similarity`.

The fitting modules are imported inside `fit`, so that labelling does not load scikit-learn, SciPy or pandas.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from notesift.models.base import Evidence, Prediction
from notesift.models.task import TaskSpec
from notesift.nlp.arrays import IntArray
from notesift.nlp.pipeline import Batch
from notesift.training import features
from notesift.training.estimator import Estimator, Files
from notesift.training.passages import Floats, Passages, SparseFeatures, invert_indices, rank_in_group
from notesift.training.weights import Weights

if TYPE_CHECKING:
    from notesift.annotations.dataset import Annotations

_MIN_CODE_SCORE, _MIN_SCORE_WITH_UNTRAINED_CODES = 0.05, 0.5
_MAX_EVIDENCE = 5
_DECIMALS = 4


class OnnxEstimator(Estimator[Passages]):
    """Scores whole documents where the labels are codes. Otherwise a note's score is that of its best passage."""

    @abstractmethod
    def _extract_text_features(self, columns: features.BatchColumns) -> SparseFeatures: ...

    def extract_features(self, batch: Batch, rule_predictions: Sequence[Prediction]) -> Passages:
        columns = features.BatchColumns(batch)
        return columns.build_passages(self._extract_text_features(columns), rule_predictions, self.task)

    def concatenate_features(self, parts: Sequence[Passages]) -> Passages:
        return Passages.join_parts(parts)

    def load(self, files: Files) -> None:
        self._weights = Weights(files)
        self._thresholds = np.array(list(self.task.policy.thresholds.values()))
        if self._weights.label_count != len(self.task.labels):
            raise ValueError(
                f"it lists {len(self.task.labels)} labels, and has weights for {self._weights.label_count}"
            )

    def predict(self, passages: Passages) -> list[Prediction]:
        return self._predict_by_document(passages) if self.task.code_system else self._predict_by_passage(passages)

    def _score_passages(self, passages: Passages) -> Floats:
        return self._weights(passages.text_features, len(passages))

    def _score_documents(self, passages: Passages) -> NDArray[np.float64]:
        return self._weights(passages.features.map_rows(passages.note), len(passages.texts)).astype(float)

    def _predict_by_passage(self, passages: Passages) -> list[Prediction]:
        label_count = len(self.task.labels)
        scores = self._score_passages(passages).astype(float).round(_DECIMALS)
        note_scores = np.zeros((len(passages.texts), label_count))
        notes, first_rows = np.unique(passages.note, return_index=True)
        note_scores[notes] = np.maximum.reduceat(scores, first_rows)
        predictions = self._build_predictions(note_scores)

        rows, columns = np.nonzero((scores >= self._thresholds) & (scores > 0))
        ranks = rank_in_group(passages.note[rows] * label_count + columns, scores[rows, columns])
        order = ranks.argsort(kind="stable")[: np.count_nonzero(ranks < _MAX_EVIDENCE)]
        self._add_evidence(predictions, passages, rows[order], columns[order])
        return predictions

    def _predict_by_document(self, passages: Passages) -> list[Prediction]:
        scores = self._score_documents(passages)
        # A frequent code has a high prior, which is not evidence: the score must exceed that of an empty document.
        prior = self._weights(SparseFeatures.from_arrays(), 1)
        scores[(scores < _MIN_CODE_SCORE) | (scores <= np.minimum(2 * prior, (1 + prior) / 2))] = 0
        # If the rules predict a code absent from the training data, a fallback to the best trained code is an error.
        column_by_label = {label: index for index, label in enumerate(self.task.labels)}
        untrained = [bool(features.find_untrained_codes(rules, column_by_label)) for rules in passages.rule_predictions]
        scores[np.array(untrained, bool)[:, None] & (scores < _MIN_SCORE_WITH_UNTRAINED_CODES)] = 0
        scores = scores.round(_DECIMALS)
        predictions = self._build_predictions(scores)

        # Evidence comes from the rules if they predict the code, and otherwise from the highest-scoring passage.
        needs_evidence = (scores > 0) & ((scores >= self._thresholds) | (scores == scores.max(axis=1, keepdims=True)))
        for note, rule_prediction in enumerate(passages.rule_predictions):
            for code, evidence in rule_prediction.evidence.items():
                label = features.map_to_training_code(code, column_by_label)
                if evidence and label in predictions[note].scores:
                    predictions[note].evidence.setdefault(label, []).extend(evidence)
                    needs_evidence[note, column_by_label[label]] = False
        notes, columns = np.nonzero(needs_evidence)
        selected = np.flatnonzero(needs_evidence.any(axis=1)[passages.note])
        row_scores = self._weights(passages.features.map_rows(invert_indices(selected, len(passages))), len(selected))
        bounds = passages.note[selected].searchsorted(np.stack([notes, notes + 1]))
        rows = [
            start + row_scores[start:end, index].argmax() for start, end, index in zip(*bounds, columns, strict=True)
        ]
        self._add_evidence(predictions, passages, selected[np.array(rows, np.int64)], columns)
        return predictions

    def _build_predictions(self, scores: np.ndarray) -> list[Prediction]:
        predictions = [Prediction() for _ in scores]
        notes, columns = np.nonzero(scores)
        for note, column, score in zip(notes.tolist(), columns.tolist(), scores[notes, columns].tolist(), strict=True):
            predictions[note].scores[self.task.labels[column]] = score
        return predictions

    def _add_evidence(
        self, predictions: list[Prediction], passages: Passages, rows: IntArray, columns: IntArray
    ) -> None:
        spans = np.array([passages.note[rows], passages.start[rows], passages.end[rows], columns]).T.tolist()
        for note, start, end, column in spans:
            evidence = Evidence(start, end, self.config.method)
            predictions[note].evidence.setdefault(self.task.labels[column], []).append(evidence)


class BagOfWordsEstimator(OnnxEstimator):
    """A weighted bag of words and concepts, by passage."""

    outputs_probabilities = False

    @classmethod
    def supports_task(cls, task: TaskSpec) -> bool:
        return task.code_system is None

    def fit(self, passages: Passages, annotations: Annotations) -> Files:
        from notesift.training.baselines import fit_bow

        return fit_bow(passages, annotations, self.task.labels)

    def _extract_text_features(self, columns: features.BatchColumns) -> SparseFeatures:
        return features.extract_bag_features(columns)


class SimilarityEstimator(OnnxEstimator):
    """Word overlap with each code's training documents, relative to the best code's."""

    outputs_probabilities = False
    supported_options = frozenset({"concept_weight", "drop_negated"})

    @classmethod
    def supports_task(cls, task: TaskSpec) -> bool:
        return task.code_system is not None

    def fit(self, passages: Passages, annotations: Annotations) -> Files:
        from notesift.training.baselines import fit_similarity

        return fit_similarity(passages, annotations, self.task.labels)

    def _extract_text_features(self, columns: features.BatchColumns) -> SparseFeatures:
        return features.extract_overlap_features(columns, self.config.concept_weight, self.config.drop_negated)

    def _score_documents(self, passages: Passages) -> NDArray[np.float64]:
        scores = super()._score_documents(passages)
        return scores / scores.max(axis=1, keepdims=True, initial=1e-9)
