"""Format tables of metrics as percentages with their intervals."""

from collections.abc import Collection, Mapping

import pandas as pd

from notesift.reports.cells import format_percent
from notesift.reports.wording import add_titles

CODERS_CAPTION = "Each coder had a vote in the majority that it is measured against, which a model has not."
_HEADINGS = {
    "accuracy": "accuracy",
    "agreement": "agreement",
    "precision": "precision",
    "recall": "recall",
    "specificity": "specificity",
    "npv": "NPV",
    "f1": "F1",
    "auc": "AUC",
    "macro_f1": "macro F1",
    "macro_auc": "macro AUC",
    "f1_any_label": "F1, any label",
    "cost_score": "cost score",
    "previous_f1": "F1 before",
    "train_precision": "training precision",
    "train_recall": "training recall",
    "train_f1": "training F1",
}
_SHORT_HEADINGS = {"accuracy": "acc", "precision": "prec", "specificity": "spec", "positives": "pos"}
_COUNT_COLUMNS = ["positives", "tp", "fp", "fn", "tn"]
_SAMPLE_COLUMNS = {f"sample_{name}": name for name in _COUNT_COLUMNS}
_INTEGER_COLUMNS = {*_COUNT_COLUMNS, "notes_per_second"}
_NON_PERCENT_HEADINGS = {"notes_per_second": "notes/s", "previous_threshold": "threshold before"}
_AVERAGES = ("micro", "macro", "micro, any label")


def format_metrics(
    table: pd.DataFrame, intervals: Collection[str] = tuple(_HEADINGS), short: bool = False
) -> pd.DataFrame:
    """Only the metrics in `intervals` show theirs. A column with no value at all is left out."""
    displayed = {}
    for name in (name for name in table.columns if not name.endswith(("_low", "_high"))):
        if name in _HEADINGS:
            ends = [table[f"{name}_low"], table[f"{name}_high"]] if name in intervals and f"{name}_low" in table else []
            column = list(map(format_percent, table[name], *ends, strict=False))
        else:
            column = table[name].round().tolist() if name in _INTEGER_COLUMNS else table[name].tolist()
        if table[name].notna().any():
            displayed[
                (_SHORT_HEADINGS.get(name) if short else None) or (_HEADINGS | _NON_PERCENT_HEADINGS).get(name, name)
            ] = column
    return pd.DataFrame(displayed)


def get_metric_name(metric: str) -> str:
    return _HEADINGS.get(metric, metric)


def is_weighted(metrics: pd.DataFrame) -> bool:
    return "sample_tp" in metrics


def select_ratios(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return `metrics` without counts, except the raw number of positives."""
    if is_weighted(metrics):
        metrics = metrics.assign(positives=metrics.sample_positives.fillna(metrics.positives))
    return metrics.drop(columns=[*_COUNT_COLUMNS[1:], *_SAMPLE_COLUMNS], errors="ignore")


def build_count_tables(metrics: pd.DataFrame, unit: str) -> dict[str, pd.DataFrame]:
    """Return the confusion counts by caption: the raw ones, and for a weighted sample also the weighted ones."""
    rows, unit_name = metrics[metrics.tp.notna()], format_unit_name(unit)
    counts = rows[["label", *_COUNT_COLUMNS]].round()
    if not is_weighted(metrics):
        return {f"Counts of {unit_name}": counts}
    raw_counts = rows[["label", *_SAMPLE_COLUMNS]].rename(columns=_SAMPLE_COLUMNS)
    return {
        f"Raw counts of the annotated {unit_name}": raw_counts,
        f"Weighted counts, from which the metrics are computed: estimated {unit_name} in the whole run": counts,
    }


def select_most_frequent(metrics: pd.DataFrame, max_count: int) -> pd.DataFrame:
    """The rows of the labels with most positives, and the averages."""
    averages = metrics.label.isin(_AVERAGES)
    ranked = metrics[~averages].groupby("label", sort=False).positives.sum().nlargest(max_count)
    return metrics[averages | metrics.label.isin(ranked.index)]


def tabulate_metric(metrics: pd.DataFrame, key: str, metric: str, intervals: bool = True) -> pd.DataFrame:
    """A row for each label, and a column of one metric for each model or group."""
    parts = [metric, f"{metric}_low", f"{metric}_high"][: 3 if intervals else 1]
    cells = metrics.assign(cell=[format_percent(*row) for row in metrics[parts].to_numpy()])
    table = cells.pivot(index="label", columns=key, values="cell")
    return table.reindex(index=metrics.label.unique(), columns=metrics[key].unique()).reset_index()


def format_differences(differences: pd.DataFrame, titles: Mapping[str, str]) -> pd.DataFrame:
    table = differences[["first", "second", "label"]].assign(
        difference=[format_percent(row.difference, row.low, row.high, sign="+") for row in differences.itertuples()],
        favouring=[
            f"{row.patients_favouring_first:,} vs {row.patients_favouring_second:,}" for row in differences.itertuples()
        ],
        p_value=differences.p_value,
        better=differences.better,
    )
    return add_titles(table, titles).rename(columns={"favouring": "patients favouring each"})


def format_unit_name(unit: str) -> str:
    plurals = {"note": "notes", "admission": "admissions", "patient": "patients", "window": "cohort windows"}
    return plurals.get(unit, f"values of {unit}")
