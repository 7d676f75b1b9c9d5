"""Models that are defined outside notesift: validation of the `Model` protocol, and version fingerprints."""

import hashlib
import inspect
import math
import sys
import traceback
import uuid
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from notesift.errors import NotesiftError
from notesift.models.base import Evidence, Prediction
from notesift.models.task import TaskSpec

if TYPE_CHECKING:
    from notesift.nlp.pipeline import Batch

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


class ModelError(NotesiftError):
    """A model violates the protocol or cannot run. This ends the run, whereas other errors fail only their note."""


class ExternalModel:
    """Wraps a user's model: validates its members and predictions, and keeps note text out of its exceptions."""

    def __init__(self, inner: Any, module_name: str | None = None) -> None:
        """`module_name` is the module that `inner` was imported from, if any."""
        _validate_members(inner)
        self.inner = inner
        self.name: str = inner.name
        self.task: TaskSpec = inner.task
        self._module_names = {type(inner).__module__, module_name or type(inner).__module__}

    @property
    def version(self) -> object:
        return getattr(self.inner, "version", None)

    def predict(self, batch: Batch) -> list[Prediction]:
        predictions = self._call_inner(batch)
        if not isinstance(predictions, list):
            raise self._build_error(f"returned {type(predictions).__name__}; expected a list of notesift.Prediction")
        if len(predictions) != len(batch.texts):
            raise self._build_error(f"returned {len(predictions)} predictions for {len(batch.texts)} texts")
        labels = self.task.policy.thresholds
        return [self._validate_prediction(*pair, labels) for pair in zip(predictions, batch.texts, strict=True)]

    def _call_inner(self, batch: Batch) -> object:
        try:
            result = self.inner.predict(batch)
            return list(result) if inspect.isgenerator(result) or isinstance(result, map | tuple) else result
        except MemoryError:
            replacement: Exception = MemoryError()
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            user_frames = [frame for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE_DIRECTORY)]
            if isinstance(error, NotesiftError) and frames[-1] not in user_frames:
                raise  # from the pipeline, whose messages contain no note text
            location = f" at {Path(user_frames[0].filename).name}:{user_frames[0].lineno}" if user_frames else ""
            replacement = (ModelError if isinstance(error, OSError | ImportError) else NotesiftError)(
                f"Model {self.name}: predict raised {type(error).__name__}{location}. "
                "Its message is omitted, because it may contain note text."
            )
        raise replacement  # outside the handler, so that `__context__` does not hold the original

    def _validate_prediction(self, prediction: object, text: str, labels: Collection[str]) -> Prediction:
        """Return a copy of `prediction` that holds only built-in types."""
        if not isinstance(prediction, Prediction):
            raise self._build_error(f"returned {type(prediction).__name__} for a note; expected notesift.Prediction")
        if prediction.error:
            return Prediction(error=f"Model {self.name}: {prediction.error}")
        self._validate_keys("scores", prediction.scores, "labels", labels, text)
        self._validate_keys("evidence", prediction.evidence, "labels", labels, text)
        self._validate_keys("details", prediction.details, "details", self.task.details, text)
        return Prediction(
            {label: self._validate_score(label, score) for label, score in prediction.scores.items()},
            {label: self._validate_evidence(label, spans, text) for label, spans in prediction.evidence.items()},
            self._validate_details(prediction.details),
        )

    def _validate_keys(self, field: str, value: object, kind: str, declared: Collection[str], text: str) -> None:
        if not isinstance(value, Mapping):
            raise self._build_error(f"returned {field} of type {type(value).__name__}; expected a dict")
        for key in value:
            if key not in declared:
                may_quote_note = not str(key).isidentifier() or any(
                    part in text.casefold() for part in str(key).casefold().split("_") if len(part) > 1
                )
                formatted_key = "a key (omitted, because it may be note text)" if may_quote_note else repr(key)
                raise self._build_error(
                    f"returned {field} for {formatted_key}, which is not in task.{kind} {list(declared)[:20]}"
                )

    def _validate_score(self, label: str, score: Any) -> float:
        value = score.item() if getattr(score, "shape", None) == () else score  # a NumPy or PyTorch scalar
        if not isinstance(value, Real):
            raise self._build_error(f"returned a score of type {type(score).__name__} for {label}; expected a number")
        if not 0 <= float(value) < math.inf:
            raise self._build_error(f"returned the score {value} for {label}; expected a finite number, 0 or more")
        return float(value)

    def _validate_evidence(self, label: str, spans: Any, text: str) -> list[Evidence]:
        evidence = []
        for span in spans if isinstance(spans, Sequence) else [None]:
            match span:
                case (Integral() as start, Integral() as end, str() as rule):
                    evidence.append(Evidence(int(start), int(end), str(rule)))
                case _:
                    raise self._build_error(f"returned evidence for {label} that is not a list of notesift.Evidence")
            if not 0 <= int(start) <= int(end) <= len(text):
                raise self._build_error(
                    f"returned evidence for {label} with start={start} and end={end}; "
                    f"expected 0 <= start <= end <= {len(text)}, the length of the note"
                )
        return evidence

    def _validate_details(self, details: Mapping[str, Any]) -> dict[str, Any]:
        validated = {}
        for key in self.task.details:
            try:
                validated[key] = orjson.loads(orjson.dumps(details.get(key), option=orjson.OPT_SERIALIZE_NUMPY))
            except TypeError:
                raise self._build_error(f"returned details[{key!r}] that is not a JSON value") from None
        return validated

    def _build_error(self, description: str) -> ModelError:
        return ModelError(f"Model {self.name}: predict {description}.")

    def list_source_paths(self) -> list[Path]:
        """Return the top-level modules and packages that define the model.

        Outside site-packages, this includes the imported modules next to them, which the model may use.
        """
        paths = {path for name in self._module_names if (path := _find_source_path(name))}
        local_directories = {path.parent for path in paths if not is_installed(path)}
        imported = (_find_source_path(name) for name in list(sys.modules) if "." not in name)
        paths |= {path for path in imported if path and path.parent in local_directories}
        return sorted(paths - {_PACKAGE_DIRECTORY})

    def compute_fingerprint(self) -> str:
        """Return a digest of the model's source, its task, and its `version` attribute or else its state.

        If the state cannot be hashed, the result is random, so that no checkpoint matches it.
        """
        import joblib

        files = [file for path in self.list_source_paths() for file in list_python_files(path)]
        members = [member for cls in type(self.inner).__mro__ for member in vars(cls).values()]
        # The bytecode identifies a class that is defined in a notebook, and so has no source file.
        methods = [_describe_code(member.__code__) for member in members if inspect.isfunction(member)]
        try:
            state = self.inner.__getstate__() if self.version is None else str(self.version)
            if isinstance(state, dict):
                state = {key: value for key, value in state.items() if key != "task"}
            state_digest = joblib.hash(state)
        except Exception:
            return uuid.uuid4().hex
        parts = [state_digest, methods, self.task.policy, [file.read_bytes() for file in files]]
        return hashlib.sha256(repr(parts).encode()).hexdigest()


def is_installed(source_path: Path) -> bool:
    return source_path.parent.name in ("site-packages", "dist-packages")


def list_python_files(source_path: Path) -> list[Path]:
    return sorted(source_path.rglob("*.py")) if source_path.is_dir() else [source_path]


def _find_source_path(module_name: str) -> Path | None:
    """Return the file or directory of the top-level module of `module_name`, unless it is in the standard library."""
    top_level_name = module_name.partition(".")[0]
    if top_level_name in sys.stdlib_module_names:
        return None
    attributes = getattr(sys.modules.get(top_level_name), "__dict__", {})
    location = next(iter(attributes.get("__path__", ())), None) or attributes.get("__file__")
    return Path(location).absolute() if location and Path(location).exists() else None


def _describe_code(constant: object) -> object:
    if inspect.iscode(constant):
        return constant.co_code, constant.co_names, [_describe_code(item) for item in constant.co_consts]
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)


def _validate_members(model: Any) -> None:
    prefix = f"An object of type {type(model).__name__} is not a notesift.Model"
    if missing := [member for member in ("name", "task", "predict") if not hasattr(model, member)]:
        raise ModelError(f"{prefix}: it lacks {', '.join(missing)}.")
    if not isinstance(model.name, str) or not model.name or not model.name.isprintable():
        raise ModelError(f"{prefix}: name must be a non-empty, printable string; got {model.name!r}.")
    if not isinstance(model.task, TaskSpec):
        raise ModelError(f"{prefix}: task must be a notesift.TaskSpec; got {type(model.task).__name__}.")
    if not model.task.labels:
        raise ModelError(f"{prefix}: task.labels is empty.")
    if not callable(model.predict):
        raise ModelError(f"{prefix}: predict must be a method; got {type(model.predict).__name__}.")
