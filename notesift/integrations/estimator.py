"""notesift's training methods as a scikit-learn classifier over texts."""

import warnings
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from notesift.annotations.dataset import AnnotatedNote, Annotations, build_label_matrix
from notesift.corpora.batching import iter_batches
from notesift.models.task import TaskSpec
from notesift.nlp.options import PipelineOptions
from notesift.nlp.pipeline import Pipeline
from notesift.training.estimator import (
    CUSTOM_TASK,
    DEFAULT_METHOD,
    Estimator,
    TrainingConfig,
    get_method_name,
    load_estimator_class,
)
from notesift.training.fitting import train_model
from notesift.training.model_directory import InMemoryModel
from notesift.training.persistence import build_directory_content
from notesift.training.task_files import resolve_task_path

_MIN_CLASS_COUNT = 2
"""Lower than for `train`, since the caller's cross-validation removes examples from each fit."""


def _outputs_probabilities(classifier: NoteClassifier) -> bool:
    return load_estimator_class(get_method_name(classifier.method)).outputs_probabilities


class NoteClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A binary, multiclass or multi-label classifier of texts, with thresholds selected out of fold.

    Args:
        task: A task file, a `TaskSpec` or a task's name, for its rules and constraints. The targets must then be named
            after its labels: a named Series, or a DataFrame.
        method: A registered method's name, `package.module:object`, or a subclass of `notesift.Estimator`.
        encoder: For the method `encoder`, a directory with `model.onnx` and `tokenizer.json`.
        rule_features: Use the matches of the task's rules as features.
        options: The pipeline options, or None for the defaults.

    Attributes:
        classes_: The sorted classes, or a row of [0, 1] for each label of multi-label targets.
        labels_: The label of `model_` for each column of the targets, or for each class if there are more than two.
        model_: The fitted `notesift.Model`, which `notesift.label` accepts.
        remarks_: The warnings of training.
    """

    def __init__(
        self,
        task: str | Path | TaskSpec = CUSTOM_TASK,
        *,
        method: str | type[Estimator] = DEFAULT_METHOD,
        encoder: str | Path | None = None,
        rule_features: bool = True,
        options: PipelineOptions | None = None,
    ) -> None:
        self.task, self.method, self.encoder = task, method, encoder
        self.rule_features, self.options = rule_features, options

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_label = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_pipeline"}

    @cached_property
    def _pipeline(self) -> Pipeline:
        """Set by `fit`, and rebuilt after unpickling."""
        return Pipeline(self._options)

    def fit(self, X: Iterable[str], y: ArrayLike) -> Self:
        """Fit on the texts `X`. `y` has a class for each text, or a 0/1 column for each label, with NaN if unjudged."""
        texts = _validate_texts(X)
        check_consistent_length(texts, y)
        targets = self._encode_targets(y)
        encoder_directory = Path(self.encoder) if self.encoder else None
        task = self.task if isinstance(self.task, TaskSpec) else resolve_task_path(self.task)
        config = TrainingConfig(task, get_method_name(self.method), self.rule_features, encoder=encoder_directory)
        task_labels = config.task_spec.policy.labels
        if task_labels and set(task_labels).isdisjoint(self.labels_):
            raise ValueError(f"y must be named after the labels {', '.join(task_labels)}; got {self.labels_}.")
        labels = np.array(self.labels_, object)
        notes = [
            AnnotatedNote(str(index), text, frozenset(labels[row == 1]), frozenset(labels[np.isnan(row)]))
            for index, (text, row) in enumerate(zip(texts, targets, strict=True))
        ]
        self._options = self.options or PipelineOptions()
        self._pipeline = Pipeline(self._options)
        trained = train_model(config, Annotations(notes, tuple(labels), name="y"), self._pipeline, _MIN_CLASS_COUNT)
        content = build_directory_content(trained, texts, {"notes": len(texts)}, self._options)
        self.model_, self.remarks_ = InMemoryModel("classifier", *content), list(trained.remarks)
        if excluded := [label for label in self.labels_ if label not in trained.policy.labels]:
            warnings.warn(
                f"The labels {excluded} cannot be trained, and are never predicted: see remarks_.", stacklevel=2
            )
        return self

    def predict(self, X: Iterable[str]) -> NDArray[Any]:
        """Return each text's class, or a 0/1 matrix of shape (texts, labels)."""
        scores = self._predict_scores(X)
        if not self._is_multilabel and len(self.classes_) > 2:
            return np.asarray(self.classes_[self._build_score_matrix(scores).argmax(axis=1)])
        selected = build_label_matrix(list(map(self.model_.task.policy.select_labels, scores)), self.labels_)
        indicators = selected.toarray().astype(int)
        return np.asarray(indicators if self._is_multilabel else self.classes_[indicators[:, 0]])

    @available_if(_outputs_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Iterable[str]) -> NDArray[np.float64]:
        """Return probabilities of shape (texts, classes), or (texts, labels) for multi-label targets."""
        scores = self._build_score_matrix(self._predict_scores(X))
        if self._is_multilabel:
            return scores
        if len(self.classes_) == 2:
            return np.hstack([1 - scores, scores])
        scores += np.finfo(float).eps  # A text with no score gets the uniform distribution.
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))

    @available_if(lambda classifier: not _outputs_probabilities(classifier))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Iterable[str]) -> NDArray[np.float64]:
        """Return each score minus its threshold, or one-vs-rest scores, for a method without probabilities."""
        scores = self._build_score_matrix(self._predict_scores(X))
        if not self._is_multilabel and len(self.classes_) > 2:
            return scores
        scores -= [self.model_.task.policy.thresholds.get(label, np.finfo(float).eps) for label in self.labels_]
        return scores if self._is_multilabel else scores.ravel()

    def _encode_targets(self, y: Any) -> NDArray[np.float64]:
        """Set `classes_` and `labels_`, and return a matrix of shape (texts, labels) with 1, 0 or NaN."""
        y = y.toarray() if issparse(y) else y
        self._is_multilabel = np.ndim(y) == 2 and np.shape(y)[1] > 1
        if self._is_multilabel:
            table = pd.DataFrame(y)
            # scikit-learn's scorers infer the target type from `classes_`, and read arange(2) as binary.
            self.classes_, self.labels_ = np.tile([0, 1], (table.shape[1], 1)), list(map(str, table.columns))
            if not (table.isin([0, 1]) | table.isna()).all(axis=None) or len(set(self.labels_)) < len(self.labels_):
                raise ValueError("A two-dimensional y must have distinct columns of 0, 1 or NaN.")
            return np.asarray(table.astype("Float64").to_numpy(float, na_value=np.nan))
        name = y.columns[0] if isinstance(y, pd.DataFrame) else getattr(y, "name", None)
        values = column_or_1d(y)
        check_classification_targets(values)
        self.classes_, class_indices = np.unique(values, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y must have at least 2 classes; got {len(self.classes_)}.")
        indicators: NDArray[np.float64] = (class_indices[:, None] == np.arange(len(self.classes_))).astype(float)
        if len(self.classes_) > 2:
            self.labels_ = list(map(str, self.classes_))
            return indicators
        self.labels_ = [str(self.classes_[1] if name is None else name)]
        return indicators[:, 1:]

    def _predict_scores(self, X: Iterable[str]) -> list[dict[str, float]]:
        check_is_fitted(self, "model_")
        batches = map(self._pipeline.parse_texts, iter_batches(_validate_texts(X)))
        return [prediction.scores for batch in batches for prediction in self.model_.predict(batch)]

    def _build_score_matrix(self, scores: list[dict[str, float]]) -> NDArray[np.float64]:
        matrix: NDArray[np.float64] = build_label_matrix(scores, self.labels_).toarray()
        for label, sources in self.model_.task.policy.derived.items():
            if label in self.labels_:
                matrix[:, self.labels_.index(label)] = build_label_matrix(scores, sources).toarray().max(axis=1)
        return matrix


def _validate_texts(X: Any) -> list[str]:
    if isinstance(X, str):
        raise ValueError("X must be a sequence of texts; got one string.")
    if getattr(X, "ndim", 1) != 1:
        if X.shape[1:] != (1,):
            raise ValueError(f"X must have one column of texts; got the shape {X.shape}.")
        X = np.asarray(X, object)[:, 0]
    texts = list(X)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"X must contain only strings; got {type(text).__name__} at index {index}.")
    return list(map(str, texts))
