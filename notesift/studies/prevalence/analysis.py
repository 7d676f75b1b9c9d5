"""Tables of corrected prevalence by label and group."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from notesift.annotations.dataset import Annotations
from notesift.annotations.labels import format_truncated_list
from notesift.annotations.tasks import get_task_index
from notesift.corpora.columns import describe_columns, find_column
from notesift.corpora.notes import PATIENT_COLUMNS
from notesift.corpora.values import clean_ids
from notesift.errors import NotesiftError
from notesift.evaluation.score_tables import map_label_names
from notesift.metrics import COUNTS, count_confusion
from notesift.metrics.prevalence import IndexArray, Mask, ReviewedSample, compute_difference, estimate_prevalence
from notesift.studies.prevalence.sample import UnitSample
from notesift.studies.rollup.api import select_labels
from notesift.studies.rollup.units import Units

ALL_UNITS = "all"
MAX_GROUPS = 50
_DIFFERENCE_COLUMNS = ["label", "first", "second", "difference", "low", "high", "model"]


class Outcome(NamedTuple):
    model: str
    name: str
    model_labels: list[str]
    """Several if the annotations have one broader code for them."""
    gold_labels: list[str]
    """Several if the label is derived from others."""


def select_outcomes(units: Units, annotations: Annotations, only: Sequence[str], remarks: list[str]) -> list[Outcome]:
    """Return the labels that both the run and the annotations have."""
    selected_labels = select_labels(units.labels, only)
    annotations.check_label_columns(label for _, label in selected_labels)
    outcomes: dict[tuple[str, str], Outcome] = {}
    unreviewed_labels = []
    for model, labels in units.labels.labels.items():
        names = map_label_names(annotations, labels)
        derived = {
            label: [names[source] for source in sources]
            for task in get_task_index().specs
            for label, sources in task.derived.items()
            if names.keys() >= set(sources)
        }
        for label in (label for label_model, label in selected_labels if label_model == model):
            if label not in names and label not in derived and not (only and annotations.form != "columns"):
                unreviewed_labels.append(label)
                continue
            name = names.get(label, label)
            model_labels = [other for other in labels if names.get(other, other) == name]
            outcomes[model, name] = Outcome(model, name, model_labels, derived.get(label, [name]))
    if unreviewed_labels:
        message = f"{annotations.name} has no answers for {format_truncated_list(unreviewed_labels)}"
        if only or not outcomes:
            raise NotesiftError(f"{message}. Its labels are {format_truncated_list(annotations.labels)}.")
        remarks.append(f"{message}, so there is no estimate for them.")
    return list(outcomes.values())


def read_unit_values(units: Units, population: IndexArray, names: Sequence[str]) -> pd.Series | None:
    """Each unit's value in the first of `names` that the cohort or else the notes have; None if neither has one."""
    if column := find_column(units.table.columns, *names):
        return clean_ids(units.table[column].take(population)).reset_index(drop=True)
    for table in (units.note_columns, units.labels.notes):
        if column := find_column(table.columns, *names):
            pair_units, rows = units.index.find_pairs(units.index.labelled, population)
            pairs = pd.DataFrame({"unit": pair_units, "value": clean_ids(table[column]).take(rows).array})
            pairs = pairs[pairs["value"] != ""].drop_duplicates()
            if conflict_count := pairs["unit"][pairs["unit"].duplicated()].nunique():
                raise NotesiftError(
                    f"{column} has several values in the notes of {conflict_count:,} units. "
                    "Give each unit one value, in a column of --cohort."
                )
            return pairs.set_index("unit")["value"].reindex(population, fill_value="").reset_index(drop=True)
    return None


def read_groups(units: Units, population: IndexArray, name: str) -> pd.Series:
    """Each unit's group. Without such a column, `year` is that of the anchor or of the first note."""
    groups = read_unit_values(units, population, [name])
    if groups is None and name.lower() == "year" and units.notes["time"].notna().any():
        times = units.index.format_first_times(units.index.labelled) if units.anchors is None else units.anchors
        groups = times.take(population).astype("string").str[:4].fillna("").reset_index(drop=True)
    if groups is None:
        columns = list(dict.fromkeys([*units.table.columns, *units.note_columns.attrs["columns"]]))
        raise NotesiftError(
            f"--group-by found no {name} column. {describe_columns(columns)} Add it with --keep, --notes or --cohort."
        )
    if groups.nunique() > MAX_GROUPS:
        raise NotesiftError(f"--group-by takes at most {MAX_GROUPS} values; {name} has {groups.nunique():,}.")
    return groups.replace({"": "(empty)", ALL_UNITS: f"{name}={ALL_UNITS}"})


def assign_clusters(units: Units, population: IndexArray, sample: UnitSample) -> tuple[IndexArray, bool]:
    """Return each unit's cluster, and whether the run identifies patients. Reviewed notes supply missing patients."""
    patients = read_unit_values(units, population, PATIENT_COLUMNS)
    clusters = np.full(len(population), "", object) if patients is None else patients.to_numpy(object, copy=True)
    for index, notes in zip(sample.indices, sample.notes, strict=True):
        sampled_ids = [f"\0{unit.id}" for unit in notes[0].units if unit.level != "window"]
        clusters[index] = next(filter(None, [clusters[index], *(note.patient for note in notes), *sampled_ids]), "")
    keys = ("\0\0" + units.keys.take(population)).to_numpy(object)
    return pd.factorize(np.where(clusters == "", keys, clusters))[0], patients is not None


def build_tables(
    units: Units,
    population: IndexArray,
    sample: UnitSample,
    outcomes: Sequence[Outcome],
    clusters: IndexArray,
    groups: pd.Series | None,
    width: float,
    remarks: list[str],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the prevalence table and the table of differences between groups."""
    domains = {ALL_UNITS: np.ones(len(population), bool)}
    if groups is not None:
        domains |= {group: (groups == group).to_numpy(bool) for group in sorted(groups.unique())}
    rows, differences = [], []
    for outcome, predicted in _iter_predictions(units, population, outcomes):
        reviewed = sample.build_gold(outcome.name, outcome.gold_labels, remarks)
        estimates = {}
        for group, domain in domains.items():
            row: dict[str, Any] = {"label": outcome.name, "group": group, "uncorrected": predicted[domain].mean()}
            row |= dict.fromkeys(("estimate", "low", "high"), np.nan) | {"model": outcome.model}
            row |= _count_units(predicted, reviewed, domain)
            row |= dict.fromkeys(("power", "sample_only", "sample_low", "sample_high", "more_reviews"), np.nan)
            estimate = estimate_prevalence(predicted, clusters, reviewed, domain)
            baseline = estimate_prevalence(np.zeros_like(predicted), clusters, reviewed, domain)
            if estimate and baseline:
                estimates[group] = estimate
                row |= {"estimate": estimate.value, "power": estimate.power, "sample_only": baseline.value}
                row["low"], row["high"] = estimate.compute_interval()
                row["sample_low"], row["sample_high"] = baseline.compute_interval()
                row["more_reviews"] = estimate.count_additional_reviews(width)
            rows.append(row)
        estimates.pop(ALL_UNITS, None)
        differences += [
            (outcome.name, first, second, *compute_difference(estimates[first], estimates[second]), outcome.model)
            for first, second in combinations(estimates, 2)
        ]
    table = pd.DataFrame(rows).astype({"more_reviews": "Int64"})
    if missing_groups := list(table["group"][table["estimate"].isna()].unique()):
        remarks.append(
            f"No estimate where fewer than 2 patients were reviewed: {format_truncated_list(missing_groups)}."
        )
    return table, pd.DataFrame(differences, columns=_DIFFERENCE_COLUMNS)


def _iter_predictions(
    units: Units, population: IndexArray, outcomes: Sequence[Outcome]
) -> Iterator[tuple[Outcome, Mask]]:
    positives = units.labels.positives
    for outcome in outcomes:
        rows = positives["row"][(positives["model"] == outcome.model) & positives["label"].isin(outcome.model_labels)]
        yield outcome, units.index.included.count_positions(units.index.get_positions(rows.to_numpy()))[population] > 0


def _count_units(predicted: Mask, reviewed: ReviewedSample, domain: Mask) -> dict[str, int]:
    in_domain = domain[reviewed.units]
    confusion = count_confusion(reviewed.gold[in_domain], predicted[reviewed.units[in_domain]])
    counts = {"units": domain.sum(), "predicted": predicted[domain].sum(), "reviewed": in_domain.sum()}
    return {name: int(count) for name, count in (counts | {name: getattr(confusion, name) for name in COUNTS}).items()}
