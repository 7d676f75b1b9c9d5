"""Properties of the packaged coding rules, in both code systems."""

from collections import Counter

import pytest

from notesift.models.registry import load_rule_model
from notesift.nlp.lexicon import split_words, stem_word
from notesift.nlp.matcher import compile_predicate
from notesift.rules.coding.concepts import ConceptCoder
from notesift.rules.coding.details import find_billable_equivalents
from notesift.rules.coding.titles import complete_code, parse_title
from notesift.terminology import icd, icd10


@pytest.fixture(scope="module", params=["icd9", "icd10"])
def codebook(request):
    return load_rule_model(request.param).codebook


def test_every_possible_code_is_billable(codebook, pipeline):
    """A code comes from a rule file or a concept, and then from a refinement and a seventh character."""
    find_rule, titles = ConceptCoder(codebook).find_rule, codebook.titles
    concepts = {concept for concept, _ in pipeline.find_concepts.vocabulary.iter_entries()}
    sources = {*codebook.codes, *(rule.label for rule in map(find_rule, concepts) if rule)}
    assert len(sources) > 1500
    entries = {entry.code: entry for code in sources for entry in titles.list_possible_entries(code)}
    codes = sources | {
        complete_code(entry, parse_title(meaning).words)
        for entry in entries.values()
        for meaning in ("", *entry.seventh_characters.values())
    }
    system = codebook.hierarchy.system
    assert [code for code in codes if not system.is_billable(code) or system.format_code(code) != code] == []


def test_every_icd10_equivalent_is_billable():
    mapped = [code for code in icd.load_titles() if icd.to_icd10(code)]
    equivalents = {code: [entry.code for entry in find_billable_equivalents(code)] for code in mapped}
    assert all(map(icd10.is_billable, set().union(*equivalents.values())))
    assert [equivalents[code] for code in ("577.0", "585.3", "511.9")] == [["K85.90"], ["N18.30"], ["J90"]]
    assert sum(not targets for targets in equivalents.values()) < len(mapped) / 100


def test_relations_refer_to_existing_codes(codebook):
    relations, hierarchy = codebook.relations, codebook.hierarchy
    prefixes = {*relations.followed, *relations.history, *relations.supersedes, *relations.after_accident}
    prefixes.update(*relations.supersedes.values())
    prefixes.update(*(part for _, replaced, required in codebook.combinations for part in replaced + required))
    assert sorted(prefix for prefix in prefixes if "." in prefix and not hierarchy.find_entry(prefix)) == []


def test_rule_ids_are_unique(codebook):
    assert [id for id, count in Counter(rule.id for rule in codebook.rules).items() if count > 1] == []


def test_no_phrase_is_hidden_by_an_earlier_rule():
    codebook = load_rule_model("icd9").codebook  # The exceptions of icd10 hide shared phrases on purpose.
    for patterns in (codebook.rules, codebook.sites):
        rule_ids_by_phrase = {}
        for pattern in patterns:
            for phrase in pattern.phrases:
                key = tuple(map(stem_word, split_words(phrase)))
                assert rule_ids_by_phrase.get(key, pattern.id) == pattern.id, phrase
                if compile_predicate(pattern) is None:
                    rule_ids_by_phrase[key] = pattern.id
