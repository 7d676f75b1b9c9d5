"""Read and write whole tables in memory."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow.csv import write_csv

from notesift.corpora.cells import escape_spreadsheet_formula, format_cell
from notesift.corpora.columns import normalize_column_name, require_column
from notesift.corpora.output import write_file_atomically
from notesift.corpora.rows import Rows, open_rows, wrap_rows_in_memory
from notesift.corpora.selection import Selection, parse_condition
from notesift.corpora.values import clean_ids
from notesift.errors import NotesiftError

_ROWS_PER_BATCH = 500  # small, because the garbage collector rescans the rows that survive a collection


def read_table(
    source: str | Path | pd.DataFrame,
    *,
    encoding: str = "utf-8",
    expect: Iterable[str] = (),
    only: Iterable[str] | Callable[[str], bool] | None = None,
) -> pd.DataFrame:
    """Read any supported file, or a DataFrame, as unparsed strings. An empty cell is "", never NaN.

    `expect` names columns that help to find the header. `only` keeps just the columns that it names or accepts, which
    saves time and memory. `attrs["source"]` is the table's name for messages, and `attrs["columns"]` all its columns.
    """
    if only is None or callable(only):
        is_selected = only or (lambda _: True)
    else:
        keys = {normalize_column_name(name) for name in only}
        is_selected, expect = (lambda column: normalize_column_name(column) in keys), [*expect, *keys]
    if not isinstance(source, pd.DataFrame):
        with open_rows(source, encoding=encoding, expect=expect) as rows:
            return collect_table(rows, is_selected)
    columns = [str(column).strip() for column in source.columns]
    selected_indices = (index for index, column in enumerate(columns) if is_selected(column))
    return _build_table(
        "The table", columns, {i: pd.Series(format_series(source.iloc[:, i]), dtype=str) for i in selected_indices}
    )


def format_series(values: pd.Series) -> list[str]:
    """Format `values` as cell text, with "" for missing values."""
    return [
        "" if missing else format_cell(value) for value, missing in zip(values.tolist(), values.isna(), strict=True)
    ]


def collect_table(rows: Rows, is_selected: Callable[[str], bool] = lambda _: True) -> pd.DataFrame:
    chunks: dict[int, list[pa.Array]] = {}
    stream, column_count, row_count = iter(rows), 0, 0
    while True:
        chunk = list(islice(stream, _ROWS_PER_BATCH))
        if column_count < len(rows.columns):  # the header, or a key that first appears far down a JSON Lines file
            new_indices = (
                index for index in range(column_count, len(rows.columns)) if is_selected(rows.columns[index])
            )
            chunks |= {index: [pa.array([""] * row_count, pa.large_string())] for index in new_indices}
            column_count = len(rows.columns)
            chunk = [row + [""] * (column_count - len(row)) for row in chunk]
        if not chunk:
            break
        row_count += len(chunk)
        try:
            for index, arrays in chunks.items():
                arrays.append(pa.array(list(map(itemgetter(index), chunk)), pa.large_string()))
        except UnicodeError:
            raise rows.build_error(
                "a row up to this one contains an unpaired surrogate, which is invalid Unicode."
            ) from None
    cells = {index: pa.concat_arrays(chunks.pop(index)).to_pandas() for index in list(chunks)}
    return _build_table(str(rows.source), rows.columns, cells)


def _build_table(name: str, columns: list[str], cells: dict[int, pd.Series]) -> pd.DataFrame:
    table = pd.DataFrame(cells).set_axis([columns[index] for index in cells], axis="columns")
    table.attrs.update(source=name, columns=columns)
    return table


def write_table(table: pd.DataFrame, path: str | Path) -> None:
    """Write a table without its index, atomically, in the format of the extension.

    No CSV cell runs as a formula; in JSON, NaN is null. It replaces `path`: call `check_output` before the work starts.
    """
    path = Path(path)
    suffix = Path(re.sub(r"(?<=sv)\.gz$", "", path.name.lower())).suffix
    if suffix not in (".csv", ".tsv", ".json", ".jsonl", ".parquet"):
        raise NotesiftError(f"{path} must end in .csv, .tsv (either also with .gz), .json, .jsonl or .parquet.")
    with write_file_atomically(path) as staged_path:
        if suffix == ".parquet":
            table.to_parquet(staged_path, index=False)
        elif suffix in (".json", ".jsonl"):
            json_options = {"lines": True} if suffix == ".jsonl" else {"indent": 2}
            table.to_json(
                staged_path, orient="records", date_format="iso", double_precision=15, force_ascii=False, **json_options
            )
        else:
            # CRLF as in RFC 4180, which also makes the writer quote a lone carriage return.
            _escape_formulas(table).to_csv(
                staged_path, index=False, sep="\t" if suffix == ".tsv" else ",", lineterminator="\r\n"
            )


def write_numbers(table: pd.DataFrame, path: Path) -> None:
    """Write numeric and categorical columns as CSV through Arrow: faster than `write_table` on large tables."""
    names = {
        name: table[name].cat.rename_categories(escape_spreadsheet_formula) for name in table.select_dtypes("category")
    }
    with write_file_atomically(path) as staged_path:
        write_csv(pa.Table.from_pandas(table.assign(**names), preserve_index=False), staged_path)


def _escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    escaped = table.set_axis([escape_spreadsheet_formula(str(column)) for column in table.columns], axis="columns")
    for index, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biufmM":
            values = [
                escape_spreadsheet_formula(value) if isinstance(value, str) else value
                for value in table.iloc[:, index].tolist()
            ]
            escaped.isetitem(index, values)
    return escaped


def compute_row_mask(table: pd.DataFrame, where: Sequence[str]) -> tuple[pd.Series, list[str]]:
    """Return the mask of the rows of a `read_table` result that satisfy `where`, and warnings about excluded rows."""
    if not where:
        return pd.Series(True, table.index), []
    source, all_columns = table.attrs["source"], table.attrs["columns"]
    columns = list(
        {require_column(all_columns, parse_condition(condition).column, source=source) for condition in where}
    )
    # A column of whole numbers with gaps is saved as 2.0.
    cells = [clean_ids(table[name]).replace("", None).fillna(table[name]) for name in columns]
    selection = Selection(wrap_rows_in_memory(columns, ()), where, include_withdrawn=True)
    is_selected = pd.Series([selection.is_selected(row) for row in zip(*cells, strict=True)], table.index, bool)
    selection.check_matches()
    return is_selected, [f"Rows excluded by --where: {(~is_selected).sum():,}.", *selection.describe_unmatched_values()]
