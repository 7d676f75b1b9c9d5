"""Parse columns of ids and times in the formats that databases, R, pandas and Excel write."""

import warnings
from collections.abc import Iterable
from typing import Literal, NamedTuple

import pandas as pd

from notesift.corpora.cells import NO_VALUE, WHOLE_DECIMAL
from notesift.errors import NotesiftError

DateOrder = Literal["mdy", "dmy"]

_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp]\.?[Mm]\.?)?"
_TIME = rf"(?:[ T,]+{_CLOCK})?"
_YEAR_FIRST = rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{8}}){_TIME}"
_YEAR_LAST = rf"^(\d\d?)[-/.](\d\d?)[-/.](\d{{4}})({_TIME})$"
_MONTH_NAME = rf"(?:\d\d?[ -]?[A-Za-z]{{3,9}}|[A-Za-z]{{3,9}}\.? \d\d?),?[ -]?\d{{4}}{_TIME}"
_ZONE_NAME = r"(?:Z|UTC|GMT|z|utc|gmt)"
_OFFSET = r"(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?"
_ZONED_TIME = rf"^(?P<local>.*?[ T,]{_CLOCK}) ?(?:{_ZONE_NAME}|(?:{_ZONE_NAME} ?)?{_OFFSET})$"
_EXCEL_SERIAL = r"(?:[1-9]|10)\d{4}(?:[.,]\d+)?"
_MIN_LATEST_EXCEL_SERIAL = 30_000  # 1982 in Excel; SAS, Stata and R count from 1960 or 1970, and reach it after 2041


class Times(NamedTuple):
    values: pd.Series
    """NaT where the cell is empty. A time with a zone is in UTC."""
    date_only: pd.Series
    """True where no time of day is given. Exactly midnight gives none: databases store a date that way."""
    zoned: bool


def normalize_missing(cells: pd.Series) -> pd.Series:
    """Strip `cells`, and replace every missing-value marker, such as NA or NULL, with ""."""
    cells = cells.str.strip()
    return cells.mask(cells.str.lower().isin(NO_VALUE), "")


def clean_ids(cells: pd.Series) -> pd.Series:
    """Apply `normalize_id` to a column. Raise if a spreadsheet rounded an id to scientific notation."""
    cells = normalize_missing(cells)
    if (is_rounded := cells.str.fullmatch(r"\d[.,]\d+E\+\d+")).any():
        raise NotesiftError(
            f"A spreadsheet has rounded the ids in {cells.name}, as to {cells[is_rounded].iloc[0]}. Export them as "
            "text."
        )
    return cells.str.replace(WHOLE_DECIMAL, r"\1", regex=True)


def check_leading_zeros(ids: Iterable[str], known_ids: Iterable[str], sources: str) -> None:
    """Raise `NotesiftError` if one of `ids` is absent from `known_ids` only because of leading zeros."""
    known = set(known_ids) - {""}
    unpadded = {known_id.lstrip("0") for known_id in known}
    if mismatch_count := sum(unmatched.lstrip("0") in unpadded for unmatched in set(ids) - known - {""}):
        raise NotesiftError(
            f"Ids that differ only by leading zeros between {sources}: {mismatch_count:,}. "
            "A spreadsheet or a numeric column drops them. Export the ids as text, so that both have the same format."
        )


def parse_times(cells: pd.Series, *, source: object = "The table", order: DateOrder | None = None) -> Times:
    """Parse dates and times. The day/month order of 01/02/2024 is `order`, or is inferred from the other dates."""
    location = f"{source}, column {cells.name}"
    cells = normalize_missing(cells).reset_index(drop=True)
    index, non_empty = cells.index, cells[cells != ""]
    local_text, offsets = _split_offsets(_convert_excel_serials(non_empty))
    text, zoned = _convert_to_year_first(local_text, location, order), offsets.notna()
    text = text.where(text.str.fullmatch(_YEAR_FIRST) | text.str.fullmatch(_MONTH_NAME))
    values = _parse_datetimes(text, "ISO8601")
    if (
        needs_mixed_format := values.isna() & text.notna() & text.str.contains(r"[A-Za-z]\.?[A-Za-z]")
    ).any():  # month names, AM and PM
        values[needs_mixed_format] = _parse_datetimes(text[needs_mixed_format], "mixed")
    if values.isna().any():
        row = values.isna().idxmax()
        formatted_value = f" ({non_empty[row]})" if len(non_empty[row]) < 30 and non_empty[row][0].isdigit() else ""
        raise NotesiftError(
            f"{location}: row {row + 1}{formatted_value} is not a date. Write dates as 2130-01-15 14:30, and a time "
            "zone as +02:00."
        )
    if zoned.any() and (text.str.contains(":") & ~zoned).any():
        raise NotesiftError(f"{location}: some times have a time zone and some have none. Give all or none a zone.")
    date_only = values == values.dt.normalize()
    values -= offsets.fillna(0).astype("int64").to_numpy().astype("timedelta64[m]")
    return Times(values.reindex(index), date_only.reindex(index, fill_value=False).astype(bool), bool(zoned.any()))


def _convert_excel_serials(text: pd.Series) -> pd.Series:
    """Replace Excel's day numbers, such as 45123.5, with ISO 8601 text, unless they could be another program's."""
    days = text[text.str.fullmatch(_EXCEL_SERIAL)].str.replace(",", ".").astype(float)
    if days.empty or days.max() < _MIN_LATEST_EXCEL_SERIAL:
        return text
    times = pd.Timestamp("1899-12-30") + pd.to_timedelta((days * 86_400).round().astype("int64"), unit="s")
    return text.mask(text.index.isin(days.index), times.dt.strftime("%Y-%m-%d %H:%M:%S").str.removesuffix(" 00:00:00"))


def _split_offsets(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The text without its time zone, and the UTC offset in minutes (NaN with no zone).

    dateutil would invert the sign of `GMT+2`, as POSIX does.
    """
    parts = text[text.str.contains(r":.*[-+ZzCcTt]")].str.extract(_ZONED_TIME).dropna(subset="local")
    minutes = parts["hours"].astype(float).fillna(0) * 60 + parts["minutes"].astype(float).fillna(0)
    offsets = minutes.mask(parts["sign"] == "-", -minutes).reindex(text.index)
    return text.mask(offsets.notna(), parts["local"]), offsets


def _parse_datetimes(text: pd.Series, date_format: str) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):
        return pd.to_datetime(text, format=date_format, errors="coerce", utc=True).dt.tz_localize(None).dt.as_unit("us")


def _convert_to_year_first(text: pd.Series, location: str, order: DateOrder | None) -> pd.Series:
    year_last = text[text.str.match(r"\d\d?[-/.]\d\d?[-/.]\d{4}")]
    parts = year_last.str.extract(_YEAR_LAST).dropna()
    if parts.empty:
        return text
    first, second = parts[0].astype(int), parts[1].astype(int)
    if order is None:
        if max(first.max(), second.max()) <= 12 and (first != second).any():
            raise NotesiftError(
                f"{location}: {text[(first != second).idxmax()]} could have the day or the month first. "
                "Specify the order with --date-order dmy or mdy."
            )
        order = "dmy" if first.max() > 12 else "mdy"
    month, day = (parts[0], parts[1]) if order == "mdy" else (parts[1], parts[0])
    text = text.copy()
    text[parts.index] = parts[2] + "-" + month + "-" + day + parts[3]
    return text
