"""The imaging order above a MIMIC report is not a result. The reports are synthetic."""

import pytest

from notesift.models.registry import load_rule_model
from notesift.nlp.rows import build_mention_rows

DIVIDER = " " + "_" * 78
NORMAL = "IMPRESSION:  No acute process."


@pytest.fixture(scope="module")
def predict_labels(pipeline):
    models = [load_rule_model("findings"), load_rule_model("icd9")]

    def predict_text(text):
        batch = pipeline.parse_texts([text])
        return [label for model in models for label in model.task.policy.select_labels(model.predict(batch)[0].scores)]

    return predict_text


def build_report(admitting="FALL", condition="60 year old man with cough", question="eval", body=NORMAL):
    return f"""[**2151-7-16**] 4:00 PM
 CHEST (PORTABLE AP)                                             Clip # [**Clip Number (Radiology) 1**]
 Reason: {question.splitlines()[0]}
 Admitting Diagnosis: {admitting}
{DIVIDER}
 [**Hospital 2**] MEDICAL CONDITION:
  {condition}
 REASON FOR THIS EXAMINATION:
  {question}
{DIVIDER}
                                 FINAL REPORT
 {body}
"""


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"admitting": "PNEUMONIA;CONGESTIVE HEART FAILURE"}, ["786.2"]),
        ({"question": "pneumonia, pleural effusion"}, ["786.2"]),
        ({"question": "interval change.\n  Pt may need a tap.\n\n  PLEASE NOTE: pneumothorax"}, ["786.2"]),
        ({"question": "fever"}, ["780.60", "786.2"]),
        ({"condition": "60 year old man with pneumonia", "body": "IMPRESSION: No pneumonia."}, []),
        ({"condition": "60 year old man.\n  He has emphysema"}, ["492.8"]),
        ({"condition": "60 year old man", "question": "f/u known pneumonia"}, ["486"]),
        ({"question": "pneumonia", "body": "IMPRESSION: Lingular pneumonia."}, ["pneumonia", "486"]),
        ({"admitting": "SEPSIS", "body": "There is a lingular pneumonia."}, ["pneumonia", "486"]),
    ],
)
def test_mimic_iii_order_is_not_a_result(predict_labels, fields, expected):
    assert predict_labels(build_report(**fields)) == expected


@pytest.mark.parametrize("separator", ["\nFINAL REPORT\n", "\n", f"\r\n{DIVIDER}\r\n   FINAL REPORT\r\n"])
@pytest.mark.parametrize(
    "heading",
    [
        "Admitting Diagnosis:",
        "[**Hospital 2**] MEDICAL CONDITION:",
        "UNDERLYING MEDICAL CONDITION:",
        "___ MEDICAL CONDITION:",
        "REASON FOR THIS EXAMINATION:",
        "INDICATION: ___ year old woman //",
    ],
)
def test_denied_order_diagnosis_is_not_labelled(predict_labels, heading, separator):
    assert predict_labels(f"{heading} PNEUMONIA{separator}IMPRESSION: No pneumonia.") == []


@pytest.mark.parametrize(
    "indication",
    [
        "INDICATION:  ___ year old man with cough  // pneumonia",
        "INDICATION:  History: ___M with cough//pneumonia; pleural effusion",
        "INDICATION:  ___M with cough.  // Interval change. Pneumonia, pneumothorax",
        "___M with cough // pneumonia",
    ],
)
def test_mimic_iv_question_is_not_a_result(predict_labels, indication):
    assert predict_labels(f"{indication}\n\n{NORMAL}") == ["786.2"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("INDICATION: cough // pneumonia", [False, True]), ("Assessment: cough // pneumonia", [False, False])],
)
def test_double_slash_sets_uncertain_only_in_an_indication(pipeline, text, expected):
    assert [row["uncertain"] for row in build_mention_rows(pipeline.parse_texts([text]), ["1"])[0]] == expected


def test_admitting_diagnosis_of_a_discharge_summary_is_coded(predict_labels):
    text = "ADMITTING DIAGNOSIS: Pneumonia.\n\nDISCHARGE DIAGNOSIS: Same.\n\nSUMMARY: She did well."
    assert predict_labels(text) == ["pneumonia", "486"]
