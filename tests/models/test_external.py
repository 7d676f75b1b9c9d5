"""A user's model: validation, privacy, worker processes and resuming."""

import json
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import notesift
from notesift import Evidence, NotesiftError, Prediction, TaskSpec

TEXT = "Zebedee is unwell."
TASK = TaskSpec("example", ["POSITIVE"], details=["count"])
MODULE_SOURCE = """
import pathlib, notesift, terms
class Model:
    name, task = "local", notesift.TaskSpec("local", ["POSITIVE"])
    def predict(self, batch):
        weight = float(pathlib.Path("weight.txt").read_text())
        return [notesift.Prediction({"POSITIVE": weight * (terms.TERM in text)}) for text in batch.texts]
"""


def create_model(predict_note):
    return SimpleNamespace(name="example", task=TASK, predict=lambda batch: list(map(predict_note, batch.texts)))


class ConstantModel:
    name, task = "constant", TASK

    def __init__(self, score):
        self.score = score

    def predict(self, batch):
        return [Prediction({"POSITIVE": self.score}) for _ in batch.texts]


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("notesift.corpora.batching.MAX_BATCH_NOTES", 5)
    pd.DataFrame({"note_id": range(60), "text": TEXT}).to_csv("notes.csv", index=False)
    return "notes.csv"


def interrupt_run(source, model):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        notesift.label_file(source, "labels.csv", model, on_progress=raise_interrupt)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SimpleNamespace(name="example"), "lacks task, predict"),
        (SimpleNamespace(name="", task=TASK, predict=list), "name must be"),
        (SimpleNamespace(name="example", task="goc", predict=list), "task must be a notesift.TaskSpec; got str"),
        (SimpleNamespace(name="example", task=TASK, predict=lambda _: []), "0 predictions for 2 texts"),
        (SimpleNamespace(name="example", task=TASK, predict=lambda _: None), "returned NoneType"),
        (ConstantModel, "got the class ConstantModel"),
        (None, "NoneType is not a notesift.Model"),
        ("no_such_module:MODEL", "No module named 'no_such_module'"),
        ("json:no_such_object", "no_such_object"),
        ("json:loads", "function is not a notesift.Model"),
    ],
)
def test_an_invalid_model_is_rejected(model, message):
    with pytest.raises(NotesiftError, match=message):
        notesift.label([TEXT, TEXT], model)


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        ({"POSITIVE": 1}, "returned dict for a note"),
        (Prediction({"OTHER": 1}), r"scores for 'OTHER', which is not in task.labels \['POSITIVE'\]"),
        (Prediction({"ZEBEDEE": 1}), "may be note text"),
        (Prediction({"POSITIVE": float("nan")}), "the score nan for POSITIVE"),
        (Prediction({"POSITIVE": -1}), "the score -1"),
        (Prediction({"POSITIVE": TEXT}), "score of type str"),
        (Prediction(evidence={"OTHER": []}), "evidence for 'OTHER'"),
        (Prediction(evidence={"POSITIVE": [Evidence(0, 19, "rule")]}), "start=0 and end=19"),
        (Prediction(evidence={"POSITIVE": [Evidence(-1, 2, "rule")]}), "start=-1"),
        (Prediction(evidence={"POSITIVE": [TEXT]}), "not a list of notesift.Evidence"),
        (Prediction(details={"other": 1}), "not in task.details"),
        (Prediction(details={"count": {TEXT}}), "not a JSON value"),
    ],
)
def test_an_invalid_prediction_is_rejected(prediction, message):
    with pytest.raises(NotesiftError, match=message) as raised:
        notesift.label([TEXT, TEXT], create_model(lambda _: prediction))
    assert "zebedee" not in str(raised.value).lower()


def test_numpy_values_become_json_values():
    evidence = {"POSITIVE": [Evidence(np.int64(0), np.int64(7), "rule")]}
    model = create_model(lambda _: Prediction({"POSITIVE": np.True_}, evidence, {"count": np.int32(2)}))
    row = json.loads(json.dumps(notesift.label(TEXT, model)))
    assert (row["scores"], row["details"]) == ({"example": {"POSITIVE": 1}}, {"example": {"count": 2}})


@pytest.mark.parametrize("error_type", [ValueError, NotesiftError, FileNotFoundError, ImportError])
@pytest.mark.parametrize("function_name", ["label", "evaluate"])
def test_exceptions_contain_no_note_text(error_type, function_name):
    def raise_error(text):
        raise error_type(text)

    notes = TEXT if function_name == "label" else pd.DataFrame({"text": [TEXT, "Well."], "POSITIVE": [1, 0]})
    with pytest.raises(NotesiftError, match=f"raised {error_type.__name__} at test_external.py") as raised:
        getattr(notesift, function_name)(notes, create_model(raise_error))
    assert "Zebedee" not in "".join(traceback.format_exception(raised.value))
    assert raised.value.__context__ is None


def test_an_object_is_tuned_and_compared(tmp_path):
    texts = [f"{'Unwell' if index % 2 else 'Well'} on day {index}." for index in range(80)]
    annotations = pd.DataFrame({"text": texts, "POSITIVE": [0, 1] * 40})
    model = create_model(lambda text: Prediction({"POSITIVE": 0.4 if "Unwell" in text else 0.1}))
    assert 0.1 < notesift.sweep(annotations, model).policy.thresholds["POSITIVE"] <= 0.4
    with pytest.raises(NotesiftError, match="entry point"):
        notesift.sweep(annotations, model, tmp_path / "tuned")
    for _ in range(2):
        notesift.compare(annotations, [model, ConstantModel(1)], tmp_path / "report", per_note=True, overwrite=True)
    rows = pd.read_csv(tmp_path / "report/per_note.csv")
    assert rows.groupby("model")["predicted"].sum().to_dict() == {"constant": 80, "example": 0}


def test_a_model_of_texts_causes_no_segmentation(monkeypatch):
    monkeypatch.delattr("notesift.nlp.pipeline.Segmentation")
    assert notesift.label(TEXT, ConstantModel(1))["labels"] == {"constant": ["POSITIVE"]}


def test_a_changed_object_is_not_served_from_the_cache():
    model = ConstantModel(0.6)
    assert notesift.label(TEXT, model)["labels"] == {"constant": ["POSITIVE"]}
    model.task = TaskSpec("example", ["POSITIVE"], thresholds={"POSITIVE": 0.7})
    assert notesift.label(TEXT, model)["labels"] == {"constant": []}


def test_an_object_of_a_local_class_runs_on_workers(source):
    class LocalModel:
        name, task = "local", TASK

        def predict(self, batch):
            return [Prediction({"POSITIVE": 1}) for _ in batch.texts]

    run = notesift.label_file(source, "labels.csv", model := LocalModel(), workers=2)
    assert (run.workers, run.found) == (2, {"local": {"POSITIVE": 60}})
    model.lock = threading.Lock()
    with pytest.raises(NotesiftError, match="cannot be pickled"):
        notesift.label_file(source, "other.csv", model, workers=2)


def test_an_object_resumes_only_with_the_same_state(source):
    interrupt_run(source, ConstantModel(0.6))
    with pytest.raises(NotesiftError, match="code or state changed"):
        notesift.label_file(source, "labels.csv", ConstantModel(0.7))
    assert notesift.label_file(source, "labels.csv", ConstantModel(0.6)).resumed_notes == 5


def test_a_version_replaces_the_state(source):
    model = ConstantModel(0.6)
    model.version, model.lock = "1", threading.Lock()
    interrupt_run(source, model)
    model.version = "2"
    with pytest.raises(NotesiftError, match="code or state changed"):
        notesift.label_file(source, "labels.csv", model)
    model.version = "1"
    assert notesift.label_file(source, "labels.csv", model).resumed_notes == 5


def test_a_local_module_resumes_only_with_the_same_sources_and_weights(tmp_path):
    def run_label(changed_files=()):
        files = {"local.py": MODULE_SOURCE, "terms.py": "TERM = 'unwell'", "weight.txt": "1"} | dict(changed_files)
        for name, content in files.items():
            (tmp_path / name).write_text(content)
        command = [Path(sys.executable).with_name("notesift"), "label", "notes.csv", "-o", "labels.csv"]
        return subprocess.run([*command, "--model=local:Model"], cwd=tmp_path, capture_output=True, text=True)

    content = "note_id,text\n" + "".join(f"{index},{TEXT}\n" for index in range(20_000))
    (tmp_path / "notes.csv").write_text(content + 'last,"unclosed\n')
    assert "are kept" in run_label().stderr
    (tmp_path / "notes.csv").write_text(content)
    assert "code or state changed" in run_label({"terms.py": "TERM = 'well'"}).stderr
    assert "output changed" in run_label({"weight.txt": "0.9"}).stderr
    assert "Resumed after" in run_label().stdout
