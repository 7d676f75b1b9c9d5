import itertools
import re
import sys
import tomllib
from pathlib import Path

import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st

from notesift import NotesiftError
from notesift.nlp.options import PipelineOptions
from notesift.nlp.pipeline import Pipeline
from notesift.nlp.rows import build_mention_rows

CASE_GROUPS = tomllib.loads(Path(__file__).with_name("cases.toml").read_text(encoding="utf-8"))
CASES = {text: expected for cases in CASE_GROUPS.values() for text, expected in cases.items()}
TOKENS = [
    *["pleural", "effusion", "(", ")", "PE", "(PE)", "fracture", "of", "the", "femur", "ALL", "DNR", ".", ":", "\n"],
    *["ears", "low set", "is", "large", "left", "and", ",", "f", "/", "c", "MI", "Scale", "poor", "sodium", "pain"],
]
notes = st.lists(st.sampled_from(TOKENS), max_size=14).map(" ".join)


def build_rows(pipeline, *texts):
    return build_mention_rows(pipeline.parse_texts(texts), [""] * len(texts))


def format_mentions(pipeline, text, field="name"):
    return [f"{row['text']} = {row[field]}" for row in build_rows(pipeline, text)[0]]


def build_pipeline_with_terms(tmp_path, terms, **options):
    (tmp_path / "terms.toml").write_text(terms)
    return Pipeline(PipelineOptions(rules=(tmp_path / "terms.toml",), **options))


@pytest.mark.parametrize("text", CASES)
def test_case_has_expected_mentions(pipeline, text):
    assert format_mentions(pipeline, text) == CASES[text]


@pytest.fixture(scope="module")
def batched_rows(pipeline):
    return dict(zip(CASES, build_rows(pipeline, *CASES), strict=True))


@pytest.mark.parametrize("text", CASES)
def test_case_is_independent_of_its_batch(pipeline, batched_rows, text):
    assert batched_rows[text] == build_rows(pipeline, text)[0]


@given(st.lists(notes, max_size=4))
def test_mentions_never_overlap_or_depend_on_other_notes(pipeline, texts):
    batched = build_rows(pipeline, *texts)
    assert batched == [build_rows(pipeline, text)[0] for text in texts]
    assert all(one["end"] <= other["start"] for note in batched for one, other in itertools.pairwise(note))


def test_a_mention_carries_its_cui_type_and_code(pipeline):
    (row,) = build_rows(pipeline, "PNA")[0]
    assert (row["cui"], row["type"], row["icd9"]) == ("C0032285", "disorder", "486")


@pytest.mark.parametrize("text", ["Bumps on the scalp", "difficulty kneeling", "zorvectomy", "low prealbumin"])
def test_phrase_without_an_entry_has_no_code(pipeline, text):
    ((mention,),) = pipeline.parse_texts([text]).note_mentions
    assert (mention.concept.cui, mention.concept.icd9, mention.concept.codes) == (None, None, {})


@pytest.mark.parametrize("text", ["The spleen is not enlarged.", "No chest or abdominal pain.", "Denies f/c/n/v."])
def test_composed_mentions_are_negated(pipeline, text):
    assert {row["negated"] for row in build_rows(pipeline, text)[0]} == {True}


def test_composed_concept_descends_from_its_head(pipeline):
    ((neck_mass,), (mass,)) = pipeline.parse_texts(["NECK: a mass", "a mass"]).note_mentions
    assert mass.concept.id in neck_mass.concept.ancestors


def test_user_terms_add_override_and_suppress_mentions(tmp_path):
    pipeline = build_pipeline_with_terms(
        tmp_path,
        """terms = [
            { id = "gap", phrases = ["care gap"], name = "Gap in care" },
            { id = "mine", phrases = ["fever"], name = "My fever", icd9 = "78060" },
            { id = "wet", phrases = ["wet lung"], means = "pulmonary edema" },
            { id = "band", phrases = ["cough drop test", "rash"], ignore = true },
            { id = "zip", phrases = ["zip"], case = "distinct", not_after = "^code" },
        ]""",
    )
    text = "Care gaps. Fever, rash, wet lungs, cough drop test. A zip, a ZIP code, a ZIP. ZIP IT."
    assert format_mentions(pipeline, text) == [
        "Care gaps = Gap in care",
        "Fever = My fever",
        "wet lungs = Pulmonary edema",
        "ZIP = zip",
    ]
    assert format_mentions(pipeline, "fever", "icd9") == ["fever = 780.60"]


def test_goals_of_care_survive_a_longer_term_and_can_be_extended(tmp_path):
    terms = 'terms = [{ id = "x", phrases = ["hospice nurse"] }, { id = "dnr", phrases = ["code purple"] }]'
    mentions = build_pipeline_with_terms(tmp_path, terms).parse_texts(["The hospice nurse says code purple."]).mentions
    assert [mentions.concepts[index].id for index in mentions.concept] == ["hospice", "dnr"]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ('{ id = "a", phrases = ["x"], means = "zorv" }', "does not have 'zorv'"),
        ('{ id = "a", phrases = ["x"], cui = "15967" }', "not a CUI"),
        ('{ id = "a", phrases = ["x"], icd9 = "48.6" }', "not an ICD-9-CM"),
        ('{ id = "a", phrases = ["x"], ignore = true, name = "X" }', "only one of"),
        ('{ id = "a", phrases = ["x"], synonyms = ["y"] }', "unknown key"),
        ('{ id = "a" }', "give phrases"),
        ('{ id = "a", phrases = ["x"], name = "X" }, { id = "a", phrases = ["y"], name = "Y" }', "two values of name"),
    ],
)
def test_invalid_term_is_rejected(tmp_path, entries, cause):
    with pytest.raises(NotesiftError, match=cause):
        build_pipeline_with_terms(tmp_path, f"terms = [{entries}]")


def test_ner_entities_add_to_dictionary_mentions(tmp_path):
    model = spacy.blank("en")
    phrases = ["pneumonia of unclear origin", "zorvitis", "asthma inhaler", "hospice nurse"]
    model.add_pipe("entity_ruler").add_patterns([{"label": "DISEASE", "pattern": phrase} for phrase in phrases])
    model.to_disk(tmp_path / "model")
    pipeline = build_pipeline_with_terms(
        tmp_path, 'terms = [{ id = "gap", phrases = ["gap"] }]', ner=str(tmp_path / "model")
    )
    text = "No pneumonia of unclear origin. Fever, zorvitis, a gap, an asthma inhaler. The hospice nurse came."
    assert format_mentions(pipeline, text) == [
        "pneumonia = Pneumonia",
        "Fever = Fever",
        "zorvitis = DISEASE",
        "gap = gap",
        "asthma = Asthma",
        "inhaler = Inhaler",
        "hospice = Hospice",
    ]
    empty_rows, (pneumonia, _, unknown, *_) = build_rows(pipeline, "", text)
    assert (empty_rows, pneumonia["negated"], pneumonia["cui"], unknown["cui"]) == ([], True, "C0032285", None)


def test_a_model_that_is_missing_or_finds_no_entities_is_an_error(tmp_path):
    spacy.blank("en").to_disk(tmp_path)
    with pytest.raises(NotesiftError, match="no component that finds entities"):
        Pipeline(PipelineOptions(ner=str(tmp_path)))
    with pytest.raises(NotesiftError, match="no installed spaCy model"):
        Pipeline(PipelineOptions(ner="en_no_such_model"))


@pytest.mark.parametrize("option", [{"fuzzy": True}, {"abbreviations": "scispacy"}])
def test_missing_scispacy_error_has_install_commands(monkeypatch, option):
    monkeypatch.setitem(sys.modules, "scispacy", None)
    with pytest.raises(NotesiftError, match="needs the scispacy extra") as raised:
        Pipeline(PipelineOptions(**option))
    manual = (Path(__file__).parents[3] / "docs" / "install.md").read_text()
    commands = re.findall(r"`([^`]*pip install[^`]*scispacy[^`]*)`", manual)
    assert [command in str(raised.value) for command in commands] == [True, True]


def test_care_mentions_are_the_same_when_found_alone(pipeline):
    batch = pipeline.parse_texts(["Hospice for cancer pain. DNR/DNI, no palliative care.", "Fever.", "PT IS CMO."])

    def list_care_mentions(mentions):
        links = zip(mentions.spans.start, mentions.spans.end, mentions.concept, strict=True)
        return [(start, end, mentions.concepts[n]) for start, end, n in links if mentions.concepts[n].type == "care"]

    assert list_care_mentions(batch.find_mentions_including(["dnr"])) == list_care_mentions(batch.mentions)
    assert len(list_care_mentions(batch.mentions)) == 4
