"""Parquet: one file, or a directory of parts as Spark writes them."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from notesift.corpora.cells import format_cell
from notesift.corpora.formats.source import Records, Source
from notesift.errors import NotesiftError

_ROWS_PER_BATCH = 1024


def read_parquet(source: Source, parts: Sequence[Path]) -> Records:
    source.unit = "row"
    row_number, part = 0, source.path
    try:
        row_count = 0
        for part in parts:
            row_count += pq.read_metadata(part).num_rows
        source.progress = lambda: row_number / max(row_count, 1)
        yield 0, read_column_names(source.path, parts)
        for part in parts:
            # Without a buffer, a whole row group is read at once, and that can be the whole file.
            with pq.ParquetFile(part, buffer_size=1 << 20, pre_buffer=False) as file:
                partition = parse_partition(source.path, part).values()
                for batch in file.iter_batches(_ROWS_PER_BATCH, use_threads=False):
                    for row in zip(*map(format_arrow_column, batch.columns), strict=True):
                        row_number += 1
                        yield row_number, [*row, *partition]
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None):
            raise
        raise NotesiftError(
            f"{part} is truncated, corrupt or not Parquet: reading stopped at row {row_number}."
        ) from None


def format_arrow_column(column: pa.Array) -> list[str]:
    """An Arrow column's values as text."""
    if pa.types.is_integer(column.type) or column.type in (pa.string(), pa.large_string()):
        texts: list[str] = column.cast(pa.large_string()).fill_null("").to_pylist()
        return texts
    return [format_cell(value) for value in column.to_pylist(maps_as_pydicts="strict")]


def read_column_names(root: Path, parts: Sequence[Path]) -> list[str]:
    """Return the stored columns and then the partition keys, which must be the same in all `parts`."""
    schemas = ([*pq.read_schema(part).names, *parse_partition(root, part)] for part in parts)
    columns = next(schemas)
    for part, names in zip(parts[1:], schemas, strict=True):
        if names != columns:
            raise NotesiftError(f"{part} has other columns than {parts[0]}. Read them one at a time.")
    return columns


def parse_partition(root: Path, part: Path) -> dict[str, str]:
    """Parse the Hive partition keys and values from the directory names between `root` and `part`."""
    segments = (name.partition("=") for name in part.relative_to(root).parts[:-1])
    return {
        key: "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, is_pair, value in segments
        if is_pair
    }
