"""A cache of tokenized chunks. A chunk is a run of characters between whitespace or common punctuation.

Each distinct chunk is tokenized once, as in spaCy. The cache is a direct-mapped hash table in NumPy arrays, so a
cache hit costs no Python call and no Python object.
"""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from notesift.nlp.arrays import BoolArray, HashArray, IntArray, expand_ranges, iter_rows

type CodePoints = NDArray[np.unsignedinteger[Any]]

_SLOT_BITS = 18
_MAX_ROWS = 120_000
_HASH_BASE = 0x9E3779B97F4A7C15
_SLOT_DTYPE = np.dtype([("hash", np.uint64), ("first_row", np.int32), ("row_count", np.int32)])

_SPACE, _OTHER, _PUNCTUATION, _NUMBER_SEPARATOR, _HYPHEN, _DIGIT, _LETTER = range(7)
_PUNCTUATION_CLASSES = dict.fromkeys(';()/?!"', _PUNCTUATION) | dict.fromkeys(".,:", _NUMBER_SEPARATOR) | {"-": _HYPHEN}
_CLASS_TABLE = bytes(
    _SPACE
    if c <= " "
    else _DIGIT
    if c.isdigit()
    else _LETTER
    if c.isalpha() or c > "\x7f"
    else _PUNCTUATION_CLASSES.get(c, _OTHER)
    for c in map(chr, range(256))
)


class ChunkCache:
    """A thread-safe map from a chunk's 64-bit hash to its token rows.

    `_slots` has shape (2 ** _SLOT_BITS,) and is indexed by the high bits of the hash. Each slot refers to a range of
    the append-only array `_rows`. A colliding chunk overwrites the slot, and the cache is cleared when 90% full.
    """

    def __init__(self, tokenize_chunk: Callable[[str], Sequence[tuple[int, ...]]], row_dtype: np.dtype[Any]) -> None:
        """`tokenize_chunk` is called on a cache miss, and returns one tuple of `row_dtype` per token."""
        self._tokenize_chunk = tokenize_chunk
        self._slots = np.zeros(1 << _SLOT_BITS, _SLOT_DTYPE)
        self._rows = np.zeros(_MAX_ROWS, row_dtype)
        self._row_count = 0
        self._lock = threading.Lock()

    def __call__(self, text: str, code_points: CodePoints) -> tuple[NDArray[Any], IntArray]:
        """Return the token rows of `text` and the offset of each row's chunk, both of shape (token_count,).

        `text` must begin and end with a space. `code_points` has shape (len(text),).
        """
        bounds, is_content = _split_chunks(code_points)
        hashes = _hash_chunks(code_points * is_content, bounds)
        with self._lock:
            slots = self._slots.take(_compute_slots(hashes))
            if len(misses := np.flatnonzero(slots["hash"] != hashes)):
                new_hashes, first_indices, inverse = np.unique(hashes[misses], return_index=True, return_inverse=True)
                chunk_indices, content = misses[first_indices], is_content.tobytes()
                chunk_rows = [
                    self._tokenize_chunk(text[start : start + content.count(1, start, limit)])
                    for start, limit in iter_rows(bounds[chunk_indices], bounds[chunk_indices + 1])
                ]
                slots[misses] = self._add_chunks(new_hashes, chunk_rows)[inverse]
            first_rows, row_counts = slots["first_row"].astype(np.int64), slots["row_count"].astype(np.int64)
            rows = self._rows.take(expand_ranges(first_rows, first_rows + row_counts))
            if self._row_count > _MAX_ROWS * 0.9:  # clear early, so that `_rows` is rarely reallocated
                self._slots[:], self._row_count = 0, 0
                if len(self._rows) > _MAX_ROWS:
                    self._rows = np.zeros(_MAX_ROWS, self._rows.dtype)
        return rows, bounds[:-1].repeat(row_counts)

    def _add_chunks(self, hashes: HashArray, chunk_rows: list[Sequence[tuple[int, ...]]]) -> NDArray[Any]:
        slots = np.empty(len(hashes), _SLOT_DTYPE)
        slots["hash"], slots["row_count"] = hashes, list(map(len, chunk_rows))
        slots["first_row"] = self._row_count + slots["row_count"].cumsum() - slots["row_count"]
        rows = np.array([row for rows in chunk_rows for row in rows], self._rows.dtype)
        if self._row_count + len(rows) > len(self._rows):
            self._rows = np.concatenate([self._rows[: self._row_count], rows])
        else:
            self._rows[self._row_count : self._row_count + len(rows)] = rows
        self._row_count += len(rows)
        self._slots[_compute_slots(hashes)] = slots
        return slots


def _split_chunks(code_points: CodePoints) -> tuple[IntArray, BoolArray]:
    """Return the start offsets of the chunks followed by the last offset, and a mask of the characters in chunks.

    Splits at whitespace and around common punctuation, so that most chunks are one word. A word-internal hyphen is
    treated as a space, and a separator between digits does not split.

    >>> _split_chunks(np.array([*map(ord, " x-ray 1.5, ")], np.uint32))[0].tolist()
    [1, 3, 7, 10, 11]
    """
    clipped = code_points if code_points.itemsize == 1 else np.minimum(code_points, 128).astype(np.uint8)
    classes = np.frombuffer(clipped.tobytes().translate(_CLASS_TABLE), np.uint8)
    previous, current, following = classes[:-2], classes[1:-1], classes[2:]
    is_content, is_standalone = classes != _SPACE, (classes >= _PUNCTUATION) & (classes <= _HYPHEN)
    is_standalone[1:-1] &= ~((current == _NUMBER_SEPARATOR) & (previous == _DIGIT) & (following == _DIGIT))
    is_content[1:-1] &= ~((current == _HYPHEN) & (previous >= _DIGIT) & (following >= _DIGIT))
    is_joinable = is_content & ~is_standalone
    is_bound = is_content.copy()
    is_bound[1:] &= ~(is_joinable[:-1] & is_joinable[1:])
    is_bound[-1] = True
    return is_bound.nonzero()[0], is_content


def _compute_slots(hashes: HashArray) -> IntArray:
    return (hashes >> np.uint64(64 - _SLOT_BITS)).view(np.int64)


def _hash_chunks(code_points: CodePoints, bounds: IntArray) -> HashArray:
    """Compute each chunk's polynomial hash modulo 2 ** 64, with shape (chunk_count,).

    `code_points` must be 0 between chunks. The hash is a difference of two prefix sums of
    `code_point * base ** offset`. Multiplying by the inverse of `base ** start` makes it independent of the offset.
    """
    powers, inverse_powers = _compute_powers(max(len(code_points).bit_length(), 19))
    prefix_sums = code_points * powers[: len(code_points)]
    previous = bounds - 1
    sums = prefix_sums.cumsum(out=prefix_sums).take(previous)
    return np.asarray((sums[1:] - sums[:-1]) * inverse_powers.take(previous[:-1]))


@lru_cache(2)  # a large batch alternates with the smaller one of its corrected notes
def _compute_powers(size_bits: int) -> tuple[HashArray, HashArray]:
    powers, inverse_powers = (
        np.full(1 << size_bits, base, np.uint64).cumprod() for base in (_HASH_BASE, pow(_HASH_BASE, -1, 2**64))
    )
    return np.asarray(powers, np.uint64), np.asarray(inverse_powers, np.uint64)
