"""Thresholds that replace those of a model for one run."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from notesift.errors import NotesiftError
from notesift.models.base import Model
from notesift.models.policy import DecisionPolicy
from notesift.rules.model import RuleModel

ALL_LABELS = "*"
_MAX_LISTED_LABELS = 12

type ThresholdSpec = float | str | Mapping[str, float] | Sequence[float | str]
"""One value for all labels, values by label, or a list of `VALUE` and `LABEL=VALUE`."""
type ThresholdOverrides = tuple[tuple[str, float], ...]


def parse_thresholds(spec: ThresholdSpec) -> ThresholdOverrides:
    """Return (label, value) pairs, with `ALL_LABELS` for a value that has no label."""
    if isinstance(spec, Mapping):
        items = [f"{label}={value}" for label, value in spec.items()]
    else:
        items = list(map(str, spec if isinstance(spec, list | tuple) else [spec]))
    overrides: dict[str, float] = {}
    for item in items:
        label, separator, text = item.rpartition("=")
        label = label.strip() if separator else ALL_LABELS
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise NotesiftError(f"--threshold takes VALUE or LABEL=VALUE, with a number of at least 0; got {item!r}.")
        if overrides.setdefault(label, value) != value:
            raise NotesiftError(f"--threshold has two values for {'all labels' if label == ALL_LABELS else label}.")
    return tuple(overrides.items())


def override_thresholds(models: Sequence[Model], overrides: ThresholdOverrides) -> list[Model]:
    """Return copies of `models`. A label's value applies to every model that has it, and overrides `ALL_LABELS`."""
    for name, _ in overrides:
        if not any(_find_labels(model, name) for model in models):
            raise NotesiftError(f"--threshold {name}: {_describe_unknown_label(models, name)}")
    results = []
    for model in models:
        policy, thresholds = model.task.policy, dict(model.task.policy.thresholds)
        for name, value in sorted(overrides, key=lambda override: override[0] != ALL_LABELS):
            if (labels := _find_labels(model, name)) and value > 1 and _has_unit_scores(model):
                raise NotesiftError(f"--threshold must be in [0, 1] for {model.name}; got {value:g}.")
            thresholds |= dict.fromkeys(labels, value)
        results.append(_copy_with_policy(model, replace(policy, thresholds=thresholds)))
    return results


def _find_labels(model: Model, name: str) -> list[str]:
    labels, system = model.task.policy.thresholds, model.task.code_system
    if name == ALL_LABELS or name in labels:
        return list(labels) if name == ALL_LABELS else [name]
    if system and system.is_valid(name):
        name = system.format_code(name)
        # A rule coder can give any billable code, listed or not.
        if system.is_billable(name) and isinstance(_find_innermost_model(model), RuleModel):
            return [name]
    return [label for label in labels if label.casefold() == name.casefold()]


def _describe_unknown_label(models: Sequence[Model], name: str) -> str:
    for model in models:
        for label, sources in model.task.policy.derived.items():
            if label.casefold() == name.casefold():
                return f"{label} has no threshold, since it is derived. Set those of {' and '.join(sources)}."
    labels = [label for model in models for label in model.task.policy.thresholds]
    suffix = ", ..." if len(labels) > _MAX_LISTED_LABELS else "."
    return f"no model has this label. Use {', '.join(labels[:_MAX_LISTED_LABELS])}{suffix}"


def _has_unit_scores(model: Model) -> bool:
    """Whether the scores are known to be in [0, 1]."""
    policy = model.task.policy
    is_builtin = _is_builtin_object(_find_innermost_model(model))
    return is_builtin and policy.constraints.comparable_scores and max(policy.thresholds.values(), default=0) <= 1


def _is_builtin_object(model: object) -> bool:
    return type(model).__module__.startswith("notesift.")


def _find_innermost_model(model: Any) -> Any:
    return _find_innermost_model(model.inner) if _is_builtin_object(model) and hasattr(model, "inner") else model


def _copy_with_policy(model: Any, policy: DecisionPolicy) -> Any:
    """Wrapped models get the policy too, since details such as code titles depend on it. A user's is not modified."""
    if not _is_builtin_object(model):
        return model
    copied = copy.copy(model)
    copied.task = model.task.replace_policy(policy)
    if hasattr(model, "inner"):
        copied.inner = _copy_with_policy(model.inner, policy)
    return copied
