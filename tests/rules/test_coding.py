import random
from itertools import permutations
from pathlib import Path

import pytest

from notesift.models.registry import load_rule_model
from notesift.rules.coding.details import Icd10Mapper
from notesift.terminology import icd10


def read_cases(name):
    lines = Path(__file__).with_name(f"{name}_cases.txt").read_text().splitlines()
    return [line.split(" | ") for line in lines if line and not line.startswith("#")]


CASES = {name: read_cases(name) for name in ("icd9", "icd10")}


@pytest.fixture(scope="module")
def coders():
    return {name: load_rule_model(name) for name in CASES}


@pytest.fixture(scope="module")
def coder(coders):
    return coders["icd9"]


@pytest.fixture(scope="module")
def case_codes(coders, pipeline):
    return {
        (name, case_text): list(prediction.details["titles"])
        for name, cases in CASES.items()
        for (_, case_text), prediction in zip(
            cases, coders[name].predict(pipeline.parse_texts([build_report(text) for _, text in cases])), strict=True
        )
    }


def build_report(case_text):
    indication, _, impression = case_text.partition(" >> ")
    return f"INDICATION: {indication}\n\nIMPRESSION: {impression}" if impression else case_text.replace("\\n", "\n")


def predict_report(coder, pipeline, case_text):
    return coder.predict(pipeline.parse_texts([build_report(case_text)]))[0]


@pytest.mark.parametrize(("name", "codes", "case_text"), [(name, *case) for name in CASES for case in CASES[name]])
def test_regression_case(case_codes, name, codes, case_text):
    assert case_codes[name, case_text] == sorted(codes.split())


@pytest.mark.parametrize("name", CASES)
def test_codes_do_not_depend_on_batch_or_case(coders, pipeline, name):
    coder, texts = coders[name], [build_report(case_text) for _, case_text in CASES[name][::4]]
    individual = [coder.predict(pipeline.parse_texts([text]))[0] for text in texts]
    assert coder.predict(pipeline.parse_texts(texts)) == individual
    assert [p.details for p in coder.predict(pipeline.parse_texts([t.upper() for t in texts]))] == [
        p.details for p in individual
    ]


def test_weaker_candidates_are_scored_below_the_threshold(coder, pipeline):
    case_text = "Cough, rule out tuberculosis. >> Pneumonia. Probable bronchiectasis. Possible effusion in the pleura."
    scores = predict_report(coder, pipeline, case_text + " No pneumothorax.").scores
    assert scores == {"486": 0.95, "494.0": 0.4, "786.2": 0.3, "511.9": 0.2, "011.90": 0.1}


def test_evidence_is_the_sentence_and_the_rule(coder, pipeline):
    text = "Normal heart. Lingular pneumonia. No effusion."
    [(start, end, rule)] = predict_report(coder, pipeline, text).evidence["486"]
    assert (text[start:end], rule) == ("Lingular pneumonia.", "pneumonia")


def test_details_give_titles_and_on_request_icd10(coder, pipeline):
    assert predict_report(coder, pipeline, "Cough.").details == {"titles": {"786.2": "Cough"}}
    details = predict_report(Icd10Mapper(coder), pipeline, "Cough. Gout.").details["icd10"]
    assert details["786.2"] == [{"code": "R05.9", "approximate": True, "scenario": 0, "choice": 0}]
    assert details["274.9"][0]["approximate"]
    assert predict_report(Icd10Mapper(coder), pipeline, "").details == {"titles": {}, "icd10": {}}


def test_evidence_is_limited_in_a_long_sentence(coder, pipeline):
    prediction = predict_report(coder, pipeline, "knee pain, rib fracture and " * 2000)
    assert coder.task.policy.select_labels(prediction.scores) == ["719.46", "807.00"]
    assert len(prediction.evidence["807.00"]) == 3


def test_no_two_codes_exclude_each_other(coders, pipeline):
    impressions = [case_text.partition(" >> ")[2] for _, case_text in CASES["icd10"]]
    generator = random.Random(0)
    texts = ["IMPRESSION: " + " ".join(generator.sample(impressions, 12)) for _ in range(150)]
    for prediction in coders["icd10"].predict(pipeline.parse_texts(texts)):
        for (code, title), (other, other_title) in permutations(prediction.details["titles"].items(), 2):
            assert not icd10.has_excludes1(code, other)
            assert title.replace("without", "with") != other_title
