"""The HTML report of a prevalence study."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from notesift.reports.figures import COLOURS, add_shared_legend, apply_style, create_panels
from notesift.reports.metric_tables import format_unit_name
from notesift.reports.page import Page
from notesift.studies.output import StudyDirectory
from notesift.studies.prevalence import PrevalenceStudy
from notesift.studies.prevalence.tables import describe_target, format_differences, format_estimates, select_key_columns

_MAX_PLOTTED = 40


def write_report(directory: StudyDirectory, study: PrevalenceStudy, settings: Mapping[str, object]) -> None:
    table, name = study.prevalence, format_unit_name(study.unit)
    page = Page("Prevalence", f"The share of {name} with each label, corrected for the model's errors.")
    page.add_facts({"Analysed": table["units"].max(), "Reviewed": study.flow["count"].iloc[-1]})
    if study.remarks:
        page.add_bullets(study.remarks)
    page.add_heading("Estimates").add_table(
        format_estimates(study), f"Percentages, with 95% intervals. {describe_target(study)}"
    )
    page.add_text(
        "'Uncorrected' is the share that the model labelled positive. 'Sample alone' uses only the reviewed sample. "
        "'Corrected' adjusts the model's share by its errors in that sample, and is the estimate to report."
    )
    if len(plotted := table.dropna(subset="estimate").head(_MAX_PLOTTED)):
        page.add_figure(plot_estimates(plotted), "Corrected estimates with 95% intervals, and the model's own share.")
    if len(study.differences):
        page.add_heading("Differences").add_table(
            format_differences(study),
            "First minus second, in percentage points, with 95% intervals that are not adjusted for multiplicity.",
        )
    page.add_heading("Cohort flow").add_table(study.flow)
    page.add_heading("Confusion counts").add_table(
        select_key_columns(table).join(table[["tp", "fp", "fn", "tn"]]),
        f"The model against the review, in {name}. The counts are unweighted: in a stratified sample, their ratios "
        "are not the model's sensitivity and specificity.",
    )
    page.add_heading("Methods").add_text(study.methods)
    differences = study.differences if len(study.differences) else None
    directory.write_results(page, {"prevalence": table, "differences": differences, "flow": study.flow}, settings)


@apply_style
def plot_estimates(table: pd.DataFrame) -> Figure:
    figure, (axes,) = create_panels(size=(8, 1 + 0.25 * len(table)))
    positions = np.arange(len(table))
    axes.hlines(positions, table["low"], table["high"], colors=COLOURS[0])
    axes.scatter(table["estimate"], positions, color=COLOURS[0], s=22, zorder=3, label="Corrected")
    axes.scatter(table["uncorrected"], positions, color=COLOURS[1], marker="|", s=70, zorder=4, label="Uncorrected")
    axes.set_yticks(positions, [", ".join(keys) for keys in select_key_columns(table).itertuples(index=False)])
    axes.set(xlim=(0, None), ylim=(len(table) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    add_shared_legend(figure)
    return figure
