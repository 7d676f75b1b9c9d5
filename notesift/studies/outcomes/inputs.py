"""Validation of an outcome study's rows, and construction of predictors from codes and labels."""

import re
from collections.abc import Sequence

import pandas as pd

from notesift.corpora.values import clean_ids
from notesift.errors import NotesiftError
from notesift.studies.inputs.code_tables import Codes, build_indicator_columns
from notesift.studies.inputs.code_versions import get_code_category, is_label
from notesift.studies.inputs.predictors import match_column_name
from notesift.studies.output import format_count_warnings

_ID_COLUMN_PATTERN = re.compile(r"(?i)(id|nbr|[ _.]no|number|key)$|^(pat|pt|subj|person|partic)")
_MAX_EVENT_TYPES = 5
_MIN_ROWS = 5


def check_undeclared_patient_column(table: pd.DataFrame, used_columns: Sequence[str]) -> None:
    """Reject an unused column that resembles a repeated patient id, since ignoring it would leak across splits."""
    for column, cells in table.items():
        if (
            column not in used_columns
            and _ID_COLUMN_PATTERN.search(column)
            and len(table) / 5 <= cells.nunique() < (cells != "").sum()
        ):
            raise NotesiftError(
                f"{table.attrs['source']}: {column} repeats, and may name patients. Say so with --patient-column "
                f"{column}, or add --repeated-rows if each row is a case of its own."
            )


def check_single_event_type(
    table: pd.DataFrame, patients: pd.Series, predictors: pd.DataFrame, outcomes: pd.DataFrame, *, timed: bool
) -> None:
    """Reject tables with one row per patient and event type, such as recurrence and death."""
    repeated = patients.notna() & patients.duplicated(keep=False)
    table, repeated_patients = table[repeated], patients[repeated]

    def flag_varying_patients(values: pd.DataFrame) -> pd.Series:
        return pd.util.hash_pandas_object(values[repeated], index=False).groupby(repeated_patients).nunique() > 1

    if not repeated.any() or not flag_varying_patients(outcomes).any():
        return
    event_type_columns = [
        column
        for column, cells in table.items()
        if column not in outcomes
        and cells.nunique() <= _MAX_EVENT_TYPES
        and not pd.concat([repeated_patients, cells], axis=1).duplicated().any()
    ]
    # Rows that are separate admissions also differ in their predictors.
    if not timed and (
        not event_type_columns
        or flag_varying_patients(predictors.drop(columns=event_type_columns, errors="ignore").assign(_=0)).mean() > 0.1
    ):
        return
    advice = "Keep one kind with --where COLUMN=VALUE"
    if event_type_columns:
        values = sorted(value for value in table[event_type_columns[0]].unique() if len(value) < 25)
        options = " or ".join(f"--where {event_type_columns[0]}={value}" for value in values)
        advice = f"The rows differ in {event_type_columns[0]}: keep one kind with {options}"
    raise NotesiftError(
        f"{table.attrs['source']} has several rows, with different outcomes, "
        f"for {repeated_patients.nunique():,} patients. "
        f"{advice}. If each row is a case of its own, such as a stay, add --repeated-rows."
    )


def check_codes_are_not_pooled(ids: pd.Series, source: str) -> None:
    """Reject a join on a repeated patient id, which would leak later admissions' codes into earlier rows."""
    ids = clean_ids(ids)
    if ids[ids != ""].duplicated().any():
        raise NotesiftError(
            f"{source} has several rows for one {ids.name}, and each would get the codes or labels of them all, later "
            f"ones too. Give both files the stay's id, or add --id-column {ids.name} if all came before the first row."
        )


def build_code_predictors(
    codes: Codes, cells: pd.Series, names: Sequence[str], top: int
) -> tuple[pd.DataFrame, list[str]]:
    """Build a 0/1 column for each label or three-digit category in `names`, or else the `top` most frequent."""
    ids, observed_ids = clean_ids(cells), codes.table["id"].cat.categories
    if not (has_codes := ids.isin(observed_ids)).any():
        raise NotesiftError(f"No {cells.name} has codes or labels. Check that both files use the same id format.")
    columns = {c: c if is_label(c) else f"dx_{get_code_category(c)}" for c in codes.table["code"].cat.categories}
    pairs = pd.DataFrame({"id": codes.table["id"].astype(str), "column": codes.table["code"].astype(str).map(columns)})
    pairs = pairs[pairs["id"].isin(ids[has_codes])].drop_duplicates()
    counts = pairs["column"].value_counts().sort_index()
    requested_columns = [
        column for column in counts.index if any(match_column_name(column, name) for name in names if name != "*")
    ]
    selected_columns = requested_columns or list(counts[counts >= _MIN_ROWS].nlargest(top).index)
    remarks = [
        *codes.remarks,
        f"{len(selected_columns):,} of {len(counts):,} codes and labels are predictors, by {cells.name}. "
        "Make sure that they were known before the outcome.",
        *format_count_warnings({"Rows with no codes or notes, for which they are missing": (~has_codes).sum()}),
    ]
    return build_indicator_columns(pairs, selected_columns, ids, observed_ids), remarks
