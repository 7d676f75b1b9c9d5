"""A package outside notesift adds a task, a training method and a model; each runs in label, compare and HTTP."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pandas as pd
import pytest

import notesift

PLUGIN_DIRECTORY = Path(__file__).parent / "plugin"
COMMAND = [sys.executable, "-m", "notesift"]
MODEL_OPTIONS = ["--model=smoking", "--model=tobacco", "--model=trained"]
TEXTS = ["He smokes daily", "He quit daily", "He walks daily"]
EXPECTED_LABELS = [
    {"smoking": ["CURRENT", "EVER"], "tobacco": ["CURRENT", "EVER"], "trained": ["CURRENT", "EVER"]},
    {"smoking": ["FORMER", "EVER"], "tobacco": [], "trained": ["FORMER", "EVER"]},
    {"smoking": [], "tobacco": [], "trained": []},
]


def run_command(*arguments):
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


def build_annotations(indices):
    rows = [(index, f"{TEXTS[index % 3]} {index}", int(index % 3 == 0), int(index % 3 == 1)) for index in indices]
    return pd.DataFrame(rows, columns=["note_id", "text", "CURRENT", "FORMER"])


@pytest.fixture(scope="module", autouse=True)
def install_plugin(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(tmp_path_factory.mktemp("plugin"))
        monkeypatch.syspath_prepend(PLUGIN_DIRECTORY)
        monkeypatch.setenv("PYTHONPATH", str(PLUGIN_DIRECTORY), prepend=os.pathsep)
        monkeypatch.delenv("NOTESIFT_TOKEN", raising=False)
        build_annotations(range(60)).to_csv("train.csv", index=False)
        build_annotations(range(60, 120)).to_csv("test.csv", index=False)
        run_command("train", "smoking", "train.csv", "--method=exclusive-words", "-o", "trained")
        yield


def test_label():
    run_command("label", "test.csv", "-o", "labels.jsonl", *MODEL_OPTIONS)
    rows = [json.loads(line) for line in Path("labels.jsonl").read_text().splitlines()]
    assert [row["labels"] for row in rows] == EXPECTED_LABELS * 20
    assert Path("trained/words.json").exists()


def test_compare():
    models = ["smoking", "tobacco", "trained"]
    notesift.compare("test.csv", models, "comparison", methods="exclusive-words", folds=3, per_note=True)
    rows = pd.read_csv("comparison/per_note.csv").query("label in ('CURRENT', 'FORMER')")
    error_counts = (rows["predicted"] != rows["gold"]).groupby(rows["model"]).sum().to_dict()
    assert error_counts == {"smoking": 0, "tobacco": 20, "trained": 0, "exclusive-words": 0}


@pytest.mark.parametrize("worker_count", [1, 2])
def test_http(worker_count):
    command = [*COMMAND, "serve", "--port=0", f"--workers={worker_count}", *MODEL_OPTIONS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(filter(None, map(re.compile(r"Ready at (\S+:\d+)").match, server.stdout)))[1]
            body = {"notes": [{"text": text} for text in TEXTS]}
            response = httpx.post(f"{url}/v1/label", json=body, trust_env=False, timeout=60)
        finally:
            server.kill()
    assert [row["labels"] for row in response.json()] == EXPECTED_LABELS


def test_sweep_stores_an_entry_point():
    notesift.sweep("train.csv", "tobacco", "tuned")
    assert notesift.label(TEXTS[0], "tuned")["labels"] == {"tuned": ["CURRENT", "EVER"]}


def test_a_model_directory_cannot_refer_to_an_import_path():
    notesift.sweep("train.csv", "tobacco", "edited")
    manifest_path = Path("edited/model.json")
    manifest_path.write_text(manifest_path.read_text().replace('"tobacco"', '"ward_plugin:TOBACCO_MODEL"'))
    with pytest.raises(notesift.NotesiftError, match="not installed"):
        notesift.label(TEXTS[0], "edited")
