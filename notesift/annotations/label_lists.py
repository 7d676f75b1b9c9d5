"""Parse cells that list labels or codes."""

import re
from collections.abc import Sequence

import pandas as pd

from notesift.annotations.labels import (
    RowLabels,
    build_cell_error,
    format_truncated_list,
)
from notesift.annotations.tasks import TaskIndex
from notesift.corpora.cells import NO_VALUE
from notesift.errors import NotesiftError
from notesift.terminology.code_system import CodeSystem

_EMPTY_LISTS = NO_VALUE | {"character(0)", "set()", "()"}
_BRACKETS = re.compile(r"""(?:c|list)\((.*)\)|\((['"].*)\)|\[(.*)\]|\{(.*)\}""", re.DOTALL)


def split_list(cell: str, codes: bool = False) -> list[str]:
    """Split `a;b`, `a, b`, `a|b`, a JSON or Python list, tuple or set, or R's `c()`.

    With `codes`, whitespace is also a separator and NA is dropped. Otherwise NA among other items is kept: it may mean
    sodium.
    """
    if cell.strip().lower() in _EMPTY_LISTS:
        return []
    brackets = _BRACKETS.fullmatch(cell.strip())
    inner = brackets[brackets.lastindex or 0] if brackets else cell
    if quoted := brackets and re.findall(r"\"([^\"]*)\"|'([^']*)'", inner):
        items = [double or single for double, single in quoted]
    else:
        items = re.split(r"[;|,\s]" if codes else r"[;|\n]" if re.search(r"[;|\n]", inner) else ",", inner)
    missing_values = NO_VALUE if codes else {""} if quoted else NO_VALUE - {"na"}
    return [item.strip() for item in items if item.strip().lower() not in missing_values]


def read_lists(table: pd.DataFrame, column: str, requested: Sequence[str], tasks: TaskIndex) -> RowLabels:
    cells = table[column].tolist()
    items = {item for cell in set(cells) for item in split_list(cell, codes=True)}
    system = tasks.detect_code_system(items, column)
    lists = [split_list(cell, codes=system is not None) for cell in cells]
    remarks: list[str] = []
    canonical_names = (
        normalize_codes(table, column, lists, system, remarks)
        if system
        else _normalize_label_case(table, column, lists)
    )
    names = sorted(set(canonical_names.values()))
    if "na" in map(str.lower, names) and (
        na_rows := [row for row, cell in enumerate(cells) if cell.strip().lower() == "na"]
    ):
        raise build_cell_error(
            table, column, na_rows[0], "Other rows list NA as a label, but here it may mean none. Rename the label."
        )
    if unknown := [name for name in requested if tasks.normalize_label(name) not in map(tasks.normalize_label, names)]:
        raise NotesiftError(
            f"No note of {table.attrs['source']} has the label {unknown[0]}. It has {format_truncated_list(names)}."
        )
    if requested:
        names = [name for name in names if tasks.normalize_label(name) in map(tasks.normalize_label, requested)]
    selected = frozenset(names)
    positive = [selected.intersection(canonical_names[item] for item in row) for row in lists]
    labels = RowLabels(
        tuple(names), positive, [frozenset()] * len(positive), "lists", code_system=system, remarks=remarks
    )
    if not names:
        raise NotesiftError(f"{table.attrs['source']} has no labels: its {column} column is empty.")
    if system and (invalid := [code for code in names if not system.is_valid(code)]):
        labels.remarks.append(f"Codes not in {system.name} are kept as written: {format_truncated_list(invalid)}.")
    if system and (subdivided := [code for code in names if system.is_valid(code) and not system.is_billable(code)]):
        labels.remarks.append(
            "These codes have subdivisions, which are mapped to them unless the file also has the subdivisions: "
            f"{format_truncated_list(subdivided)}. "
            "They may be older than the subdivisions, or a spreadsheet may have dropped a final 0."
        )
    return labels


def _normalize_label_case(table: pd.DataFrame, column: str, lists: list[list[str]]) -> dict[str, str]:
    """Map each item to its first spelling, ignoring case and spacing: `Edema` and `edema` are one label."""
    first_spellings: dict[str, str] = {}
    for row, items in enumerate(lists):
        if any(len(item) > 100 for item in items):
            raise build_cell_error(
                table, column, row, "Expected a list of labels of at most 100 characters each. Check --label-column."
            )
    return {
        item: first_spellings.setdefault(" ".join(item.casefold().split()), item) for items in lists for item in items
    }


def normalize_codes(
    table: pd.DataFrame, column: str, lists: list[list[str]], system: CodeSystem, remarks: list[str]
) -> dict[str, str]:
    """Map each item of `lists`, which has one entry per row of `table`, to its dotted code."""
    has_dots = any("." in item for items in lists for item in items)
    dotted: dict[str, str] = {}
    for row, items in enumerate(lists):
        for item in (item for item in items if item not in dotted):
            category, dot, decimals = item.upper().partition(".")
            # With dots, the leading zeros that a spreadsheet dropped can be restored: 38.9 is 038.9.
            code = (
                (category.zfill(system.category_width) if has_dots and category.isdigit() else category)
                + dot
                + decimals
            )
            if not system.is_well_formed(code):
                raise build_cell_error(
                    table,
                    column,
                    row,
                    f"Expected {system.name} codes with their leading zeros, such as {system.example}.",
                )
            dotted[item] = system.format_code(code)
    if not has_dots:
        _check_leading_zeros(table, column, lists, system, remarks)
    return dotted


def _check_leading_zeros(
    table: pd.DataFrame, column: str, lists: list[list[str]], system: CodeSystem, remarks: list[str]
) -> None:
    """Reject an undotted code that is billable only with leading zeros: `389` may be 038.9, read as a number."""
    items = {item for row in lists for item in row}
    zero_padded = {
        item: code
        for item in items
        for code in ("00" + item, "0" + item)
        if item.isdigit() and not item.startswith("0") and system.is_billable(code)
    }
    has_unambiguous_category = any(
        system.is_valid(item) and not system.is_billable(item) for item in items - zero_padded.keys()
    )
    if has_unambiguous_category and all("." not in system.format_code(item) for item in items):
        return
    # A spreadsheet converts only cells of one code, so the zeros in a longer list say nothing about those.
    if any(len(row) == 1 and row[0].startswith("0") for row in lists):
        return
    lists_keep_zeros = any(item.startswith("0") for item in items)
    ambiguous: dict[str, str] = {}
    for row_index, row in enumerate(lists):
        for item in zero_padded.keys() & row if len(row) == 1 or not lists_keep_zeros else ():
            ambiguous[item] = f"{item} (or {system.format_code(zero_padded[item])})"
            if not system.is_billable(item):
                message = (
                    f"{item} may be {system.format_code(zero_padded[item])} without its leading zeros, which a "
                    "spreadsheet drops. Export the codes as text, or write them with dots."
                )
                raise build_cell_error(table, column, row_index, message)
    if ambiguous:
        remarks.append(
            "These codes are read as written, but are ambiguous if leading zeros were dropped: "
            f"{format_truncated_list(sorted(ambiguous.values()))}."
        )
