"""Roll the labels of notes up to admissions, patients or the stays of a cohort."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from notesift.corpora.columns import normalize_column_name, split_option_values
from notesift.corpora.labels import LabelTable
from notesift.corpora.output import check_output, write_json
from notesift.corpora.run_record import RECORD_FORMAT, get_record_path
from notesift.corpora.tables import write_table
from notesift.corpora.values import DateOrder
from notesift.errors import NotesiftError
from notesift.metrics import compute_wilson_interval
from notesift.studies.rollup.analysis import EdgeDays, aggregate_labels
from notesift.studies.rollup.timeline import build_timeline
from notesift.studies.rollup.units import Table, UnitOptions, assign_units

_MAX_CELLS = 20_000_000


@dataclass(frozen=True, slots=True)
class Rollup:
    table: pd.DataFrame
    """A row for each row of the cohort; with no cohort, for each id."""
    summary: pd.DataFrame
    """Per label: the rows `with_label`, the rows where it is `known`, their `share` with its 95% interval (`low`,
    `high`), the rows where it is `missing`, and the `share_of_all` rows. The interval covers sampling error only."""
    counts: dict[str, int]
    """The numbers of rows and notes that were used or excluded, by cause."""
    by: str
    """The column that the notes were grouped by."""
    window: str
    """The window as a phrase; empty without one."""
    remarks: list[str]
    timeline: pd.DataFrame | None = None
    """On request, a row for each change of code status."""


def rollup(
    labels: Table,
    output: str | Path | None = None,
    *,
    by: str = "admission",
    notes: Table | None = None,
    id_column: str | None = None,
    time_column: str | None = None,
    cohort: Table | None = None,
    anchor: str | None = None,
    within: str | timedelta | None = None,
    until: str | None = None,
    before: str | timedelta | None = None,
    edge_days: EdgeDays = "exclude",
    where: str | Sequence[str] = (),
    timeline: str | Path | bool = False,
    only: str | Sequence[str] = (),
    date_order: DateOrder | None = None,
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> Rollup:
    """Aggregate note labels by admission, patient or cohort row, as `notesift rollup` does.

    Args:
        labels: The output of `label`, as a file or a DataFrame.
        output: The table to write, if any. Its suffix selects the format.
        by: `admission`, `patient`, or the name of the column to group by.
        notes: The notes that were labelled, for ids and times that `labels` lacks.
        id_column: The column of note ids in `notes`. Defaults to the run's.
        time_column: The column of note times, if it is not detected.
        cohort: A table with a row for each stay or patient to report.
        anchor: The column of `cohort` with each window's reference time. Requires `within`, `until` or `before`.
        within: The time from `anchor` to the window's end, such as `48h` or `30d`.
        until: The column of `cohort` with each window's end. With `within`, the earlier end applies.
        before: The time from the window's start to `anchor`.
        edge_days: Whether to count a note with no time of day, on a day that is partly in the window.
        where: Conditions such as `CATEGORY=Physician`, on columns of `cohort` or else of the notes.
        timeline: A file for the changes of code status, or True to only return them.
        only: The labels to report. Defaults to all.
        date_order: The order of day and month in ambiguous dates.
        encoding: The encoding of text files.
        overwrite: Replace `output` if it exists.

    Returns:
        The aggregated table, a summary per label, and counts of the rows and notes.
    """
    options = UnitOptions(
        by, notes, id_column, time_column, cohort, anchor, within, until, before, edge_days, where, date_order, encoding
    )
    paths = [Path(path) for path in (output, timeline) if isinstance(path, str | Path)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise NotesiftError(f"--output and --timeline must be different files; both are {output}.")
    for path in paths:
        check_output(path, overwrite=overwrite, inputs=[labels, notes, cohort])

    units = assign_units(labels, options)
    selected_labels = select_labels(units.labels, split_option_values(only))
    if len(selected_labels) > 100 and len(selected_labels) * len(units.table) > _MAX_CELLS:
        raise NotesiftError(
            f"{len(selected_labels):,} labels for {len(units.table):,} rows is too large a table. "
            "Choose some with --label."
        )
    aggregates = aggregate_labels(units.index, units.labels, selected_labels)
    result = Rollup(
        _join_columns(units.table, aggregates),
        _build_summary(aggregates, selected_labels),
        units.counts,
        units.key,
        options.describe_window(),
        units.remarks,
    )
    if timeline:
        changes = build_timeline(units, labels, encoding)
        changes = _join_columns(units.table.take(changes.index).reset_index(drop=True), changes.reset_index(drop=True))
        result = replace(result, timeline=changes)
        if isinstance(timeline, str | Path):
            write_table(changes, timeline)
    if output is not None:
        write_table(result.table, output)
        files = {"labels": labels, "notes": notes, "cohort": cohort}
        record = {
            "format_version": RECORD_FORMAT,
            "versions": {"notesift": version("notesift")},
            "inputs": {role: file for role, file in files.items() if isinstance(file, str | Path)},
            "options": options.to_record() | {"by": units.key},
            "counts": units.counts,
            "summary": result.summary.to_dict("records"),
        }
        write_json(record, get_record_path(Path(output)))
    return result


def _join_columns(inputs: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    result_names = set(map(normalize_column_name, results.columns))
    inputs = inputs.rename(
        columns=lambda name: f"input_{name}" if normalize_column_name(name) in result_names else name
    )
    return pd.concat([inputs, results], axis="columns")


def select_labels(table: LabelTable, only: Sequence[str]) -> list[tuple[str, str]]:
    """The (model, label) pairs that `only` names, or all of them if it is empty."""
    all_labels = [(model, label) for model, labels in table.labels.items() for label in labels]
    selected_labels = [] if only else all_labels
    for name in only:
        matches = [
            (model, label) for model, label in all_labels if name.lower() in (label.lower(), f"{model}_{label}".lower())
        ]
        if not matches:
            examples = ", ".join(label for _, label in all_labels[:30])
            raise NotesiftError(f"No note has the label {name}. The labels include {examples}.")
        selected_labels += matches
    return list(dict.fromkeys(selected_labels))


def _build_summary(aggregates: pd.DataFrame, selected_labels: Sequence[tuple[str, str]]) -> pd.DataFrame:
    flags = [aggregates[f"{model}_{label}_any"] for model, label in selected_labels]
    summary = pd.DataFrame(selected_labels, columns=["model", "label"])
    summary["with_label"] = pd.Series([flag.sum() for flag in flags], dtype="int64")
    summary["known"] = pd.Series([flag.count() for flag in flags], dtype="int64")
    known_counts = summary["known"].where(summary["known"] > 0)
    summary["share"] = summary["with_label"] / known_counts
    summary["low"], summary["high"] = compute_wilson_interval(
        summary["with_label"].to_numpy(float), known_counts.to_numpy(float)
    )
    summary["missing"] = len(aggregates) - summary["known"]
    summary["share_of_all"] = summary["with_label"] / (len(aggregates) or float("nan"))
    return summary
