"""Task files: `init_task`, `train` on a task file, and the rules that a model directory copies."""

import pickle
import re
import shutil

import pandas as pd
import pytest

import notesift
from notesift import NotesiftError
from notesift.corpora.demo import build_note_tables
from notesift.rules.model import load_rules, load_task
from notesift.training.loading import load_model

TEXTS = [f"Day {day}. {text}" for day in range(8) for text in ("She fell today.", "Ate lunch.", "Slept well.")]
TABLE = pd.DataFrame({"text": TEXTS, "Had a fall": [1, 0, 0] * 8})
TASK = """
[labels.FALL]
definition = "The patient fell."
aliases = ["Had a fall"]
examples = ["Mrs Quill tumbled downstairs."]
counterexamples = ["Mrs Quill walks steadily."]

# Seen in the notes of Mrs Quill.
[[rules]]
id = "fall"
label = "FALL"
phrases = ["fell", "found down"]

[[examples]]
text = "Mrs Quill fell."
labels = ["FALL"]
"""


def predict_labels(model, pipeline, *texts):
    return [model.task.policy.select_labels(result.scores) for result in model.predict(pipeline.parse_texts(texts))]


def test_the_template_is_valid_with_and_without_its_optional_keys(tmp_path):
    path = notesift.init_task(tmp_path / "in-hospital_fall")
    task = load_task(path)
    assert (path.name, task.labels, task.rules) == ("in-hospital_fall.toml", ("IN_HOSPITAL_FALL",), None)
    path.write_text(re.sub(r"(?m)^# (?=\[\[|\w+ = )", "", path.read_text()))
    assert [result.passed for result in notesift.run_rule_examples(path)] == [True]
    assert list(load_task(path).examples) == list(load_task(path).counterexamples) == ["IN_HOSPITAL_FALL"]
    with pytest.raises(NotesiftError, match="already exists"):
        notesift.init_task(path)
    with pytest.raises(NotesiftError, match="name must be"):
        notesift.init_task(tmp_path / 'a"]')


def test_a_model_keeps_the_rules_of_its_task_file_without_the_examples(tmp_path, pipeline):
    (path := tmp_path / "falls.toml").write_text(TASK)
    result = notesift.train(path, TABLE, tmp_path / "model")
    path.unlink()
    for model in (result, pickle.loads(pickle.dumps(result)), load_model(result.directory)):
        assert predict_labels(model, pipeline, "Found down.", "Ate dinner.") == [["FALL"], []]
        assert (model.task.definitions, model.task.aliases) == ({"FALL": "The patient fell."}, {"Had a fall": "FALL"})
    assert not any(b"Quill" in file.read_bytes() for file in result.directory.rglob("*.*"))


def test_a_task_file_needs_no_rules(tmp_path, pipeline):
    table = TABLE.rename(columns={"Had a fall": "FALL"})
    directory = notesift.train(str(notesift.init_task(tmp_path / "fall")), table, tmp_path / "model").directory
    assert predict_labels(load_model(directory), pipeline, "She fell today.", "Ate lunch.") == [["FALL"], []]


def test_annotations_without_a_label_of_the_task_file_are_rejected(tmp_path):
    with pytest.raises(NotesiftError, match="none of the labels of smoking: SMOKING"):
        notesift.train(notesift.init_task(tmp_path / "smoking"), TABLE)


def test_an_exported_rule_directory_keeps_the_details_of_its_task(tmp_path, pipeline):
    notesift.export_rules("goc", tmp_path / "local")
    notesift.train(tmp_path / "local", build_note_tables()["annotations.csv"], tmp_path / "model", method="bow")
    shutil.rmtree(tmp_path / "local")
    (prediction,) = load_model(tmp_path / "model").predict(pipeline.parse_texts(["Code status: DNR/DNI."]))
    assert prediction.details["code_status"] == "dnr_dni"


def test_a_model_does_not_read_the_packaged_rules(tmp_path, pipeline, monkeypatch):
    directory = notesift.train("goc", build_note_tables()["annotations.csv"], tmp_path / "model").directory
    assert load_rules(directory / "rules").task.labels == load_model("goc").task.labels
    monkeypatch.setattr("notesift.rules.schema.PACKAGED_RULES", tmp_path / "missing")
    assert predict_labels(load_model(directory), pipeline, "DNACPR.") == [["LIM", "CIM"]]


@pytest.mark.parametrize(
    ("task", "message"),
    [("smoke.toml", "no task file"), ("models/smoke", "no task file"), ("keywords.CSV", r"a \.toml task file")],
)
def test_a_path_that_is_not_a_task_file_is_rejected(task, message):
    with pytest.raises(NotesiftError, match=message):
        notesift.train(task, TABLE)
