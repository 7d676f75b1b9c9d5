"""The role and the key of each word, from which composition.py and coordination.py build concepts.

A phrase's key is the sum of its words' keys, so it does not depend on word order: "fracture of the femur" and "femoral
fracture" have one key. Synonyms have one key, and "of" has key 0.
"""

import functools
import tomllib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, HashArray, IntArray, expand_ranges
from notesift.nlp.concepts.concept import DATA_DIRECTORY, Links
from notesift.nlp.phrases import PhraseTable, select_longest
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.tokens import hash_token

# Each role is a 4-bit counter in an integer, so that one cumulative sum counts every role in a range of words.
(
    UNKNOWN,
    FUNCTION_WORD,
    TERM,
    SITE,
    POSITION,
    ADJECTIVE,
    NOUN,
    PREPOSITION,
    COPULA,
    CUE,
    CONJUNCTION,
    COMMA,
    FILLER,
    ABNORMAL,
    OPERATION,
) = (15 << shift for shift in range(0, 60, 4))
MAX_RANGE_LENGTH = 15
_LOW_BITS = 0x111111111111111
_ROLES_BY_TABLE = {
    "function_word": FUNCTION_WORD,
    "site": SITE,
    "position": POSITION,
    "adjective": ADJECTIVE,
    "noun": NOUN,
    "abnormal_adjective": ADJECTIVE | ABNORMAL,
    "abnormal_noun": NOUN | ABNORMAL,
    "operation": NOUN | OPERATION,
    "preposition": PREPOSITION,
    "copula": COPULA,
    "cue": CUE,
    "conjunction": CONJUNCTION,
    "comma": COMMA,
    "filler": FILLER,
}
_KEYLESS_WORDS = frozenset(["of", "the", "in", "morphology", "circulating", "concentration"])
ROLES_PATH = DATA_DIRECTORY / "roles.toml"


class _RoleLexicon:
    def __init__(self) -> None:
        tables = tomllib.loads(ROLES_PATH.read_text(encoding="utf-8"))
        rows: list[tuple[tuple[str, ...], int, int]] = [((word,), UNKNOWN, 0) for word in _KEYLESS_WORDS]
        for table, role in _ROLES_BY_TABLE.items():
            for entry in tables[table].split(","):
                synonyms = [
                    tuple(map(lex.stem_word, lex.split_words(text))) for text in entry.replace(";", ",").split("=")
                ]
                key = sum(hash_token(word) for word in synonyms[0] if word not in _KEYLESS_WORDS) % 2**64
                rows += [(words, role, key) for words in synonyms]
        rows.reverse()
        first_words = {words[0] for words, _, _ in rows if len(words) > 1}
        rows += [((word,), UNKNOWN, hash_token(word)) for word in sorted(first_words)]
        # The first element describes an unknown word, so these arrays are indexed by a table's value plus 1.
        self.roles = np.array([UNKNOWN, *(role for _, role, _ in rows)], np.int64) & _LOW_BITS
        self.key_offsets = np.array([0, *((key - hash_token(words[0])) % 2**64 for words, _, key in rows)], np.uint64)
        """The key minus the hash of the first stem."""
        self.starts_phrase = np.array([False, *(words[0] in first_words for words, _, _ in rows)])
        self.words = PhraseTable.from_phrases((row[0], index) for index, row in enumerate(rows) if len(row[0]) == 1)
        self.phrases = PhraseTable.from_phrases((row[0], index) for index, row in enumerate(rows) if len(row[0]) > 1)


_load_lexicon = functools.cache(_RoleLexicon)


def classify_stems(stems: HashArray, is_boundary: BoolArray) -> tuple[IntArray, HashArray]:
    """Return each token's role and key. The first token of a phrase has its role and key; the others are fillers."""
    lexicon = _load_lexicon()
    rows = lexicon.words.look_up_hashes(stems) + 1
    roles, keys = lexicon.roles.take(rows), stems + lexicon.key_offsets.take(rows)
    spans, rows = lexicon.phrases.find_matches(stems, is_boundary, lexicon.starts_phrase.take(rows).nonzero()[0])
    if len(spans):
        selected = select_longest(spans)
        spans, rows = spans[selected], rows[selected] + 1
        continuations = expand_ranges(spans.start + 1, spans.end)
        roles[continuations], keys[continuations] = FILLER & _LOW_BITS, 0
        roles[spans.start], keys[spans.start] = lexicon.roles[rows], stems[spans.start] + lexicon.key_offsets[rows]
    return roles, keys


def accumulate[T: np.generic](values: NDArray[T]) -> NDArray[T]:
    """Return the prefix sums of `values`, starting with 0. They wrap on overflow, so their differences are exact."""
    sums = np.zeros(len(values) + 1, values.dtype)
    np.add.accumulate(values, out=sums[1:])
    return sums


@dataclass(frozen=True, slots=True)
class Words:
    """The tokens of a batch without the fillers. Each sentence is followed by a separator, a `FUNCTION_WORD`.

    The arrays have shape (word_count,), or (word_count + 1,) for prefix sums. The first word is a separator too.
    """

    token_start: IntArray
    token_end: IntArray
    role: IntArray
    """`TERM` for the words of a dictionary match, unless the match is one `ADJECTIVE` or `NOUN`."""
    is_adjective: BoolArray
    """Whether the word is an `ADJECTIVE`, in a dictionary match or not."""
    key: HashArray
    role_sums: IntArray
    key_sums: HashArray
    index_by_token: IntArray
    """Shape (token_count,): the index of the token's word, or of the preceding word for a filler."""

    def has_role(self, roles: int, indices: IntArray) -> BoolArray:
        """An index beyond either end of the batch refers to a separator."""
        has_role: BoolArray = self.role.take(indices, mode="clip") & roles != 0
        return has_role

    def count_roles(self, start: IntArray, end: IntArray) -> IntArray:
        """Return the role counters of each range. A reversed range or one that is too long has every role."""
        counts = self.role_sums.take(end, mode="clip") - self.role_sums.take(start, mode="clip")
        return np.where((start <= end) & (end - start <= MAX_RANGE_LENGTH), counts, -1)

    def sum_keys(self, start: IntArray, end: IntArray) -> HashArray:
        return np.asarray(self.key_sums.take(end, mode="clip") - self.key_sums.take(start, mode="clip"))

    def get_ranges(self, links: Links) -> tuple[IntArray, IntArray]:
        """Return the start and exclusive end word indices of `links`."""
        return self.index_by_token.take(links[0]), self.index_by_token.take(links[1] - 1) + 1

    def build_links(self, start: IntArray, end: IntArray, concept_indices: IntArray) -> Links:
        return np.array((self.token_start[start], self.token_end[end - 1], concept_indices))


def read_words(segmentation: Segmentation, links: Links) -> Words:
    """Classify the tokens of a batch. `links` must not overlap."""
    tokens = segmentation.tokens
    roles, keys = classify_stems(tokens.stem, segmentation.is_sentence_start)
    symbols = (~tokens.has_flags(lex.WORD)).nonzero()[0]
    roles[symbols.compress(roles.take(symbols) == UNKNOWN & _LOW_BITS)] = FUNCTION_WORD & _LOW_BITS
    adjective_tokens = (roles & ADJECTIVE != 0).nonzero()[0]
    is_term = (links[1] - links[0] > 1) | (roles.take(links[0]) & (ADJECTIVE | NOUN) == 0) | (links[2] < 0)
    roles[expand_ranges(*links[:2].compress(is_term, axis=1))] = TERM & _LOW_BITS
    is_word = roles != FILLER & _LOW_BITS
    index_by_token = is_word.cumsum() + segmentation.sentence
    word_tokens, fillers = is_word.nonzero()[0], (~is_word).nonzero()[0]
    word_indices = index_by_token.take(word_tokens)
    word_count = len(word_tokens) + len(segmentation.sentences) + 1
    token_start, role = np.zeros(word_count, np.int64), np.full(word_count, FUNCTION_WORD & _LOW_BITS)
    key = np.zeros(word_count, np.uint64)
    token_start[word_indices] = word_tokens
    role[word_indices], key[word_indices] = roles.take(word_tokens), keys.take(word_tokens)
    token_end = token_start + 1
    continuations = fillers.compress((keys.take(fillers) == 0) & (tokens.stem.take(fillers) != hash_token("the")))
    token_end[index_by_token.take(continuations)] = continuations + 1
    is_adjective = np.zeros(word_count, bool)
    is_adjective[index_by_token[adjective_tokens]] = True
    return Words(token_start, token_end, role, is_adjective, key, accumulate(role), accumulate(key), index_by_token)
