import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import notesift
from notesift.cli import app
from notesift.errors import NotesiftError

RULES = """
[[rules]]
id = "slip"
label = "falls"
phrases = ["slipped"]
score = 0.3

[[rules]]
id = "ache"
label = "pain"
phrases = ["ache"]
score = 0.6
"""
NOTE = "He slipped and has an ache."


@pytest.fixture(autouse=True)
def rule_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules.toml").write_text(RULES)


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [
        (0.3, ["falls", "pain"]),
        (0, ["falls", "pain"]),
        (0.7, []),
        ({"FALLS": 0.2}, ["falls", "pain"]),
        (["falls=0.2", 0.7], ["falls"]),
        (None, ["pain"]),
    ],
)
def test_threshold_replaces_those_of_the_model(threshold, expected):
    row = notesift.label(NOTE, "rules.toml", threshold=threshold)
    assert row["labels"]["rules"] == list(row["evidence"]["rules"]) == expected


@pytest.mark.parametrize(
    ("threshold", "message"),
    [
        ("high", "VALUE or LABEL=VALUE"),
        (-1, "at least 0"),
        (float("nan"), "at least 0"),
        (30, r"in \[0, 1\] for goc"),
        ([0.2, 0.3], "two values for all labels"),
        ("CRA=0.2", "no model has this label. Use CAR"),
        ("CIM=0.2", "Set those of CAR and LIM"),
    ],
)
def test_invalid_thresholds_are_rejected(threshold, message):
    with pytest.raises(NotesiftError, match=message):
        notesift.label(NOTE, "goc", threshold=threshold)


def test_the_run_record_has_the_thresholds(tmp_path):
    pd.DataFrame({"id": [1], "text": [NOTE]}).to_csv("notes.csv", index=False)
    arguments = "label notes.csv -o out.jsonl -m rules.toml -m goc --threshold 0.7 --threshold falls=0.2"
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "CAR: Care preferences" in result.output
    assert json.loads((tmp_path / "out.jsonl").read_text())["labels"]["rules"] == ["falls"]
    record = json.loads(next(tmp_path.glob("out*.json")).read_text())
    assert record["options"]["threshold"] == {"*": 0.7, "falls": 0.2}
    assert record["models"]["rules"]["thresholds"] == {"falls": 0.2, "pain": 0.7}


def test_code_details_follow_the_threshold():
    report = "INDICATION: Cough.\n\nIMPRESSION: Right lower lobe pneumonia."
    row = notesift.label(report, "icd9", icd10=True, threshold={"7862": 0})
    details = row["details"]["icd9"]
    assert row["labels"]["icd9"] == list(details["titles"]) == list(details["icd10"]) == ["486", "786.2"]


def test_a_model_object_is_not_modified():
    texts = [f"Day {row}. {'He fell' if row % 2 else 'Eating well'}." for row in range(20)]
    model = notesift.train("custom", pd.DataFrame({"text": texts, "falls": [0, 1] * 10}))
    assert notesift.label(texts[1], model, threshold=1)["labels"][model.name] == []
    assert notesift.label(texts[1], model)["labels"][model.name] == ["falls"]
