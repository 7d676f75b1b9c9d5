"""The HTML report and the terminal tables of a readmission study."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from notesift.reports.page import Page
from notesift.reports.ratio_plots import format_interval_column
from notesift.reports.wording import Sentence
from notesift.studies.output import create_study_page
from notesift.studies.readmission import ReadmissionStudy
from notesift.studies.readmission.clusters import SEPARATOR
from notesift.studies.readmission.graph import ANY_PROCEDURE, ARROW, NO_PROCEDURE
from notesift.studies.readmission.plots import plot_actions, plot_cluster_scatter, plot_procedure_tree, plot_timing

_MAX_TABLE_ROWS, _MAX_GRAPHS = 15, 3
_READMISSION_DEFINITION = (
    "A stay that starts by the last day of the one before, or on the day after a transfer to an acute hospital, is "
    "part of the same episode. A readmission is a new episode, planned or not, within {} calendar days of "
    "discharge. An episode that ends in death is not at risk, but may itself be a readmission."
)
_METHOD: dict[str, Sentence] = {
    "days": _READMISSION_DEFINITION,
    "data_end": "Follow-up ends on {}.",
    "follow": lambda follow: (
        "A path follows " + ("consecutive readmissions." if follow == "readmissions" else "all later admissions.")
    ),
    "depth": "A rough cluster is defined by the presence or absence of up to {} diagnosis categories.",
    "prevalence": lambda limits: f"A category is used if {limits[0]:.0%} to {limits[1]:.0%} of the patients have it.",
    "min_patients": "A rough cluster has at least {} patients.",
    "treatable": "The treatable diagnoses are {}.",
    "seed": "The random seed of the split into a search half and a held-out half is {}.",
    "encoding": "",
}
_ACTION_DEFINITIONS = (
    "An action compares two groups of patients with the same first procedure, and the same presence or absence of the "
    "other diagnoses listed: one group has a diagnosis that was marked treatable, and the other does not.",
    "Its reduction is the mean number of further admissions with that diagnosis, minus the mean without it.",
    "Candidates were selected in a random half of the patients (the search half), which overstates them. They were "
    "then tested in the other (the held-out half), from which the estimates and intervals come.",
    "An action is confirmed if its p-value is below 0.05 after Holm's correction for the number of actions tested. "
    "The 95% intervals are not corrected, so an action can be unconfirmed although its interval excludes 0.",
    "A confirmed action is an association. It does not show that treatment would prevent an admission.",
)
HEADINGS = {
    "procedure": "first procedure",
    "paths": "distinct paths",
    "mean_length": "mean path length",
    "longest": "longest path",
    "length": "admissions",
    "entropy": "entropy (bits)",
    "mean_entropy": "mean entropy (bits)",
    "score": "further admissions per patient",
    "unclustered": "no clusters",
    "by_all_three": "by age band, race and sex",
    "shuffled": "random clusters",
    "included": "with",
    "excluded": "without",
    "treat": "treatable diagnosis",
    "reduction": "reduction (95% interval)",
    "p_adjusted": "Holm-adjusted p-value",
}


def build_readmission_page(result: ReadmissionStudy, draw: Sequence[str], settings: Mapping[str, object]) -> Page:
    episodes, window = result.episodes, result.settings.days
    subtitle = f"Within {window} days of discharge. An episode is a stay, together with any transfers that follow it."
    page = create_study_page("Readmission", result.facts, result.remarks, subtitle)
    days = episodes["days_to_next"][episodes["readmitted"].fillna(0) == 1]
    page.add_figure(plot_timing(days, window, result.paths), "All readmissions, and each patient's path.")
    _add_paths(page, result, draw)
    _add_clusters(page, result)
    _add_actions(page, result)
    treatable = _format_titles(SEPARATOR.join(result.settings.treatable), result.titles["diagnosis"])
    return page.add_method({**settings, "treatable": treatable}, _METHOD)


def add_category_titles(table: pd.DataFrame, result: ReadmissionStudy) -> pd.DataFrame:
    """Append its title to each category in `table`, replacing any `title` column."""
    kinds = {"procedure": "procedure", "included": "diagnosis", "excluded": "diagnosis", "treat": "diagnosis"}
    columns = {
        column: [_format_titles(cell, result.titles[kind]) for cell in table[column]]
        for column, kind in kinds.items()
        if column in table
    }
    return table.assign(**columns).drop(columns="title", errors="ignore")


def describe_action(action: Any, titles: Mapping[str, Mapping[str, str]]) -> str:
    """Example: `Anemia, after Hip replacement, with Diabetes, without Asthma`."""

    def join_titles(categories: Sequence[str]) -> str:
        return " and ".join(titles["diagnosis"].get(name) or name for name in categories if name)

    treated = action.treat.split(SEPARATOR)
    included = join_titles([name for name in action.included.split(SEPARATOR) if name not in treated])
    excluded = join_titles(action.excluded.split(SEPARATOR))
    procedure = {ANY_PROCEDURE: "in all patients", NO_PROCEDURE: "after no procedure"}.get(
        action.procedure, f"after {titles['procedure'].get(action.procedure) or action.procedure}"
    )
    parts = (join_titles(treated), procedure, included and f"with {included}", excluded and f"without {excluded}")
    return ", ".join(filter(None, parts))


def format_actions(actions: pd.DataFrame, result: ReadmissionStudy) -> pd.DataFrame:
    descriptions = [describe_action(action, result.titles) for action in actions.itertuples()]
    table = format_interval_column(actions, "reduction", ".3f").assign(action=descriptions)
    names = {"patients": "held-out patients with it", "target_patients": "without it", "action": "treatable diagnosis"}
    return table[["action", "patients", "target_patients", "reduction", "p_adjusted", "confirmed"]].rename(
        columns=names
    )


def _add_actions(page: Page, result: ReadmissionStudy) -> None:
    page.add_heading("Recommended actions").add_callout(result.verdict)
    if result.actions.empty:
        return
    page.add_bullets(_ACTION_DEFINITIONS)
    plotted_rows = result.actions.head(_MAX_TABLE_ROWS)
    names = [
        f"{number}. {describe_action(row, result.titles)}" for number, row in enumerate(plotted_rows.itertuples(), 1)
    ]
    page.add_figure(plot_actions(plotted_rows, names), "Reductions with 95% intervals, in the held-out half.")
    table = format_actions(result.actions, result)
    table.insert(0, "no.", range(1, len(table) + 1))
    page.add_table(table, "The tested actions, in the order of the plot", headings=HEADINGS, limit=_MAX_TABLE_ROWS)


def _add_paths(page: Page, result: ReadmissionStudy, draw: Sequence[str]) -> None:
    titles, procedures = result.titles["procedure"], result.procedures
    path_description = "readmissions" if result.settings.follow == "readmissions" else "later admissions"
    page.add_heading("Procedure paths").add_text(
        f"A path is the principal procedure of a patient's first episode, and then of each of the {path_description} "
        "that follow. Numbers are categories of the Clinical Classifications Software (CCS). A score is the mean "
        "number of further admissions per patient. Entropy measures how much the paths vary: it is 0 if all are equal."
    )
    page.add_table(
        add_category_titles(procedures, result), "First procedures", headings=HEADINGS, limit=_MAX_TABLE_ROWS
    )
    branching = procedures["procedure"][procedures["longest"] > 1]
    for first in draw or sorted(branching, key=lambda name: name == NO_PROCEDURE)[:_MAX_GRAPHS]:
        caption = f"The top branches after {_format_titles(first, titles)}, with the probability of each step."
        page.add_figure(plot_procedure_tree(result.graph, first), caption)
    paths = result.paths[result.paths["length"] > 1].head(_MAX_TABLE_ROWS).drop(columns="first")
    paths["path"] = [_format_titles(path, titles, ARROW) for path in paths["path"]]
    page.add_table(
        paths,
        "The most frequent longer paths, given their first procedure",
        formats={"probability": ".1%"},
        headings=HEADINGS,
    )


def _add_clusters(page: Page, result: ReadmissionStudy) -> None:
    stable, rough, settings = result.stable_clusters, result.rough_clusters, result.settings
    page.add_heading("Clusters by age band, race and sex")
    caption = (
        "Mean path entropy in the clusters, in bits. Any split lowers it, so a split is informative only if it "
        "lowers it more than the random clusters of the same sizes."
    )
    page.add_table(
        add_category_titles(result.stable_entropy, result), caption, headings=HEADINGS, limit=_MAX_TABLE_ROWS
    )
    stable = stable[stable["procedure"] == ANY_PROCEDURE].drop(columns="procedure")
    page.add_table(
        stable.sort_values("patients", ascending=False, kind="stable"),
        "Among all patients",
        headings=HEADINGS,
        limit=_MAX_TABLE_ROWS,
    )

    low, high = settings.prevalence
    page.add_heading("Rough clusters by diagnoses").add_text(
        f"There are {len(rough):,} clusters of at least {settings.min_patients:,} patients, by up to {settings.depth} "
        f"diagnoses that {low:.0%} to {high:.0%} of a first procedure's patients have. Among so many, some stand out "
        "by chance: these scores are not confirmed."
    )
    if len(rough):
        counts = rough.groupby("diagnoses")["entropy"].agg(clusters="size", mean_entropy="mean").reset_index()
        page.add_table(counts, "By the number of diagnoses that define them", headings=HEADINGS)
    if len(overall := rough[rough["procedure"] == ANY_PROCEDURE]):
        mean = (result.procedures["score"] * result.procedures["patients"]).sum() / result.procedures["patients"].sum()
        page.add_figure(plot_cluster_scatter(overall, mean), "The clusters among all patients.")
        highest = add_category_titles(overall.nlargest(_MAX_TABLE_ROWS, "score"), result).drop(
            columns=["procedure", "diagnoses"]
        )
        page.add_table(highest, "The highest scores among all patients", headings=HEADINGS)


def _format_titles(categories: str, titles: Mapping[str, str], separator: str = SEPARATOR) -> str:
    return separator.join(f"{name} {titles.get(name, '')}".strip() for name in categories.split(separator))
