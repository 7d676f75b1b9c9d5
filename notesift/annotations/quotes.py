"""Locate quoted passages in their notes. Annotation tools concatenate a label's quotes and alter their whitespace."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, islice

Span = tuple[int, int]

_WORD = re.compile(r"[^\W_]+")
_SEPARATOR = re.compile(r"[\r\n|;]+")
_MIN_PIECE_LENGTH = 3
_MIN_UNAMBIGUOUS_LENGTH = 20
_MAX_PIECE_LENGTH = 1000
_MAX_OCCURRENCES = 50


class QuoteFinder:
    """Matches case-insensitively on letters and digits only, and returns offsets into the original text."""

    def __init__(self, text: str) -> None:
        self._text = text

    def find_quotes(self, quotes: str) -> tuple[list[Span], bool]:
        """Return the spans of all occurrences of the passages in `quotes`, and whether every passage was found."""
        if exact_spans := self._find_spans(
            _normalize_alphanumeric(quotes), whole_words=len(quotes) < _MIN_UNAMBIGUOUS_LENGTH
        ):
            return exact_spans, True
        parts = [
            self._split_concatenated_quotes(part) for part in _SEPARATOR.split(quotes) if _normalize_alphanumeric(part)
        ]
        return sorted({span for spans, _ in parts for span in spans}), all(is_complete for _, is_complete in parts)

    def _split_concatenated_quotes(self, part: str) -> tuple[list[Span], bool]:
        """Split `part` greedily, by repeatedly removing its longest prefix that occurs in the note."""
        normalized = _normalize_alphanumeric(part)
        if exact_spans := self._find_spans(normalized, whole_words=len(part) < _MIN_UNAMBIGUOUS_LENGTH):
            return exact_spans, True
        word_starts = list(accumulate((len(_normalize_alphanumeric(word)) for word in _WORD.findall(part)), initial=0))
        pieces, offset, is_complete = [], 0, True
        while offset < len(normalized):
            if piece := self._find_longest_prefix(normalized[offset : offset + _MAX_PIECE_LENGTH]):
                pieces.append(piece)
                offset += len(piece)
            else:
                is_complete, offset = False, word_starts[bisect_right(word_starts, offset)]
        # Any sentence can be assembled from a long note's single words, so many short pieces are not a match.
        short_pieces = [piece for piece in pieces if len(piece) < _MIN_UNAMBIGUOUS_LENGTH]
        if not is_complete or len(short_pieces) > max(2, len(pieces) - len(short_pieces), (len(word_starts) - 1) // 2):
            pieces, is_complete = [piece for piece in pieces if piece not in short_pieces], False
        return [span for piece in pieces for span in self._find_spans(piece, whole_words=True)], is_complete

    def _find_longest_prefix(self, normalized: str) -> str:
        max_length = bisect_left(
            range(1, len(normalized) + 1), True, key=lambda length: normalized[:length] not in self._normalized_text
        )
        lengths = range(max_length, _MIN_PIECE_LENGTH - 1, -1)
        prefixes = list(
            islice(
                (normalized[:length] for length in lengths if self._find_spans(normalized[:length], whole_words=True)),
                3,
            )
        )
        # The next quote may begin with the word that follows this one in the note: prefer a prefix that excludes it.
        for prefix in prefixes:
            following = normalized[len(prefix) :][:_MIN_UNAMBIGUOUS_LENGTH]
            if following in self._normalized_text:
                return prefix
        return prefixes[0] if prefixes else ""

    def _find_spans(self, normalized: str, whole_words: bool) -> list[Span]:
        spans = []
        for start in self._iter_occurrences(normalized):
            word_start, word_end = (
                bisect_right(self._word_offsets, start) - 1,
                bisect_left(self._word_offsets, start + len(normalized)),
            )
            if not whole_words or (self._word_offsets[word_start], self._word_offsets[word_end]) == (
                start,
                start + len(normalized),
            ):
                spans.append((self._words[word_start].start(), self._words[word_end - 1].end()))
                if len(spans) == _MAX_OCCURRENCES:
                    break
        return spans

    def _iter_occurrences(self, normalized: str) -> Iterator[int]:
        start = self._normalized_text.find(normalized) if normalized else -1
        while start >= 0:
            yield start
            start = self._normalized_text.find(normalized, start + 1)

    @cached_property
    def _words(self) -> list[re.Match[str]]:
        return list(_WORD.finditer(self._text))

    @cached_property
    def _normalized_text(self) -> str:
        return _normalize_alphanumeric(self._text)

    @cached_property
    def _word_offsets(self) -> list[int]:
        """The start offset of each word in `_normalized_text`, followed by the end offset of the last."""
        return list(accumulate((len(word[0].casefold()) for word in self._words), initial=0))


def _normalize_alphanumeric(text: str) -> str:
    return "".join(_WORD.findall(text)).casefold()
