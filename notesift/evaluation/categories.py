"""Codes truncated to their categories: J18.9 and J18.1 both count as J18."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from notesift.annotations.dataset import Annotations
from notesift.errors import NotesiftError
from notesift.evaluation.score_tables import ScoreTable
from notesift.terminology.hierarchy import get_category

CODE_LEVELS = ("code", "category")


def check_code_level(annotations: Annotations, code_level: str) -> None:
    if code_level not in CODE_LEVELS:
        raise NotesiftError(f"code_level must be {' or '.join(CODE_LEVELS)}; got {code_level!r}.")
    if code_level == "category" and not annotations.code_system:
        raise NotesiftError(f"--code-level category requires lists of codes, but {annotations.name} has other labels.")


def apply_code_level(
    annotations: Annotations, tables: list[ScoreTable], code_level: str, remarks: list[str]
) -> tuple[Annotations, list[ScoreTable]]:
    if code_level == "code":
        return annotations, tables
    remarks.append("Annotated and predicted codes were truncated to their categories, the part before the dot.")
    return truncate_annotations(annotations), list(map(truncate_scores, tables))


def truncate_annotations(annotations: Annotations) -> Annotations:
    """A category is positive if any of its codes is, and otherwise unjudged if any of them is."""
    notes = [
        replace(
            note,
            labels=(positive := _get_categories(note.labels)),
            unjudged=_get_categories(note.unjudged) - positive,
            coders={coder: _get_categories(codes) for coder, codes in note.coders.items()},
        )
        for note in annotations.notes
    ]
    ratings = {category: np.fmax.reduce(values) for category, values in _group_values(annotations.ratings).items()}
    return replace(annotations, notes=notes, labels=tuple(sorted(_get_categories(annotations.labels))), ratings=ratings)


def truncate_scores(table: ScoreTable) -> ScoreTable:
    """A category has the highest score of its codes, and is predicted if any of them is."""
    thresholds = {category: min(values) for category, values in _group_values(table.policy.thresholds).items()}
    return replace(
        table,
        policy=replace(table.policy, thresholds=thresholds),
        scores=[{category: max(values) for category, values in _group_values(row).items()} for row in table.scores],
        predicted=list(map(_get_categories, table.predicted)),
        evidence=[
            {category: [span for spans in values for span in spans] for category, values in _group_values(row).items()}
            for row in table.evidence
        ],
    )


def _get_categories(codes: Iterable[str]) -> frozenset[str]:
    return frozenset(map(get_category, codes))


def _group_values[T](values_by_code: Mapping[str, T]) -> dict[str, Sequence[T]]:
    groups: dict[str, list[T]] = {}
    for code, value in values_by_code.items():
        groups.setdefault(get_category(code), []).append(value)
    return dict(groups)
