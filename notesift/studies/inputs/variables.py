"""A study's variables, one value for each id, from tables or from the output of `notesift label`."""

from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from notesift.corpora.columns import describe_columns, find_column, normalize_column_name, require_column
from notesift.corpora.labels import read_labels
from notesift.corpora.numbers import parse_numbers
from notesift.corpora.tables import read_table
from notesift.corpora.values import check_leading_zeros, clean_ids
from notesift.errors import NotesiftError
from notesift.studies.inputs.code_tables import build_indicator_columns, group_labels_by_id, is_label_output
from notesift.studies.inputs.predictors import infer_column_type

SEGMENT = "segment"
"""The column that numbers the continuation rows of a Medicare claim, which repeat its id but not its values."""


def read_variable_table(
    source: str | Path | pd.DataFrame, id_names: Sequence[str], names: Sequence[str], encoding: str = "utf-8"
) -> pd.DataFrame:
    """Read the id and `names` columns. For label output, `goc_LIM` is 1 if any note of the id has that label."""
    table = read_table(source, encoding=encoding, only=[*id_names, *names, SEGMENT])
    if not is_label_output(table.attrs["columns"]):
        return table
    labels = read_labels(source, encoding=encoding)
    ids, positives = group_labels_by_id(labels, id_names)
    label_columns = [f"{model}_{label}" for model, model_labels in labels.labels.items() for label in model_labels]
    keys = set(map(normalize_column_name, names))
    selected_columns = [column for column in label_columns if normalize_column_name(column) in keys]
    table = labels.notes
    for name, flags in build_indicator_columns(
        positives, selected_columns, ids, positives["id"].cat.categories
    ).items():
        table[name] = flags.map({1: "1", 0: "0"}).fillna("").astype(str)
    table.attrs["columns"] = [*table.attrs["columns"], *label_columns]
    return table


def collect_variables(
    tables: Sequence[pd.DataFrame],
    ids: pd.Index,
    id_column: str,
    names: Sequence[str],
    *,
    numeric: Collection[str] = (),
    categorical: Sequence[str] = (),
) -> pd.DataFrame:
    """Return a column for each of `names`, indexed by `ids`, from the first table that contains it.

    A `numeric` column must contain numbers, a `categorical` one is read as levels, and other types are inferred.
    """
    variables = pd.DataFrame(index=ids)
    for name in names:
        table = next((table for table in tables if find_column(table.columns, name)), None)
        if table is None:
            source, columns = tables[0].attrs["source"], tables[0].attrs["columns"]
            raise NotesiftError(f"{source} has no {name} column. {describe_columns(columns)} Add a table with --data.")
        source = table.attrs["source"]
        cells = table[require_column(table.columns, name)]
        values = (
            parse_numbers(cells, source=source) if name in numeric else infer_column_type(cells, source, categorical)
        )
        rows = pd.DataFrame({"id": clean_ids(table[require_column(table.columns, id_column, source=source)])})
        check_leading_zeros(ids, rows["id"].unique(), f"the study and {source}, column {id_column}")
        rows["value"] = values
        if segment := find_column(table.columns, SEGMENT):
            rows = rows[~(rows["id"].duplicated(keep=False) & clean_ids(table[segment]).str.fullmatch("0?[2-9]"))]
        rows = rows[rows["id"] != ""].dropna().drop_duplicates()
        if conflict_count := rows["id"][rows["id"].duplicated()].nunique():
            raise NotesiftError(
                f"{source}: {name} has more than one value for {conflict_count:,} of the ids in {id_column}. "
                "Give one value for each id, or name a column of stays with --id-column."
            )
        variables[name] = rows.set_index("id")["value"].reindex(ids)
        if rows.empty:
            raise NotesiftError(f"{source}: {name} is empty in every row. Remove it from the options.")
        if variables[name].isna().all():
            raise NotesiftError(f"{source} has no {name} for any {id_column} of the study. Use the same id format.")
    return variables
