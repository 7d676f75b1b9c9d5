"""Text edits that keep a map from each character to its offsets in the original text."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Edit = tuple[int, int, str]
"""The start and end offsets of a range, and its replacement."""


@dataclass(frozen=True, slots=True)
class EditedText:
    """A text whose character `i` derives from the range `source_ranges[i]` of the original.

    >>> edited = EditedText.from_source("a&lt;b").apply_edits([(1, 5, "<")])
    >>> edited.text, edited.map_to_source(1, 3), edited.map_from_source(5, 6)
    ('a<b', (1, 6), (2, 3))
    """

    text: str
    source_ranges: NDArray[np.int32]
    """Shape (len(text) + 1, 2). The last row is the empty range at the end of the original."""

    @classmethod
    def from_source(cls, text: str) -> EditedText:
        ranges = np.empty((len(text) + 1, 2), np.int32)
        ranges[:, 0] = np.arange(len(text) + 1)
        ranges[:, 1] = ranges[:, 0] + 1
        ranges[-1, 1] = len(text)
        return cls(text, ranges)

    def apply_edits(self, edits: Iterable[Edit]) -> EditedText:
        """Apply sorted edits of non-empty ranges. An edit that overlaps the previous one is skipped."""
        text_parts: list[str] = []
        range_parts, offset = [], 0
        for start, end, replacement in edits:
            if start < offset:
                continue
            text_parts += self.text[offset:start], replacement
            range_parts.append(self.source_ranges[offset:start])
            if replacement:
                range_parts.append(np.full((len(replacement), 2), self.map_to_source(start, end), np.int32))
            offset = end
        return EditedText(
            "".join(text_parts) + self.text[offset:], np.concatenate([*range_parts, self.source_ranges[offset:]])
        )

    def map_to_source(self, start: int, end: int) -> tuple[int, int]:
        source_start = self.source_ranges.item(start, 0)
        return source_start, self.source_ranges.item(end - 1, 1) if end > start else source_start

    def map_from_source(self, start: int, end: int) -> tuple[int, int]:
        """Return the range of the characters that overlap a range of the original. It is empty if there are none."""
        # A needle of another dtype would make searchsorted convert the whole column.
        edited_start = int(self.source_ranges[:-1, 1].searchsorted(np.int32(start), "right"))
        return edited_start, max(int(self.source_ranges[:-1, 0].searchsorted(np.int32(end))), edited_start)
