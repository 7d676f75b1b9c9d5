"""The columnar tokenizer: a batch's tokens as parallel integer arrays.

`lexicon.TOKEN` defines a token, here and in the spaCy tokenizer. Filling the columns directly from the text
is several times faster than building a `Doc` to read them from, and avoids an unbounded `Vocab`.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from notesift.errors import NotesiftError
from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import BoolArray, HashArray, IntArray, expand_ranges
from notesift.nlp.chunks import ChunkCache
from notesift.nlp.spelling import correct_word

_MAX_PLACEHOLDER_LENGTH = 24
_ROW_DTYPE = np.dtype([("lower", "u8"), ("stem", "u8"), ("token_flags", "i8"), ("start", "i4"), ("end", "i4")])
_CHARACTER_VARIANTS = dict(zip("\r\v\f\x85\u2028\u2029\xa0\u2010\u2011\u2019", "\n\n\n\n\n\n --'", strict=True))


@lru_cache(2**14)
def hash_token(word: str) -> int:
    """Return the 64-bit BLAKE2b hash of `word`, as stored in `Tokens.lower` and `Tokens.stem`."""
    return int.from_bytes(hashlib.blake2b(word.encode(), digest_size=8).digest())


@dataclass(frozen=True)
class Tokens:
    """The concatenated tokens of a batch of notes. Every array has shape (token_count,).

    Whitespace and word-internal hyphens are not tokens. A de-identification placeholder is one token.
    """

    texts: Sequence[str]
    note: IntArray
    """The index of the token's note in `texts`."""
    start: IntArray
    """`start` and `end` are character offsets in the token's note."""
    end: IntArray
    lower: HashArray
    """The hash of the normal form."""
    stem: HashArray
    """The hash of the stem."""
    token_flags: NDArray[np.int32]
    """A bit mask of the flags in `lexicon`."""
    newlines: IntArray
    """The number of line breaks before the token. It is 2 for a note's first token, as after a blank line."""

    def __len__(self) -> int:
        return len(self.note)

    def has_flags(self, token_flags: int, indices: IntArray | slice = slice(None)) -> BoolArray:
        """Return whether each token at `indices` has any bit of `token_flags` set."""
        flags = self.token_flags[indices] if isinstance(indices, slice) else self.token_flags.take(indices)
        has_flags: BoolArray = flags & token_flags != 0
        return has_flags

    def find_symbols(self, token_flags: int) -> IntArray:
        """Return the indices of the tokens that have any bit of `token_flags` set and are not words or numbers."""
        indices, flags = self._symbols
        return indices.take((flags & token_flags != 0).nonzero()[0])

    @property
    def symbol_indices(self) -> IntArray:
        """The indices of the tokens that are neither words nor numbers."""
        return self._symbols[0]

    @cached_property
    def _symbols(self) -> tuple[IntArray, NDArray[np.int32]]:
        indices = (self.token_flags & (lex.WORD | lex.NUMBER) == 0).nonzero()[0]
        return indices, self.token_flags.take(indices)

    def is_last_in_note(self, indices: IntArray) -> BoolArray:
        """Return whether each token at `indices` is the last of its note."""
        return np.asarray((indices + 1 == len(self)) | (self.note.take(indices + 1, mode="clip") != self.note[indices]))


@lru_cache(2**10)
def _compute_token_attributes(token: str) -> tuple[int, int, int]:
    word = lex.normalize_token(token)
    token_flags = lex.compute_token_flags(token, word) | (lex.MISSPELLED if correct_word(token) != token else 0)
    return hash_token(word), hash_token(lex.stem_word(word)), token_flags


def _tokenize_chunk(chunk: str) -> list[tuple[int, ...]]:
    if chunk.isalpha() and chunk.isascii():
        return [(*_compute_token_attributes(chunk), 0, len(chunk))]
    rows = ((*_compute_token_attributes(token[0]), *token.span()) for token in lex.TOKEN.finditer(chunk))
    return [row for row in rows if not row[2] & lex.SPACE]


_chunk_cache = ChunkCache(_tokenize_chunk, _ROW_DTYPE)


def read_tokens(texts: Sequence[str]) -> Tokens:
    """Tokenize `texts` in one pass over their concatenation.

    >>> tokens = read_tokens(["No fever.", "Cough"])
    >>> tokens.note.tolist(), tokens.start.tolist(), tokens.end.tolist()
    ([0, 0, 0, 1], [0, 3, 8, 0], [2, 8, 9, 5])
    """
    # Every replacement preserves the length, so offsets stay valid.
    text = " ".join(["", *texts, ""])
    if "\r" in text:  # a search for one character is many times faster than one for two
        text = text.replace("\r\n", " \n")
    for variant, replacement in _CHARACTER_VARIANTS.items():
        text = text.replace(variant, replacement)
    try:
        encoding, dtype = ("ascii", "u1") if text.isascii() else ("utf-32-le", "<u4")
        code_points = np.frombuffer(text.encode(encoding), dtype)
    except UnicodeEncodeError:
        raise NotesiftError("A note contains an unpaired Unicode surrogate (U+D800 to U+DFFF).") from None
    rows, chunk_start = _chunk_cache(text, code_points)
    start, end = chunk_start + rows["start"], chunk_start + rows["end"]
    note_start = np.ones(len(texts) + 1, np.int64)
    note_start[1:] += (np.fromiter(map(len, texts), np.int64) + 1).cumsum()
    lower, stem, token_flags = rows["lower"], rows["stem"], rows["token_flags"].astype(np.int32)

    opening, closing = _find_placeholders(token_flags, start, note_start)
    if len(opening):
        end[opening] = end[closing]
        lower[opening], stem[opening], token_flags[opening] = _compute_token_attributes(lex.PLACEHOLDER_WORD)
        is_kept = np.ones(len(rows), bool)
        is_kept[expand_ranges(opening + 1, closing + 1)] = False
        start, end, lower, stem, token_flags = (column[is_kept] for column in (start, end, lower, stem, token_flags))

    newline_offsets = (code_points == ord("\n")).nonzero()[0]
    next_tokens = start.searchsorted(newline_offsets)
    if len(opening):  # a line break inside a placeholder precedes no token
        next_tokens = next_tokens[(next_tokens == 0) | (end[next_tokens - 1] <= newline_offsets)]
    newlines = np.bincount(next_tokens, minlength=len(start) + 1)
    first_tokens = start.searchsorted(note_start)
    newlines[first_tokens] = 2
    token_counts = first_tokens[1:] - first_tokens[:-1]
    note_offsets = note_start[:-1].repeat(token_counts)
    start -= note_offsets
    end -= note_offsets
    note = np.arange(len(texts)).repeat(token_counts)
    return Tokens(
        texts, note, start, end, np.ascontiguousarray(lower), np.ascontiguousarray(stem), token_flags, newlines[:-1]
    )


def _find_placeholders(
    token_flags: NDArray[np.int32], start: IntArray, note_start: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the indices of the opening and closing tokens of each `[** **]` placeholder."""
    delimiters = np.flatnonzero(token_flags & (lex.PLACEHOLDER_START | lex.PLACEHOLDER_END) != 0)
    note, is_opening = (
        note_start.searchsorted(start[delimiters], "right"),
        token_flags[delimiters] & lex.PLACEHOLDER_START != 0,
    )
    is_pair = (
        is_opening[:-1]
        & ~is_opening[1:]
        & (note[:-1] == note[1:])
        & (delimiters[1:] - delimiters[:-1] <= _MAX_PLACEHOLDER_LENGTH)
    )
    return delimiters[:-1][is_pair], delimiters[1:][is_pair]
