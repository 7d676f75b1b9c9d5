"""Rebuild the embedded vocabulary. Run: python scripts/build_vocabulary.py [--tables DIRECTORY]

It merges the public tables (ontologies.py, concept_merging.py) with the curated terms in scripts/vocabulary, where each
line defines a concept:

    name | synonym | ACRONYM     merges with the tables' concept of that name, or creates one if there is none
    name = other name | ...      merges with the tables' concept, or takes the MeSH code, of the other name
    +name | ...                  creates a separate concept, although the tables list it as a synonym of another

A short word with capitals after its first letter matches only in upper case. excluded_terms.txt lists the tables' terms
that notes use in other senses. Every CUI and code comes from the tables (code_assignment.py): cuis.txt selects among
the CUIs that they list for a concept, and icd9_titles.txt maps concepts to ICD-9-CM titles.
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

import code_assignment
import mapping_tables
import ontologies
from concept_merging import ConceptGroup, is_plausible_in_notes, iter_related_terms, load_public_terms, normalize_term
from ontologies import Entry
from supplementary_terms import load_icd10_terms, load_ingredient_terms, load_intervention_terms

from notesift.nlp.concepts import Concept
from notesift.nlp.concepts.selection import load_ambiguous_acronyms
from notesift.nlp.concepts.vocabulary import EMBEDDED_VOCABULARY_PATH, Vocabulary, compute_stems
from notesift.nlp.stages import Codes
from notesift.terminology import icd

CURATED_DIRECTORY = Path(__file__).with_name("vocabulary")
TYPE_FAMILIES = {
    "finding": "problem",
    "disorder": "problem",
    "procedure": "intervention",
    "test": "intervention",
    "device": "intervention",
    "drug": "drug",
}
GENERIC_HEAD = re.compile(
    r"(?i)(?!.*\b(?:abnormal|absent|absence|decreased|increased|reduced|low|high|to|of|with|without|and|muscle|body)\b)"
    r".+ (pain|mass|edema|swelling|fracture|tenderness|nodule|lesion|ulcer|cyst|bleeding|hemorrhage|weakness|erythema"
    r"|infection|injury|metastasis|hernia|abscess|stenosis|polyp)s?"
)
QUALIFIED_TERM = re.compile(
    r"(?i)(?:acute|chronic|persistent|recurrent|intermittent|episodic|transient|progressive|mild|moderate|severe"
    r"|massive|bilateral|unilateral|generalized|diffuse|focal|localized|multiple|isolated|spontaneous|refractory) (.+)"
)
NONSPECIFIC_STEMS = frozenset(
    compute_stems("unspecified not otherwise specified elsewhere classified site type of the , disease disorder")
)


def read_lines(*names: str) -> list[str]:
    text = "".join((CURATED_DIRECTORY / f"{name}.txt").read_text("utf-8") for name in names)
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def load_curated_terms(groups_by_term: dict[str, ConceptGroup]) -> list[tuple[str, ConceptGroup]]:
    terms: list[tuple[str, ConceptGroup]] = []
    curated_groups: dict[str, ConceptGroup] = {}
    descriptors = [entry for entry, _ in ontologies.read_mesh_descriptors()]
    mesh_ids = {normalize_term(term): entry.mesh for entry in descriptors for term in entry.synonyms}
    mesh_ids |= {normalize_term(entry.name): entry.mesh for entry in descriptors}
    errors = []
    for line in read_lines("findings", "disorders", "treatments", "tests", "drugs"):
        if line.startswith("["):
            type = line.strip("[]")
            continue
        head, *synonyms = line.split(" | ")
        name, _, anchor = head.removeprefix("+").partition(" = ")
        key = normalize_term(anchor or name)
        group = groups_by_term.get(key)
        # The test "potassium" is not the drug, nor is the therapy "anesthesia" the finding.
        if not group or line.startswith("+") or TYPE_FAMILIES[group.select_type()] != TYPE_FAMILIES[type]:
            group = ConceptGroup()
        if key in mesh_ids and not line.startswith("+") and (TYPE_FAMILIES[type] != "problem" or not group.entries):
            group.codes["MSH"] = mesh_ids[key]
        if anchor and not (group.entries or group.codes):
            errors.append(f"The tables do not have {anchor!r}.")
        if group.curated_entry:
            errors.append(f"{name!r} and {group.select_name()!r} are one concept in the tables.")
        group.curated_entry = Entry(f"NS:{re.sub(r'[^a-z0-9]+', '_', name.lower())}", name, type)
        group.curated_entry.synonyms = [*synonyms, anchor] if anchor else synonyms
        for term in (name, *synonyms):
            terms.append((term, group))
            if compute_stems(term) in load_ambiguous_acronyms():
                errors.append(f"{term!r} is in senses.toml too.")
            if (existing_group := curated_groups.setdefault(normalize_term(term), group)) is not group:
                errors.append(f"{term!r} is under both {name!r} and {existing_group.select_name()!r}.")
    if errors:
        sys.exit("\n".join(errors))
    return terms


def read_overrides(name: str, groups_by_term: dict[str, ConceptGroup]) -> Iterator[tuple[ConceptGroup, str]]:
    for line in read_lines(name):
        term, value = line.split(" = ")
        yield groups_by_term[normalize_term(term)], value


def apply_cui_overrides(groups_by_term: dict[str, ConceptGroup]) -> None:
    for group, cui in read_overrides("cuis", groups_by_term):
        if cui != "none" and cui not in group.get_cuis():
            sys.exit(f"The tables do not list {cui} for {group.select_name()!r}.")
        group.cui = None if cui == "none" else cui


def assign_icd9_codes(groups_by_term: dict[str, ConceptGroup], curated_entry: set[str]) -> dict[ConceptGroup, str]:
    """Select a code titled with the concept's name or a curated synonym, or else a no more specific cross-reference."""
    candidates = defaultdict(list)
    for title, code in [(entry.name, entry.icd9[0]) for entry in ontologies.read_icd9()] + list(
        ontologies.read_icd10_titles()
    ):
        group = groups_by_term.get(normalize_term(title))
        if group and (
            normalize_term(title) in curated_entry or normalize_term(title) == normalize_term(group.select_name())
        ):
            candidates[group].append(
                (normalize_term(title) != normalize_term(group.select_name()), not icd.is_billable(code), code)
            )
    codes = {
        group: min(group_candidates, key=lambda candidate: candidate[:2])[2]
        for group, group_candidates in candidates.items()
    }
    for group in set(groups_by_term.values()) - codes.keys():
        name_stems = NONSPECIFIC_STEMS.union(*(compute_stems(entry.name) for entry in group.entries))
        referenced_codes = {icd.format_icd9(code) for entry in group.entries for code in entry.icd9}
        if matching_codes := [
            code for code in referenced_codes if name_stems.issuperset(compute_stems(icd.load_titles()[code]))
        ]:
            codes[group] = max(matching_codes, key=lambda code: (icd.is_billable(code), code))
    by_title = {
        title: code for code, title in sorted(icd.load_titles().items(), key=lambda item: icd.is_billable(item[0]))
    }
    return codes | {
        group: by_title[title] if title != "none" else ""
        for group, title in read_overrides("icd9_titles", groups_by_term)
    }


def is_qualified_variant(term: str, groups_by_term: dict[str, ConceptGroup]) -> bool:
    """Return whether `term` has no CUI and only qualifies a term that has one, as "persistent fever" does."""
    qualified = QUALIFIED_TERM.fullmatch(term)
    return bool(
        qualified
        and not groups_by_term[normalize_term(term)].cui
        and groups_by_term.get(normalize_term(qualified[1]), ConceptGroup()).cui
    )


def build_parent_ids(groups: Collection[ConceptGroup], groups_by_term: dict[str, ConceptGroup]) -> dict[str, list[str]]:
    """Return the parents of each concept id and entry id. MeSH's trees of diseases are not is-a, so are unused."""
    descriptors = {entry.id: entry for entry, _ in ontologies.read_mesh_descriptors()}
    # Only a concept's own HPO and Mondo terms: another merged entry may be broader or narrower.
    concept_ids = {group.get_code(system): group.id for group in reversed(list(groups)) for system in ("HPO", "MONDO")}
    # The ontologies disagree, so that a path through both can lead from a fibroid to cancer. A disorder follows Mondo.
    unused_ids = {
        group.get_code("HPO" if group.select_type() == "disorder" else "MONDO")
        for group in groups
        if group.get_code("HPO") and group.get_code("MONDO")
    }
    parent_ids = defaultdict(list)
    for entry in chain(ontologies.read_hpo(), ontologies.read_mondo()):
        if entry.id not in unused_ids:
            parent_ids[concept_ids.get(entry.id, entry.id)] += [concept_ids.get(id, id) for id in entry.parent_ids]
    for group in groups:
        parent_ids[group.id] += [parent.id for parent in group.parents]
        # Composition turns "mass" into "neck mass", which must still count as a mass.
        if TYPE_FAMILIES[group.select_type()] == "problem" and (match := GENERIC_HEAD.fullmatch(group.select_name())):
            parent_ids[group.id].append(groups_by_term[normalize_term(match[1])].id)
    for group, line in read_overrides("parents", groups_by_term):
        names = line.split(" | ")
        ids = [groups_by_term[normalize_term(name)].id for name in names if name not in ("+", "none")]
        parent_ids[group.id] = parent_ids[group.id] + ids if names[0] == "+" else ids
    interventions = [group for group in groups if TYPE_FAMILIES[group.select_type()] == "intervention"]
    concept_ids = {f"MESH:{group.get_code('MSH')}": group.id for group in interventions}
    for mesh_id, concept_id in concept_ids.items():
        if mesh_id in descriptors:
            parent_ids[concept_id] += [concept_ids[id] for id in descriptors[mesh_id].parent_ids if id in concept_ids]
    return parent_ids


def build_concept(group: ConceptGroup) -> Concept:
    name, icd9 = group.select_name(), group.get_code("ICD9CM") or None
    name = name if name[1:2].isupper() else name[0].upper() + name[1:]
    return Concept(group.id, group.cui, name, group.select_type(), icd9, Codes(group.codes))


def build_vocabulary(table_directory: Path) -> Vocabulary:
    public_terms = load_public_terms()
    groups_by_term = {normalize_term(term): group for term, group in reversed(public_terms)}
    curated_terms = load_curated_terms(groups_by_term)
    groups_by_term |= {normalize_term(term): group for term, group in curated_terms}
    apply_cui_overrides(groups_by_term)
    excluded = {normalize_term(term) for line in read_lines("excluded_terms") for term in line.split(" | ")}
    excluded |= {"".join(acronym) for acronym in load_ambiguous_acronyms()}
    icd9_codes = assign_icd9_codes(groups_by_term, {normalize_term(term) for term, _ in curated_terms})
    groups = list(dict.fromkeys(groups_by_term.values()))
    for term, group in chain(
        iter_related_terms(groups), load_intervention_terms(groups), load_ingredient_terms(table_directory)
    ):
        public_terms.append((term, groups_by_term.setdefault(normalize_term(term), group)))
    for term, group in load_icd10_terms(groups_by_term):
        public_terms.append((term, groups_by_term.setdefault(normalize_term(term), group)))
    terms = [term for term, _ in curated_terms] + [
        term
        for term, group in public_terms
        if is_plausible_in_notes(term)
        and normalize_term(term) not in excluded
        and (group in icd9_codes or not is_qualified_variant(term, groups_by_term))
    ]
    # Groups with curated terms come first, so they take precedence.
    groups = list(dict.fromkeys(groups_by_term[normalize_term(term)] for term in terms))
    for group in groups:
        # Rules and trained models store ids, so an id does not depend on the CUIs that are assigned below.
        group.id = group.cui or (group.entries or [group.curated_entry])[0].id
        if icd9_codes.get(group) and TYPE_FAMILIES[group.select_type()] == "problem":
            group.codes["ICD9CM"] = [icd9_codes[group]]
    code_assignment.assign_ontology_codes(groups, table_directory)
    code_assignment.assign_icd10_codes(groups, table_directory)
    code_assignment.assign_drug_codes(groups, groups_by_term, table_directory)
    for drug_class, members in read_overrides("drug_classes", groups_by_term):
        for member in members.split(" | "):
            groups_by_term[normalize_term(member)].parents.append(drug_class)
    concepts = {group.id: build_concept(group) for group in reversed(groups)}
    entries = [
        (concepts[groups_by_term[normalize_term(term)].id], term, 0)
        for term in {compute_stems(t): t for t in reversed(terms)}.values()
    ]
    entries.sort(key=lambda entry: (entry[0].name, entry[0].id, entry[1]))
    return Vocabulary.from_entries(entries, build_parent_ids(groups, groups_by_term))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rebuild the embedded vocabulary.")
    parser.add_argument(
        "--tables",
        type=Path,
        default=mapping_tables.DEFAULT_DIRECTORY,
        help=f"A directory with gzip copies of {', '.join(mapping_tables.URLS)}. Missing files are downloaded to it.",
    )
    vocabulary = build_vocabulary(parser.parse_args().tables)
    with EMBEDDED_VOCABULARY_PATH.open("wb") as file:
        vocabulary.save_arrays(file)
    size = EMBEDDED_VOCABULARY_PATH.stat().st_size
    print(f"{len(vocabulary):,} concepts, {len(vocabulary.terms):,} terms, {size:,} bytes")
