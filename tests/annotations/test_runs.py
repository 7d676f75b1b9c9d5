"""A coder's run as reference labels."""

import pandas as pd
import pytest

import notesift
from notesift import NotesiftError
from notesift.evaluation.evaluate import ANY_LABEL


@pytest.fixture
def run(tmp_path):
    texts = ["IMPRESSION: hydronephrosis.", "History: cough. IMPRESSION: normal.", "IMPRESSION: pneumonia."] * 6
    pd.DataFrame({"text": [f"{text} Exam {index}." for index, text in enumerate(texts)]}).to_csv(
        tmp_path / "notes.csv", index_label="note_id"
    )
    return notesift.label_file(tmp_path / "notes.csv", tmp_path / "labels.jsonl", "icd9").output


class PneumoniaAndAsthmaModel:
    name = "constant"
    task = notesift.TaskSpec("constant", ("486", "493.90"))

    def predict(self, batch):
        return [notesift.Prediction({"486": float("pneumonia" in text), "493.90": 1.0}) for text in batch.texts]


def test_code_that_the_run_never_gives_is_a_false_positive(run):
    metrics = notesift.evaluate(run, PneumoniaAndAsthmaModel()).metrics.set_index("label")
    assert metrics.loc[ANY_LABEL, ["tp", "fp", "fn"]].tolist() == [6, 18, 12]


def test_run_has_the_code_system_of_its_coder(run):
    assert "786" in notesift.evaluate(run, "icd9", code_level="category").metrics.label.tolist()
    with pytest.raises(NotesiftError, match="has ICD-9-CM codes"):
        notesift.evaluate(run, "icd10")


def test_coder_trains_on_a_run(run):
    model = notesift.train("icd9", run)
    assert list(notesift.label("IMPRESSION: pneumonia.", model)["labels"].values()) == [["486"]]
