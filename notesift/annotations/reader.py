"""Read an annotation file of any supported form."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from notesift.annotations.dataset import (
    DRAW_PROBABILITY,
    STRATUM,
    TRAINING_ONLY,
    AnnotatedNote,
    Annotations,
    Cohort,
)
from notesift.annotations.forms import add_coders, merge_numbered_columns, read_labels
from notesift.annotations.join import join_annotated_pieces, join_notes
from notesift.annotations.labels import (
    RowLabels,
    build_cell_error,
    format_truncated_list,
    parse_binary_column,
)
from notesift.annotations.merge import (
    MERGE_RULE_DESCRIPTIONS,
    Vote,
    build_ratings,
    is_adjudicator,
    merge_votes,
    select_latest_votes,
)
from notesift.annotations.options import AnnotationOptions
from notesift.annotations.quotes import QuoteFinder, Span
from notesift.annotations.runs import read_run
from notesift.annotations.tasks import TaskIndex, get_task_index
from notesift.annotations.units import UNIT_COLUMNS, discount_empty_notes, read_sampled_units
from notesift.corpora.cells import MISSING, restore_escaped_formula
from notesift.corpora.columns import describe_columns, find_column, get_candidate_names, is_header, require_column
from notesift.corpora.formats.source import get_format_suffix
from notesift.corpora.labels import is_label_output
from notesift.corpora.notes import (
    ADMISSION_COLUMNS,
    ID_COLUMNS,
    PATIENT_COLUMNS,
    TEXT_COLUMNS,
    describe_spreadsheet_damage,
)
from notesift.corpora.rows import wrap_rows_in_memory
from notesift.corpora.selection import Selection
from notesift.corpora.tables import read_table
from notesift.corpora.values import clean_ids, normalize_missing
from notesift.errors import NotesiftError
from notesift.models.task import TaskSpec

ANNOTATOR_COLUMNS = ("operator", "annotator", "reviewer", "rater", "coder")
_COHORTS: dict[str, Cohort] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "test", "testing", "holdout"), "validation"),
}


def read_annotations(
    source: str | Path | pd.DataFrame,
    options: AnnotationOptions = AnnotationOptions(),
    tasks: Sequence[TaskSpec] = (),
    *,
    allow_run: bool = False,
) -> Annotations:
    """Read annotated notes in file order, merging each note's rows.

    Args:
        source: The path of an annotation file, or a DataFrame.
        options: Column names, row filters and the merge rule.
        tasks: Tasks whose aliases, derived labels and code systems take precedence over the registered tasks'.
        allow_run: Accept the output of `notesift label`. The caller must report its metrics as agreement.

    Returns:
        The notes that have both a text and a judged label, with warnings in `remarks`.
    """
    if options.merge not in MERGE_RULE_DESCRIPTIONS:
        raise NotesiftError(f"merge must be one of {', '.join(MERGE_RULE_DESCRIPTIONS)}; got {options.merge!r}.")
    task_index = TaskIndex([*tasks, *get_task_index().specs])
    expect = [
        *get_candidate_names(options.text_column, TEXT_COLUMNS),
        *get_candidate_names(options.id_column, ID_COLUMNS),
        *task_index.list_columns,
        "hadm_id",
    ]
    table = read_table(source, encoding=options.encoding, expect=expect)
    table = table.loc[:, table.columns != ""]
    if table.columns.has_duplicates:
        if not is_header(columns := list(table.columns)):
            raise NotesiftError(f"{table.attrs['source']} has duplicate column names. {describe_columns(columns)}")
        duplicate = table.columns[table.columns.duplicated()][0]
        raise NotesiftError(f"{table.attrs['source']} has two columns named {duplicate}. Rename or remove one.")
    if table.empty:
        raise NotesiftError(f"{table.attrs['source']} has no annotated notes.")
    # Columns that the user names in a label run, such as gold labels from --keep, are ordinary annotations.
    names_columns = options.label_column or any(find_column(table.columns, label) for label in options.labels)
    if not names_columns and is_label_output(list(table.columns), list(table.iloc[0])):
        if not allow_run:
            raise NotesiftError(
                f"{table.attrs['source']} is a label run, and this requires human annotations. "
                "'notesift evaluate' measures agreement with a model's labels."
            )
        return read_run(source, options)
    if not options.label_column:
        table = merge_numbered_columns(table, task_index)
    remarks: list[str] = []
    table = join_annotated_pieces(table, options, remarks)
    if options.notes:
        table = join_notes(table, options, task_index, remarks)
    table = _filter_rows(table, options.where, remarks)
    annotations = _AnnotationReader(table, options, task_index, remarks).build_annotations()
    if not isinstance(source, pd.DataFrame) and get_format_suffix(Path(source)) == ".xml":
        return add_coders(annotations, Path(source))
    return annotations


def _filter_rows(table: pd.DataFrame, where: Sequence[str], remarks: list[str]) -> pd.DataFrame:
    if not where:
        return table
    rows = wrap_rows_in_memory(list(table.columns), [])
    selection = Selection(rows, where, include_withdrawn=True)
    selected_rows = table[[selection.is_selected(row) for row in table.itertuples(index=False, name=None)]]
    selection.check_matches()
    remarks += selection.describe_unmatched_values()
    return selected_rows


def _join_cells(cells: Sequence[str], rows: Sequence[int]) -> str:
    if len(rows) == 1:
        return cells[rows[0]]
    return ";".join(sorted({cells[row].strip() for row in rows if cells[row].strip().lower() not in MISSING}))


class _AnnotationReader:
    def __init__(self, table: pd.DataFrame, options: AnnotationOptions, tasks: TaskIndex, remarks: list[str]) -> None:
        self.table, self.options, self.remarks = table, options, remarks
        self.source: str = table.attrs["source"]
        self.text_column = require_column(
            table.columns,
            *get_candidate_names(options.text_column, TEXT_COLUMNS),
            source=self.source,
            option="--text-column, or give the notes with --notes",
        )
        self.reserved_columns = {self.text_column, *table.attrs.get("joined", ())}
        self.texts: list[str] = table[self.text_column].tolist()
        self.ids = self._read_cells(ID_COLUMNS, options.id_column, "--id-column")
        self.patients = self._read_cells(PATIENT_COLUMNS, options.patient_column, "--patient-column")
        self.admissions = self._read_cells(ADMISSION_COLUMNS)
        self.annotators = self._read_cells(ANNOTATOR_COLUMNS, options.annotator_column, "--annotator-column")
        self.adjudicated = self._read_flags("adjudicated")
        self.cohorts = self._read_cohorts()
        self.strata = self._read_strata()
        self.draw_probabilities = self._read_draw_probabilities()
        self.units = read_sampled_units(table, self.strata, self.draw_probabilities)
        if find_column(table.columns, UNIT_COLUMNS[0]):
            self.reserved_columns |= {find_column(table.columns, name) for name in UNIT_COLUMNS}
        notes = zip(self.ids, self.texts, self.annotators, self.adjudicated, strict=True)
        row_keys = [(note_id or text, *annotator_key) for note_id, text, *annotator_key in notes]
        self.labels: RowLabels = read_labels(table, options, self.reserved_columns, row_keys, tasks)
        self.quote_cells = {label: table[column].tolist() for label, column in self.labels.quotes.items()}
        self.span_cells = {label: table[column].tolist() for label, column in self.labels.spans.items()}
        text_columns = {self.text_column, *self.labels.quotes.values(), *self.labels.spans.values()}
        self.metadata_cells = {column: table[column].tolist() for column in table.columns if column not in text_columns}
        self.unmatched_quotes: list[str] = []

    def build_annotations(self) -> Annotations:
        groups = list(map(self._drop_picked_rows, self._group_rows_by_note()))
        votes = [self._read_votes(rows) for rows in groups]
        notes = [self._build_note(rows, note_votes) for rows, note_votes in zip(groups, votes, strict=True)]
        if merged_count := sum(len(note_votes) > 1 for note_votes in votes):
            self.remarks.append(
                f"{merged_count:,} notes have several rows: {MERGE_RULE_DESCRIPTIONS[self.options.merge]}."
            )
        if self.unmatched_quotes:
            self.remarks.append(
                f"{len(self.unmatched_quotes):,} quotes were not found in full in their notes, and the missing "
                f"parts are excluded from training: {format_truncated_list(self.unmatched_quotes, 5)}."
            )
        if empty_ids := [note.note_id for note in notes if not note.text.strip()]:
            self.remarks.append(f"{len(empty_ids):,} notes have no text, and are excluded.")
            notes = discount_empty_notes(notes)
        if corrupt_notes := [note for note in notes if describe_spreadsheet_damage(note.text)]:
            summary = (
                f"{len(corrupt_notes):,} notes were corrupted by a spreadsheet, and are excluded: "
                f"{format_truncated_list([note.note_id for note in corrupt_notes], 5)}. "
                f"{describe_spreadsheet_damage(corrupt_notes[0].text)}"
            )
            if len(corrupt_notes) == len(notes):
                raise NotesiftError(f"{self.source}: {summary}")
            self.remarks.append(summary)
            notes = [note for note in notes if not describe_spreadsheet_damage(note.text)]
        unjudged_notes = [note for note in notes if len(note.unjudged) == len(self.labels.names)]
        if unjudged_notes:
            self.remarks.append(f"{len(unjudged_notes):,} notes have no judged label, and are excluded.")
        notes = [note for note in notes if note.text.strip() and len(note.unjudged) < len(self.labels.names)]
        if not notes:
            raise NotesiftError(f"{self.source} has no note with both a text and a judged label.")
        if duplicate_count := len(notes) - len({note.text for note in notes}):
            self.remarks.append(
                f"{duplicate_count:,} notes duplicate another note's text, and are counted separately. Rows are "
                "merged only if they share an id."
            )
        is_exhaustive = self.labels.form == "lists" or self.labels.code_system is not None
        return Annotations(
            notes,
            self.labels.names,
            form="lists" if is_exhaustive and not self.options.labels else "columns",
            code_system=self.labels.code_system,
            name=self.source,
            ratings=build_ratings(votes, self.labels.names),
            remarks=(*self.remarks, *self.labels.remarks),
            unread_columns=self.labels.unread_columns,
            empty_note_ids=frozenset(empty_ids),
        )

    def _find_column(self, default_names: Sequence[str], requested: str | None = None, option: str = "") -> str | None:
        if requested:
            column: str | None = require_column(self.table.columns, requested, source=self.source, option=option)
        else:
            column = find_column(self.table.columns, *default_names, source=self.source)
        self.reserved_columns |= {column}
        return column

    def _read_cells(self, default_names: Sequence[str], requested: str | None = None, option: str = "") -> list[str]:
        column = self._find_column(default_names, requested, option)
        return clean_ids(self.table[column]).tolist() if column else [""] * len(self.table)

    def _read_flags(self, name: str) -> list[bool]:
        column = self._find_column([name])
        return list(parse_binary_column(self.table, column) == 1) if column else [False] * len(self.table)

    def _read_cohorts(self) -> list[Cohort | None]:
        names = [cell.lower() for cell in self._read_cells(["cohort", "split"])]
        invalid_rows = [row for row, name in enumerate(names) if name and name not in _COHORTS]
        column = self._find_column(["cohort", "split"]) or ""
        if invalid_rows and any(name in _COHORTS for name in names):
            raise build_cell_error(self.table, column, invalid_rows[0], "Expected train, validation or an empty cell.")
        if invalid_rows:
            self.remarks.append(
                f"The {column} column contains neither train nor validation, so it does not set the split."
            )
        return [_COHORTS.get(name) for name in names]

    def _read_strata(self) -> list[str]:
        """Read each row's stratum. Unlike an id, a stratum can be named "none"."""
        cells = self.table[column].str.strip() if (column := self._find_column([STRATUM])) else [""] * len(self.table)
        return ["" if cell.lower() in MISSING else cell for cell in cells]

    def _read_draw_probabilities(self) -> list[float | None]:
        """Read each row's draw probability; None for a training-only note."""
        training_only, column = self._read_flags(TRAINING_ONLY), self._find_column([DRAW_PROBABILITY])
        if column is None:
            return [None if is_training_only else 1.0 for is_training_only in training_only]
        self.texts = [restore_escaped_formula(text) for text in self.texts]
        draw_probabilities: list[float | None] = []
        for row, cell in enumerate(normalize_missing(self.table[column])):
            try:
                probability = float(cell.replace(",", ".")) if cell and not training_only[row] else None
            except ValueError:
                probability = 0
            if probability is not None and not 0 < probability <= 1:
                raise build_cell_error(self.table, column, row, "Expected a probability in (0, 1] or an empty cell.")
            draw_probabilities.append(probability)
        return draw_probabilities

    def _group_rows_by_note(self) -> list[list[int]]:
        by_text = self.options.merge == "first" or any(self.annotators) or self.labels.form == "pairs"
        groups: dict[object, list[int]] = {}
        for row, (note_id, text) in enumerate(zip(self.ids, self.texts, strict=True)):
            key = note_id if note_id and self.options.merge != "first" else (text,) if by_text else row
            rows = groups.setdefault(key, [])
            if rows and not self.texts[rows[0]].strip():
                self.texts[rows[0]] = text
            if rows and text.strip() and self.texts[rows[0]].split() != text.split():
                first, second = (self.table.index[row_index] + 1 for row_index in (rows[0], row))
                raise NotesiftError(
                    f"{self.source}: data rows {first} and {second} have the same id but different texts. "
                    "Specify a column of unique note ids with --id-column."
                )
            rows.append(row)
        return list(groups.values())

    def _drop_picked_rows(self, rows: list[int]) -> list[int]:
        """If a note was sampled, drop its training-only rows, which would otherwise vote in the metrics."""
        if len(rows) == 1 or not any(self.draw_probabilities[row] for row in rows):
            return rows
        kept_rows = [row for row in rows if self.draw_probabilities[row] or self._is_adjudicated(row)]
        self.texts[kept_rows[0]] = self.texts[rows[0]]  # only the first row is sure to have the text
        return kept_rows

    def _is_adjudicated(self, row: int) -> bool:
        return self.adjudicated[row] or is_adjudicator(self.annotators[row])

    def _read_votes(self, rows: list[int]) -> list[Vote]:
        positive, unjudged = self.labels.positive, self.labels.unjudged
        votes = [
            Vote(
                self.annotators[row] or (f"row {row_number} of its note" if self.labels.form == "columns" else ""),
                self._is_adjudicated(row),
                positive[row],
                unjudged[row],
            )
            for row_number, row in enumerate(rows, 1)
        ]
        if self.labels.form == "columns":
            return votes
        if self.labels.form == "pairs":
            return [
                vote._replace(unjudged=frozenset()) if self.options.blank_as_zero else vote
                for vote in select_latest_votes(votes)
            ]
        # Lists are often written with one label per row, so take the union of each annotator's rows.
        lists: dict[tuple[str, bool], frozenset[str]] = {}
        for vote in votes:
            lists[vote[:2]] = lists.get(vote[:2], frozenset()) | vote.positive
        return [Vote(*annotator_key, labels, frozenset()) for annotator_key, labels in lists.items()]

    def _build_note(self, rows: list[int], votes: list[Vote]) -> AnnotatedNote:
        first = rows[0]
        cohorts = Counter(cohort for row in rows if (cohort := self.cohorts[row]))
        if len(cohorts) > 1 and self.options.merge != "first":
            column = self._find_column(["cohort", "split"]) or ""
            raise build_cell_error(
                self.table, column, rows[-1], "This note's rows are in both cohorts. Assign them to one."
            )
        cohort = next(iter(cohorts), None)
        rows = [row for row in rows if self.cohorts[row] in (cohort, None)]
        positive, unjudged = merge_votes(votes, self.options.merge)
        quotes = {
            label: quote_texts
            for label, cells in self.quote_cells.items()
            if (quote_texts := tuple(cells[row] for row in rows if cells[row].strip().lower() not in MISSING))
        }
        metadata_rows = rows[:1] if self.options.merge == "first" else rows
        sampled_row = next((row for row in rows if self.draw_probabilities[row]), first)
        note = AnnotatedNote(
            note_id=self.ids[first] or str(self.table.index[first] + 1),
            text=self.texts[first],
            labels=positive,
            unjudged=unjudged,
            quotes=quotes,
            patient=next((self.patients[row] for row in rows if self.patients[row]), None),
            admission=next((self.admissions[row] for row in rows if self.admissions[row]), None),
            cohort=cohort,
            weight=1 / (self.draw_probabilities[sampled_row] or 1),
            stratum=self.strata[sampled_row] or None,
            training_only=self.draw_probabilities[sampled_row] is None,
            units=tuple(dict.fromkeys(unit for row in rows if (unit := self.units[row]))),
            columns={column: _join_cells(cells, metadata_rows) for column, cells in self.metadata_cells.items()},
        )
        return replace(note, passages=self._find_passages(note, rows)) if quotes or self.span_cells else note

    def _find_passages(self, note: AnnotatedNote, rows: list[int]) -> dict[str, tuple[Span, ...]]:
        finder, passages = QuoteFinder(note.text), {}
        for label in (label for label in self.labels.names if label in note.labels):
            spans: set[Span] = set()
            for row in (row for row in rows if label in self.labels.positive[row]):
                quote = self.quote_cells[label][row] if label in self.quote_cells else ""
                if recorded_spans := self._read_recorded_offsets(note.text, label, row, quote):
                    spans.update(recorded_spans)
                elif quote.strip().lower() not in MISSING:
                    quote_spans, is_complete = finder.find_quotes(quote)
                    spans.update(quote_spans)
                    if not is_complete:
                        self.unmatched_quotes.append(f"{label} in data row {self.table.index[row] + 1}")
            if spans:
                passages[label] = tuple(sorted(spans))
        return passages

    def _read_recorded_offsets(self, text: str, label: str, row: int, quote: str) -> list[Span]:
        """Return the offsets that a review recorded, or none if they no longer match `quote` in `text`."""
        cell = self.span_cells[label][row] if label in self.span_cells else ""
        spans = [(int(start), int(end)) for start, end in re.findall(r"(\d+)-(\d+)", cell)]
        normalized_quote = "".join(quote.split())
        is_valid = all(
            start < end <= len(text) and (not normalized_quote or "".join(text[start:end].split()) in normalized_quote)
            for start, end in spans
        )
        return spans if is_valid else []
