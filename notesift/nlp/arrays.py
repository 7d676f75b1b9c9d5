"""Array type aliases, and vectorized operations on indices."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.int64]
HashArray = NDArray[np.uint64]
BoolArray = NDArray[np.bool_]


def expand_ranges(starts: IntArray, ends: IntArray) -> IntArray:
    """Concatenate `arange(start, end)` for each pair, without a Python loop.

    >>> expand_ranges(np.array([2, 7]), np.array([4, 10])).tolist()
    [2, 3, 7, 8, 9]
    """
    lengths = ends - starts
    indices: IntArray = (ends - lengths.cumsum()).repeat(lengths)
    indices += np.arange(len(indices))
    return indices


def expand_union(starts: IntArray, ends: IntArray) -> IntArray:
    """Return the sorted indices that are in at least one range `[start, end)`. The ranges may overlap.

    >>> expand_union(np.array([7, 2, 3]), np.array([9, 5, 4])).tolist()
    [2, 3, 4, 7, 8]
    """
    starts, ends = np.sort(starts), np.sort(np.maximum(starts, ends))
    starts[1:] = np.maximum(starts[1:], ends[:-1])
    return expand_ranges(starts, ends)


def merge_indices(*arrays: IntArray) -> IntArray:
    """Return the sorted union of `arrays`. On nearly sorted input it is many times faster than `np.union1d`.

    >>> merge_indices(np.array([1, 4]), np.array([4, 2])).tolist()
    [1, 2, 4]
    """
    indices: IntArray = np.concatenate(arrays)
    indices.sort(kind="stable")
    is_first = np.ones(len(indices), bool)
    is_first[1:] = indices[1:] != indices[:-1]
    return indices[is_first]


def iter_rows(*columns: IntArray) -> Iterator[tuple[int, ...]]:
    """Iterate over parallel arrays as tuples of Python integers."""
    return zip(*(column.tolist() for column in columns), strict=True)


def find_next_position(sorted_positions: IntArray, queries: IntArray, default: int) -> IntArray:
    """Binary-search the smallest of `sorted_positions` that is >= each query, or `default` if there is none.

    >>> find_next_position(np.array([3, 8]), np.array([0, 3, 4, 9]), -1).tolist()
    [3, 3, 8, -1]
    """
    next_positions: IntArray = np.append(sorted_positions, default)[sorted_positions.searchsorted(queries)]
    return next_positions
