"""The interface through which generic code uses a code system."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from notesift.terminology import icd, icd10


@dataclass(frozen=True, slots=True)
class CodeSystem:
    """A set of codes with titles. Every function accepts a code with or without its dot."""

    name: str
    format_code: Callable[[str], str]
    """Returns the canonical, dotted form of a code."""
    load_titles: Callable[[], Mapping[str, str]]
    """Returns titles by dotted code, including the categories above the billable codes."""
    is_valid: Callable[[str], bool]
    is_billable: Callable[[str], bool]
    pattern: re.Pattern[str]
    """Matches a well-formed upper-case code, whether or not it exists."""
    example: str
    """A code to show in error messages."""
    columns: tuple[str, ...] = ()
    """Names of annotation columns that list such codes, in order of precedence."""
    column_keyword: str | None = None
    """A column whose lower-case name contains this keyword must hold codes."""
    version: str | None = None
    """The value that identifies this system in the `icd_version` column of MIMIC-IV."""
    category_width: int = 0
    """The number of digits before the dot of a numeric code, to which dropped leading zeros are restored."""
    find_title: Callable[[str], str | None] | None = None
    """Returns one title without loading them all."""

    def get_title(self, code: str) -> str | None:
        return self.find_title(code) if self.find_title else self.load_titles().get(self.format_code(code))

    def is_well_formed(self, code: str) -> bool:
        return self.pattern.fullmatch(code.upper()) is not None


ICD9CM = CodeSystem(
    "ICD-9-CM",
    icd.format_icd9,
    icd.load_titles,
    icd.is_valid,
    icd.is_billable,
    pattern=re.compile(r"(\d{3}|V\d\d)(\.?\d{1,2}|\.)?|E\d{3}(\.?\d|\.)?"),
    example="038.9",
    columns=("icd9_codes", "icd9_code", "icd9", "icd_codes", "icd_code"),
    column_keyword="icd",
    version="9",
    category_width=3,
)

ICD10CM = CodeSystem(
    "ICD-10-CM",
    icd.format_icd10,
    icd10.load_titles,
    icd10.is_valid,
    icd10.is_billable,
    pattern=re.compile(r"(?:[A-Z]\d[0-9A-Z]|QA\d)(\.?[0-9A-Z]{1,4}|\.)?"),
    example="J18.9",
    columns=("icd10_codes", "icd10_code", "icd10", "icd_codes", "icd_code"),
    column_keyword="icd",
    version="10",
    find_title=icd10.get_title,
)
