"""Excel workbooks."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from notesift.corpora.cells import format_cell
from notesift.corpora.formats.header import (
    MAX_HEADER_SEARCH_ROWS,
    count_expected,
    describe_overflow,
    find_header,
    get_filled_width,
)
from notesift.corpora.formats.source import Records, Source
from notesift.errors import NotesiftError

_PADDED_NUMBER = re.compile(r"0+(?:\.(0+))?")


def read_xlsx(source: Source) -> Records:
    source.unit = "row"
    try:
        with closing(_open_workbook(source, data_only=False)) as workbook:
            sheet, skipped_count = _choose_sheet(source, workbook)
            rows = islice(enumerate(_iter_rows(source, sheet), 1), skipped_count, None)
            row_number, header = next(rows)
            yield row_number, [name.strip() for name in header]
            column_count = get_filled_width(header)
            for row_number, row in rows:
                if get_filled_width(row) > column_count:
                    raise source.build_error(row_number, describe_overflow(row, column_count))
                if get_filled_width(row):
                    yield row_number, (row + [""] * len(header))[: len(header)]
    except zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, ValueError:
        raise NotesiftError(
            f"{source} is corrupt, is password-protected, or is not an xlsx workbook. Save it again."
        ) from None


def _open_workbook(source: Source, *, data_only: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
        workbook = openpyxl.load_workbook(source.path, read_only=True, data_only=data_only)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some programs declare too small a range, and the rows beyond it would be lost
    return workbook


def _choose_sheet(source: Source, workbook: Any) -> tuple[Any, int]:
    """The one sheet that holds the table, and the number of rows above its header."""
    tables = []
    for sheet in workbook.worksheets:
        sample_rows = list(islice(_iter_rows(source, sheet), MAX_HEADER_SEARCH_ROWS))
        if sheet.sheet_state == "visible" and (index := find_header(sample_rows, source.expect)) is not None:
            tables.append((sheet, index, count_expected(sample_rows[index], source.expect)))
    tables = [table for table in tables if table[2]] or tables
    if not tables:
        raise NotesiftError(f"{source} is empty.")
    if len(tables) > 1:
        names = ", ".join(sheet.title for sheet, _, _ in tables)
        raise NotesiftError(f"{source} has several sheets of data: {names}. Save the one to read as a file of its own.")
    return tables[0][:2]


def _iter_rows(source: Source, sheet: Any) -> Iterator[list[str]]:
    """Yield rows of text. A formula yields its cached value; one without is text that starts with "=", as pandas saves
    it.
    """
    cached_rows = _iter_cached_values(source, sheet.title)
    for row_number, row in enumerate(sheet.iter_rows()):
        if any(cell.data_type == "f" for cell in row):
            cached_cells = next(cells for cached_row_number, cells in cached_rows if cached_row_number == row_number)
            row = [
                cell if result.value is None and result.data_type == "n" else result
                for cell, result in zip(row, cached_cells, strict=True)
            ]
        yield [_format_displayed_value(cell) for cell in row]


def _iter_cached_values(source: Source, title: str) -> Iterator[tuple[int, Any]]:
    with closing(_open_workbook(source, data_only=True)) as workbook:
        yield from enumerate(workbook[title].iter_rows())


def _format_displayed_value(cell: Any) -> str:
    """A cell's value, with the zeros that its format shows, and no time of day where it shows a date alone."""
    value = cell.value
    if isinstance(value, str):
        return str(unescape(value))
    if isinstance(value, datetime) and value.time() == time() and "h" not in cell.number_format.lower():
        return str(value.date())
    if type(value) in (int, float) and (padded := _PADDED_NUMBER.fullmatch(cell.number_format)):
        formatted = f"{value:0{len(padded[0])}.{len(padded[1] or '')}f}"
        if float(formatted) == value:
            return formatted
    return format_cell(value)
