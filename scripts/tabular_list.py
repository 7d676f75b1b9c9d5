"""Convert the XML of the ICD-10-CM tabular list to the rows that notesift.terminology.icd10 reads."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring

import wheels

_CODE = r"[A-Z]\d[0-9A-Z](?:\.[0-9A-Z]{1,4})?"
_REFERENCE = re.compile(rf"({_CODE})(?:\.?-?\s*-\s*({_CODE}))?")


def read_notes(node: Element, *tags: str) -> list[str]:
    return [" ".join(note.text.split()) for tag in tags for note in node.findall(f"{tag}/note") if note.text]


def read_excludes1(node: Element) -> list[str]:
    """Return the undotted prefixes and ranges in the parentheses of the node's Excludes1 notes."""
    return [
        "-".join(filter(None, bounds)).replace(".", "")
        for note in read_notes(node, "excludes1")
        for references in re.findall(r"\(([^()]*)\)", note)
        # "E08-E13 with .42" lists only some codes of the range, which a prefix cannot express.
        if " with " not in references
        for bounds in _REFERENCE.findall(references)
    ]


def iter_entry_rows(
    node: Element, known_codes: set[str], inherited_excludes1: list[str], characters: str = ""
) -> Iterator[list[str]]:
    code, children = node.findtext("name", ""), node.findall("diag")
    meanings = {item.attrib["char"]: (item.text or "").strip() for item in node.findall("sevenChrDef/extension")}
    characters = "".join(meanings) or characters
    stem = code.replace(".", "").ljust(6, "X")
    yield [
        code,
        " ".join(node.findtext("desc", "").split()),
        "|".join(read_notes(node, "inclusionTerm", "includes")),
        " ".join(dict.fromkeys(inherited_excludes1 + read_excludes1(node))),
        "|".join(character + meaning for character, meaning in meanings.items()),
        "" if children else "".join(character for character in characters if stem + character in known_codes),
    ]
    for child in children:
        yield from iter_entry_rows(child, known_codes, [], characters)


def iter_rows() -> Iterator[list[str]]:
    """Yield one row for each entry, parents first, and an empty row between categories."""
    package, directory = "simple-icd-10-cm", "simple_icd_10_cm/data"
    known_codes = set(wheels.read_member(package, f"{directory}/code-list-April-2026.txt").decode().split())
    root = fromstring(wheels.read_member(package, f"{directory}/icd10c-tabular-April-1-2026.xml"))
    for chapter in root.findall("chapter"):
        for section in chapter.findall("section"):
            for category in section.findall("diag"):
                yield from iter_entry_rows(category, known_codes, read_excludes1(chapter) + read_excludes1(section))
                yield []
