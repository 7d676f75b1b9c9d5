"""Actions: transitions to a rough cluster with a lower score, found in a search half and tested in a holdout half."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats
from statsmodels.stats.multitest import multipletests

from notesift.studies.readmission.clusters import SEPARATOR, ProcedureGroup
from notesift.studies.readmission.config import ReadmissionConfig
from notesift.studies.readmission.graph import ANY_PROCEDURE

_SIGNIFICANCE_LEVEL = 0.05
_MIN_SEARCH_Z = 1.96
_MAX_SIMILAR_ACTIONS, _MAX_TESTED_ACTIONS = 3, 60
_KEY_COLUMNS = ["procedure", "included", "excluded", "treat"]
_Z_COLUMNS = ["search_z", "z"]
_METRIC_COLUMNS = ["search_reduction", "patients", "target_patients", "score", "target_score", "reduction", "error"]


class _ClusterStatistics(NamedTuple):
    """Per cluster of a diagnosis set: the patient count, the mean, and the sum of squared deviations."""

    sizes: list[int]
    means: list[float]
    squares: list[float]

    @classmethod
    def from_values(cls, cluster_indices: np.ndarray, values: np.ndarray, count: int) -> _ClusterStatistics:
        sizes = np.bincount(cluster_indices, minlength=count)
        means = np.bincount(cluster_indices, values, count) / sizes.clip(1)
        return cls(
            sizes.tolist(),
            means.tolist(),
            np.bincount(cluster_indices, (values - means[cluster_indices]) ** 2, count).tolist(),
        )

    def compute_difference(self, source: int, target: int) -> tuple[float, float]:
        """Return the mean difference and its standard error.

        The error is the larger of Welch's and the pooled one, since a small cluster without readmissions has no
        variance.
        """
        n, m, a, b = self.sizes[source], self.sizes[target], self.squares[source], self.squares[target]
        if min(n, m) < 2:
            return np.nan, np.nan
        variance = max(a / (n - 1) / n + b / (m - 1) / m, (a + b) / (n + m - 2) * (1 / n + 1 / m))
        return self.means[source] - self.means[target], max(variance**0.5, 1e-9)


def find_actions(groups: Sequence[ProcedureGroup], settings: ReadmissionConfig) -> tuple[pd.DataFrame, int]:
    """Return the top candidate actions with their holdout statistics, and the total candidate count."""
    candidates = [candidate for group in groups for candidate in _iter_candidate_actions(group, settings)]
    table = pd.DataFrame(candidates, columns=[*_KEY_COLUMNS, *_Z_COLUMNS, *_METRIC_COLUMNS]).astype(
        dict.fromkeys(_Z_COLUMNS + _METRIC_COLUMNS, float)
    )
    table = table[table["search_z"] > _MIN_SEARCH_Z].sort_values("search_z", ascending=False, kind="stable")
    # One real difference appears in many overlapping clusters, so the candidates per treatment are capped.
    table = table.groupby(["procedure", "treat"]).head(_MAX_SIMILAR_ACTIONS).head(_MAX_TESTED_ACTIONS)
    t_distribution = stats.t(table[["patients", "target_patients"]].min(axis="columns") - 1)
    margin = t_distribution.ppf(1 - _SIGNIFICANCE_LEVEL / 2) * table["error"]
    table = table.assign(low=table["reduction"] - margin, high=table["reduction"] + margin)
    p = np.nan_to_num(2 * t_distribution.sf(table["z"]), nan=1).clip(max=1)
    table["p_adjusted"] = multipletests(p, method="holm")[1] if len(p) else p
    table["confirmed"] = table["p_adjusted"] < _SIGNIFICANCE_LEVEL
    table = table.drop(columns=[*_Z_COLUMNS, "error"]).astype({"patients": int, "target_patients": int})
    return table.sort_values(["confirmed", "low"], ascending=False, kind="stable", ignore_index=True), len(candidates)


def _iter_candidate_actions(group: ProcedureGroup, settings: ReadmissionConfig) -> Iterator[tuple[object, ...]]:
    halves = [group.patients["searched"].to_numpy() == searched for searched in (True, False)]
    values = [_compute_adjusted_admissions(group.patients[half]) for half in halves]
    for diagnosis_set in group.iter_diagnosis_sets(settings.depth):
        treatable = sum(
            1 << bit for bit, index in enumerate(diagnosis_set) if group.diagnoses[index] in settings.treatable
        )
        if not treatable:
            continue
        cluster_indices, count = group.assign_clusters(diagnosis_set), 1 << len(diagnosis_set)
        search, holdout = (
            _ClusterStatistics.from_values(cluster_indices[half], half_values, count)
            for half, half_values in zip(halves, values, strict=True)
        )
        for source, removed in np.ndindex(count, count):
            target = source ^ removed
            if not removed or removed & ~(source & treatable):
                continue
            if min(search.sizes[source], search.sizes[target]) < max(settings.min_patients, 2):
                continue
            # Each removed diagnosis must be significant individually, not only in combination with another.
            starts = {source, *(target | 1 << bit for bit in range(len(diagnosis_set)) if removed >> bit & 1)}
            z = (
                np.min([np.divide(*half.compute_difference(start, target)) for start in starts])
                for half in (search, holdout)
            )
            names = (group.format_names(diagnosis_set, bits) for bits in (source, ~source, removed))
            support = (holdout.sizes[source], holdout.sizes[target], holdout.means[source], holdout.means[target])
            search_reduction = search.means[source] - search.means[target]
            yield group.procedure, *names, *z, search_reduction, *support, *holdout.compute_difference(source, target)


def _compute_adjusted_admissions(patients: pd.DataFrame) -> np.ndarray:
    """Return the further admission counts, adjusted for the mean of each first procedure."""
    further = patients["further"]
    by_procedure = further.groupby(patients["first"], observed=True).transform("mean")
    return np.asarray(further - (by_procedure - further.mean()), float)


def select_recommendations(
    actions: pd.DataFrame, patients: pd.DataFrame, diagnosis_matrix: sparse.csr_array, diagnoses: pd.Index
) -> pd.DataFrame:
    """Select for each patient the applicable confirmed action whose reduction has the highest lower bound."""
    columns = sparse.csc_array(diagnosis_matrix)
    best_actions = np.full(diagnosis_matrix.shape[0], -1)
    for action_index, action in actions[actions["confirmed"]].iloc[::-1].iterrows():
        is_applicable = (patients["procedure"] == action["procedure"]).to_numpy() | (
            action["procedure"] == ANY_PROCEDURE
        )
        for names, is_required in ((action["included"], True), (action["excluded"], False)):
            for name in filter(None, names.split(SEPARATOR)):
                is_applicable &= columns[:, [diagnoses.get_loc(name)]].toarray()[:, 0] == is_required
        best_actions[is_applicable] = action_index
    rows = np.flatnonzero(best_actions >= 0)
    ids = patients["patient"].iloc[rows]
    table = actions.loc[best_actions[rows], [*_KEY_COLUMNS, "reduction", "low", "high"]]
    return pd.concat([ids.reset_index(drop=True), table.reset_index(drop=True)], axis="columns")
