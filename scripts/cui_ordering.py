"""Infer which of an entry's CUIs belongs to which of its terms.

The ontologies list CUIs without names. But those of the first edition of the Metathesaurus were numbered in the
alphabetical order of their names, so a CUI's neighbours show whether a term can be its name.
"""

import bisect
from collections.abc import Iterable

from ontologies import Entry

MAX_FIRST_EDITION_CUI = "C0043550"


def find_increasing_subsequence[K](pairs: Iterable[tuple[K, str]]) -> list[tuple[K, str]]:
    """Return the longest subsequence of `pairs` whose second elements are non-decreasing."""
    subsequences: list[list[tuple[K, str]]] = []
    for pair in pairs:
        length = bisect.bisect(subsequences, pair[1], key=lambda subsequence: subsequence[-1][1])
        subsequences[length : length + 1] = [[*(subsequences[length - 1] if length else []), pair]]
    return subsequences[-1]


class CuiOrdering:
    def __init__(self, entries: Iterable[Entry]) -> None:
        pairs = {(entry.cuis[0], entry.name.lower()) for entry in entries if len(entry.cuis) == 1}
        # The longest increasing subsequence of names in CUI order. The other concepts have since been renamed.
        first_edition_pairs = sorted(pair for pair in pairs if pair[0] <= MAX_FIRST_EDITION_CUI)
        self._cuis, self._names = zip(*find_increasing_subsequence(first_edition_pairs), strict=True)

    def is_consistent(self, cui: str, term: str) -> bool:
        """Return whether `term` sorts between the names of the CUIs adjacent to `cui`."""
        previous_index, next_index = bisect.bisect_left(self._cuis, cui) - 1, bisect.bisect(self._cuis, cui)
        return (
            previous_index >= 0
            and next_index < len(self._cuis)
            and self._names[previous_index] <= term.lower() <= self._names[next_index]
        )
