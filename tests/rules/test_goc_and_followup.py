"""A case is `LABELS | text`. `-` is no label, `?CAR` a label that is not checked, and `=dnr` the code status."""

import random
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from notesift import PipelineOptions
from notesift.models.registry import load_rule_model
from notesift.nlp.pipeline import Pipeline

MODELS = {name: load_rule_model(name) for name in ("goc", "followup")}
TRANSFORMS = {"original": str, "upper": str.upper, "crlf": lambda text: text.replace("\n", "\r\n")}
FILLER = "Lungs are clear. She lives with her husband, and wants to quit smoking. Discussed diet.\n\n" * 40


def read_cases(name):
    """Return a map from line number to (expected labels, text)."""
    lines = Path(__file__).with_name(f"{name}_cases.txt").read_text(encoding="utf-8").splitlines()
    return {
        line_number: line.replace("\\n", "\n").split(" | ", 1)
        for line_number, line in enumerate(lines, 1)
        if line and not line.startswith("#")
    }


CASES = {name: read_cases(name) for name in MODELS}


def predict_note(pipeline, name, text):
    return MODELS[name].predict(pipeline.parse_texts([text]))[0]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", MODELS)
def test_regression_cases(pipeline, name, transform):
    batch = pipeline.parse_texts([TRANSFORMS[transform](text) for _, text in CASES[name].values()])
    predictions, failures = MODELS[name].predict(batch), []
    for (line_number, (label_field, text)), prediction in zip(CASES[name].items(), predictions, strict=True):
        labels = label_field.split()
        expected = {label for label in labels if label[0] not in "-?"}
        ignored = {"CIM", *(label[1:] for label in labels if label[0] == "?")}
        actual = set(MODELS[name].task.policy.select_labels(prediction.scores)) - ignored
        if any(label[0] == "=" for label in labels):
            actual.add(f"={prediction.details['code_status']}")
        if actual != expected:
            failures.append(f"line {line_number}: {text!r} expected {sorted(expected)}; got {sorted(actual)}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("name", MODELS)
def test_irrelevant_text_has_no_labels_and_empty_details(pipeline, name):
    empty, irrelevant = predict_note(pipeline, name, ""), predict_note(pipeline, name, FILLER)
    assert not MODELS[name].task.policy.select_labels(irrelevant.scores)
    assert irrelevant.details == empty.details == dict.fromkeys(empty.details)


def test_scores_decrease_with_weaker_evidence(pipeline):
    texts = "She is DNR.", "She does not want CPR.", "Consider DNR.", "She is not DNR.", "DNR: no"
    scores = [predict_note(pipeline, "goc", text).scores["LIM"] for text in texts]
    assert scores == sorted(set(scores), reverse=True)
    assert scores[1] >= 0.5 > scores[2]


def test_user_terms_and_cues_apply_to_packaged_rules(tmp_path):
    path = tmp_path / "local.toml"
    path.write_text(
        'terms = [{ id = "dnr", phrases = ["category two"] }]\n'
        'cues = [{ id = "zero", phrases = ["zero"], flags = ["negated"] }]'
    )
    batch = Pipeline(PipelineOptions(rules=(path,))).parse_texts(
        ["She is category two.", "Zero DNR.", "Zero events, DNR."]
    )
    assert [prediction.details["code_status"] for prediction in MODELS["goc"].predict(batch)] == ["dnr", None, "dnr"]


@pytest.mark.parametrize(
    ("text", "is_family"),
    [
        ("Met with Father Ruiz today.", False),
        ("Met with father Luis today.", True),
        ("Met with her Father Luis.", True),
    ],
)
def test_capitalized_father_before_a_name_is_a_priest(pipeline, text, is_family):
    assert (predict_note(pipeline, "goc", text).scores["FAM"] >= 0.5) is is_family


@pytest.mark.parametrize("date_format", ["%m/%d/%Y %H:%M", "%Y-%m-%d %H%M", "%d %B %Y, %I:%M %p", "%b %d, %Y at %H:%M"])
def test_newest_dated_status_wins_in_any_row_order(pipeline, date_format):
    rng = random.Random(0)
    texts, expected = [], []
    for _ in range(50):
        minutes = rng.sample(range(rng.choice([1_000, 2_000_000])), 3)
        rows = [(datetime(2019, 12, 31) + timedelta(minutes=n), rng.choice(["DNR", "Full code"])) for n in minutes]
        texts.append("Code status history:\n" + "\n".join(f"{time:{date_format}} {status}" for time, status in rows))
        expected.append("dnr" if max(rows)[1] == "DNR" else "full_code")
    predictions = MODELS["goc"].predict(pipeline.parse_texts(texts))
    assert [prediction.details["code_status"] for prediction in predictions] == expected


def test_repeated_passage_is_scored_in_its_own_context(pipeline):
    text = "She is DNR. " * 100 + "She is not DNR. " + "She is DNR. " * 100
    [matches] = MODELS["goc"].find_matches(pipeline.parse_texts([text]))
    assert [match.rule.score >= 0.5 for match in matches] == [True] * 100 + [False] + [True] * 100


def test_only_the_effective_status_is_evidence(pipeline):
    text = f"Code: DNR.\n\nCode: full.\n\n{FILLER}She is now DNI. No DNR order."
    prediction = predict_note(pipeline, "goc", text)
    assert [text[start:end] for start, end, _ in prediction.evidence["LIM"]] == ["She is now DNI."]
    assert prediction.details == {"code_status": "dni"}
    assert prediction.evidence["COD"][0].rule.endswith(":superseded")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Follow up with Dr. Ana Ruiz in the valve clinic on May 2, 2024 at 9:15 AM.",
            ["May 2, 2024", "9:15 AM", "Dr. Ana Ruiz", "valve clinic"],
        ),
        (
            "Appointments:\nDepartment: UROLOGY\nWhen: MONDAY ___ at 1:00 PM\nWith: Dr. ___",
            ["___", "1:00 PM", "Dr. ___", "UROLOGY"],
        ),
        ("Next appointment 2151-08-04T14:30:00 with Dr. Ito.", ["2151-08-04", "14:30", "Dr. Ito", None]),
        ("RTC 3 months. Please see Dr. Oak on 6/1.", ["6/1", None, "Dr. Oak", None]),
        ("He saw Dr. Oak on 6/1 at 9:00.", [None, None, None, None]),
    ],
)
def test_appointment_details(pipeline, text, expected):
    details = predict_note(pipeline, "followup", text).details
    assert list(details) == ["date", "time", "clinician", "place"]
    assert [detail and detail["text"] for detail in details.values()] == expected
    assert all(text[detail["start"] : detail["end"]] == detail["text"] for detail in details.values() if detail)
