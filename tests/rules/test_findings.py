from pathlib import Path

import pytest

from notesift.models.registry import load_rule_model

LINES = Path(__file__).with_name("findings_cases.txt").read_text().splitlines()
CASES = [line.replace("\\n", "\n").split(" | ") for line in LINES if line and not line.startswith("#")]
STATUS_SUFFIXES = {"present": "", "probable": "~", "possible": "?"}


@pytest.fixture(scope="module")
def model():
    return load_rule_model("findings")


@pytest.fixture(scope="module")
def case_predictions(model, pipeline):
    texts = [text for _, text in CASES]
    return dict(zip(texts, model.predict(pipeline.parse_texts(texts)), strict=True))


@pytest.mark.parametrize(("expected", "text"), CASES)
def test_regression_case(model, case_predictions, expected, text):
    prediction = case_predictions[text]
    actual = [
        label + STATUS_SUFFIXES[status]
        for label in model.task.labels
        if (status := prediction.details[label]) != "absent"
    ]
    assert actual == expected.split()
    assert model.task.policy.select_labels(prediction.scores) == [
        label.rstrip("~") for label in actual if not label.endswith("?")
    ]


def test_every_mentioned_finding_has_evidence(model, pipeline):
    text = "Cardiomegaly. Possible pneumonia. No pneumothorax."
    [prediction] = model.predict(pipeline.parse_texts([text]))
    assert [text[start:end] for start, end, _ in prediction.evidence["cardiomegaly"]] == ["Cardiomegaly."]
    assert prediction.details["evidence"] == {
        "pneumonia": {"start": 14, "end": 33, "rule": "pneumonia", "text": "Possible pneumonia."},
        "pneumothorax": {"start": 34, "end": 50, "rule": "pneumothorax", "text": "No pneumothorax."},
    }
    assert prediction.scores == {"cardiomegaly": 0.9, "pneumonia": 0.3}


def test_predictions_do_not_depend_on_the_batch(model, pipeline):
    texts = [text for _, text in CASES]
    assert model.predict(pipeline.parse_texts(texts)) == [
        model.predict(pipeline.parse_texts([text]))[0] for text in texts
    ]
