"""Markdown's emphasis, code, links, quotations and headings. Its lists and tables are already plain text."""

import re
from collections.abc import Iterator

from notesift.nlp.edits import Edit

_MAX_TITLE_WORD_COUNT = 6
# Each pattern starts with a literal, which `re` finds quickly. `[**...**]` and `___` are placeholders, and `_x_` is
# a checked box.
_ASTERISKS = re.compile(
    r"""\*(?<![\[*]\*)(?:
      (?P<strong>\*\*?)(?![\s*\]])(?P<text>(?:\[\*\*[^\n*]{0,80}\*\*\]|\*[^\s*][^\n*]{0,80}\*(?!\*)|[^\n*]){1,400}?)
      (?<![\s\[])(?P=strong)\*(?!\])
    | (?<!\w\*)(?P<emphasis>[^\W_][^\n*]{0,400})(?<![\s\[])\*(?![\w*]) )""",
    re.VERBOSE,
)
_UNDERSCORES = re.compile(r"_(?<!\w_)(_?)(?![xX]_)(?P<text>[^\W\d_][^\n_]{1,400})(?<!\s)\1_(?!\w)")
_CODE = re.compile(r"`(?:``[a-z]*(?=\s|$)|(?P<text>[^\n`]{1,400})`)")
_STRIKETHROUGH = re.compile(r"~~(?<![^\s(]~~)[^\s~][^\n~]{0,200}(?<=\S)~~(?=[ \n.,;)]|$)")
_QUOTE_MARKER = re.compile(r"^(?:> ?)+", re.MULTILINE)
_HEADING = re.compile(r"#(?<![^\n]#)(?P<level>#{0,5}) +(?P<text>[^\n#]*[^\s#])(?: +#+(?=\r?$))?", re.MULTILINE)
_SECTION_TITLE = re.compile(
    r"(?:[\w/&]+ ){0,4}(?:history|hx|illness|complaint|assessment|plan|impression|findings|indications?|medications"
    r"|allergies|exam|examination|systems|diagnos[ei]s|course|instructions|summary|note|report|status|pmh|hpi|ros):?",
    re.IGNORECASE,
)
_BRACKETS = re.compile(
    r"""\[(?: (?P<text>[^\n\[\]]{1,200})\]\((?:https?:|mailto:|[/\#])[^\s()]{0,500}\)
    | (?<![^\n]\[)(?P<heading>[A-Z][A-Za-z /&-]{2,60})\](?=:|[ \r]*$) )""",
    re.VERBOSE | re.MULTILINE,
)


def _remove_delimiters(match: re.Match[str], group: str) -> Iterator[Edit]:
    for start, end in ((match.start(), match.start(group)), (match.end(group), match.end())):
        if start < end:
            yield start, end, ""


def find_asterisk_edits(text: str) -> Iterator[Edit]:
    for match in _ASTERISKS.finditer(text):
        yield from _remove_delimiters(match, "text" if match["strong"] else "emphasis")


def find_underscore_edits(text: str) -> Iterator[Edit]:
    for match in _UNDERSCORES.finditer(text):
        yield from _remove_delimiters(match, "text")


def find_code_edits(text: str) -> Iterator[Edit]:
    for match in _CODE.finditer(text):
        yield from _remove_delimiters(match, "text") if match["text"] else [(*match.span(), "")]


def find_strikethrough_edits(text: str) -> Iterator[Edit]:
    """Remove struck-out text, unless the other tildes show that these are HL7 separators."""
    matches = list(_STRIKETHROUGH.finditer(text))
    if matches and not re.search(r"~(?! ?\d)", _STRIKETHROUGH.sub("", text)):
        yield from ((*match.span(), "") for match in matches)


def find_quote_edits(text: str) -> Iterator[Edit]:
    """Remove the markers of a note that is quoted as a whole. Elsewhere `>` is a bullet."""
    if text.startswith(">") and all(line.startswith(">") for line in text.splitlines() if line):
        yield from ((*match.span(), "") for match in _QUOTE_MARKER.finditer(text))


def get_heading_suffix(title: str) -> str:
    """Return the colon that marks `title` as a heading in plain text, or "" if `title` is a sentence or has one."""
    return ":" if title[-1:].isalpha() and ":" not in title and len(title.split()) <= _MAX_TITLE_WORD_COUNT else ""


def find_heading_edits(text: str) -> Iterator[Edit]:
    """Write a heading as its title and a colon. A single `#` is usually the bullet of a problem list."""
    for match in _HEADING.finditer(text):
        if match["level"] or _SECTION_TITLE.fullmatch(match["text"]):
            yield match.start(), match.start("text"), ""
            yield match.end("text") - 1, match.end(), match["text"][-1] + get_heading_suffix(match["text"])


def find_bracket_edits(text: str) -> Iterator[Edit]:
    """Keep the text of a link, and of a heading in brackets."""
    for match in _BRACKETS.finditer(text):
        yield from _remove_delimiters(match, "text" if match["text"] else "heading")
