"""Order a note's code statuses by their dates and states, as in a table of orders that lists the newest first."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from notesift.nlp.segmentation import SpanContext

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b\.?"
_DATE = re.compile(
    rf"""(?<![\w/.])(?:
      (?P<iso_year>\d{{4}}) [-/] (?P<iso_month>\d\d?) [-/] (?P<iso_day>\d\d?)
    | (?P<first>\d\d?) [-/.] (?P<second>\d\d?) (?:[-/.] (?P<numeric_year>\d{{4}}|\d\d) | (?<=/\d) | (?<=/\d\d))
    | (?:(?P<day_before>\d\d?)(?:st|nd|rd|th)?[ -])? (?P<month_name>{_MONTH})
      (?:\ (?P<day_after>\d\d?)(?:st|nd|rd|th)?\b)?
      (?:,?[ -](?P<named_year>\d{{4}}) | (?(day_before)|(?(day_after)|(?!))))
    | (?:(?P<month_only>\d\d?)/)? (?P<year>19[89]\d|20[0-4]\d)
    ) (?![\d/]) (?:[ T,]+(?:at\ )?(?P<hour>[01]?\d|2[0-3]):?(?P<minute>[0-5]\d)\b\ ?(?P<half_day>[ap]m)?)?""",
    re.VERBOSE | re.IGNORECASE,
)
_DATE_PREFIX = re.compile(r"(?:^|\b(?:on|of|since|ordered|code|dn[ri]|cmo))\W*$", re.IGNORECASE)
_ACTIVE_BEFORE = re.compile(
    r"\b(?:active|current|present|latest|most recent|today(?=:))(?: (?:code|resuscitation|status|order))*\W*$",
    re.IGNORECASE,
)
_ACTIVE_AFTER = re.compile(r"(?:[\W\d]|order|status)*(?:active|current|in effect)\b(?! [a-z])", re.IGNORECASE)


class Timestamp(NamedTuple):
    year: int
    month: int = 0
    day: int = 0
    minute: int = 0


_ACTIVE = Timestamp(10_000)


def find_timestamps(contexts: Sequence[SpanContext]) -> dict[int, Timestamp]:
    """Map the index of each status of one note that has a date, or is marked active, to its timestamp."""
    dates = [date for _, group in groupby(contexts, _get_line_bounds) for date in _assign_dates(list(group))]
    is_day_first = any(date and int(date["first"] or 0) > len(_MONTHS) for date in dates)
    timestamps = {index: _parse_date(date, is_day_first) for index, date in enumerate(dates) if date}
    if any(timestamp.year for timestamp in timestamps.values()):
        timestamps = {index: timestamp for index, timestamp in timestamps.items() if timestamp.year}
    elif timestamps:
        # Dates without a year are less than half a year apart, so January follows December.
        last_month = max(timestamp.month for timestamp in timestamps.values())
        timestamps = {
            index: timestamp._replace(year=int(last_month - timestamp.month > 6))
            for index, timestamp in timestamps.items()
        }
    return timestamps | {index: _ACTIVE for index, context in enumerate(contexts) if _is_active(context)}


def sort_by_timestamp(indices: Sequence[int], timestamps: Mapping[int, Timestamp]) -> list[int]:
    """Sort the `indices` that have a timestamp among their own positions. The others do not move."""
    dated = iter(sorted(filter(timestamps.__contains__, indices), key=timestamps.__getitem__))
    return [next(dated) if index in timestamps else index for index in indices]


def _get_line_bounds(context: SpanContext) -> tuple[int, int]:
    """The offsets of the part of the sentence that is on the same line as `context`."""
    text, start, end = context.note_text, context.passage_start, context.passage_end
    line_end = text.find("\n", context.end, end)
    return max(start, text.rfind("\n", start, context.start) + 1), end if line_end < 0 else line_end


def _assign_dates(contexts: list[SpanContext]) -> Sequence[re.Match[str] | None]:
    """Pair the statuses of one line with its dates in order. If the counts differ, all take the first date."""
    text, (start, end) = contexts[0].note_text, _get_line_bounds(contexts[0])
    dates = [
        date
        for date in _DATE.finditer(text, start, end)
        # Elsewhere, two numbers such as 8/10 can be a score or a dose.
        if not date["first"] or date["numeric_year"] or _DATE_PREFIX.search(text[start : date.start()])
    ]
    return dates if len(dates) == len(contexts) else [dates[0] if dates else None] * len(contexts)


def _is_active(context: SpanContext) -> bool:
    text, (start, end) = context.note_text, _get_line_bounds(context)
    return bool(_ACTIVE_BEFORE.search(text, start, context.start) or _ACTIVE_AFTER.match(text, context.end, end))


def _parse_date(date: re.Match[str], is_day_first: bool) -> Timestamp:
    year = int(date["iso_year"] or date["numeric_year"] or date["named_year"] or date["year"] or 0)
    if len(date["numeric_year"] or "") == 2:
        year += 1900 if year >= 69 else 2000  # The POSIX pivot for two-digit years.
    numeric_month, numeric_day = date.group("second", "first") if is_day_first else date.group("first", "second")
    if date["month_name"]:
        month = _MONTHS.index(date["month_name"][:3].casefold()) + 1
    else:
        month = int(date["iso_month"] or numeric_month or date["month_only"] or 0)
    day = int(date["iso_day"] or numeric_day or date["day_before"] or date["day_after"] or 0)
    hour = int(date["hour"] or 0)
    if date["half_day"]:
        hour = hour % 12 + 12 * (date["half_day"].lower() == "pm")
    return Timestamp(year, month, day, 60 * hour + int(date["minute"] or 0))
