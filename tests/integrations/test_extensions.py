import pickle
import subprocess
import sys

import pytest
import spacy
from spacy.tokens import DocBin, Span
from spacy.tokens.underscore import Underscore

import notesift

NOTE = "Assessment: no pneumonia. Has asthma."


@pytest.fixture(autouse=True)
def isolate_extensions(monkeypatch):
    monkeypatch.setattr(Underscore, "span_extensions", {})


def test_loading_the_entry_points_registers_no_extension():
    script = """
import sys, spacy
spacy.blank("en")
assert "notesift.integrations.components" in sys.modules
print(spacy.tokens.underscore.Underscore.get_state())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "({}, {}, {})\n"


def test_a_component_registers_only_its_own_extensions():
    spacy.blank("en").add_pipe("notesift_layout")
    assert list(Underscore.span_extensions) == ["section"]


def test_an_unpickled_component_registers_its_extensions():
    serialized = pickle.dumps(spacy.blank("en").add_pipe("notesift_layout"))
    Span.remove_extension("section")
    pickle.loads(serialized)
    assert Span.has_extension("section")


def test_foreign_extensions_keep_their_definitions_and_assigned_values():
    Span.set_extension("section", default=None)
    Span.set_extension("negated", default=False)
    Span.set_extension("name", getter=lambda span: "mine")
    definitions = dict(Underscore.span_extensions)
    nlp = notesift.load()
    doc = nlp.make_doc(NOTE)
    doc.char_span(15, 24)._.section = "mine"
    assert [(ent._.section, ent._.negated, ent._.name) for ent in nlp(doc).ents] == [
        ("mine", True, "mine"),
        ("assessment_and_plan", False, "mine"),
    ]
    assert {name: Span.get_extension(name) for name in definitions} == definitions


def test_assigned_values_are_read_back_and_survive_a_docbin():
    nlp = notesift.load()
    doc = nlp(NOTE)
    values = {"negated": True, "section": "mine", "cui": None, "cues": [{"flag": "negated"}]}
    for name, value in values.items():
        doc.ents[1]._.set(name, value)
    [restored] = DocBin().from_bytes(DocBin(docs=[doc]).to_bytes()).get_docs(nlp.vocab)
    for first, second in (doc.ents, restored.ents):
        assert {name: second._.get(name) for name in values} == values
        assert first._.section == "assessment_and_plan"
