"""The form of a heading: where a known phrase is one, and which unknown lines look like one."""

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, IntArray, find_next_position
from notesift.nlp.layout import Layout, WordSet
from notesift.nlp.phrases import Spans
from notesift.nlp.sentences import MAX_LABEL_LENGTH

_MAX_SUFFIX_LENGTH = 12
_MAX_LINE_HEADING_LENGTH = 5
_CAPITALIZED = lex.UPPER | lex.TITLE
_DECORATIONS = WordSet("# * = ~ < > [ ] _ ___ -")
_DASHES = WordSet("- \u2013 — = ;")
_RULES = WordSet("- = ___")
_SUFFIX_STARTS = WordSet("( as reviewed updated continued cont cont'd per includes include of")
_SUFFIX_WORDS = WordSet(
    "as of note reviewed updated continued cont cont'd today and / per patient chart includes include ___"
)
_HEADING_LAST_WORDS = WordSet(
    "visit diagnoses summary plan course findings results note notes assessment list review orders information "
    "instructions data encounter today update updates complaints details discussion recommendations impression "
    "evaluation comments addendum making examination presentation thoughts steps narrative documentation report "
    "addressed reviewed ordered given performed issues concerns events care intake triage evaluation followup"
)
_LABEL_LAST_WORDS = WordSet("dx diagnosis problem issue complaint concern symptoms exam")
_GENERIC_WORDS = WordSet(
    "a about active acute additional admitting after and at chief clinical comment complaint concern condition "
    "conditions consult consultation current diagnosis differential disposition doctor dx ed emergency er exam "
    "final focus follow for general goals health history hospital illness in inpatient issue items labs main "
    "management medical medication medications meds new next nurse nursing objective observations of on ongoing "
    "other our outpatient overview patient physician present primary problem problems progress provider reason "
    "recent referral service signs social status symptom symptoms tests the therapy to treatment treatments up "
    "vital vitals work working workup you your / &"
)
"""A line of these words alone names no condition, so it is a heading and not an item of a list."""
_HEADING_FIRST_WORDS = WordSet(
    "today today's todays encounter this reason reasons why what how presenting presents visit assessment now "
    "currently clinic office problem problems issue issues complaint plan exam physical discharge admission dx imp "
    "interim interval"
)


def find_candidate_starts(layout: Layout, is_sentence_start: BoolArray) -> tuple[IntArray, BoolArray]:
    """Return the token indices at which a heading may start, and a mask of the starts of lines without decoration."""
    tokens = layout.tokens
    is_text_start = layout.is_line_start.copy()
    starts = layout.line_starts[:-1]
    is_numbered = tokens.has_flags(lex.NUMBER | lex.UPPER, starts) & (tokens.end[starts] - tokens.start[starts] <= 3)
    numbers = starts[is_numbered & ~layout.is_line_start[starts + 1]]
    numbers = numbers[tokens.has_flags(lex.PERIOD | lex.CLOSING_BRACKET, numbers + 1)]
    is_after_number = np.zeros(len(tokens) + 1, bool)
    is_after_number[numbers + 2] = True

    # One decorating character is a bullet; a heading has several.
    starts = starts[_DECORATIONS.mask_tokens(tokens, starts) & _DECORATIONS.mask_tokens(tokens, starts + 1)]
    others = np.flatnonzero(tokens.has_flags(lex.WORD | lex.NUMBER)) if len(starts) else starts
    is_text_start[find_next_position(others, starts, len(tokens))] = True

    is_upper = tokens.has_flags(lex.UPPER)
    is_candidate = (is_sentence_start | layout.is_cell_start | is_text_start | is_after_number)[:-1]
    # In transcripts, an upper-case heading may follow the preceding text without a line break.
    is_candidate[1:] |= is_upper[1:] & ~is_upper[:-1]
    is_text_start[:-1] |= is_after_number[:-1] & is_upper & tokens.has_flags(lex.WORD)
    return np.flatnonzero(is_candidate), is_text_start


def find_body_starts(
    layout: Layout, is_sentence_start: BoolArray, is_text_start: BoolArray, spans: Spans, is_distinctive: BoolArray
) -> IntArray:
    """Return the index of the token after each heading and its punctuation, or -1 if the phrase is not a heading.

    A phrase that `is_distinctive` is rarely anything but a heading, so weaker punctuation suffices.
    """
    tokens, is_line_start = layout.tokens, layout.is_line_start
    start, end = spans.start, spans.end.copy()
    for index in np.flatnonzero(_SUFFIX_STARTS.mask_tokens(tokens, end) & ~is_line_start[end]).tolist():
        end[index] = _skip_suffix(layout, int(end[index]))
    clipped_end = np.minimum(end, len(tokens) - 1)
    precedes_colon = tokens.has_flags(lex.COLON, clipped_end) & ~tokens.is_last_in_note(end - 1)

    is_upper = tokens.has_flags(lex.UPPER, start) & tokens.has_flags(lex.UPPER, spans.end - 1)
    # A multi-word upper-case heading, such as FINAL REPORT, is never the continuation of a hard-wrapped line.
    is_continuation = is_line_start[start] & ~is_sentence_start[start] & ~(is_upper & (spans.end - start > 1))
    is_capitalized = tokens.has_flags(_CAPITALIZED, start) | (is_distinctive & (layout.newlines[start] > 1))
    starts_line = is_text_start[start] & ~is_continuation & is_capitalized
    is_whole_line = starts_line & is_line_start[end] & (is_distinctive | (end == spans.end))

    after_mark = np.minimum(end + 1, len(tokens))
    has_dash = _DASHES.mask_tokens(tokens, end) & ~is_line_start[end] & (is_distinctive | is_line_start[after_mark])
    has_period = tokens.has_flags(lex.PERIOD, clipped_end) & is_upper & is_line_start[after_mark]
    is_decorated = ~is_line_start[start] & _DECORATIONS.mask_tokens(tokens, end) & ~is_line_start[end]
    # In flattened text, runs of spaces stand for the line breaks around a heading.
    is_whole_cell = layout.is_cell_start[start] & layout.is_cell_start[end] & ~is_continuation
    is_whole_cell &= is_capitalized & is_distinctive

    has_mark = precedes_colon | (starts_line & (has_dash | has_period | is_decorated))
    return np.where(has_mark, after_mark, np.where(is_whole_line | is_whole_cell, end, -1))


def _skip_suffix(layout: Layout, start: int) -> int:
    """Return the end of a remark after a heading: "(reviewed today)", "as of 3/1/2020"."""
    tokens = layout.tokens
    limit = min(start + _MAX_SUFFIX_LENGTH, layout.get_line(start).stop)
    if not tokens.token_flags[start] & lex.WORD:
        closing = (index for index in range(start, limit) if tokens.token_flags[index] & lex.CLOSING_BRACKET)
        return next(closing, start - 1) + 1
    while start < limit and (tokens.lower[start] in _SUFFIX_WORDS or tokens.token_flags[start] & lex.NUMBER):
        start += 1
    return start


def find_unknown_headings(layout: Layout, is_sentence_start: BoolArray) -> tuple[Spans, Spans]:
    """Return the labels before a colon, and the lines without one, that look like headings."""
    tokens, newlines = layout.tokens, layout.newlines

    def has_heading_word(spans: Spans) -> BoolArray:
        return _HEADING_FIRST_WORDS.mask_tokens(tokens, spans.start) | _HEADING_LAST_WORDS.mask_tokens(
            tokens, spans.end - 1
        )

    colons = tokens.find_symbols(lex.COLON)
    sentence_starts = np.flatnonzero(is_sentence_start)
    labels = Spans(sentence_starts[sentence_starts.searchsorted(colons, "right") - 1], colons)
    is_heading = tokens.has_flags(lex.UPPER, labels.start) & (tokens.end[colons] - tokens.start[labels.start] > 5)
    is_heading |= (newlines[labels.start] > 1) | ((newlines[labels.start] > 0) & (newlines[colons + 1] > 0))
    is_heading |= (has_heading_word(labels) | _LABEL_LAST_WORDS.mask_tokens(tokens, colons - 1)) & tokens.has_flags(
        _CAPITALIZED, labels.start
    )
    labels = labels[is_heading & (colons - labels.start <= MAX_LABEL_LENGTH)]

    lines = Spans(layout.line_starts[:-1], layout.line_starts[1:])
    is_upper = tokens.has_flags(lex.UPPER, lines.start) & tokens.has_flags(lex.UPPER, lines.end - 1)
    is_isolated_upper = is_upper & ~np.roll(is_upper, 1) & ~np.roll(is_upper, -1)
    short = np.flatnonzero(lines.end - lines.start <= _MAX_LINE_HEADING_LENGTH)
    lines = lines[short]
    is_long_word = [tokens.end[index] - tokens.start[index] > 5 for index in (lines.start, lines.end - 1)]
    is_heading = is_isolated_upper[short] & (is_long_word[0] | is_long_word[1])
    is_heading |= has_heading_word(lines) | ((newlines[lines.start] > 1) & (newlines[lines.end] == 1))
    line_tokens = np.minimum(lines.start + np.arange(_MAX_LINE_HEADING_LENGTH)[:, None], lines.end - 1)
    is_heading |= _GENERIC_WORDS.mask_tokens(tokens, line_tokens).all(axis=0)
    is_heading |= _RULES.mask_tokens(tokens, lines.end) & _RULES.mask_tokens(tokens, lines.end + 1)
    is_heading &= tokens.has_flags(_CAPITALIZED, lines.start) & tokens.has_flags(lex.WORD, lines.end - 1)
    is_heading &= ~tokens.is_last_in_note(lines.end - 1)
    return labels, lines[is_heading & (find_next_position(colons, lines.start, len(tokens)) >= lines.end)]
