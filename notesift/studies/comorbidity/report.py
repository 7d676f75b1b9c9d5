"""The HTML report of a comorbidity study, and its plots."""

import textwrap
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from notesift.reports.cells import format_p_value
from notesift.reports.figures import COLOURS, GREY, add_shared_legend, apply_style, create_panels
from notesift.reports.page import Page
from notesift.reports.ratio_plots import format_interval_column
from notesift.reports.wording import Sentence
from notesift.studies.comorbidity import ComorbidityStudy, RegressionConfig
from notesift.studies.output import create_study_page

_MAX_POINTS = 1500
_DASHES = ("-", "--", ":", "-.")
FORMATS = dict.fromkeys(("share", "inside", "outside", "share_up"), ".1%")
HEADINGS = {
    "rank": "severity rank",
    "codes": "most discriminative codes",
    "inside": "share of the cluster",
    "outside": "share of the others",
    "F": "F statistic",
    "r_squared": "R squared",
    "adjusted_r_squared": "adjusted R squared",
    "aic": "AIC",
    "adjusted_mean": "adjusted mean (95% interval)",
    "estimate": "estimate (95% interval)",
    "error": "standard error",
    "down": "decreased",
    "same": "unchanged",
    "up": "increased",
    "share_up": "share increased",
    "z": "z statistic",
}
_METHOD: dict[str, Sentence] = {
    "id_column": "The codes of each {} are one document.",
    "keep_principal": lambda is_kept: f"A principal diagnosis is {'included' if is_kept else 'excluded'}.",
    "stem": lambda is_truncated: "Codes are truncated to their category." if is_truncated else "Whole codes are used.",
    "local_weight": "A code's count within a document has a {} weight.",
    "term_weight": "Frequent codes are down-weighted by {} weights.",
    "dimensions": "Singular value decomposition reduces the documents to at most {} dimensions.",
    "method": lambda method: (
        "The clusters come from "
        + (
            "a Gaussian mixture, fitted by expectation-maximisation."
            if method == "em"
            else "Ward's hierarchical method."
        )
    ),
    "clusters": "{} clusters were requested.",
    "outcome": "A linear model predicts {} from the cluster.",
    "covariates": "It is adjusted for {}.",
    "interactions": "Pairwise interactions: {}.",
    "sensitivity": "The model was refitted with {} clusters, and with none.",
    "seed": "The random seed is {}.",
}


def format_clusters(result: ComorbidityStudy, code_count: int = 3) -> pd.DataFrame:
    """Return the cluster sizes, with the first `code_count` discriminative codes and their titles."""
    codes = result.clustering.discriminative_codes.groupby("cluster").head(code_count)
    descriptions = (codes["code"] + " " + codes["title"]).str.strip().groupby(codes["cluster"]).agg("; ".join)
    return result.clusters.dropna(axis="columns").assign(codes=result.clusters["cluster"].map(descriptions))


def format_sensitivity(table: pd.DataFrame) -> pd.DataFrame:
    """Format the `p TERM` columns as p-values, under readable names."""
    columns = [column for column in table.columns if column.startswith("p ")]
    formatted = table.assign(**{column: table[column].map(format_p_value) for column in columns})
    return formatted.rename(columns={column: f"p-value: {column.removeprefix('p ')}" for column in columns})


def build_comorbidity_page(
    result: ComorbidityStudy,
    regression: RegressionConfig,
    variables: pd.DataFrame | None,
    settings: Mapping[str, object],
    *,
    assigned: bool,
) -> Page:
    discriminative_codes = result.clustering.discriminative_codes
    subtitle = "Clusters of patients with similar diagnoses."
    page = create_study_page("Comorbidity", result.facts, result.remarks, subtitle).add_heading("Clusters")
    add_table = partial(page.add_table, formats=FORMATS, headings=HEADINGS)
    if assigned:
        page.add_text(
            "The clusters were saved earlier. Their codes' shares are those of the patients they were fitted on."
        )
    add_table(format_clusters(result))
    headings = {row.cluster: f"Cluster {row.cluster}, n = {row.patients:,}" for row in result.clusters.itertuples()}
    page.add_figure(
        plot_cluster_profiles(discriminative_codes, headings),
        "The codes that are common in each cluster, and rarer outside it.",
    )
    add_table(discriminative_codes, "The most discriminative codes", limit=None)

    if (model := result.model) and variables is not None and regression.outcome:
        page.add_heading(f"A linear model of {regression.outcome}")
        add_table(
            model.tests,
            "Type III tests: whether each term explains the outcome beyond all the others. 'a x b' is an interaction.",
        )
        plots = plot_model_fit(
            model.cluster_means, variables[regression.outcome], model.predictions["predicted"], regression.outcome
        )
        page.add_figure(plots, "Adjusted means with 95% intervals; and the fit for up to 1,500 patients.")
        add_table(
            format_interval_column(model.cluster_means, "adjusted_mean").drop(columns=["low", "high"]),
            "The mean outcome that each cluster would have with the covariates of all patients, in their observed "
            "shares.",
        )
        add_table(
            format_sensitivity(result.sensitivity),
            "The same model with other numbers of clusters. Lower AIC is better.",
        )
        add_table(
            format_interval_column(model.coefficients, "estimate").drop(columns=["term", "low", "high"]),
            "Coefficients. Numeric covariates are centred, and the effects of a covariate's categories sum to zero.",
        )
    if result.changes is not None:
        page.add_heading("Before and after")
        add_table(result.changes, "Patients by the direction of their change")
    if result.densities is not None and not result.densities.empty:
        measure = regression.outcome if result.changes is None else result.changes["measure"].iloc[-1]
        group_column = result.densities.columns[0]
        page.add_figure(
            plot_densities(result.densities, str(measure)), f"The kernel density of {measure}, by {group_column}."
        )
    if result.trend_tests is not None:
        add_table(result.trend_tests, "Cochran-Armitage tests: z is above 0 if the share rises with the rank")
    unused_settings = {} if regression.outcome else dict.fromkeys(("interactions", "sensitivity"))
    return page.add_method({**settings, **unused_settings}, _METHOD)


@apply_style
def plot_cluster_profiles(discriminative_codes: pd.DataFrame, headings: Mapping[int, str]) -> Figure:
    """Plot a panel for each cluster, with the prevalence of its discriminative codes inside and outside it."""
    figure, plots = create_panels(len(headings), columns=2, size=(5, 1.7))
    for axes, (cluster, heading) in zip(plots, headings.items(), strict=True):
        codes = discriminative_codes[discriminative_codes["cluster"] == cluster]
        y_positions = np.arange(len(codes))
        axes.barh(y_positions, 100 * codes["inside"], 0.7, label="% of the cluster")
        axes.plot(
            100 * codes["outside"],
            y_positions,
            "o",
            color=COLOURS[4],
            markersize=5,
            clip_on=False,
            label="% of the others",
        )
        names = [textwrap.shorten(name, 40, placeholder="...") for name in codes["code"] + " " + codes["title"]]
        axes.set_yticks(y_positions, names)
        axes.set(title=heading, xlim=(0, 100), ylim=(4.6, -0.6))
        axes.grid(axis="y", visible=False)
    add_shared_legend(figure)
    return figure


@apply_style
def plot_model_fit(means: pd.DataFrame, observed: pd.Series, predicted: pd.Series, outcome: str) -> Figure:
    """Plot each cluster's adjusted mean with its interval, and a sample of observed against predicted outcomes."""
    figure, (left, right) = create_panels(2, size=(4.8, 3.4))
    adjusted_means = means["adjusted_mean"]
    left.errorbar(
        means["cluster"],
        adjusted_means,
        [adjusted_means - means["low"], means["high"] - adjusted_means],
        fmt="o",
        capsize=3,
    )
    left.set(title="Adjusted mean", xlabel="cluster", ylabel=outcome, xticks=means["cluster"])
    pairs = pd.DataFrame({"x": predicted, "y": observed}).dropna()
    pairs = pairs.sample(min(len(pairs), _MAX_POINTS), random_state=0)
    right.plot(pairs["x"], pairs["y"], ".", markersize=3, alpha=0.5)
    span = [pairs["x"].min(), pairs["x"].max()]
    right.plot(span, span, color=GREY, linestyle=":")
    right.set(title="Observed and predicted", xlabel="predicted", ylabel=outcome)
    return figure


@apply_style
def plot_densities(densities: pd.DataFrame, measure: str) -> Figure:
    """Plot a density curve for each group in the first column."""
    figure, (axes,) = create_panels()
    group_column = densities.columns[0]
    for index, (group, curve) in enumerate(densities.groupby(group_column)):
        dashes = _DASHES[index // len(COLOURS) % len(_DASHES)]
        axes.plot(curve["value"], curve["density"], dashes, label=str(group))
    axes.set(xlabel=measure, ylabel="density", ylim=0)
    figure.legend(title=group_column, loc="outside right upper")
    return figure
