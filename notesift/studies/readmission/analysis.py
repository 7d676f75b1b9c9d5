"""The readmission study: rate, procedure paths, clusters and actions, from tables of admissions and codes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from statsmodels.stats.proportion import proportion_confint

from notesift.errors import NotesiftError
from notesift.reports.cells import format_percent
from notesift.studies.output import format_count_warnings
from notesift.studies.readmission.actions import find_actions, select_recommendations
from notesift.studies.readmission.clusters import (
    FEATURES,
    compute_entropy_by_feature,
    extract_stable_features,
    find_groups,
    find_rough_clusters,
    find_stable_clusters,
)
from notesift.studies.readmission.config import ReadmissionConfig
from notesift.studies.readmission.episodes import find_episodes, join_admissions
from notesift.studies.readmission.graph import (
    ANY_PROCEDURE,
    NO_PROCEDURE,
    build_path_table,
    build_procedure_graph,
    summarize_first_procedures,
)


@dataclass(frozen=True, slots=True)
class ReadmissionStudy:
    settings: ReadmissionConfig
    episodes: pd.DataFrame
    rate: pd.DataFrame
    """One row: `episodes`, those that `died` or were `not_followed`, `at_risk`, `readmitted`, `rate`, `low`, `high`."""
    graph: pd.DataFrame
    paths: pd.DataFrame
    procedures: pd.DataFrame
    stable_clusters: pd.DataFrame
    stable_entropy: pd.DataFrame
    rough_clusters: pd.DataFrame
    actions: pd.DataFrame
    """The candidate actions that were tested. Only those that are `confirmed` are recommended."""
    moves_searched: int
    recommendations: pd.DataFrame
    titles: dict[str, dict[str, str]]
    """Category titles, by kind: `procedure` and `diagnosis`."""
    remarks: list[str]

    @property
    def facts(self) -> dict[str, object]:
        rate = self.rate.to_dict("records")[0]
        return {
            "Patients": self.episodes["patient"].nunique(),
            "Episodes": rate["episodes"],
            "Ended in death": rate["died"],
            "At risk": rate["at_risk"],
            f"Readmitted in {self.settings.days} days": rate["readmitted"],
            "Rate, % (95% interval)": format_percent(rate["rate"], rate["low"], rate["high"]),
        }

    @property
    def verdict(self) -> str:
        if not self.settings.treatable:
            return "No diagnosis is marked treatable, so no action is sought. Name CCS categories with --treatable."
        return (
            f"Of {self.moves_searched:,} candidate actions from half of the patients, {len(self.actions):,} were "
            f"tested in the other half, and {self.actions['confirmed'].sum():,} confirmed."
        )


def run_readmission_study(
    admissions: pd.DataFrame,
    procedures: pd.Series,
    diagnoses: pd.DataFrame,
    settings: ReadmissionConfig | None = None,
    *,
    data_end: pd.Timestamp | None = None,
    titles: dict[str, dict[str, str]] | None = None,
) -> ReadmissionStudy:
    """Run the study. `admissions` is `Admissions.stays`; `procedures` is the principal category by admission id.

    `diagnoses` has a `stay` and a `category` in each row.
    """
    settings, titles = settings or ReadmissionConfig(), titles or {"procedure": {}, "diagnosis": {}}
    admissions, counts = join_admissions(admissions)
    episodes = find_episodes(admissions, settings.days, data_end)
    episode_procedures = (
        procedures.reindex(admissions["stay"]).reset_index(drop=True).groupby(admissions["episode"]).first()
    )
    episodes["procedure"] = episode_procedures.astype(object).fillna(NO_PROCEDURE).astype(str)
    steps = _build_path_steps(episodes, settings)  # raises if no episode is at risk
    rate = _compute_rate(episodes)
    counts[f"Episodes with no discharge or under {settings.days} days of data after it, not at risk"] = int(
        rate["not_followed"].item()
    )
    counts["Deaths in the window with no readmission, counted as not readmitted"] = episodes.pop("died_at_home").sum()

    nodes, end_nodes = build_procedure_graph(steps)
    first_episodes = steps.drop_duplicates("patient")
    counts["Patients whose first episode is not at risk, so on no path"] = episodes["patient"].nunique() - len(
        first_episodes
    )
    surviving_episodes = episodes.drop_duplicates("patient").query("status != 'died'")
    patients = pd.concat([first_episodes["patient"], extract_stable_features(first_episodes)], axis="columns")
    patients = patients.assign(
        first=first_episodes["procedure"].astype("category"),
        row=surviving_episodes.index.get_indexer(first_episodes.index),
    )
    patients = patients.assign(end=end_nodes.to_numpy(), further=nodes["depth"].to_numpy()[end_nodes])
    patients["searched"] = np.random.default_rng(settings.seed).permutation(len(patients)) % 2 == 0
    patients = pd.concat([patients.assign(procedure=name) for name in (ANY_PROCEDURE, first_episodes["procedure"])])
    patients = patients.astype({"procedure": "category"}).reset_index(drop=True)  # two rows per patient

    diagnosis_matrix, categories, has_diagnoses = _build_diagnosis_matrix(
        diagnoses, admissions, surviving_episodes.index
    )
    counts["Patients with no diagnosis category in their first episode, in no rough cluster"] = (~has_diagnoses).sum()
    groups = find_groups(patients[has_diagnoses[patients["row"]]], diagnosis_matrix, categories, settings)
    actions, candidate_count = find_actions(groups, settings)
    remarks = format_count_warnings(counts)
    if unsearched := [name for name in settings.treatable if not any(name in group.diagnoses for group in groups)]:
        remarks.append(
            f"Treatable, but outside the prevalence range everywhere, so not searched: {', '.join(unsearched)}."
        )

    def insert_titles(table: pd.DataFrame) -> pd.DataFrame:
        names = [titles["procedure"].get(name, "") for name in table["procedure"]]
        table.insert(table.columns.get_loc("procedure") + 1, "title", names)
        return table

    return ReadmissionStudy(
        settings,
        episodes,
        rate,
        insert_titles(nodes.reset_index()),
        build_path_table(nodes),
        insert_titles(summarize_first_procedures(nodes)),
        find_stable_clusters(patients, ["procedure", *FEATURES]),
        insert_titles(compute_entropy_by_feature(patients, settings.seed)),
        find_rough_clusters(groups, settings),
        actions,
        candidate_count,
        select_recommendations(actions, surviving_episodes[has_diagnoses], diagnosis_matrix[has_diagnoses], categories),
        titles,
        remarks,
    )


def _compute_rate(episodes: pd.DataFrame) -> pd.DataFrame:
    at_risk, readmitted = int(episodes["readmitted"].count()), int(episodes["readmitted"].sum())
    died = int((episodes["status"] == "died").sum())
    low, high = proportion_confint(readmitted, at_risk, method="wilson")
    row = {"episodes": len(episodes), "died": died, "not_followed": len(episodes) - died - at_risk}
    rate = {"rate": readmitted / at_risk, "low": float(low), "high": float(high)}
    return pd.DataFrame([row | {"at_risk": at_risk, "readmitted": readmitted} | rate])


def _build_path_steps(episodes: pd.DataFrame, settings: ReadmissionConfig) -> pd.DataFrame:
    """Return the episodes on each patient's path: the first, if it is at risk, and its consecutive successors."""
    is_first = ~episodes["patient"].duplicated()
    patient_indices = is_first.cumsum()
    follows = (episodes["days_to_next"].shift() <= settings.days).fillna(False) | (settings.follow == "all")
    is_on_path = (episodes["status"] == "at risk").where(is_first, follows).astype(bool)
    steps = episodes[is_on_path.groupby(patient_indices).cummin()]
    if steps.empty:
        raise NotesiftError(
            f"No patient left a first stay alive with {settings.days} days of data to follow. "
            "If the data extend past the last stay, set --data-end."
        )
    return steps


def _build_diagnosis_matrix(
    diagnoses: pd.DataFrame, admissions: pd.DataFrame, first_episodes: pd.Index
) -> tuple[sparse.csr_array, pd.Index, np.ndarray]:
    """Return a (first episodes, categories) indicator matrix, the categories, and a mask of nonempty rows."""
    admission_ids, category = (diagnoses[column].astype("category").cat for column in ("stay", "category"))
    admission_indices = pd.Index(admissions["stay"]).get_indexer(admission_ids.categories)
    admission_rows = np.append(first_episodes.get_indexer(admissions["episode"]), -1).astype(np.int32)
    rows, columns = admission_rows[admission_indices][admission_ids.codes], category.codes.to_numpy()
    is_coded = (rows >= 0) & (columns >= 0)
    shape = (len(first_episodes), len(category.categories))
    diagnosis_matrix = sparse.csr_array(
        (np.ones(is_coded.sum(), bool), (rows[is_coded], columns[is_coded])), shape=shape
    )
    return diagnosis_matrix, category.categories, np.diff(diagnosis_matrix.indptr) > 0
