"""The coders and `findings` read the pipeline's linked mentions."""

import pytest

import notesift
from notesift.nlp.options import PipelineOptions
from notesift.nlp.stages import Codes, Concept, Entity

MODELS = ["icd9", "icd10", "findings"]
TERMS = """
[[terms]]
id = "local.pneumonia"
means = "pneumonia"
phrases = ["lung fever"]

[[terms]]
id = "local.gout"
name = "Podagra of kings"
type = "disorder"
icd9 = "274.9"
phrases = ["regal toe"]
"""


class FixedRecognizer:
    def __init__(self, concept):
        self.concept = concept

    def find_entities(self, texts):
        return [
            [Entity(text.index("zq"), text.index("zq") + 2, "x", self.concept)] if "zq" in text else []
            for text in texts
        ]


def label_text(text, **options):
    return notesift.label(text, MODELS, options=PipelineOptions(**options))["labels"]


@pytest.mark.parametrize(
    ("impression", "expected"),
    [
        ("Lung fever.", {"icd9": ["486"], "icd10": ["J18.9"], "findings": ["pneumonia"]}),
        ("Lung fever due to aspiration.", {"icd9": ["507.0"], "icd10": ["J69.0"], "findings": ["pneumonia"]}),
        ("No lung fever.", {"icd9": [], "icd10": [], "findings": []}),
        ("Regal toe.", {"icd9": ["274.9"], "icd10": ["M10.9"], "findings": []}),
    ],
)
def test_terms_of_a_rule_file_are_coded(tmp_path, impression, expected):
    (path := tmp_path / "terms.toml").write_text(TERMS)
    assert label_text(f"IMPRESSION: {impression}", rules=(path,)) == expected


def test_code_of_a_recognized_concept_is_completed_from_the_text():
    concept = Concept("local.sprain", None, "Local sprain", "disorder", None, Codes({"ICD10CM": ["S63.51"]}))
    labels = label_text("IMPRESSION: Zq, left.".lower(), ner=FixedRecognizer(concept))
    assert labels["icd10"] == ["S63.512A"]


def test_concept_that_is_not_a_condition_is_not_coded():
    concept = Concept("local.drug", None, "Local drug", "drug", "486")
    assert label_text("IMPRESSION: zq.", ner=FixedRecognizer(concept))["icd9"] == []
