"""Join the notes that a table holds as several numbered rows, as Epic Clarity does."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from notesift.corpora.batching import iter_batches
from notesift.corpora.cells import normalize_id
from notesift.corpora.formats.delimited import MAX_CELL_CHARACTERS
from notesift.corpora.rows import Rows

LINE_COLUMNS = ("line", "note_line", "line_number", "line_num", "line_nbr", "line_no")

_MIN_FIXED_WIDTH = 30  # short lines have one length by chance
_MIN_FIXED_WIDTH_CUTS = 3
_MIN_WORD_WRAP_CUTS = 10
_MIN_CONSISTENT_FRACTION = 0.95
_MAX_PIECE_COUNT = 500_000


class _NotePieces(NamedTuple):
    position: int
    number: int
    row: list[str]
    texts: list[str]


class _SplitStatistics:
    """Infers from the pieces seen so far how the export split its notes, and thus what it dropped at each cut."""

    def __init__(self) -> None:
        self._lengths: Counter[int] = Counter()
        self._lengths_with_next_word: Counter[int] = Counter()
        self._has_line_breaks = False

    def add_pieces(self, texts: Sequence[str]) -> None:
        for previous, text in pairwise(texts):
            self._lengths[len(previous)] += 1
            self._lengths_with_next_word[len(previous) + 1 + len(text.partition(" ")[0])] += 1
            self._has_line_breaks = self._has_line_breaks or "\n" in previous

    def infer_separator(self) -> str:
        """Nothing after cuts at a fixed width, a space after cuts at the last space that fits, or a line break."""
        width, cut_count = max(self._lengths, default=0), self._lengths.total()
        min_count = _MIN_CONSISTENT_FRACTION * cut_count
        if width >= _MIN_FIXED_WIDTH and self._lengths[width] >= max(min_count, _MIN_FIXED_WIDTH_CUTS):
            return ""
        full_count = sum(count for length, count in self._lengths_with_next_word.items() if length > width)
        # Pieces with no line break of their own are the note's lines, even if those were word-wrapped.
        return " " if self._has_line_breaks and full_count >= max(min_count, _MIN_WORD_WRAP_CUTS) else "\n"


def join_pieces(texts: Sequence[str], separator: str) -> str:
    """Concatenate `texts`, with `separator` where neither side has whitespace."""
    parts = [texts[0]]
    for previous, text in pairwise(texts):
        parts.append(text if previous[-1:].isspace() or text[:1].isspace() else separator + text)
    return "".join(parts)


class PieceJoiner:
    """One pass over `rows` that yields each note's 0-based row index and its first row, with the whole text."""

    def __init__(self, rows: Rows, id_index: int, line_index: int, text_index: int) -> None:
        self._rows, self._id_index, self._line_index, self._text_index = rows, id_index, line_index, text_index
        self._id_column, self._line_column = rows.columns[id_index], rows.columns[line_index]
        self._counts: Counter[str] = Counter()
        self._id_hashes, self._numbers = array("q"), array("q")

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        statistics = _SplitStatistics()
        for batch in iter_batches(self._iter_notes(), lambda note: "".join(note.texts)):
            for note in batch:
                statistics.add_pieces(note.texts)
            separator = statistics.infer_separator()
            for note in batch:
                if len(note.texts) > 1:
                    note.row[self._text_index] = join_pieces(note.texts, separator)
                self._rows.number = note.number
                yield note.position, note.row
        self._report_counts()

    def _iter_notes(self) -> Iterator[_NotePieces]:
        group: list[tuple[int, list[str]]] = []
        group_id, group_position, size = "", 0, 0
        for position, row in enumerate(self._rows):
            note_id = normalize_id(row[self._id_index])
            if group and (note_id != group_id or not note_id):
                yield self._sort_pieces(group_id, group_position, group)
                group = []
            if not group:
                group_id, group_position, size = note_id, position, 0
            group.append((self._rows.number, row))
            if (size := size + len(row[self._text_index])) > MAX_CELL_CHARACTERS or len(group) > _MAX_PIECE_COUNT:
                raise self._rows.build_error(
                    f"one {self._id_column} has over {MAX_CELL_CHARACTERS:,} characters or {_MAX_PIECE_COUNT:,} rows."
                )
        if group:
            yield self._sort_pieces(group_id, group_position, group)
        self._check_adjacency()

    def _sort_pieces(self, note_id: str, position: int, group: list[tuple[int, list[str]]]) -> _NotePieces:
        if note_id:
            self._id_hashes.append(hash(note_id))
            self._numbers.append(group[0][0])
            if len(self._numbers).bit_count() == 1:  # checking at each power of 2 fails early, in O(n log n) overall
                self._check_adjacency()
        if len(group) == 1:
            return _NotePieces(position, *group[0], [group[0][1][self._text_index]])
        rows_by_line: dict[int, list[str]] = {}
        for number, row in group:
            cell = normalize_id(row[self._line_index])
            line = int(cell) if cell.isdecimal() and len(cell) < 19 else None
            if line is None or line in rows_by_line:
                raise self._rows.source.build_error(
                    number,
                    f"rows that share a {self._id_column} are pieces of one note, but this {self._line_column} "
                    f"{'is not an integer' if line is None else 'repeats an earlier one'}. Remove duplicate rows, "
                    f"specify the id of each note or version with --id-column, or rename {self._line_column}.",
                )
            rows_by_line[line] = row
        lines = sorted(rows_by_line)
        self._counts.update(notes=1, rows=len(lines), gaps=int(lines[0] > 1 or lines[-1] - lines[0] >= len(lines)))
        texts = [rows_by_line[line][self._text_index] for line in lines]
        return _NotePieces(position, group[0][0], rows_by_line[lines[0]], texts)

    def _check_adjacency(self) -> None:
        import numpy as np

        hashes = np.array(self._id_hashes)
        order = np.argsort(hashes, kind="stable")
        if len(repeats := order[1:][np.diff(hashes[order]) == 0]):
            raise self._rows.source.build_error(
                self._numbers[repeats.min()],
                f"this row is not adjacent to the earlier rows of its note. Sort the table by {self._id_column} and "
                f"{self._line_column}.",
            )

    def _report_counts(self) -> None:
        remarks, counts = self._rows.source.remarks, self._counts
        if counts["notes"]:
            remarks.append(
                f"Notes joined from pieces by {self._line_column}: {counts['notes']:,}, from {counts['rows']:,} rows."
            )
        if counts["gaps"]:
            remarks.append(f"Notes that lack a {self._line_column} number, and may be incomplete: {counts['gaps']:,}.")


def iter_whole_notes(rows: Rows, id_index: int | None, text_index: int | None) -> Iterator[tuple[int, list[str]]]:
    """Yield each note's row index and row. Pieces are joined if `rows` has an id, a text and a line number column."""
    line_index = rows.find_column_index(*LINE_COLUMNS)
    if line_index is None or text_index is None or len({id_index, line_index, text_index}) < 3:
        return enumerate(rows)
    if id_index is None:
        rows.source.remarks.append(
            f"If {rows.columns[line_index]} numbers the pieces of notes, specify --id-column to join them."
        )
        return enumerate(rows)
    return iter(PieceJoiner(rows, id_index, line_index, text_index))
