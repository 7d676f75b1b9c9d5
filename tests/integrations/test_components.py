import subprocess
import sys

import pytest
import spacy
from spacy.tokens import DocBin

import notesift
from notesift.nlp.patterns import FLAGS
from notesift.nlp.rows import build_mention_rows

NOTE = "Family History: asthma.\r\n\r\nAssessment: 😀 No pneumonia or fever. Possible pleural effusion."


@pytest.fixture(scope="module")
def nlp():
    return notesift.load()


def describe_entities(doc):
    return [(e.start_char, e.end_char, e._.cui, e._.section, [e._.get(f) for f in FLAGS], e._.cues) for e in doc.ents]


def test_ents_are_the_rows_of_annotate(nlp, pipeline):
    rows = build_mention_rows(pipeline.parse_texts([NOTE]), ["1"])[0]
    assert [row["text"] for row in rows] == ["asthma", "pneumonia", "fever", "pleural effusion"]
    assert describe_entities(nlp(NOTE)) == [
        (r["start"], r["end"], r["cui"], r["section"], [r[f] for f in FLAGS], r["cues"]) for r in rows
    ]


def test_doc_keeps_text_and_has_sentences(nlp):
    doc = nlp(NOTE)
    assert doc.text == NOTE
    assert [sentence.text.strip() for sentence in doc.sents][::2] == [
        "Family History: asthma.",
        "Possible pleural effusion.",
    ]


def test_given_entities_get_flags_and_other_spans_none(nlp):
    doc = nlp.make_doc("No zorbitis today")
    doc.ents = [doc.char_span(3, 11, "GIVEN")]
    doc = nlp(doc, disable=["notesift_concepts"])
    assert (doc.ents[0]._.negated, doc.ents[0]._.family, doc[2:]._.negated) == (True, False, None)


def test_components_work_with_another_tokenizer(nlp):
    user_nlp = spacy.blank("en")
    for name in nlp.pipe_names:
        user_nlp.add_pipe(name)
    assert describe_entities(user_nlp(NOTE)) == describe_entities(nlp(NOTE))


@pytest.mark.parametrize("n_process", [1, 2])
def test_pipe_matches_single_calls(nlp, n_process):
    texts = [NOTE, "", "Denies cough.", " "] * 3
    docs = nlp.pipe(texts, n_process=n_process, batch_size=5)
    assert [describe_entities(doc) for doc in docs] == [describe_entities(nlp(text)) for text in texts]


def test_flags_survive_a_docbin(nlp):
    doc = nlp(NOTE)
    [restored] = DocBin().from_bytes(DocBin(docs=[doc]).to_bytes()).get_docs(spacy.blank("en").vocab)
    assert describe_entities(restored) == describe_entities(doc)


def test_a_saved_pipeline_carries_its_rules_to_another_process(tmp_path):
    rules = tmp_path / "own.toml"
    rules.write_text('[[cues]]\nid = "own"\nphrases = ["zilch"]\nflags = ["negated"]')
    notesift.load(rules=[rules]).to_disk(tmp_path / "saved")
    rules.unlink()
    script = "import spacy; print(spacy.load('saved')('zilch fever').ents[0]._.cues[0]['rule'])"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "own\n"


def test_invalid_option_is_rejected():
    with pytest.raises(notesift.NotesiftError, match="negspacy"):
        notesift.load(negation="negex")


@pytest.mark.parametrize("n_process", [1, 2])
def test_classifier_matches_label_on_a_blank_pipeline(n_process):
    nlp = spacy.blank("en")
    nlp.add_pipe("notesift_classifier", config={"model": "goc"})
    texts = ["Family meeting held. Patient is DNR/DNI.", "", "No cough."]
    docs, rows = list(nlp.pipe(texts, n_process=n_process, batch_size=2)), notesift.label(texts, "goc")
    assert rows[0]["labels"]["goc"]
    for doc, row in zip(docs, rows, strict=True):
        assert doc.cats.keys() == docs[0].cats.keys()
        assert doc.cats.items() >= row["scores"]["goc"].items()
        assert list(doc.spans["goc"].attrs["labels"]) == row["labels"]["goc"]
        assert [(span.label_, span.text, span.id_) for span in doc.spans["goc"]] == [
            (label, passage["text"], passage["rule"])
            for label, passages in row["evidence"]["goc"].items()
            for passage in passages
        ]


def test_classifier_uses_upstream_flags():
    nlp = spacy.blank("en")
    classifier = nlp.add_pipe("notesift_classifier", config={"model": "icd9"})
    doc = notesift.load()("IMPRESSION: Pneumonia.")
    assert classifier(doc).cats["486"] > 0.5
    doc.ents[0]._.negated = True
    assert classifier(doc).cats["486"] < 0.5


def test_saved_classifier_includes_its_model(tmp_path):
    model_path = tmp_path / "devices.toml"
    model_path.write_text('[[rules]]\nid = "pump"\nlabel = "PUMP"\nphrases = ["impella"]')
    nlp = spacy.blank("en")
    nlp.add_pipe("notesift_classifier", config={"model": str(model_path)})
    nlp.to_disk(tmp_path / "first")
    model_path.unlink()
    spacy.load(tmp_path / "first").to_disk(tmp_path / "first")
    spacy.load(tmp_path / "first").to_disk(tmp_path / "second")
    doc = spacy.load(tmp_path / "second")("Impella placed.")
    assert doc.cats["PUMP"] > 0.5
    assert [span.text for span in doc.spans["devices"]] == ["Impella placed."]
