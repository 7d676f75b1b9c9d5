"""A task's constraints hold at any threshold."""

import json
import random
from dataclasses import replace

import pandas as pd
import pytest

from notesift.api.evaluation import evaluate, sweep
from notesift.api.training import train
from notesift.corpora.demo import build_note_tables
from notesift.errors import NotesiftError
from notesift.evaluation.score_tables import ScoreTable, pool_scores
from notesift.training.loading import load_model
from notesift.training.persistence import save_tuned_model

STATUS_CHANGES = {
    "Changed from full code to DNR/DNI": "LIM",
    "Patient is full code. After the meeting she is now DNR/DNI.": "LIM",
    "Patient is DNR/DNI. After the meeting she is now full code.": "COD",
}


def predict_labels(model, pipeline, text):
    [prediction] = model.predict(pipeline.parse_texts([text]))
    return set(model.task.policy.select_labels(prediction.scores))


def assert_final_status(model, pipeline):
    for text, expected in STATUS_CHANGES.items():
        assert predict_labels(model, pipeline, text) & {"COD", "LIM"} == {expected}


def test_the_documented_sweep_gives_one_code_status(tmp_path, pipeline):
    sweep(build_note_tables()["annotations.csv"], "goc", tmp_path / "tuned", min_precision=0.9)
    assert_final_status(load_model(tmp_path / "tuned"), pipeline)


def test_a_superseded_status_stays_off_when_the_final_status_misses_its_threshold(tmp_path, pipeline):
    save_tuned_model("goc", {"COD": 0.01, "LIM": 1}, [], tmp_path, {})
    assert predict_labels(load_model(tmp_path), pipeline, "Changed from full code to DNR/DNI") == set()


@pytest.mark.parametrize("method", ["linear", "bow"])
def test_a_trained_version_1_model_gives_the_final_status(tmp_path, pipeline, method):
    manifest_path = (
        train("goc", build_note_tables()["annotations.csv"], tmp_path / "model", method=method).directory / "model.json"
    )
    manifest = json.loads(manifest_path.read_text())
    manifest["thresholds"] |= {"COD": 0.001, "LIM": 0.001}
    manifest_path.write_text(json.dumps(manifest | {"format": 1}))
    assert_final_status(load_model(manifest_path.parent), pipeline)


@pytest.mark.parametrize("comparable_scores", [True, False])
def test_constraints_hold_for_random_scores_and_thresholds(comparable_scores):
    generator = random.Random(0)

    def select_random_labels(policy):
        thresholds, scores = ({label: generator.randrange(5) / 4 for label in policy.thresholds} for _ in range(2))
        constraints = replace(policy.constraints, comparable_scores=comparable_scores)
        return set(replace(policy, thresholds=thresholds, constraints=constraints).select_labels(scores))

    goc, followup = load_model("goc").task.policy, load_model("followup").task.policy
    for _ in range(500):
        labels = select_random_labels(goc)
        assert not {"COD", "LIM"} <= labels
        assert ("CIM" in labels) == bool(labels & {"CAR", "LIM"})
        assert select_random_labels(followup) != {"complete"}


def test_an_admission_can_have_both_statuses():
    table = ScoreTable.from_scores("goc", load_model("goc").task.policy, [{"COD": 0.9}, {"COD": 0.2, "LIM": 0.95}])
    pooled = pool_scores(table, [[0, 1], [1]])
    assert pooled.scores == [{"COD": 0.9, "LIM": 0.95}, {"LIM": 0.95}]
    assert pooled.policy.select_labels(pooled.scores[0]) == ["COD", "LIM", "CIM"]


@pytest.mark.parametrize("values", [[1, 2], ["documented", "undocumented"]])
def test_an_unreadable_column_of_a_model_label_is_refused(tmp_path, values):
    table = pd.DataFrame({"text": ["Full code.", "DNR."], "COD": values, "LIM": [0, 1]})
    with pytest.raises(NotesiftError, match="values of COD are not 1 and 0"):
        evaluate(table, "goc")
    with pytest.raises(NotesiftError, match="values of COD are not 1 and 0"):
        train("goc", table, tmp_path / "model")
