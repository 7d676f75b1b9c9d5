"""Fields whose answer is a sign: "(-) fever", "Dysuria -ve", "Fever -, cough +"."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, IntArray
from notesift.nlp.fields.field import COMMA, PIPE, Field, Mark, MarkKind, find_label_start
from notesift.nlp.layout import Layout, WordSet
from notesift.nlp.tokens import hash_token

_MAX_ITEM_TOKENS = 5
_MAX_PLUS_DISTANCE = 20
_DELIMITERS = WordSet(", ; : . | │ ? =")
_ITEM_BREAKS = WordSet("and but with on since so")
_DASHES = WordSet("- \u2013 \u2212")
_FOR = WordSet("for")
_TEST_WORDS = WordSet("gram heme guaiac culture rh coag coagulase node strep")
_SYSTEMS = WordSet("ros pe heent cv gi gu msk ent abd ext")


def find_bare_signs(layout: Layout) -> list[Mark]:
    """Return the `+` and `-` tokens that are signs. A dash is one only before a comma, or near a `+` sign."""
    tokens, is_line_start = layout.tokens, layout.is_line_start
    pluses = np.flatnonzero(tokens.lower == hash_token("+"))
    pluses = pluses[~tokens.has_flags(lex.NUMBER, pluses - 1) | is_line_start[pluses]]
    dashes = tokens.find_symbols(lex.BULLET)
    dashes = dashes[_DASHES.mask_tokens(tokens, dashes)]

    signs: list[tuple[Mark, bool]] = []
    candidates: dict[MarkKind, IntArray] = {"plus": pluses, "minus": dashes}
    for kind, indices in candidates.items():
        following = np.minimum(indices + 1, len(tokens) - 1)
        is_trailing = ~is_line_start[indices] & (
            is_line_start[indices + 1] | _DELIMITERS.mask_tokens(tokens, indices + 1)
        )
        is_trailing &= tokens.has_flags(lex.WORD | lex.COLON, indices - 1) | PIPE.mask_tokens(tokens, indices - 1)
        is_leading = tokens.has_flags(lex.WORD, following) & ~is_line_start[indices + 1]
        is_leading &= (layout.gaps[indices + 1] == 0) | (
            _DELIMITERS.mask_tokens(tokens, indices - 1) & ~is_line_start[indices]
        )
        signs += [
            (Mark(index, index + 1, kind), trailing)
            for index, trailing in zip(
                indices[is_leading | is_trailing].tolist(), is_trailing[is_leading | is_trailing].tolist(), strict=True
            )
        ]
    plus_positions = {sign.start: is_trailing for sign, is_trailing in signs if sign.kind == "plus"}
    after_commas = set(dashes[COMMA.mask_tokens(tokens, dashes - 1) & ~is_line_start[dashes]].tolist())

    def is_sign(sign: Mark, is_trailing: bool) -> bool:
        if sign.kind == "plus" or (is_trailing and not is_line_start[sign.end] and tokens.lower[sign.end] in COMMA):
            return True
        if is_trailing and (tokens.token_flags[sign.start - 1] & lex.COLON or tokens.lower[sign.start - 1] in PIPE):
            return True
        # "-fever, -chills": a bullet never follows a comma.
        if (
            not is_trailing
            and layout.gaps[sign.end] == 0
            and not after_commas.isdisjoint(range(sign.start, sign.start + _MAX_ITEM_TOKENS))
        ):
            return True
        if not plus_positions or (
            is_trailing and layout.gaps[sign.start] == 0 and not tokens.token_flags[sign.start - 1] & lex.COLON
        ):
            return False
        line = layout.get_line(sign.start)
        return any(
            plus_positions.get(index) is is_trailing
            and (index in line or (is_trailing and tokens.note[index] == tokens.note[sign.start]))
            for index in range(sign.start - _MAX_PLUS_DISTANCE, sign.start + _MAX_PLUS_DISTANCE)
        )

    return [sign for sign, is_trailing in signs if is_sign(sign, is_trailing)]


def find_sign_fields(layout: Layout, is_sentence_start: BoolArray, signs: Sequence[Mark]) -> Iterator[Field]:
    """Yield a field for each minus sign. A sign follows its label or precedes it, as the others on its line do."""
    lower = layout.tokens.lower
    for line, group in itertools.groupby(signs, lambda sign: layout.get_line(sign.start)):
        line_signs = list(group)
        directions = [_is_trailing(layout, sign) for sign in line_signs]
        bounds = [line.start, *(index for sign in line_signs for index in sign[:2]), line.stop]
        for index, (sign, is_trailing) in enumerate(zip(line_signs, directions, strict=True)):
            if sign.kind == "plus" or (sign.end < line.stop and lower[sign.end] in _FOR):
                continue
            if is_trailing is None:
                nearby = [other for other in directions[max(index - 3, 0) : index + 4] if other is not None]
                is_trailing = nearby[0] if nearby else _follows_test_name(layout, sign.start)
            limit, next_start = bounds[2 * index], bounds[2 * index + 3]
            if is_trailing:
                end = sign.start - (lower[sign.start - 1] in _DELIMITERS)
                start = find_label_start(layout, is_sentence_start, end, max(limit, end - _MAX_ITEM_TOKENS))
                start = next(
                    (item + 1 for item in range(end - 1, start - 1, -1) if _is_item_break(layout, item)), start
                )
            else:
                start, end = sign.end, _find_items_end(layout, sign, next_start)
            if start < end:
                yield Field(start, end, sign.start, sign.end, "no")


def _is_trailing(layout: Layout, sign: Mark) -> bool | None:
    """Whether the sign follows its label, or None if there are words on both sides."""
    lower = layout.tokens.lower
    if layout.is_line_start[sign.start]:
        return False
    if (
        layout.is_line_start[sign.end]
        or lower[sign.end] in _DELIMITERS
        or layout.gaps[sign.end] > 1 >= layout.gaps[sign.start]
    ):
        return True
    if lower[sign.start - 1] in _DELIMITERS or layout.tokens.token_flags[sign.start - 1] & lex.BULLET:
        return False
    left_gap, right_gap = layout.gaps[sign.start], layout.gaps[sign.end]
    return None if left_gap == right_gap else bool(left_gap < right_gap)


def _follows_test_name(layout: Layout, index: int) -> bool:
    word = layout.tokens.lower[index - 1]
    is_acronym = bool(layout.tokens.token_flags[index - 1] & lex.UPPER) and word not in _SYSTEMS
    return is_acronym or word in _TEST_WORDS or layout.tokens.lower[index] == hash_token("ve")


def _is_item_break(layout: Layout, index: int) -> bool:
    word = layout.tokens.lower[index]
    return word in _DELIMITERS or word in _ITEM_BREAKS


def _find_items_end(layout: Layout, sign: Mark, limit: int) -> int:
    """A bracketed sign that opens a list governs its short items; any other sign governs one item."""
    lower = layout.tokens.lower
    opens_list = sign.end - sign.start > 1 and (layout.is_line_start[sign.start] or lower[sign.start - 1] not in COMMA)
    end = item_start = sign.end + (sign.end < limit and bool(layout.tokens.token_flags[sign.end] & lex.COLON))
    while end < min(limit, item_start + _MAX_ITEM_TOKENS) and (end == item_start or layout.gaps[end] < 2):
        if opens_list and lower[end] in COMMA:
            item_start = end + 1
        elif _is_item_break(layout, end):
            break
        end += 1
    return end
