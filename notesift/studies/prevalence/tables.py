"""The results of a prevalence study, formatted for the report and the terminal."""

import pandas as pd

from notesift.reports.cells import format_percent
from notesift.studies.prevalence import PrevalenceStudy
from notesift.studies.prevalence.analysis import ALL_UNITS
from notesift.studies.titles import add_model_titles


def select_key_columns(table: pd.DataFrame) -> pd.DataFrame:
    """The label and its title, with the model and the group only where there are several."""
    has_groups = "group" in table and (table["group"] != ALL_UNITS).any()
    return add_model_titles(table)[
        ["model"] * (table["model"].nunique() > 1) + ["label"] + ["group"] * bool(has_groups)
    ]


def format_estimates(study: PrevalenceStudy) -> pd.DataFrame:
    table = study.prevalence
    more_reviews = table["more_reviews"].astype(object)
    columns = {
        "corrected": _format_percents(table, "estimate", "low", "high"),
        "uncorrected": _format_percents(table, "uncorrected"),
        "sample alone": _format_percents(table, "sample_only", "sample_low", "sample_high"),
        "units": table["units"],
        "reviewed": table["reviewed"],
        "more reviews": more_reviews.mask(more_reviews.isna() & table["estimate"].notna(), "too few units"),
    }
    return select_key_columns(table).assign(**columns)


def format_differences(study: PrevalenceStudy) -> pd.DataFrame:
    table = study.differences
    differences = _format_percents(table, "difference", "low", "high", sign="+")
    return select_key_columns(table).assign(first=table["first"], second=table["second"], difference=differences)


def describe_target(study: PrevalenceStudy) -> str:
    return f"'More reviews' projects the units to add for an interval {100 * study.width:g} points wide (--width)."


def _format_percents(table: pd.DataFrame, *columns: str, sign: str = "") -> list[str]:
    return [format_percent(*row, sign=sign) for row in table[list(columns)].to_numpy(float)]  # type: ignore[misc]
