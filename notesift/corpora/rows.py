"""Stream any supported file as rows of strings."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from notesift.corpora.columns import find_column, normalize_column_name, require_column
from notesift.corpora.formats.cmc import read_xml
from notesift.corpora.formats.note_files import (
    SKIPPED_FILES,
    TEXT_SUFFIXES,
    is_note_file,
    read_note_files,
    read_zip_notes,
)
from notesift.corpora.formats.source import STANDARD_INPUT, Records, Source, get_format_suffix
from notesift.corpora.formats.text_formats import read_text_format
from notesift.corpora.run_record import get_record_path
from notesift.errors import NotesiftError

_UNSUPPORTED_SUFFIXES = {
    ".xls",
    ".ods",
    ".sas7bdat",
    ".dta",
    ".sav",
    ".rds",
    ".feather",
    ".pdf",
    ".docx",
    ".tar",
    ".7z",
}


class Rows:
    """A table's columns, and one pass over its rows. Every row has a string for each column; none is ever dropped."""

    def __init__(self, source: Source, records: Records) -> None:
        self.source, self._records = source, records
        self.number, self.columns = next(records)
        self._header_number = self.number

    def __iter__(self) -> Iterator[list[str]]:
        has_rows = self.number != self._header_number
        for number, row in self._records:
            self.number, has_rows = number, True
            yield row
        if not has_rows and (skipped := self.source.describe_skipped()):
            raise NotesiftError(f"{self.source} holds no notes. {' '.join(skipped)}")

    def find_column_index(self, *names: str) -> int | None:
        """Return the index of the column that matches the earliest of `names`, or None."""
        column = find_column(self.columns, *names, source=self.source)
        return None if column is None else self.columns.index(column)

    def require_column_index(self, *names: str, option: str = "") -> int:
        return self.columns.index(require_column(self.columns, *names, source=self.source, option=option))

    def build_error(self, message: str) -> NotesiftError:
        """Build an error that includes the line or row number of the last row read."""
        return self.source.build_error(self.number, message)


@contextmanager
def open_rows(path: str | Path, *, encoding: str = "utf-8", expect: Iterable[str] = ()) -> Iterator[Rows]:
    """Open a table; `-` is standard input. The column names in `expect` are used to locate the header row."""
    if _is_unmodified_output(Path(path)):
        encoding = "utf-8"
    source = Source(Path(path), encoding, frozenset(map(normalize_column_name, expect)) - {""})
    if source.path != STANDARD_INPUT and not source.path.exists():
        raise NotesiftError(f"{source} does not exist.")
    with closing(_read_records(source)) as records:
        rows = Rows(source, records)
        if not any(rows.columns):
            raise NotesiftError(f"{source} is empty.")
        yield rows


def _is_unmodified_output(path: Path) -> bool:
    """Whether `path` is no newer than its run record, and thus still in the UTF-8 that the run wrote."""
    return (
        path.is_file()
        and (record := get_record_path(path)).is_file()
        and path.stat().st_mtime_ns <= record.stat().st_mtime_ns
    )


def wrap_rows_in_memory(columns: list[str], rows: Iterable[list[str]]) -> Rows:
    def iter_records() -> Records:
        yield 0, columns
        yield from enumerate(rows, 1)

    return Rows(Source(Path("The table"), unit="row"), iter_records())


def list_input_files(path: Path) -> list[Path]:
    """The files that `open_rows` reads, in its order: the file itself, or a directory's notes or Parquet parts."""
    if not path.is_dir():
        return [path]
    files = [file for file in _list_visible_files(path) if file.suffix.lower() == ".parquet" or is_note_file(file)]
    if not files:
        raise NotesiftError(
            f"{path} is a directory with no .txt, .html, .rtf, .xml, .hl7, FHIR or .parquet files. "
            "Pass a file, or a directory of such files."
        )
    if parts := [file for file in files if file.suffix.lower() == ".parquet"]:
        # A Parquet dataset may have JSON metadata. Other note files would be skipped.
        if suffixes := set(map(get_format_suffix, files)) - {".parquet", ".json"}:
            raise NotesiftError(
                f"{path} holds both {min(suffixes)} and .parquet files. Move one kind to another directory."
            )
        files = parts
    return sorted(files, key=Path.as_posix)


def _list_visible_files(directory: Path) -> Iterator[Path]:
    """Yield all non-hidden files. Symbolic links to directories are followed, so that no note is skipped."""
    for parent, subdirectories, names in os.walk(directory, onerror=_raise_error, followlinks=True):
        subdirectories[:] = [
            name for name in subdirectories if not name.startswith(".") and name not in ("_temporary", "__MACOSX")
        ]
        if any(
            Path(parent).samefile(ancestor) for ancestor in Path(parent).parents if ancestor.is_relative_to(directory)
        ):
            raise NotesiftError(f"{parent} is a symbolic link to its own ancestor. Remove the link.")
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _raise_error(error: OSError) -> None:
    raise error


def _read_records(source: Source) -> Records:
    if source.path.suffix.lower() == ".zip" and source.path.is_file() and (records := read_zip_notes(source)):
        return records
    suffix = source.suffix
    if source.path.is_dir() or suffix in (".parquet", ".pq"):
        files = list_input_files(source.path)
        if is_note_file(files[0]):
            source.skipped[SKIPPED_FILES] += sum(1 for _ in _list_visible_files(source.path)) - len(files)
            return read_note_files(source, files)
        from notesift.corpora.formats.parquet import read_parquet

        return read_parquet(source, files)
    if suffix in (".xlsx", ".xlsm"):
        from notesift.corpora.formats.xlsx import read_xlsx

        return read_xlsx(source)
    if suffix == ".xml":
        return read_xml(source)
    if suffix in TEXT_SUFFIXES and suffix != ".txt":
        return read_note_files(source, [source.path])
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise NotesiftError(f"{source}: {suffix} files cannot be read. Save it as CSV, JSON Lines, Parquet or xlsx.")
    return read_text_format(source)
