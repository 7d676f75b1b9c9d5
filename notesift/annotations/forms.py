"""Detect and read the form of an annotation table: 0/1 columns, label lists, or one row per note and label."""

import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from notesift.annotations.dataset import Annotations
from notesift.annotations.label_lists import read_lists
from notesift.annotations.labels import (
    BINARY_VALUES,
    CLASS_NAMES,
    VALUE_COLUMNS,
    RowLabels,
    format_truncated_list,
    normalize_answers,
    parse_binary_column,
)
from notesift.annotations.options import AnnotationOptions
from notesift.annotations.tasks import TaskIndex
from notesift.corpora.cells import MISSING
from notesift.corpora.columns import describe_columns, find_column, normalize_column_name, require_column
from notesift.corpora.formats.cmc import MAJORITY, iter_cmc_docs
from notesift.corpora.formats.source import Source
from notesift.corpora.values import normalize_missing
from notesift.errors import NotesiftError

_NON_LABEL_COLUMNS = frozenset({"", "x", "index", "unnamed0", "iserror", "noteseq", "seqnum", "sex", "gender", "cgid"})
_MAX_GRADES = 5


def read_labels(
    table: pd.DataFrame,
    options: AnnotationOptions,
    reserved_columns: Collection[str | None],
    row_keys: Sequence[Hashable],
    tasks: TaskIndex,
) -> RowLabels:
    """Read each row's labels, ignoring `reserved_columns`. `row_keys` identifies each row's note and annotator."""
    source = table.attrs["source"]
    candidate_columns = [
        column
        for column in table.columns
        if column not in reserved_columns and normalize_column_name(column) not in _NON_LABEL_COLUMNS
    ]
    value_column = find_column(candidate_columns, *VALUE_COLUMNS, source=source)
    list_column: str | None
    if options.label_column:
        list_column = require_column(table.columns, options.label_column, source=source, option="--label-column")
    else:
        # As pandas and R name the column of a melted table.
        list_column = find_column(
            candidate_columns,
            *tasks.list_columns,
            *(("variable", "name") if value_column else ()),
            source=source,
        )
    columns = _find_label_columns(table, candidate_columns, (), tasks)
    list_values = table[list_column].tolist() if list_column else []
    requested = _expand_derived_labels(options.labels, [*candidate_columns, *list_values], tasks)
    selected = _find_label_columns(table, candidate_columns, requested, tasks) if requested else columns
    if list_column and list_column not in (*columns.values(), *selected.values()):
        if value_column and value_column in columns.values():
            return _read_label_value_pairs(table, read_lists(table, list_column, requested, tasks), value_column)
        if value_column and not options.label_column and _is_graded(table[value_column]):
            # Raises: a list ignores the value, so every label would be positive.
            parse_binary_column(table, value_column)
        has_quotes = any(find_column(candidate_columns, f"{column} Text") for column in selected.values())
        if options.label_column or not (has_quotes or (requested and selected)):
            binary_columns = [] if options.label_column else list(columns.values())
            _check_constant_within_notes(table, list_column, binary_columns, row_keys)
            labels = read_lists(table, list_column, requested, tasks)
            if binary_columns:
                labels.remarks.append(
                    f"The labels are those in {list_column}. --labels selects 0/1 columns: "
                    f"{format_truncated_list(binary_columns)}."
                )
            return labels
    if options.label_column and list_column:
        selected = {list_column: list_column}
    if unknown := [
        name for name in requested if tasks.normalize_label(name) not in map(tasks.normalize_label, selected.values())
    ]:
        raise NotesiftError(f"{source} has no label {unknown[0]}. {describe_columns(list(table.columns))}")
    if not selected:
        raise NotesiftError(
            f"{source} has no labels: no column of 0 and 1, and none named labels or codes. "
            f"{describe_columns(list(table.columns))} Specify a column of label lists with --label-column."
        )
    labels = _read_binary_columns(table, selected, options.blank_as_zero, tasks)
    used_columns = {*selected.values(), *labels.quotes.values(), *labels.spans.values()}
    if not requested:
        labels.unread_columns = tuple(
            name for name in candidate_columns if name not in used_columns and normalize_missing(table[name]).any()
        )
    if graded := [name for name in labels.unread_columns if _is_graded(table[name])]:
        labels.remarks.append(
            f"Not read as labels, because they contain values other than 0 and 1: {format_truncated_list(graded)}."
        )
    return labels


def _expand_derived_labels(requested: Sequence[str], names: Sequence[str], tasks: TaskIndex) -> list[str]:
    """Replace each requested derived label that is not among `names` by its source labels."""
    absent = tasks.derived.keys() & map(tasks.normalize_label, requested)
    if absent:
        absent -= set(map(tasks.normalize_label, set(names)))
    sources = [source for key in sorted(absent) for source in tasks.derived[key]]
    return [*(name for name in requested if tasks.normalize_label(name) not in absent), *sources]


def _check_constant_within_notes(
    table: pd.DataFrame, list_column: str, columns: Sequence[str], row_keys: Sequence[Hashable]
) -> None:
    for column in columns:
        if len(set(zip(row_keys, table[column].tolist(), strict=True))) > len(set(row_keys)):
            raise NotesiftError(
                f"{table.attrs['source']}: {column} differs between the rows of a note. If it is the 0/1 value of "
                "the row's label, rename it to value. If every listed label is positive, "
                f"add --label-column {list_column}."
            )


def _find_label_columns(
    table: pd.DataFrame, candidate_columns: Sequence[str], requested: Sequence[str], tasks: TaskIndex
) -> dict[str, str]:
    """Map each label to its column. A column with a few invalid values is included, so that they are reported."""
    keys = {normalize_column_name(column) for column in candidate_columns}
    matching_tasks = tasks.select_by_columns(keys)
    columns: dict[str, str] = {}
    for column in candidate_columns:
        key = normalize_column_name(column)
        if requested:
            is_label = any(tasks.normalize_label(name) == tasks.normalize_label(column) for name in requested)
        elif key in matching_tasks.ignored_columns or (key.endswith("text") and key[:-4] in keys):
            is_label = False
        else:
            is_label = f"{key}text" in keys or key in matching_tasks.aliases or _is_mostly_binary(table[column], tasks)
        if is_label:
            label = matching_tasks.aliases.get(key, column)
            if label in columns:
                raise NotesiftError(f"{table.attrs['source']} has two columns for {label}. Rename or remove one.")
            columns[label] = column
    return columns


def _match_numbered_list(column: str, tasks: TaskIndex) -> re.Match[str] | None:
    """Match the name of a list column with an optional number, such as DX2. Group 1 is its stem."""
    stems = "|".join(map(normalize_column_name, tasks.list_columns))
    return re.fullmatch(rf"({stems}|dx|diag|diagnosis)\d*", normalize_column_name(column))


def _is_mostly_binary(cells: pd.Series, tasks: TaskIndex) -> bool:
    counts = normalize_answers(cells).value_counts()
    counts = counts[~counts.index.isin(MISSING)]
    if counts.index.isin(CLASS_NAMES).any() and _match_numbered_list(str(cells.name), tasks):
        return False
    return bool(len(counts) and counts[counts.index.isin(BINARY_VALUES)].sum() >= 0.75 * counts.sum())


def _is_graded(cells: pd.Series) -> bool:
    """Whether a column has a few distinct values that resemble a label's: 1/2, 0/1/-1, or yes/no/unsure."""
    values = set(normalize_answers(cells).unique()) - MISSING
    has_answer = any(cell in BINARY_VALUES or cell in ("+", "-") for cell in values)
    return has_answer and 1 < len(values) <= _MAX_GRADES and not values <= BINARY_VALUES.keys()


def _read_binary_columns(
    table: pd.DataFrame, columns: dict[str, str], blank_as_zero: bool, tasks: TaskIndex
) -> RowLabels:
    positive: list[set[str]] = [set() for _ in range(len(table))]
    unjudged: list[set[str]] = [set() for _ in range(len(table))]
    labels_without_zeros = []
    for label, column in columns.items():
        values = parse_binary_column(table, column)
        for row in np.flatnonzero(values == 1):
            positive[row].add(label)
        if not blank_as_zero:
            for row in np.flatnonzero(np.isnan(values)):
                unjudged[row].add(label)
            if np.isnan(values).any() and not (values == 0).any() and (values == 1).any():
                labels_without_zeros.append(label)
    labels = RowLabels(tuple(columns), list(map(frozenset, positive)), list(map(frozenset, unjudged)))
    system = tasks.detect_code_system(columns)
    if system and all(system.is_well_formed(label) and system.format_code(label) == label for label in columns):
        labels.code_system = system
    columns_by_key = {normalize_column_name(column): column for column in table.columns}
    for suffix, companion_columns in (("text", labels.quotes), ("spans", labels.spans)):
        keys = {label: normalize_column_name(column) + suffix for label, column in columns.items()}
        companion_columns.update({label: columns_by_key[key] for label, key in keys.items() if key in columns_by_key})
    if labels_without_zeros:
        labels.remarks.append(
            f"{format_truncated_list(labels_without_zeros)}: only 1s and empty cells, and an empty cell is read as "
            "unjudged. If it means 0, add --blank-as-zero."
        )
    return labels


def _read_label_value_pairs(table: pd.DataFrame, lists: RowLabels, column: str) -> RowLabels:
    """Read a table in which each row judges only the label that it lists, with its value in `column`."""
    values, empty = parse_binary_column(table, column), frozenset[str]()
    judged = [
        empty if np.isnan(answer) else row_labels for row_labels, answer in zip(lists.positive, values, strict=True)
    ]
    unjudged_by_judged = {row_labels: frozenset(lists.names) - row_labels for row_labels in set(judged)}
    positive = [row_labels if answer == 1 else empty for row_labels, answer in zip(lists.positive, values, strict=True)]
    return replace(
        lists, positive=positive, unjudged=[unjudged_by_judged[row_labels] for row_labels in judged], form="pairs"
    )


def merge_numbered_columns(table: pd.DataFrame, tasks: TaskIndex) -> pd.DataFrame:
    """Merge numbered columns of labels or codes, such as DX1, DX2 and DX3, into one column of lists."""
    columns_by_stem: dict[str, list[str]] = {}
    for column in table.columns:
        if (match := _match_numbered_list(column, tasks)) and not _is_mostly_binary(table[column], tasks):
            columns_by_stem.setdefault(match[1], []).append(column)
    for stem, columns in columns_by_stem.items():
        name = stem if find_column([stem], *tasks.list_columns) else "codes"
        if len(columns) > 1 and not find_column(table.columns.difference(columns), *tasks.list_columns):
            cells = zip(*(normalize_missing(table[column]) for column in columns), strict=True)
            table = table.drop(columns=columns).assign(**{name: [";".join(filter(None, row)) for row in cells]})
    return table


def add_coders(annotations: Annotations, path: Path) -> Annotations:
    """Add each coder's codes from the CMC file at `path`."""
    format_code = annotations.code_system.format_code if annotations.code_system else str.strip
    codes_by_note: dict[str, dict[str, set[str]]] = {}
    for doc in iter_cmc_docs(Source(path)):
        codes_by_coder = codes_by_note.setdefault(doc.get("id", "").strip(), {})
        for code in doc.iter("code"):
            if (coder := code.get("origin", MAJORITY)) != MAJORITY and code.text:
                codes_by_coder.setdefault(coder, set()).add(format_code(code.text))
    coders = sorted({coder for codes_by_coder in codes_by_note.values() for coder in codes_by_coder})
    coded_notes = [
        replace(note, coders={coder: frozenset(codes_by_note.get(note.note_id, {}).get(coder, ())) for coder in coders})
        for note in annotations.notes
    ]
    return replace(annotations, notes=coded_notes, form="cmc")
