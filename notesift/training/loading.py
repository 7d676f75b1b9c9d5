"""Resolve a `ModelSpec` to a model."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from notesift.errors import NotesiftError
from notesift.llm.options import TUNED_LLM_FILE, LLMOptions, get_llm_task
from notesift.models.base import Model, ModelSpec, Prediction
from notesift.models.external import ExternalModel
from notesift.models.registry import MODELS, TASKS, load_rule_model
from notesift.models.task import TaskSpec
from notesift.nlp.options import PipelineOptions
from notesift.nlp.pipeline import Batch
from notesift.rules.coding.details import Icd10Mapper
from notesift.rules.model import is_rule_path, load_rules
from notesift.rules.schema import ENTRY_FILE
from notesift.terminology.code_system import ICD9CM


@dataclass
class StoredModel:
    """A model that was loaded from a directory, and is named after it."""

    name: str
    task: TaskSpec
    directory: Path
    inner: Model

    def predict(self, batch: Batch) -> list[Prediction]:
        return self.inner.predict(batch)


def is_built_in(spec: object) -> bool:
    return isinstance(spec, str) and spec in TASKS.builtins


def list_model_names() -> list[str]:
    """Return the built-in names, then those of the entry points `notesift.tasks` and `notesift.models`."""
    return list(dict.fromkeys([*TASKS.list_names(), *MODELS.list_names()]))


def load_model(
    spec: ModelSpec,
    options: PipelineOptions = PipelineOptions(),
    *,
    icd10: bool = False,
    encoding: str = "utf-8",
    llm: LLMOptions = LLMOptions(),
) -> Model:
    """Resolve `spec` as a model object, `llm:TASK`, a built-in name, a path, an entry point or an import path.

    `encoding` applies to a keyword file. The files of a model directory are always UTF-8.
    """
    if not isinstance(spec, str | os.PathLike):
        from notesift.training.model_directory import InMemoryModel, check_requirements

        if isinstance(spec, InMemoryModel):
            check_requirements(spec.name, spec.manifest, options)
        return _map_codes(_wrap_external(spec), icd10)
    if (llm_task := get_llm_task(spec)) is not None:
        return _load_llm(llm_task, llm)
    path = Path(spec)
    if not is_built_in(spec):
        if _is_rule_source(path):
            return _map_codes(load_rules(path), icd10)
        if path.is_dir():
            return _load_directory(path, options, icd10, llm)
        if path.is_file():
            return _load_file(path, encoding)
    if isinstance(spec, str) and (spec in TASKS or spec in MODELS):
        return _map_codes(_load_registered(spec), icd10)
    raise NotesiftError(
        f"There is no model {str(spec)!r}. Use {', '.join(list_model_names())}, a model directory, "
        "a .csv file of keywords, a .toml file of rules, llm:TASK, or package.module:object."
    )


def _load_llm(task_name: str, options: LLMOptions) -> Model:
    from notesift.llm.model import LLMModel
    from notesift.training.task_files import resolve_task_path

    task = resolve_task_path(task_name)
    if isinstance(task, str) and task not in TASKS:
        raise NotesiftError(
            f"llm:TASK takes a .toml task file or one of {', '.join(TASKS.list_names())}; got {task_name!r}."
        )
    return LLMModel(TASKS.load_object(task) if isinstance(task, str) else task, options)


def _is_rule_source(path: Path) -> bool:
    """Whether `path` is a rule file or a rule directory. A tuned copy of one is a model directory instead."""
    from notesift.training.model_directory import MANIFEST_FILE, SEEN_NOTES_FILE

    return is_rule_path(path) and not any((path / name).exists() for name in (MANIFEST_FILE, SEEN_NOTES_FILE))


def _load_registered(name: str) -> Model:
    if is_built_in(name):
        return load_rule_model(name)
    loaded: object = MODELS.load_object(name) if name in MODELS else TASKS.load_object(name)
    if isinstance(loaded, TaskSpec):
        loaded = load_rule_model(name)
    elif isinstance(loaded, type) and hasattr(loaded, "predict"):
        try:
            loaded = loaded()
        except TypeError as error:
            raise NotesiftError(f"Cannot instantiate the model {name} without arguments: {error}.") from None
    return _wrap_external(loaded, MODELS.find_module_name(name) or TASKS.find_module_name(name))


def _wrap_external(model: Any, module_name: str | None = None) -> Model:
    if isinstance(model, type):
        raise NotesiftError(f"model must be an instance of notesift.Model; got the class {model.__name__}.")
    return model if isinstance(model, StoredModel) else ExternalModel(model, module_name)


def _load_file(path: Path, encoding: str = "utf-8") -> Model:
    if path.suffix.lower() == ".toml":
        return load_rules(path.parent if path.name == ENTRY_FILE else path)
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        from notesift.rules.keywords import KeywordModel

        return KeywordModel(path, encoding)
    raise NotesiftError(f"{path} is not a model. Expected a directory, a keywords .csv or a rules .toml.")


def _load_directory(directory: Path, options: PipelineOptions, icd10: bool, llm: LLMOptions) -> StoredModel:
    from notesift.training.model_directory import (
        MANIFEST_FILE,
        SEEN_NOTES_FILE,
        build_corruption_error,
        check_requirements,
        read_files,
        read_manifest,
    )

    manifest = read_manifest(directory)
    name = directory.absolute().name if directory.name != ".." else directory.resolve().name
    check_requirements(directory, manifest, options)
    files = read_files(directory, manifest, manifest.files.keys() - {SEEN_NOTES_FILE})
    model: Model
    if manifest.kind == "fitted" and manifest.design:
        from notesift.training.trained_model import FittedModel

        try:
            model = FittedModel(name, manifest.design, manifest.policy, files)
        except KeyError as error:
            raise build_corruption_error(directory, f"{MANIFEST_FILE} does not list {error.args[0]}") from None
        except ValueError as error:
            raise build_corruption_error(directory, str(error)) from None
    elif manifest.base in (list_model_names() if manifest.kind == "built-in" else files):
        # Never an import path: a model directory must not choose code to run.
        if manifest.kind == "built-in":
            model = _load_registered(manifest.base)
        elif manifest.base == TUNED_LLM_FILE:
            from notesift.llm.model import LLMModel

            model = LLMModel.from_serialized(files[TUNED_LLM_FILE], llm)
        else:
            model = _load_file(directory / manifest.base)
        # A later release's rules may have more labels, which keep their own thresholds.
        policy = model.task.policy.add_labels(manifest.thresholds if model.task.code_system else ())
        thresholds = {label: manifest.thresholds.get(label, default) for label, default in policy.thresholds.items()}
        model.task = replace(model.task, labels=tuple(thresholds), thresholds=thresholds)
    else:
        raise build_corruption_error(
            directory, f"{MANIFEST_FILE} refers to the model {manifest.base!r}, which is not installed"
        )
    model = _map_codes(model, icd10)
    return StoredModel(name, model.task, directory, model)


def _map_codes(model: Model, icd10: bool) -> Model:
    return Icd10Mapper(model) if icd10 and model.task.code_system is ICD9CM else model
