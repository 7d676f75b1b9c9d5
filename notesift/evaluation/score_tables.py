"""A model's scores on annotated notes, aligned with the annotations and pooled by unit."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from notesift.annotations.dataset import AnnotatedNote, Annotations, build_label_matrix
from notesift.annotations.labels import format_truncated_list, normalize_label
from notesift.annotations.units import group_sampled_rows
from notesift.errors import NotesiftError
from notesift.metrics import ConfusionIndicators, SamplingDesign
from notesift.models.base import Evidence
from notesift.models.policy import DecisionPolicy

Scores = Mapping[str, float]


@dataclass(frozen=True)
class ScoreTable:
    """Each sequence has an entry for each annotated note. A label that is missing from a note's scores scores 0."""

    name: str
    policy: DecisionPolicy
    scores: Sequence[Scores]
    predicted: Sequence[Collection[str]]
    """The positive labels. In cross-validation, each fold has its own thresholds."""
    evidence: Sequence[Mapping[str, Sequence[Evidence]]] = ()
    notes_per_second: float = float("nan")
    ranked: bool = True
    """False for bare labels, which have no AUC or curve."""

    @classmethod
    def from_scores(cls, name: str, policy: DecisionPolicy, scores: Sequence[Scores]) -> Self:
        policy = policy.add_labels(label for row in scores for label in row)
        return cls(name, policy, scores, [policy.select_labels(row) for row in scores])

    def select_rows(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return replace(
            self,
            scores=[self.scores[row] for row in rows],
            predicted=[self.predicted[row] for row in rows],
            evidence=[self.evidence[row] for row in rows] if self.evidence else (),
        )


def stack_folds(folds: Sequence[ScoreTable]) -> ScoreTable:
    """The folds' notes, one fold after another."""
    thresholds = {label: value for fold in folds for label, value in fold.policy.thresholds.items()}
    scores = [row for fold in folds for row in fold.scores]
    return replace(
        folds[0],
        policy=replace(folds[0].policy, thresholds=thresholds),
        scores=scores,
        predicted=[row for fold in folds for row in fold.predicted],
        evidence=[row for fold in folds for row in fold.evidence],
        notes_per_second=len(scores) / sum(len(fold.scores) / fold.notes_per_second for fold in folds),
    )


def map_label_names(annotations: Annotations, labels: Iterable[str]) -> dict[str, str]:
    """Map each of a model's labels to its name in the annotations, where they have it.

    A code that the file never uses counts as the broader code that it does: 780.60 is 780.6 in a file from 2007.
    """
    exact = set(annotations.labels)
    known_labels = {normalize_label(label): label for label in annotations.labels}
    names = {}
    for label in labels:
        key = normalize_label(label)
        broader = [key[:size] for size in range(len(key) - 1, 2, -1)] if annotations.code_system else []
        if (
            name := label
            if label in exact
            else next((known_labels[k] for k in (key, *broader) if k in known_labels), None)
        ):
            names[label] = name
    return names


def rename_scores(scores: Sequence[Scores], names: Mapping[str, str]) -> list[Scores]:
    """Scores under the file's names. Labels that share a name give it their highest."""
    if all(label == name for label, name in names.items()):
        return list(scores)
    return [{names.get(label, label): row[label] for label in sorted(row, key=row.__getitem__)} for row in scores]


@dataclass(frozen=True)
class AlignedScores:
    """Annotations and score tables with the same label names."""

    annotations: Annotations
    tables: Sequence[ScoreTable]
    derived: tuple[str, ...]
    remarks: tuple[str, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        return self.annotations.labels

    @property
    def sample(self) -> SamplingDesign:
        notes = self.annotations.notes
        return SamplingDesign.from_rows(
            len(notes),
            patients=np.array([note.patient for note in notes], dtype=object),
            weights=self.annotations.weights,
            strata=np.array([note.stratum for note in notes], dtype=object),
        )

    def compute_indicators(self, table: ScoreTable, labels: Sequence[str] | None = None) -> ConfusionIndicators:
        labels = self.labels if labels is None else labels
        gold, unjudged = self.annotations.build_matrices(labels)
        return ConfusionIndicators.from_matrices(gold, build_label_matrix(table.predicted, labels), unjudged)

    def find_unlisted_labels(self, table: ScoreTable) -> list[str]:
        """In a file of label lists, the predicted labels that no note of the file has."""
        predicted = {label for row in table.predicted for label in row} if self.annotations.form != "columns" else set()
        return sorted(predicted - {*self.labels, *table.policy.derived})

    def select_rows(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return replace(
            self, annotations=self.annotations.select_rows(rows), tables=[t.select_rows(rows) for t in self.tables]
        )


def align_scores(annotations: Annotations, tables: Sequence[ScoreTable]) -> AlignedScores:
    """With 0/1 columns, the labels that the file and every model share. With lists, all of the file's."""
    annotations.check_label_columns(label for table in tables for label in table.policy.labels)
    derived = {
        label: [names[source] for source in sources]
        for table in tables
        for label, sources in table.policy.derived.items()
        if len(names := map_label_names(annotations, sources)) == len(sources)
    }
    if reserved := {"micro", "macro"}.intersection(annotations.labels):
        raise NotesiftError(f"{annotations.name} has a label named {reserved.pop()}, as an average is. Rename it.")
    annotations = _add_derived_labels(annotations, derived)
    tables = [_map_to_annotation_labels(annotations, table, derived) for table in tables]
    labels, remarks = list(annotations.labels), []
    for table in tables:
        known_labels = {*table.policy.labels}
        unknown = [label for label in annotations.labels if label not in known_labels]
        if len(unknown) == len(annotations.labels):
            raise NotesiftError(
                f"{table.name} gives none of the labels of {annotations.name}, which are "
                f"{format_truncated_list(unknown)}. "
                f"It gives {format_truncated_list(table.policy.labels)}."
            )
        if unknown and annotations.form == "columns":
            labels = [label for label in labels if label in known_labels]
            remarks.append(f"Not measured, since {table.name} does not give them: {format_truncated_list(unknown)}.")
        elif unknown and table.ranked:
            remarks.append(
                f"Counted as missed, since {table.name} scores them on no note: {format_truncated_list(unknown)}."
            )
    if not labels:
        raise NotesiftError(f"The models share none of the labels of {annotations.name}. Measure them one at a time.")
    evaluated_derived = tuple(label for label in derived if label in labels)
    return AlignedScores(replace(annotations, labels=tuple(labels)), tables, evaluated_derived, tuple(remarks))


def _add_derived_labels(annotations: Annotations, derived: Mapping[str, Sequence[str]]) -> Annotations:
    if not derived:
        return annotations
    notes = []
    for note in annotations.notes:
        positive = {label for label, sources in derived.items() if note.labels.intersection(sources)}
        unjudged = {label for label, sources in derived.items() if note.unjudged.intersection(sources)} - positive
        notes.append(
            replace(
                note,
                labels=note.labels.difference(derived) | positive,
                unjudged=note.unjudged.difference(derived) | unjudged,
            )
        )
    return replace(
        annotations, notes=notes, labels=(*(name for name in annotations.labels if name not in derived), *derived)
    )


def _map_to_annotation_labels(
    annotations: Annotations, table: ScoreTable, derived: Mapping[str, Sequence[str]]
) -> ScoreTable:
    names = map_label_names(annotations, table.policy.labels)
    thresholds = {names.get(label, label): value for label, value in table.policy.thresholds.items()}
    # Derive labels for external predictions too.
    derivable = {label: tuple(sources) for label, sources in derived.items() if set(sources) <= thresholds.keys()}
    predicted = [set(map(names.get, row, row, strict=False)) for row in table.predicted]
    for row in predicted if derivable else ():
        row.update(
            [label for label, sources in derivable.items() if label not in thresholds and row.intersection(sources)]
        )
    scores = table.scores
    # A file may have a derived label without its sources; its score is then their maximum.
    if unsourced := {
        label: sources for label, sources in table.policy.derived.items() if label in names and label not in derived
    }:
        scores = [
            {**row, **{k: max(row.get(source, 0) for source in unsourced[k]) for k in unsourced}} for row in scores
        ]
    return replace(
        table,
        policy=replace(table.policy, thresholds=thresholds, derived={**table.policy.derived, **derivable}),
        scores=rename_scores(scores, names),
        predicted=predicted,
        evidence=[{names.get(label, label): spans for label, spans in row.items()} for row in table.evidence],
    )


def aggregate_by_unit(aligned: AlignedScores, unit: str | None) -> AlignedScores:
    if not unit:
        return aligned
    remarks: list[str] = []
    row_groups = group_unit_rows(aligned.annotations, unit, remarks)
    tables = [pool_scores(table, row_groups) for table in aligned.tables]
    return AlignedScores(
        pool_notes(aligned.annotations, row_groups), tables, aligned.derived, (*aligned.remarks, *remarks)
    )


def group_unit_rows(annotations: Annotations, column: str, remarks: list[str]) -> list[list[int]]:
    """The rows of each admission, or whatever `column` names. A note with an empty cell is in none."""
    if annotations.sample_level:
        if not annotations.is_sample_level(column):
            level = annotations.sample_level
            raise NotesiftError(f"{annotations.name} was sampled by {level}, so it cannot be measured by {column}.")
        remarks.append(f"Counts are of {column}: a label is positive when it is positive for any of its notes.")
        return list(group_sampled_rows(annotations).values())
    if any(note.weight != 1 for note in annotations.notes):
        raise NotesiftError(f"{annotations.name} is a weighted sample of notes, so it cannot be measured by {column}.")
    row_groups: dict[str, list[int]] = {}
    for row, value in enumerate(annotations.get_unit_ids(column)):
        if value:
            row_groups.setdefault(value, []).append(row)
    if not row_groups:
        raise NotesiftError(f"The {column} column is empty for every note. Name another with --unit.")
    remarks.append(f"Counts are of {column}: a label is positive when it is positive for any of its annotated notes.")
    if unassigned_count := len(annotations) - sum(map(len, row_groups.values())):
        remarks.append(f"{unassigned_count:,} notes have no {column}, and are left out.")
    return list(row_groups.values())


def pool_notes(annotations: Annotations, row_groups: Sequence[Sequence[int]]) -> Annotations:
    """One entry for each unit, with the union of its notes' labels."""
    pooled = []
    for rows in row_groups:
        notes = [annotations.notes[row] for row in rows]
        positive = frozenset().union(*(note.labels for note in notes))
        pooled.append(
            replace(
                _apply_unit_design(notes),
                note_id=";".join(note.note_id for note in notes),
                text="\n".join(note.text for note in notes),
                labels=positive,
                unjudged=frozenset().union(*(note.unjudged for note in notes)) - positive,
                patient=next((note.patient for note in notes if note.patient), None),
                cohort="train" if any(note.cohort == "train" for note in notes) else notes[0].cohort,
                training_only=any(note.training_only for note in notes),
            )
        )
    return replace(annotations, notes=pooled)


def _apply_unit_design(notes: Sequence[AnnotatedNote]) -> AnnotatedNote:
    """The first of `notes`, with the weight and stratum of the sampled unit that they form, if there is one."""
    first = notes[0]
    for unit in first.units:
        if unit.note_count <= len(notes) and all(unit in note.units for note in notes):
            # The ratio carries over the rescaling of a subsample.
            weight = unit.weight * first.weight / first.units[0].weight
            return replace(first, weight=weight, stratum=unit.stratum, units=())
    return first


def pool_scores(table: ScoreTable, row_groups: Sequence[Sequence[int]]) -> ScoreTable:
    """Each unit's highest scores, and all the labels of its notes."""
    # Mutual exclusion holds within a note: one admission can have a note with each label.
    note_scores = list(map(table.policy.drop_outranked, table.scores))
    policy = replace(table.policy, constraints=replace(table.policy.constraints, exclusive=()))
    scores = [dict(sorted(pair for row in rows for pair in note_scores[row].items())) for rows in row_groups]
    predicted = [{label for row in rows for label in table.predicted[row]} for rows in row_groups]
    return replace(table, policy=policy, scores=scores, predicted=predicted, evidence=())
