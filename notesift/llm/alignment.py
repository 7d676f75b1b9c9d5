"""Split a long note into overlapping parts, and locate an LLM's quote in a part."""

import re

from notesift.llm.prompt import MAX_QUOTE_LENGTH

type Span = tuple[int, int]

_WORD = re.compile(r"[^\W_]+")
_ELLIPSIS = re.compile(r"\.{3,}|…")
_MIN_QUOTE_LENGTH = 2


def split_span(text: str, span: Span, part_size: int) -> list[Span]:
    """Cover `span` with parts of at most `part_size` characters, which start and end at whitespace where possible.

    Consecutive parts overlap by at least `MAX_QUOTE_LENGTH` characters, or a quarter of `part_size` if that is less.
    """
    (start, span_end), parts = span, []
    overlap = min(MAX_QUOTE_LENGTH, part_size // 4)
    while span_end - start > part_size:
        end = _find_previous_boundary(text, start + part_size, overlap // 4)
        parts.append((start, end))
        start = _find_previous_boundary(text, end - overlap, overlap // 4)
    return [*parts, (start, span_end)]


def _find_previous_boundary(text: str, offset: int, max_distance: int) -> int:
    return next((index for index in range(offset, offset - max_distance, -1) if text[index - 1].isspace()), offset)


def align_quote(quote: str, text: str) -> list[Span]:
    """Return the spans of `quote` in `text`, or none unless all its words occur there consecutively.

    Case, spacing and punctuation may differ. An ellipsis separates passages, which must occur in order.
    """
    spans, offset = [], 0
    for passage in _ELLIPSIS.split(quote):
        if not (words := _WORD.findall(passage)):
            continue
        pattern = r"(?<![^\W_])" + r"[\W_]+".join(map(re.escape, words)) + r"(?![^\W_])"
        match = re.compile(pattern, re.IGNORECASE).search(text, offset)
        if not match or len(match[0]) < _MIN_QUOTE_LENGTH:
            return []
        start, offset = match.span()
        # Keep the surrounding punctuation of a verbatim quote, such as the sign of "-ve".
        verbatim = passage.strip()
        verbatim_start = start - verbatim.index(words[0])
        is_verbatim = verbatim_start >= 0 and text.startswith(verbatim, verbatim_start)
        spans.append((verbatim_start, verbatim_start + len(verbatim)) if is_verbatim else (start, offset))
    return spans
