"""Stratified train/test splits that never divide a patient group, for annotated notes and for outcome studies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from notesift.annotations.dataset import AnnotatedNote, Annotations
from notesift.annotations.labels import format_truncated_list
from notesift.errors import NotesiftError

RowIndices = NDArray[np.intp]
Fold = tuple[RowIndices, RowIndices]
"""The training rows and the test rows."""
VALIDATION_SHARE = 0.3


class Split(NamedTuple):
    train: RowIndices
    validation: RowIndices
    remarks: list[str]


def compute_text_key(text: str) -> str:
    """Normalize case and whitespace, for duplicate detection."""
    return " ".join(text.casefold().split())


def compute_note_groups(annotations: Annotations) -> RowIndices:
    """Return each note's group: its connected component, with edges for equal patient, admission or text."""
    first_rows: dict[tuple[str, object], int] = {}
    edges = []
    for row, note in enumerate(annotations.notes):
        edges.append((row, first_rows.setdefault(("text", compute_text_key(note.text)), row)))
        edges.append((row, first_rows.setdefault(("patient", note.patient or row), row)))
        edges.append((row, first_rows.setdefault(("admission", note.admission or row), row)))
    graph = coo_array((np.ones(len(edges)), tuple(zip(*edges, strict=True))), shape=(len(annotations),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.intp)


def has_cohorts(annotations: Annotations) -> bool:
    return any(note.cohort for note in annotations.notes)


def split_train_validation(annotations: Annotations, seed: int = 0, seen: Sequence[bool] | None = None) -> Split:
    """Split by the cohort column, or else 70/30. Training-only and `seen` notes are never validation rows."""
    is_ineligible = np.array([note.training_only for note in annotations.notes]) | (
        False if seen is None else np.array(seen)
    )
    if has_cohorts(annotations):
        return _split_by_cohort(annotations, is_ineligible)
    groups = compute_note_groups(annotations)
    eligible_rows = np.flatnonzero(
        ~np.isin(groups, groups[is_ineligible] if seen is not None and any(seen) else []) & ~is_ineligible
    )
    share = VALIDATION_SHARE * sum(not note.training_only for note in annotations.notes) / max(len(eligible_rows), 1)
    validation_rows = (
        eligible_rows
        if share > 0.9
        else eligible_rows[
            _assign_stratified_groups(
                annotations.select_rows(eligible_rows), groups[eligible_rows], [1 - share, share], seed
            )
            == 1
        ]
    )
    # A training-only note of a validation patient would leak, so it is excluded.
    train = np.flatnonzero(~np.isin(groups, groups[validation_rows]))
    remark = f"The notes were split at random (seed {seed}), {describe_grouping(annotations)}."
    return Split(train, validation_rows, [remark] if len(validation_rows) else [])


def select_subsample(annotations: Annotations, rows: Sequence[int], remarks: list[str]) -> Annotations:
    """Select the notes at `rows`, and rescale their weights so that each stratum keeps its total weight."""
    notes = annotations.select_rows(rows).notes
    if all(note.weight == 1 for note in annotations.notes):
        return replace(annotations, notes=notes)
    total_weights, selected_weights = _compute_stratum_weights(annotations.notes), _compute_stratum_weights(notes)
    if missing_strata := [stratum for stratum in total_weights if stratum not in selected_weights]:
        share = sum(total_weights[stratum] for stratum in missing_strata) / sum(total_weights.values())
        remarks.append(
            f"No note of these strata is among the {len(notes):,}, so the metrics do not cover "
            f"{share:.1%} of the run, and may be biased: {format_truncated_list(missing_strata)}. Review more notes."
        )
    scales = {stratum: total_weights[stratum] / weight for stratum, weight in selected_weights.items()}
    notes = [replace(n, weight=n.weight * scales[n.stratum]) if n.stratum in scales else n for n in notes]
    return replace(annotations, notes=notes)


def _compute_stratum_weights(notes: Sequence[AnnotatedNote]) -> dict[str | None, float]:
    weights: dict[str | None, float] = {}
    for note in (note for note in notes if note.stratum and not note.training_only):
        # In a sample of units, each unit counts once, whatever its number of notes.
        note_count = max(note.units[0].note_count, 1) if note.units else 1
        weights[note.stratum] = weights.get(note.stratum, 0) + note.weight / note_count
    return weights


def describe_grouping(annotations: Annotations) -> str:
    if any(note.patient for note in annotations.notes):
        return "with each patient's notes and identical texts on one side"
    admissions = "each admission's notes and " if any(note.admission for note in annotations.notes) else ""
    return f"with {admissions}identical texts on one side; there is no patient column, so a patient may be on both"


def make_folds(annotations: Annotations, k: int = 5, seed: int = 0) -> list[Fold]:
    """Return `k` folds of notes, or one per group if there are fewer groups. Each note is a test row once."""
    groups = compute_note_groups(annotations)
    k = min(k, len(set(groups)))
    if k < 2:
        raise NotesiftError(
            f"Cross-validation requires at least 2 folds and patient groups; got {k}: "
            f"the notes of {annotations.name} share one patient or text."
        )
    return _build_folds(_assign_stratified_groups(annotations, groups, [1 / k] * k, seed))


def make_holdout_split(outcome: NDArray[np.float64], patients: RowIndices, share: float, seed: int) -> list[Fold]:
    """Return a single fold that tests on `share` of the patients, stratified by a binary `outcome`."""
    return _build_folds(_draw_stratified_quantiles(outcome, patients, seed) < share, test_folds=[True])


def make_cross_validation_splits(
    outcome: NDArray[np.float64], patients: RowIndices, fold_count: int, seed: int
) -> list[Fold]:
    """Return up to `fold_count` folds of patients, stratified by a binary `outcome`."""
    return _build_folds((_draw_stratified_quantiles(outcome, patients, seed) * fold_count).astype(int))


def _build_folds(row_folds: np.ndarray, test_folds: Sequence[int] = ()) -> list[Fold]:
    """Convert each row's fold number to training and test rows, for `test_folds` or else for every fold."""
    return [
        (np.flatnonzero(row_folds != fold), np.flatnonzero(row_folds == fold))
        for fold in test_folds or np.unique(row_folds)
    ]


def _draw_stratified_quantiles(outcome: NDArray[np.float64], patients: RowIndices, seed: int) -> NDArray[np.float64]:
    """Draw a quantile in (0, 1) for each row's patient, evenly spaced within each outcome class.

    scikit-learn's StratifiedGroupKFold cannot split 60/40. It and `_assign_stratified_groups` loop over the groups in
    Python, which a binary outcome does not require.
    """
    _, patient_indices = np.unique(patients, return_inverse=True)
    has_outcome = np.bincount(patient_indices, outcome) > 0
    generator, quantiles = np.random.default_rng(seed), np.empty(len(has_outcome))
    for stratum in (has_outcome, ~has_outcome):
        quantiles[stratum] = (generator.permutation(int(stratum.sum())) + 0.5) / max(int(stratum.sum()), 1)
    return quantiles[patient_indices]


def _assign_stratified_groups(
    annotations: Annotations, groups: RowIndices, shares: Sequence[float], seed: int
) -> RowIndices:
    """Return each row's partition, by iterative stratification.

    Groups are processed in order of their rarest label or stratum. Each is assigned to the partition with the lowest
    count of that label relative to its share; the row count breaks ties.
    """
    row_strata = [note.labels | {f"in {note.stratum}"} if note.stratum else note.labels for note in annotations.notes]
    frequency = Counter(label for strata in row_strata for label in strata)
    label_indices = {
        label: index for index, label in enumerate(sorted(frequency, key=lambda name: (frequency[name], name)))
    }
    unlabelled_index = len(label_indices)
    group_rows: dict[int, list[int]] = {}
    for row, name in enumerate(groups.tolist()):
        group_rows.setdefault(name, []).append(row)
    group_labels = {
        name: [label_indices[label] for row in rows for label in row_strata[row]] or [unlabelled_index] * len(rows)
        for name, rows in group_rows.items()
    }
    order = sorted(
        np.random.default_rng(seed).permutation(list(group_rows)).tolist(), key=lambda name: min(group_labels[name])
    )
    label_counts, sizes = [[0] * (unlabelled_index + 1) for _ in shares], [0] * len(shares)
    partitions = np.zeros(len(groups), dtype=np.intp)
    for name in order:
        rarest = min(group_labels[name])
        _, _, partition = min(
            (label_counts[partition][rarest] / share, sizes[partition] / share, partition)
            for partition, share in enumerate(shares)
        )
        for label in group_labels[name]:
            label_counts[partition][label] += 1
        sizes[partition] += len(group_rows[name])
        partitions[group_rows[name]] = partition
    return partitions


def _split_by_cohort(annotations: Annotations, is_ineligible: NDArray[np.bool_]) -> Split:
    notes = annotations.notes
    train = [
        row for row, note in enumerate(notes) if note.cohort == "train" or (note.training_only and not note.cohort)
    ]
    validation = [row for row, note in enumerate(notes) if note.cohort == "validation" and not is_ineligible[row]]
    remarks = ["The split follows the file's COHORT column."]
    if unassigned_count := sum(not note.cohort and not note.training_only for note in notes):
        remarks.append(f"{unassigned_count:,} notes are in neither cohort, and are left out.")
    training_texts = {compute_text_key(notes[row].text) for row in train}
    unseen_rows = [row for row in validation if compute_text_key(notes[row].text) not in training_texts]
    if duplicate_count := len(validation) - len(unseen_rows):
        remarks.append(f"{duplicate_count:,} validation notes repeat a training note's text, and are left out.")
    if not any(note.patient for note in notes):
        remarks.append("There is no patient column, so patients on both sides could not be checked (--notes adds one).")
        if shared_ids := ({notes[row].admission for row in train} & {notes[row].admission for row in unseen_rows}) - {
            None
        }:
            remarks.append(
                f"{len(shared_ids):,} admissions have notes on both sides, which can bias the metrics upward."
            )
    elif shared_ids := ({notes[row].patient for row in train} & {notes[row].patient for row in unseen_rows}) - {None}:
        remarks.append(f"{len(shared_ids):,} patients have notes on both sides, which can bias the metrics upward.")
    else:
        remarks.append("No patient has notes on both sides.")
    return Split(np.array(train, dtype=np.intp), np.array(unseen_rows, dtype=np.intp), remarks)
