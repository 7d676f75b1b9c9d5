"""Merge the entries of the public tables into concepts, and select the CUI and the safe synonyms of each."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import ontologies
from cui_ordering import CuiOrdering
from ontologies import Entry

from notesift.nlp.concepts.vocabulary import compute_stems

MAX_TERM_WORDS = 6
SYNONYM_SOURCES = ("MESH", "HP", "MONDO", "DOID", "DRUG")
"""In descending order of precision."""
TYPE_SOURCES = ("NS", "ICD9", "MESH", "MONDO", "DOID", "HP", "DRUG", "ICD10")
STOPWORDS = frozenset(
    compute_stems("disease disorder syndrome infection infectious gland urinary of the a in to joint tract")
)
"""Words that are ignored when two names of a concept are compared."""
DISEASE_WORD = re.compile(r"(itis|[oayie]sis|oma|ia|pathy|ism|cele|rrhea|lepsy|trophy|pox)$")
DIGIT_ORDINAL = re.compile(r"\b[1-5](-[1-5]|st|nd|rd|th) (?=finger|toe|metacarpal|metatarsal)")
MALIGNANT = re.compile(r"cancer|malignan|carcinoma|sarcoma", re.I)
TUMOR = re.compile(r"tumou?r|neoplas", re.I)


@dataclass(eq=False)
class ConceptGroup:
    """The entries that refer to one concept."""

    entries: list[Entry] = field(default_factory=list)
    cui: str | None = None
    curated_entry: Entry | None = None
    id: str = ""
    codes: dict[str, list[str]] = field(default_factory=dict)
    parents: list[ConceptGroup] = field(default_factory=list)
    """The parents that no entry lists: a drug's classes, and a combination's ingredients."""

    def select_type(self) -> str:
        types = {entry.source: entry.type for entry in (*reversed(self.entries), self.curated_entry) if entry}
        return next(types[source] for source in TYPE_SOURCES if source in types)

    def get_code(self, system: str) -> str:
        """Return the first code of `system`, or the empty string."""
        return next(iter(self.codes.get(system, ())), "")

    def select_name(self) -> str:
        """Return the curated name, or else the most frequent name, with ties broken by the shortest."""
        votes = Counter(normalize_term(entry.name) for entry in self.entries)
        names = [self.curated_entry.name] if self.curated_entry else [entry.name for entry in self.entries]
        return min(names, key=lambda name: (-votes[normalize_term(name)], len(name)))

    def get_terms(self) -> set[str]:
        return {normalize_term(term) for entry in self.entries for term in (entry.name, *entry.synonyms)}

    def get_cuis(self) -> set[str]:
        return {cui for entry in self.entries for cui in entry.cuis}

    def get_mesh_ids(self) -> set[str]:
        return {id for entry in self.entries for id in entry.mesh}

    def has_source(self, source: str) -> bool:
        return any(entry.source == source for entry in self.entries)


@functools.cache
def normalize_term(term: str) -> str:
    """Return a key that equates "post-partum" with "postpartum", and "liver disease" with "liver disorder"."""
    return "".join(compute_stems(term)).replace("disorder", "disease")


def load_public_terms() -> list[tuple[str, ConceptGroup]]:
    """Return (term, group) for every name and safe synonym, names first."""
    members = [(entry, group) for group in _merge_entries(list(_iter_entries())) for entry in group.entries]
    terms = [(entry.name, group) for entry, group in members]
    names = Counter(
        _get_head_word(entry.name)
        for entry, _ in members
        if entry.source in ("MESH", "MONDO") and is_plausible_in_notes(entry.name)
    )
    heads = {head for head, count in names.items() if count >= 12}
    for source in SYNONYM_SOURCES:
        for entry, group in sorted(members, key=lambda member: not member[1].cui):
            if entry.source == source:
                terms += [
                    (term, group)
                    for term in entry.synonyms
                    if is_plausible_in_notes(term) and _is_safe_synonym(term, entry, heads)
                ]
    return terms


def iter_related_terms(groups: Iterable[ConceptGroup]) -> Iterator[tuple[str, ConceptGroup]]:
    """Yield HPO's narrower and related synonyms of several words."""
    for group in groups:
        for entry in group.entries:
            for term in entry.related_terms:
                if " " in term and not _has_different_scope(term, entry.name):
                    yield term, group


def _iter_entries() -> Iterator[Entry]:
    readers = (
        ontologies.read_hpo,
        ontologies.read_mondo,
        ontologies.read_disease_ontology,
        ontologies.read_mesh,
        ontologies.read_icd9,
    )
    for entry in (entry for read in (*readers, ontologies.read_drugs) for entry in read()):
        entry.name, *entry.synonyms = (
            re.sub(r" \((disease|disorder|finding)\)$", "", term) for term in (entry.name, *entry.synonyms)
        )
        if not entry.name.startswith("obsolete"):
            yield entry


def is_plausible_in_notes(term: str) -> bool:
    """Return false for an inverted heading, a gene symbol, a numbered subtype or a definition."""
    term = DIGIT_ORDINAL.sub("", term)
    return (
        len(term) > 3
        and len(compute_stems(term)) <= MAX_TERM_WORDS
        and not re.search(r"[,;:()\[\]/+]|\b(NOS|unspecified|susceptibility)\b", term)
        and not re.fullmatch(r"\S*[A-Z]\S*[A-Z]\S*(?<![a-z]{3})", term)
        and not re.search(r"\d", re.sub(r"(?i)\b(type [1-3]|(trisomy|stage|grade) \d+|b\d+)\b", "", term))
    )


def _is_safe_synonym(synonym: str, entry: Entry, heads: set[str]) -> bool:
    if entry.source in ("MESH", "DRUG"):
        return True
    if entry.source == "HP" and set(compute_stems(synonym)) > set(compute_stems(entry.name)):
        return True
    if _has_different_scope(synonym, entry.name):
        return False
    if entry.source == "HP":
        return True
    # The disease ontologies list bare organs, and acronyms in lower case, among their synonyms.
    head = _get_head_word(synonym)
    return (len(head) > 6 and bool(DISEASE_WORD.search(head))) or (head in heads and len(compute_stems(synonym)) > 1)


def _get_head_word(term: str) -> str:
    return (compute_stems(re.split(r" (?:of|in|with|due|type) ", term)[0]) or ("",))[-1]


def _has_different_scope(term: str, other: str) -> bool:
    """Return whether one term adds a qualifier to the other ("recurrent tonsillitis"), or only one is malignant."""
    term_stems, other_stems = set(compute_stems(term)) - STOPWORDS, set(compute_stems(other)) - STOPWORDS
    malignant = [bool(MALIGNANT.search(text)) for text in (term, other)]
    return (
        term_stems < other_stems
        or other_stems < term_stems
        or (sum(malignant) == 1 and bool(TUMOR.search((term, other)[malignant[0]])))
    )


def _merge_entries(entries: list[Entry]) -> list[ConceptGroup]:
    """Merge by name, then by CUI. A group without a CUI is merged into a concept that lists it as a synonym."""
    ordering = CuiOrdering(entries)
    by_name: dict[str, ConceptGroup] = defaultdict(ConceptGroup)
    for entry in [*entries, *_split_synonyms(entries, ordering)]:
        by_name[normalize_term(entry.name)].entries.append(entry)
    groups_by_cui = defaultdict(list)
    for group in by_name.values():
        for entry in group.entries:
            if len(entry.cuis) == 1:
                groups_by_cui[entry.cuis[0]].append(group)
    efo_cuis_by_name = {normalize_term(name): cuis for name, cuis in ontologies.read_efo_cuis()}
    for name, group in by_name.items():
        group.cui = _select_cui(group, efo_cuis_by_name.get(name, []), groups_by_cui, ordering)
    by_cui: dict[str, ConceptGroup] = {}
    for group in by_name.values():
        if group.cui and by_cui.setdefault(group.cui, group) is not group:
            by_cui[group.cui].entries += group.entries
    by_term = defaultdict(list)
    for group in by_cui.values():
        for term in group.get_terms():
            by_term[term].append(group)
    unmerged = []
    for name, group in by_name.items():
        if not group.cui:
            same_heading = [
                other
                for term in sorted(group.get_terms())
                for other in by_term[term]
                if other.get_mesh_ids() & group.get_mesh_ids()
            ]
            candidates = [other for other in (*same_heading, *by_term[name]) if _can_merge(group, other)]
            if candidates:
                max(candidates, key=lambda other: other in by_term[name]).entries += group.entries
            else:
                unmerged.append(group)
    return [*by_cui.values(), *unmerged]


def _split_synonyms(entries: list[Entry], ordering: CuiOrdering) -> Iterator[Entry]:
    """Yield a new entry for each synonym that is the name of one of its entry's CUIs (Dizziness under Vertigo)."""
    linked = {normalize_term(entry.name) for entry in entries if entry.cuis}
    for entry in entries:
        for term in filter(is_plausible_in_notes, entry.synonyms if len(entry.cuis) > 1 else ()):
            cuis = [cui for cui in entry.cuis if ordering.is_consistent(cui, term)]
            if (
                len(cuis) == 1
                and normalize_term(term) not in linked
                and not ordering.is_consistent(cuis[0], entry.name)
            ):
                entry.cuis = [cui for cui in entry.cuis if cui != cuis[0]] or entry.cuis
                yield Entry(entry.id, term, entry.type, cuis=cuis)


def _can_merge(group: ConceptGroup, other: ConceptGroup) -> bool:
    has_mesh_conflict = group.has_source("MESH") and other.has_source("MESH")
    return not (
        group.has_source("DRUG") or has_mesh_conflict or _has_different_scope(group.select_name(), other.select_name())
    )


def _select_cui(
    group: ConceptGroup, efo_cuis: list[str], groups_by_cui: dict[str, list[ConceptGroup]], ordering: CuiOrdering
) -> str | None:
    """Select a CUI: prefer those consistent with `ordering`, then the most frequent, unclaimed, and oldest.

    Disease Ontology CUIs derive from billing codes and often denote subtypes. Without another source, one is used
    only if it is the sole candidate.
    """
    billing = [cui for entry in group.entries if entry.source == "DOID" for cui in entry.cuis]
    trusted = [cui for entry in group.entries if entry.source != "DOID" for cui in entry.cuis]
    votes = Counter(trusted + efo_cuis + billing)

    def get_sort_key(cui: str) -> tuple[bool, int, bool, str]:
        others = [cui_group for cui_group in groups_by_cui.get(cui, ()) if cui_group is not group]
        has_mesh_conflict = group.has_source("MESH") and any(cui_group.has_source("MESH") for cui_group in others)
        is_claimed = any(
            group.has_source("MESH") or normalize_term(cui_group.select_name()) not in group.get_terms()
            for cui_group in others
        )
        return has_mesh_conflict, -votes[cui], is_claimed, cui

    unclaimed = [cui for cui in trusted or votes if all(cui_group is group for cui_group in groups_by_cui.get(cui, ()))]
    named = [cui for cui in unclaimed if any(ordering.is_consistent(cui, entry.name) for entry in group.entries)]
    return min(named or trusted or efo_cuis or (billing if len(billing) == 1 else []), key=get_sort_key, default=None)
