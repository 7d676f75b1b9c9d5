"""The encoder pools token states as its config says."""

import json
from pathlib import Path

import numpy as np
import pytest

from notesift.api.training import train
from notesift.errors import NotesiftError
from notesift.training.embedding import GRAPH, POOLING, TOKENIZER, Encoder, load_encoder_files
from notesift.training.weights import create_onnx_session

TEXT = "she wants to go home"


@pytest.fixture
def encoder_directory(tmp_path):
    files = load_encoder_files()
    (tmp_path / "source/1_Pooling").mkdir(parents=True)
    (tmp_path / "source/model.onnx").write_bytes(files[GRAPH])
    (tmp_path / "source/tokenizer.json").write_bytes(files[TOKENIZER])
    return tmp_path / "source"


def write_config(directory, config):
    (directory / "1_Pooling/config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        (None, lambda states: states.mean(axis=0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode": "cls"}, lambda states: states[0]),
        ({"pooling_mode_lasttoken": True}, lambda states: states[-1]),
        ({"pooling_mode": ["cls", "max"]}, lambda states: np.concatenate([states[0], states.max(axis=0)])),
    ],
)
def test_token_states_are_pooled_as_configured(encoder_directory, config, pool):
    if config:
        write_config(encoder_directory, config)
    files = load_encoder_files(encoder_directory)
    encoder = Encoder(files)
    ids = np.array([encoder._tokenizer.encode(TEXT).ids], np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    expected = pool(create_onnx_session(files[GRAPH]).run(None, inputs)[0][0])
    assert encoder([TEXT])[0] == pytest.approx(expected / np.linalg.norm(expected), abs=1e-6)


def test_a_model_directory_keeps_its_pooling_mode(encoder_directory, tmp_path):
    write_config(encoder_directory, {"pooling_mode_cls_token": True})
    reports = Path(__file__).with_name("reports.csv")
    result = train("icd9", reports, tmp_path / "model", method="encoder", encoder=encoder_directory)
    assert json.loads(load_encoder_files(result.directory)[POOLING]) == ["cls"]
    assert POOLING in json.loads((result.directory / "model.json").read_text())["files"]


@pytest.mark.parametrize("config", [{"pooling_mode": "attention"}, {}, []])
def test_an_unsupported_config_is_refused(encoder_directory, config):
    write_config(encoder_directory, config)
    with pytest.raises(NotesiftError, match=r"config\.json"):
        load_encoder_files(encoder_directory)
