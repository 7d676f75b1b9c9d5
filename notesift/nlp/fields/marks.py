"""Fields whose answer is a check box or a radio button: "☒ DNR ☐ Full code", "Gout: ☐ Yes ☒ No"."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, IntArray
from notesift.nlp.fields.field import MAX_LABEL_TOKENS, PIPE, AnswerMatch, Field, Mark, find_label_start
from notesift.nlp.layout import Layout, WordSet

_MAX_FORM_DISTANCE = 80
"""Marks of one note within this many tokens belong to one form."""
_PUNCTUATION = WordSet(". , ; | │")
_INTRODUCERS = WordSet(": ? - = | │")
_STATEMENT = re.compile(r"\b(?:was|were|remains|today|now|this|made|changed|(?:pt|patient|he|she) is)\b")


class _Option(NamedTuple):
    start: int
    end: int
    mark: Mark
    is_in_completed_form: bool


def resolve_marks(layout: Layout, marks: Sequence[Mark]) -> list[Mark]:
    """Return the marks that are `checked` or `unchecked`. Glyphs with other uses are resolved by their neighbors."""
    tokens, resolved = layout.tokens, []

    def get_indent(index: int) -> int:
        text, offset = tokens.texts[tokens.note[index]], tokens.start[index]
        return int(offset - text.rfind("\n", max(offset - 40, 0), offset))

    for index, mark in enumerate(marks):
        kind = mark.kind
        if kind not in ("checked", "unchecked"):
            neighbors = [
                other
                for other in marks[max(index - 6, 0) : index + 7]
                if abs(other.start - mark.start) < _MAX_FORM_DISTANCE
                and tokens.note[other.start] == tokens.note[mark.start]
            ]
            if kind == "underline":  # otherwise a de-identification placeholder
                if not any(other.kind == "checked" and "_" in layout.get_text(*other[:2]) for other in neighbors):
                    continue
                kind = "unchecked"
            elif kind == "cross":  # selects among empty boxes, and otherwise means "no"
                kind = "checked" if any(other.kind == "unchecked" for other in neighbors) else "unchecked"
            else:  # otherwise a bullet; nested bullets differ in indentation
                partners = ("hollow", "unchecked") if kind == "filled" else ("filled", "checked")
                if not any(
                    other.kind in partners
                    and (
                        other.start in layout.get_line(mark.start) or get_indent(other.start) == get_indent(mark.start)
                    )
                    for other in neighbors
                ):
                    continue
                kind = "checked" if kind == "filled" else "unchecked"
        resolved.append(mark._replace(kind=kind))
    return resolved


def find_blank_fields(layout: Layout, is_sentence_start: BoolArray, underlines: Sequence[Mark]) -> Iterator[Field]:
    """Yield a field for each underline that is the whole value of a label: "Hospice: ___"."""
    for start, end, _ in underlines:
        follows_colon = not layout.is_line_start[start] and layout.tokens.token_flags[start - 1] & lex.COLON
        if follows_colon and layout.is_line_start[end] and not layout.is_line_start[start - 1]:
            yield Field(find_label_start(layout, is_sentence_start, start - 1), start - 1, start, end, "blank")


def find_mark_fields(
    layout: Layout, is_sentence_start: BoolArray, marks: Sequence[Mark], answers: Mapping[int, AnswerMatch]
) -> Iterator[Field]:
    """Yield the fields of the resolved `marks`. `answers` maps the start index of each answer phrase to its match.

    Options that are answers ("Yes", "Never") form a group that answers the adjacent label. Any other option is itself
    a label, which its mark answers.
    """
    checked_starts = np.array([mark.start for mark in marks if mark.kind == "checked"], np.int64)
    options = [
        option
        for line, line_marks in itertools.groupby(marks, lambda mark: layout.get_line(mark.start))
        for option in _split_options(layout, is_sentence_start, line, list(line_marks), answers, checked_starts)
    ]
    group: list[tuple[_Option, AnswerMatch]] = []
    limit = 0
    for option in options:
        answer = answers.get(option.start)
        if answer and not (answer.end >= option.end or _is_paired(layout, option, answer, group)):
            answer = None
        if group and not (answer and _continues_group(layout, group, option, answer)):
            yield from _build_group_field(layout, is_sentence_start, group, limit)
            limit, group = max(group[-1][1].end, group[-1][0].mark.end), []
        if answer:
            group.append((option, answer))
        elif option.mark.kind == "checked" or option.is_in_completed_form:
            yield Field(*option[:2], *option.mark[:2], "yes" if option.mark.kind == "checked" else "no")
        elif not _STATEMENT.search(layout.get_text(*option[:2])):  # a to-do list puts empty boxes before statements
            yield Field(*option[:2], *option.mark[:2], "blank")
    if group:
        yield from _build_group_field(layout, is_sentence_start, group, limit)


def _split_options(
    layout: Layout,
    is_sentence_start: BoolArray,
    line: range,
    marks: list[Mark],
    answers: Mapping[int, AnswerMatch],
    checked_starts: IntArray,
) -> Iterator[_Option]:
    """Pair each mark of one line with its text, which follows every mark or precedes every mark."""
    tokens = layout.tokens
    lower, first = tokens.lower, marks[0].start
    ends_with_mark = all(lower[index] in _PUNCTUATION for index in range(marks[-1].end, line.stop))
    is_trailing = first > line.start + (lower[line.start] in _INTRODUCERS) and (
        ends_with_mark
        or (lower[marks[0].end] in _PUNCTUATION and lower[marks[0].end] not in PIPE)
        or (first - 1 in answers and lower[first - 1] not in _INTRODUCERS)
    )
    lower_bound, upper_bound = checked_starts.searchsorted([first - _MAX_FORM_DISTANCE, line.stop + _MAX_FORM_DISTANCE])
    is_completed = bool((tokens.note[checked_starts[lower_bound:upper_bound]] == tokens.note[first]).any())
    bounds = [line.start, *(index for mark in marks for index in mark[:2]), line.stop]
    for mark, previous_end, next_start in zip(marks, bounds[::2], bounds[3::2], strict=False):
        if is_trailing:
            end = mark.start - (lower[mark.start - 1] in _INTRODUCERS)
            is_answer = end - 1 in answers and answers[end - 1].kind in ("yes", "no")
            start = end - 1 if is_answer else find_label_start(layout, is_sentence_start, end, previous_end)
        else:
            start = mark.end + (mark.end < next_start and lower[mark.end] in _INTRODUCERS)
            end, max_end = start + 1, min(next_start, start + MAX_LABEL_TOKENS)
            while end < max_end and not (is_sentence_start[end] or layout.gaps[end] > 1 or lower[end] in PIPE):
                end += 1
            end = min(end, max_end)
            end -= end > start and lower[end - 1] in _PUNCTUATION
        if start < end:
            yield _Option(start, end, mark, is_completed)


def _is_paired(layout: Layout, option: _Option, answer: AnswerMatch, group: list[tuple[_Option, AnswerMatch]]) -> bool:
    """Whether an option that only starts with an answer is one: "☒ Yes, since May", but not "☒ No CPR"."""
    if not layout.tokens.token_flags[answer.end] & lex.WORD:
        return True
    return bool(group) and group[-1][1].end >= group[-1][0].end and _continues_group(layout, group, option, answer)


def _continues_group(
    layout: Layout, group: list[tuple[_Option, AnswerMatch]], option: _Option, answer: AnswerMatch
) -> bool:
    previous = group[-1][0]
    start = min(option.start, option.mark.start)
    return (
        start - max(previous.end, previous.mark.end) <= 1
        and not layout.tokens.token_flags[start - 1] & lex.COLON
        and layout.tokens.note[start] == layout.tokens.note[previous.start]
        and all(layout.get_text(*other[:2]) != layout.get_text(*answer[:2]) for _, other in group)
    )


def _build_group_field(
    layout: Layout, is_sentence_start: BoolArray, group: list[tuple[_Option, AnswerMatch]], limit: int
) -> Iterator[Field]:
    tokens = layout.tokens
    first, (last, last_answer) = group[0][0], group[-1]
    start, end = min(first.start, first.mark.start), max(last_answer.end, last.mark.end)
    line = layout.get_line(last.start)
    if start == line.start and end < line.stop and len(group) > 1:  # "☐ Yes ☒ No  Fever"
        label_start, label_end = end, min(line.stop, end + MAX_LABEL_TOKENS)
    else:
        label_end = start
        while label_end > limit and tokens.lower[label_end - 1] in _INTRODUCERS:
            label_end -= 1
        if label_end <= limit or tokens.note[label_end - 1] != tokens.note[start]:
            return
        label_start = find_label_start(layout, is_sentence_start, label_end, limit)
    selected = [(option, answer) for option, answer in group if option.mark.kind == "checked"]
    if len(selected) == 1:
        option, answer = selected[0]
        answer_range = min(option.start, option.mark.start), max(answer.end, option.mark.end)
        yield Field(label_start, label_end, *answer_range, answer.kind)
    else:
        yield Field(label_start, label_end, start, end, "unknown")
