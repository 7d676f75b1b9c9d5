"""Stream the notes of a table: column resolution, row selection and integrity checks."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from notesift.corpora.columns import get_candidate_names
from notesift.corpora.formats.documents import UnreadableText
from notesift.corpora.formats.json_lines import ABSENT
from notesift.corpora.pieces import LINE_COLUMNS, iter_whole_notes
from notesift.corpora.rows import Rows, open_rows
from notesift.corpora.selection import Selection, parse_condition
from notesift.errors import NotesiftError

TEXT_COLUMNS = ("text", "note_text", "report_text")
ID_COLUMNS = ("note_id", "row_id", "report_id", "document_id", "doc_id", "id")
PATIENT_COLUMNS = ("subject_id", "patient_id", "person_id", "mrn")
ADMISSION_COLUMNS = ("hadm_id", "visit_occurrence_id", "encounter_id", "admission_id", "visit_id")
LEVELS = {"admission": ADMISSION_COLUMNS, "patient": PATIENT_COLUMNS}
"""The words that `--by` and `--unit` take in place of a column."""
CATEGORY_COLUMNS = ("category", "note_type")
TIME_COLUMNS = ("charttime", "note_datetime", "datetime", "timestamp")
DATE_COLUMNS = ("chartdate", "note_date", "date")

_EXCEL_CELL_LIMIT = 32_767
_EXCEL_ERRORS = ("#NAME?", "#VALUE!", "#REF!")


@dataclass(frozen=True, slots=True)
class NoteOptions:
    text_column: str | None = None
    id_column: str | None = None
    encoding: str = "utf-8"
    keep: tuple[str, ...] = ()
    """Columns to pass through to the output."""
    where: tuple[str, ...] = ()
    """Conditions such as `CATEGORY=Nursing` or `CATEGORY!=Radiology`."""
    include_withdrawn: bool = False

    @property
    def text_names(self) -> tuple[str, ...]:
        return get_candidate_names(self.text_column, TEXT_COLUMNS)

    @property
    def id_names(self) -> tuple[str, ...]:
        return get_candidate_names(self.id_column, ID_COLUMNS)

    @property
    def names(self) -> tuple[str, ...]:
        """Every column that may be read."""
        conditions = (parse_condition(condition).column for condition in self.where)
        return (*self.text_names, *self.id_names, *self.keep, *conditions, "iserror", *LINE_COLUMNS)


class Note(NamedTuple):
    note_id: str
    text: str
    kept: tuple[str, ...] = ()
    error: str = ""
    """The error message, if the reader detected that the note cannot be labelled."""
    position: int = 0
    """The 0-based row index in the table, before filtering."""


def describe_spreadsheet_damage(text: str) -> str:
    """Describe how a spreadsheet corrupted `text`, or return "". Applies to every format, as it survives conversion."""
    if text in _EXCEL_ERRORS:
        return f"A spreadsheet evaluated the note as a formula, and replaced it with {text}."
    if len(text) > _EXCEL_CELL_LIMIT // 2:
        # Excel counts UTF-16 code units, and an export may expand each LF to CRLF.
        lengths = (len(text), len(text.encode("utf-16-le", "surrogatepass")) // 2)
        if any(_EXCEL_CELL_LIMIT in (length, length - text.count("\r\n")) for length in lengths):
            return f"The note has exactly {_EXCEL_CELL_LIMIT:,} characters, Excel's cell limit, so it was truncated."
    return ""


class Notes:
    """One pass over the selected notes. With no id column, a note's id is its row's number, from 1."""

    def __init__(self, rows: Rows, options: NoteOptions) -> None:
        self.rows, self.source = rows, rows.source
        directory_hint = ", or, for files of one note each, pass their directory" * (
            self.source.path.suffix.lower() == ".txt"
        )
        self._text_index = rows.require_column_index(*options.text_names, option=f"--text-column{directory_hint}")
        self._id_index = (
            rows.require_column_index(options.id_column) if options.id_column else rows.find_column_index(*ID_COLUMNS)
        )
        self._kept_indices = list(dict.fromkeys(rows.require_column_index(name) for name in options.keep))
        self.selection = Selection(rows, options.where, include_withdrawn=options.include_withdrawn)
        self.text_column = rows.columns[self._text_index]
        self.id_column = None if self._id_index is None else rows.columns[self._id_index]
        self.kept_columns = [rows.columns[index] for index in self._kept_indices]
        self.counts: Counter[str] = self.selection.counts
        self._id_hashes = array("q")  # a set of two million ids would take 200 MB

    def __iter__(self) -> Iterator[Note]:
        for position, row in iter_whole_notes(self.rows, self._id_index, self._text_index):
            if not self.selection.is_selected(row):
                continue
            note_id = str(position + 1) if self._id_index is None else row[self._id_index].strip()
            text, kept, error = row[self._text_index], tuple([str(row[index]) for index in self._kept_indices]), ""
            if text is ABSENT:
                error = f"The object on line {self.rows.number} has no {self.text_column} key."
            elif isinstance(text, UnreadableText):
                error = text.reason
            elif corruption := describe_spreadsheet_damage(text):
                error = corruption
            elif not text or text.isspace():
                self.counts["empty"] += 1
            if note_id:
                self._id_hashes.append(hash(note_id))
            else:
                self.counts["no_id"] += 1
            self._check_encodable((note_id, *kept))
            yield Note(note_id, text or "", kept, error, position)

    def get_warnings(self) -> list[str]:
        """Return the warnings about the input. Call it after reading all notes."""
        import numpy as np

        remarks = [*self.source.remarks, *self.source.describe_skipped(), *self.selection.describe_unmatched_values()]
        hashes = np.sort(self._id_hashes)
        if duplicate_count := np.count_nonzero(hashes[1:] == hashes[:-1]):
            remarks.append(
                f"Notes that repeat an earlier {self.id_column}, and have rows of their own: {duplicate_count:,}. "
                "If another column has unique note ids, specify it with --id-column."
            )
        return remarks

    def check_no_text_is_kept(self, quote: bool) -> None:
        if not quote and self.text_column in (*self.kept_columns, self.id_column):
            raise NotesiftError(
                f"--no-text excludes note text, so {self.text_column} cannot be the id column or a --keep column."
            )

    def _check_encodable(self, cells: Iterable[str]) -> None:
        try:
            "".join(cells).encode()
        except UnicodeError:
            raise self.rows.build_error(
                "the id or a kept cell contains an unpaired surrogate, which is invalid Unicode."
            ) from None


@contextmanager
def open_notes(path: str | Path, options: NoteOptions = NoteOptions()) -> Iterator[Notes]:
    with open_rows(path, encoding=options.encoding, expect=options.names) as rows:
        yield Notes(rows, options)
