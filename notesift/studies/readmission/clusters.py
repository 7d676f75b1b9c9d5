"""Patient clusters and their path entropy.

Rough clusters are defined by included and excluded diagnoses, and stable clusters by age band, race and sex.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import xlogy

from notesift.errors import NotesiftError
from notesift.studies.readmission.config import ReadmissionConfig
from notesift.studies.readmission.graph import compute_entropy

FEATURES = ["age_band", "race", "sex"]
_AGE_BANDS = {"0-17": 0, "18-44": 18, "45-64": 45, "65+": 65}
MAX_SETS = 400_000
SEPARATOR = "; "


@dataclass(frozen=True, slots=True)
class ProcedureGroup:
    """The patients of one first procedure, and the diagnoses whose prevalence among them is in range."""

    procedure: str
    patients: pd.DataFrame
    diagnoses: list[str]
    diagnosis_flags: np.ndarray
    """1 or 0, with a row for each diagnosis and a column for each patient."""

    def iter_diagnosis_sets(self, depth: int) -> Iterator[tuple[int, ...]]:
        for size in range(1, depth + 1):
            yield from combinations(range(len(self.diagnoses)), size)

    def assign_clusters(self, diagnosis_set: Sequence[int]) -> np.ndarray:
        """Return each patient's cluster as a bit mask: bit i is set if the patient has `diagnosis_set[i]`."""
        return np.asarray(
            sum(self.diagnosis_flags[diagnosis] << bit for bit, diagnosis in enumerate(diagnosis_set)), np.int64
        )

    def format_names(self, diagnosis_set: Sequence[int], bits: int) -> str:
        return SEPARATOR.join(
            self.diagnoses[diagnosis] for bit, diagnosis in enumerate(diagnosis_set) if bits >> bit & 1
        )


def find_groups(
    patients: pd.DataFrame, diagnosis_matrix: sparse.csr_array, diagnoses: pd.Index, settings: ReadmissionConfig
) -> list[ProcedureGroup]:
    """Build a group for each `procedure` with `min_patients`. A patient's `row` indexes `diagnosis_matrix`."""
    groups, (low, high) = [], settings.prevalence
    for procedure, group_patients in patients.groupby("procedure", observed=True):
        if len(group_patients) >= settings.min_patients:
            group_matrix = diagnosis_matrix[group_patients["row"].to_numpy()]
            share = group_matrix.sum(axis=0) / len(group_patients)
            diagnosis_indices = np.flatnonzero((share >= low) & (share <= high) & (share > 0) & (share < 1))
            flags = np.ascontiguousarray(group_matrix[:, diagnosis_indices].astype(np.uint8).toarray().T)
            groups.append(ProcedureGroup(procedure, group_patients, diagnoses[diagnosis_indices].tolist(), flags))
    set_count = sum(comb(len(group.diagnoses), size + 1) for group in groups for size in range(settings.depth))
    if set_count > MAX_SETS:
        raise NotesiftError(
            f"The rough clusters need {set_count:,} sets of diagnoses, and the limit is {MAX_SETS:,}. "
            "Narrow --prevalence, lower --depth, or raise --min-patients."
        )
    return sorted(groups, key=lambda group: -len(group.patients))


def find_rough_clusters(groups: Sequence[ProcedureGroup], settings: ReadmissionConfig) -> pd.DataFrame:
    """Return each cluster of at least `min_patients`, with its diagnoses, path `entropy` and `score`."""
    rows = []
    for group in groups:
        paths, unique_paths = pd.factorize(group.patients["end"])
        further_admissions = np.zeros(len(unique_paths))
        further_admissions[paths] = group.patients["further"]
        for diagnosis_set in group.iter_diagnosis_sets(settings.depth):
            cells = group.assign_clusters(diagnosis_set) * len(unique_paths) + paths
            counts = np.bincount(cells, minlength=len(unique_paths) << len(diagnosis_set)).reshape(
                -1, len(unique_paths)
            )
            sizes, entropies, totals = counts.sum(axis=1), compute_entropy(counts), counts @ further_admissions
            for cell in np.flatnonzero(sizes >= settings.min_patients).tolist():
                included, excluded, size = (
                    group.format_names(diagnosis_set, cell),
                    group.format_names(diagnosis_set, ~cell),
                    sizes[cell],
                )
                rows.append(
                    (
                        group.procedure,
                        included,
                        excluded,
                        len(diagnosis_set),
                        size,
                        entropies[cell],
                        totals[cell] / size,
                    )
                )
    return pd.DataFrame(
        rows, columns=["procedure", "included", "excluded", "diagnoses", "patients", "entropy", "score"]
    )


def extract_stable_features(patient_table: pd.DataFrame) -> pd.DataFrame:
    bands = pd.cut(patient_table["age"], [*_AGE_BANDS.values(), np.inf], right=False, labels=list(_AGE_BANDS))
    return patient_table.assign(age_band=bands)[FEATURES].astype(object).fillna("unknown").astype("category")


def find_stable_clusters(patients: pd.DataFrame, group_columns: list[str]) -> pd.DataFrame:
    """Group `patients` (with path `end` and `further` admissions), and return size, path `entropy` and `score`."""
    table = patients.groupby(group_columns, observed=True)["further"].agg(patients="size", score="mean")
    counts = patients.groupby([*group_columns, "end"], observed=True).size()
    entropies = (
        xlogy(table["patients"], table["patients"]) - xlogy(counts, counts).groupby(group_columns, observed=True).sum()
    )
    table.insert(1, "entropy", entropies.abs() / table["patients"] / np.log(2))
    return table.reset_index()


def compute_entropy_by_feature(patients: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Compute each `procedure`'s mean cluster entropy by each feature, with a permutation baseline, `shuffled`."""
    groups = patients.groupby("procedure", observed=True)
    order = np.arange(len(patients))
    generator = np.random.default_rng(seed)
    for rows in groups.indices.values():
        order[rows] = generator.permutation(rows)
    shuffled = patients.assign(end=patients["end"].to_numpy()[order])

    def compute_mean_entropy(patient_table: pd.DataFrame, features: list[str]) -> pd.Series:
        clusters = find_stable_clusters(patient_table, ["procedure", *features])
        total = (clusters["entropy"] * clusters["patients"]).groupby(clusters["procedure"], observed=True).sum()
        return total / groups.size()

    splits = {"unclustered": [], **{f"by_{feature}": [feature] for feature in FEATURES}, "by_all_three": FEATURES}
    table = pd.DataFrame({name: compute_mean_entropy(patients, features) for name, features in splits.items()})
    table.insert(0, "patients", groups.size())
    table["shuffled"] = compute_mean_entropy(shuffled, FEATURES)
    return table.reset_index().sort_values("patients", ascending=False, kind="stable", ignore_index=True)
