"""Label names, binary cell values and per-row labels, shared by all forms of an annotation table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from notesift.annotations.tasks import get_task_index
from notesift.corpora.cells import MISSING, NO, YES
from notesift.errors import NotesiftError
from notesift.terminology.code_system import CodeSystem

VALUE_COLUMNS = ("value", "present", "gold", "answer")
"""Names of the 0/1 column in a table with one row per note and label."""

CLASS_NAMES = {"present": 1.0, "absent": 0.0, "positive": 1.0, "negative": 0.0, "pos": 1.0, "neg": 0.0}
"""Binary values that are read as label names in a column of label lists."""
BINARY_VALUES = dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0) | CLASS_NAMES | dict.fromkeys(MISSING, np.nan)


@dataclass
class RowLabels:
    """The labels of a table. Each list has one entry per row."""

    names: tuple[str, ...]
    positive: list[frozenset[str]]
    unjudged: list[frozenset[str]]
    form: Literal["columns", "lists", "pairs"] = "columns"
    code_system: CodeSystem | None = None
    quotes: dict[str, str] = field(default_factory=dict)
    """The name of each label's quote column."""
    spans: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    unread_columns: tuple[str, ...] = ()


def build_cell_error(table: pd.DataFrame, column: str, row: int | np.intp, message: str) -> NotesiftError:
    value = table[column].iloc[row].strip()
    formatted = repr(value) if len(value) <= 20 else f"{len(value):,} characters of text"
    return NotesiftError(
        f"{table.attrs['source']}, data row {table.index[row] + 1}: {column} holds {formatted}. {message}"
    )


def normalize_answers(cells: pd.Series) -> pd.Series:
    """Strip and lower-case `cells`, and reduce any number format of 0 or 1, such as `1E+00`, to the digit."""
    answers = cells.str.normalize("NFKC").str.strip().str.lower()
    return answers.str.replace(r"^([01])(?:[.,]0*)?(?:e[+-]?0+)?$", r"\1", regex=True)


def parse_binary_column(table: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """Parse a binary column as 1, 0 and NaN."""
    values = normalize_answers(table[column])
    if len(invalid_rows := np.flatnonzero(~values.isin(BINARY_VALUES))):
        raise build_cell_error(table, column, invalid_rows[0], "Expected 1, 0, or an empty cell for an unjudged label.")
    return np.asarray(values.map(BINARY_VALUES), dtype=float)


def normalize_label(name: str) -> str:
    """`TaskIndex.normalize_label` with the aliases of the registered tasks."""
    return get_task_index().normalize_label(name)


def format_truncated_list(names: Sequence[object], max_count: int = 8) -> str:
    """Join the first `max_count` names with commas, followed by the count of the others."""
    return ", ".join(map(str, names[:max_count])) + (
        f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    )
