"""Multi-phrase search over a batch of tokens, with a rolling hash (Rabin-Karp over token hashes).

spaCy's PhraseMatcher must be rebuilt at each start, which takes seconds for a large vocabulary, and reports each
match as a Python object. This table is three arrays, and a search takes a few NumPy calls per token of phrase length.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from notesift.nlp.arrays import BoolArray, HashArray, IntArray
from notesift.nlp.tokens import hash_token

_HASH_BASE = 0x9E3779B97F4A7C15
_NO_PHRASE = -1


@dataclass(frozen=True, slots=True)
class Spans:
    """Half-open ranges `[start, end)` of token indices in a batch. Both arrays have shape (span_count,)."""

    start: IntArray
    end: IntArray

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, selection: IntArray | BoolArray) -> Spans:
        return Spans(self.start[selection], self.end[selection])


class PhraseTable:
    """The rolling hashes of every phrase and every phrase prefix: a trie, flattened into a sorted table.

    Attributes, each of shape (row_count,):
        hashes: The hashes, in ascending order.
        values: The phrase's value, or -1 if the row is only a prefix.
        continues: Whether the row is a prefix of a longer phrase.

    >>> table = PhraseTable.from_phrases([(["chest", "pain"], 0), (["pain"], 1)])
    >>> token_hashes = np.array([hash_token(word) for word in ["no", "chest", "pain"]], np.uint64)
    >>> spans, values = table.find_matches(token_hashes, np.array([True, False, False, True]))
    >>> spans.start.tolist(), spans.end.tolist(), values.tolist()
    ([1, 2], [3, 3], [0, 1])
    """

    def __init__(self, hashes: HashArray, values: NDArray[np.int32], continues: BoolArray) -> None:
        self.hashes, self.values, self.continues = hashes, values, continues
        # Two tables indexed by a hash's high bits avoid most binary searches: a one-hash Bloom filter rejects most
        # n-grams, and a direct-mapped index gives the row of most others.
        filter_bits = max(len(hashes).bit_length() + 4, 17)
        self._filter_shift = np.uint64(64 - filter_bits)
        self._hash_filter = np.zeros(1 << filter_bits, bool)
        self._hash_filter[hashes >> self._filter_shift] = True
        self._slot_shift = self._filter_shift + np.uint64(2)
        self._row_by_slot = np.zeros(1 << (filter_bits - 2), np.int32)
        self._row_by_slot[hashes >> self._slot_shift] = np.arange(len(hashes))

    @classmethod
    def from_phrases(cls, phrases: Iterable[tuple[Sequence[str], int]]) -> Self:
        """Build a table from (words, value) pairs, with value >= 0. A duplicate phrase keeps its first value."""
        pairs = list(phrases)
        lengths = np.array([len(words) for words, _ in pairs], np.int64)
        if not lengths.all():
            raise ValueError("Each of phrases must have at least one word.")
        word_hashes = np.fromiter(map(hash_token, chain.from_iterable(words for words, _ in pairs)), np.uint64)
        ends = lengths.cumsum()
        # Replace each word's hash by the hash of the prefix that it ends, one position of every phrase at a time.
        positions, phrase_ends = ends - lengths + 1, ends
        while len(positions := positions[is_unfinished := positions < phrase_ends]):
            word_hashes[positions] += word_hashes[positions - 1] * np.uint64(_HASH_BASE)
            positions, phrase_ends = positions + 1, phrase_ends[is_unfinished]
        hashes, rows = np.unique(word_hashes, return_inverse=True)
        values, continues = np.full(len(hashes), _NO_PHRASE, np.int32), np.zeros(len(hashes), bool)
        phrase_rows, first_indices = np.unique(rows[ends - 1], return_index=True)
        values[phrase_rows] = np.array([value for _, value in pairs], np.int32)[first_indices]
        continues[np.delete(rows, ends - 1)] = True
        return cls(hashes, values, continues)

    def find_matches(
        self, token_hashes: HashArray, is_boundary: BoolArray, starts: IntArray | None = None
    ) -> tuple[Spans, IntArray]:
        """Find all occurrences of the phrases, including overlapping ones.

        Each iteration extends every candidate by one token, and keeps those that are a prefix in the table.

        Args:
            token_hashes: `Tokens.lower` or `Tokens.stem`, of shape (token_count,).
            is_boundary: Shape (token_count + 1,). A match cannot continue into a token where it is true. The last
                element must be true.
            starts: The sorted token indices at which a match may start. By default, all.

        Returns:
            The spans, sorted by start and then descending length, and their values, of shape (match_count,).
        """
        rolling_hash = token_hashes if starts is None else token_hashes.take(starts)
        matches_by_length = [np.empty((3, 0), np.int64)]
        length = 0
        # `take` and `nonzero` are several times faster than fancy indexing and boolean masks.
        while len(
            candidates := self._hash_filter.take((rolling_hash >> self._filter_shift).view(np.int64)).nonzero()[0]
        ):
            length += 1
            rolling_hash, starts = (
                rolling_hash.take(candidates),
                candidates if starts is None else starts.take(candidates),
            )
            rows, is_present = self._find_rows(rolling_hash)
            values = self.values.take(rows)
            if len(complete := (is_present & (values != _NO_PHRASE)).nonzero()[0]):
                match_starts = starts.take(complete)
                matches_by_length.append(np.array((match_starts, match_starts + length, values.take(complete))))
            extendable = (is_present & self.continues.take(rows) & ~is_boundary[length:].take(starts)).nonzero()[0]
            starts = starts.take(extendable)
            rolling_hash = rolling_hash.take(extendable) * np.uint64(_HASH_BASE) + token_hashes[length:].take(starts)
        matches = np.concatenate(matches_by_length[::-1], axis=1)
        start, end, value = matches.take(matches[0].argsort(kind="stable"), axis=1)
        return Spans(start, end), value

    def look_up_hashes(self, hashes: HashArray) -> IntArray:
        """Return the value of each of `hashes`, or -1. A one-word phrase has the hash of its word."""
        values = np.full(len(hashes), _NO_PHRASE)
        candidates = self._hash_filter.take((hashes >> self._filter_shift).view(np.int64)).nonzero()[0]
        rows, is_present = self._find_rows(hashes.take(candidates))
        values[candidates] = np.where(is_present, self.values.take(rows), _NO_PHRASE)
        return values

    def _find_rows(self, hashes: HashArray) -> tuple[IntArray, BoolArray]:
        """Return each hash's row index, and a mask of the hashes that are present. Other rows are arbitrary."""
        rows = self._row_by_slot.take((hashes >> self._slot_shift).view(np.int64)).astype(np.int64)
        is_present = self.hashes.take(rows) == hashes
        if len(misses := (~is_present).nonzero()[0]):
            missed_hashes = hashes.take(misses)
            rows[misses] = searched_rows = self.hashes[:-1].searchsorted(missed_hashes)
            is_present[misses] = self.hashes.take(searched_rows) == missed_hashes
        return rows, is_present


def expand_to_overlapping(spans: Spans, selection: BoolArray) -> BoolArray:
    """Extend the mask `selection` to every span that transitively overlaps a selected one.

    `spans` must be sorted by start. Both masks have shape (span_count,).
    """
    cluster_ids = np.zeros(len(spans), np.int64)
    cluster_ids[1:] = (spans.start[1:] >= np.maximum.accumulate(spans.end)[:-1]).cumsum()
    is_cluster_selected = np.zeros(len(spans), bool)
    is_cluster_selected[cluster_ids[selection]] = True
    return is_cluster_selected[cluster_ids]


def select_longest(spans: Spans) -> IntArray:
    """Return the indices of a non-overlapping subset, chosen greedily: the longest span first, then the earliest.

    `spans` must be sorted by start and then descending length, as `PhraseTable.find_matches` returns them.

    >>> select_longest(Spans(np.array([0, 1, 1, 4]), np.array([2, 4, 2, 5]))).tolist()
    [1, 3]
    """
    max_end = np.maximum.accumulate(spans.end)
    is_kept = np.ones(len(spans), bool)
    is_kept[1:] = spans.end[1:] > max_end[:-1]
    is_crossing = is_kept[1:] & (spans.start[1:] < max_end[:-1])
    if is_crossing.any():
        # Partial overlaps are rare, so a Python loop resolves them. Spans nested in a discarded span may be kept.
        candidates = np.flatnonzero(expand_to_overlapping(spans, np.append(False, is_crossing)))
        candidates = candidates[(spans.start[candidates] - spans.end[candidates]).argsort(kind="stable")]
        covered_tokens: set[int] = set()
        for candidate, start, end in zip(
            candidates, spans.start[candidates].tolist(), spans.end[candidates].tolist(), strict=True
        ):
            is_kept[candidate] = is_disjoint = covered_tokens.isdisjoint(range(start, end))
            if is_disjoint:
                covered_tokens.update(range(start, end))
    return np.flatnonzero(is_kept)
