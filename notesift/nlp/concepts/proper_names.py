"""Remove the mentions that are part of a proper name: "Glasgow Coma Scale", "Dr. Stone", "Detroit, MI"."""

import re

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray
from notesift.nlp.concepts.concept import NO_CONCEPT, Links, load_common_words
from notesift.nlp.phrases import PhraseTable
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.tokens import hash_token

_NAME_HEAD, _CAPITALIZED_NAME_HEAD, _HONORIFIC = range(3)
_WORDS_BY_KIND = {
    _NAME_HEAD: "scale inventory questionnaire clinic center centre institute society foundation specialist team",
    _CAPITALIZED_NAME_HEAD: "score index survey checklist hospital association department program trial university",
    _HONORIFIC: "dr mr mrs ms miss prof",
}
_KINDS = PhraseTable.from_phrases(([word], kind) for kind, text in _WORDS_BY_KIND.items() for word in text.split())
_STATES = PhraseTable.from_phrases(([code], 0) for code in ("mi", "ms", "ca", "ct", "ar", "vt", "hi"))
_COMMA = hash_token(",")
_RELATIVE = re.compile(r"(grand)?(mother|father|parent)s?|(brother|sister|son|daughter|aunt|uncle|sibling|cousin)s?")
_ZIP_CODE = re.compile(r" \d{5}\b")
_MAX_NAME_WORDS = 3


def suppress_proper_names(segmentation: Segmentation, links: Links) -> Links:
    """Return `links`, with NO_CONCEPT for those in a name. `links` must be sorted and disjoint."""
    is_name = _precedes_name_head(segmentation, links) | _is_state(segmentation, links)
    is_name |= _follows_honorific(segmentation, links)
    return np.array((links[0], links[1], np.where(is_name, NO_CONCEPT, links[2])))


def _precedes_name_head(segmentation: Segmentation, links: Links) -> BoolArray:
    """A head such as "scale" follows the link directly, or ends a run of capitalized words that the link starts."""
    tokens, is_name = segmentation.tokens, np.zeros(links.shape[1], bool)
    candidates = np.arange(links.shape[1])
    for distance in range(_MAX_NAME_WORDS):
        candidates = candidates[~segmentation.is_sentence_start[links[1, candidates] + distance]]
        next_tokens = links[1, candidates] + distance
        kinds = _KINDS.look_up_hashes(tokens.stem[next_tokens])
        is_capitalized = tokens.has_flags(lex.TITLE, next_tokens) & tokens.has_flags(lex.TITLE, links[0, candidates])
        is_head = (kinds == _NAME_HEAD) | (is_capitalized & (kinds == _CAPITALIZED_NAME_HEAD))
        is_name[candidates[is_head & (is_capitalized | (distance == 0)) & (tokens.newlines[next_tokens] == 0)]] = True
        if not len(candidates := candidates[is_capitalized]):
            break
    return is_name


def _follows_honorific(segmentation: Segmentation, links: Links) -> BoolArray:
    """A capitalized word follows "Dr." or the like."""
    tokens, start = segmentation.tokens, links[0]
    previous = np.maximum(start - 1 - tokens.has_flags(lex.PERIOD, start - 1), 0)
    is_honorific = (_KINDS.look_up_hashes(tokens.lower[previous]) == _HONORIFIC) & tokens.has_flags(lex.TITLE, previous)
    is_same_line = (tokens.newlines[start] == 0) & (tokens.note[previous] == tokens.note[start])
    return np.asarray(is_honorific & is_same_line & tokens.has_flags(lex.TITLE, start) & (links[1] - start == 1))


def _is_state(segmentation: Segmentation, links: Links) -> BoolArray:
    """The code of a U.S. state follows a comma and a capitalized word that is not a term or a relative."""
    tokens, is_state = segmentation.tokens, np.zeros(links.shape[1], bool)
    indices = np.flatnonzero((_STATES.look_up_hashes(tokens.lower[links[0]]) == 0) & (links[1] - links[0] == 1))
    for index in indices.tolist():
        state, city = links[0, index], links[0, index] - 2
        if city < 0 or tokens.lower[state - 1] != _COMMA or tokens.note[city] != tokens.note[state]:
            continue
        text = tokens.texts[tokens.note[state]]
        word = text[tokens.start[city] : tokens.end[city]].lower()
        is_state[index] = bool(_ZIP_CODE.match(text, tokens.end[state])) or bool(
            tokens.token_flags[city] & lex.TITLE
            and not (index and links[1, index - 1] > city)
            and not (word in load_common_words() or _RELATIVE.fullmatch(word))
        )
    return is_state
