"""Write any input of notes as a plain table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from notesift.corpora.batching import iter_batches
from notesift.corpora.cells import escape_spreadsheet_formula
from notesift.corpora.notes import Note, NoteOptions, Notes
from notesift.corpora.output import check_output, create_temporary_directory, move_staged_file
from notesift.corpora.pieces import LINE_COLUMNS
from notesift.corpora.rows import Rows, list_input_files, open_rows
from notesift.corpora.run_record import get_failures_path
from notesift.corpora.schema import Column, FlatSchema, Row
from notesift.corpora.writers import create_writer, get_output_format
from notesift.serving.batch import FAILURE_WRITER
from notesift.serving.record import MAX_REPORTED_FAILURES


@dataclass(frozen=True, slots=True)
class Conversion:
    """The result of `convert`."""

    output: Path
    counts: dict[str, int]
    """Notes `read`; of those, `filtered`, `withdrawn`, `failed` and `written`; of these, `empty`."""
    failures: list[Row]
    """The first notes that failed. `OUTPUT.errors.csv` lists all."""
    remarks: list[str]


def convert(
    source: str | Path,
    output: str | Path,
    *,
    text_column: str | None = None,
    id_column: str | None = None,
    where: str | Sequence[str] = (),
    include_withdrawn: bool = False,
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> Conversion:
    """Write a row for each note, with the text that offsets index, as `notesift convert` does.

    Args:
        source: A file or directory of notes in any supported format, or `-` for standard input.
        output: The table to write: `note_id`, the other columns, then `text`. Its extension selects the format.
        text_column: The column of note text. By default it is detected from the column names.
        id_column: The column that identifies each note. By default it is detected, or rows are numbered.
        where: Row filters, each `COLUMN=VALUE` or `COLUMN!=VALUE`.
        include_withdrawn: Include withdrawn notes.
        encoding: The encoding of text files.
        overwrite: Replace `output` if it exists.

    Returns:
        The counts of notes, and those that failed. A failed note has no row, so it cannot pass for an empty one.
    """
    source, output = Path(source), Path(output)
    suffix, inputs, failures_path = get_output_format(output), list_input_files(source), get_failures_path(output)
    check_output(output, overwrite=overwrite, inputs=inputs)
    check_output(failures_path, overwrite=True, inputs=inputs)
    conditions = (where,) if isinstance(where, str) else tuple(where)
    options = NoteOptions(text_column, id_column, encoding, (), conditions, include_withdrawn)
    first_failures: list[Row] = []
    counts: Counter[str] = Counter()
    with (
        open_rows(source, encoding=encoding, expect=options.names) as rows,
        create_temporary_directory(output.parent) as directory,
    ):
        notes = Notes(rows, replace(options, keep=_list_metadata_columns(rows, options)))
        writer = create_writer(suffix, FlatSchema([Column("note_id"), Column("text")], notes.kept_columns))
        names = [column.name for column in writer.schema.columns]
        with (directory / "rows").open("wb") as rows_file, (directory / "failures").open("wb") as failures_file:
            rows_file.write(writer.encode_header())
            failures_file.write(FAILURE_WRITER.encode_header())
            for batch in iter_batches(map(_check_unicode, notes), lambda note: note.text):
                failures = [{"note_id": note.note_id, "error": note.error} for note in batch if note.error]
                cells = [(note.note_id, *note.kept, note.text) for note in batch if not note.error]
                rows_file.write(writer.encode_rows([dict(zip(names, row, strict=True)) for row in cells]))
                failures_file.write(FAILURE_WRITER.encode_rows(failures))
                first_failures = [*first_failures, *failures][:MAX_REPORTED_FAILURES]
                escaped_count = sum(escape_spreadsheet_formula(row[-1]) != row[-1] for row in cells)
                counts.update(written=len(cells), failed=len(failures), escaped=escaped_count)
        notes.selection.check_matches()
        move_staged_file(writer.finish_file(directory / "rows"), output)
        if counts["failed"]:
            move_staged_file(directory / "failures", failures_path)
        else:
            failures_path.unlink(missing_ok=True)
    remarks = notes.get_warnings()
    if counts["escaped"] and "sv" in suffix:
        remarks.append(
            f"Texts that start like a spreadsheet formula, and gained a leading apostrophe: {counts['escaped']:,}. "
            "For the exact text, write .jsonl or .parquet."
        )
    counts.update(notes.counts)
    keys = ("read", "filtered", "withdrawn", "failed", "written", "empty")
    return Conversion(output, {key: counts[key] for key in keys}, first_failures, remarks)


def _list_metadata_columns(rows: Rows, options: NoteOptions) -> tuple[str, ...]:
    """The named columns, except those that become `note_id` and `text`, and the numbers of joined pieces."""
    id_index = rows.find_column_index(*options.id_names)
    line_index = None if id_index is None else rows.find_column_index(*LINE_COLUMNS)
    excluded = {id_index, line_index, rows.find_column_index(*options.text_names)}
    return tuple(name for index, name in enumerate(rows.columns) if name and index not in excluded)


def _check_unicode(note: Note) -> Note:
    try:
        note.text.encode()
    except UnicodeError:
        return note._replace(error="The note contains an unpaired surrogate, which is invalid Unicode.")
    return note
