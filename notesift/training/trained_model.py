"""A trained estimator as a `Model`."""

from dataclasses import replace
from functools import partial
from typing import Any

from notesift.errors import NotesiftError
from notesift.models.base import Model, Prediction
from notesift.models.policy import DecisionPolicy
from notesift.nlp.pipeline import Batch
from notesift.training.estimator import Estimator, Files, TrainingConfig
from notesift.training.features import find_untrained_codes
from notesift.training.format_1 import Format1Estimator
from notesift.training.task_files import RULES_PREFIX, load_copied_rules


def predict_rules(rule_model: Model | None, batch: Batch) -> list[Prediction]:
    return rule_model.predict(batch) if rule_model else [Prediction() for _ in batch.texts]


def predict_validated(estimator: Estimator, features: Any, note_count: int) -> list[Prediction]:
    """Call `estimator.predict`, reject invalid output, and convert the scores to floats without zeros."""
    predictions, method, labels = estimator.predict(features), estimator.config.method, set(estimator.task.labels)
    if len(predictions) != note_count or not all(isinstance(prediction, Prediction) for prediction in predictions):
        raise NotesiftError(f"The method {method} must return one Prediction for each of the {note_count} notes.")
    for prediction in predictions:
        for label, score in prediction.scores.items():
            if not (label in labels or estimator.task.code_system) or not 0 <= score < float("inf"):
                raise NotesiftError(
                    f"The method {method} must return finite scores of at least 0 for task.labels; "
                    f"got {score} for {label!r}."
                )
        prediction.scores = {label: float(score) for label, score in prediction.scores.items() if score}
    return predictions


class FittedModel:
    def __init__(self, name: str, config: TrainingConfig, policy: DecisionPolicy, files: Files) -> None:
        self.name, self._config, self._files = name, config, files
        # Version 1 directories have no copy, and read the installed rules.
        if rule_files := {path: content for path, content in files.items() if path.startswith(RULES_PREFIX)}:
            config = replace(config, task=replace(config.task_spec, rules=partial(load_copied_rules, rule_files)))
        self._uses_rules = config.uses_rules
        task = config.task_spec.replace_policy(policy)
        code_details = ("titles", *["other_codes"] * self._uses_rules) if task.code_system else ()
        details = dict.fromkeys((*code_details, *(task.details if task.postprocess else ())))
        self.task = replace(task, details=tuple(details))
        self._rule_model = task.rules() if task.rules and (self._uses_rules or task.postprocess) else None
        estimator_class = (
            Format1Estimator if Format1Estimator.can_load(config.method, files) else config.estimator_class
        )
        self._estimator = estimator_class(self.task, config)
        self._estimator.load(files)

    def __reduce__(self) -> tuple[Any, ...]:
        # ONNX sessions cannot be pickled, so the copy is rebuilt from the files.
        return FittedModel, (self.name, self._config, self.task.policy, self._files)

    def predict(self, batch: Batch) -> list[Prediction]:
        if not batch.texts:
            return []
        task, rule_predictions = self.task, predict_rules(self._rule_model, batch)
        features = self._estimator.extract_features(batch, rule_predictions)
        predictions = predict_validated(self._estimator, features, len(batch.texts))
        for prediction, rule_prediction in zip(predictions, rule_predictions, strict=True):
            if task.code_system:
                other_codes = prediction.details.pop("other_codes", None)
                codes = task.policy.select_labels(prediction.scores)
                prediction.details["titles"] = {code: task.code_system.get_title(code) for code in codes}
                if self._uses_rules:
                    if other_codes is None:
                        other_codes = find_untrained_codes(rule_prediction, task.policy.thresholds)
                    prediction.details["other_codes"] = other_codes
            if task.postprocess:
                task.postprocess(prediction, rule_prediction, task.policy)
        return predictions
