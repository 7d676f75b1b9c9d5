"""The `linear` and `encoder` methods.

The fitting modules are imported on use, so that labelling does not load SciPy or pandas.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from notesift.models.base import Prediction
from notesift.nlp.arrays import HashArray
from notesift.nlp.pipeline import Batch
from notesift.training import features
from notesift.training.code_model import CodeModel, CodeWeights, embed_reports, list_sources
from notesift.training.embedding import Encoder, load_encoder_files
from notesift.training.estimator import Estimator, Files
from notesift.training.passages import Passages, SparseFeatures
from notesift.training.text_model import TextModel, TextWeights
from notesift.training.title_index import extract_prefix_features
from notesift.training.weights import read_array, serialize_arrays

if TYPE_CHECKING:
    from notesift.annotations.dataset import Annotations
    from notesift.evaluation.splits import Fold

_STAGE_FILES = ("linear.npz", "encoded.npz")
_CODE_FILE = "codes.npz"


class LinearEstimator(Estimator[Passages]):
    """Logistic regression on word and character n-grams, concepts and rule matches."""

    supported_options = frozenset({"rule_features"})
    _model: CodeModel | TextModel
    _weighted_keys: HashArray | None = None

    def extract_features(self, batch: Batch, rule_predictions: Sequence[Prediction]) -> Passages:
        if not self.config.uses_rules:
            rule_predictions = [Prediction() for _ in batch.texts]
        columns = features.BatchColumns(batch)
        if code_system := self.task.code_system:
            entries = features.extract_document_features(columns, plain=True)
            concepts = features.predict_concept_codes(columns, code_system)
        else:
            entries, concepts = features.extract_text_features(columns, self._weighted_keys), []
        word_features, words = features.extract_words(columns)
        passages = columns.build_passages(entries, rule_predictions, self.task)
        passages = replace(passages, word_features=word_features, words=words, concept_predictions=concepts)
        if code_system:
            return replace(
                passages, text_features=SparseFeatures.join_parts(entries, extract_prefix_features(passages))
            )
        return passages

    def concatenate_features(self, parts: Sequence[Passages]) -> Passages:
        return Passages.join_parts(parts)

    def fit(self, passages: Passages, annotations: Annotations) -> Files:
        from notesift.evaluation.splits import make_folds

        return self.fit_folds(passages, annotations, make_folds(annotations, self.fold_count))[0]

    def fit_folds(
        self, passages: Passages, annotations: Annotations, folds: Sequence[Fold]
    ) -> tuple[Files, list[Mapping[str, float]]]:
        """Return the files and the out-of-fold scores. Fitting needs those, so one cross-validation serves both."""
        encoder = Encoder(load_encoder_files(self.config.encoder)).copy_with_cache() if self._has_encoder else None
        fit_files = self._fit_codes if self.task.code_system else self._fit_labels
        files, scores = fit_files(passages, annotations, folds, encoder)
        return files | (encoder.files if encoder else {}), scores

    def _fit_labels(
        self, passages: Passages, annotations: Annotations, folds: Sequence[Fold], encoder: Encoder | None
    ) -> tuple[Files, list[Mapping[str, float]]]:
        from notesift.training.text_training import TextTrainer

        stages, probabilities = TextTrainer(passages, annotations, self.task, folds).fit_stages(encoder)
        files = {name: serialize_arrays(vars(stage)) for name, stage in zip(_STAGE_FILES, stages, strict=False)}
        rows = probabilities.T.round(4).tolist()
        return files, [
            {label: score for label, score in zip(self.task.labels, row, strict=True) if score} for row in rows
        ]

    def _fit_codes(
        self, passages: Passages, annotations: Annotations, folds: Sequence[Fold], encoder: Encoder | None
    ) -> tuple[Files, list[Mapping[str, float]]]:
        from notesift.training.code_training import CodeTrainer

        embeddings = embed_reports(passages, encoder)
        trainer = CodeTrainer(passages, annotations, self.task, embeddings)
        scores: list[Mapping[str, float]] = [{}] * len(annotations)
        for train_rows, test_rows in folds:
            weights, test_passages = trainer.fit_rows(train_rows), passages[test_rows]
            sources = list_sources(test_passages, weights.title_index, list(self.task.labels))
            model = CodeModel(self.task, self.config.method, weights)
            fold_scores = model.compute_scores(test_passages, sources, embeddings[test_rows])
            for row, note_scores in zip(test_rows.tolist(), fold_scores, strict=True):
                scores[row] = note_scores
        return {_CODE_FILE: serialize_arrays(vars(trainer.fit_rows(np.arange(len(annotations)))))}, scores

    def load(self, files: Files) -> None:
        encoder = Encoder(files) if self._has_encoder else None
        if self.task.code_system:
            weights = CodeWeights(**read_array(files[_CODE_FILE]))
            self._model = CodeModel(self.task, self.config.method, weights, encoder)
        else:
            stages = [TextWeights(**read_array(files[name])) for name in _STAGE_FILES[: 2 if encoder else 1]]
            self._model = TextModel(self.task.policy.thresholds, self.config.method, stages, encoder)
            self._weighted_keys = self._model.weighted_keys

    def predict(self, passages: Passages) -> list[Prediction]:
        return self._model.predict(passages)

    @property
    def _has_encoder(self) -> bool:
        return "encoder" in self.supported_options


class EncoderEstimator(LinearEstimator):
    """`LinearEstimator` with sentence embeddings as additional features."""

    supported_options = frozenset({"rule_features", "encoder"})
