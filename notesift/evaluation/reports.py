"""The files that evaluate, sweep and compare write. Only per_note.csv contains passages of notes."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from notesift.corpora.output import write_json
from notesift.corpora.tables import write_numbers, write_table
from notesift.evaluation.compare import Comparison
from notesift.evaluation.evaluate import MAX_PLOTTED, Evaluation
from notesift.evaluation.sweep import SweepResult
from notesift.reports import score_plots as plots
from notesift.reports.cells import MISSING
from notesift.reports.metric_tables import (
    CODERS_CAPTION,
    build_count_tables,
    format_differences,
    format_metrics,
    format_unit_name,
    get_metric_name,
    is_weighted,
    select_most_frequent,
    select_ratios,
    tabulate_metric,
)
from notesift.reports.page import Page
from notesift.reports.wording import Sentence, add_titles, describe_settings, format_label

type Result = Evaluation | SweepResult | Comparison
type Settings = Mapping[str, object]

_MAX_LISTED = 190
_MAX_PLOT_TITLE_LENGTH = 48
_HEADLINE_METRICS = ("accuracy", "agreement", "precision", "recall", "specificity", "f1")
_FALLBACK_CAPTION = " A note's best label is positive at any threshold, so it stands at the top of the scale."
_PERCENT_CAPTION = "Percent, with 95% intervals in brackets."
_DEFINITIONS = (
    "Precision is the positive predictive value, recall is sensitivity, and F1 is their harmonic mean. NPV is the "
    "negative predictive value, and AUC the area under the ROC curve. Micro pools the counts of all labels; macro is "
    "the mean over labels. A dash is a ratio whose denominator is 0."
)
_SETTING_SENTENCES: dict[str, Sentence] = {
    "labels": "Only these labels were read: {}.",
    "by": "The groups are the values of {}.",
    "blank_as_zero": "Blank labels were read as negative.",
    "notes": "The annotations were joined to the notes in {}.",
    # The remarks describe these.
    **dict.fromkeys(("where", "unit", "code_level", "shared", "seed", "folds", "merge"), ""),
}


def write_evaluation(result: Evaluation, source: str, directory: Path, settings: Settings) -> None:
    labeller = result.labelled_by
    title = f"Agreement of {result.model} with {labeller}" if labeller else f"How well {result.model} labels"
    page = _create_page(title, f"Measured against {source}.", settings)
    page.add_facts({f"annotated {format_unit_name(result.unit)}": result.count, **_build_headline(result.metrics)})
    _add_metrics(page.add_heading("By label"), result, result.unit)
    displayed = select_most_frequent(result.metrics, 2 * MAX_PLOTTED).assign(model=result.model)
    page.add_figure(
        plots.plot_intervals(_add_plot_titles(displayed, result), "model", "f1"), "F1, with its 95% interval."
    )
    if not result.groups.empty:
        page.add_heading("By group").add_table(
            _format_ratios(select_most_frequent(result.groups, MAX_PLOTTED), result),
            _describe_ratios(result.groups),
            headings={"group": str(settings["by"]), "count": format_unit_name(result.unit)},
            limit=1000,
        )
    if not result.coders.empty:
        page.add_heading("Beside the human coders")
        _add_summary(page, result.coders, CODERS_CAPTION)
    _add_curves(page, result)
    tables = {"metrics": result.metrics, "groups": result.groups, "coders": result.coders}
    _write_tables(directory, {"per_note": result.per_note})
    metadata = {"model": result.model, "count": result.count, "unit": result.unit}
    _write_results(page, result, directory, tables, metadata, settings)


def write_sweep(result: SweepResult, source: str, directory: Path, settings: Settings) -> None:
    scope = "One threshold for all labels, chosen" if settings.get("shared") else "Chosen"
    subtitle = f"{scope} for {result.goal} on the training notes of {source}."
    page = _create_page(f"Thresholds for {result.model}", subtitle, settings)
    page.add_facts(
        {**{f"{name} cohort": count for name, count in result.counts.items()}, **_build_headline(result.metrics)}
    )
    page.add_heading("Chosen thresholds").add_table(
        format_metrics(add_titles(result.thresholds, result.titles)),
        f"Metrics are in percent. The last four columns are from {result.reported_on}.",
        formats=dict.fromkeys(("threshold", "threshold before"), "g"),
    )
    _add_metrics(page.add_heading(f"In {result.reported_on}"), result, str(settings.get("unit") or "note"))
    page.add_heading("Metrics against threshold")
    if not result.pooled.empty:
        pooled = result.pooled.assign(label=result.pooled.cohort.map("{} cohort".format))
        page.add_figure(plots.plot_metrics_by_threshold(pooled), "Pooled over the labels that the model scores.")
    plotted = _add_plot_titles(result.sweep[result.sweep.label.isin(result.scores.label.unique())], result)
    for cohort, rows in plotted.groupby("cohort"):
        page.add_figure(plots.plot_metrics_by_threshold(rows), f"Each label in the {cohort} cohort.")
    _add_curves(page, result)
    scores, chosen = _add_plot_titles(result.scores, result), _add_plot_titles(result.thresholds, result)
    thresholds = dict(zip(chosen.label, chosen.threshold, strict=True))
    page.add_heading("Scores").add_figure(
        plots.plot_score_histograms(scores, thresholds),
        "Raw counts, of both cohorts together. A score on the threshold is positive, and is in the bin to its right."
        + (_FALLBACK_CAPTION if result.policy.fall_back_to_best else ""),
    )
    page.add_figure(
        plots.plot_scores_by_cohort(scores, thresholds), "Scores by cohort. A box is the interquartile range."
    )
    if not result.words.empty:
        page.add_heading("Quoted words").add_figure(
            plots.plot_frequent_words(_add_plot_titles(result.words, result)),
            "The most frequent words in the passages quoted from training notes, without stop words.",
        )
    metadata = {"model": result.model, "goal": result.goal, "counts": result.counts, "reported_on": result.reported_on}
    write_numbers(result.sweep, directory / "sweep.csv")
    if not result.pooled.empty:
        write_numbers(result.pooled, directory / "pooled.csv")
    tables = {"thresholds": result.thresholds, "metrics": result.metrics}
    _write_results(page, result, directory, tables, metadata, settings)


def write_comparison(result: Comparison, source: str, directory: Path, settings: Settings) -> None:
    subtitle = f"On the same {result.count:,} annotated {format_unit_name(result.unit)} of {source}."
    title = f"Agreement with {result.labelled_by}" if result.labelled_by else "Models compared"
    page = _create_page(title, subtitle, settings).add_callout(result.verdict).add_heading("Overall")
    _add_summary(page, result.summary, "Speed is on one core, and includes parsing.")
    if "cost_score" in result.summary:
        page.add_text(CODERS_CAPTION)
    metric_name, model_names = get_metric_name(result.metric), {name: name for name in result.summary.model}
    displayed = select_most_frequent(result.metrics, MAX_PLOTTED)
    page.add_heading("Paired differences").add_table(
        format_differences(result.differences[result.differences.label.isin(displayed.label)], result.titles),
        f"First minus second, in points of {metric_name}, with its 95% interval and the p-value of the paired "
        "permutation test. A patient favours the model that does better on their notes.",
    )
    listed = add_titles(select_most_frequent(result.metrics, _MAX_LISTED), result.titles)
    page.add_heading("By label").add_table(
        tabulate_metric(listed, "model", result.metric),
        f"Each model's {metric_name}. {_PERCENT_CAPTION}",
        headings=model_names,
    )
    page.add_figure(
        plots.plot_intervals(_add_plot_titles(displayed, result), "model", result.metric),
        "Models whose intervals overlap may still differ: the paired test decides.",
    )
    for model, rows in displayed.groupby("model", sort=False):
        caption = f"All metrics of {model}. {_describe_ratios(rows)}"
        page.add_table(_format_ratios(rows.drop(columns="model"), result), caption)
    _add_curves(page, result)
    page.add_heading("Where they disagree").add_table(
        add_titles(result.disagreements, result.titles),
        "1 is positive and 0 is negative.",
        headings={"gold": "annotated", **model_names},
    )
    tables = {"summary": result.summary, "metrics": result.metrics, "differences": result.differences}
    metadata = {"verdict": result.verdict, "metric": result.metric, "count": result.count, "unit": result.unit}
    write_table(result.disagreements, directory / "disagreements.csv")
    _write_tables(directory, {"per_note": result.per_note})
    _write_results(page, result, directory, tables, metadata, settings)


def _create_page(title: str, subtitle: str, settings: Settings) -> Page:
    scope = describe_settings({"where": settings.get("where")})
    if settings.get("code_level") == "category":
        scope.append("Codes are scored by category.")
    return Page(title, " ".join([subtitle, *scope]))


def _build_headline(metrics: pd.DataFrame) -> dict[str, str]:
    rows = metrics.drop_duplicates("label", keep="last").set_index("label")
    values = {f"micro {get_metric_name(name)}": rows.loc["micro", name] for name in _HEADLINE_METRICS if name in rows}
    return {
        name: MISSING if pd.isna(value) else f"{value:.1%}"
        for name, value in (values | {"macro F1": rows.f1["macro"]}).items()
    }


def _add_plot_titles(table: pd.DataFrame, result: Result) -> pd.DataFrame:
    return add_titles(table, result.titles, max_length=_MAX_PLOT_TITLE_LENGTH)


def _format_ratios(metrics: pd.DataFrame, result: Result) -> pd.DataFrame:
    return format_metrics(add_titles(select_ratios(metrics), result.titles))


def _describe_ratios(metrics: pd.DataFrame) -> str:
    return _PERCENT_CAPTION + (" The metrics are weighted; positives is a raw count." if is_weighted(metrics) else "")


def _add_summary(page: Page, summary: pd.DataFrame, remark: str) -> None:
    page.add_table(format_metrics(summary), f"Micro averages, unless named. {_PERCENT_CAPTION} {remark}")


def _add_metrics(page: Page, result: Result, unit: str) -> None:
    listed = select_most_frequent(result.metrics, _MAX_LISTED)
    truncation_notice = f" The {_MAX_LISTED} most frequent labels; metrics.csv has all."
    page.add_table(
        _format_ratios(listed, result),
        _describe_ratios(listed) + truncation_notice * (len(listed) < len(result.metrics)),
    )
    for caption, counts in build_count_tables(add_titles(listed, result.titles), unit).items():
        page.add_table(counts, f"{caption}.")


def _add_curves(page: Page, result: Result) -> None:
    if result.curves:
        curves = {
            format_label(label, result.titles, _MAX_PLOT_TITLE_LENGTH): curve for label, curve in result.curves.items()
        }
        caption = "From the highest threshold down. A curve ends where the remaining positives score 0."
        page.add_heading("Precision and recall").add_figure(plots.plot_precision_recall(curves), caption)


def _write_results(
    page: Page,
    result: Result,
    directory: Path,
    tables: Mapping[str, pd.DataFrame],
    metadata: Mapping[str, object],
    settings: Settings,
) -> None:
    if not result.agreement.empty:
        page.add_heading("Annotators").add_table(
            add_titles(result.agreement, result.titles),
            "Agreement on the notes that several annotators judged.",
            formats={"kappa": ".2f"},
        )
    page.add_method(settings, _SETTING_SENTENCES, [*result.remarks, _DEFINITIONS]).write_html(directory / "report.html")
    tables = {name: table for name, table in {**tables, "agreement": result.agreement}.items() if not table.empty}
    _write_tables(directory, tables)
    records = {name: table.to_dict("records") for name, table in tables.items()}
    files = sorted(file.name for file in directory.glob("*.csv"))
    details = {"titles": result.titles, "settings": settings, "remarks": result.remarks, "tables": files}
    write_json({**metadata, **records, **details}, directory / "results.json")


def _write_tables(directory: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        if not table.empty:
            write_table(table, directory / f"{name}.csv")
