"""Streaming XML that resolves no entity and opens no other file or address."""

from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from notesift.corpora.formats.source import MAX_DEPTH, MAX_RECORD_SIZE
from notesift.errors import NotesiftError

_CHUNK_BYTES = 1 << 20
_MAX_ELEMENT_COUNT = 1_000_000


def iter_xml_elements(file: IO[bytes], name: object, record_tag: str = "") -> Iterator[Element]:
    """Yield each `record_tag` element, detached from the tree, and last the root. Tags have no namespace."""
    parser, builder = expat.ParserCreate(namespace_separator=" "), TreeBuilder()
    ancestors: list[Element] = []
    records: list[Element] = []
    byte_count = element_count = 0

    def build_error(message: str) -> NotesiftError:
        return NotesiftError(f"{name}, line {parser.CurrentLineNumber}: {message}")

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal element_count
        element_count += 1
        if len(ancestors) >= MAX_DEPTH:
            raise build_error(f"elements are nested more than {MAX_DEPTH} deep.")
        if element_count > _MAX_ELEMENT_COUNT:
            raise build_error(f"the document has more than {_MAX_ELEMENT_COUNT:,} elements.")
        ancestors.append(builder.start(tag.rpartition(" ")[2], attributes))

    def end_element(_: str) -> None:
        nonlocal byte_count, element_count
        element = builder.end(ancestors.pop().tag)
        if element.tag == record_tag and ancestors:
            del ancestors[-1][-1]
            records.append(element)
            byte_count = element_count = 0

    def reject_entity(*_: object) -> None:
        raise build_error("the XML declares or uses a DTD entity, and those are never resolved.")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = reject_entity
    while True:
        chunk = file.read(_CHUNK_BYTES)
        if (byte_count := byte_count + len(chunk)) > MAX_RECORD_SIZE:
            raise build_error(f"the document exceeds {MAX_RECORD_SIZE:,} bytes.")
        try:
            parser.Parse(chunk, not chunk)
        except expat.ExpatError as error:
            raise NotesiftError(f"{name} is not well-formed XML ({error}).") from None
        except ValueError, LookupError:
            raise build_error("the declared encoding is not supported. Save the file as UTF-8.") from None
        yield from records
        records.clear()
        if not chunk:
            yield builder.close()
            return
