"""Fields of a table whose header row has the answers ("Yes | No") or the labels."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from notesift.nlp import lexicon as lex
from notesift.nlp.fields.field import PIPE, AnswerMatch, Field, Mark
from notesift.nlp.layout import Layout, WordSet

_CROSS = WordSet("x")
_COLUMN_SEPARATOR = re.compile(r"[|│\t]")
_MAX_ROW_TOKENS = 60


class _Column(NamedTuple):
    separator_count: int
    character_offset: int


def find_table_fields(layout: Layout, answers: Mapping[int, AnswerMatch], marks: Sequence[Mark]) -> Iterator[Field]:
    """Yield the fields of each table that has a row of adjacent answers. `answers` is keyed by start index."""
    lower, marks_by_start = layout.tokens.lower, {mark.start: mark for mark in marks}
    run_end = 0
    for first in answers.values():
        if first.start < run_end:
            continue
        run = [first]
        while not layout.is_line_start[end := run[-1].end] and (
            (following := answers.get(end + (lower[end] in PIPE))) and not layout.is_line_start[following.start]
        ):
            run.append(following)
        run_end = run[-1].end
        if len(run) < 2 or len(line := layout.get_line(first.start)) > _MAX_ROW_TOKENS:
            continue
        kinds = {answer.kind for answer in run}
        if kinds >= {"yes", "no"} and len({layout.get_text(*answer[:2]) for answer in run}) == len(run):
            yield from _read_marked_rows(layout, line, run, marks_by_start, answers)
        if kinds <= {"yes", "no", "unknown", "blank"}:
            yield from _read_answer_row(layout, line, run)


def _read_marked_rows(
    layout: Layout, line: range, header: list[AnswerMatch], marks: Mapping[int, Mark], answers: Container[int]
) -> Iterator[Field]:
    """Each row's answer is the header of the column that has its mark."""
    tokens = layout.tokens
    columns = [_get_column(layout, line, answer.start) for answer in header]
    while layout.newlines[line.stop] == 1 and len(line := layout.get_line(line.stop)) <= _MAX_ROW_TOKENS:
        if sum(index in answers for index in line) > 1:  # the header of the next table
            return
        row_marks: list[Mark] = []
        words = []
        for index in line:
            if row_marks and index < row_marks[-1].end:
                continue
            if index in marks or tokens.lower[index] in _CROSS:
                row_marks.append(marks.get(index) or Mark(index, index + 1, "checked"))
            elif tokens.token_flags[index] & lex.WORD:
                words.append(index)
        if (
            words
            and not row_marks
            and not layout.is_cell_start[words[0] + 1 : line.stop].any()
            and tokens.lower[line.start] not in PIPE
        ):
            return
        checked = [mark for mark in row_marks if mark.kind == "checked"]
        if len(checked) != 1 or not words:
            continue
        if len(row_marks) == len(header):
            answer = header[row_marks.index(checked[0])]
        else:
            column = _get_column(layout, line, checked[0].start)
            distances = [[abs(a - b) for a, b in zip(column, other, strict=True)] for other in columns]
            answer = header[distances.index(min(distances))]
        label = [index for index in words if index < row_marks[0].start] or words
        yield Field(label[0], label[-1] + 1, *checked[0][:2], answer.kind)


def _read_answer_row(layout: Layout, line: range, row: list[AnswerMatch]) -> Iterator[Field]:
    """A row of answers under a row of as many labels."""
    if len(_split_cells(layout, line)) != len(row):
        return
    labels: list[range] = []
    for _ in range(2):  # a Markdown table has a rule between the rows
        if not labels and layout.newlines[line.start] == 1:
            labels = _split_cells(layout, line := layout.get_line(line.start - 1))
    if len(labels) == len(row):
        for label, answer in zip(labels, row, strict=True):
            yield Field(label.start, label.stop, *answer)


def _split_cells(layout: Layout, line: range) -> list[range]:
    tokens = layout.tokens
    starts = [index for index in line if layout.is_cell_start[index] or tokens.lower[index] in PIPE]
    cells = map(range, starts, [*starts[1:], line.stop], strict=True)
    return [cell for cell in cells if tokens.has_flags(lex.WORD | lex.NUMBER, slice(cell.start, cell.stop)).any()]


def _get_column(layout: Layout, line: range, token_index: int) -> _Column:
    tokens = layout.tokens
    text, offset = tokens.texts[tokens.note[token_index]], int(tokens.start[token_index])
    prefix = text[text.rfind("\n", 0, tokens.start[line.start]) + 1 : offset]
    return _Column(len(_COLUMN_SEPARATOR.findall(prefix)), len(prefix))
