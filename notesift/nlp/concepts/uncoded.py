"""Evident clinical phrases that the vocabulary lacks. Each is a mention with no code."""

import functools
import re
from collections.abc import Callable

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, IntArray
from notesift.nlp.concepts import roles as r
from notesift.nlp.concepts.composition import KeyLookup
from notesift.nlp.concepts.concept import (
    NO_CONCEPT,
    NO_LINKS,
    UNCODED_FINDING,
    UNCODED_PROCEDURE,
    UNCODED_TEST,
    Concept,
    Links,
    remove_unlinked,
)
from notesift.nlp.concepts.roles import Words
from notesift.nlp.phrases import PhraseTable, Spans
from notesift.nlp.segmentation import Segmentation

_TYPES = {UNCODED_FINDING: "finding", UNCODED_PROCEDURE: "procedure", UNCODED_TEST: "test"}
_MIN_TECHNICAL_WORD_LENGTH = 9
_TECHNICAL_SUFFIX = re.compile(
    r"(?P<procedure>(?:ectom|otom|ostom|plast|pex|rrhaph|oscop|otrips)(?:y|ies)|centesis|odesis)$|o(?:grams?|graphy)$"
)
_EVERYDAY_PREFIXES = (
    *(
        "anat",
        "autobi",
        "bibli",
        "bio",
        "chore",
        "demog",
        "dichot",
        "geo",
        "histog",
        "kilo",
        "microg",
        "nanog",
        "photog",
    ),
    *("porn", "prog", "reprog", "topog"),
)
_CACHE_BITS = 17
_nontechnical_hashes = np.zeros(1 << _CACHE_BITS, np.uint64)
"""A direct-mapped cache of the words that have no technical suffix, indexed by the high bits of their hashes."""
_DEVIATIONS = PhraseTable.from_phrases(([word], 0) for word in ("elevated", "decreased", "low", "high", "abnormal"))
_IMPAIRMENT_TRIGGERS = (
    "difficulty, difficulty with, difficulty in, trouble, trouble with, problem with, inability to, loss of,"
    "decrease in, impaired, poor, decreased, abnormal, excessive, irregular"
)
_TRIGGER_TABLE = PhraseTable.from_phrases((phrase.split(), 0) for phrase in _IMPAIRMENT_TRIGGERS.split(","))


def link_abnormal_results(
    words: Words, links: Links, look_up_keys: KeyLookup, get_concept: Callable[[int], Concept]
) -> Links:
    """Link a test with a deviation, as in "low fibrinogen" and "the creatinine was elevated", as a finding."""
    links = links.compress(links[2] >= 0, axis=1)
    start, end = words.get_ranges(links)
    precedes = _is_deviation(words, start - 1) & ~words.has_role(r.UNKNOWN | r.TERM | r.NOUN, end)
    follows = words.has_role(r.COPULA, end) & _is_deviation(words, end + 1)
    follows &= ~words.has_role(r.UNKNOWN | r.TERM | r.NOUN | r.SITE, end + 2)
    if not len(indices := np.flatnonzero(precedes | follows)):
        return NO_LINKS
    indices = indices[np.array([get_concept(index).type == "test" for index in links[2, indices].tolist()], bool)]
    start, end, precedes = start[indices], end[indices], precedes[indices]
    deviation = np.where(precedes, start - 1, end + 1)
    concepts = look_up_keys(words.sum_keys(start, end) + words.key[deviation])
    is_coded = concepts != NO_CONCEPT
    results = words.build_links(
        deviation, np.maximum(end, deviation + 1), np.where(is_coded, concepts, UNCODED_FINDING)
    )
    return results[:, precedes | is_coded]


def _is_deviation(words: Words, indices: IntArray) -> BoolArray:
    return words.has_role(r.ADJECTIVE, indices) & (
        _DEVIATIONS.look_up_hashes(words.key.take(indices, mode="clip")) == 0
    )


def link_impairments(segmentation: Segmentation, words: Words) -> Links:
    """Link a trigger and its object, as in "difficulty chewing", "poor dentition" and "inability to kneel"."""
    spans, _ = _TRIGGER_TABLE.find_matches(segmentation.tokens.stem, segmentation.is_sentence_start)
    if not len(spans):
        return NO_LINKS
    start, last = words.get_ranges(np.array((spans.start, spans.end)))
    # An adjective after a verb or a term is a predicate: "the dose was decreased yesterday".
    is_predicate = words.has_role(r.ADJECTIVE, start) & words.has_role(r.COPULA | r.CUE | r.TERM, start - 1)
    is_phrase = words.has_role(r.UNKNOWN | r.SITE, last) & ~words.has_role(r.TERM | r.FUNCTION_WORD, start)
    start, last = start[is_phrase & ~is_predicate], last[is_phrase & ~is_predicate]
    end = last + 1 + (words.has_role(r.UNKNOWN, last + 1) & ~words.has_role(r.UNKNOWN, last + 2))
    return words.build_links(start, end, np.full(len(start), UNCODED_FINDING))


def link_technical_words(segmentation: Segmentation, words: Words) -> Links:
    """Link the unknown words whose suffix denotes an operation or a test, such as "-ectomy" and "-ogram"."""
    tokens = segmentation.tokens
    token_indices = (tokens.end - tokens.start >= _MIN_TECHNICAL_WORD_LENGTH).nonzero()[0]
    hashes = tokens.lower.take(token_indices)
    slots = (hashes >> np.uint64(64 - _CACHE_BITS)).view(np.int64)
    word_indices = words.index_by_token.take(token_indices)
    is_unknown = words.has_role(r.UNKNOWN, word_indices) & (words.token_start.take(word_indices) == token_indices)
    selected = (is_unknown & (_nontechnical_hashes.take(slots) != hashes)).nonzero()[0]
    spans = Spans(token_indices.take(selected), token_indices.take(selected) + 1)
    offsets = zip(*segmentation.get_offsets(spans), strict=True)
    concepts = np.array([_classify_word(tokens.texts[note][start:end]) for note, start, end in offsets], np.int64)
    nontechnical = selected[concepts == NO_CONCEPT]
    _nontechnical_hashes[slots[nontechnical]] = hashes[nontechnical]
    return remove_unlinked(np.array((spans.start, spans.end, concepts)))


@functools.lru_cache(2**12)
def _classify_word(token: str) -> int:
    word = lex.normalize_characters(token)
    if not (match := _TECHNICAL_SUFFIX.search(word)) or word.startswith(_EVERYDAY_PREFIXES):
        return NO_CONCEPT
    return UNCODED_PROCEDURE if match["procedure"] else UNCODED_TEST


def build_uncoded_concept(text: str, uncoded_index: int) -> Concept:
    name = " ".join(text.lower().split())
    return Concept(f"phrase:{name}", None, name.capitalize(), _TYPES[uncoded_index], None)
