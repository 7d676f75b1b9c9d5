"""Read the output of `notesift label`, in any of its formats."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from notesift.corpora.cells import format_cell, restore_escaped_formula
from notesift.corpora.formats.json_lines import iter_json_objects
from notesift.corpora.formats.source import Source, get_format_suffix
from notesift.corpora.label_columns import EMPTY_CELLS, ModelColumns
from notesift.corpora.rows import Rows, open_rows, wrap_rows_in_memory
from notesift.corpora.run_record import read_record
from notesift.corpora.schema import NESTED_KEYS, Row
from notesift.corpora.tables import collect_table, read_table
from notesift.errors import NotesiftError

_SAMPLE_ROW_COUNT = 500


@dataclass(frozen=True, slots=True)
class LabelRows:
    rows: Iterator[Row]
    """Rows in the JSON Lines structure. From a flat format, each detail is a string or None."""
    models: dict[str, Row]
    """Each model's `labels`, `thresholds` and `default_threshold`, where the run record or columns have them."""


@dataclass(frozen=True, slots=True)
class LabelTable:
    notes: pd.DataFrame
    """One row of strings per note: `note_id`, `error` ("" unless it failed), pass-through columns and details."""
    positives: pd.DataFrame
    """One row per positive label: `row` (the note's index in `notes`), `model` and `label`."""
    labels: dict[str, tuple[str, ...]]
    """Each model's labels: all of them if the columns or the run record list them, otherwise those that occur."""


def is_label_output(columns: Sequence[str], first_row: Sequence[str]) -> bool:
    """Whether a table is the output of `notesift label`: nested as in JSON Lines, or flat."""
    cells = {column.lower(): cell for column, cell in zip(columns, first_row, strict=False)}
    is_flat = "error" in cells and any(column.endswith("_evidence") for column in cells)
    # The first row of JSON Lines has no labels if its note failed.
    return is_flat or cells.get("labels", "").startswith('{"') or ("labels" in cells and bool(cells.get("error")))


@contextmanager
def open_labels(source: str | Path | pd.DataFrame, *, encoding: str = "utf-8") -> Iterator[LabelRows]:
    """Stream the output of `notesift label`, or a DataFrame from `notesift.label`."""
    if isinstance(source, pd.DataFrame):
        table = read_table(source)
        yield _read_flat_table(
            wrap_rows_in_memory(list(table.columns), map(list, table.itertuples(index=False))), {}, str
        )
        return
    path = Path(source)
    with open_rows(path, encoding=encoding, expect=("note_id", "error")) as rows:
        is_flat = "labels" not in rows.columns and any(column.lower().endswith("_evidence") for column in rows.columns)
        if "json" in get_format_suffix(path) and not is_flat:
            yield LabelRows(_iter_json_rows(Source(path, rows.source.encoding)), read_record(path).models)
        else:
            yield _read_flat_table(
                rows, read_record(path).models, restore_escaped_formula if "sv" in get_format_suffix(path) else str
            )


def read_labels(
    source: str | Path | pd.DataFrame, *, encoding: str = "utf-8", details: Sequence[str] = ()
) -> LabelTable:
    """Labels as tables, without scores or evidence. Each of `details` that a model gives is a column `model_detail`."""
    if (record := read_record(source)).options.get("sample"):
        raise NotesiftError(f"{record.output_name} comes from label --sample, so it omits notes. Label all the notes.")
    indices: dict[tuple[str, str], list[int]] = {}
    models: dict[str, None] = {}
    columns = ["note_id", "error"]

    def iter_cells(rows: Iterator[Row]) -> Iterator[list[str]]:
        for index, row in enumerate(rows):
            for model, labels in row.get("labels", {}).items():
                models[model] = None
                for label in labels:
                    indices.setdefault((model, label), []).append(index)
            for model, model_details in row.get("details", {}).items():
                row.update({f"{model}_{key}": model_details[key] for key in details if key in model_details})
            columns.extend([key for key in row if key not in columns and key not in NESTED_KEYS])
            yield [format_cell(row.get(column)) for column in columns]

    with open_labels(source, encoding=encoding) as stream:
        notes = collect_table(wrap_rows_in_memory(columns, iter_cells(stream.rows)))
    notes.attrs["source"] = "The table" if isinstance(source, pd.DataFrame) else str(source)
    sizes = list(map(len, indices.values()))
    positive = pd.DataFrame(
        {
            "row": np.concatenate([np.empty(0, np.int64), *indices.values()]),
            "model": pd.Categorical([model for model, _ in indices]).repeat(sizes),
            "label": pd.Categorical([label for _, label in indices]).repeat(sizes),
        }
    )
    labels = {}
    for model in models or stream.models:
        observed_labels = sorted(label for model_name, label in indices if model_name == model)
        labels[model] = tuple(dict.fromkeys([*stream.models.get(model, {}).get("labels", ()), *observed_labels]))
    return LabelTable(notes, positive.sort_values("row", kind="stable", ignore_index=True), labels)


def _iter_json_rows(source: Source) -> Iterator[Row]:
    for line_number, row in iter_json_objects(source, source.iter_lines()):
        labels = row.get("labels")
        is_labelled = isinstance(labels, dict) and all(isinstance(positive, list) for positive in labels.values())
        if "note_id" not in row or not (is_labelled or row.get("error")):
            raise source.build_error(line_number, "this is not a row that notesift label wrote.")
        yield row


def _restore_model_name(evidence_column: str, recorded: dict[str, Row]) -> str:
    """The model name in `evidence_column`, in the record's spelling, or in lower case if the header's case changed."""
    name = evidence_column[: -len("_evidence")]
    spellings = {model.lower(): model for model in recorded}
    default = name if evidence_column.endswith("_evidence") else name.lower()
    return name if name in recorded else spellings.get(name.lower(), default)


def _read_flat_table(rows: Rows, recorded: dict[str, Row], unescape: Callable[[str], str]) -> LabelRows:
    names = [unescape(name) for name in rows.columns]
    numbered_rows = ((rows.number, cells) for cells in rows)
    head = list(islice(numbered_rows, _SAMPLE_ROW_COUNT))
    error_index = rows.find_column_index("error")
    sample = [cells for _, cells in head if error_index is None or cells[error_index] in EMPTY_CELLS]
    models, passthrough_columns = {}, dict(enumerate(names))
    keys = [name.lower() for name in names]
    evidence_names = [
        name for name in names if name.lower().endswith("_evidence") and f"{name.lower()}_score" not in keys
    ]
    for name in sorted(evidence_names, key=len, reverse=True):  # goc_v2 takes its columns before goc does
        prefix = name[: -len("evidence")]
        indices = {n[len(prefix) :]: i for i, n in passthrough_columns.items() if keys[i].startswith(prefix.lower())}
        model = _restore_model_name(name, recorded)
        if model_columns := ModelColumns.from_indices(indices, recorded.get(model, {}).get("labels", ()), sample):
            models[model] = model_columns
            passthrough_columns = {i: n for i, n in passthrough_columns.items() if i not in indices.values()}
    if not models:
        raise NotesiftError(
            f"{rows.source} is not the output of notesift label, or its columns were removed or renamed. "
            "To omit the passages, label with --no-text."
        )
    models = dict(sorted(models.items(), key=lambda item: item[1].evidence))
    error_index = rows.require_column_index("error")
    passthrough_columns[rows.require_column_index("note_id")] = "note_id"
    del passthrough_columns[error_index]

    def iter_nested_rows() -> Iterator[Row]:
        for number, cells in chain(head, numbered_rows):
            row: Row = {name: unescape(cells[index]) for index, name in passthrough_columns.items()}
            if cells[error_index] not in EMPTY_CELLS:
                yield row | {"error": cells[error_index]}
                continue
            row |= {key: {} for key in NESTED_KEYS}
            try:
                for model, columns in models.items():
                    for key, value in zip(NESTED_KEYS, columns.parse_cells(cells, unescape), strict=True):
                        row[key][model] = value
            except KeyError, ValueError:
                raise rows.source.build_error(
                    number, f"a label of {model} is not 0 or 1, or a score is not a number."
                ) from None
            yield row

    model_info = {name: {"labels": list(columns.flags)} if columns.flags else {} for name, columns in models.items()}
    return LabelRows(
        iter_nested_rows(), {name: recorded.get(name, {}) | column_info for name, column_info in model_info.items()}
    )
