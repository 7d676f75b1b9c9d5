"""Fields whose answer is a word: `label: value`, a question and its answer, and adjacent table cells."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, IntArray, find_next_position, iter_rows
from notesift.nlp.fields.field import PIPE, QUESTION_MARK, Answer, Field, find_label_start
from notesift.nlp.layout import Layout, WordSet
from notesift.nlp.phrases import Spans

_MAX_FILLER_TOKENS = 5
_MAX_SPEAKER_TOKENS = 3
_SEPARATORS = WordSet(": ? = - \u2013 — | │ > → … ___")
_STRONG_SEPARATORS = WordSet(": ? = | │")
_PERIOD, _PERIOD_PREDECESSORS = WordSet("."), WordSet(". a")
"""A period separates a value in a dot leader, and in "A. No"."""
_PREFIX_WORDS = WordSet(
    "patient pt she he currently says said states stated reports reported answers answered replies screening screen "
    "screened test tests tested testing result results is was were again also all both now today still adamantly "
    'pcr " serology antibody antigen swab mother mom father wife husband daughter son family per reportedly rapid '
    "repeat definitely absolutely thankfully oh um uh well ( ,"
)
"""Words that may precede the answer in a value: "Stroke: patient says no"."""
_SUFFIX_WORDS = WordSet(
    "noted reported seen known present identified detected observed found elicited appreciated documented voiced "
    'today currently now at this time per by patient pt on exam bilaterally any it so far to date again overnight " '
    "history hx symptoms whatsoever ever visit of recently lately previously either one them"
)
"""Words that may follow it: "Edema: none at this time"."""
_TERMINATORS = WordSet(". , ; | │ ( ) ] ! - \u2013 — • ▪")
_SPOKEN_CONTINUATIONS = WordSet("i i've i'm he she not nothing never none no doctor doc sir ma'am but just")
_ANSWER_LABELS = WordSet("a a1 a2 a3 a4 a5 ans answer response reply result")
_RESPONDENTS = WordSet("patient pt p client caller parent mother mom father dad wife husband caregiver guest")
_PLAIN_ANSWERS, _NO = WordSet("yes no"), WordSet("no")
_RESTRICTED_ANSWERS = WordSet("y n 0 past prior previous current active")
"""Answers that are common in other senses, and so require a separator or a table cell of their own."""
_ADVERBIAL_STARTS = WordSet("in since during last over upon when that as x x2 x3 within before after with from")
"""An answer that needs no object may precede these: "Falls: none in the last year"."""
_ADVERBIAL_PREPOSITIONS = WordSet("at on by per this so today")
_TRANSITIVE_ANSWERS = WordSet("no denies denied 0 zero n")
_BRACKETS, _CLOSING_BRACKETS = WordSet("( ["), WordSet(") ]")
_KIN_CONTINUATIONS = WordSet("and & / at age aged dx diagnosed died deceased in")


def find_value_fields(
    layout: Layout, is_sentence_start: BoolArray, spans: Spans, answers: list[Answer], answer_indices: IntArray
) -> Iterator[Field]:
    """Yield a field for each answer phrase in `spans` that is a whole value. Its answer is in `answers`."""
    tokens, is_cell_start = layout.tokens, layout.is_cell_start
    starts, ends = spans.start.copy(), spans.end.copy()
    _skip_fillers(layout, starts, _PREFIX_WORDS, -1)
    follows_separator = _SEPARATORS.mask_tokens(tokens, starts - 1) | is_cell_start[starts]
    follows_separator |= _PERIOD.mask_tokens(tokens, starts - 1) & _PERIOD_PREDECESSORS.mask_tokens(tokens, starts - 2)
    ends_line = is_sentence_start[spans.end] & layout.is_line_start[spans.end]
    follows_separator |= ends_line & _NO.mask_tokens(tokens, spans.start) & (spans.end - spans.start == 1)
    # "Fever (denies)"
    is_bracketed = _BRACKETS.mask_tokens(tokens, spans.start - 1) & _CLOSING_BRACKETS.mask_tokens(tokens, spans.end)
    is_bracketed &= (
        ~follows_separator
        & ~tokens.has_flags(lex.NUMBER, spans.start)
        & (tokens.end[spans.end - 1] - tokens.start[spans.start] > 1)
    )
    starts[is_bracketed] = spans.start[is_bracketed] - 1
    candidates = np.flatnonzero(follows_separator | is_bracketed)
    spans, starts, ends = spans[candidates], starts[candidates], ends[candidates]
    _skip_fillers(layout, ends, _SUFFIX_WORDS, 1)
    is_complete = (
        (layout.gaps[ends] > 1)
        | is_sentence_start[ends]
        | (layout.is_line_start[ends] & ~tokens.has_flags(lex.WORD, np.minimum(ends, len(tokens) - 1)))
        | _TERMINATORS.mask_tokens(tokens, ends)
    )
    answer_indices = answer_indices[candidates]
    is_complete |= _permits_continuation(layout, Spans(starts, ends), spans, np.array(answers)[answer_indices])
    previous_end = 0
    for start, end, phrase_start, phrase_end, answer_index in iter_rows(
        *(column[is_complete] for column in (starts, ends, spans.start, spans.end, answer_indices))
    ):
        answer = answers[answer_index]
        if answer == "relative" and (label := _find_next_cell(layout, start, end)):
            yield Field(label.start, label.stop, phrase_start, phrase_end, answer)
            continue
        label_end = _find_label_end(layout, is_sentence_start, start, phrase_start, end)
        if label_end > previous_end:
            label_start = find_label_start(layout, is_sentence_start, label_end, previous_end)
            yield Field(label_start, label_end, phrase_start, phrase_end, answer)
            previous_end = end


def _skip_fillers(layout: Layout, boundaries: IntArray, fillers: WordSet, step: int) -> None:
    """Move each of `boundaries`, in place and by `step`, over the adjacent `fillers` of its cell."""
    active = np.arange(len(boundaries))
    for _ in range(_MAX_FILLER_TOKENS):
        current = boundaries[active]
        active = active[~layout.is_cell_start[current] & fillers.mask_tokens(layout.tokens, current - (step < 0))]
        if not len(active):
            return
        boundaries[active] += step


def _find_next_cell(layout: Layout, start: int, end: int) -> range:
    """Return the rest of a table row whose first cell is `[start, end)`, or an empty range: "Mother | Gout"."""
    lower, line = layout.tokens.lower, layout.get_line(start)
    is_first_cell = start - line.start <= (lower[line.start] in PIPE)
    is_row = end < line.stop and (layout.gaps[end] > 2 or lower[end] in PIPE)
    return range(end, line.stop) if is_first_cell and is_row else range(0)


def _permits_continuation(layout: Layout, values: Spans, phrases: Spans, answers: NDArray[np.str_]) -> BoolArray:
    """Return whether each of `values` is an answer although more words follow it."""
    tokens, ends = layout.tokens, values.end
    is_spoken = _PLAIN_ANSWERS.mask_tokens(tokens, phrases.start) & (
        (answers == "yes") | _SPOKEN_CONTINUATIONS.mask_tokens(tokens, ends)
    )
    has_adverbial = (
        _ADVERBIAL_STARTS.mask_tokens(tokens, phrases.end)
        | _ADVERBIAL_PREPOSITIONS.mask_tokens(tokens, phrases.end)
        | _ADVERBIAL_STARTS.mask_tokens(tokens, ends)
    )
    has_adverbial &= (answers == "no") & ~_TRANSITIVE_ANSWERS.mask_tokens(tokens, phrases.end - 1)

    # "Fever: no Night sweats: yes": the next field follows on the same line.
    separators = tokens.symbol_indices[_STRONG_SEPARATORS.mask_tokens(tokens, tokens.symbol_indices)]
    next_separators = find_next_position(separators[~PIPE.mask_tokens(tokens, separators)], ends + 1, len(tokens))
    max_label_lengths = np.where(tokens.has_flags(lex.TITLE | lex.UPPER, np.minimum(ends, len(tokens) - 1)), 3, 1)
    precedes_field = (next_separators <= ends + max_label_lengths) & (
        next_separators < find_next_position(layout.line_starts, ends + 1, len(tokens))
    )
    follows_separator = _STRONG_SEPARATORS.mask_tokens(tokens, values.start - 1)
    is_permitted = is_spoken | (follows_separator & (has_adverbial | precedes_field))
    return np.where(answers == "relative", _KIN_CONTINUATIONS.mask_tokens(tokens, ends), is_permitted)


def _find_label_end(layout: Layout, is_sentence_start: BoolArray, start: int, phrase_start: int, end: int) -> int:
    """Return the end index of the label of the value at `[start, end)`, or 0 if it has none."""
    tokens = layout.tokens
    lower, token_flags = tokens.lower, tokens.token_flags
    if not start or tokens.note[start - 1] != tokens.note[start]:
        return 0
    separator = lower[start - 1]
    if lower[phrase_start] in _RESTRICTED_ANSWERS and not (
        (separator in _STRONG_SEPARATORS and not layout.is_line_start[start])
        or (layout.gaps[start] > 1 and layout.is_line_start[end])
        or (token_flags[phrase_start] & lex.WORD and layout.is_cell_start[end] and not layout.is_line_start[start])
    ):
        return 0
    if layout.is_line_start[start] and not (token_flags[start - 1] & lex.COLON or separator in QUESTION_MARK):
        # Without a separator, only "Yes" or "No" alone on a line answers the previous line.
        is_alone = lower[start] in _PLAIN_ANSWERS and layout.is_line_start[start + 1] and layout.newlines[start] == 1
        return start if is_alone and not token_flags[start - 1] & lex.PERIOD else 0

    label_end = start
    while lower[label_end - 1] in _SEPARATORS or token_flags[label_end - 1] & lex.PERIOD:
        label_end -= 1
        if not label_end or tokens.note[label_end - 1] != tokens.note[start]:
            return 0
        if layout.is_line_start[label_end]:  # a bullet or a table border: only a question is a label
            return label_end - 1 if lower[label_end - 1] in QUESTION_MARK else 0
    if label_end == start - 1 and token_flags[label_end] & lex.PERIOD:
        question_end = _skip_speaker(layout, is_sentence_start, label_end)
        return question_end if question_end < label_end else 0
    return _skip_speaker(layout, is_sentence_start, label_end) if token_flags[start - 1] & lex.COLON else label_end


def _skip_speaker(layout: Layout, is_sentence_start: BoolArray, label_end: int) -> int:
    """If the label only names who answers ("Patient:", "A:"), return the end of the question before it."""
    tokens = layout.tokens
    line_start = layout.get_line(label_end - 1).start
    speaker = line_start if label_end - line_start <= _MAX_SPEAKER_TOKENS else label_end - 1
    if not speaker or tokens.note[speaker - 1] != tokens.note[speaker]:
        return label_end
    follows_question = tokens.lower[speaker - 1] in QUESTION_MARK
    # In a dialogue, the question's line also starts with a speaker.
    is_dialogue = (
        follows_question
        and layout.is_line_start[speaker]
        and tokens.token_flags[layout.get_line(speaker - 1).start + 1] & lex.COLON
    )
    if is_dialogue or (follows_question and tokens.lower[speaker] in _RESPONDENTS):
        return speaker - 1
    is_one_word = label_end - speaker == 1 or tokens.token_flags[label_end - 1] & lex.NUMBER
    if (
        is_one_word
        and tokens.lower[speaker] in _ANSWER_LABELS
        and (follows_question or layout.is_cell_start[speaker] or is_sentence_start[speaker])
    ):
        return speaker - bool(tokens.token_flags[speaker - 1] & lex.ENDS_SENTENCE)
    return label_end
