"""The lines and cells of a batch, and vectorized tests of token words."""

import re
from bisect import bisect_right
from functools import cached_property
from typing import Self

import numpy as np

from notesift.nlp.arrays import BoolArray, HashArray, IntArray
from notesift.nlp.lexicon import normalize_characters
from notesift.nlp.tokens import Tokens, hash_token

TAB_WIDTH = 8
_TAB = re.compile("\t")


class WordSet(frozenset[int]):
    """The hashes of a set of normal forms, tested against `Tokens.lower`.

    >>> hash_token("no") in WordSet("yes no")
    True
    """

    def __new__(cls, words: str) -> Self:
        return super().__new__(cls, map(hash_token, words.split()))

    @cached_property
    def _perfect_hash(self) -> tuple[np.uint64, np.uint64, HashArray]:
        """The multiplier and shift of a multiplicative hash without collisions in this set, and its table."""
        hashes = np.array(list(self), np.uint64)
        slot_bits = (len(self) ** 2 // 4 + 1).bit_length()  # an attempt succeeds with a probability over e ** -2
        shift = np.uint64(64 - slot_bits)
        multiplier = np.uint64(1)
        while len(set((hashes * multiplier >> shift).tolist())) < len(self):
            multiplier = np.uint64(hash_token(str(multiplier)) | 1)
        table = np.zeros(1 << slot_bits, np.uint64)
        table[hashes * multiplier >> shift] = hashes
        return multiplier, shift, table

    def mask_hashes(self, token_hashes: HashArray) -> BoolArray:
        """Return whether each of `token_hashes` is in the set."""
        multiplier, shift, table = self._perfect_hash
        is_member: BoolArray = table.take((token_hashes * multiplier >> shift).view(np.int64)) == token_hashes
        return is_member

    def mask_tokens(self, tokens: Tokens, indices: IntArray) -> BoolArray:
        """Return whether each token at `indices` is in the set. An index outside the batch gives False."""
        is_in_batch = indices.astype(np.uint64) < len(tokens.lower)  # a negative index wraps around
        return self.mask_hashes(tokens.lower.take(indices, mode="clip")) & is_in_batch


class Layout:
    """The whitespace between a batch's tokens. Each mask has shape (token_count + 1,) and a true final sentinel."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.newlines: IntArray = np.append(tokens.newlines, 2)
        self.is_line_start: BoolArray = self.newlines > 0
        self.line_starts: IntArray = np.flatnonzero(self.is_line_start)
        self.gaps: IntArray = np.zeros(len(tokens) + 1, np.int64)
        """The number of characters between a token and the previous one on its line. A tab counts `TAB_WIDTH`."""
        np.subtract(tokens.start[1:], tokens.end[:-1], out=self.gaps[1:-1])
        for note_index, text in enumerate(tokens.texts):
            if "\t" in text:
                first, last = tokens.note.searchsorted([note_index, note_index + 1])
                offsets = [tab.start() for tab in _TAB.finditer(text)]
                self.gaps[first + tokens.start[first:last].searchsorted(offsets)] = TAB_WIDTH
        self.gaps[self.line_starts] = 0

    @cached_property
    def is_cell_start(self) -> BoolArray:
        """True at the start of a line, and after a tab or two spaces."""
        return self.is_line_start | (self.gaps > 1)

    def get_line(self, token_index: int) -> range:
        """Return the token indices of the line that contains `token_index`."""
        line_starts = self._line_start_list
        line_index = bisect_right(line_starts, token_index)
        return range(line_starts[line_index - 1], line_starts[line_index])

    @cached_property
    def _line_start_list(self) -> list[int]:
        """A scalar search is several times faster in a list than in an array."""
        line_starts: list[int] = self.line_starts.tolist()
        return line_starts

    def get_text(self, token_start: int, token_end: int) -> str:
        """Return the lower-case text of a token range in one note, with single spaces."""
        if token_start >= token_end:
            return ""
        tokens = self.tokens
        text = tokens.texts[tokens.note[token_start]][tokens.start[token_start] : tokens.end[token_end - 1]]
        return " ".join(normalize_characters(text).split())
