"""The Model protocol, against every model: built in, keywords, tuned, and each trained method."""

import shutil
from dataclasses import replace
from pathlib import Path

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notesift.annotations.reader import read_annotations
from notesift.corpora.demo import build_note_tables
from notesift.models.registry import TASKS
from notesift.nlp.options import PipelineOptions
from notesift.training.estimator import TrainingConfig, list_methods
from notesift.training.fitting import train_model
from notesift.training.loading import load_model
from notesift.training.model_directory import write_model_directory
from notesift.training.persistence import build_directory_content, save_tuned_model

TRAINED_MODELS = [
    f"{task} {method}" for task in ("goc", "icd9") for method in list_methods(TASKS.load_object(task))
] + ["custom linear"]
NOTES = [
    "Family meeting held with her son. She would not want to be kept alive on machines. Code status: DNR/DNI.",
    "",
    "CLINICAL HISTORY: Cough and fever.\n\nIMPRESSION: Right lower lobe pneumonia. Small pleural effusion.",
    "🙂 Café notes from [**Hospital 12**]:\r\nFull code.\r\nPalliative care consult placed; home with hospice.",
    " \n\t",
    "Follow up with Dr. ___ on 3/4/2031 at 10:30 am. No pneumothorax. Left hydronephrosis.",
    "wife updated by phone and cough " * 80,
    ".",
]
TEXT_FRAGMENTS = [*" ".join(NOTES[:6]).split(), "\n", "\n\n", "\r\n", "İ", "\u0301", "\x00", "[**", ":"]


@pytest.fixture(scope="module", params=[*TASKS.builtins, "keywords", *TRAINED_MODELS])
def spec_and_model(request, tmp_path_factory):
    """The value for --model, and the model before it was saved."""
    directory = tmp_path_factory.mktemp("model")
    if request.param in TASKS.builtins:
        return request.param, load_model(request.param)
    if request.param == "keywords":
        (directory / "terms.csv").write_text("label,phrase\nlung,pneumonia\nend of life,hospice\n")
        return directory / "terms.csv", load_model(directory / "terms.csv")
    task, method = request.param.split()
    source = (
        Path(__file__).parent / "training/reports.csv" if task == "icd9" else build_note_tables()["annotations.csv"]
    )
    annotations = read_annotations(source)
    result = train_model(TrainingConfig(task, method), annotations)
    write_model_directory(directory, *build_directory_content(result, annotations.texts, {}, PipelineOptions()))
    return directory, result.build_model("unsaved")


@pytest.fixture(scope="module")
def model(spec_and_model):
    return load_model(spec_and_model[0])


def test_predictions_have_only_declared_labels(model, pipeline):
    predictions = model.predict(pipeline.parse_texts(NOTES))
    assert len(predictions) == len(NOTES)
    assert any(model.task.policy.select_labels(prediction.scores) for prediction in predictions)
    for prediction in predictions:
        assert prediction.evidence.keys() <= prediction.scores.keys()
        # A coder can give any billable code.
        for label in prediction.scores.keys() - model.task.policy.thresholds.keys():
            assert model.task.code_system.is_billable(label)
        assert all(0 < score < float("inf") for score in prediction.scores.values())


def test_every_positive_label_has_evidence(model, pipeline, request):
    is_document_level = "bow-exact" in request.node.name
    for prediction in model.predict(pipeline.parse_texts(NOTES)):
        for label in set(model.task.policy.select_labels(prediction.scores)) - model.task.policy.derived.keys():
            assert bool(prediction.evidence.get(label)) != is_document_level


def test_details_are_json_with_the_same_keys_for_every_note(model, pipeline):
    details = [prediction.details for prediction in model.predict(pipeline.parse_texts(NOTES))]
    assert len({tuple(keys) for keys in orjson.loads(orjson.dumps(details))}) == 1


@settings(max_examples=12)
@given(texts=st.lists(st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=25).map(" ".join), min_size=1, max_size=3))
def test_offsets_are_valid_and_no_note_depends_on_its_batch(model, pipeline, texts):
    texts = [*texts, NOTES[3], NOTES[2]]
    batch_predictions = model.predict(pipeline.parse_texts(texts))
    assert batch_predictions == [model.predict(pipeline.parse_texts([text]))[0] for text in texts]
    for text, prediction in zip(texts, batch_predictions, strict=True):
        for start, end, rule in (span for spans in prediction.evidence.values() for span in spans):
            assert 0 <= start < end <= len(text)
            assert text[start:end].strip()
            assert rule


@pytest.mark.parametrize("texts", [[], [""], [" \n", ""]])
def test_no_text_gets_no_label(model, pipeline, texts):
    assert [prediction.scores for prediction in model.predict(pipeline.parse_texts(texts))] == [{}] * len(texts)


def test_saving_tuning_and_moving_change_nothing(spec_and_model, model, pipeline, tmp_path):
    spec, unsaved = spec_and_model
    (tmp_path / "original").mkdir()
    save_tuned_model(spec, model.task.policy.thresholds, NOTES, tmp_path / "original", {})
    moved = load_model(shutil.move(tmp_path / "original", tmp_path / "moved"))
    batch = pipeline.parse_texts(NOTES)
    assert moved.name == "moved"
    assert moved.task.policy == model.task.policy == unsaved.task.policy
    assert moved.predict(batch) == model.predict(batch) == unsaved.predict(batch)


@pytest.mark.parametrize("factor", [0.01, 1, 1.9])
def test_cim_is_car_or_lim_at_any_thresholds(model, pipeline, factor, request):
    assert ("CIM" in model.task.policy.labels) == ("[goc" in request.node.name)
    policy = replace(
        model.task.policy, thresholds={label: value * factor for label, value in model.task.policy.thresholds.items()}
    )
    for prediction in model.predict(pipeline.parse_texts(NOTES)):
        positive = policy.select_labels(prediction.scores)
        assert ("CIM" in positive) == ("CIM" in policy.labels and ("CAR" in positive or "LIM" in positive))
