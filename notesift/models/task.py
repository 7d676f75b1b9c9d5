"""Task specifications: everything that is particular to one set of labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from notesift.errors import NotesiftError
from notesift.models.policy import DEFAULT_THRESHOLD, Constraints, DecisionPolicy

if TYPE_CHECKING:
    from notesift.models.base import Model, Prediction
    from notesift.terminology.code_system import CodeSystem


@dataclass(frozen=True)
class TaskSpec:
    """A task's labels, how scores turn into them, and the output columns of its models.

    Example:
    `TaskSpec("smoking", ["CURRENT", "FORMER"], constraints=Constraints(exclusive=("CURRENT", "FORMER")))`.
    """

    name: str
    labels: Sequence[str] = ()
    """The labels that a model scores, in column order."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """A short display name for each label."""
    definitions: Mapping[str, str] = field(default_factory=dict)
    """When each label applies, in plain words."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Column headers of annotation files, mapped to the labels that they hold."""
    thresholds: Mapping[str, float] = field(default_factory=dict)
    """The minimum score of each label; 0.5 for a label that is not listed."""
    derived: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Labels with no score, positive when any of their source labels is."""
    constraints: Constraints = field(default_factory=Constraints)
    """Mutually exclusive labels, and labels that require another."""
    fall_back_to_best: bool = False
    """Select the best-scoring label when none reaches its threshold."""
    details: Sequence[str] = ()
    """The keys of `Prediction.details`. Each is an output column."""
    code_system: CodeSystem | None = None
    """Set where the labels are codes, which describe a whole document rather than one passage."""
    rules: Callable[[], Model] | None = None
    """Loads the task's rule model, whose matches are features of trained models."""
    ignored_columns: Sequence[str] = ()
    """0/1 columns that are not labels in an annotation file that uses `aliases`."""
    postprocess: Callable[[Prediction, Prediction, DecisionPolicy], None] | None = None
    """Updates a trained model's prediction in place, given that of `rules`, and sets every key of `details`."""
    examples: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)
    """Short passages to which each label applies."""
    counterexamples: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)
    """Short passages to which each label does not apply."""
    source: Path | None = None
    """The task file or rule directory that defines the task and its `rules`."""

    def __post_init__(self) -> None:
        if isinstance(self.labels, str):
            raise NotesiftError(f"Task {self.name}: labels must be a list of names; got the string {self.labels!r}.")
        groups = {"thresholds": [self.thresholds], "derived": self.derived.values()}
        labels = set(self.labels)
        for parameter, label_groups in groups.items():
            if unknown := set().union(*label_groups) - labels:
                raise NotesiftError(
                    f"Task {self.name}: {parameter} refers to {min(unknown)!r}, which is not in labels."
                )

    @cached_property
    def policy(self) -> DecisionPolicy:
        return DecisionPolicy(
            thresholds=dict.fromkeys(self.labels, DEFAULT_THRESHOLD) | dict(self.thresholds),
            derived={label: tuple(sources) for label, sources in self.derived.items()},
            fall_back_to_best=self.fall_back_to_best,
            constraints=self.constraints,
        )

    def replace_policy(self, policy: DecisionPolicy) -> Self:
        """Return this task with the labels and thresholds of a trained or tuned model."""
        return replace(
            self,
            labels=tuple(policy.thresholds),
            thresholds=policy.thresholds,
            derived=policy.derived,
            constraints=policy.constraints,
            fall_back_to_best=policy.fall_back_to_best,
        )

    def get_title(self, label: str) -> str | None:
        return self.titles.get(label) or (self.code_system.get_title(label) if self.code_system else None)
