"""Parquet input for Spark, decoded with Arrow so that the cells equal those of a single machine.

Spark's own reader skips nested directories, infers types for partition values and rejects nanosecond timestamps.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from notesift.corpora.columns import normalize_column_name
from notesift.corpora.formats.parquet import format_arrow_column, parse_partition, read_column_names
from notesift.errors import NotesiftError

_BATCH_SIZE = 1000
_TASKS_PER_CORE = 4


def read_parquet_frame(spark: SparkSession, root: Path, parts: Sequence[Path], selected: Sequence[str]) -> DataFrame:
    """Return the rows of `parts` as strings, distributed by row group. Columns not in `selected` are empty."""
    row_groups: list[tuple[Path, dict[str, str], int]] = []
    part = root
    try:
        for part in parts:
            partition = parse_partition(root, part)
            row_groups += [(part.resolve(), partition, index) for index in range(pq.read_metadata(part).num_row_groups)]
        columns = read_column_names(root, parts)
    except pa.ArrowException:
        raise NotesiftError(f"{part} is truncated, corrupt or not Parquet.") from None
    selected_keys = set(map(normalize_column_name, selected))
    schema = pa.schema([(f"c{index}", pa.string()) for index in range(len(columns))])

    def read_row_group(path: Path, partition: dict[str, str], index: int) -> Iterator[pa.RecordBatch]:
        names = [name for name in columns if normalize_column_name(name) in selected_keys and name not in partition]
        try:
            with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                for batch in file.iter_batches(_BATCH_SIZE, [index], names, use_threads=False):
                    cells = [
                        format_arrow_column(batch[name]) if name in names else [partition.get(name, "")] * len(batch)
                        for name in columns
                    ]
                    yield pa.record_batch(cells, schema=schema)
        except pa.ArrowException, OSError, UnicodeError:
            raise NotesiftError(f"{path}: row group {index} is corrupt, or an executor cannot read the file.") from None

    def read_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for index in batch["id"].to_pylist():
                yield from read_row_group(*row_groups[index])

    task_count = max(1, min(len(row_groups), _TASKS_PER_CORE * spark.sparkContext.defaultParallelism))
    indices = spark.range(len(row_groups), numPartitions=task_count)
    return indices.mapInArrow(read_partition, from_arrow_schema(schema)).toDF(*columns)
