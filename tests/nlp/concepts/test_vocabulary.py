from pathlib import Path

import numpy as np
import pytest

from notesift import NotesiftError
from notesift.nlp.concepts import Concept
from notesift.nlp.concepts.rule_terms import load_packaged_terms
from notesift.nlp.concepts.vocabulary import EMBEDDED_VOCABULARY_PATH, Vocabulary
from notesift.nlp.lexicon import stem_word
from notesift.nlp.stages import Codes
from notesift.terminology import icd, icd10
from notesift.terminology.thesaurus import CUI

TERM_DIRECTORY = Path(__file__).parents[3] / "scripts" / "vocabulary"
CURATED_FILES = ("findings", "disorders", "treatments", "tests", "drugs")
REBUILD = "run scripts/build_vocabulary.py"


@pytest.fixture(scope="module")
def embedded():
    return Vocabulary.load(EMBEDDED_VOCABULARY_PATH)


def copy_with_arrays(source, path, **arrays):
    with np.load(source) as archive, path.open("wb") as file:
        np.savez(file, **dict(archive) | arrays)
    return path


def test_the_embedded_index_is_current(tmp_path):
    with (tmp_path / "rebuilt").open("wb") as file:
        Vocabulary.load(copy_with_arrays(EMBEDDED_VOCABULARY_PATH, tmp_path / "stale", keying="other")).save_arrays(
            file
        )
    with np.load(EMBEDDED_VOCABULARY_PATH) as stored, np.load(tmp_path / "rebuilt") as rebuilt:
        assert all(np.array_equal(stored[name], rebuilt[name]) for name in rebuilt), REBUILD


def test_every_source_term_is_embedded_under_its_name(embedded):
    text = "".join((TERM_DIRECTORY / f"{name}.txt").read_text("utf-8") for name in CURATED_FILES)
    lines = [line.lstrip("+").split(" | ") for line in text.splitlines() if line[:1] not in "#["]
    pairs = [
        (term, head.partition(" = ")[0]) for head, *synonyms in lines for term in (head.partition(" = ")[0], *synonyms)
    ]
    indices = embedded.look_up([term for term, _ in pairs])
    names = [None if index is None else embedded.concept(index).name.lower() for index in indices]
    assert names == [name.lower() for _, name in pairs], REBUILD


def test_conditional_acronyms_have_a_concept_and_no_unconditional_term(embedded):
    conditional_terms = [term for term in load_packaged_terms("senses") if term.means]
    assert None not in embedded.look_up([term.means for term in conditional_terms])
    assert set(embedded.look_up([phrase for term in conditional_terms for phrase in term.phrases])) == {None}, REBUILD


def test_concepts_are_well_formed(embedded):
    concepts = [embedded.concept(index) for index in range(len(embedded))]
    assert len({concept.id for concept in concepts}) == len(concepts)
    assert {concept.type for concept in concepts} == {"finding", "disorder", "procedure", "device", "drug", "test"}
    assert all(CUI.fullmatch(concept.cui) for concept in concepts if concept.cui)
    assert all(concept.icd9 in icd.load_titles() for concept in concepts if concept.icd9)
    assert all(icd10.is_valid(code) for concept in concepts for code in concept.codes.get("ICD10CM", ()))
    assert {id for concept in concepts for id in concept.ancestors} <= {concept.id for concept in concepts}


@pytest.mark.parametrize(
    ("term", "cui", "system", "codes"),
    [
        ("uti", "C0042029", "ICD10CM", ("N39.0",)),
        ("fever", "C0015967", "HPO", ("HP:0001945",)),
        ("pneumonia", "C0032285", "MONDO", ("MONDO:0005249",)),
        ("aspirin", "C0004057", "RXNORM", ("1191",)),
        ("Lasix", "C0016860", "RXNORM", ("4603",)),
        ("Maxzide", None, "RXNORM", ("10763", "5487")),
        # DrugCentral lists the CUI of a salt of morphine.
        ("morphine", None, "RXNORM", ("7052",)),
        ("appendectomy", None, "MSH", ("D001062",)),
        ("ekg", None, "MSH", ("D004562",)),
    ],
)
def test_concept_has_codes(embedded, term, cui, system, codes):
    concept = embedded.concept(*embedded.look_up([term]))
    assert (concept.cui, concept.codes[system]) == (cui, codes)


@pytest.mark.parametrize(
    ("term", "ancestor", "expected"),
    [
        ("aspiration pneumonia", "pneumonia", True),
        ("type 2 diabetes", "diabetes", True),
        ("Maxzide", "diuretic", True),
        ("laparoscopic cholecystectomy", "cholecystectomy", True),
        ("pneumonia", "aspiration pneumonia", False),
        ("prediabetes", "diabetes", False),
        ("uterine fibroids", "cancer", False),
        ("seizure", "epilepsy", False),
        ("leukemia", "cancer", True),
        ("nstemi", "myocardial infarction", True),
        ("pulmonary hypertension", "hypertension", False),
        ("melena", "diarrhea", False),
    ],
)
def test_concept_has_ancestor(embedded, term, ancestor, expected):
    concept, ancestor_concept = map(embedded.concept, embedded.look_up([term, ancestor]))
    assert (ancestor_concept.id in concept.ancestors) is expected


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("seizure", "epilepsy"),
        ("heartburn", "gerd"),
        ("dizziness", "vertigo"),
        ("uti", "recurrent uti"),
        ("bladder tumor", "bladder cancer"),
        ("renal failure", "renal insufficiency"),
    ],
)
def test_related_concepts_are_not_merged(embedded, one, other):
    first, second = embedded.look_up([one, other])
    assert None not in (first, second) and first != second


@pytest.mark.parametrize(("term", "code"), [("htn", "401.9"), ("aortic stenosis", "424.1"), ("abrasion", None)])
def test_code_ignores_similar_titles_in_other_chapters(embedded, term, code):
    assert embedded.concept(*embedded.look_up([term])).icd9 == code


@pytest.mark.parametrize(
    "forms",
    ["stenosis stenoses", "nose noses", "artery arteries arterial", "tumor tumours", "anemia anaemia", "virus viruses"],
)
def test_forms_of_a_word_share_a_stem(forms):
    assert len(set(map(stem_word, forms.split()))) == 1


def test_stale_index_is_rebuilt_on_load(tmp_path):
    concept = Concept("a", None, "Zorvitis", "disorder", None)
    vocabulary = Vocabulary.from_entries([(concept, "zorvitis of the liver", 0)])
    with (tmp_path / "now").open("wb") as file:
        vocabulary.save_arrays(file)
    older = Vocabulary.load(
        copy_with_arrays(tmp_path / "now", tmp_path / "old", keying="old", hashes=np.arange(3, dtype="u8"))
    )
    assert older.concept(*older.look_up(["hepatic zorvitis"])) == concept
    assert older.fingerprint == vocabulary.fingerprint


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("terms.csv", "not a compiled"),
        ("truncated", "corrupt"),
        ("absent", "no vocabulary file"),
        ("later", "later notesift"),
    ],
)
def test_invalid_vocabulary_file_is_rejected(tmp_path, name, message):
    (tmp_path / "terms.csv").write_text("term\nfever\n")
    (tmp_path / "truncated").write_bytes(EMBEDDED_VOCABULARY_PATH.read_bytes()[:9999])
    copy_with_arrays(EMBEDDED_VOCABULARY_PATH, tmp_path / "later", format=99)
    with pytest.raises(NotesiftError, match=message):
        Vocabulary.load(tmp_path / name)


def test_format_1_file_opens_whole():
    vocabulary = Vocabulary.load(Path(__file__).with_name("format_1") / "terms.vocab")
    fever = Concept("C0015967", "C0015967", "Fever", "finding", "780.60", Codes({"ICD9CM": ["780.60"]}))
    zorvitis = Concept("Zorvitis", None, "Zorvitis", "disorder", None)
    assert list(vocabulary.iter_entries()) == [
        (fever, "fever"),
        (fever, "pyrexia"),
        (zorvitis, "zorvitis of the liver"),
    ]
    assert vocabulary.look_up(["Pyrexias", "hepatic zorvitis"]) == [0, 1]
    assert {concept.id for concept in vocabulary.find_descendants("C0015967")} == set()
    # A trained model identifies its vocabulary by the fingerprint, so a rebuild in format 2 must not change it.
    rebuilt = Vocabulary.from_entries((concept, term, 0) for concept, term in vocabulary.iter_entries())
    assert rebuilt.fingerprint == vocabulary.fingerprint


def test_codes_and_ancestors_round_trip(tmp_path):
    codes = Codes({"MSH": ["D1", "D2"], "HPO": ["HP:1"]})
    entries = [(Concept(id, None, id, "finding", None, codes), id, 0) for id in ("leaf", "middle", "root", "other")]
    parent_ids = {"leaf": ["no_terms"], "no_terms": ["middle"], "middle": ["root"], "root": ["middle"]}
    with (tmp_path / "saved").open("wb") as file:
        Vocabulary.from_entries(entries, parent_ids).save_arrays(file)
    vocabulary = Vocabulary.load(tmp_path / "saved")
    assert [vocabulary.concept(index).ancestors for index in range(4)] == [
        ("middle", "root"),
        ("root",),
        ("middle",),
        (),
    ]
    assert vocabulary.concept(0).codes.to_dict() == {"HPO": ["HP:1"], "MSH": ["D1", "D2"]}
    assert {concept.id for concept in vocabulary.find_descendants("root")} == {"leaf", "middle"}
    assert vocabulary.get_parent_ids()["leaf"] == ["middle"]
