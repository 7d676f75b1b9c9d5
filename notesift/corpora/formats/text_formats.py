"""The formats that are told apart by their first line: delimited text, JSON, FHIR and HL7 v2."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any, Literal

from notesift.corpora.formats.delimited import read_delimited
from notesift.corpora.formats.documents import tabulate_documents
from notesift.corpora.formats.fhir import is_fhir_resource, iter_fhir_documents
from notesift.corpora.formats.json_lines import iter_json_objects, tabulate_objects
from notesift.corpora.formats.source import Records, Source

_HL7_HEADER = re.compile(r"\x0b?(?:MSH|FHS|BHS)[^\w\s]\^")
_JSON_ARRAY = re.compile(r"\[\s*(?:[\[{\]]|$)")  # SQL Server writes a header as [note_id],[text]
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


def read_text_format(source: Source, *, documents_only: bool = False) -> Records:
    """Read a table, or the notes of FHIR or HL7. With `documents_only`, JSON other than FHIR yields nothing."""
    with closing(source.iter_fragments()) as remaining_fragments:
        first_line, fragments = _peek_first_line(remaining_fragments)
        match _detect_format(source, first_line):
            case "delimited":
                yield from read_delimited(source, source.join_fragments(fragments))
            case "hl7":
                from notesift.corpora.formats.hl7v2 import iter_hl7_documents

                yield from tabulate_documents(iter_hl7_documents(source, source.join_fragments(fragments)))
            case "json":
                objects = iter_json_records(source, fragments)
                first_object = next(objects, None)
                objects = chain([first_object] if first_object else [], objects)
                if first_object and is_fhir_resource(first_object[1]):
                    yield from tabulate_documents(iter_fhir_documents(source, objects))
                elif not documents_only:
                    yield from tabulate_objects(source, objects)


def iter_json_records(source: Source, fragments: Iterator[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the numbered objects of JSON Lines, of a JSON array or of an indented document."""
    first_line, fragments = _peek_first_line(fragments)
    if not _JSON_ARRAY.match(first_line) and (source.suffix in _JSON_LINES_SUFFIXES or _is_json(first_line)):
        return iter_json_objects(source, source.join_fragments(fragments))
    from notesift.corpora.formats.json_stream import iter_streamed_objects

    return iter_streamed_objects(source, fragments)


def _peek_first_line(fragments: Iterator[str]) -> tuple[str, Iterator[str]]:
    """Return the start of the first line that is not blank, and all the fragments."""
    head = []
    for fragment in fragments:
        head.append(fragment)
        if fragment.strip():
            break
    return "".join(head[-1:]).strip(), chain(head, fragments)


def _detect_format(source: Source, first_line: str) -> Literal["delimited", "hl7", "json"]:
    if source.suffix == ".hl7" or _HL7_HEADER.match(first_line):
        return "hl7"
    is_json = source.suffix in (*_JSON_LINES_SUFFIXES, ".json") or first_line.startswith("{")
    return "json" if is_json or _JSON_ARRAY.match(first_line) else "delimited"


def _is_json(line: str) -> bool:
    try:
        json.loads(line or "{}", strict=False)
    except ValueError, RecursionError:
        return False
    return True
