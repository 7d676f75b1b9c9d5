"""Detection of ICD code columns in a header, and parsing of the codes in their cells."""

import functools
import re
import unicodedata
from collections.abc import Collection, Sequence
from enum import IntEnum

from notesift.corpora.columns import describe_columns, find_column, normalize_column_name
from notesift.errors import NotesiftError
from notesift.studies.inputs.predictors import is_pattern, match_column_name
from notesift.terminology import icd, icd10
from notesift.terminology.icd import Kind

ORDER_COLUMNS = ("seq_num", "seq", "sequence", "position", "priority")
VERSION_COLUMNS = ("icd_version", "icd_ver", "dxver", "dx_version", "code_version", "code_system", "code_type")

_LONG_FORMAT_COLUMNS = (
    "icd9_code",
    "icd_code",
    "icd9",
    "icd9_codes",
    "icd_codes",
    "icd10_code",
    "icd10_codes",
    "code",
    "codes",
)
_WIDE_FORMAT_PATTERNS = {
    "diagnosis": re.compile(
        r"(?:icd(?:9|10)?dgnscd|icd(?:9|10)?dx|i10dx|dx|diag|diagnosis|icd9?)\d+|prncpaldgnscd|(?:principal|primary)dx"
    ),
    "procedure": re.compile(r"(?:icd(?:9|10)?prcdrcd|icd(?:9|10)?pr|i10pr|pr|proc|procedure)\d+"),
}
_SINGLE_CODE_COLUMNS = {"diagnosis": ("dx", "dx_code", "diagnosis_code"), "procedure": ("procedure_code", "procedure")}
# DX* also matches DXCCS1, DXPOA1 and DXVER, which hold no ICD codes.
_CODE_METADATA_PATTERN = re.compile(r"ccs|poa|ver|vrsn|desc|title|type|date|dt\d*$|day|count|seq|admit|admtng")
_PRINCIPAL = re.compile(r"princ|prncpal|primary|^pdx$")

_ICD9 = {
    "diagnosis": re.compile(r"(?:\d{3}|V\d\d)\.?\d{0,2}|E\d{3}\.?\d?"),
    "procedure": re.compile(r"\d\d\.?\d{1,2}|\d\d"),
}
_ICD10 = {
    "diagnosis": re.compile(r"(?:[A-Z]\d[\dA-Z]|QA\d)\.?[\dA-Z]{0,4}"),
    "procedure": re.compile(r"[\dBCDFGHX][\dA-HJ-NP-Z]{6}"),
}
_DECIMAL_COMMA = re.compile(r"\d{1,3},\d{1,2}|\d{4,5},0+")
_THOUSANDS = re.compile(r"^([1-9]\d?)[, ](\d{3}(?:[.,]0+)?)$")
_FLOAT = re.compile(r"(\d{4,5})[.,]0+")
_MIN_CODES_FOR_DETECTION = 20


class IcdRevision(IntEnum):
    UNREADABLE = 0
    ICD9 = 1
    ICD10 = 2
    EITHER = 3
    """E871 is an external cause in ICD-9, and low sodium in ICD-10."""


def strip_float_zeros(cells: list[str]) -> list[str]:
    """Strip ".0" from a column's unique cells if a value such as 4019.0 shows that they were saved as floats."""
    are_floats = any(map(_FLOAT.fullmatch, cells)) and all(cell.endswith((".0", ",0")) for cell in cells if cell)
    return [cell[:-2] for cell in cells] if are_floats else cells


def split_cell(cell: str) -> list[str]:
    """Split a cell into codes, removing the quotes and number formats that spreadsheets add."""
    cell = unicodedata.normalize("NFKC", cell).upper().strip("=\"' \t")
    cell = _THOUSANDS.sub(r"\1\2", cell)
    if _DECIMAL_COMMA.fullmatch(cell):
        cell = cell.replace(",", ".")
    return [_FLOAT.sub(r"\1", code) for code in re.split(r"[\s;,|\[\]\"']+", cell) if code]


def parse_code(code: str, kind: icd.Kind) -> tuple[IcdRevision, str]:
    """Return a code's system and its dotted ICD-9 form, or "". Restores leading zeros: 38.9 becomes 038.9."""
    category, point, suffix = code.partition(".")
    if category.isascii() and category.isdigit():
        code = category.zfill(3 if kind == "diagnosis" else 2) + point + suffix
    if _ICD9[kind].fullmatch(code) and (dotted := icd.format_icd9(code, kind)).partition(".")[0] in _load_categories(
        kind
    ):
        if dotted not in icd.load_titles(kind) and (shorter := dotted.removesuffix("0").rstrip(".")) in icd.load_titles(
            kind
        ):
            dotted = shorter if point else dotted  # a column of floats turns 486 into 486.0
        is_shared = (
            kind == "diagnosis" and code[0] == "E" and not point and bool(icd.to_icd9(code) or icd10.is_billable(code))
        )
        return IcdRevision.EITHER if is_shared else IcdRevision.ICD9, dotted
    return IcdRevision.ICD10 if has_icd10_syntax(code, kind) else IcdRevision.UNREADABLE, ""


def has_icd10_syntax(code: str, kind: icd.Kind) -> bool:
    return _ICD10[kind].fullmatch(code) is not None


def find_missing_leading_zero(codes: Collection[str], kind: icd.Kind) -> str | None:
    """Return a code which shows that `codes` lost their leading zeros, making 4111 ambiguous with 041.11."""
    numeric_codes = [code for code in codes if code.isascii() and code.isdigit()]
    min_length, max_length = (3, 5) if kind == "diagnosis" else (3, 4)
    if not any(len(code) > min_length for code in numeric_codes):
        return None
    if short_codes := [code for code in numeric_codes if len(code) < min_length]:
        return min(short_codes)

    def is_complete_code(code: str) -> bool:
        return icd.is_billable(code) if kind == "diagnosis" else icd.is_valid(code, kind)

    incomplete_codes = [code for code in numeric_codes if len(code) == min_length and not is_complete_code(code)]
    restorable_codes = [
        code
        for code in incomplete_codes
        if any(is_complete_code(code.zfill(n)) for n in range(min_length + 1, max_length + 1))
    ]
    # A file that uses bare categories, such as 428, has many incomplete codes that zero padding does not fix.
    return (
        min(restorable_codes)
        if len(numeric_codes) >= _MIN_CODES_FOR_DETECTION and 2 * len(restorable_codes) > len(incomplete_codes)
        else None
    )


@functools.cache
def _load_categories(kind: icd.Kind) -> frozenset[str]:
    return frozenset(code.partition(".")[0] for code in icd.load_titles(kind))


def is_code_column_candidate(column: str, patterns: Sequence[str], kind: Kind) -> bool:
    """Return whether `find_code_columns` could select `column`, to filter columns before the header is read."""
    key = normalize_column_name(column)
    if patterns:
        return any(_match_column(column, pattern) for pattern in patterns)
    return bool(_WIDE_FORMAT_PATTERNS[kind].fullmatch(key)) or key in map(
        normalize_column_name, (*_LONG_FORMAT_COLUMNS, *_SINGLE_CODE_COLUMNS[kind])
    )


def find_code_columns(columns: Sequence[str], patterns: Sequence[str], kind: Kind, source: str) -> list[str]:
    """Return the columns that match the wildcard `patterns`, or by default those with standard names."""
    for pattern in patterns:
        if not any(_match_column(column, pattern) for column in columns):
            raise NotesiftError(f"{source} has no column like {pattern}. {describe_columns(columns)}")
    if patterns:
        matches = [column for column in columns if is_code_column_candidate(column, patterns, kind)]
    elif not (
        matches := [
            column for column in columns if _WIDE_FORMAT_PATTERNS[kind].fullmatch(normalize_column_name(column))
        ]
    ):
        single_column = find_column(columns, *_LONG_FORMAT_COLUMNS, *_SINGLE_CODE_COLUMNS[kind], source=source)
        if single_column is None:
            option = "--code-columns" if kind == "diagnosis" else "--procedure-column"
            raise NotesiftError(f"{source} has no {kind} codes. {describe_columns(columns)} Name them with {option}.")
        matches = [single_column]
    if len(set(matches)) < len(matches):
        raise NotesiftError(f"{source} has duplicate code column names: {', '.join(matches)}. Rename or remove one.")
    return matches


def find_principal_column(columns: Sequence[str]) -> str | None:
    """Return the column named as principal, or else the one numbered 0 or 1."""
    named = [column for column in columns if _PRINCIPAL.search(normalize_column_name(column))]
    numbered = [
        (int(end[0]), index) for index, c in enumerate(columns) if (end := re.search(r"\d+$", normalize_column_name(c)))
    ]
    first_columns = [columns[index] for number, index in sorted(numbered) if number <= 1]
    return next(iter(named + first_columns), None)


def _match_column(column: str, pattern: str) -> bool:
    if not is_pattern(pattern):
        return match_column_name(column, pattern)
    key = normalize_column_name(column)
    is_match = match_column_name(column, pattern) or match_column_name(key, re.sub(r"[_ .]", "", pattern))
    return is_match and all(word in pattern.casefold() for word in _CODE_METADATA_PATTERN.findall(key))
