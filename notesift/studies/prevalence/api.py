"""Estimate the prevalence of labels from a run and a reviewed random sample."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from notesift.annotations.options import AnnotationOptions
from notesift.corpora.columns import split_option_values
from notesift.corpora.notes import PATIENT_COLUMNS
from notesift.corpora.run_record import get_record_path, read_record
from notesift.corpora.values import DateOrder
from notesift.errors import NotesiftError
from notesift.studies.output import StudyDirectory, Table, format_count_warnings
from notesift.studies.prevalence import PrevalenceStudy
from notesift.studies.prevalence.analysis import assign_clusters, build_tables, read_groups, select_outcomes
from notesift.studies.prevalence.methods import build_flow, describe_methods
from notesift.studies.prevalence.sample import UnitSample, match_units, read_review
from notesift.studies.rollup.analysis import EdgeDays
from notesift.studies.rollup.counts import format_counts
from notesift.studies.rollup.units import UnitOptions, assign_units


def prevalence(
    labels: Table,
    annotations: Table,
    output: str | Path | None = None,
    *,
    by: str | None = None,
    group_by: str | None = None,
    width: float = 0.1,
    only: str | Sequence[str] = (),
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
    date_order: DateOrder | None = None,
    encoding: str = "utf-8",
    reading: AnnotationOptions | None = None,
    overwrite: bool = False,
) -> PrevalenceStudy:
    """Estimate each label's prevalence, corrected for the model's errors, as `notesift prevalence` does.

    Args:
        labels: The output of `label`, as a file or a DataFrame.
        annotations: A reviewed random sample. Without sampling columns it is taken as a simple random sample.
        output: A directory for the tables and the report.
        by: `note`, `admission`, `patient` or a column. Defaults to `admission` with a `cohort`, and otherwise to the
            level that was sampled.
        group_by: A column of the cohort or the notes, or `year`, for an estimate per value and their differences.
        width: The target width of the 95% interval, as a fraction, for `more_reviews`.
        only: The labels to report. Defaults to all that were reviewed.
        notes: The notes that were labelled, for columns that `labels` lacks.
        id_column: The column of note ids in `notes` and `annotations`. Defaults to the run's.
        time_column: The column of note times, if it is not detected.
        cohort: A table with a row for each stay or patient to count.
        anchor: The column of `cohort` with each window's reference time.
        within: The time from `anchor` to the window's end, such as `48h`.
        until: The column of `cohort` with each window's end. With `within`, the earlier end applies.
        before: The time from the window's start to `anchor`.
        edge_days: Whether to count a note with no time of day, on a day that is partly in the window.
        where: Conditions such as `CATEGORY=Physician`, on columns of `cohort` or else of the notes.
        date_order: The order of day and month in ambiguous dates.
        encoding: The encoding of text files.
        reading: How to read `annotations`. Defaults to `id_column` and `encoding`.
        overwrite: Replace `output` if it exists.

    Returns:
        The estimates with 95% intervals, the differences between groups, the cohort flow and a methods paragraph.
    """
    if not 0 < width < 1:
        raise NotesiftError(f"width must be a fraction in (0, 1), such as 0.1 for 10 points; got {width:g}.")
    directory = StudyDirectory(output, [labels, annotations, notes, cohort], overwrite) if output else None
    remarks: list[str] = []
    reading = reading or AnnotationOptions(id_column=id_column, encoding=encoding)
    review = read_review(annotations, labels, reading, remarks)
    level = review.annotations.sample_level or "note"
    by = by or ("admission" if level == "window" or (level == "note" and cohort is not None) else level)
    options = UnitOptions(
        by, notes, id_column, time_column, cohort, anchor, within, until, before, edge_days, where, date_order, encoding
    )
    units = assign_units(labels, options, [*PATIENT_COLUMNS, *filter(None, [group_by])])
    units.check_unique_ids()
    population, record = units.find_nonempty(), _read_full_record(labels)
    outcomes = select_outcomes(units, review.annotations, split_option_values(only), remarks)
    sample = match_units(review, units, population, remarks)
    sample = _exclude_seen_units(sample, list(record.get("files", ())), review.has_text, remarks)
    if not record:
        remarks.append(
            "The labels have no run record file, so it could not be checked whether the model was trained on the "
            "reviewed notes, which would bias the estimates."
        )
    clusters, has_patients = assign_clusters(units, population, sample)
    if not has_patients:
        remarks.append(
            "The labels have no patient column (--keep or --notes adds it), so intervals may be too narrow where a "
            "patient has several units."
        )
    groups = read_groups(units, population, group_by) if group_by else None
    table, differences = build_tables(units, population, sample, outcomes, clusters, groups, width, remarks)
    # Note times matter only to windows.
    counts = {name: count for name, count in units.counts.items() if anchor or not name.endswith(("_date", "_time"))}
    if count := counts.pop("rows_without_notes"):
        remarks.append(f"Units with no labelled note, which are not in the denominator: {count:,}.")
    remarks += [*(f"{line}." for line in format_counts(counts, edge_days)), *units.remarks]
    study = PrevalenceStudy(
        table,
        differences,
        build_flow(record, units, sample),
        units.name,
        width,
        describe_methods(record, units, options, review, sample, outcomes, has_patients, len(differences) > 0),
        remarks,
    )
    if directory:
        from notesift.studies.prevalence.report import write_report

        settings = {
            "group_by": group_by,
            "width": width,
            "merge": reading.merge,
            "blank_as_zero": reading.blank_as_zero,
        }
        write_report(directory, study, options.to_record() | settings)
    return study


def _read_full_record(labels: Table) -> dict[str, Any]:
    """The run's record, with the versions, counts and model files that `RunRecord` omits; empty if there is none."""
    if isinstance(labels, str | Path) and read_record(labels).exists:
        return dict(orjson.loads(get_record_path(Path(labels)).read_bytes()))
    return {}


def _exclude_seen_units(sample: UnitSample, paths: list[str], has_text: bool, remarks: list[str]) -> UnitSample:
    """Exclude the units that a model was trained or tuned on: its errors there understate those elsewhere."""
    for path in (Path(path) for path in paths if not Path(path).is_file()):
        from notesift.training.loading import load_model
        from notesift.training.persistence import mask_seen_texts

        try:
            model = load_model(path) if has_text and path.is_dir() else None
        except NotesiftError:
            model = None
        if model is None:
            remarks.append(
                f"It could not be checked whether {path} was trained on the reviewed notes, which would bias the "
                "estimates. The check requires their text, and a model that loads from that path."
            )
            continue
        flags = iter(mask_seen_texts(model, [note.text for notes in sample.notes for note in notes]))
        is_seen = np.array([sum(next(flags) for _ in notes) > 0 for notes in sample.notes])
        sample = sample.select_units(~is_seen, f"was used to train or tune {path}. Review a new random sample.")
        remarks += format_count_warnings(
            {f"Reviewed units excluded because {path} was trained or tuned on them": int(is_seen.sum())}
        )
    return sample
