"""Column selection and type inference for predictors and binary outcomes."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from notesift.corpora.cells import NO, YES
from notesift.corpora.columns import describe_columns, normalize_column_name
from notesift.corpora.numbers import is_mostly_numeric, parse_numbers
from notesift.corpora.values import clean_ids
from notesift.errors import NotesiftError

# Names of columns whose numbers are identifiers, not quantities.
_CODED_COLUMN_PATTERN = re.compile(r"(?i)[ _.](id|code|cd)$|^(diag|dx|icd9?|drg|zip)[ _.]?\d*$")
_ROW_NUMBER_PATTERN = re.compile(r"(?i)^(unnamed.*|x|x?\.+\d|index|row)$|(^|[ _.])(id|no|nbr|key)$")
_MAX_LISTED_VALUES = 8


def is_pattern(name: str) -> bool:
    return bool(set(name) & set("*?["))


def match_column_name(column: str, name: str) -> bool:
    """Return whether `column` matches `name`, which may contain the wildcards * and ?."""
    if is_pattern(name):
        return column.casefold() == name.casefold() or fnmatchcase(column.casefold(), name.casefold())
    return normalize_column_name(column) == normalize_column_name(name)


def select_columns(
    columns: Sequence[str], names: Sequence[str], reserved_columns: Sequence[str], source: str
) -> list[str]:
    """Return the columns that match `names`. A wildcard skips `reserved_columns`; an exact name raises an error."""
    selected_columns: list[str] = []
    for name in names:
        matches = [column for column in columns if column and match_column_name(column, name)]
        if not matches:
            raise NotesiftError(f"{source} has no {name} column. {describe_columns(columns)}")
        if len(set(matches)) < len(matches):
            raise NotesiftError(f"{source} has two columns named {name}. Rename or remove one.")
        if not is_pattern(name) and matches[0] in reserved_columns:
            raise NotesiftError(f"{matches[0]} is the outcome or the id column, so it cannot be a predictor.")
        selected_columns += [column for column in matches if column not in reserved_columns]
    return list(dict.fromkeys(selected_columns))


def find_row_number_columns(table: pd.DataFrame) -> list[str]:
    """Return the row number columns, which would leak the outcome in a file that is sorted by it."""
    integer_columns = (
        name for name, cells in table.items() if cells.str.fullmatch(r"[0-9]{1,18}").all() and cells.is_unique
    )
    return [
        name
        for name in integer_columns
        if _ROW_NUMBER_PATTERN.search(name) or np.ptp(table[name].astype(int)) == len(table) - 1
    ]


def check_categorical(categorical: Sequence[str], predictors: Sequence[str], option: str) -> None:
    for name in categorical:
        if not any(match_column_name(column, name) for column in predictors):
            raise NotesiftError(f"{name} is in --categorical, so it must also be in {option}.")


def infer_column_type(cells: pd.Series, source: str, categorical: Sequence[str] = ()) -> pd.Series:
    """Parse `cells` as numbers, or else as case-insensitive categories. Missing values become NaN."""
    is_coded = _CODED_COLUMN_PATTERN.search(str(cells.name)) or any(
        match_column_name(str(cells.name), name) for name in categorical
    )
    if not is_coded and is_mostly_numeric(cells):
        return parse_numbers(cells, source=source)
    value_indices, unique_values = pd.factorize(cells)
    stripped_values = pd.Series(unique_values, name=cells.name, dtype=str).str.normalize("NFKC").str.strip()
    # In a text column, such as alcohol use, "None" is a level and not a missing value.
    levels = clean_ids(stripped_values).mask(stripped_values.str.lower() == "none", stripped_values).replace("", None)
    levels = levels.groupby(levels.str.casefold()).transform("first")
    return levels.take(value_indices).set_axis(cells.index)


def parse_binary_outcome(cells: pd.Series, positive: Sequence[str], source: str) -> pd.Series:
    """Parse `cells` as 1, 0 or NaN. If `positive` is provided, its values are 1 and all others 0."""
    values = clean_ids(cells).str.casefold().replace("", None)
    unique_values = sorted(values.dropna().unique())
    is_listable = len(unique_values) <= _MAX_LISTED_VALUES and all(len(value) < 25 for value in unique_values)
    description = (
        f"contains {', '.join(unique_values) or 'nothing'}"
        if is_listable
        else f"has {len(unique_values):,} different values"
    )
    positive_values = [value.strip().casefold() for value in positive]
    if missing_values := [value for value in positive_values if value not in unique_values]:
        raise NotesiftError(f"{source}: no row has {missing_values[0]} in {cells.name}, which {description}.")
    if not positive_values and (not unique_values or set(unique_values) - YES - NO):
        raise NotesiftError(
            f"{source}: {cells.name} {description}, not 1 and 0. Set the outcome's value with --positive."
        )
    return values.isin(positive_values or YES).astype(float).where(values.notna())
