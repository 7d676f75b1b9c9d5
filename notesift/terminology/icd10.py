"""The ICD-10-CM tabular list of April 2026. A category is parsed on first use.

Every function accepts a code with or without its dot, in upper or lower case, and returns dotted codes.
"""

import functools
import gzip
from collections.abc import Mapping
from typing import NamedTuple

from notesift.terminology.icd import TABLES, format_icd10, strip_dot

STEM_LENGTH = 7
"""The length of a dotted code, padded with the placeholder X, to which a seventh character is appended."""


class Entry(NamedTuple):
    """A category, subcategory or code, without a seventh character."""

    code: str
    title: str
    inclusion_terms: tuple[str, ...]
    excludes1: tuple[str, ...]
    """Undotted prefixes, or ranges of them such as `J09-J18`. They also apply to the entry's descendants."""
    seventh_characters: Mapping[str, str]
    """The meaning of each seventh character that completes this code; empty if it takes none or has children."""
    children: tuple[str, ...]

    def list_billable_codes(self) -> list[str]:
        if self.children:
            return []
        return [append_seventh_character(self.code, character) for character in self.seventh_characters] or [self.code]


def append_seventh_character(code: str, character: str) -> str:
    """Example: T17.9 and A give T17.9XXA."""
    return format_icd10(strip_dot(code).ljust(6, "X") + character)


def find_entry(code: str) -> Entry | None:
    """Return the entry of a code; for a code with a seventh character, that of its stem."""
    dotted = format_icd10(code)
    entries = load_category(dotted[:3])
    if dotted in entries or len(dotted) != STEM_LENGTH + 1:
        return entries.get(dotted)
    stem = dotted[:STEM_LENGTH]
    entry = entries.get(stem) or entries.get(stem[:3] + stem[3:].rstrip("X").rstrip("."))
    return entry if entry and dotted[-1] in entry.seventh_characters else None


def list_ancestors(code: str) -> list[Entry]:
    """Return the entries from the category down to that of `code`, inclusive."""
    dotted = format_icd10(code)
    entries = load_category(dotted[:3])
    return [entries[dotted[:length]] for length in range(3, len(dotted) + 1) if dotted[:length] in entries]


def get_title(code: str) -> str | None:
    if not (entry := find_entry(code)):
        return None
    meaning = entry.seventh_characters.get(format_icd10(code)[STEM_LENGTH:])
    return f"{entry.title}, {meaning}" if meaning else entry.title


@functools.cache
def load_titles() -> Mapping[str, str]:
    """Titles by dotted code, billable or not. This parses every category; `get_title` parses one."""
    titles = {}
    for block in _read_categories().values():
        for entry in _parse_category(block).values():
            titles[entry.code] = entry.title
            for character, meaning in entry.seventh_characters.items():
                titles[append_seventh_character(entry.code, character)] = f"{entry.title}, {meaning}"
    return titles


def is_valid(code: str) -> bool:
    """Whether the code exists, billable or not. One whose dot is misplaced, such as J1.89, does not."""
    return find_entry(code) is not None and ("." not in code or code.strip().upper().rstrip(".") == format_icd10(code))


def is_billable(code: str) -> bool:
    """Whether the code exists, has no subdivisions, and has its seventh character if it requires one."""
    entry = find_entry(code)
    return entry is not None and is_valid(code) and format_icd10(code) in entry.list_billable_codes()


def has_excludes1(code: str, other: str) -> bool:
    """Whether an Excludes1 note of `code`, or of one of its ancestors, lists `other`."""
    undotted = strip_dot(other)
    for first, last, owner in _list_excluded_ranges(code):
        # Some notes give a range that contains the entry itself.
        if first <= undotted and undotted[: len(last)] <= last and not undotted.startswith(owner):
            return True
    return False


@functools.lru_cache(maxsize=16384)
def _list_excluded_ranges(code: str) -> list[tuple[str, str, str]]:
    """Return the first and last prefix of each Excludes1 range of `code`, and its entry's code, all undotted."""
    return [
        (reference.partition("-")[0], reference.rpartition("-")[2], strip_dot(entry.code))
        for entry in list_ancestors(code)
        for reference in entry.excludes1
    ]


@functools.lru_cache(maxsize=4096)
def load_category(category: str) -> Mapping[str, Entry]:
    """Return the entries of a three-character category by dotted code, parents first; empty if there is none."""
    return _parse_category(_read_categories().get(category, ""))


def _parse_category(block: str) -> dict[str, Entry]:
    rows = [line.split("\t") for line in block.splitlines()]
    children: dict[str, list[str]] = {row[0]: [] for row in rows}
    meanings: dict[str, dict[str, str]] = {}
    for code, *_, definitions, _ in rows:
        parent = next((code[:length] for length in range(len(code) - 1, 2, -1) if code[:length] in children), "")
        if parent:
            children[parent].append(code)
        own_meanings = {definition[0]: definition[1:] for definition in definitions.split("|") if definition}
        meanings[code] = own_meanings or meanings.get(parent, {})
    return {
        code: Entry(
            code,
            title,
            tuple(terms.split("|")) if terms else (),
            tuple(excludes1.split()),
            {character: meanings[code][character] for character in characters},
            tuple(children[code]),
        )
        for code, title, terms, excludes1, _, characters in rows
    }


@functools.cache
def _read_categories() -> dict[str, str]:
    text = gzip.decompress((TABLES / "icd10_diagnosis.tsv.gz").read_bytes()).decode()
    return {block[:3]: block for block in text.split("\n\n")}
