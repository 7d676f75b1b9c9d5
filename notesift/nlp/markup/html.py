"""HTML tags and character references. Only the names of real elements are tags, so `BP <90 and HR >120` is text."""

import html
import re
from collections.abc import Iterator
from html.entities import name2codepoint
from itertools import pairwise

from notesift.nlp.edits import Edit
from notesift.nlp.markup.markdown import get_heading_suffix

_HEADINGS = frozenset(f"h{level}" for level in range(1, 7))
_CELLS = frozenset({"td", "th"})
_BLOCK_NAMES = (
    "p div br hr li ul ol dl dt dd table thead tbody tfoot tr caption blockquote pre section article header footer "
    "main nav aside address center form fieldset legend figure figcaption details summary html body paragraph list item"
)
_BLOCKS = _HEADINGS.union(_BLOCK_NAMES.split())
_INLINE_NAMES = (
    "a abbr b big cite code col colgroup content em font i img input ins kbd label link mark meta nobr q samp small "
    r"span strong sub sup time tt u var wbr [ovw]:\w+ st1:\w+"
)
_HIDDEN_NAMES = "script|style|head|title|del|strike|s"
_ATTRIBUTES = (
    r"""(?:\s+(?:[\w:-]+\s*=\s*(?:"[^"<]*"|'[^'<]*'|[^\s"'<>]+)|checked|disabled|nowrap|selected|readonly|hidden))*+"""
)
_TAG_NAMES = "|".join([*sorted(_BLOCKS | _CELLS), *_INLINE_NAMES.split(), "title", "head"])
_TAG = re.compile(
    rf"""<(?: (?P<closing>/)?(?P<name>{_TAG_NAMES})(?P<attributes>{_ATTRIBUTES})\s*/?>(?<!<title>)(?<!<head>)
    | (?P<hidden>{_HIDDEN_NAMES}){_ATTRIBUTES}\s*>
    | (?P<comment>!--) | !doctype[^<>]*> | \?xml[^<>]*> | !\[(?:cdata\[|[^<>\]]*\]>) )""",
    re.VERBOSE | re.IGNORECASE,
)
_ESCAPED_TAG = re.compile(r"&lt;(?:/[a-z]+\d?|br ?/?)&gt;", re.IGNORECASE)
_BLANK = re.compile(r"(?:\s|&nbsp;|&#160;)*")
_EMPTY_PARAGRAPH = re.compile(r"<p\b[^<>]*>(?:\s|&nbsp;|&#160;|<br ?/?>|</?(?:span|o:p)\b[^<>]*>)*+</p>", re.IGNORECASE)
_WRAPPED_PARAGRAPH = re.compile(
    r"</p>(?:(?<=[^<>]{20}[\w,/ ]</p>)\s*<p\b[^<>]*>[a-z]|(?<=[^<>]{50}[\w,/\] ]</p>)\s*<p\b[^<>]*>(?![A-Z][a-z]))"
)
_LIST_MARKER = re.compile(r"[-*•]|\d+[.)]\s")
_CHECKBOX = re.compile(r"""type\s*=\s*["']?(?:checkbox|radio)""", re.IGNORECASE)
_ENTITY = re.compile(r"&(?:amp;)*(?:(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|(?P<name>[A-Za-z]\w{1,8}));|nbsp)|&amp;")
# HTML 5 adds names that are also clinical shorthand, as in "am&pm;".
_ENTITY_NAMES = name2codepoint.keys() - {"and", "or", "not"} | {"apos", "check", "colon", "AMP", "LT", "GT", "NBSP"}


def find_entity_edits(text: str) -> Iterator[Edit]:
    for match in _ENTITY.finditer(text):
        if not match["name"] or match["name"] in _ENTITY_NAMES:
            yield *match.span(), html.unescape(re.sub("^&(amp;)+(?=.)", "&", match[0].replace("NBSP", "nbsp")))
        elif match[0].startswith("&amp;"):
            yield match.start(), match.start() + len("&amp;"), "&"


def find_escaped_tag_edits(text: str) -> Iterator[Edit]:
    """Decode one level of references in HTML that was escaped as a whole."""
    if "<" not in text and _ESCAPED_TAG.search(text):
        for match in re.finditer(r"&(?:lt|gt|quot|amp|#39|#x27);", text):
            yield *match.span(), html.unescape(match[0])


def find_tag_edits(text: str) -> Iterator[Edit]:
    """Replace each run of adjacent tags, with the white space around it, by the separator that it renders as."""
    # An empty paragraph, or one that ends inside a sentence, shows that each paragraph is only a line.
    paragraph_breaks = 1 if _EMPTY_PARAGRAPH.search(text) or _WRAPPED_PARAGRAPH.search(text) else 2
    previous_end = 0
    for run in _find_tag_runs(text):
        names = {(tag["name"] or "").lower() for tag, _ in run}
        start, end = run[0][0].start(), run[-1][1]
        if names.isdisjoint(_BLOCKS) and names.isdisjoint(_CELLS):
            yield from ((tag.start(), tag_end, _render_checkbox(tag)) for tag, tag_end in run)
        else:
            start = previous_end + len(text[previous_end:start].rstrip())
            while text[end : end + 1].isspace():
                end += 1
            separator = _render_separator([tag for tag, _ in run], 1 if text[start - 1] == ":" else paragraph_breaks)
            if not _HEADINGS.isdisjoint((tag["name"] or "").lower() for tag, _ in run if tag["closing"]):
                separator = get_heading_suffix(text[previous_end:start]) + separator
            if _LIST_MARKER.match(text, end):
                separator = separator.removesuffix("- ")
            separator = "" if end == len(text) else separator if start else separator.lstrip()
            yield start, end, separator + "".join(_render_checkbox(tag) for tag, _ in run)
        previous_end = end


def _find_tag_runs(text: str) -> Iterator[list[tuple[re.Match[str], int]]]:
    """Group the tags that only white space separates. Each has its end offset, which follows any hidden content."""
    run: list[tuple[re.Match[str], int]] = []
    unclosed: set[str] = set()
    offset = 0
    while tag := _TAG.search(text, offset):
        offset = tag.end()
        if name := (tag["hidden"] or tag["comment"] or "").lower():
            closing_tag = re.compile("-->" if tag["comment"] else rf"</{name}\s*>", re.IGNORECASE)
            if name in unclosed or not (closing := closing_tag.search(text, offset)):
                unclosed.add(name)
                continue
            offset = closing.end()
        if run and not _BLANK.fullmatch(text, run[-1][1], tag.start()):
            yield run
            run = []
        run.append((tag, offset))
    if run:
        yield run


def _render_separator(tags: list[re.Match[str]], paragraph_breaks: int) -> str:
    names = [(tag["closing"] or "") + (tag["name"] or "").lower() for tag in tags]
    elements = {name.lstrip("/") for name in names}
    if not elements.isdisjoint(_CELLS) and elements.isdisjoint(("tr", "table")):
        return "\t" * max(sum(name in _CELLS for name in names), 1)
    if "tr" in elements and "table" not in elements:
        return "\n" + "\t" * (sum(name in _CELLS for name in names) - 1)
    if "li" in names or "item" in names:
        return "\n- "
    if "/dt" in names and "dd" in names:
        return "\t"
    is_after_heading = not _HEADINGS.isdisjoint(name[1:] for name in names)
    block_names = [name for name in names if name != "br" and name.lstrip("/") in _BLOCKS]
    has_empty_block = not {("p", "/p"), ("div", "/div")}.isdisjoint(pairwise(block_names))
    if has_empty_block or "hr" in names:
        return "\n\n"
    is_paragraph_boundary = not is_after_heading and not elements.isdisjoint(("p", "paragraph"))
    return "\n" * max(names.count("br"), paragraph_breaks if is_paragraph_boundary else 1)


def _render_checkbox(tag: re.Match[str]) -> str:
    if not _CHECKBOX.search(attributes := tag["attributes"] or ""):
        return ""
    return "[x] " if re.search(r"\schecked\b", attributes, re.IGNORECASE) else "[ ] "
