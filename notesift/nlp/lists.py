"""List items, also in text whose line breaks were flattened, and the lines that introduce lists."""

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, IntArray, find_next_position, merge_indices
from notesift.nlp.layout import Layout, WordSet
from notesift.nlp.phrases import Spans
from notesift.nlp.tokens import Tokens, hash_token

_MAX_SHORT_ITEM_LENGTH = 5
_MAX_INLINE_ITEM_LENGTH = 60
_CAPITALIZED = lex.UPPER | lex.TITLE
_GLYPH_BULLETS = WordSet("• · ▪ ▫ ● ○ ◦ ■ ◆ ♦ ► ▶ ▸ ‣ ➢ ➤ \u2043 \u2219 \uf0b7 \uf0a7")
_ASCII_BULLETS = WordSet("* - \u2013 # >")
_ORDINALS = [[hash_token(ordinal) for ordinal in series.split()] for series in ("a b c d e f g h", "i ii iii iv v vi")]
_ORDINALS.append([hash_token(str(number)) for number in range(1, 31)])
_PREDECESSORS = {ordinal: series[index] for series in _ORDINALS for index, ordinal in enumerate(series[1:])}
_LETTER_ORDINALS = WordSet("a b c d e")
_OPENING_BRACKET = WordSet("(")
_FORWARD_WORDS = WordSet("no non possible probable likely negative absent denies without prior previous")
_KIN_WORDS = WordSet("mother father brother sister son daughter aunt uncle cousin grandmother grandfather mom dad")
_INTRODUCING_WORDS = WordSet(
    "following include includes including for of if have experience develop notice any are signs symptoms diagnoses "
    "flags out"
)
"""A line that ends in one of these introduces a list, also without a colon."""
_LIST_TITLES = WordSet(
    "negative negatives denies denied absent positive positives present reports endorses admits differential ddx"
)
"""So does one of these alone on its line, or after one of `_TITLE_PREFIXES`."""
_TITLE_PREFIXES = WordSet("patient pt he she pertinent relevant also not symptoms findings")
_STATEMENT_WORDS = WordSet("has had is was he she pt patient reports endorses admits positive complains c")


def find_inline_items(layout: Layout) -> IntArray:
    """Return the index of each bullet or item number that does not start a line: "1) no rash 2) cough"."""
    tokens = layout.tokens
    symbols = tokens.symbol_indices[~tokens.has_flags(lex.PERIOD | lex.COLON, tokens.symbol_indices)]
    symbols = symbols[~tokens.is_last_in_note(symbols)]
    glyphs = symbols[_GLYPH_BULLETS.mask_tokens(tokens, symbols)]
    starts = glyphs[
        tokens.has_flags(lex.WORD, glyphs + 1) & (layout.gaps[glyphs] + layout.gaps[glyphs + 1] > 0)
    ].tolist()

    # An ASCII bullet is also a dash or an operator, so it needs an equal one that starts its line or follows a colon.
    bullets = symbols[_ASCII_BULLETS.mask_tokens(tokens, symbols)]
    bullets = bullets[(layout.gaps[bullets + 1] > 0) & tokens.has_flags(lex.WORD, bullets + 1)]
    lines = layout.line_starts.searchsorted(bullets, "right").tolist()
    is_opening = (layout.is_line_start[bullets] | tokens.has_flags(lex.COLON, bullets - 1)).tolist()
    series: dict[tuple[int, int], list[int]] = {}
    for index, line, opens in zip(bullets.tolist(), lines, is_opening, strict=True):
        key = line, int(tokens.lower[index])
        if key in series and index - series[key][-1] <= _MAX_INLINE_ITEM_LENGTH:
            series[key].append(index)
        elif opens:
            series[key] = [index]
    for indices in series.values():
        # "- Pneumonia - resolved" is one item, but "- no rash - cough" is two.
        is_one_line_list = not layout.is_line_start[indices[0]] or tokens.lower[indices[0]] != hash_token("-")
        if len(indices) > 1 and (
            is_one_line_list or len(indices) > 2 or tokens.lower[indices[0] + 1] in _FORWARD_WORDS
        ):
            starts += indices

    # An item number needs its predecessor or its successor.
    periods = tokens.find_symbols(lex.PERIOD)
    periods = periods[_LETTER_ORDINALS.mask_tokens(tokens, periods - 1) & (layout.gaps[periods + 1] > 0)]
    periods = periods[layout.is_line_start[periods - 1] | (layout.gaps[periods - 1] > 0)]
    closers = merge_indices(symbols[tokens.lower[symbols] == hash_token(")")], periods)
    ordinals = closers[~layout.is_line_start[closers]] - 1
    previous_ordinals: dict[int, int] = {}
    for index, ordinal in zip(ordinals.tolist(), tokens.lower[ordinals].tolist(), strict=True):
        previous = previous_ordinals.get(_PREDECESSORS.get(ordinal, 0), -1)
        if (
            previous >= 0
            and 2 < index - previous <= _MAX_INLINE_ITEM_LENGTH
            and tokens.note[previous] == tokens.note[index]
        ):
            starts += [
                item - (not layout.is_line_start[item] and tokens.lower[item - 1] in _OPENING_BRACKET)
                for item in (previous, index)
            ]
        previous_ordinals[ordinal] = index
    return np.array(starts, np.int64)


def find_flattened_line_starts(layout: Layout) -> IntArray:
    """Return the indices of the words that follow a run of spaces in place of a line break.

    Two spaces suffice before a capital letter. In text of one case, it takes three.
    """
    tokens = layout.tokens
    starts = np.flatnonzero(layout.gaps > 1)
    previous = starts - 1
    is_new_case = tokens.has_flags(lex.TITLE, starts) | (
        tokens.has_flags(lex.UPPER, starts) & ~tokens.has_flags(lex.UPPER, previous)
    )
    is_start = (is_new_case | (layout.gaps[starts] > 2)) & tokens.has_flags(lex.WORD | lex.BULLET, starts)
    is_start &= ~tokens.has_flags(lex.NON_FINAL | lex.BULLET | lex.COLON, previous)
    is_start &= ~tokens.has_flags(lex.NON_INITIAL, starts)
    # In a table, a cell with only a cue or a relative governs the next cell.
    is_start &= ~(_FORWARD_WORDS.mask_tokens(tokens, previous) & layout.is_line_start[previous])
    return np.asarray(starts[is_start & ~_KIN_WORDS.mask_tokens(tokens, previous)])


def find_lists(layout: Layout, item_starts: IntArray) -> Spans:
    """Return a span from the last token of each introducing line to the end of its items.

    The items are bulleted or short lines, up to a blank line. `item_starts` are treated as the starts of lines.
    """
    tokens = layout.tokens
    bounds = merge_indices(layout.line_starts, item_starts)
    starts, ends = bounds[:-1], bounds[1:]
    lengths, last_tokens = ends - starts, ends - 1
    colons = tokens.find_symbols(lex.COLON)
    has_colon = find_next_position(colons, starts, len(tokens)) < ends
    follows_line = np.append(False, tokens.note[starts[1:]] == tokens.note[starts[:-1]])[: len(starts)]

    second_tokens = np.minimum(starts + 1, last_tokens)
    is_bulleted = tokens.has_flags(lex.BULLET, starts) | _GLYPH_BULLETS.mask_tokens(tokens, starts)
    is_bulleted |= is_numbered_item(tokens, starts, second_tokens) | (
        (lengths > 2) & tokens.has_flags(lex.CLOSING_BRACKET, second_tokens)
    )
    is_bulleted |= _OPENING_BRACKET.mask_tokens(tokens, starts) & tokens.has_flags(lex.NUMBER, second_tokens)
    is_capitalized = tokens.has_flags(_CAPITALIZED, starts)

    ends_with_colon = tokens.has_flags(lex.COLON, last_tokens)
    is_title = _LIST_TITLES.mask_tokens(tokens, last_tokens) & (
        (lengths == 1) | ((lengths == 2) & _TITLE_PREFIXES.mask_tokens(tokens, starts))
    )
    is_title &= ~(np.roll(ends_with_colon, 1) & follows_line)  # the value of a field
    is_introduction = _INTRODUCING_WORDS.mask_tokens(tokens, last_tokens) & ~is_bulleted
    is_introduction &= np.roll((is_bulleted | is_capitalized) & follows_line, -1)
    is_lead = ends_with_colon | is_title | is_introduction

    max_lengths = np.where(tokens.has_flags(lex.ENDS_SENTENCE, last_tokens), 3, _MAX_SHORT_ITEM_LENGTH)
    is_short = (lengths <= max_lengths) & ~has_colon & ~_STATEMENT_WORDS.mask_tokens(tokens, starts)
    is_continuation = tokens.has_flags(lex.WORD, starts) & ~is_capitalized & np.roll(is_bulleted, 1)
    is_item = ~is_lead & (is_bulleted | is_short | is_continuation) & follows_line
    is_item &= (layout.newlines[starts] < 2) | (np.roll(is_lead, 1) & is_bulleted)
    leads = np.flatnonzero(is_lead)
    return Spans(last_tokens[leads], bounds[find_next_position(np.flatnonzero(~is_item), leads + 1, len(starts))])


def is_numbered_item(tokens: Tokens, first_token: IntArray, second_token: IntArray) -> BoolArray:
    return tokens.has_flags(lex.NUMBER, first_token) & tokens.has_flags(lex.PERIOD | lex.CLOSING_BRACKET, second_token)
