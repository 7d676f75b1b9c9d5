"""Training methods and tasks that are defined outside the package."""

import json
import pickle
from dataclasses import replace

import pandas as pd
import pytest

import notesift
from notesift import Constraints, NotesiftError, Prediction, TaskSpec
from notesift.training.loading import load_model

TEXTS = [f"Day {day}. {text}" for day in range(8) for text in ("Smokes daily.", "Quit tobacco.", "Slept well.")]
TABLE = pd.DataFrame({"text": TEXTS, "CURRENT": [1, 0, 0] * 8, "FORMER": [0, 1, 0] * 8})
SMOKING = TaskSpec(
    "smoking",
    ["CURRENT", "FORMER"],
    titles={"CURRENT": "Current smoker"},
    derived={"EVER": ["CURRENT", "FORMER"]},
    constraints=Constraints(exclusive=("CURRENT", "FORMER")),
)


class SmokingRules:
    name, task = "smoking", SMOKING

    def predict(self, batch):
        return [
            Prediction({"CURRENT": 1.0}, {"CURRENT": [notesift.Evidence(0, len(text), "smokes")]})
            if "Smokes" in text or "Vapes" in text
            else Prediction()
            for text in batch.texts
        ]


SMOKING_WITH_RULES = replace(SMOKING, rules=SmokingRules)


class LastWord(notesift.Estimator):
    def fit(self, texts, annotations):
        words = {
            label: sorted({text.split()[-1] for text in texts[annotations.get_gold(label) == 1]})
            for label in self.task.labels
        }
        return {"words.json": json.dumps(words).encode()}

    def load(self, files):
        self.words = json.loads(files["words.json"])

    def predict(self, texts):
        return [
            Prediction({label: text.endswith(tuple(words)) for label, words in self.words.items()}) for text in texts
        ]


class ReservedFileName(LastWord):
    def fit(self, texts, annotations):
        return {"model.json": b"{}"}


class NegativeScore(LastWord):
    def predict(self, texts):
        return [Prediction({"CURRENT": -1.0}) for _ in texts]


def predict_labels(model, pipeline, texts):
    return [model.task.policy.select_labels(result.scores) for result in model.predict(pipeline.parse_texts(texts))]


@pytest.mark.parametrize("method", ["linear", LastWord, f"{__name__}:LastWord"])
def test_an_external_task_survives_saving_and_pickling(tmp_path, pipeline, method):
    result = notesift.train(SMOKING, TABLE, tmp_path / "model", method=method)
    for model in (result, pickle.loads(pickle.dumps(result)), load_model(tmp_path / "model")):
        assert predict_labels(model, pipeline, TEXTS[:3]) == [["CURRENT", "EVER"], ["FORMER", "EVER"], []]
        assert model.task.constraints.exclusive == ("CURRENT", "FORMER")
        assert model.task.get_title("CURRENT") == "Current smoker"


def test_the_rules_of_an_external_task_are_features(tmp_path, pipeline):
    notesift.train(f"{__name__}:SMOKING_WITH_RULES", TABLE, tmp_path / "model")
    models = [load_model(tmp_path / "model"), notesift.train(SMOKING_WITH_RULES, TABLE, rule_features=False)]
    with_rules, without_rules = (model.predict(pipeline.parse_texts(["Vapes."]))[0].scores for model in models)
    assert with_rules["CURRENT"] > 0.5 > without_rules.get("CURRENT", 0)


def test_a_task_object_with_rules_cannot_be_saved(tmp_path):
    with pytest.raises(NotesiftError, match=r"package\.module:object"):
        notesift.train(SMOKING_WITH_RULES, TABLE, tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (ReservedFileName, "file name 'model.json'"),
        (NegativeScore, "got -1.0 for 'CURRENT'"),
        ("json:loads", "subclass of notesift.Estimator"),
        ("liner", "Use linear, encoder"),
    ],
)
def test_an_invalid_method_is_rejected(method, message):
    with pytest.raises(NotesiftError, match=message):
        notesift.train(SMOKING, TABLE, method=method)


def test_a_directory_with_an_import_path_must_not_contain_modules(tmp_path):
    directory = notesift.train(SMOKING, TABLE, tmp_path / "model", method=LastWord).directory
    (directory / "helper.py").touch()
    with pytest.raises(NotesiftError, match="must not supply code"):
        load_model(directory)


def test_the_result_of_train_is_a_model_without_a_directory(tmp_path):
    result = notesift.train("smoking", TABLE)
    assert (result.name, result.directory) == ("smoking_linear", None)
    assert notesift.label(pd.DataFrame({"text": TEXTS[:2]}), result)["smoking_linear_CURRENT"].tolist() == [1, 0]
    with pytest.raises(NotesiftError, match="trained or tuned on every note"):
        notesift.evaluate(TABLE, result)
    notesift.sweep(TABLE.assign(text=TABLE.text + " Seen."), result, tmp_path / "tuned")
    assert load_model(tmp_path / "tuned").task.labels == ("CURRENT", "FORMER")


def test_the_result_of_train_requires_its_pipeline_options():
    result = notesift.train("smoking", TABLE, options=notesift.PipelineOptions(fuzzy=True))
    with pytest.raises(NotesiftError, match="--fuzzy"):
        load_model(result)
