"""Result rows as bytes. Each batch is encoded alone, so workers can do it and a run can resume between batches."""

import gzip
import re
from collections.abc import Callable, Collection, Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import orjson

from notesift.corpora.cells import escape_spreadsheet_formula, join_cues, join_evidence, join_scores
from notesift.corpora.columnar import Categorical, ColumnarRows, ResultRows, get_columns, to_categorical
from notesift.corpora.schema import Kind, OutputSchema
from notesift.errors import NotesiftError

_SUFFIXES = (".jsonl", ".csv", ".tsv", ".parquet", ".jsonl.gz", ".csv.gz", ".tsv.gz")
_LINE_BREAKS = {character: f"\\u{ord(character):04x}" for character in "\x85\u2028\u2029"}
_VALUE_DELIMITER = orjson.Fragment("\n")  # compact JSON has no raw line feed
_CELL_FORMATTERS: dict[Kind, Callable[[Any], str]] = {
    "text": escape_spreadsheet_formula,
    "flag": lambda value: str(int(value)),
    "labels": lambda labels: escape_spreadsheet_formula(";".join(labels)),
    "scores": lambda scores: escape_spreadsheet_formula(join_scores(scores)),
    "evidence": lambda passages: escape_spreadsheet_formula(join_evidence(passages)),
    "cues": join_cues,
    "codes": lambda codes: orjson.dumps(codes).decode(),
}


class Writer:
    """A file is its `encode_header`, then each batch's `encode_rows`, passed through `finish_file`."""

    def __init__(self, schema: OutputSchema) -> None:
        self.schema = schema

    def encode_header(self) -> bytes:
        return b""

    def encode_rows(self, rows: ResultRows) -> bytes:
        raise NotImplementedError

    def finish_file(self, encoded: Path) -> Path:
        """Return the path of the finished file: `encoded` itself, or a new file in the same directory."""
        return encoded


class JsonLinesWriter(Writer):
    def encode_rows(self, rows: ResultRows) -> bytes:
        if isinstance(rows, ColumnarRows):
            text = _encode_json_columns(rows)
        else:
            text = "\n".join([*_encode_json_values(rows), ""])
        for character, escape in _LINE_BREAKS.items():  # valid JSON as they are, but many readers end a line there
            text = text.replace(character, escape)
        return text.encode()


def _encode_json_values(values: Collection[Any]) -> list[str]:
    """Return the JSON of each of `values`. One call of orjson is several times faster than one for each."""
    items = [_VALUE_DELIMITER] * (2 * len(values) - 1)
    items[::2] = values
    return orjson.dumps(items)[1:-1].decode().split(",\n,") if items else []


def _get_group_key(named_column: tuple[str, Collection[Any]]) -> int | str:
    name, column = named_column
    return id(column.indices) if isinstance(column, Categorical) else name


def _encode_json_columns(rows: ColumnarRows) -> str:
    """Adjacent categorical columns that share their indices are encoded as one fragment for each index."""
    keys = {
        name: ("," if index else "{") + orjson.dumps(name).decode() + ":" for index, name in enumerate(rows.columns)
    }
    fragment_columns: list[Iterable[str]] = []
    for _, group in groupby(rows.columns.items(), _get_group_key):
        group_columns: list[Iterable[str]] = []
        for name, column in group:
            values = column.values if isinstance(column, Categorical) else column
            group_columns += [keys[name]] * len(values), _encode_json_values(values)
        if isinstance(column, Categorical):
            group_columns = [Categorical(list(map("".join, zip(*group_columns, strict=True))), column.indices)]
        fragment_columns += group_columns
    stride = len(fragment_columns) + 1
    parts = ["}\n"] * (stride * len(rows))
    for offset, fragments in enumerate(fragment_columns):
        parts[offset::stride] = fragments
    return "".join(parts)


class CsvWriter(Writer):
    """RFC 4180, as `csv.writer` writes it. Most cells repeat, so each distinct value is formatted and quoted once."""

    def __init__(self, schema: OutputSchema, separator: str = ",") -> None:
        super().__init__(schema)
        self._separator = separator
        self._special_character = re.compile(f'[{separator}"\r\n]')

    def encode_header(self) -> bytes:
        return self._encode_lines([self._format_cells([column.name for column in self.schema.columns], "text")])

    def encode_rows(self, rows: ResultRows) -> bytes:
        if not rows:
            return b""
        columns = get_columns(self.schema, rows).values()
        cells = (
            self._format_cells(values, kind) for values, (_, kind) in zip(columns, self.schema.columns, strict=True)
        )
        return self._encode_lines(zip(*cells, strict=True))

    def _encode_lines(self, rows: Iterable[Iterable[str]]) -> bytes:
        # A row of one empty cell is quoted, because readers skip a blank line.
        return "\r\n".join([*(line or '""' for line in map(self._separator.join, rows)), ""]).encode()

    def _format_cells(self, values: Collection[Any], kind: Kind) -> Iterable[str]:
        convert = _CELL_FORMATTERS.get(kind)
        if kind in ("text", "flag", "codes"):
            values = to_categorical(values, id if kind == "codes" else None)  # a concept's mentions share their codes
        elif convert:
            return [self._quote_cell(convert(value)) if value else "" for value in values]
        cells = [
            "" if value is None else self._quote_cell(convert(value)) if convert else str(value)
            for value in (values.values if isinstance(values, Categorical) else values)
        ]
        return Categorical(cells, values.indices) if isinstance(values, Categorical) else cells

    def _quote_cell(self, cell: str) -> str:
        return '"' + cell.replace('"', '""') + '"' if self._special_character.search(cell) else cell


class GzipWriter(Writer):
    """Each batch is a gzip member of its own, which every reader joins into one stream."""

    def __init__(self, inner: Writer) -> None:
        super().__init__(inner.schema)
        self._inner = inner

    def encode_header(self) -> bytes:
        return gzip.compress(self._inner.encode_header(), mtime=0)

    def encode_rows(self, rows: ResultRows) -> bytes:
        return gzip.compress(self._inner.encode_rows(rows), compresslevel=3, mtime=0)


class ParquetWriter(Writer):
    """Parquet cannot be appended to, so batches are staged in an Arrow stream."""

    def encode_header(self) -> bytes:
        from notesift.corpora.arrow import build_arrow_schema

        return bytes(build_arrow_schema(self.schema).serialize())

    def encode_rows(self, rows: ResultRows) -> bytes:
        from notesift.corpora.arrow import build_record_batch

        return bytes(build_record_batch(self.schema, rows).serialize())

    def finish_file(self, encoded: Path) -> Path:
        from notesift.corpora.arrow import stream_to_parquet

        stream_to_parquet(encoded, path := encoded.with_suffix(".converted"))
        return path


def get_output_format(path: Path) -> str:
    for suffix in _SUFFIXES:
        if path.name.lower().endswith(suffix):
            return suffix
    raise NotesiftError(f"The output {path} must end in {', '.join(_SUFFIXES[:-1])} or {_SUFFIXES[-1]}.")


def create_writer(suffix: str, schema: OutputSchema) -> Writer:
    match suffix:
        case ".jsonl":
            return JsonLinesWriter(schema)
        case ".csv" | ".tsv":
            return CsvWriter(schema, "," if suffix == ".csv" else "\t")
        case ".parquet":
            return ParquetWriter(schema)
    return GzipWriter(create_writer(suffix.removesuffix(".gz"), schema))
