"""Flat results as Arrow batches, for Parquet and Spark."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from notesift.corpora.columnar import Categorical, ResultRows, get_columns, to_categorical
from notesift.corpora.schema import CODE_SYSTEMS, Kind, OutputSchema

_ROW_GROUP_BYTES = 32 << 20
_SPAN = [("start", pa.int64()), ("end", pa.int64()), ("rule", pa.string())]
_TYPES: dict[Kind, pa.DataType] = {
    "text": pa.string(),
    "flag": pa.int8(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "labels": pa.list_(pa.string()),
    "scores": pa.list_(pa.struct([("label", pa.string()), ("score", pa.float64())])),
    "evidence": pa.list_(pa.struct([("label", pa.string()), *_SPAN, ("text", pa.string())])),
    "cues": pa.list_(pa.struct([("flag", pa.string()), *_SPAN])),
    "codes": pa.struct([(system, pa.list_(pa.string())) for system in CODE_SYSTEMS]),
}
_NO_CODES: dict[str, list[str]] = {system: [] for system in CODE_SYSTEMS}


def build_arrow_schema(schema: OutputSchema) -> pa.Schema:
    return pa.schema([(name, _TYPES[kind]) for name, kind in schema.columns])


def build_record_batch(schema: OutputSchema, rows: ResultRows) -> pa.RecordBatch:
    columns = get_columns(schema, rows).values()
    arrays = [_build_array(values, kind) for values, (_, kind) in zip(columns, schema.columns, strict=True)]
    return pa.RecordBatch.from_arrays(arrays, schema=build_arrow_schema(schema))


def _build_array(values: Collection[Any], kind: Kind) -> pa.Array:
    if kind == "codes" or isinstance(values, Categorical):
        column = to_categorical(values, id)  # a concept's mentions share their codes
        return _convert_values(column.values, kind).take(pa.array(column.indices, pa.int64()))
    return _convert_values(values, kind)


def _convert_values(values: Collection[Any], kind: Kind) -> pa.Array:
    if kind == "codes":
        values = [_NO_CODES | codes for codes in values]
    return pa.array(values).cast(pa.int8()) if kind == "flag" else pa.array(values, _TYPES[kind])


def stream_to_parquet(stream: Path, path: Path) -> None:
    with pa.OSFile(str(stream)) as file:
        batches = pa.ipc.open_stream(file)
        with pq.ParquetWriter(path, batches.schema) as writer:
            for group in _iter_row_groups(batches):
                writer.write_table(pa.Table.from_batches(group))


def _iter_row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
