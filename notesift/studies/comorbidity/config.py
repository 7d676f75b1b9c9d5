"""Validated options for the clustering and for the outcome regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from notesift.errors import NotesiftError

LocalWeight = Literal["log", "binary"]
TermWeight = Literal["entropy", "normal"]
Method = Literal["em", "hierarchical"]
Interactions = Literal["all", "covariates", "none"]

MAX_CLUSTERS = 50
MAX_DIMENSIONS = 200


@dataclass(frozen=True, slots=True)
class ClusteringConfig:
    clusters: int = 7
    method: Method = "em"
    local_weight: LocalWeight = "log"
    term_weight: TermWeight = "entropy"
    dimensions: int = 20
    stem: bool = True
    keep_principal: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        _check_choice("method", self.method, Method)
        _check_choice("local_weight", self.local_weight, LocalWeight)
        _check_choice("term_weight", self.term_weight, TermWeight)
        if not 2 <= self.clusters <= MAX_CLUSTERS:
            raise NotesiftError(f"--clusters must be in [2, {MAX_CLUSTERS}]; got {self.clusters}.")
        if not 2 <= self.dimensions <= MAX_DIMENSIONS:
            raise NotesiftError(f"--dimensions must be in [2, {MAX_DIMENSIONS}]; got {self.dimensions}.")


@dataclass(frozen=True, slots=True)
class RegressionConfig:
    outcome: str | None = None
    covariates: Sequence[str] = ()
    interactions: Interactions = "all"
    before: Sequence[str] = ()
    after: Sequence[str] = ()
    sensitivity: Sequence[int] = (4, 6, 7, 8, 10)

    def __post_init__(self) -> None:
        _check_choice("interactions", self.interactions, Interactions)
        if self.covariates and not self.outcome:
            raise NotesiftError("--covariates needs an --outcome to model.")
        if self.outcome in self.covariates or len(set(self.covariates)) < len(self.covariates):
            raise NotesiftError(
                f"--covariates must be unique and exclude the outcome {self.outcome}; got {', '.join(self.covariates)}."
            )
        if "cluster" in self.covariates:
            raise NotesiftError("The cluster is always in the model. Rename a covariate that is called cluster.")
        if len(self.before) != len(self.after):
            raise NotesiftError(
                f"--before and --after must have equal column counts; got {len(self.before)} and {len(self.after)}."
            )
        if not all(2 <= count <= MAX_CLUSTERS for count in self.sensitivity):
            raise NotesiftError(f"--sensitivity values must be in [2, {MAX_CLUSTERS}]; got {list(self.sensitivity)}.")

    @property
    def numeric_variables(self) -> list[str]:
        """The variables that must be numbers."""
        return [*filter(None, [self.outcome]), *self.before, *self.after]

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys([*self.numeric_variables, *self.covariates]))


def _check_choice(name: str, value: str, choices: object) -> None:
    if value not in get_args(choices):
        raise NotesiftError(f"{name} must be {' or '.join(get_args(choices))}; got {value!r}.")
