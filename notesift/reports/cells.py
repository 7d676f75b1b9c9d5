"""Format table values for HTML pages and the terminal."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

from notesift.reports.wording import format_heading

type Table = Any
"""A pandas DataFrame (its index is not shown), or a list of dicts with the same keys."""

MISSING = "-"
_NUMERIC_CELL = re.compile(r"[<>]?[-+]?[\d,.]+%?( \(.*\))?|-|")
_P_VALUE_COLUMN = re.compile(r"[pq]|p_(value|adjusted)|\w+_p")
_MIN_MAGNITUDE = 1e-6


class FormattedTable(NamedTuple):
    headers: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    """For each column, whether to align it on the right."""
    hidden: int
    """The number of rows past the limit."""


def format_value(value: object) -> str:
    """Whole numbers with separators, others to three significant digits or more, and a dash for what is missing."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        number = float(value)
        if math.isnan(number):
            return MISSING
        if abs(number) >= 1000 or number.is_integer():
            return f"{number:z,.0f}"
        if abs(number) < _MIN_MAGNITUDE:
            return f"{'<' if number > 0 else '>-'}{_MIN_MAGNITUDE:f}"
        return f"{Decimal(f'{number:.{3 + (abs(number) >= 100)}g}'):f}"
    return MISSING if value is None or str(value) in ("<NA>", "NaT") else str(value)


def format_p_value(p_value: float, prefix: str = "") -> str:
    """Examples: `0.42`, `0.070`, `<0.001`; and with `prefix="p"`, `p = 0.42` and `p < 0.001`."""
    if math.isnan(p_value):
        return MISSING
    relation, digits = ("<", "0.001") if p_value < 0.001 else ("=", f"{p_value:.{3 if p_value < 0.1 else 2}f}")
    return f"{prefix} {relation} {digits}" if prefix else relation.strip("=") + digits


def format_percent(value: float, low: float = math.nan, high: float = math.nan, sign: str = "") -> str:
    """A fraction as a percentage, with any interval: `91.2 (85.0-95.1)`. Differences take `sign="+"`."""
    if math.isnan(value):
        return MISSING
    middle, start, end = (f"{100 * number:{sign}z.1f}" for number in (value, low, high))
    return middle if math.isnan(low) else f"{middle} ({start}{' to ' if sign else '-'}{end})"


def format_table(
    table: Table,
    formats: Mapping[str, str] | None = None,
    limit: int | None = None,
    headings: Mapping[str, str] | None = None,
) -> FormattedTable:
    """`formats` maps a column to a format spec, such as `.1%`, and `headings` to its heading.

    Columns named `p`, `q`, `p_value`, `p_adjusted` or `*_p` are formatted as p-values.
    """
    records: Sequence[Mapping[str, object]]
    if hasattr(table, "iloc"):
        names, records = list(table.columns), table.iloc[:limit].to_dict("records")
    else:
        names, records = list(table[0]) if table else [], table[:limit]
    specs = formats or {}
    rows = [[_format_cell(record[name], str(name), specs.get(name)) for name in names] for record in records]
    numeric = [
        name not in ("label", "code") and all(_NUMERIC_CELL.fullmatch(row[column]) for row in rows)
        for column, name in enumerate(names)
    ]
    for column, name in enumerate(names):
        numeric[column] |= bool(records) and all(isinstance(record[name], Real) for record in records)
    headers = [format_heading(str(name), headings) for name in names]
    return FormattedTable(headers, rows, numeric, len(table) - len(rows))


def _format_cell(value: object, column: str, spec: str | None) -> str:
    if isinstance(value, float) and _P_VALUE_COLUMN.fullmatch(column):
        return format_p_value(value)
    formatted = format_value(value)
    return format(value, spec) if spec and formatted != MISSING and isinstance(value, Real) else formatted
