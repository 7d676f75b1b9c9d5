"""The form fields of a batch, indexed by the tokens of their labels."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, IntArray
from notesift.nlp.fields.field import Answer, Field, Match, load_phrase_table
from notesift.nlp.fields.marks import find_blank_fields, find_mark_fields, resolve_marks
from notesift.nlp.fields.signs import find_bare_signs, find_sign_fields
from notesift.nlp.fields.tables import find_table_fields
from notesift.nlp.fields.values import find_value_fields
from notesift.nlp.layout import Layout
from notesift.nlp.phrases import Spans, select_longest

if TYPE_CHECKING:
    from notesift.nlp.segmentation import SpanContext

_MAX_ADJACENT_DISTANCE = 1
_MAX_PHRASE_GAP = 4
"""The maximum number of spaces inside a mark or an answer, as in "[   ]"."""


class Fields:
    """If a token is in the labels of several fields, the later one in `fields` applies."""

    def __init__(self, layout: Layout, is_sentence_start: BoolArray) -> None:
        self.fields = _find_fields(layout, is_sentence_start) if len(layout.tokens) else []
        self._field_by_token = np.full(len(layout.tokens), -1, np.int32)
        for index, field in enumerate(self.fields):
            self._field_by_token[field.label_start : field.label_end] = index

    def find_indices(self, spans: Spans) -> IntArray:
        """Return, for each span, the index in `fields` of the label that contains its last token, or -1."""
        return self._field_by_token[spans.end - 1].astype(np.int64)

    def get_answer(self, context: SpanContext) -> Answer | None:
        """Return the answer of the field whose label contains the end of `context`, or None if there is none."""
        index = self._field_by_token[context.token_end - 1]
        return self.fields[index].answer if index >= 0 else None

    def is_rejected(self, context: SpanContext) -> bool:
        """Whether `context` is in an option that is not selected, or in a field that is denied or unanswered."""
        return self.get_answer(context) in ("no", "unknown", "blank")


def _find_fields(layout: Layout, is_sentence_start: BoolArray) -> list[Field]:
    table, kinds, first_mark_value = load_phrase_table()
    spans, values = table.find_matches(layout.tokens.lower, layout.is_line_start | (layout.gaps > _MAX_PHRASE_GAP))
    longest = select_longest(spans)
    spans, values = spans[longest], values[longest]
    is_answer: BoolArray = values < first_mark_value

    def build_matches(selection: BoolArray) -> list[Match[Any]]:
        selected_kinds = map(kinds.__getitem__, values[selection].tolist())
        return list(
            map(Match, spans.start[selection].tolist(), spans.end[selection].tolist(), selected_kinds, strict=True)
        )

    # De-identified notes have many placeholders. One is a blank only after a colon, or in a note with other marks.
    is_placeholder = layout.tokens.has_flags(lex.PLACEHOLDER, spans.start) & (spans.end - spans.start == 1)
    notes = layout.tokens.note[spans.start]
    has_marks = np.zeros(len(layout.tokens.texts), bool)
    has_marks[notes[~is_answer & ~is_placeholder]] = True
    is_unused = is_placeholder & ~has_marks[notes] & ~layout.tokens.has_flags(lex.COLON, spans.start - 1)
    symbols = build_matches(~is_answer & ~is_unused)
    marks = resolve_marks(layout, [symbol for symbol in symbols if symbol.kind not in ("plus", "minus")])
    symbol_tokens = {index for symbol in symbols for index in range(symbol.start, symbol.end)}
    signs = [symbol for symbol in symbols if symbol.kind in ("plus", "minus")]
    signs += [sign for sign in find_bare_signs(layout) if sign.start not in symbol_tokens]
    # Answer words are common in prose, and only those beside a mark or another answer need a Python object.
    is_adjacent = spans.start[1:] - spans.end[:-1] <= _MAX_ADJACENT_DISTANCE
    has_neighbor = np.zeros(len(spans), bool)
    has_neighbor[1:] = is_adjacent
    has_neighbor[:-1] |= is_adjacent
    answers = {answer.start: answer for answer in build_matches(is_answer & has_neighbor)}
    mark_fields = list(find_mark_fields(layout, is_sentence_start, marks, answers))
    # In "Cough: Yes ☐ No ☒", the first option also has the form of a value.
    marked_label_ends = {field.label_end for field in mark_fields if field.answer_start >= field.label_end}
    value_fields = find_value_fields(
        layout, is_sentence_start, spans[is_answer], cast(list[Answer], kinds), values[is_answer]
    )
    return [
        *find_blank_fields(layout, is_sentence_start, [symbol for symbol in symbols if symbol.kind == "underline"]),
        *mark_fields,
        *find_sign_fields(layout, is_sentence_start, sorted(signs)),
        *(field for field in value_fields if field.label_end not in marked_label_ends),
        *find_table_fields(layout, answers, marks),
    ]
