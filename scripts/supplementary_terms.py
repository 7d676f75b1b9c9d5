"""Terms that are added after merging, only where no other source has them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import mapping_tables
import ontologies
from concept_merging import ConceptGroup, normalize_term
from ontologies import Entry

TECHNICAL_WORD = re.compile(r"(graphy|metry|scopy|therapy|centesis|plasty|tomy|pheresis)$")


def load_intervention_terms(groups: Collection[ConceptGroup]) -> list[tuple[str, ConceptGroup]]:
    """Return the terms of MeSH's therapies, tests, devices and drug classes. Most single words there are ambiguous."""
    groups_by_mesh_id = {mesh_id: group for group in groups for mesh_id in group.get_mesh_ids()}
    groups_by_mesh_id |= {group.get_code("MSH"): group for group in groups}
    terms = []
    for entry in ontologies.read_mesh_interventions():
        group = groups_by_mesh_id.get(entry.mesh[0]) or ConceptGroup([entry])
        terms += [(term, group) for term in (entry.name, *entry.synonyms) if " " in term or TECHNICAL_WORD.search(term)]
    return terms


def load_ingredient_terms(table_directory: Path) -> Iterator[tuple[str, ConceptGroup]]:
    """Yield DrugCentral's ingredients that RxNorm has."""
    for name, identifiers in mapping_tables.read_drugcentral(table_directory).items():
        if "RXNORM" in identifiers:
            yield name, ConceptGroup([Entry(f"DRUG:{re.sub(r'[^a-z0-9]+', '_', name.lower())}", name, "drug")])


def load_icd10_terms(groups_by_term: dict[str, ConceptGroup]) -> list[tuple[str, ConceptGroup]]:
    """Return the ICD-10-CM terms that contain no known term, and so would hide no mention that has a CUI."""
    terms = []
    for entry in ontologies.read_icd10():
        for term in (entry.name, *entry.synonyms):
            words = term.split()
            subphrases = (" ".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2))
            if len(words) <= 4 and not any(normalize_term(phrase) in groups_by_term for phrase in subphrases):
                terms.append((term, ConceptGroup([replace(entry, id=f"{entry.id}:{normalize_term(term)}", name=term)])))
    return terms
