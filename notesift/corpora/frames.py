"""pandas DataFrames as tables of notes, and results as DataFrames."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from notesift.corpora.columnar import get_columns
from notesift.corpora.columns import normalize_column_name
from notesift.corpora.notes import NoteOptions, Notes
from notesift.corpora.rows import wrap_rows_in_memory
from notesift.corpora.schema import Kind, OutputSchema, Row
from notesift.corpora.tables import format_series

_DTYPES: dict[Kind, Any] = {"text": "string", "flag": "Int8", "integer": "int64", "number": "float64"}


def read_frame_notes(frame: pd.DataFrame | pd.Series, options: NoteOptions) -> Notes:
    """Read notes from `frame`. A named index is treated as a column, so it can supply the note ids."""
    if isinstance(frame, pd.Series):
        frame = frame.to_frame(options.text_names[0])
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame.columns])
    columns, required_keys = (
        [str(name).strip() for name in frame.columns],
        set(map(normalize_column_name, options.names)),
    )
    empty_cells = [""] * len(frame)
    cells = [
        format_series(frame.iloc[:, i]) if normalize_column_name(name) in required_keys else empty_cells
        for i, name in enumerate(columns)
    ]
    return Notes(wrap_rows_in_memory(columns, map(list, zip(*cells, strict=True))), options)


def build_results_frame(schema: OutputSchema, rows: Sequence[Row], index: pd.Index) -> pd.DataFrame:
    columns = get_columns(schema, rows).values()
    series = {
        name: pd.Series(list(values), dtype=_DTYPES.get(kind, object))
        for values, (name, kind) in zip(columns, schema.columns, strict=True)
    }
    return pd.DataFrame(series).set_axis(index.set_names([None if n in series else n for n in index.names]))
