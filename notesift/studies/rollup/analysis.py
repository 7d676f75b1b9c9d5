"""Labels of notes, rolled up to admissions, patients or the rows of a cohort.

The notes are sorted by id, time precision and time, so a unit's notes are one index range per precision. Each statistic
is a binary search in those ranges: time and memory do not depend on how many windows contain a note.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from notesift.corpora.labels import LabelTable
from notesift.nlp.arrays import expand_ranges

EdgeDays = Literal["exclude", "include"]
CONFLICT = "conflict"

type IntArray = NDArray[np.int64]

# Times are microseconds since the epoch. Both bounds leave room for adding a day without overflow.
_DAY = 86_400_000_000
_MIN_TIME, _MAX_TIME = -(2**62), 2**62
_TIMED, _DATE_ONLY, _UNDATED = _PRECISIONS = range(3)


@dataclass(frozen=True, slots=True)
class Window:
    starts: pd.Series
    """For each unit. NaT leaves it without notes."""
    ends: pd.Series
    edge_days: EdgeDays = "exclude"
    """How to treat a note with a date but no time, whose day is only partly inside."""


class Ranges(NamedTuple):
    """Half-open ranges of sorted note positions. Both arrays have the shape (range count, unit count)."""

    start: IntArray
    stop: IntArray

    def count_positions(self, positions: IntArray) -> IntArray:
        """Per unit, how many of the ascending `positions` are in its ranges."""
        counts: IntArray = (positions.searchsorted(self.stop) - positions.searchsorted(self.start)).sum(axis=0)
        return counts


class NoteIndex:
    """The notes of each unit. `notes` has `id`, `time`, `date_only` and `failed`. An empty id matches nothing."""

    def __init__(self, unit_ids: pd.Series, notes: pd.DataFrame, window: Window | None) -> None:
        self.window, self.unit_count = window, len(unit_ids)
        id_codes, ids = pd.factorize(notes["id"])
        self._unit_codes = np.where(unit_ids == "", -1, ids.get_indexer(pd.Index(unit_ids)))
        times = _to_microseconds(notes["time"])
        precisions = np.where(notes["time"].isna(), _UNDATED, np.where(notes["date_only"], _DATE_ONLY, _TIMED))
        self._distinct_times = np.unique(times)
        keys = self._encode_keys(id_codes, precisions, self._distinct_times.searchsorted(times))
        order = keys.argsort(kind="stable")
        self._keys, self._rows, self._positions = keys[order], order, order.argsort()
        self._times = np.append(times[order], _MAX_TIME)  # the sentinel keeps the end position indexable
        self.failed = self.get_positions(np.flatnonzero(notes["failed"]))
        self.labelled = self.get_positions(np.flatnonzero(~notes["failed"]))

        if window is None:
            self.overlapping = self.included = self._find_ranges([(_MIN_TIME, _MAX_TIME)] * len(_PRECISIONS))
            self.edges = Ranges(self.included.start, self.included.start)
            return
        self._unit_codes[window.starts.isna().to_numpy()] = -1
        start, end = _to_microseconds(window.starts), _to_microseconds(window.ends)
        # A day that begins at the window's last instant is outside it.
        self.overlapping = self._find_ranges([(start, end), (start - _DAY + 1, end - 1)])
        contained = self._find_ranges([(start, end), (start, end - _DAY + 1)])
        self.included = self.overlapping if window.edge_days == "include" else contained
        first, last = self.overlapping.start[_DATE_ONLY], self.overlapping.stop[_DATE_ONLY]
        self.edges = Ranges(
            np.stack([first, contained.stop[_DATE_ONLY].clip(first, last)]),
            np.stack([contained.start[_DATE_ONLY].clip(first, last), last]),
        )

    def get_positions(self, rows: IntArray) -> IntArray:
        """The ascending sorted positions of the notes at the row indices `rows`."""
        return np.sort(self._positions[rows])

    def find_pairs(self, positions: IntArray, units: IntArray) -> tuple[IntArray, IntArray]:
        """The (unit, note row) pairs of `units` among `positions`, sorted by unit and time, with undated notes last."""
        start, stop = (positions.searchsorted(bound[:, units]) for bound in self.included)
        pair_units = np.repeat(np.tile(units, len(start)), (stop - start).ravel())
        pair_positions = positions[expand_ranges(start.ravel(), stop.ravel())]
        times = self._times[pair_positions]
        order = np.lexsort((times, times == _MIN_TIME, pair_units))
        return pair_units[order], self._rows[pair_positions[order]]

    def count_distinct(self, ranges: Ranges, positions: IntArray | None = None) -> int:
        """How many notes, of all or of `positions`, are in the ranges of at least one unit."""
        start_counts, stop_counts = (np.bincount(bound.ravel(), minlength=len(self._times)) for bound in ranges)
        depths = (start_counts - stop_counts).cumsum()
        return int(np.count_nonzero(depths if positions is None else depths[positions]))

    def format_first_times(self, positions: IntArray) -> pd.Series:
        """Per unit, the earliest time among `positions`, as text: a date alone where the note has no time of day."""
        start, stop = (bound[:_UNDATED] for bound in self.included)
        first = np.append(positions, len(self._keys))[positions.searchsorted(start)]
        timed, dated = np.where(first < stop, self._times[first], _MAX_TIME)
        # Noon has the right date even where a time zone has moved midnight.
        values = pd.Series(np.where(dated < timed, dated + _DAY // 2, timed))[np.minimum(timed, dated) < _MAX_TIME]
        text = values.astype("datetime64[us]").dt.strftime("%Y-%m-%d %H:%M:%S").astype("string")
        return text.mask((dated < timed)[values.index], text.str[:10]).reindex(range(self.unit_count))

    def find_latest_statuses(self, statuses: pd.Series) -> pd.Series:
        """Per unit, the last non-empty status, or `CONFLICT` if the notes that could be the last disagree."""
        positions = self.get_positions(np.flatnonzero(statuses != ""))
        last = np.append(-1, positions)[positions.searchsorted(self.included.stop)]
        latest = np.where(last >= self.included.start, self._times[last], _MIN_TIME).max(axis=0)
        bounds = [(latest, _MAX_TIME), (latest - _DAY + 1, _MAX_TIME), (_MIN_TIME, _MAX_TIME)]
        start, stop = self.overlapping
        candidates = Ranges(self._find_ranges(bounds[: len(start)]).start.clip(start, stop), stop)
        result = pd.Series(pd.NA, range(self.unit_count), dtype="string")
        for status in set(statuses.unique()) - {""}:
            is_candidate = candidates.count_positions(self.get_positions(np.flatnonzero(statuses == status))) > 0
            result = result.mask(is_candidate & result.notna(), CONFLICT).mask(is_candidate & result.isna(), status)
        return result.where(self.included.count_positions(positions) > 0)

    def _find_ranges(self, bounds: Sequence[tuple[Any, Any]]) -> Ranges:
        """Per unit, the notes whose time is in the closed interval `bounds[precision]`."""

        def find_position(precision: int, time: Any, side: Literal["left", "right"]) -> IntArray:
            ranks = self._distinct_times.searchsorted(time, side)
            return self._keys.searchsorted(self._encode_keys(self._unit_codes, precision, ranks))

        start = np.stack([find_position(precision, lower, "left") for precision, (lower, _) in enumerate(bounds)])
        stop = np.stack([find_position(precision, upper, "right") for precision, (_, upper) in enumerate(bounds)])
        return Ranges(start, np.maximum(start, stop))

    def _encode_keys(self, id_codes: Any, precisions: Any, time_ranks: Any) -> IntArray:
        keys: IntArray = (id_codes * len(_PRECISIONS) + precisions) * (len(self._distinct_times) + 1) + time_ranks
        return keys


def _to_microseconds(times: pd.Series) -> IntArray:
    return np.asarray(np.where(times.isna(), _MIN_TIME, times.to_numpy("datetime64[us]").view(np.int64)))


def aggregate_labels(index: NoteIndex, labels: LabelTable, selected_labels: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """For each unit: its note counts, then any, count and first time per label, and the code status."""

    def count_notes(ranges: Ranges, positions: IntArray) -> pd.Series:
        return pd.Series(ranges.count_positions(positions), dtype="Int64")

    included, overlapping = index.included, index.overlapping
    columns = {"notes": count_notes(included, index.labelled), "notes_failed": count_notes(included, index.failed)}
    if index.window:
        columns["notes_at_edge"] = count_notes(index.edges, index.labelled) + count_notes(index.edges, index.failed)
    has_notes, all_labelled = columns["notes"] > 0, overlapping.count_positions(index.failed) == 0
    groups, rows = (
        labels.positives.groupby(["model", "label"], observed=True).indices,
        labels.positives["row"].to_numpy(),
    )
    for model, label in selected_labels:
        positions = index.get_positions(rows[groups.get((model, label), [])])
        count = count_notes(included, positions)
        is_positive = count > 0
        # Zero is unknown if an excluded edge-day note has the label, or if a failed note might have it.
        count = count.where(has_notes & (is_positive | (overlapping.count_positions(positions) == 0)))
        columns[f"{model}_{label}_any"] = count.clip(upper=1).where(is_positive | all_labelled)
        columns[f"{model}_{label}_count"] = count
        columns[f"{model}_{label}_first"] = index.format_first_times(positions)
    for model in labels.labels:
        if (name := f"{model}_code_status") in labels.notes:
            columns[name] = index.find_latest_statuses(labels.notes[name])
    return pd.DataFrame(columns)
