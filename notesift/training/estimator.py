"""The interface of a training method, the registry of methods, and the configuration that selects one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, cast

import numpy as np
from pydantic import Field, GetPydanticSchema, TypeAdapter
from pydantic_core import core_schema

from notesift.errors import NotesiftError
from notesift.models.base import Prediction
from notesift.models.policy import Constraints
from notesift.models.registry import TASKS, Registry
from notesift.models.task import TaskSpec

if TYPE_CHECKING:
    from notesift.annotations.dataset import Annotations
    from notesift.nlp.pipeline import Batch

CUSTOM_TASK = "custom"
"""The task with no rules or constraints, whose labels are those of the annotations."""
DEFAULT_METHOD = "linear"

type Files = dict[str, bytes]
"""A trained estimator's parameters, by file name."""


class Estimator[Features = Any](ABC):
    """A training method. A subclass implements `fit`, `load` and `predict`.

    notesift extracts features once, calls the three methods for each cross-validation fold to select thresholds, and
    then fits on all notes. By default the features are a one-dimensional array of the texts.

    Args:
        task: The task, with the labels to score in `task.labels`.
        config: The options that were passed to `train`.
    """

    outputs_probabilities: ClassVar[bool] = True
    """False if scores have another scale. They must still be non-negative."""
    fold_count: ClassVar[int] = 5
    """The number of cross-validation folds for threshold selection."""
    supported_options: ClassVar[frozenset[str]] = frozenset()
    """The fields of `TrainingConfig` that the method reads."""

    def __init__(self, task: TaskSpec, config: TrainingConfig) -> None:
        self.task, self.config = task, config

    @abstractmethod
    def fit(self, features: Features, annotations: Annotations, /) -> Files:
        """Fit from scratch, and return the files to store, with names such as `weights.json`.

        `annotations.get_gold(label)` has one target for each note: 1, 0, or NaN if the label is unjudged.
        """

    @abstractmethod
    def load(self, files: Files, /) -> None:
        """Replace the parameters with those in `files`, as returned by `fit`."""

    @abstractmethod
    def predict(self, features: Features, /) -> list[Prediction]:
        """Return one prediction for each note, using the loaded parameters."""

    def extract_features(self, batch: Batch, rule_predictions: Sequence[Prediction]) -> Features:
        """Return the features of `batch`, in an object that can be indexed by an array of note indices."""
        return cast(Features, np.array(batch.texts, object))

    def concatenate_features(self, parts: Sequence[Features]) -> Features:
        """Join the features of consecutive batches."""
        return cast(Features, np.concatenate(cast(Any, parts)))

    @classmethod
    def supports_task(cls, task: TaskSpec) -> bool:
        """Return whether the method can be trained for `task`."""
        return True

    @classmethod
    def select_trainable_labels(cls, annotations: Annotations, labels: list[str], remarks: list[str]) -> list[str]:
        """Return the subset of `labels` that the method can learn, and append the reason for the rest to `remarks`."""
        return labels


METHODS = Registry[type[Estimator]](
    "method",
    "notesift.methods",
    {
        "linear": "notesift.training.methods:LinearEstimator",
        "encoder": "notesift.training.methods:EncoderEstimator",
        "bow": "notesift.training.onnx_estimators:BagOfWordsEstimator",
        "bow-exact": "notesift.training.exact_bag:ExactBagEstimator",
        "similarity": "notesift.training.onnx_estimators:SimilarityEstimator",
    },
)


def load_estimator_class(method: str) -> type[Estimator]:
    loaded: object = METHODS.load_object(method)
    if not (isinstance(loaded, type) and issubclass(loaded, Estimator)):
        raise NotesiftError(f"The method {method} must be a subclass of notesift.Estimator.")
    return loaded


def list_methods(task: TaskSpec) -> list[str]:
    return [method for method in METHODS.list_names() if load_estimator_class(method).supports_task(task)]


def get_method_name(method: str | type[Estimator]) -> str:
    return method if isinstance(method, str) else f"{method.__module__}:{method.__qualname__}"


@dataclass(frozen=True)
class _StoredTask:
    """The fields of an unregistered `TaskSpec` that a manifest stores. It stores labels and thresholds separately."""

    name: str
    titles: dict[str, str]
    definitions: dict[str, str]
    constraints: Constraints
    aliases: dict[str, str] = field(default_factory=dict)
    is_built_in: bool = False
    """The task file extends the built-in task `name`, which supplies `postprocess` and `code_system`."""


def _deserialize_task(value: object) -> str | TaskSpec:
    if isinstance(value, str | TaskSpec):
        return value
    fields = vars(TypeAdapter(_StoredTask).validate_python(value)).copy()
    if not fields.pop("is_built_in"):
        return TaskSpec(**fields)
    if fields["name"] not in TASKS.builtins:
        raise ValueError(f"{fields['name']!r} is not a built-in task")
    return replace(TASKS.load_object(fields["name"]), **fields)


def _serialize_task(task: str | TaskSpec) -> str | dict[str, Any]:
    if isinstance(task, str):
        return task
    is_built_in = bool(task.postprocess or task.code_system)
    titles, definitions, aliases = dict(task.titles), dict(task.definitions), dict(task.aliases)
    return asdict(_StoredTask(task.name, titles, definitions, task.constraints, aliases, is_built_in))


_TASK_SCHEMA = core_schema.no_info_plain_validator_function(
    _deserialize_task, serialization=core_schema.plain_serializer_function_ser_schema(_serialize_task)
)


@dataclass(frozen=True, slots=True)
class TrainingConfig:
    """A trained model's task, method and options. The manifest stores it under the key `design`."""

    task: Annotated[str | TaskSpec, GetPydanticSchema(lambda _type, _handler: _TASK_SCHEMA)]
    method: str = DEFAULT_METHOD
    rule_features: bool = True
    """Use the matches of the task's rules as features."""
    concept_weight: bool = True
    """Give more weight to the words of vocabulary concepts."""
    drop_negated: bool = True
    """Exclude negated and uncertain words."""
    encoder: Annotated[Path | None, Field(exclude=True)] = None
    """The directory of the sentence encoder to train with. Not stored: the model has a copy of the encoder."""

    def __post_init__(self) -> None:
        task, estimator_class = self.task_spec, self.estimator_class
        if not estimator_class.supports_task(task):
            raise NotesiftError(f"{task.name} has no method {self.method!r}. Use {', '.join(list_methods(task))}.")
        provided_options = {
            "concept_weight": not self.concept_weight and "--no-concept-weight",
            "drop_negated": not self.drop_negated and "--no-drop-negated",
            "encoder": self.encoder and "--encoder",
        }
        for option, flag in provided_options.items():
            if flag and option not in estimator_class.supported_options:
                methods = [name for name in METHODS.builtins if option in load_estimator_class(name).supported_options]
                raise NotesiftError(f"{flag} requires --method {' or '.join(methods)}; got {self.method}.")

    @property
    def task_spec(self) -> TaskSpec:
        if self.task == CUSTOM_TASK:
            return TaskSpec(CUSTOM_TASK)
        task: object = TASKS.load_object(self.task) if isinstance(self.task, str) else self.task
        if not isinstance(task, TaskSpec):
            raise NotesiftError(f"The task {self.task} must be a notesift.TaskSpec; got {type(task).__name__}.")
        return task

    @property
    def estimator_class(self) -> type[Estimator]:
        return load_estimator_class(self.method)

    @property
    def constraints(self) -> Constraints:
        return replace(self.task_spec.constraints, comparable_scores=self.estimator_class.outputs_probabilities)

    @property
    def uses_rules(self) -> bool:
        is_supported = "rule_features" in self.estimator_class.supported_options
        return is_supported and self.rule_features and self.task_spec.rules is not None

    def check_serializable(self) -> None:
        """Raise if a model directory could not restore the task."""
        task = self.task
        if isinstance(task, TaskSpec) and not task.source and (task.rules or task.postprocess or task.code_system):
            raise NotesiftError(
                f"The task {task.name} has rules, postprocess or code_system, which a model directory cannot store. "
                "Pass it by its entry point name, or as 'package.module:object'."
            )
