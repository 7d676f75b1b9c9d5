"""An XML file: the radiology reports and codes of the 2007 Computational Medicine Challenge, or a CDA document."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from xml.etree import ElementTree

from notesift.corpora.formats.cda import CDA_ROOT, read_xml_note
from notesift.corpora.formats.documents import tabulate_documents
from notesift.corpora.formats.source import Records, Source
from notesift.corpora.formats.xml_tree import iter_xml_elements
from notesift.errors import NotesiftError

MAJORITY = "CMC_MAJORITY"


def read_xml(source: Source) -> Records:
    """For CMC, `text` is a report's parts under their headings, and `codes` the majority's, joined by semicolons."""
    source.unit = "report"
    with closing(_iter_elements(source)) as elements:
        first = next(elements)
        if first.tag == CDA_ROOT:
            document = read_xml_note(first, source)
            yield from tabulate_documents([(1, document._replace(note_id=document.note_id or source.path.stem))])
            return
        if first.tag != "doc":
            raise NotesiftError(
                f"{source} is neither C-CDA nor CMC XML. For XML files of one note each, pass their directory; "
                "export FHIR as JSON."
            )
        yield 0, ["note_id", "text", "codes"]
        for number, doc in enumerate((element for element in chain([first], elements) if element.tag == "doc"), 1):
            yield number, [doc.get("id", ""), _read_text(source, number, doc), _read_codes(doc)]


def iter_cmc_docs(source: Source) -> Iterator[ElementTree.Element]:
    return (element for element in _iter_elements(source) if element.tag == "doc")


def _iter_elements(source: Source) -> Generator[ElementTree.Element]:
    with source.open_binary() as file:
        yield from iter_xml_elements(file, source, "doc")


def _read_text(source: Source, report_number: int, doc: ElementTree.Element) -> str:
    parts = [(part.get("type", "").replace("_", " "), "".join(part.itertext()).strip()) for part in doc.iter("text")]
    if not parts:
        raise source.build_error(report_number, "the <doc> has no <text> element.")
    return "\n\n".join(f"{heading}: {body}" if heading else body for heading, body in parts)


def _read_codes(doc: ElementTree.Element) -> str:
    majority = (code for code in doc.iter("code") if code.get("origin", MAJORITY) == MAJORITY)
    return ";".join((code.text or "").strip() for code in majority)
