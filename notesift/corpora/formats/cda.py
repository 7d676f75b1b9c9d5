"""C-CDA documents, and other XML notes."""

import io
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from notesift.corpora.formats.documents import (
    Attachment,
    Document,
    UnreadableText,
    decode_attachments,
    format_timestamp,
)
from notesift.corpora.formats.xml_tree import iter_xml_elements
from notesift.errors import NotesiftError

CDA_ROOT = "ClinicalDocument"
_BLOCK_TAGS = frozenset({"paragraph", "list", "item", "table", "tr", "caption", "footnote"})
_COLLECTION_ROOTS = frozenset({"docs", "Bundle", "DocumentReference", "DiagnosticReport"})
_XHTML_BLOCK_TAGS = frozenset({"p", "div", "section", "title", "ul", "ol", "li", "td", "th", "h1", "h2", "h3", "h4"})
_BLOCK_BOUNDARY, _INLINE_BOUNDARY = "\0", "\1"  # not valid XML characters
_ADJACENT_WORDS = re.compile(rf"(?<=\w){_INLINE_BOUNDARY}+(?=\w)")
_BLOCK_BOUNDARIES = re.compile(r"\0[\0 ]*")


def read_xml_note(root: Element, name: object) -> Document:
    """Read a CDA document, or from any other XML the text of each element on its own line, unless it is inline."""
    if root.tag in _COLLECTION_ROOTS:
        raise NotesiftError(f"{name} is CMC or FHIR XML, not one note. Pass a CMC file by itself, and FHIR as JSON.")
    if root.tag != CDA_ROOT:
        text = _ADJACENT_WORDS.sub(_BLOCK_BOUNDARY, "".join(_iter_element_text(root))).replace(_INLINE_BOUNDARY, "")
        return Document(text="\n".join(filter(None, map(str.strip, text.split(_BLOCK_BOUNDARY)))))
    return Document(
        note_id=_get_id(root, "id"),
        document_id=_get_id(root, "id"),
        patient_id=_get_id(root, "recordTarget/patientRole/id"),
        encounter_id=_get_id(root, "componentOf/encompassingEncounter/id"),
        note_datetime=format_timestamp(_get_attribute(root, "effectiveTime", "value")),
        note_type=_get_attribute(root, "code", "displayName") or _get_attribute(root, "code", "code"),
        text=_read_body(root),
    )


def read_xml_attachment(content: bytes) -> str:
    try:
        [root] = iter_xml_elements(io.BytesIO(content), "The attachment")
        return read_xml_note(root, "The attachment").text
    except NotesiftError as error:
        return UnreadableText(str(error))


def _iter_element_text(element: Element, *, is_inline: bool = False) -> Iterator[str]:
    """Yield the text of `element` with boundary marks. A line break inside `no <b>fever</b>` could end a scope."""
    texts = [element.text or "", *(child.tail or "" for child in element)]
    has_mixed_content = is_inline or element.tag in ("p", "paragraph") or any(map(str.strip, texts))
    yield texts[0]
    for child, tail in zip(element, texts[1:], strict=True):
        is_block = child.tag in _BLOCK_TAGS or child.tag in _XHTML_BLOCK_TAGS or not (child.text or len(child))
        boundary = _INLINE_BOUNDARY if has_mixed_content and not is_block else _BLOCK_BOUNDARY
        yield boundary
        yield from _iter_element_text(child, is_inline=boundary == _INLINE_BOUNDARY)
        yield boundary + tail


def _get_attribute(root: Element, path: str, name: str) -> str:
    return next((element.attrib[name] for element in root.iterfind(path) if name in element.attrib), "")


def _get_id(root: Element, path: str) -> str:
    """The first id's extension, or its root if that is the whole id."""
    ids = (element.get("extension") or element.get("root") for element in root.iterfind(path))
    return next(filter(None, ids), "")


def _read_body(root: Element) -> str:
    if (body := root.find("component/nonXMLBody/text")) is not None:
        content = "".join(body.itertext()).strip()
        if content and body.get("representation") != "B64":
            return content
        return decode_attachments([Attachment(body.get("mediaType", "text/plain"), content)])
    if root.find("component/structuredBody") is None:
        return UnreadableText("The CDA document has no body.")
    sections = (_format_section(section) for section in root.iterfind("component/structuredBody//section"))
    return "\n\n".join(filter(None, sections))


def _format_section(section: Element) -> str:
    title = " ".join(section.findtext("title", "").split()) or _get_attribute(section, "code", "displayName")
    narrative = section.find("text")
    if narrative is None:
        text = ""
    elif len(narrative):
        markup = _BLOCK_BOUNDARIES.sub("\n", "".join(_iter_narrative(narrative)).strip("\0 "))
        text = "\n".join("\t".join(map(_collapse_spaces, line.split("\t"))).strip() for line in markup.split("\n"))
    else:  # plain text, whose line breaks are its only structure
        text = "\n".join(line.strip() for line in (narrative.text or "").strip().split("\n"))
    return "\n".join(filter(None, [title and f"{title.removesuffix(':')}:", text]))


def _collapse_spaces(text: str) -> str:
    return " ".join(text.split())


def _iter_narrative(element: Element) -> Iterator[str]:
    """Yield the rendered text of `element`: a line for each block and table row, and a tab after each cell."""
    if element.get("revised") == "delete":
        return
    boundary = _BLOCK_BOUNDARY if element.tag in _BLOCK_TAGS else ""
    yield boundary + {"br": "\n", "item": "- "}.get(element.tag, "")
    content = [re.sub(r"\s+", " ", element.text or "")]
    for child in element:
        content += [*_iter_narrative(child), re.sub(r"\s+", " ", child.tail or "")]
    text = "".join(content)
    yield text.strip("\0\n ") if element.tag in ("item", "td", "th") else text
    yield "\t" if element.tag in ("td", "th") else boundary
