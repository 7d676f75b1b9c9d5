"""Load a rule file or rule directory as a model or a task."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar

from notesift.errors import NotesiftError
from notesift.models.base import Prediction
from notesift.models.registry import TASKS
from notesift.models.task import TaskSpec
from notesift.nlp.patterns import read_rules
from notesift.nlp.pipeline import Batch, Pipeline
from notesift.rules.engine import RuleSet, aggregate_matches
from notesift.rules.schema import (
    ENTRY_FILE,
    PACKAGED_RULES,
    FileHeader,
    Rule,
    RuleFile,
    check_references,
    list_rule_files,
    merge_rule_files,
)


class RuleModel:
    """Scores each label by its best match. Built-in tasks override `schema`, `compile_rules` and `predict_batch`."""

    schema: ClassVar[type[RuleFile]] = RuleFile
    generated_rules: ClassVar[Sequence[Rule]] = ()
    """Rules whose matches the task's code finds. Score caps can select them."""

    def __init__(self, name: str, file: RuleFile, base_task: TaskSpec, *, check_pipeline: bool = True) -> None:
        """Raise ValueError if `file` is inconsistent. `check_pipeline` validates section and concept ids on use."""
        self.name, self.file = name, file
        self.task = file.build_task(base_task, self.compile_rules(file))
        rules = [*file.rules, *self.generated_rules]
        rule_ids, tags = {rule.id for rule in rules}, {tag for rule in rules for tag in rule.tags}
        for cap in file.score_caps:
            check_references(f"score cap {cap.id!r}: rules", cap.rules, rule_ids)
            check_references(f"score cap {cap.id!r}: tags", cap.tags, tags)
            check_references(f"score cap {cap.id!r}: labels", cap.labels, self.task.labels)
        for number, example in enumerate(file.examples, 1):
            codes = filter(self.task.code_system.is_billable, example.labels) if self.task.code_system else ()
            check_references(f"examples entry {number}: labels", example.labels, [*self.task.policy.labels, *codes])
        self._check_pipeline = check_pipeline
        self._checked_pipeline: Pipeline | None = None

    def compile_rules(self, file: RuleFile) -> Iterable[str]:
        """Build the matchers, and return the labels that they can assign."""
        self._rule_set = RuleSet(file.rules, file)
        return (rule.label for rule in file.rules)

    def predict_batch(self, batch: Batch) -> list[Prediction]:
        return [aggregate_matches(matches) for matches in self._rule_set.find_matches(batch)]

    def predict(self, batch: Batch) -> list[Prediction]:
        if self._check_pipeline and batch.pipeline is not self._checked_pipeline:
            self._validate_ids(batch.pipeline)
            self._checked_pipeline = batch.pipeline
        return self.predict_batch(batch)

    def _validate_ids(self, pipeline: Pipeline) -> None:
        for pattern in (*self.file.rules, *self.file.score_caps):
            pipeline.rulebook.check_sections(pattern)
        for rule in self.file.rules:
            for concept in rule.concepts:
                if not pipeline.find_concepts.has_concept(concept):
                    raise NotesiftError(f"Rule {rule.id}: no concept {concept!r}. 'notesift vocab show' gives ids.")


def is_rule_path(path: Path) -> bool:
    """Whether `path` is a rule file or a rule directory."""
    return (path / ENTRY_FILE).is_file() if path.is_dir() else path.is_file() and path.suffix.lower() == ".toml"


def load_rules(path: Path, *, check_pipeline: bool = True) -> RuleModel:
    """Load a rule file or rule directory as a model, which is named after it."""
    model = _build_model(path, check_pipeline)
    if not model.file.rules:
        raise NotesiftError(f"{path} has no [[rules]], so it cannot label notes.")
    return model


def load_task(path: Path) -> TaskSpec:
    """Load the task that a rule file or rule directory defines. `TaskSpec.rules` is None if it has no rules."""
    task = _build_model(path).task
    if not task.labels:
        raise NotesiftError(f"{path} defines no label. Add a [labels.NAME] table or [[rules]].")
    return task


def _build_model(path: Path, check_pipeline: bool = True) -> RuleModel:
    if path.is_file():
        _check_standalone_file(path)
    paths = list_rule_files(path)
    name = path.stem if path.is_file() else path.resolve().name if path.name in ("", "..") else path.name
    model_class, base_task = RuleModel, TaskSpec(name)
    if (task_name := read_rules(paths[0], FileHeader).task) is not None:
        if task_name not in TASKS.builtins:
            raise NotesiftError(f"{paths[0]}: task must be one of {', '.join(TASKS.builtins)}; got {task_name!r}.")
        model_class = resolve_name(f"notesift.rules.{task_name}.model:MODEL_CLASS")
        base_task = TASKS.load_object(task_name)
    file = merge_rule_files(paths, model_class.schema)
    source = path.absolute()
    base_task = replace(base_task, rules=partial(load_rules, source) if file.rules else None, source=source)
    try:
        # Packaged rules must keep working when a user's --rules removes a section that they refer to.
        return model_class(name, file, base_task, check_pipeline=check_pipeline and path.parent != PACKAGED_RULES)
    except ValueError as error:
        raise NotesiftError(f"{path}: {error}.") from None


def _check_standalone_file(path: Path) -> None:
    """A model is one file or one whole directory, which is what run records hash and Spark distributes."""
    entry = path.with_name(ENTRY_FILE)
    included_names = read_rules(entry, FileHeader).include if entry.is_file() else ()
    if included_names and path.name in (ENTRY_FILE, *included_names):
        raise NotesiftError(f"{path} is one part of a rule directory. Give the directory: {path.parent}.")
    if read_rules(path, FileHeader).include:
        raise NotesiftError(f"{path}: include is allowed only in the {ENTRY_FILE} of a rule directory.")
