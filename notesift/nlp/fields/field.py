"""A form field, and the parts that every parser of fields shares: the vocabulary and the extent of a label."""

import functools
from typing import Literal, NamedTuple

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray
from notesift.nlp.layout import Layout, WordSet
from notesift.nlp.patterns import RESOURCES, Phrases, StrictModel, read_rules
from notesift.nlp.phrases import PhraseTable

Answer = Literal["yes", "no", "unknown", "blank", "possible", "past", "relative"]
MarkKind = Literal["checked", "unchecked", "plus", "minus", "filled", "hollow", "underline", "cross"]

MAX_LABEL_TOKENS = 30
PIPE, COMMA, QUESTION_MARK = WordSet("| │"), WordSet(","), WordSet("?")
_LABEL_BOUNDARIES = WordSet(": ; | │ ? =")
_CONNECTORS = WordSet("or and / & of for in on to with the any ,")
_COORDINATORS = WordSet("or / any")
_GENERIC_WORDS = WordSet(
    "order orders status form care consult consultation referral service services team meeting discussion held made "
    "given aware file today only test testing screen screening antibody antigen pcr result use history hx present "
    "involvement involved discussed notified requested placed signed completed enrolled"
)
"""Words that cannot start a label, as they only qualify the preceding word."""


class Field(NamedTuple):
    """A label with its answer. Both are half-open ranges of token indices."""

    label_start: int
    label_end: int
    answer_start: int
    answer_end: int
    answer: Answer


class _Vocabulary(StrictModel):
    answers: dict[Answer, Phrases]
    marks: dict[MarkKind, Phrases]


class Match[Kind: str](NamedTuple):
    """An occurrence of an answer phrase or a mark, over the token indices `[start, end)`."""

    start: int
    end: int
    kind: Kind


AnswerMatch = Match[Answer]
Mark = Match[MarkKind]


@functools.cache
def load_phrase_table() -> tuple[PhraseTable, list[str], int]:
    """Return the table of answers and marks, the kind of each table value, and the first value that is a mark."""
    vocabulary = read_rules(RESOURCES / "fields.toml", _Vocabulary)
    groups = [*vocabulary.answers.items(), *vocabulary.marks.items()]
    table = PhraseTable.from_phrases(
        (lex.split_words(phrase), value) for value, (_, phrases) in enumerate(groups) for phrase in phrases
    )
    return table, [kind for kind, _ in groups], len(vocabulary.answers)


def find_label_start(layout: Layout, is_sentence_start: BoolArray, label_end: int, limit: int = 0) -> int:
    """Return the first token index, at least `limit`, of the label that ends at `label_end`."""
    tokens = layout.tokens
    lower, token_flags = tokens.lower, tokens.token_flags
    limit = max(limit, label_end - MAX_LABEL_TOKENS)
    is_question = label_end < len(tokens) and lower[label_end] in QUESTION_MARK
    start = label_end - 1
    while start > limit and not (is_sentence_start[start] or lower[start - 1] in _LABEL_BOUNDARIES):
        if layout.is_cell_start[start] and not (is_question or token_flags[start - 1] & lex.NON_FINAL):
            break
        start -= 1
    if is_question:
        return max(start, limit)

    # "Code status: DNR Allergies: none": the text after an earlier colon starts with the previous field's value.
    follows_value = not layout.is_cell_start[start] and bool(token_flags[start - 1] & lex.COLON)
    is_list = is_in_brackets = False
    for index in range(label_end - 1, start, -1):
        word, previous = lower[index], lower[index - 1]
        is_list |= word in _COORDINATORS
        is_in_brackets = bool(token_flags[index] & lex.CLOSING_BRACKET) or (
            is_in_brackets and bool(token_flags[index] & (lex.WORD | lex.NUMBER) or word in _CONNECTORS)
        )
        if is_in_brackets or not token_flags[index] & lex.WORD or word in _CONNECTORS or word in _GENERIC_WORDS:
            continue
        if previous in COMMA and not is_list and not _is_short_list(layout, start, label_end):
            return index
        is_new_label = token_flags[index] & lex.TITLE and not token_flags[index - 1] & lex.TITLE
        if previous not in _CONNECTORS and (follows_value or is_new_label):
            return index
    return max(start, limit)


def _is_short_list(layout: Layout, start: int, end: int) -> bool:
    """Whether the range starts its line and has at least three items of one or two words: "Fever, chills, sweats"."""
    items = layout.get_text(start, end).split(",")
    return bool(layout.is_line_start[start]) and len(items) > 2 and all(len(item.split()) <= 2 for item in items)
