"""Locate the header row below any title and empty rows."""

from collections.abc import Sequence
from statistics import median_high

from notesift.corpora.columns import normalize_column_name

MAX_HEADER_SEARCH_ROWS = 30
_MAX_NAME_LENGTH = 200


def get_filled_width(row: Sequence[str]) -> int:
    """Return the number of cells up to and including the last non-empty one."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)


def describe_overflow(row: Sequence[str], column_count: int) -> str:
    """The error message for a row with a value after the header's last named column."""
    return (
        f"column {get_filled_width(row)} has a value, but the header ends at column {column_count}. "
        "Name that column in the header, or move the value to the cell that it belongs to."
    )


def count_expected(row: Sequence[str], expect: frozenset[str]) -> int:
    return len(expect & {normalize_column_name(cell) for cell in row if len(cell) < _MAX_NAME_LENGTH})


def find_header(rows: Sequence[Sequence[str]], expect: frozenset[str]) -> int | None:
    """The header's index among a table's first rows; None if they are all empty.

    It is the row that names the most expected columns, or else the first row of full width. A row that names just one
    must be wider than all above it, or a cell that happens to read "text" would turn the rows before it into a title.
    """
    widths = [get_filled_width(row) for row in rows]
    if not any(widths):
        return None
    candidates = [
        (count, widths[index], -index)
        for index, row in enumerate(rows)
        if (count := count_expected(row, expect)) > 1 or (count and widths[index] > max(widths[:index], default=0))
    ]
    if candidates:
        return -max(candidates)[-1]
    median_width = median_high(width for width in widths if width)
    return next(index for index, width in enumerate(widths) if width >= median_width)
