"""CSV and TSV, with any of the usual separators."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice

from notesift.corpora.formats.header import (
    MAX_HEADER_SEARCH_ROWS,
    count_expected,
    describe_overflow,
    find_header,
    get_filled_width,
)
from notesift.corpora.formats.source import Records, Source

MAX_CELL_CHARACTERS = 30_000_000
"""Far above the note length limit. It prevents an unclosed quote from loading a whole file into memory."""

_SEPARATORS = ",\t;|"
_SAMPLE_LINE_COUNT = 200
_NONEMPTY_LINE = re.compile(r"[^\r\n]+")
_IDENTIFIER = re.compile(r"\s*[^\s\d]*\d\S*\s*")
_THOUSANDS_SEPARATOR = re.compile(r",(?<=\d,)(?=\d{3}\b(?!,))")


def read_delimited(source: Source, lines: Iterator[str]) -> Records:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    sample_lines = list(islice(lines, _SAMPLE_LINE_COUNT))
    if sample_lines and "\0" in sample_lines[0][:4]:
        raise source.build_error(1, source.encoding_error_message)
    separator, skipped_count, has_leading_spaces = _detect_dialect(source, sample_lines)
    reader = csv.reader(
        chain(sample_lines[skipped_count:], lines),
        delimiter=separator,
        skipinitialspace=has_leading_spaces,
        strict=True,
    )
    line = skipped_count + 1
    try:
        header = next(reader, [])
        yield line, [name.strip() for name in header]
        width, named_width = len(header), get_filled_width(header)
        line = skipped_count + reader.line_num + 1
        has_exact_row, overlong_line = False, 0
        for row in reader:
            # Concatenated files repeat the header. In a single-column file, "" is an empty value.
            if (
                row
                and ((width == 1 and row == [""]) or row[0].strip() or get_filled_width(row))
                and (row != header or width == 1)
            ):
                # Unless every row has one, a trailing separator may be an empty last cell that text has displaced.
                has_exact_row |= len(row) == width
                if len(row) > width and get_filled_width(row) == named_width > 2:
                    overlong_line = line
                if has_exact_row and overlong_line:
                    raise source.build_error(
                        overlong_line,
                        f"this row has more cells than the header and other rows, which have {width}. Remove its "
                        f"trailing {separator!r}, or put text that holds {separator!r} in double quotes.",
                    )
                if len(row) != width:
                    if len(row) < named_width or get_filled_width(row) > width:
                        raise source.build_error(
                            line,
                            f"the header has {width} cells, but this row has {len(row)}. "
                            f"Text that holds {separator!r} or a line break must be in double quotes.",
                        )
                    row = (row + [""] * width)[:width]
                if width > named_width and get_filled_width(row) > named_width:
                    raise source.build_error(
                        line,
                        f"{describe_overflow(row, named_width)} Text that holds {separator!r} must be in double "
                        "quotes.",
                    )
                if (last_line := skipped_count + reader.line_num) > line and _has_merged_rows(
                    row, named_width, separator
                ):
                    raise source.build_error(
                        line,
                        f"a quote opens here and closes on line {last_line}, but each of these lines is also a "
                        "complete row. If they are rows, enclose each cell that has a quote in quotes, and write that "
                        'quote as "". If they are one cell, save the file as JSON Lines, Parquet or xlsx.',
                    )
                yield line, row
            line = skipped_count + reader.line_num + 1
    except csv.Error as error:
        raise source.build_error(line, _describe_csv_error(error, skipped_count + reader.line_num)) from None


def _has_merged_rows(row: list[str], column_count: int, separator: str) -> bool:
    """Whether a multi-line `row` also parses as one row per line, as when a writer does not escape quotes.

    Every line must have all the columns and, if the first line has identifiers outside the multi-line cell, one in
    the same column. Commas, semicolons and bars are common in prose, so only tabs suffice without an identifier.
    """
    multiline_cells = [index for index, cell in enumerate(row) if "\n" in cell or "\r" in cell]
    if column_count == 1 or len(multiline_cells) != 1:
        return False
    line_cells: list[list[str]] = []
    for match in _NONEMPTY_LINE.finditer(separator.join(row)):
        cells = (_THOUSANDS_SEPARATOR.sub("", match[0]) if line_cells else match[0]).split(separator)
        if len(cells) < column_count or (len(cells) > column_count and get_filled_width(cells) > column_count):
            return False
        line_cells.append(cells)
    if len(line_cells) < 2:
        return False
    id_indexes = [
        i for i in range(column_count) if i not in multiline_cells and _IDENTIFIER.fullmatch(line_cells[0][i])
    ]
    if not id_indexes:
        return separator == "\t"
    return all(any(_IDENTIFIER.fullmatch(cells[i]) for i in id_indexes) for cells in line_cells)


def _detect_dialect(source: Source, sample_lines: list[str]) -> tuple[str, int, bool]:
    """Return the best-fitting separator, the line count above the header, and whether separators precede a space."""
    candidates = []
    for separator in sorted(_SEPARATORS, key=lambda s: s != ("\t" if ".tsv" in source.path.name.lower() else ",")):
        reader = csv.reader(
            (line[: MAX_CELL_CHARACTERS // _SAMPLE_LINE_COUNT] for line in sample_lines), delimiter=separator
        )
        end_lines, rows = [0], []
        for row in islice(reader, MAX_HEADER_SEARCH_ROWS):
            rows.append(row)
            end_lines.append(reader.line_num)
        index = find_header(rows, source.expect) or 0
        header, *body = [row for row in rows[index:] if row] or [[]]
        consistent_fraction = (
            (1 + sum(len(row) == len(header) for row in body)) / (1 + len(body)) if len(header) > 1 else 0
        )
        has_leading_spaces = len(header) > 1 and all(
            cell.startswith(" ") for row in (header, *body[:1]) for cell in row[1:2]
        )
        candidates.append(
            (
                (count_expected(header, source.expect), consistent_fraction, -index),
                (separator, end_lines[index], has_leading_spaces),
            )
        )
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _describe_csv_error(error: csv.Error, line_number: int) -> str:
    if "end of data" in str(error):
        return "a quote opens in this row and never closes. The file may be truncated."
    if "field limit" in str(error):
        return f"a cell exceeds {MAX_CELL_CHARACTERS:,} characters. A quote in this row may never close."
    return (
        f"a quote in this row is not closed, or a quote inside quoted text (line {line_number}) is not doubled. "
        'Write it as "".'
    )
