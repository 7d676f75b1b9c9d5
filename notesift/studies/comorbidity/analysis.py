"""The comorbidity study: clustering, the outcome model with its sensitivity analysis, and changes by cluster."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.contingency_tables import Table

from notesift.errors import NotesiftError
from notesift.studies.comorbidity.clustering import Clustering, Mixture
from notesift.studies.comorbidity.config import ClusteringConfig, RegressionConfig
from notesift.studies.comorbidity.embedding import Documents
from notesift.studies.comorbidity.linear_model import CLUSTER, LinearModel, fit_linear_model

_GRID_SIZE = 200
_MIN_CATEGORY_SIZE = 5


@dataclass(frozen=True, slots=True)
class ComorbidityStudy:
    clustering: Clustering
    assignments: pd.DataFrame
    """A row for each `id`: its `cluster` (missing with no codes), EM's `probability` of it, and any `rank`."""
    clusters: pd.DataFrame
    """A row for each `cluster`: `rank`, `patients`, `share` and its most discriminative `codes`."""
    model: LinearModel | None
    sensitivity: pd.DataFrame | None
    changes: pd.DataFrame | None
    trend_tests: pd.DataFrame | None
    densities: pd.DataFrame | None
    """Kernel densities of the total change, or of the outcome if `before` and `after` are not set."""
    remarks: list[str]

    @property
    def facts(self) -> dict[str, object]:
        facts: dict[str, object] = {
            "Patients or stays": len(self.assignments),
            "Clustered": int(self.assignments[CLUSTER].count()),
            "Distinct codes": len(self.clustering.projection.terms),
            "Clusters": len(self.clusters),
        }
        return facts | ({"In the model": self.model.rows, "R squared": self.model.r_squared} if self.model else {})


def run_comorbidity_study(
    codes: pd.DataFrame,
    variables: pd.DataFrame | None = None,
    *,
    settings: ClusteringConfig | None = None,
    regression: RegressionConfig | None = None,
    clustering: Clustering | None = None,
    ranks: Mapping[int, int] | None = None,
) -> ComorbidityStudy:
    """Cluster `codes` (`id`, `code`, `principal`), and model `variables` (indexed by id) on the clusters.

    A fitted `clustering` is applied as it is, and overrides `settings`.
    """
    settings = clustering.settings if clustering else settings or ClusteringConfig()
    regression, remarks = regression or RegressionConfig(), []
    documents = Documents.from_codes(codes, settings, clustering.projection.terms if clustering else None)
    if clustering is None:
        clustering = Clustering.from_documents(documents, settings)
        if len(clustering.numbers) < settings.clusters:
            remarks.append(f"The codes support {len(clustering.numbers)} clusters, not {settings.clusters}.")
    elif not documents.has_terms.any():
        raise NotesiftError("No patient has a code in the saved clustering's vocabulary.")
    if ranks is not None:
        clustering = clustering.assign_ranks(ranks)
    if unclustered_count := int((~documents.has_terms).sum()):
        remarks.append(
            f"Patients without a usable code, excluded from clusters, models and tests: {unclustered_count:,}."
        )

    points = clustering.projection.transform_counts(documents.counts[documents.has_terms])
    labels, probability = clustering.mixture.assign_clusters(points)
    cluster_table = pd.DataFrame({CLUSTER: labels + 1}, documents.ids[documents.has_terms])
    if settings.method == "em":
        cluster_table["probability"] = probability.round(4)
    if clustering.ranks:
        cluster_table["rank"] = np.array(clustering.ranks)[labels]
    sizes = np.bincount(labels, minlength=len(clustering.numbers))
    clusters = pd.DataFrame({CLUSTER: clustering.numbers, "rank": clustering.ranks, "patients": sizes})
    clusters = clusters.assign(share=sizes / sizes.sum(), codes=clustering.descriptions)
    input_ids = codes["id"].astype("category").cat.categories
    assignments = cluster_table.astype({name: "Int64" for name in cluster_table if name != "probability"}).reindex(
        input_ids
    )

    patient_variables = (pd.DataFrame() if variables is None else variables).reindex(cluster_table.index)
    model = sensitivity = None
    if regression.outcome:
        outcome, covariates = patient_variables[regression.outcome], patient_variables[list(regression.covariates)]
        model = fit_linear_model(outcome, covariates.assign(cluster=cluster_table[CLUSTER]), regression.interactions)
        sensitivity = _run_sensitivity_analysis(model, outcome, covariates, points, settings, regression)
        if incomplete_count := len(cluster_table) - model.rows:
            remarks.append(f"With no outcome or a covariate missing, so not in the model: {incomplete_count:,}.")
        for name, values in covariates.select_dtypes(exclude="float").items():
            if 0 < values.value_counts().min() < _MIN_CATEGORY_SIZE:
                remarks.append(
                    f"{name} has a category of under {_MIN_CATEGORY_SIZE} patients. That weakens the type III tests, "
                    "which weight categories equally, but not the adjusted means."
                )
        if model.excluded_terms:
            remarks.append(f"Interactions that the data cannot estimate, left out: {', '.join(model.excluded_terms)}.")
    changes, trend_tests, densities = _summarize_by_group(
        patient_variables, cluster_table["rank" if clustering.ranks else CLUSTER], regression
    )
    if changes is not None and not clustering.ranks:
        remarks.append("The trend test needs the clusters in an order: give their severity with --ranks.")
    assignments = assignments.rename_axis("id").reset_index()
    return ComorbidityStudy(
        clustering, assignments, clusters, model, sensitivity, changes, trend_tests, densities, remarks
    )


def _run_sensitivity_analysis(
    main_model: LinearModel,
    outcome: pd.Series,
    covariates: pd.DataFrame,
    points: np.ndarray,
    settings: ClusteringConfig,
    regression: RegressionConfig,
) -> pd.DataFrame:
    """Refit the model on the same patients with other cluster counts, and without clusters."""

    def summarize_model(clusters: object, model: LinearModel) -> dict[str, object]:
        tests = model.tests.iloc[:-1]
        fit = {"r_squared": model.r_squared, "adjusted_r_squared": model.adjusted_r_squared, "aic": model.aic}
        return {"clusters": str(clusters), **fit, **dict(zip("p " + tests["term"], tests["p"], strict=True))}

    rows, main_cluster_count = [], len(main_model.cluster_means)
    for count in sorted({*regression.sensitivity, main_cluster_count}):
        if count == main_cluster_count:
            rows.append(summarize_model(count, main_model))
            continue
        labels, _ = Mixture.from_points(points, count, settings.method, settings.seed).assign_clusters(points)
        try:
            model = fit_linear_model(outcome, covariates.assign(cluster=labels), regression.interactions)
        except NotesiftError:
            model = None  # too few patients for this cluster count
        rows.append(summarize_model(count, model) if model and labels.max() + 1 == count else {"clusters": str(count)})
    rows.append(summarize_model("none", fit_linear_model(outcome, covariates, regression.interactions)))
    return pd.DataFrame(rows)


def _summarize_by_group(
    patient_variables: pd.DataFrame, groups: pd.Series, regression: RegressionConfig
) -> tuple[pd.DataFrame | None, pd.DataFrame | None, pd.DataFrame | None]:
    """Return the change table, the trend tests and the densities."""
    events, changes, densities = {}, None, None
    if regression.outcome and patient_variables[regression.outcome].dropna().isin((0, 1)).all():
        events[regression.outcome] = patient_variables[regression.outcome]
    elif regression.outcome and not regression.before:
        densities = estimate_densities(patient_variables[regression.outcome], groups)
    if regression.before:
        pairs = zip(regression.before, regression.after, strict=True)
        change = pd.DataFrame(
            {f"{after} - {before}": patient_variables[after] - patient_variables[before] for before, after in pairs}
        )
        if len(regression.before) > 1:
            change["total"] = change.sum(axis="columns", skipna=False).round(10)
        events |= {f"{name} up": (values > 0).astype(float).mask(values.isna()) for name, values in change.items()}
        changes, densities = build_change_table(change, groups), estimate_densities(change.iloc[:, -1], groups)
    tests = [
        (name, *compute_cochran_armitage(values, groups)) for name, values in events.items() if groups.name == "rank"
    ]
    return changes, pd.DataFrame(tests, columns=["event", "z", "p"]) if tests else None, densities


def build_change_table(changes: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """Count the negative (`down`), zero (`same`) and positive (`up`) changes for each measure and group."""
    tables = []
    for measure, change in changes.items():
        directions = pd.DataFrame({"down": change < 0, "same": change == 0, "up": change > 0})
        table = directions.groupby(groups).sum()
        table["share_up"] = table["up"] / table.sum(axis="columns")
        table["mean_change"] = change.groupby(groups).mean()
        tables.append(table.reset_index().assign(measure=measure)[["measure", groups.name, *table.columns]])
    return pd.concat(tables, ignore_index=True)


def compute_cochran_armitage(events: pd.Series, ranks: pd.Series) -> tuple[float, float]:
    """Return z and the two-sided p for a trend in `events` (1, 0 or NaN); z > 0 if the rate increases with rank."""
    counts = events.groupby(ranks).agg(["sum", "count"]).query("count > 0")
    total = counts["count"].sum()
    if len(counts) < 2 or counts["sum"].sum() in (0, total):
        return math.nan, math.nan
    table = Table(np.array([counts["count"] - counts["sum"], counts["sum"]], float), shift_zeros=False)
    # The linear-by-linear test is the same but for its variance, which has n - 1 where Armitage's has n.
    z = table.test_ordinal_association(col_scores=counts.index.to_numpy(float)).zscore * math.sqrt(total / (total - 1))
    return z, 2 * stats.norm.sf(abs(z))


def estimate_densities(values: pd.Series, groups: pd.Series) -> pd.DataFrame:
    """Estimate each non-constant group's kernel `density` on a grid of `value`s that omits the extreme tails."""
    low, high = values.quantile([0.005, 0.995])
    grid = np.linspace(low - (high - low) / 10, high + (high - low) / 10, _GRID_SIZE)
    # A narrower kernel would give an integer score one peak per value.
    min_bandwidth = 0.6 if (values.dropna() % 1 == 0).all() else 0
    rows = []
    for group, group_values in values.dropna().groupby(groups):
        if group_values.nunique() > 1:
            bandwidth_factor = max(len(group_values) ** -0.2, min_bandwidth / group_values.std())
            density = stats.gaussian_kde(group_values.to_numpy(), bandwidth_factor)(grid)
            rows += [(group, value, height) for value, height in zip(grid, density, strict=True)]
    return pd.DataFrame(rows, columns=[groups.name, "value", "density"])
