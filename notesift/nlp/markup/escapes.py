"""The escape sequences of database dumps, JSON, HL7 v2, spreadsheets and terminals."""

import re
from collections.abc import Iterator

from notesift.nlp.edits import Edit
from notesift.nlp.spelling import is_known_word

_TERMINAL_PARAMETERS = r"\[[0-9;?]{0,40}[A-Za-z]"
_TERMINAL_CODE = re.compile(rf"\x1b(?:{_TERMINAL_PARAMETERS}|\(B)")
_SPREADSHEET_ESCAPE = re.compile(r"_x000(?:D_(?:_x000A_|\r?\n)?|A_|9_)", re.IGNORECASE)
_PATH = re.compile(r"(?:\b[A-Za-z]:|(?<!\S)\\)\\(?P<first>\w[\w$-]*)(?P<rest>[^\s<>~|]*)")
_PATH_REMAINDER = re.compile(r"\\[^nrt\\.]|\.[a-z]{3,4}\b(?!\\)")
_ESCAPE = re.compile(
    rf"""\\(?:
      (?P<removed> (?:033|x1[bB]|u001[bB]|e){_TERMINAL_PARAMETERS} | [HN]\\ | \.(?:fi|nf|[it][ni]\ ?[+-]?\d+)\\ )
    | (?P<line_break> \.(?:br|ce)\\ | X0[Dd](?:0[Aa]|\\\\X0[Aa])?\\ | X0[Aa]\\ | \\{{0,3}}r\\{{1,4}}n | \r?\n )
    | (?P<blank_line> \.sp\ ?\d*\\ )
    | (?P<delimiter> [FSTRE] )\\
    | X(?P<hexadecimal> (?:[0-9A-Fa-f]{{2}})+ )\\
    | (?P<code_units> u[0-9A-Fa-f]{{4}}(?:\\u[Dd][C-Fc-f][0-9A-Fa-f]{{2}})? )
    | \\{{0,3}}(?P<control> [nrt] )(?=(?P<word>\w{{0,40}}))
    | (?P<punctuation> ["'*_\#\[\]()<>+-] )
    )""",
    re.VERBOSE,
)
_HL7_DELIMITERS = dict(zip("FSTRE", "|^&~\\", strict=True))
# A tilde before a quantity, or at the start of a lower-case word, may mean "about".
_UNAMBIGUOUS_SEPARATOR = re.compile(r"~(?<![/\s(]~)(?! ?[<>$.]?\d)|~(?<!/~)(?=~| ?[A-Z][A-Za-z]|\d\d?[.)] )")
_TILDE = re.compile(r"(?P<text>/~(?=[a-z]+/)|(?<![^ (=])~(?= ?(?!\d\d?[.)] )[<>$.]?\d))|~")


def find_terminal_edits(text: str) -> Iterator[Edit]:
    return ((*match.span(), "") for match in _TERMINAL_CODE.finditer(text))


def find_spreadsheet_edits(text: str) -> Iterator[Edit]:
    if "_x000" in text:
        for match in _SPREADSHEET_ESCAPE.finditer(text):
            yield *match.span(), "\t" if "9" in match[0] else "\n"


def find_tilde_edits(text: str) -> Iterator[Edit]:
    """Replace HL7's repetition separator with a line break, if `text` has a tilde that cannot mean "about"."""
    if _UNAMBIGUOUS_SEPARATOR.search(text):
        yield from ((*match.span(), "\n") for match in _TILDE.finditer(text) if not match["text"])


def find_backslash_edits(text: str) -> Iterator[Edit]:
    # Paths are blanked, so that the offsets stay valid.
    text = _PATH.sub(_blank_path, text)
    for match in _ESCAPE.finditer(text):
        if (replacement := _decode_escape(match)) is not None:
            yield *match.span(), replacement


def _blank_path(match: re.Match[str]) -> str:
    r"""Distinguish `C:\notes` from the heading `P:\nrest`. A path ends at an escaped line break after a period."""
    first = match["first"]
    is_escape = first[0] in "nrt" and not (
        _is_word_start(first[0], first[1:]) if match[0][0] in "SOAP" else len(first) > 3 and is_known_word(first)
    )
    if _ESCAPE.match(match.string, match.start("first") - 1) and (
        first[0] not in "nrt" or (is_escape and not _PATH_REMAINDER.search(match["rest"]))
    ):
        return match[0]
    path, separator, remainder = re.split(r"(\.\w{0,4})(?=\\[nr])|$", match[0], maxsplit=1)
    return " " * len(path + (separator or "")) + remainder


def _is_word_start(letter: str, suffix: str) -> bool:
    r"""Whether `letter` belongs to the following word, as in `fever\nausea`."""
    if not suffix.islower() or suffix == "a" or not is_known_word(letter + suffix):
        return False
    return len(suffix) == 1 or not is_known_word(suffix)


def _decode_escape(match: re.Match[str]) -> str | None:
    if letter := match["control"]:
        # `d\t` and `r\t` are shorthand for "due to" and "related to".
        is_shorthand = letter == "t" and re.fullmatch(
            r"\W?[dr]", match.string[max(match.start() - 2, 0) : match.start()]
        )
        if is_shorthand or _is_word_start(letter, match["word"]):
            return None
        return "\t" if letter == "t" else "\n"
    match match.lastgroup:
        case "removed":
            return ""
        case "line_break":
            return "\n"
        case "blank_line":
            return "\n\n"
        case "delimiter":
            return _HL7_DELIMITERS[match["delimiter"]]
        case "hexadecimal":
            return bytes.fromhex(match["hexadecimal"]).decode("cp1252", "replace")
        case "code_units":
            return bytes.fromhex(match["code_units"][1:].replace("\\u", "")).decode("utf-16-be", "replace")
    return match["punctuation"]
