"""Assign the merged concepts their codes. Every code is looked up in a table by id, name or synonym."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

import mapping_tables
import ontologies
from concept_merging import ConceptGroup, normalize_term
from cui_ordering import CuiOrdering, find_increasing_subsequence

from notesift.terminology import icd, icd10

MAX_ORDERED_RXCUI = 90_000
"""RxNorm numbered the ingredients up to this id in the order of their CUIs."""

GroupsByTerm = Mapping[str, ConceptGroup]


def assign_ontology_codes(groups: Collection[ConceptGroup], directory: Path) -> None:
    """Set the HPO, MONDO and MSH codes, and a missing CUI for which Mondo has an exact match."""
    cuis, mesh_ids = (mapping_tables.read_mondo_matches(directory, system) for system in ("umls", "mesh"))
    mondo_ids = {normalize_term(label): id for id, label in mapping_tables.read_mondo_labels(directory).items()}
    mondo_ids_by_mesh = {mesh_id: id for id, matches in mesh_ids.items() for mesh_id in matches}
    phenotypes = {normalize_term(entry.name): entry for entry in ontologies.read_hpo()}
    ordering = CuiOrdering(entry for group in groups for entry in group.entries)
    related_cuis = defaultdict(list)
    for entry in phenotypes.values():
        for term in (*entry.synonyms, *entry.related_terms):
            related_cuis[normalize_term(term)] += entry.cuis
    for group in groups:
        name = normalize_term(group.select_name())
        for system, source in (("HPO", "HP"), ("MONDO", "MONDO"), ("MSH", "MESH")):
            if entries := [entry for entry in group.entries if entry.source == source]:
                entry = min(entries, key=lambda entry: normalize_term(entry.name) != name)
                group.codes[system] = [entry.id.removeprefix("MESH:")]
        if group.select_type() not in ("finding", "disorder"):
            continue
        synonyms = list(map(normalize_term, group.curated_entry.synonyms if group.curated_entry else ()))
        if "HPO" not in group.codes and (phenotype := next(filter(None, map(phenotypes.get, synonyms)), None)):
            group.codes["HPO"] = [phenotype.id]
            group.cui = group.cui or (phenotype.cuis[0] if len(phenotype.cuis) == 1 else None)
        if not _is_same_concept(group, cuis):
            del group.codes["MONDO"]
        mondo_id = mondo_ids.get(name) or mondo_ids_by_mesh.get(group.get_code("MSH"))
        if not group.cui and not mondo_id:
            mondo_id = next(filter(None, map(mondo_ids.get, synonyms)), None)
        if mondo_id := group.get_code("MONDO") or mondo_id:
            group.codes["MONDO"] = [mondo_id]
            if mondo_id in mesh_ids and not any(
                e.source == "MESH" and normalize_term(e.name) == name for e in group.entries
            ):
                group.codes["MSH"] = mesh_ids[mondo_id]
            group.cui = group.cui or cuis.get(mondo_id, [None])[0]
        if not group.cui:
            # An HPO term also lists the CUIs of its related terms, as Vertigo does that of dizziness.
            candidates = (cui for cui in related_cuis[name] if ordering.is_consistent(cui, group.select_name().lower()))
            group.cui = next(candidates, None)


def _is_same_concept(group: ConceptGroup, cuis_by_mondo_id: Mapping[str, list[str]]) -> bool:
    """Return false if the group's Mondo term has neither one of its names nor its CUI, but only a related synonym."""
    mondo_id = group.get_code("MONDO")
    names = {normalize_term(entry.name) for entry in group.entries if entry.id == mondo_id}
    curated_synonyms = group.curated_entry.synonyms if group.curated_entry else []
    own_names = set(map(normalize_term, (group.select_name(), *curated_synonyms)))
    return not names or bool(names & own_names) or group.cui in cuis_by_mondo_id.get(mondo_id, [group.cui])


def assign_icd10_codes(groups: Collection[ConceptGroup], directory: Path) -> None:
    """Prefer the name as a title or "NOS" term, then the ICD-9-CM code's one-to-one equivalent, then Mondo's."""
    codes_by_title = defaultdict(list)
    for code, title in icd10.load_titles().items():
        # The titles of obstetric, perinatal and external-cause codes depend on their chapter.
        if code[0] not in "OPVWXY" and (name := ontologies.simplify_title(title.removesuffix(", initial encounter"))):
            codes_by_title[normalize_term(name)].append(code)
    default_codes = {
        normalize_term(term.removesuffix(" NOS")): entry.code
        for entry in map(icd10.find_entry, icd10.load_titles())
        for term in entry.inclusion_terms
        if term.endswith(" NOS") and entry.code[0] not in "OPSTVWXY"
    }
    mondo_matches = mapping_tables.read_mondo_matches(directory, "icd10cm")
    for group in groups:
        if group.select_type() not in ("finding", "disorder"):
            continue
        titled = codes_by_title.get(normalize_term(group.select_name()), [])
        if len({code[:3] for code in titled}) > 1:
            titled = []
        titled = [*titled, *filter(None, [default_codes.get(normalize_term(group.select_name()))])]
        icd9 = group.get_code("ICD9CM")
        equivalents = [entry.code for entry in icd.to_icd10(icd9)]
        if len(equivalents) != 1 or icd9 not in [entry.code for entry in icd.to_icd9(equivalents[0])]:
            equivalents = []
        own_codes = [entry.id.split(":")[1] for entry in group.entries if entry.source == "ICD10"]
        candidates = filter(
            icd10.is_valid, [*own_codes, *titled, *equivalents, *mondo_matches.get(group.get_code("MONDO"), ())]
        )
        group.codes["ICD10CM"] = sorted(candidates, key=lambda code: not icd10.is_billable(code))[:1]


def assign_drug_codes(groups: Collection[ConceptGroup], groups_by_term: GroupsByTerm, directory: Path) -> None:
    """Join DrugCentral by name, or else by the name of its MeSH record. A combination gets its ingredients' codes."""
    ingredients = mapping_tables.read_drugcentral(directory)
    _remove_salt_cuis(ingredients.values())
    mesh_names = ontologies.read_mesh_names()
    by_name = {
        normalize_term(mesh_names[ids["MSH"]]): ids for ids in ingredients.values() if ids.get("MSH") in mesh_names
    }
    by_name |= {normalize_term(name): ids for name, ids in ingredients.items()}
    assigned_cuis = {group.cui for group in groups}
    drugs = [group for group in groups if group.select_type() == "drug"]
    for group in drugs:
        names = [group.select_name(), *(entry.name for entry in group.entries)]
        if ids := next(filter(None, (by_name.get(normalize_term(name)) for name in names)), None):
            group.codes |= {system: [ids[system]] for system in ("RXNORM", "MSH") if system in ids}
            if not group.cui and (cui := ids.get("UMLSCUI")) not in assigned_cuis:
                group.cui = cui
                assigned_cuis.add(cui)
    for group in drugs:
        parts = [groups_by_term.get(normalize_term(name)) for name in re.split(r",? and |, |/", group.select_name())]
        components = [part for part in parts if part and part is not group and part.select_type() == "drug"]
        if len(parts) > 1 and components:
            group.parents += components
            group.codes["RXNORM"] = [code for part in components for code in part.codes.get("RXNORM", ())]


def _remove_salt_cuis(ingredients: Collection[dict[str, str]]) -> None:
    """DrugCentral often lists the CUI of a salt. Such a CUI is out of order among the RxNorm ids, so it is removed."""
    pairs = [(int(ids["RXNORM"]), ids["UMLSCUI"]) for ids in ingredients if {"RXNORM", "UMLSCUI"} <= ids.keys()]
    ordered_pairs = sorted(pair for pair in pairs if pair[0] <= MAX_ORDERED_RXCUI)
    salt_cuis = {cui for _, cui in set(ordered_pairs) - set(find_increasing_subsequence(ordered_pairs))}
    for ids in ingredients:
        if ids.get("UMLSCUI") in salt_cuis:
            del ids["UMLSCUI"]
