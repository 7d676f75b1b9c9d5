"""Model directories: `model.json`, and the files that it lists with their checksums."""

import hashlib
import json
import re
import tomllib
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from notesift.errors import NotesiftError
from notesift.models.base import Prediction
from notesift.models.policy import Constraints, DecisionPolicy
from notesift.nlp.options import PipelineOptions
from notesift.nlp.patterns import StrictModel
from notesift.nlp.pipeline import Batch
from notesift.training.estimator import Files, TrainingConfig
from notesift.training.task_files import RULES_PREFIX
from notesift.training.trained_model import FittedModel

FORMAT_VERSION = 2
"""Version 2 adds the encoder's pooling modes and a copy of the rules, which a reader of version 1 would ignore."""
MANIFEST_FILE = "model.json"
SEEN_NOTES_FILE = "seen.npz"
_FILE_NAME_PATTERN = r"^(\w+/)?\w+\.\w+$"
_FileName = Annotated[str, Field(pattern=_FILE_NAME_PATTERN + r"|^(rules/)?[^/\\:]+\.toml$")]
_MODULE_SUFFIXES = (".py", ".pyc", ".pyd", ".so")


class PipelineRequirement(StrictModel):
    """A pipeline option that the model was trained or tuned with."""

    option: str
    value: str
    """The option's value, or its file name."""
    identity: str
    """The value to compare, which does not depend on the file name."""


class ModelManifest(StrictModel):
    format: int = FORMAT_VERSION
    notesift: str = ""
    """The release that wrote it."""
    kind: Literal["fitted", "built-in", "file"]
    design: TrainingConfig | None = None
    """A fitted model's task and method."""
    base: str = ""
    """For a tuned rule model: its registered name, or its file name in the directory."""
    thresholds: Annotated[dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]], Field(min_length=1)]
    labels: tuple[str, ...]
    """The scored labels, in the order of the weights' columns."""
    derived: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    fall_back_to_best: bool = False
    needs: tuple[PipelineRequirement, ...] = ()
    training: dict[str, Any] = Field(default_factory=dict)
    tunings: tuple[dict[str, Any], ...] = ()
    files: dict[_FileName, str] = Field(default_factory=dict)
    """The SHA-256 digest of each file."""

    @property
    def policy(self) -> DecisionPolicy:
        thresholds = {label: self.thresholds[label] for label in self.labels}
        constraints = self.design.constraints if self.design else Constraints()
        return DecisionPolicy(thresholds, self.derived, self.fall_back_to_best, constraints)


class InMemoryModel:
    """A trained model with the whole content of its model directory, which need not be written."""

    def __init__(self, name: str, manifest: ModelManifest, files: Files) -> None:
        assert manifest.design
        self.name, self.manifest, self.files = name, manifest, files
        estimator_files = {name: content for name, content in files.items() if name != SEEN_NOTES_FILE}
        self.inner = FittedModel(name, manifest.design, manifest.policy, estimator_files)
        self.task = self.inner.task

    def predict(self, batch: Batch) -> list[Prediction]:
        return self.inner.predict(batch)


def check_file_names(files: Files, method: str) -> None:
    """Raise unless the result of an estimator's `fit` can be written to a model directory."""
    if not isinstance(files, dict) or not all(isinstance(content, bytes) for content in files.values()):
        raise NotesiftError(f"The method {method} must return a dict of file names to bytes from fit.")
    for name in map(str, files):
        is_reserved = name.lower() in (MANIFEST_FILE, SEEN_NOTES_FILE) or name.endswith(_MODULE_SUFFIXES)
        if is_reserved or name.startswith(RULES_PREFIX) or not re.fullmatch(_FILE_NAME_PATTERN, name):
            raise NotesiftError(
                f"The method {method} returned the file name {name!r}. Use NAME.EXT or DIRECTORY/NAME.EXT, with "
                f"letters, digits and underscores, other than {MANIFEST_FILE}, {SEEN_NOTES_FILE}, {RULES_PREFIX}* "
                "or a Python module."
            )


def write_model_directory(directory: Path, manifest: ModelManifest, files: Files) -> None:
    if manifest.design:
        manifest.design.check_serializable()
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(content)
    digests = {name: _compute_digest(content) for name, content in sorted(files.items())}
    manifest = manifest.model_copy(update={"notesift": version("notesift"), "files": digests})
    (directory / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


def read_manifest(directory: Path) -> ModelManifest:
    if not (directory / MANIFEST_FILE).is_file():
        raise NotesiftError(
            f"{directory} is not a model directory: it has no {MANIFEST_FILE}. Create one with train or sweep."
        )
    try:
        content = json.loads((directory / MANIFEST_FILE).read_bytes())
        if isinstance(content, dict) and isinstance(content.get("format"), int) and content["format"] > FORMAT_VERSION:
            raise NotesiftError(
                f"{directory} is in model format {content['format']}, and this notesift reads up to {FORMAT_VERSION}. "
                "Upgrade it."
            )
        _check_import_paths(directory, content)
        manifest = ModelManifest.model_validate(content)
    except ValidationError as error:
        cause = error.errors()[0]
        raise build_corruption_error(
            directory, f"{MANIFEST_FILE}: {' '.join(map(str, cause['loc']))}: {cause['msg']}"
        ) from None
    except ValueError:
        raise build_corruption_error(directory, f"{MANIFEST_FILE} is not JSON") from None
    if sorted(manifest.labels) != sorted(manifest.thresholds):
        raise build_corruption_error(directory, f"{MANIFEST_FILE} must have one threshold for each of its labels")
    if manifest.kind == "fitted" and not set().union(*manifest.derived.values()) <= set(manifest.labels):
        raise build_corruption_error(directory, f"{MANIFEST_FILE} derives a label from one that it does not list")
    return manifest


def _check_import_paths(directory: Path, content: Any) -> None:
    """A task or method that is given by import path must be the user's code, never a file shipped with the model."""
    config = content.get("design") if isinstance(content, dict) else None
    paths = (
        [value for value in config.values() if isinstance(value, str) and ":" in value]
        if isinstance(config, dict)
        else []
    )
    if paths and (module := next((path for path in directory.rglob("*") if path.suffix in _MODULE_SUFFIXES), None)):
        raise NotesiftError(
            f"{directory} imports {paths[0]} and contains the Python module {module.name}. "
            "A model directory must not supply code: move the module out of it, if you trust it."
        )


def read_files(directory: Path, manifest: ModelManifest, names: Collection[str]) -> Files:
    files = {}
    for name in names:
        if name not in manifest.files or not (directory / name).is_file():
            raise build_corruption_error(directory, f"{name} is missing")
        files[name] = (directory / name).read_bytes()
        if _compute_digest(files[name]) != manifest.files[name]:
            raise build_corruption_error(directory, f"{name} has changed since it was written")
    return files


def build_corruption_error(directory: Path, cause: str) -> NotesiftError:
    return NotesiftError(f"The model directory {directory} is corrupt: {cause}. Copy it again, or recreate it.")


def get_requirements(options: PipelineOptions) -> tuple[PipelineRequirement, ...]:
    """Return a requirement for each option that differs from its default."""
    requirements = []
    if options.vocab:
        from notesift.nlp.concepts.vocabulary import Vocabulary

        identity = Vocabulary.load(options.vocab).fingerprint
        requirements.append(PipelineRequirement(option="vocab", value=Path(options.vocab).name, identity=identity))
    for path in map(Path, options.rules):
        # Hash the parsed content, so that comments and line endings may change.
        rules = json.dumps(_read_rule_file(path), sort_keys=True, default=str)
        requirements.append(
            PipelineRequirement(option="rules", value=path.name, identity=_compute_digest(rules.encode()))
        )
    for option in ("negation", "abbreviations", "fuzzy", "ner", "linker", "assertion"):
        if (value := options.to_dict()[option]) != getattr(PipelineOptions(), option):
            name = "" if value is True else Path(value).name
            requirements.append(PipelineRequirement(option=option, value=name, identity=name))
    return tuple(requirements)


def check_requirements(directory: Path | str, manifest: ModelManifest, options: PipelineOptions) -> None:
    provided = (
        {(required.option, required.identity) for required in get_requirements(options)} if manifest.needs else set()
    )
    if missing := [required for required in manifest.needs if (required.option, required.identity) not in provided]:
        flags = " ".join(f"--{required.option} {required.value}".strip() for required in missing)
        raise NotesiftError(
            f"{directory} was made with {flags}, and its labels would be wrong without them. "
            "Pass the same options, with any file unchanged, or retrain the model."
        )
    # A different mention source changes the features. Additional terms or cues only refine them.
    for option in ("vocab", "ner", "linker") if manifest.kind == "fitted" else ():
        if getattr(options, option) and all(required.option != option for required in manifest.needs):
            raise NotesiftError(
                f"{directory} was trained without --{option}, and its labels would be wrong with it. "
                "Omit the option, or train with it."
            )


def _read_rule_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise NotesiftError(f"{path}: {error}.") from None


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
