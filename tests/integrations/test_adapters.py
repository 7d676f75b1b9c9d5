import subprocess
import sys

import negspacy.negation  # noqa: F401 - registers the component
import pandas as pd
import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st

import notesift

FRAGMENTS = ["No", "pneumonia", "CPR", "DNR", "😀", ".", ",", "\n", "\r\n\r\n", "Family History:", "possible", "fever"]


@pytest.fixture(scope="module")
def nlp():
    return notesift.load()


def build_user_pipeline(*phrases):
    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "PROBLEM", "pattern": phrase} for phrase in phrases])
    return nlp


def select_fields(notes, *fields):
    return [tuple(row[field] for field in fields) for row in notesift.annotate(notes)]


@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map(" ".join), max_size=3))
def test_unmodified_docs_give_the_results_of_their_texts(nlp, texts):
    expected = notesift.annotate(texts), notesift.label(texts, ["goc", "icd9"])
    for docs in (list(nlp.pipe(texts)), list(map(nlp.make_doc, texts))):
        assert (notesift.annotate(docs), notesift.label(iter(docs), ["goc", "icd9"])) == expected


def test_single_doc_gives_a_single_row(nlp):
    assert notesift.label(nlp("Patient is DNR."), "goc") == notesift.label("Patient is DNR.", "goc")


def test_entities_add_to_dictionary_mentions():
    doc = build_user_pipeline("zorbitis", "pneumonia of unclear origin")("No zorbitis. Pneumonia of unclear origin.")
    doc.ents = [*doc.ents, doc.char_span(13, 40, "PROBLEM")]
    assert select_fields(doc, "text", "type", "cui", "negated") == [
        ("zorbitis", "PROBLEM", None, True),
        ("Pneumonia", "disorder", "C0032285", False),
    ]


def test_linked_entities_keep_their_cuis(nlp):
    doc = nlp.make_doc("Lung bug, bad pneumonia")
    doc.ents = [doc.char_span(0, 8, "PROBLEM", "C0000001"), doc.char_span(10, 23, "PROBLEM", "C0032285")]
    assert select_fields(doc, "text", "cui", "icd9") == [
        ("Lung bug", "C0000001", None),
        ("bad pneumonia", "C0032285", "486"),
    ]


def test_sentences_replace_the_built_in_boundaries_of_their_own_note(nlp):
    doc = nlp.make_doc("no fever, cough")
    for token in doc:
        token.is_sent_start = token.text in ("no", "cough")
    assert select_fields([doc.text, doc, doc.text], "negated") == [(True,)] * 3 + [(False,)] + [(True,)] * 2
    doc = nlp.make_doc("no fever\n\ncough")
    for token in doc[1:]:
        token.is_sent_start = False
    assert select_fields([doc, doc.text], "negated") == [(True,), (True,), (True,), (False,)]


def test_negex_is_used_only_where_it_is_set():
    nlp = build_user_pipeline("asthma", "fever")
    nlp.add_pipe("negex")
    text = "She cannot walk because of asthma."
    assert select_fields([text, nlp(text)], "negated") == [(False,), (True,)]
    assert notesift.annotate(nlp(text))[0]["cues"][0]["rule"] == "negspacy"
    assert select_fields(nlp("No fever.", disable=["negex"]), "negated") == [(True,)]


def test_assigned_flags_change_mentions_and_labels(nlp):
    doc = nlp("IMPRESSION: No pneumonia.")
    assert "486" not in notesift.label(doc, "icd9")["labels"]["icd9"]
    doc.ents[0]._.negated = False
    assert "486" in notesift.label(doc, "icd9")["labels"]["icd9"]
    doc.ents[0]._.family = True
    assert select_fields(doc, "negated", "cues") == [
        (False, [{"flag": "family", "start": 15, "end": 24, "rule": "doc"}])
    ]


def test_docs_in_a_dataframe_or_series_keep_their_annotations(nlp):
    docs = list(nlp.pipe(["Cough.", "Fever."]))
    docs[1].ents[0]._.negated = True
    frame = pd.DataFrame({"text": docs, "unit": ["a", "b"]}, index=[7, 3])
    assert notesift.annotate(frame["text"])["negated"].to_dict() == {7: False, 3: True}
    assert notesift.annotate(frame, where="unit=b")["negated"].to_dict() == {3: True}


def test_strings_do_not_import_spacy():
    script = "import sys, notesift; notesift.label('Pneumonia', 'icd9'); print('spacy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
