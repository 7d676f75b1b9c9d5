"""Rule-based sentence boundary detection for text with hard wraps, bullets and form lines.

The candidates are sentence-final punctuation and line breaks. Each heuristic is a boolean mask over all the
candidates of a batch.
"""

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, IntArray, find_next_position
from notesift.nlp.layout import WordSet
from notesift.nlp.lists import is_numbered_item
from notesift.nlp.tokens import Tokens

MAX_LABEL_LENGTH = 7
"""The maximum token count before the colon of a form line or heading."""
_MIN_WRAP_WIDTH, _DEFAULT_WRAP_WIDTH = 32, 64
_FORM_ANSWERS = WordSet("yes no y n none denies")
_CAPITALIZED = lex.UPPER | lex.TITLE


def find_sentence_starts(tokens: Tokens) -> BoolArray:
    """Return a mask of shape (token_count + 1,): true at each sentence's first token, and at the final sentinel.

    >>> from notesift.nlp.tokens import read_tokens
    >>> find_sentence_starts(read_tokens(["Saw Dr. Lee. No pain."])).nonzero()[0].tolist()
    [0, 5, 8]
    """
    is_sentence_start = np.ones(len(tokens) + 1, bool)
    is_sentence_start[:-1] = tokens.newlines > 1
    if len(tokens):
        is_sentence_start[_find_starts_after_periods(tokens)] = True
        is_sentence_start[_find_starts_after_newlines(tokens)] = True
    return is_sentence_start


def _find_starts_after_periods(tokens: Tokens) -> IntArray:
    """Return the indices of the tokens that start a sentence after `.`, `!` or `?`."""
    punctuation = tokens.find_symbols(lex.ENDS_SENTENCE)
    punctuation = punctuation[(tokens.newlines[punctuation] < 2) & ~tokens.is_last_in_note(punctuation)]
    previous, following = punctuation - 1, punctuation + 1
    is_period = tokens.has_flags(lex.PERIOD, punctuation)
    is_adjacent = tokens.end[punctuation] == tokens.start[following]
    is_next_title = tokens.has_flags(lex.TITLE, following)
    is_initial = tokens.has_flags(lex.WORD, previous) & (tokens.end[previous] - tokens.start[previous] == 1)

    is_abbreviation = tokens.has_flags(lex.HONORIFIC, previous) | (
        tokens.has_flags(lex.ABBREVIATION, previous) & ~is_next_title
    )
    # "Ms. Smith" is a name, but "has MS. She" ends a sentence.
    is_abbreviation |= (
        tokens.has_flags(lex.ABBREVIATION, previous)
        & tokens.has_flags(lex.TITLE, previous)
        & (tokens.newlines[following] == 0)
    )
    is_abbreviation |= is_initial & is_adjacent & ~is_next_title
    is_list_number = tokens.has_flags(lex.NUMBER, previous) & (tokens.newlines[previous] > 0)
    is_decimal = (
        is_adjacent & tokens.has_flags(lex.NUMBER, following) & (tokens.end[previous] < tokens.start[punctuation])
    )
    # In "for ? pneumonia" and "?pneumonia" the question mark is an uncertainty cue for the next word.
    is_hedge = ~is_period & (tokens.end[previous] < tokens.start[punctuation])

    # "Cough? No" and "Cough .... No" are one line of a form.
    is_form_answer = (~is_period | tokens.has_flags(lex.PERIOD, previous)) & (tokens.newlines[following] == 0)
    is_form_answer &= _FORM_ANSWERS.mask_tokens(tokens, following)

    is_boundary = ~(is_period & (is_abbreviation | is_list_number | is_decimal)) & ~is_hedge & ~is_form_answer
    is_boundary &= ~(
        tokens.has_flags(lex.ENDS_SENTENCE | lex.COLON, following)
        | (is_adjacent & tokens.has_flags(lex.NON_INITIAL, following))
    )
    precedes_bracket = is_adjacent & tokens.has_flags(lex.CLOSING_BRACKET, following)
    return np.concatenate(
        [following[is_boundary & ~precedes_bracket], following[precedes_bracket & ~is_abbreviation] + 1]
    )


def _find_starts_after_newlines(tokens: Tokens) -> IntArray:
    """Return the indices of the tokens that start both a line and a sentence, so excluding hard-wrapped lines.

    A line is full if the next line's first token would exceed the wrap width, which is estimated for each note.
    """
    line_starts = np.flatnonzero(tokens.newlines > 0)
    line_ends = np.append(line_starts[1:], len(tokens))
    widths = tokens.end[line_ends - 1] - tokens.start[line_starts]
    max_widths = np.zeros(len(tokens.texts), np.int64)
    np.maximum.at(max_widths, tokens.note[line_starts], widths)

    first_token, previous, previous_line_start = line_starts[1:], line_starts[1:] - 1, line_starts[:-1]
    second_token = np.minimum(first_token + 1, line_ends[1:] - 1)
    is_capitalized = tokens.has_flags(_CAPITALIZED, first_token)
    is_lower = tokens.has_flags(lex.WORD, first_token) & ~is_capitalized
    is_incomplete = tokens.has_flags(lex.NON_FINAL, previous) & ~(
        tokens.has_flags(_CAPITALIZED, previous) & tokens.has_flags(lex.TITLE, first_token)
    )
    is_incomplete |= tokens.has_flags(lex.HONORIFIC, np.maximum(previous - 1, previous_line_start)) | tokens.has_flags(
        lex.NON_INITIAL, first_token
    )

    wrap_width = np.clip(max_widths[tokens.note[first_token]] * 0.85, _MIN_WRAP_WIDTH, _DEFAULT_WRAP_WIDTH)
    is_previous_full = widths[:-1] + 1 + tokens.end[first_token] - tokens.start[first_token] > wrap_width
    is_continuation = (
        is_incomplete
        | (is_previous_full & ~tokens.has_flags(lex.TITLE, first_token))
        | (is_lower & tokens.has_flags(_CAPITALIZED, previous_line_start))
    )
    # A name or a term such as "Full Code", split by a hard wrap.
    is_split_name = tokens.has_flags(lex.TITLE, previous) & tokens.has_flags(lex.TITLE, first_token)
    is_continuation |= tokens.has_flags(lex.COLON, previous) | (is_previous_full & is_split_name)

    is_bulleted = tokens.has_flags(lex.BULLET, first_token) | (
        is_numbered_item(tokens, first_token, second_token) & ~is_incomplete
    )
    has_label = _find_next_colon(tokens, first_token) < np.minimum(first_token + MAX_LABEL_LENGTH + 1, line_ends[1:])
    # A colon does not indicate a label if its line starts in lower case after a full or incomplete line.
    has_label &= ~(is_lower & (is_previous_full | is_incomplete))
    return np.asarray(first_token[~is_continuation | is_bulleted | has_label])


def _find_next_colon(tokens: Tokens, token_indices: IntArray) -> IntArray:
    return find_next_position(tokens.find_symbols(lex.COLON), token_indices, len(tokens))
