"""ICD-9-CM (version 32, its last) and the General Equivalence Mappings between it and ICD-10-CM.

Every function accepts a code with or without its dot, in upper or lower case, and returns dotted codes.
"""

import functools
import gzip
from bisect import bisect_left
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

TABLES = Path(__file__).with_name("codes")

Kind = Literal["diagnosis", "procedure"]


class Equivalent(NamedTuple):
    """One entry of the General Equivalence Mappings."""

    code: str
    approximate: bool
    scenario: int
    """0 if `code` is a complete equivalent. Otherwise the equivalent combines one code per `choice` of the scenario."""
    choice: int


def strip_dot(code: str) -> str:
    return code.strip().upper().replace(".", "")


def format_icd9(code: str, kind: Kind = "diagnosis") -> str:
    """Return the dotted code: 59370 is 593.70, E8497 is E849.7, and the procedure 3961 is 39.61."""
    undotted = strip_dot(code)
    return _insert_dot(undotted, 2 if kind == "procedure" else 4 if undotted.startswith("E") else 3)


def format_icd10(code: str) -> str:
    return _insert_dot(strip_dot(code), 3)


def get_category(code: str) -> str:
    """The three-digit category of a diagnosis (four characters for an E code)."""
    return format_icd9(code).partition(".")[0]


@functools.cache
def load_titles(kind: Kind = "diagnosis") -> Mapping[str, str]:
    """Titles by dotted code. Diagnoses include the categories and subcategories above the billable codes."""
    rows = (line.split("\t") for line in _read_lines(f"icd9_{kind}"))
    return {format_icd9(code, kind): title for code, title in rows}


def get_title(code: str, kind: Kind = "diagnosis") -> str | None:
    return load_titles(kind).get(format_icd9(code, kind))


def is_valid(code: str, kind: Kind = "diagnosis") -> bool:
    """Whether the code exists, billable or not. One whose dot is misplaced, such as 48.6, does not."""
    dotted = format_icd9(code, kind)
    return dotted in load_titles(kind) and ("." not in code or code.strip().upper().rstrip(".") == dotted)


def is_billable(code: str) -> bool:
    """Whether a diagnosis exists and has no subdivisions."""
    return is_valid(code) and strip_dot(code) not in _load_subdivided_codes()


def to_icd10(code: str) -> list[Equivalent]:
    """The ICD-10-CM equivalents of a billable ICD-9-CM diagnosis; none for any other code."""
    return _find_equivalents("icd9_to_icd10", code, format_icd10)


def to_icd9(code: str) -> list[Equivalent]:
    """The ICD-9-CM equivalents of a billable ICD-10-CM diagnosis; none for any other code."""
    return _find_equivalents("icd10_to_icd9", code, format_icd9)


def _insert_dot(undotted: str, index: int) -> str:
    return f"{undotted[:index]}.{undotted[index:]}" if len(undotted) > index else undotted


@functools.cache
def _load_subdivided_codes() -> frozenset[str]:
    return frozenset(strip_dot(code)[:-1] for code in load_titles() if "." in code)


def _find_equivalents(table: str, code: str, format_target: Callable[[str], str]) -> list[Equivalent]:
    """Binary-search the lines of `table`: parsing all of them would delay the first note."""
    lines, source = _load_lines(table), strip_dot(code)
    rows = (line.split("\t") for line in lines[bisect_left(lines, f"{source}\t") : bisect_left(lines, f"{source}\n")])
    return [
        Equivalent(format_target(target), approximate == "1", int(scenario), int(choice))
        for _, target, approximate, scenario, choice in rows
    ]


@functools.cache
def _load_lines(table: str) -> list[str]:
    # The sort is stable, so the equivalents of one code keep their order.
    return sorted(_read_lines(table), key=lambda line: line.partition("\t")[0])


def _read_lines(table: str) -> list[str]:
    return gzip.decompress((TABLES / f"{table}.tsv.gz").read_bytes()).decode().splitlines()
