"""Import user terminologies: a UMLS release, a scispaCy knowledge base or a term table."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from notesift.corpora.formats.source import Source, get_format_suffix
from notesift.corpora.formats.text_formats import iter_json_records
from notesift.corpora.rows import open_rows
from notesift.errors import NotesiftError
from notesift.terminology import icd
from notesift.terminology.umls import find_release_file, is_concept_code, read_relations, read_rrf

CUI = re.compile(r"C(\d{7}|L\d{6,7})")
"""A concept identifier of UMLS or the NCI Metathesaurus."""
_CLINICAL_TUIS = {
    "disorder": "T019 T020 T037 T046 T047 T048 T190 T191",
    "finding": "T184 T033",
    "drug": "T121 T195 T200",
    "procedure": "T061",
    "test": "T059 T060 T034 T201",
    "device": "T074",
}
TYPES = {tui: semantic_type for semantic_type, tuis in _CLINICAL_TUIS.items() for tui in tuis.split()}
"""The UMLS semantic types that are imported by default. A concept with several gets the first one listed."""
_TYPE_PRECEDENCE = {tui: rank for rank, tui in enumerate(TYPES)}


class Entry(NamedTuple):
    id: str
    cui: str | None
    name: str
    type: str
    icd9: str | None
    terms: dict[str, int]
    """Each term's precedence: 0 for the preferred name, and higher for less specific synonyms."""
    codes: Mapping[str, Sequence[str]] = {}


class Thesaurus(NamedTuple):
    entries: list[Entry]
    is_curated: bool
    """Whether the user selected each term, as in a term table, so that none may be filtered out."""
    parent_ids: Mapping[str, Collection[str]] = {}


def read_thesaurus(path: Path, sources: Collection[str], types: Collection[str], encoding: str) -> Thesaurus:
    if not path.exists():
        raise NotesiftError(f"{path} does not exist.")
    if path.is_dir() or get_format_suffix(path) == ".rrf":
        return _read_umls(path, frozenset(map(str.upper, sources)), types, encoding)
    if sources:
        raise NotesiftError(f"--source applies only to a UMLS release, and {path} is not one.")
    if get_format_suffix(path) in (".jsonl", ".json"):
        return Thesaurus(_read_knowledge_base(Source(path, encoding), frozenset(map(str.upper, types))), False)
    return Thesaurus(_read_term_table(path, types, encoding), True)


def _read_umls(path: Path, sources: frozenset[str], types: Collection[str], encoding: str) -> Thesaurus:
    directory = path if path.is_dir() else path.parent
    concept_source = Source(_require_release_file(directory, "MRCONSO.RRF"), encoding)
    types_by_cui = _read_umls_types(Source(_require_release_file(directory, "MRSTY.RRF"), encoding), types)
    terms: dict[str, dict[str, int]] = {}
    names: dict[str, str] = {}
    codes: dict[str, dict[str, list[str]]] = {}
    available = set()
    for cui, language, status, _, form, _, preferred, *_, source, kind, code, text, _, suppress, _ in read_rrf(
        concept_source, 18
    ):
        available.add(source)
        if language != "ENG" or cui not in types_by_cui:
            continue
        is_name = (status, form, preferred) == ("P", "PF", "Y")
        if is_name:
            names.setdefault(cui, text)
        if is_concept_code(source, kind, code, suppress):
            system_codes = codes.setdefault(cui, {}).setdefault(source, [])
            # A leaf code precedes the category that has the same meaning.
            system_codes.insert(0 if kind == "PT" else len(system_codes), code)
        if suppress == "N" and (not sources or source in sources):
            concept_terms, precedence = (
                terms.setdefault(cui, {}),
                0 if status == "P" else 1 if kind in ("PT", "MH", "IN") else 2,
            )
            concept_terms[text] = min(precedence, concept_terms.get(text, precedence))
    _require_values(sources, available, concept_source, "source")
    relation_path = find_release_file(directory, "MRREL.RRF")
    parent_ids, ingredient_ids = read_relations(Source(relation_path, encoding), sources) if relation_path else ({}, {})
    for cui, ingredients in ingredient_ids.items():
        if ingredient_codes := [code for id in ingredients for code in codes.get(id, {}).get("RXNORM", ())]:
            codes.setdefault(cui, {})["RXNORM"] = ingredient_codes
    entries = [
        Entry(
            cui,
            cui,
            names.get(cui) or min(concept_terms, key=concept_terms.__getitem__),
            types_by_cui[cui],
            next(map(icd.format_icd9, codes.get(cui, {}).get("ICD9CM", ())), None),
            concept_terms,
            codes.get(cui, {}),
        )
        for cui, concept_terms in terms.items()
    ]
    return Thesaurus(entries, False, parent_ids)


def _require_release_file(directory: Path, name: str) -> Path:
    if path := find_release_file(directory, name):
        return path
    raise NotesiftError(
        f"{directory} has no {name}. Pass the META directory of a UMLS release, with MRCONSO and MRSTY."
    )


def _read_umls_types(source: Source, types: Collection[str]) -> dict[str, str]:
    """Map each CUI that has one of `types` (a TUI or a type name) to its semantic type."""
    requested = frozenset(map(str.upper, types or TYPES))
    best_types: dict[str, tuple[int, str]] = {}
    available = {"ALL"}
    for cui, tui, _, name, *_ in read_rrf(source, 6):
        available.update(aliases := (tui, name.upper(), TYPES.get(tui, name).upper(), "ALL"))
        if not requested.isdisjoint(aliases):
            ranked = _TYPE_PRECEDENCE.get(tui, len(_TYPE_PRECEDENCE)), TYPES.get(tui) or name.lower()
            best_types[cui] = min(ranked, best_types.get(cui, ranked))
    _require_values(requested if types else (), available, source, "semantic type")
    return {cui: semantic_type for cui, (_, semantic_type) in best_types.items()}


def _read_knowledge_base(source: Source, types: frozenset[str]) -> list[Entry]:
    entries, available = [], {"ALL"}
    with closing(source.iter_fragments()) as fragments:
        for line_number, record in iter_json_records(source, fragments):
            concept_id, name = record.get("concept_id"), record.get("canonical_name")
            aliases: list[str] = record.get("aliases") or []
            tuis: list[str] = record.get("types") or []
            if not (
                isinstance(aliases, list)
                and isinstance(tuis, list)
                and isinstance(concept_id, str)
                and isinstance(name, str)
            ) or not all(isinstance(text, str) for text in aliases + tuis):
                raise source.build_error(
                    line_number, "an entity needs a concept_id, a canonical_name, and lists of aliases and types."
                )
            tuis.sort(key=lambda tui: _TYPE_PRECEDENCE.get(tui, len(_TYPE_PRECEDENCE)))
            names = {"ALL", *(alias.upper() for tui in tuis for alias in (tui, TYPES.get(tui, tui)))}
            available |= names
            # Non-UMLS knowledge bases have other types, or none.
            is_clinical = not tuis or tuis[0] in TYPES or not re.fullmatch(r"T\d{3}", tuis[0])
            if names & types if types else is_clinical:
                semantic_type = TYPES.get(tuis[0], tuis[0]) if tuis else "term"
                cui = concept_id if CUI.fullmatch(concept_id) else None
                entries.append(Entry(concept_id, cui, name, semantic_type, None, dict.fromkeys(aliases, 1) | {name: 0}))
    _require_values(types, available, source, "semantic type")
    return entries


def _read_term_table(path: Path, types: Collection[str], encoding: str) -> list[Entry]:
    """Read one term per row. Rows are grouped into concepts by id, else by CUI, else by name."""
    fields = ("id", "cui", "name", "type", "icd9")
    concepts: dict[str, tuple[list[str], dict[str, int]]] = {}
    names: dict[str, str] = {}
    with open_rows(path, encoding=encoding, expect=("term", *fields)) as rows:
        term_column, columns = rows.require_column_index("term"), [rows.find_column_index(field) for field in fields]
        for cells in rows:
            row = [unicodedata.normalize("NFC", cell) for cell in cells]
            term = row[term_column].strip()
            concept_id, cui, name, semantic_type, code = (
                "" if column is None else row[column].strip() for column in columns
            )
            if not term:
                raise rows.build_error("the term is empty.")
            if cui and not CUI.fullmatch(cui):
                raise rows.build_error(
                    f"{cui!r} is not a CUI, such as C0015967. Put other identifiers in a column named id."
                )
            if code and not icd.is_valid(code):
                raise rows.build_error(
                    f"{code!r} is not an ICD-9-CM diagnosis code. It may have lost a leading or trailing zero."
                )
            row_values = [cui, name, semantic_type, code and icd.format_icd9(code)]
            concept_values, terms = concepts.setdefault(
                concept_id or cui or names.setdefault(name.casefold(), name) or term, (row_values, {})
            )
            for index, value in enumerate(row_values):
                if value and concept_values[index] and value.casefold() != concept_values[index].casefold():
                    raise rows.build_error(
                        f"an earlier row gives this concept the {fields[index + 1]} {concept_values[index]!r}, not "
                        f"{value!r}."
                    )
                concept_values[index] = concept_values[index] or value
            terms[term] = 0
    entries = [
        Entry(concept_id, cui or None, name or next(iter(terms)), semantic_type or "term", code or None, terms)
        for concept_id, ((cui, name, semantic_type, code), terms) in concepts.items()
    ]
    requested = frozenset(map(str.upper, types)) - {"ALL"}
    _require_values(requested, {entry.type.upper() for entry in entries}, path, "type")
    return [entry for entry in entries if not requested or entry.type.upper() in requested]


def _require_values(requested: Collection[str], available: set[str], source: Source | Path, kind: str) -> None:
    if missing := sorted(set(requested) - available):
        choices = sorted(available - {"ALL"})
        formatted = ", ".join(choices[:25]) + (", ..." if len(choices) > 25 else "")
        raise NotesiftError(f"{source} has no {kind} {missing[0]}. It has {formatted or 'none'}.")
