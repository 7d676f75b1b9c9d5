"""Readers for code tables: long format (MIMIC), wide format (claims), and the output of `notesift label`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from notesift.corpora.columns import describe_columns, find_column, normalize_column_name, require_column
from notesift.corpora.labels import LabelTable, read_labels
from notesift.corpora.numbers import parse_numbers
from notesift.corpora.tables import read_table
from notesift.corpora.values import clean_ids, normalize_missing
from notesift.errors import NotesiftError
from notesift.studies.inputs.code_columns import (
    ORDER_COLUMNS,
    VERSION_COLUMNS,
    IcdRevision,
    find_code_columns,
    find_missing_leading_zero,
    find_principal_column,
    has_icd10_syntax,
    is_code_column_candidate,
    parse_code,
    split_cell,
    strip_float_zeros,
)
from notesift.studies.inputs.code_versions import format_icd10_name, is_label
from notesift.studies.output import format_count_warnings
from notesift.terminology import icd10
from notesift.terminology.icd import Kind

_VERSION = re.compile(r"(?:icd)?(0?9|10|0)(?:cm|pcs|dx|pr)?")


@dataclass(frozen=True, slots=True)
class Codes:
    table: pd.DataFrame
    """A row for each code: `id` (a category for every id, with codes or not), dotted `code` and `principal`."""
    id_column: str
    principal_column: str | None
    """The column that identifies the principal code, if any."""
    remarks: list[str]
    translations: pd.DataFrame | None = None
    """After `translate_diagnoses`, a row for each ICD-10-CM code with its ICD-9-CM translation."""

    def exclude_outcome(self, outcome: str | None) -> Codes:
        """Remove the label named `outcome` from the codes, to prevent target leakage."""
        if not outcome or not (label := find_column(filter(is_label, self.table["code"].cat.categories), outcome)):
            return self
        table = self.table.assign(code=self.table["code"].cat.remove_categories(label)).dropna()
        return replace(
            self, table=table, remarks=[*self.remarks, f"{label} is the outcome, so it is excluded from the codes."]
        )


def read_codes(
    source: str | Path | pd.DataFrame,
    id_names: Sequence[str],
    *,
    kind: Kind = "diagnosis",
    patterns: Sequence[str] = (),
    extra_columns: Sequence[str] = (),
    encoding: str = "utf-8",
) -> tuple[Codes, pd.DataFrame | None]:
    """Read codes, keyed by the first of `id_names` that is a column.

    Also returns the table of ids and `extra_columns`, or None for label output.
    """
    names = [*id_names, *extra_columns, *ORDER_COLUMNS, *VERSION_COLUMNS]
    keys = set(map(normalize_column_name, names))
    table = read_table(
        source,
        encoding=encoding,
        expect=[*names, *(pattern.replace("*", number) for pattern in patterns for number in "12")],
        only=lambda column: normalize_column_name(column) in keys or is_code_column_candidate(column, patterns, kind),
    )
    name, columns = table.attrs["source"], table.attrs["columns"]
    if not patterns and is_label_output(columns):
        return _read_label_codes(source, id_names, encoding), None
    id_column = require_column(columns, *id_names, source=name, option="--id-column")
    code_columns = find_code_columns([column for column in columns if column != id_column], patterns, kind, name)
    codes = extract_codes(table, clean_ids(table[id_column]).rename(id_column), code_columns, kind)
    return codes, table.drop(columns=[c for c in code_columns if normalize_column_name(c) not in keys])


def is_label_output(columns: Sequence[str]) -> bool:
    return "note_id" in columns and any(column == "labels" or column.endswith("_evidence") for column in columns)


def group_labels_by_id(labels: LabelTable, id_names: Sequence[str]) -> tuple[pd.Series, pd.DataFrame]:
    """Return each note's id, and a row of `id`, `model`, `label` and `column` (`model_label`) per positive label.

    The categories of `id` are the ids with at least one successfully labelled note.
    """
    notes, source = labels.notes, labels.notes.attrs["source"]
    if (id_column := find_column(notes.columns, *id_names, source=source)) is None:
        raise NotesiftError(
            f"{source} has no {id_names[0]} column. {describe_columns(notes.columns)} Label again with --keep."
        )
    ids = clean_ids(notes[id_column]).rename(id_column)
    id_indices, unique_ids = pd.factorize(ids.mask((ids == "") | (notes["error"] != "")))
    positives = labels.positives.astype({"model": str, "label": str})
    positives["id"] = pd.Categorical.from_codes(id_indices[positives.pop("row")], unique_ids)
    positives["column"] = positives["model"] + "_" + positives["label"]
    return ids, positives.dropna(subset="id").reset_index(drop=True)


def build_indicator_columns(
    positives: pd.DataFrame, columns: Sequence[str], ids: pd.Series, observed_ids: pd.Index
) -> pd.DataFrame:
    """Pivot (`id`, `column`) rows to 1/0 `columns`, with a row for each of `ids`: NaN if not in `observed_ids`."""
    positive_ids = dict(iter(positives[positives["column"].isin(columns)].groupby("column")["id"]))
    is_observed = ids.isin(observed_ids)
    indicators = {name: np.where(is_observed, ids.isin(positive_ids.get(name, [])), np.nan) for name in columns}
    return pd.DataFrame(indicators, ids.index)


def extract_codes(table: pd.DataFrame, ids: pd.Series, columns: Sequence[str], kind: Kind) -> Codes:
    """Extract the codes in `columns` of a `read_table` result, skipping totals rows and rows without an id."""
    source = table.attrs["source"]
    if table.empty:
        raise NotesiftError(f"{source} has no rows.")
    row_ids, unique_ids = pd.factorize(ids.mask(ids.str.fullmatch("(?i)((grand )?totals?:?)?")))
    rows, column_indices, raw_codes = _extract_code_cells(table, columns)
    parsed_codes = [parse_code(code, kind) for code in raw_codes.categories]
    systems = np.array([system for system, _ in parsed_codes], np.int8)[raw_codes.codes]
    _check_columns(systems, column_indices, columns, source, kind)

    versions = _read_versions(table)[rows]
    versions[
        np.array(["icd10" in normalize_column_name(c) or normalize_column_name(c).startswith("i10") for c in columns])[
            column_indices
        ]
    ] = 10
    is_icd10_syntax = np.array([has_icd10_syntax(code, kind) for code in raw_codes.categories], bool)[raw_codes.codes]
    systems[versions == 10] = np.where(is_icd10_syntax, IcdRevision.ICD10, IcdRevision.UNREADABLE)[versions == 10]
    systems[(versions == 9) & (systems == IcdRevision.EITHER)] = IcdRevision.ICD9
    _resolve_shared_codes(systems, rows if len(columns) > 1 else row_ids[rows] + 1)
    # A column that has a leading zero was saved as text; other columns may still have been saved as numbers.
    text_columns = np.unique(
        column_indices[raw_codes.categories.str.startswith("0")[raw_codes.codes] & (systems != IcdRevision.ICD10)]
    )
    unverified_codes = np.unique(
        raw_codes.codes[(systems != IcdRevision.ICD10) & (versions != 10) & ~np.isin(column_indices, text_columns)]
    )
    if example := find_missing_leading_zero(raw_codes.categories[unverified_codes].tolist(), kind):
        raise NotesiftError(
            f"{source}: the {kind} codes seem to have lost their leading zeros, as {example} has, and without dots "
            "they are then ambiguous. Export or read the codes as text, not as numbers, or write them with dots."
        )

    principal_column, principal = _find_principal(table, columns, rows, column_indices)
    id_indices = row_ids[rows]
    is_readable = (systems != IcdRevision.UNREADABLE) & (id_indices >= 0)
    # Each raw code has an ICD-9 name and an ICD-10 name, since its system can differ between rows.
    icd10_names = [format_icd10_name(code, kind) for code in raw_codes.categories]
    names = pd.Categorical(pd.Series([*(code for _, code in parsed_codes), *icd10_names], dtype=str))
    name_indices = raw_codes.codes + (systems == IcdRevision.ICD10) * len(icd10_names)
    code_table = {
        "id": pd.Categorical.from_codes(id_indices[is_readable], unique_ids),
        "code": names.take(name_indices[is_readable]).remove_unused_categories(),
        "principal": principal[is_readable],
    }
    counts = {
        f"Rows of {kind} codes with no {ids.name}, left out": (row_ids < 0).sum(),
        f"Values that are no ICD {kind} code of their version, left out": (~is_readable & (id_indices >= 0)).sum(),
    }
    remarks = [f"The {kind} codes are those in {', '.join(columns)}.", *format_count_warnings(counts)]
    return Codes(pd.DataFrame(code_table), str(ids.name), principal_column, remarks)


def _extract_code_cells(table: pd.DataFrame, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray, pd.Categorical]:
    """Return the row index, column index and raw text of each code. Each unique cell is parsed once."""
    code_indices: dict[str, int] = {}

    def iter_column_codes() -> Iterator[np.ndarray]:
        for column_index, column in enumerate(columns):
            cell_indices, unique_cells = pd.factorize(table[column])
            cell_codes = list(
                map(split_cell, strip_float_zeros(normalize_missing(pd.Series(unique_cells, dtype=str)).tolist()))
            )
            flat_codes = np.array(
                [code_indices.setdefault(code, len(code_indices)) for codes in cell_codes for code in codes], np.int32
            )
            sizes = np.array([len(codes) for codes in cell_codes], np.int64)
            counts = sizes[cell_indices]
            rows = np.repeat(np.arange(len(table)), counts)
            cell_offsets = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
            codes = flat_codes[(np.cumsum(sizes) - sizes)[cell_indices[rows]] + cell_offsets]
            yield np.stack([rows, np.full(len(rows), column_index), codes], dtype=np.int32)

    rows, column_indices, codes = np.concatenate(list(iter_column_codes()), axis=1)
    return rows, column_indices, pd.Categorical.from_codes(codes, pd.Index(list(code_indices), dtype=str))


def _check_columns(
    systems: np.ndarray, column_indices: np.ndarray, columns: Sequence[str], source: str, kind: Kind
) -> None:
    code_counts, unreadable_counts = (
        np.bincount(p, minlength=len(columns))
        for p in (column_indices, column_indices[systems == IcdRevision.UNREADABLE])
    )
    for column, is_invalid in zip(columns, 2 * unreadable_counts > code_counts + 1, strict=True):
        if is_invalid:
            raise NotesiftError(f"{source}: most values in {column} are not ICD {kind} codes. Name only code columns.")


def _read_versions(table: pd.DataFrame) -> np.ndarray:
    """Return each row's ICD version: 9, 10, or 0 if unspecified. In Medicare files, the value 0 means ICD-10."""
    source = table.attrs["source"]
    if (column := find_column(table.columns, *VERSION_COLUMNS, source=source)) is None:
        return np.zeros(len(table), np.int8)
    cells, unique_cells = pd.factorize(table[column])
    versions: list[int] = []
    for cell in clean_ids(pd.Series(unique_cells, dtype=str)):
        if (version := _VERSION.fullmatch(normalize_column_name(cell))) is None and cell:
            row = int(np.argmax(cells == len(versions))) + 1
            raise NotesiftError(f"{source}, column {column}: row {row} is neither 9 nor 10. Keep only ICD rows.")
        versions.append(int(version[1]) or 10 if version else 0)
    return np.asarray(np.array(versions, np.int8)[cells])


def _resolve_shared_codes(systems: np.ndarray, admissions: np.ndarray) -> None:
    """Resolve EITHER in place: if any code is ICD-10, it is ICD-9 only in admissions with ICD-9 codes alone."""
    shared, icd10 = systems == IcdRevision.EITHER, admissions[systems == IcdRevision.ICD10]
    is_icd9 = np.isin(admissions[shared], admissions[systems == IcdRevision.ICD9]) & ~np.isin(admissions[shared], icd10)
    systems[shared] = np.where(is_icd9 | (len(icd10) == 0), IcdRevision.ICD9, IcdRevision.ICD10)


def _find_principal(
    table: pd.DataFrame, columns: Sequence[str], rows: np.ndarray, column_indices: np.ndarray
) -> tuple[str | None, np.ndarray]:
    source = table.attrs["source"]
    if len(columns) == 1 and (column := find_column(table.columns, *ORDER_COLUMNS, source=source)):
        order = parse_numbers(table[column], source=source)
        return column, (order == min(1, order.min())).to_numpy()[rows]
    if column := find_principal_column(columns):
        return column, column_indices == columns.index(column)
    return None, np.zeros(len(rows), bool)


def _read_label_codes(source: str | Path | pd.DataFrame, id_names: Sequence[str], encoding: str) -> Codes:
    """Read label output as codes. A label is named `model_label`, unless all its model's labels are ICD codes."""
    labels = read_labels(source, encoding=encoding)
    ids, positives = group_labels_by_id(labels, id_names)
    icd9_models = [
        model
        for model, names in labels.labels.items()
        if all(parse_code(label, "diagnosis")[1] == label for label in names)
    ]
    codes = positives["label"].where(positives["model"].isin(icd9_models), positives["column"])
    icd10_models = [
        model for model, names in labels.labels.items() if model not in icd9_models and all(map(icd10.is_valid, names))
    ]
    is_icd10 = positives["model"].isin(icd10_models)
    codes[is_icd10] = positives["label"][is_icd10].map(lambda code: format_icd10_name(code, "diagnosis"))
    excluded_count = int(((ids == "") | (labels.notes["error"] != "")).sum())
    remarks = [
        f"The codes are the labels of {', '.join(labels.labels)}.",
        *format_count_warnings({f"Notes that failed or have no {ids.name}, left out": excluded_count}),
    ]
    table = pd.DataFrame({"id": positives["id"], "code": pd.Categorical(codes), "principal": False})
    return Codes(table, str(ids.name), None, remarks)
