"""The category trees of ICD-9-CM and ICD-10-CM behind one interface, and billable equivalents between the two."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from notesift.terminology import icd, icd10
from notesift.terminology.code_system import ICD9CM, ICD10CM, CodeSystem
from notesift.terminology.icd10 import Entry


@dataclass(frozen=True, slots=True)
class Hierarchy:
    """Every function takes dotted codes."""

    system: CodeSystem
    load_category: Callable[[str], Mapping[str, Entry]]
    """Returns the entries of a category by code, parents first."""
    find_entry: Callable[[str], Entry | None]
    has_excludes1: Callable[[str, str], bool]
    find_equivalents: Callable[[str], list[icd.Equivalent]]
    """Maps a code of the other revision to codes of this one, which may have been subdivided since."""

    def list_descendants(self, code: str) -> list[Entry]:
        """Return the entry of `code` and those below it."""
        return [entry for entry in self.load_category(get_category(code)).values() if entry.code.startswith(code)]

    def list_ancestors(self, code: str) -> list[Entry]:
        """Return the entries from the category down to that of `code`, inclusive."""
        entries = self.load_category(get_category(code))
        return [entries[code[:length]] for length in range(3, len(code) + 1) if code[:length] in entries]


def get_category(code: str) -> str:
    return code.partition(".")[0]


@functools.cache
def _group_icd9_codes() -> dict[str, list[str]]:
    codes_by_category: dict[str, list[str]] = {}
    for code in icd.load_titles():
        codes_by_category.setdefault(get_category(code), []).append(code)
    return codes_by_category


@functools.cache
def _load_icd9_category(category: str) -> Mapping[str, Entry]:
    codes, titles = _group_icd9_codes().get(category, []), icd.load_titles()
    children: dict[str, list[str]] = {}
    for code in codes:
        children.setdefault(code[:-1].rstrip("."), []).append(code)
    return {code: Entry(code, titles[code], (), (), {}, tuple(children.get(code, ()))) for code in codes}


ICD9_HIERARCHY = Hierarchy(
    ICD9CM,
    _load_icd9_category,
    lambda code: _load_icd9_category(get_category(code)).get(code),
    lambda code, other: False,
    icd.to_icd9,
)
ICD10_HIERARCHY = Hierarchy(ICD10CM, icd10.load_category, icd10.find_entry, icd10.has_excludes1, icd.to_icd10)
