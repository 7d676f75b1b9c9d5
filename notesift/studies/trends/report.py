"""The HTML report and the terminal tables of a trend study."""

import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from notesift.reports.figures import COLOURS, GREY, add_shared_legend, apply_style, create_panels
from notesift.reports.wording import Sentence, add_titles
from notesift.studies.output import NOTE_METHOD, StudyDirectory, create_study_page
from notesift.studies.titles import MAX_TITLE_LENGTH, collect_column_titles
from notesift.studies.trends.analysis import GUARD_WEEKS, TrendStudy

FORMATS = {"share": ".1%", "expected": ".1f"}
HEADINGS = {
    "week": "week starting",
    "patients": "distinct patients",
    "share": "share of notes",
    "expected": "expected cases",
    "limit": "alert threshold",
}
_METHOD: dict[str, Sentence] = {
    "terms": lambda series: "A case is a note that affirms any term of its series: " + "; ".join(series) + ".",
    "baseline": f"Each week is compared with up to {{}} earlier weeks, ending {GUARD_WEEKS} weeks before it.",
    "years": "Each week is compared with the same seven weeks in each of the {} years before.",
    "alpha": "By Farrington's quasi-Poisson method, a week alerts if so many cases have a probability below {}.",
    "min_cases": "An alert also requires cases in at least {} different patients.",
    **NOTE_METHOD,
}


def add_series_titles(table: pd.DataFrame) -> pd.DataFrame:
    return add_titles(table, collect_column_titles(table["series"]), "series", MAX_TITLE_LENGTH)


def format_alerts(study: TrendStudy) -> pd.DataFrame:
    alerts = add_series_titles(study.alerts).drop(columns=["low", "high"])
    return alerts.assign(week=alerts["week"].dt.date)


def write_report(output_directory: StudyDirectory, study: TrendStudy, settings: dict[str, object]) -> None:
    summary, weeks = add_series_titles(study.summary), study.weeks
    facts = {"Notes": summary["notes"][0], "Weeks": weeks["week"].nunique(), "Alerts": len(study.alerts)}
    page = create_study_page("Weekly trends", facts, study.remarks)
    page.add_heading("Alerts").add_callout(study.verdict).add_table(summary, formats=FORMATS, headings=HEADINGS)
    if len(study.alerts):
        page.add_table(format_alerts(study), "The weeks that alert", formats=FORMATS, headings=HEADINGS)
    page.add_heading("Each week")
    for name, table in add_series_titles(weeks).groupby("series", sort=False):
        page.add_figure(
            plot_weekly_shares(table, str(name)), f"The share of notes that are cases of {name}, with 95% intervals."
        )
    page.add_method(settings | {"baseline" if settings["years"] else "years": None}, _METHOD)
    output_directory.write_results(page, {"weeks": weeks.astype({"alert": "Int8"}), "alerts": study.alerts}, settings)


@apply_style
def plot_weekly_shares(weeks: pd.DataFrame, title: str) -> Figure:
    figure, (axes,) = create_panels(size=(10, 3.4))
    days, alerts = weeks["week"], weeks[weeks["alert"].fillna(False)]
    expected, limit = (weeks[column] / weeks["notes"] for column in ("expected", "limit"))
    axes.fill_between(days, weeks["low"], weeks["high"], color=COLOURS[0], alpha=0.12, linewidth=0)
    axes.plot(days, weeks["share"], marker="o", markersize=2.5, label="Share of notes")
    axes.plot(days, expected, color=GREY, linewidth=1, label="Expected")
    axes.plot(days, limit.clip(upper=1), color=COLOURS[1], linestyle="--", linewidth=1, label="Alert threshold")
    axes.scatter(alerts["week"], alerts["share"], color=COLOURS[1], marker="^", s=50, zorder=3, label="Alert")
    # A week with few notes has a wide interval and a high limit, which must not flatten the rest.
    y_max = pd.Series([weeks["share"].max(), weeks["high"].quantile(0.9), limit.quantile(0.9)]).max()
    axes.set(title=title, ylim=(0, min(1.25 * y_max, 1.05)))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    locator = AutoDateLocator()  # type: ignore[no-untyped-call]
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    add_shared_legend(figure)
    return figure
