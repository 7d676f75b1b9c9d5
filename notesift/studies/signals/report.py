"""The HTML report and the terminal tables of a signal study."""

import pandas as pd

from notesift.reports.ratio_plots import format_interval_column, plot_forest, plot_pair_risks
from notesift.reports.wording import Sentence, add_titles
from notesift.studies.output import NOTE_METHOD, StudyDirectory, create_study_page
from notesift.studies.signals.analysis import SignalStudy
from notesift.studies.titles import MAX_TITLE_LENGTH, collect_column_titles

FORMATS = {"excess_risk": ".1%"}
HEADINGS = {
    "exposed": "exposed patients",
    "cases": "exposed cases",
    "left_out": "excluded (event not later)",
    "crude": "crude odds ratio",
    "odds_ratio": "adjusted odds ratio (95% interval)",
}
_MAX_PLOTTED_DRUGS, _MAX_PLOTTED_PAIRS = 20, 6


def describe_window(window: object) -> str:
    limit = f"at most {window} days after the drug's last mention" if window else "with no time limit"
    return f"A case is a patient whose event is first affirmed on a later day than the drug, {limit}."


_METHOD: dict[str, Sentence] = {
    "drugs": "The drugs are {}.",
    "events": "The events are {}.",
    "top": "Where no drugs or events are named, the {} most frequent are tested.",
    "window": describe_window,
    "covariates": "The requested covariates are {}.",
    "min_exposed": "A drug or pair is tested if at least {} patients have it.",
    "min_cases": "A test is listed if it has at least {} exposed cases.",
    "fdr": "A signal has an FDR-adjusted p-value (Benjamini-Hochberg) of at most {}, among the drugs or the pairs.",
    **NOTE_METHOD,
}
_METHOD_REMARKS = (
    "Exposed patients whose event came first or on the same day are excluded. Unexposed patients never had the drug, "
    "and are cases if the event is affirmed at any time.",
    "Adjusted odds ratios are Mantel-Haenszel estimates over strata of the covariates. A drug's p-value is from a "
    "one-sided stratified exact test.",
)


def format_signals(study: SignalStudy) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The signals of drugs and of pairs, in the columns that fit a page."""
    drugs, pairs = (format_interval_column(_add_titles(table[table["signal"]])) for table in (study.drugs, study.pairs))
    return (
        drugs[["drug", "event", "odds_ratio", "crude", "exposed", "cases", "left_out", "q"]],
        pairs[["drug", "other_drug", "event", "odds_ratio", "excess_risk", "exposed", "cases", "q"]],
    )


def select_plotted_tests(study: SignalStudy) -> pd.DataFrame:
    """Return the strongest tests with a ratio above 1. The design's bias makes a lower ratio uninterpretable."""
    return _add_titles(study.drugs[study.drugs["odds_ratio"] > 1].head(_MAX_PLOTTED_DRUGS))


def write_report(output_directory: StudyDirectory, study: SignalStudy, settings: dict[str, object]) -> None:
    drugs, pairs = format_signals(study)
    facts = {name.capitalize(): study.counts[name] for name in ("patients", "drugs", "events")}
    page = create_study_page(
        "Drug signals",
        facts | {"Drug signals": len(drugs), "Pair signals": len(pairs)},
        study.remarks,
        describe_window(settings["window"]),
    )
    page.add_heading("Drugs").add_callout(study.verdict)
    if len(drugs):
        caption = "Signals: the odds of the event with the drug, against without it. FDR is the false discovery rate."
        page.add_table(drugs, caption, headings=HEADINGS)
    if len(strongest := select_plotted_tests(study)):
        figure = plot_forest(strongest, strongest["drug"] + ", then " + strongest["event"], strongest["signal"])
        page.add_figure(figure, "The strongest tests with an odds ratio above 1. Signals are in colour.")
    page.add_heading("Pairs of drugs").add_text(
        "A pair is a signal when the risk on both drugs is above that on each alone, on neither, and the sum of their "
        "separate effects. The odds ratio is against neither drug, and the excess risk is beyond that sum."
    )
    if len(pairs):
        page.add_table(pairs, formats=FORMATS, headings=HEADINGS)
        plotted_pairs = _add_titles(study.pairs[study.pairs["signal"]].head(_MAX_PLOTTED_PAIRS))
        page.add_figure(plot_pair_risks(plotted_pairs), "The crude share with the event.")
    else:
        page.add_text("No pair is a signal.")
    unused_settings = {"top": None} if settings["drugs"] and settings["events"] else {}
    page.add_method({**settings, **unused_settings}, _METHOD, _METHOD_REMARKS)
    output_directory.write_results(page, {"drugs": study.drugs, "pairs": study.pairs}, settings)


def _add_titles(table: pd.DataFrame) -> pd.DataFrame:
    for column in table.columns.intersection(["drug", "other_drug", "event"]):
        table = add_titles(table, collect_column_titles(table[column]), column, MAX_TITLE_LENGTH)
    return table
