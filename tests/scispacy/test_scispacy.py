import json
import subprocess
import sys

import pytest
import spacy
from scispacy.linking_utils import Entity
from spacy.training import Example

import notesift
from notesift.api.vocabulary import build_vocabulary
from notesift.nlp.options import PipelineOptions
from notesift.nlp.pipeline import Pipeline
from notesift.nlp.rows import build_mention_rows


@pytest.fixture(scope="module")
def fuzzy():
    return Pipeline(PipelineOptions(fuzzy=True))


def found(pipeline, *texts):
    rows = build_mention_rows(pipeline.parse_texts(texts), [""] * len(texts))
    return [[(row["text"], row["name"]) for row in note] for note in rows]


def test_the_abbreviation_detector_holds_within_each_note():
    pipeline = Pipeline(PipelineOptions(abbreviations="scispacy"))
    texts = [
        "She has a pleural\neffusion (PE). The PE grew.",
        "No PE.",
        "",
        "The mechanical index (MI) is low. MI rose.",
    ]
    effusion = [("pleural\neffusion", "Pleural effusion"), ("PE", "Pleural effusion"), ("PE", "Pleural effusion")]
    for _ in range(2):
        assert found(pipeline, *texts) == [effusion, [("PE", "Pulmonary embolism")], [], []]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("pancraetitis", "Pancreatitis"),
        ("hypertention", "Hypertension"),
        ("urinary tract infectons", "Urinary tract infection"),
        ("atrial fibrilation", "Atrial fibrillation"),
        ("METOPROLAL", "Metoprolol"),
        ("diarhea", "Diarrhea"),
    ],
)
def test_a_misspelling_is_linked(fuzzy, pipeline, written, name):
    assert found(fuzzy, f"Has {written}.") == [[(written, name)]]
    assert found(pipeline, f"Has {written}.") == [[]]


def test_other_words_are_not_mended(fuzzy):
    assert found(fuzzy, "Began zorvatinib; spelling, smelling, swearing, blending and boating.", "") == [[], []]
    assert found(fuzzy, "hypokalemia") == [[("hypokalemia", "Hypokalemia")]]


@pytest.mark.parametrize(("name", "linked"), [("Zorvatosis", 1), ("Zorv", 0)])
def test_the_linker_runs_over_a_knowledge_base_in_scispacys_form(tmp_path, name, linked):
    (tmp_path / "kb.jsonl").write_text(json.dumps(Entity("C9000001", name, [], ["T047"])._asdict()))
    build_vocabulary(tmp_path / "kb.jsonl", tmp_path / "kb.vocab")
    pipeline = Pipeline(PipelineOptions(vocab=tmp_path / "kb.vocab", fuzzy=True))
    assert found(pipeline, "zorvattosis") == [[("zorvattosis", name)] * linked]


def test_trained_ner_model_combines_with_the_fuzzy_linker(tmp_path):
    spacy.util.fix_random_seed(0)
    model, text = spacy.blank("en"), "Fever but no pnuemonia today."
    model.add_pipe("ner")
    examples = [Example.from_dict(model.make_doc(text), {"entities": [(13, 22, "ENTITY")]})]
    optimizer = model.initialize(lambda: examples)
    for _ in range(40):
        model.update(examples, sgd=optimizer)
    model.to_disk(tmp_path)
    fever, ent = notesift.load(ner=str(tmp_path), fuzzy=True, abbreviations="scispacy")(text).ents
    assert fever.text == "Fever"
    assert (ent.text, ent.kb_id_, ent._.negated) == ("pnuemonia", "C0032285", True)


def test_the_command(tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps({"note_id": "1", "text": "Has a pleural efusion (PE). No PE now."}))
    options = ["-o", "out.jsonl", "--fuzzy", "--abbreviations", "scispacy", "--workers", "1"]
    subprocess.run([sys.executable, "-m", "notesift", "annotate", "in.jsonl", *options], cwd=tmp_path, check=True)
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [(row["name"], row["negated"]) for row in rows] == [
        ("Pleural effusion", flag) for flag in (False, False, True)
    ]
