"""Damaged and variant characters: mojibake, apostrophes, special spaces and zero-width characters."""

import re
from collections.abc import Iterator

from notesift.nlp.edits import Edit

# Mojibake is UTF-8 that was decoded as Windows-1252 or Latin-1.
_BYTE_BY_CHARACTER = {
    bytes([byte]).decode(encoding, "ignore") or chr(byte): byte
    for encoding in ("cp1252", "latin-1")
    for byte in range(0x80, 0x100)
}
_CONTINUATION = f"[{''.join(character for character, byte in _BYTE_BY_CHARACTER.items() if byte < 0xC0)}]"
_MOJIBAKE = re.compile(
    rf"(?:[ÂÃÅÆÊËÎ]{_CONTINUATION}|[âï]{_CONTINUATION}{{2}}|ð{_CONTINUATION}{{3}})+|â€[?\ufffd]?|Â(?= )"
)
# Sequences whose last byte was lost: a closing quotation mark, and a no-break space.
_TRUNCATED_SEQUENCES = {"â€": '"', "â€?": '"', "â€\ufffd": '"', "Â": ""}
_REPLACEMENTS = (
    dict.fromkeys("\xa0\u2002\u2003\u2007\u2009\u200a\u202f\u3000", " ")
    | dict.fromkeys("\xad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
    | dict.fromkeys("\u2018\u2019\u02bc\xb4\u02b9\u201b\u2032\uff07\x92\ufffd", "'")
    | dict.fromkeys("¶\u23ce\u2424", "\n")
    | dict(zip("\ufb00\ufb01\ufb02\ufb03\ufb04", ("ff", "fi", "fl", "ffi", "ffl"), strict=True))
)
_CONTRACTION_SUFFIX = r"(?=(?i:t|s|d|m|ll|re|ve|clock)\b)"
# Primes and replacement characters are apostrophes only in a contraction.
_SUFFIX_PATTERNS = {"\xad": r"[\r\n]*"} | dict.fromkeys(
    "\u02b9\u2032\ufffd", rf"(?<=[^\W_].)\ufffd{{0,2}}{_CONTRACTION_SUFFIX}"
)
# An encoder writes one question mark for each character or byte that it cannot represent.
_QUESTION_MARK = re.compile(
    r"\?(?:(?<=[nN].)\?{0,2}(?=[tT]\b)|(?<=\b[oO].)\?{0,2}(?=clock)|(?<=[^\W\d_]{2}.)\?{0,2}(?=[sS]\b(?![/.]\w)))"
)
_GRAVE_ACCENT = re.compile(rf"`(?<=[^\W_].){_CONTRACTION_SUFFIX}")


def find_mojibake_edits(text: str) -> Iterator[Edit]:
    if not any(map(text.__contains__, "ÂÃÅÆÊËÎâïð")):
        return
    for match in _MOJIBAKE.finditer(text):
        if (decoded := _decode_mojibake(match[0])) != match[0]:
            yield *match.span(), decoded


def _decode_mojibake(sequence: str) -> str:
    """Decode repeatedly, since a text may have been damaged more than once."""
    while _MOJIBAKE.fullmatch(sequence) and sequence not in _TRUNCATED_SEQUENCES:
        try:
            sequence = bytes(map(_BYTE_BY_CHARACTER.__getitem__, sequence)).decode()
        except UnicodeDecodeError:
            break
    return _TRUNCATED_SEQUENCES.get(sequence, sequence)


def find_character_edits(text: str) -> Iterator[Edit]:
    # A substring search for each character is much faster than one pattern with a character class.
    yield from sorted(
        (*match.span(), _REPLACEMENTS[character])
        for character in filter(text.__contains__, _REPLACEMENTS)
        for match in re.finditer(character + _SUFFIX_PATTERNS.get(character, ""), text)
    )


def find_question_mark_edits(text: str) -> Iterator[Edit]:
    return ((*match.span(), "'") for match in _QUESTION_MARK.finditer(text))


def find_grave_accent_edits(text: str) -> Iterator[Edit]:
    return ((*match.span(), "'") for match in _GRAVE_ACCENT.finditer(text))
