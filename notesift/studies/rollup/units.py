"""Assign the notes of a run to units: notes, admissions, patients, or the windows of a cohort's rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from notesift.corpora.columns import describe_columns, find_column, get_candidate_names, require_column
from notesift.corpora.labels import LabelTable, read_labels
from notesift.corpora.notes import DATE_COLUMNS, LEVELS, TIME_COLUMNS, NoteOptions
from notesift.corpora.run_notes import RunNotes, join_notes, open_note_rows
from notesift.corpora.run_record import read_record
from notesift.corpora.selection import parse_condition
from notesift.corpora.tables import compute_row_mask, read_table
from notesift.corpora.values import DateOrder, Times, check_leading_zeros, clean_ids, parse_times
from notesift.errors import NotesiftError
from notesift.studies.rollup.analysis import EdgeDays, IntArray, NoteIndex, Window

type Table = str | Path | pd.DataFrame

_DURATION_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_KEEP_COLUMN_HINT = "Label again with --keep, or give the file of notes with --notes."


@dataclass(frozen=True, slots=True)
class UnitOptions:
    """The arguments of `rollup` that define its rows."""

    by: str = "admission"
    notes: Table | None = None
    id_column: str | None = None
    time_column: str | None = None
    cohort: Table | None = None
    anchor: str | None = None
    within: str | timedelta | None = None
    until: str | None = None
    before: str | timedelta | None = None
    edge_days: EdgeDays = "exclude"
    where: str | Sequence[str] = ()
    date_order: DateOrder | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        has_extent = any(value is not None for value in (self.within, self.until, self.before))
        if bool(self.anchor) != has_extent or (self.anchor and self.cohort is None):
            raise NotesiftError("A window needs all of --cohort, --anchor and one of --within, --until or --before.")
        if self.edge_days not in ("exclude", "include"):
            raise NotesiftError(f"edge_days must be 'exclude' or 'include'; got {self.edge_days!r}.")
        _parse_duration(self.within, "--within")
        _parse_duration(self.before, "--before")

    @property
    def conditions(self) -> list[str]:
        return [self.where] if isinstance(self.where, str) else list(self.where)

    def describe_window(self) -> str:
        """The window as a phrase, such as "from INTIME to 48h after it"; empty without a window."""
        if not self.anchor:
            return ""
        ends = [end for end in (self.within and f"{self.within} after {self.anchor}", self.until) if end]
        end = f"the earlier of {ends[0]} and {ends[1]}" if len(ends) > 1 else (ends or [self.anchor])[0]
        return f"from {f'{self.before} before ' if self.before else ''}{self.anchor} to {end}"

    def to_record(self) -> dict[str, object]:
        durations = {"within": self.within and str(self.within), "before": self.before and str(self.before)}
        names = ("by", "anchor", "until", "edge_days", "time_column", "date_order")
        return {name: getattr(self, name) for name in names} | durations | {"where": self.conditions}


@dataclass(frozen=True, slots=True)
class Units:
    name: str
    """`window` if there is one; otherwise `note`, `admission`, `patient` or `key`."""
    key: str
    """The column that the notes were grouped by."""
    table: pd.DataFrame
    """A row for each unit: the cohort's columns, or only `key`."""
    keys: pd.Series
    """Each unit's value of `key`."""
    anchors: pd.Series | None
    index: NoteIndex
    labels: LabelTable
    notes: pd.DataFrame
    """For each row of `labels.notes`: `id` (its value of `key`; "" if excluded), `time`, `date_only` and `failed`."""
    note_columns: pd.DataFrame
    """For each row of `labels.notes`: the columns kept in the run, or those looked up in the notes file."""
    counts: dict[str, int]
    remarks: list[str]

    @property
    def ids(self) -> pd.Series:
        """The `unit_id` of annotation files: the key, followed for a window by `@` and its anchor."""
        if self.anchors is None:
            return self.keys
        return self.keys + "@" + self.anchors.dt.strftime("%Y-%m-%dT%H:%M:%S").fillna("")

    def find_nonempty(self) -> IntArray:
        """The indices of the units with at least one labelled note."""
        return np.flatnonzero(self.index.included.count_positions(self.index.labelled))

    def check_unique_ids(self) -> None:
        if duplicate_count := self.ids.iloc[self.find_nonempty()].duplicated().sum():
            raise NotesiftError(
                f"{duplicate_count:,} rows of the cohort repeat another's {self.key} and window, so their notes would "
                "count twice. Remove them, or give each its own window with --anchor."
            )


def assign_units(labels: Table, options: UnitOptions, extra_columns: Sequence[str] = ()) -> Units:
    """Read the output of `label`, and index its notes by unit. `extra_columns` are also looked up in the notes."""
    by = options.by.lower()
    id_names, time_names = LEVELS.get(by, (options.by,)), get_candidate_names(options.time_column, TIME_COLUMNS)
    counts: dict[str, int] = {}
    remarks: list[str] = []
    note_conditions, cohort = options.conditions, None
    if options.cohort is not None:
        cohort = read_table(options.cohort, encoding=options.encoding, expect=[*id_names, options.anchor or ""])
        note_conditions = [c for c in note_conditions if not find_column(cohort.columns, parse_condition(c).column)]
        is_selected, warnings = compute_row_mask(cohort, [c for c in options.conditions if c not in note_conditions])
        counts["rows_filtered"], remarks = int((~is_selected).sum()), warnings[1:]
        cohort = cohort[is_selected]

    table = read_labels(labels, encoding=options.encoding, details=["code_status"])
    note_table = table.notes
    if options.notes is not None:
        names = [*id_names, *time_names, *DATE_COLUMNS, *extra_columns]
        names += [parse_condition(condition).column for condition in note_conditions]
        note_options = NoteOptions(id_column=options.id_column, encoding=options.encoding)
        note_table, is_verified = _look_up_note_columns(
            labels, note_table["note_id"], options.notes, note_options, list(dict.fromkeys(names))
        )
        counts["notes_unverified"] = 0 if is_verified else len(note_table)
    if by == "note" and not find_column(note_table.columns, by):
        key, note_keys = "note_id", clean_ids(table.notes["note_id"])
    else:
        key = _find_note_column(note_table, id_names)
        note_keys = clean_ids(note_table[key])
    times = _parse_note_times(
        note_table, time_names, options.date_order, required=bool(options.anchor or options.time_column)
    )
    for condition in note_conditions:
        _find_note_column(note_table, [parse_condition(condition).column])
    is_selected, warnings = compute_row_mask(note_table, note_conditions)
    notes = pd.DataFrame({"id": note_keys.where(is_selected, ""), "time": times.values, "date_only": times.date_only})
    notes["failed"] = table.notes["error"] != ""

    window = anchors = None
    if cohort is None:
        unit_table = pd.DataFrame({key: notes["id"][notes["id"] != ""].drop_duplicates()}).reset_index(drop=True)
        keys = unit_table[key]
        counts["rows_differing_by_zeros"] = int(keys.str.lstrip("0").duplicated(keep=False).sum())
    else:
        unit_table, source = cohort.reset_index(drop=True), cohort.attrs["source"]
        keys = clean_ids(unit_table[require_column(cohort.columns, key, *id_names, source=source, option="--by")])
        counts["rows_without_id"] = int((keys == "").sum())
        check_leading_zeros(notes["id"].unique(), keys.unique(), f"the notes and {source}, column {key}")
        if not notes["id"][notes["id"] != ""].isin(keys).any():
            raise NotesiftError(f"No {key} of {source} has a note. Check that both files write the ids alike.")
        if options.anchor:
            anchors, window = _build_window(unit_table, options.anchor, times, options, counts)

    index = NoteIndex(keys, notes, window)
    note_ids = table.notes["note_id"][is_selected]
    note_counts = {
        "rows": len(keys),
        "rows_without_notes": (index.included.count_positions(index.labelled) == 0).sum(),
        "notes": len(notes),
        "notes_used": index.count_distinct(index.included, index.labelled),
        "notes_filtered": (~is_selected).sum(),
        "notes_failed": notes["failed"][is_selected].sum(),
        "notes_without_id": (note_keys == "")[is_selected].sum(),
        "notes_outside_cohort": ((notes["id"] != "") & ~notes["id"].isin(keys)).sum(),
        "notes_without_date": notes["time"][is_selected].isna().sum(),
        "notes_without_time": notes["date_only"][is_selected].sum(),
        "notes_repeated": note_ids[note_ids != ""].duplicated().sum(),
    } | ({"notes_at_edge": index.count_distinct(index.edges)} if window else {})
    counts = {name: int(count) for name, count in note_counts.items()} | counts
    levels = {"note": ("note_id",), **LEVELS}
    name = "window" if window else next((level for level in levels if find_column([key], *levels[level])), key)
    return Units(name, key, unit_table, keys, anchors, index, table, notes, note_table, counts, remarks + warnings[1:])


def _build_window(
    cohort: pd.DataFrame, anchor: str, note_times: Times, options: UnitOptions, counts: dict[str, int]
) -> tuple[pd.Series, Window]:
    """Return each row's anchor time and window, and add the rows with unusable times to `counts`."""
    source = cohort.attrs["source"]

    def parse_column(name: str) -> Times:
        cells = cohort[require_column(cohort.columns, name, source=source)]
        times = parse_times(cells, source=source, order=options.date_order)
        has_clock_times = (times.values.notna() & ~times.date_only).any() and not note_times.date_only.all()
        if times.zoned != note_times.zoned and has_clock_times:
            raise NotesiftError(f"Only one of {source} and the notes has time zones. Give both or neither a zone.")
        return times

    anchors = parse_column(anchor)
    starts = anchors.values - _parse_duration(options.before, "--before")
    ends = anchors.values + _parse_duration(options.within, "--within")
    counts["rows_without_anchor"] = int(anchors.values.isna().sum())
    counts["anchors_without_time"] = int(anchors.date_only.sum())
    if options.until:
        until = parse_column(options.until)
        limits = until.values.mask(until.date_only, until.values + pd.Timedelta(days=1, microseconds=-1))
        ends = ends.mask(limits < ends, limits) if options.within else limits
        counts["rows_without_end"] = int(limits.isna().sum())
        counts["rows_ending_before_start"] = int((ends < starts).sum())
    return anchors.values, Window(starts.where(ends >= starts), ends, options.edge_days)


def _parse_duration(value: str | timedelta | None, option: str) -> pd.Timedelta:
    if (duration := value) is None:
        return pd.Timedelta(0)
    if isinstance(duration, str):
        match = re.fullmatch(
            r"(\d{1,5}(?:\.\d+)?) ?(min(?:utes?)?|h(?:rs?|ours?)?|d(?:ays?)?|w(?:eeks?)?)", duration.lower()
        )
        duration = timedelta(**{_DURATION_UNITS[match[2][0]]: float(match[1])}) if match else timedelta()
    if not timedelta() < duration < timedelta(days=73_000):
        raise NotesiftError(
            f"{option} must be a positive duration with its unit, such as 90min, 48h, 30d or 2w; got {value!r}."
        )
    return pd.Timedelta(duration)


def _look_up_note_columns(
    labels: Table, note_ids: pd.Series, notes: Table, options: NoteOptions, names: list[str]
) -> tuple[pd.DataFrame, bool]:
    """The columns `names` of `notes` in the order of `note_ids`, and whether the record's digest verified them."""
    record = read_record(labels)
    with open_note_rows(notes, record, options, names) as rows:
        keep = tuple(name for name in names if rows.find_column_index(name) is not None)
        run_notes = RunNotes(rows, record, replace(options, keep=keep), set(clean_ids(note_ids)))
        table, row_indices = join_notes(run_notes, note_ids)
    return table.take(row_indices).reset_index(drop=True), run_notes.is_verifiable


def _find_note_column(note_table: pd.DataFrame, names: Sequence[str]) -> str:
    source, columns = note_table.attrs["source"], note_table.attrs["columns"]
    if (column := find_column(columns, *names, source=source)) is None:
        advice = _KEEP_COLUMN_HINT if "error" in columns else "Name the column with --by or --time-column."
        raise NotesiftError(f"{source} has no {names[0].upper()} column. {describe_columns(columns)} {advice}")
    return column


def _parse_note_times(
    note_table: pd.DataFrame, names: Sequence[str], order: DateOrder | None, *, required: bool
) -> Times:
    """Each note's time; or its date, where it has no time."""
    source = note_table.attrs["source"]
    time_column, date_column = (
        find_column(note_table.columns, *group, source=source) for group in (names, DATE_COLUMNS)
    )
    if required and not time_column and not (date_column and names == TIME_COLUMNS):
        _find_note_column(note_table, names)
    empty_column = pd.Series("", note_table.index, dtype=str)
    times, dates = (
        parse_times(note_table[column] if column else empty_column, source=source, order=order)
        for column in (time_column, date_column)
    )
    date_only = times.date_only.where(times.values.notna(), dates.date_only)
    return Times(times.values.fillna(dates.values), date_only, times.zoned or dates.zoned)
