"""The schema of label rule files, packaged or user-written. docs/rules.md documents every key."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, PositiveInt, model_validator

from notesift.errors import NotesiftError
from notesift.models.base import Model
from notesift.models.policy import Constraints
from notesift.models.task import TaskSpec
from notesift.nlp.patterns import Flag, Pattern, Phrases, Regex, StrictModel, read_rules
from notesift.nlp.segmentation import CONTEXT_CHARACTERS

ENTRY_FILE = "task.toml"
"""The file of a rule directory that includes the others."""
PACKAGED_RULES = Path(__file__).parent
"""Holds one rule directory for each built-in task."""
_SHARED_DIRECTORY = "coding"
"""Holds the packaged files that several built-in tasks include."""
_ENTRY_ONLY_KEYS = frozenset({"task", "include", "inflected", "overlapping"})

Score = Annotated[float, Field(gt=0, le=1)]


class ContextPattern(Pattern):
    """Adds conditions on the matched text, and on a window of characters that can cross sentence boundaries."""

    matched_text: Regex | None = None
    left_context: Regex | None = None
    right_context: Regex | None = None
    context: Regex | None = None
    context_characters: PositiveInt = CONTEXT_CHARACTERS


class Rule(ContextPattern):
    label: Annotated[str, Field(min_length=1)]
    score: Score = 0.9
    concepts: tuple[str, ...] = ()
    """Ids of concepts whose mentions match, in addition to the phrases."""
    include_descendants: bool = False
    """Mentions of the descendants of `concepts` match too."""
    unless: frozenset[Flag] = frozenset({"negated", "hypothetical", "family"})
    """Flags that cancel a match."""
    flagged: frozenset[Flag] = frozenset()
    """Flags that a match must have."""
    required_phrases: Phrases = ()
    """One must be in the sentence. This token-level filter runs before the slower regex conditions."""
    tags: frozenset[str] = frozenset()
    """Names by which score caps select the rule."""

    @model_validator(mode="after")
    def _validate_rule(self) -> Self:
        if not self.phrases and not self.concepts:
            raise ValueError(f"rule {self.id!r} requires phrases or concepts")
        return self


class ScoreCap(ContextPattern):
    """Limits the score of the selected rules' matches to `score` where its conditions are satisfied."""

    score: Score
    rules: frozenset[str] = frozenset()
    tags: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()
    adjacent_flag: Flag | None = None
    """A flag that the match must have from a cue in its own clause."""

    @model_validator(mode="after")
    def _reject_phrases(self) -> Self:
        if self.phrases:
            raise ValueError(f"score cap {self.id!r} cannot have phrases; use a condition such as sentence")
        return self

    def selects_rule(self, rule: Rule) -> bool:
        """Whether `rules`, `tags` or `labels` selects `rule`. A cap with none of them selects every rule."""
        if not (self.rules or self.tags or self.labels):
            return True
        return rule.id in self.rules or rule.label in self.labels or not self.tags.isdisjoint(rule.tags)


class LabelSpec(StrictModel):
    title: str | None = None
    definition: str | None = None
    examples: tuple[str, ...] = ()
    counterexamples: tuple[str, ...] = ()
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    derived_from: tuple[str, ...] = ()
    """The label has no score, and is positive when any of these labels is."""
    requires: str | None = None
    """A label without which this one is negative."""
    aliases: tuple[str, ...] = ()
    """Other column headers for the label in annotation files."""

    @model_validator(mode="after")
    def _validate_derived(self) -> Self:
        if self.derived_from and (self.threshold is not None or self.requires):
            raise ValueError("a label with derived_from has no score, so it cannot have threshold or requires")
        return self


class Example(StrictModel):
    text: str
    labels: frozenset[str]
    """Every label that is expected to be positive. Derived labels may be omitted."""


class FileHeader(StrictModel):
    """The keys that can be read without knowing the task, and without compiling a rule."""

    model_config = ConfigDict(extra="ignore")

    task: str | None = None
    """The built-in task whose code turns matches into predictions, and whose extra keys are allowed."""
    include: tuple[Annotated[str, Field(pattern=r"^[^/\\]+\.toml$")], ...] = ()
    """Other rule files in the same directory, in priority order. They can use this file's lists and parts."""
    labels: dict[str, LabelSpec] = Field(default_factory=dict)
    exclusive_labels: tuple[str, ...] = ()

    def build_task(self, base: TaskSpec, rule_labels: Iterable[str] = ()) -> TaskSpec:
        """Return `base` with the declared labels, followed by the undeclared ones of `rule_labels`."""
        specs = self.labels
        derived = {label: spec.derived_from for label, spec in specs.items() if spec.derived_from}
        scored = dict.fromkeys([*(label for label in specs if label not in derived), *filter(None, rule_labels)])
        declared = {label.casefold(): label for label in specs}
        for label in scored:
            if label in derived:
                raise ValueError(f"label {label!r} has derived_from, so no rule can assign it")
            if (spelling := declared.get(label.casefold(), label)) != label:
                raise ValueError(f"labels {label!r} and {spelling!r} differ only in case")
        requires = {label: spec.requires for label, spec in specs.items() if spec.requires}
        check_references("exclusive_labels", self.exclusive_labels, scored)
        check_references("requires", requires.values(), scored)
        check_references("derived_from", (source for sources in derived.values() for source in sources), scored)
        return replace(
            base,
            labels=tuple(scored),
            titles={label: spec.title for label, spec in specs.items() if spec.title},
            definitions={label: spec.definition for label, spec in specs.items() if spec.definition},
            examples={label: spec.examples for label, spec in specs.items() if spec.examples},
            counterexamples={label: spec.counterexamples for label, spec in specs.items() if spec.counterexamples},
            aliases={alias: label for label, spec in specs.items() for alias in spec.aliases},
            thresholds={label: spec.threshold for label, spec in specs.items() if spec.threshold is not None},
            derived=derived,
            constraints=Constraints(exclusive=self.exclusive_labels, requires=requires),
        )


class RuleFile(FileHeader):
    model_config = ConfigDict(extra="forbid")

    inflected: bool = False
    """Phrases also match their plurals and spelling variants."""
    overlapping: bool = True
    """If false, only the longest of overlapping matches counts; the first rule wins a tie."""
    rules: tuple[Rule, ...] = ()
    score_caps: tuple[ScoreCap, ...] = ()
    examples: tuple[Example, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, content: Mapping[str, Any]) -> Mapping[str, Any]:
        """Copy the keys of `[defaults]` to each of the file's rules that does not set them."""
        content = dict(content)
        if not isinstance(defaults := content.pop("defaults", {}), dict):
            raise ValueError("defaults must be a table")
        if defaults and isinstance(rules := content.get("rules"), list):
            content["rules"] = [defaults | rule if isinstance(rule, dict) else rule for rule in rules]
        return content


def check_references(key: str, names: Iterable[str], defined: Iterable[str]) -> None:
    """Raise ValueError if one of `names`, the values of `key`, is not in `defined`."""
    if undefined := set(names).difference(defined):
        raise ValueError(f"{key} refers to {min(undefined)!r}, which is not defined")


def list_rule_files(path: Path) -> list[Path]:
    """Return the entry file of a rule file or rule directory, followed by the files that it includes."""
    entry = path / ENTRY_FILE if path.is_dir() else path
    paths = [entry, *(entry.with_name(name) for name in read_rules(entry, FileHeader).include)]
    if entry.parent.parent == PACKAGED_RULES:
        paths = [path if path.is_file() else PACKAGED_RULES / _SHARED_DIRECTORY / path.name for path in paths]
    for index, included in enumerate(paths):
        if not included.is_file():
            raise NotesiftError(f"{entry}: include lists {included.name}, which does not exist.")
        if included in paths[:index]:
            raise NotesiftError(f"{entry}: include loads {included.name} twice.")
    # Hidden files are editor and macOS metadata.
    if path.is_dir() and (unlisted := set(path.glob("[!.]*.toml")) - set(paths)):
        raise NotesiftError(f"{entry}: include does not list {min(unlisted).name}. Add it, or move the file away.")
    return paths


def merge_rule_files[F: RuleFile](paths: Sequence[Path], schema: type[F]) -> F:
    """Validate each file against `schema`, and merge them. Arrays are concatenated; other keys must be unique."""
    merged: dict[str, Any] = {}
    for path in paths:
        is_entry = path == paths[0]
        file = read_rules(path, schema, None if is_entry else paths[0])
        for key in sorted(file.model_fields_set):
            value = getattr(file, key)
            if key in _ENTRY_ONLY_KEYS and not is_entry:
                raise NotesiftError(f"{path}: {key} is not allowed in an included file. Set it in {paths[0].name}.")
            if key not in merged:
                merged[key] = value
            elif isinstance(value, tuple) and key != "exclusive_labels":
                merged[key] += value
            elif isinstance(value, dict) and value.keys().isdisjoint(merged[key]):
                merged[key] |= value
            else:
                raise NotesiftError(f"{path}: {key} repeats a definition from an earlier file.")
    return schema.model_construct(**merged)


def declare_packaged_task(base: TaskSpec) -> TaskSpec:
    """Complete a built-in task with the labels of its entry file, without compiling its rules."""
    source = PACKAGED_RULES / base.name
    header = read_rules(source / ENTRY_FILE, FileHeader)
    return header.build_task(replace(base, rules=partial(_load_packaged_rules, base.name), source=source))


def _load_packaged_rules(task_name: str) -> Model:
    from notesift.rules.model import load_rules  # Deferred: it imports the whole NLP pipeline.

    return load_rules(PACKAGED_RULES / task_name)
