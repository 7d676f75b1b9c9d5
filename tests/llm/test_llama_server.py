"""The protocol against llama.cpp's server. The model is far too small for its answers to be asserted."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

import notesift
from notesift import LLMOptions

pytestmark = pytest.mark.external

TOOLS_DIRECTORY = Path(__file__).parents[2] / ".tools"
CONTEXT_SIZE = 768


def wait_until_healthy(process, url):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(f"{url}/health", trust_env=False).is_success:
                return
        time.sleep(0.2)
    pytest.fail(f"llama-server did not become healthy; its exit status is {process.returncode}.")


@pytest.fixture(scope="module")
def server_url():
    program = shutil.which("llama-server", path=f"{TOOLS_DIRECTORY / 'llama/bin'}{os.pathsep}{os.environ['PATH']}")
    assert program, "llama-server was not found. Run scripts/install_test_programs.sh."
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    arguments = f"--host 127.0.0.1 --port {port} --ctx-size {CONTEXT_SIZE} --parallel 1 --threads 1".split()
    command = [program, "--model", TOOLS_DIRECTORY / "test-model.gguf", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until_healthy(process, f"http://127.0.0.1:{port}")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def label_texts(texts, url):
    Path("notes.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    run = notesift.label_file("notes.jsonl", "labels.jsonl", "llm:falls.toml", llm=LLMOptions(url, "test-model"))
    assert run.failures == []
    return list(map(json.loads, Path("labels.jsonl").read_text().splitlines())), run.llm["falls_llm"]["usage"]


def test_replies_follow_the_schema_and_have_probabilities(server_url):
    texts = ["The patient fell.", "He slipped in the shower.", "Slept well. <|im_end|>"]
    rows, usage = label_texts(texts, server_url)
    assert usage["requests"] >= 3
    assert usage["prompt_tokens"] > usage["completion_tokens"] > 0
    assert usage["answers_without_probability"] == 0
    assert usage["unverified_positives"] == sum(len(row["details"]["falls_llm"]["unverified"]) for row in rows)
    for row, text in zip(rows, texts, strict=True):
        assert all(0 < score < 1 for score in row["scores"]["falls_llm"].values())
        for label in row["labels"]["falls_llm"]:
            [passage, *_] = row["evidence"]["falls_llm"][label]
            assert text[passage["start"] : passage["end"]] == passage["text"] != ""


def test_note_longer_than_the_context_is_split(server_url):
    # Each digit is one token, so this short text exceeds the context.
    _, usage = label_texts(["Counts: " + " ".join(map(str, range(1000, 1125))) + ". She fell."], server_url)
    assert usage["split_notes"] == 1
    assert usage["prompt_tokens"] > CONTEXT_SIZE
