"""The join of a run's output to its input notes, verified against the run's record."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from notesift.corpora.cells import normalize_id
from notesift.corpora.notes import Note, NoteOptions, Notes
from notesift.corpora.rows import Rows, open_rows, wrap_rows_in_memory
from notesift.corpora.run_record import RunRecord, add_digests, hash_note
from notesift.corpora.selection import parse_condition
from notesift.corpora.tables import collect_table, read_table
from notesift.corpora.values import check_leading_zeros, clean_ids
from notesift.errors import NotesiftError


def get_recorded_options(record: RunRecord) -> NoteOptions:
    return NoteOptions(
        text_column=record.options.get("text_column"),
        id_column=record.options.get("id_column"),
        encoding=record.options.get("encoding") or "utf-8",
        where=tuple(record.options.get("where", ())),
        include_withdrawn=record.options.get("include_withdrawn", False),
    )


class RunNotes:
    """One pass over the notes that a run read. Call `verify_notes` after the pass.

    `record` supplies the id and text columns and the row filter; `options` can name a column that was renamed since.
    `run_ids` are the `normalize_id`s of all the run's notes, if its output lists them: then `rows` may hold other notes
    too.
    """

    def __init__(
        self,
        rows: Rows,
        record: RunRecord,
        options: NoteOptions,
        run_ids: Collection[str] | None,
        *,
        needs_text: bool = False,
    ) -> None:
        self.rows, self._record, self._run_ids = rows, record, run_ids
        recorded = get_recorded_options(record)
        id_column = self._resolve_column(recorded.id_column, options.id_column, "--id-column")
        if id_column:
            id_column = rows.columns[rows.require_column_index(id_column, option="--id-column")]
        options = replace(
            options,
            id_column=id_column,
            text_column=self._resolve_column(recorded.text_column, options.text_column, "--text-column"),
            where=tuple(
                term for term in recorded.where if rows.find_column_index(parse_condition(term).column) is not None
            ),
            include_withdrawn=recorded.include_withdrawn if record.exists else run_ids is not None,
        )
        id_index = rows.find_column_index(*options.id_names)
        self.has_text = needs_text or id_index is None or rows.find_column_index(*options.text_names) is not None
        if not self.has_text and id_index is not None:  # a table of metadata joins by id alone
            options = replace(options, text_column=rows.columns[id_index])
        self.notes = Notes(rows, options)
        self.skipped_ids: list[str] = []
        """The ids of selected notes that are not in `run_ids`."""
        self._selected_count = self._selected_digest = self._joined_digest = 0

    @property
    def is_verifiable(self) -> bool:
        return self.has_text and self._record.notes_digest is not None

    def __iter__(self) -> Iterator[Note]:
        for note in self.notes:
            digest = hash_note(note.note_id, note.text)
            self._selected_count += 1
            self._selected_digest = add_digests(self._selected_digest, digest)
            if self._run_ids is None or normalize_id(note.note_id) in self._run_ids:
                self._joined_digest = add_digests(self._joined_digest, digest)
                yield note
            else:
                self.skipped_ids.append(normalize_id(note.note_id))

    def verify_notes(self) -> None:
        """Raise `NotesiftError` unless the notes just read are those of the record."""
        record = self._record
        if self._run_ids is None and record.note_count not in (None, self._selected_count):
            reason = f"the run covers {record.note_count:,} notes, not these {self._selected_count:,}"
        # The first digest matches if rows were removed from the output; the second, if notes were added to the input.
        elif self.is_verifiable and record.notes_digest not in (self._selected_digest, self._joined_digest):
            reason = "the ids or texts differ from the digest in its record"
        else:
            return
        raise NotesiftError(
            f"{self.rows.source} does not hold the notes of {record.output_name}: {reason}. "
            f"Pass the run's input ({record.input or 'a DataFrame'}), or repeat the run on these notes."
        )

    def _resolve_column(self, recorded: str | None, requested: str | None, option: str) -> str | None:
        if not (recorded and requested):
            return requested or recorded
        if self.rows.find_column_index(recorded) not in (None, self.rows.find_column_index(requested)):
            raise NotesiftError(
                f"{self._record.output_name} was made with {option} {recorded}, not {requested}. Omit {option}."
            )
        return requested


@contextmanager
def open_note_rows(
    source: str | Path | pd.DataFrame, record: RunRecord, options: NoteOptions, expect: Sequence[str] = ()
) -> Iterator[Rows]:
    """Open `source` in the recorded encoding, unless `options.encoding` differs from its default."""
    if isinstance(source, pd.DataFrame):
        table = read_table(source)
        yield wrap_rows_in_memory(list(table.columns), map(list, table.itertuples(index=False)))
        return
    recorded = get_recorded_options(record)
    encoding = recorded.encoding if options.encoding == NoteOptions().encoding else options.encoding
    with open_rows(source, encoding=encoding, expect=[*options.names, *recorded.names, *expect]) as rows:
        yield rows


def join_notes(run_notes: RunNotes, note_ids: pd.Series) -> tuple[pd.DataFrame, pd.Index]:
    """Read and verify `run_notes`. Return their kept columns indexed by id, and the row index of each of `note_ids`."""
    notes, source = run_notes.notes, run_notes.rows.source
    table = collect_table(
        wrap_rows_in_memory(["", *notes.kept_columns], ([note.note_id, *note.kept] for note in run_notes))
    )
    table[""] = clean_ids(table[""].rename(notes.id_column))
    table = table.drop_duplicates().set_index("")
    if table.index.has_duplicates:
        raise NotesiftError(
            f"{source} has several notes with one id. Repeat the run with a unique --id-column, or with --keep."
        )
    note_ids = clean_ids(note_ids)
    row_indices = pd.Index(table.index.get_indexer(pd.Index(note_ids)))
    if missing_count := int((row_indices < 0).sum()):
        check_leading_zeros(note_ids, run_notes.skipped_ids + list(table.index), f"the run and {source}")
        raise NotesiftError(f"{missing_count:,} of the labelled notes are not in {source}. Pass the run's input.")
    run_notes.verify_notes()
    table.attrs.update(source=str(source), columns=run_notes.rows.columns)
    return table, row_indices
