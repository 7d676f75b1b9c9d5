"""Servers that are slow, rate-limited, wrong or cut off, and the restriction of the destination."""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import pandas as pd
import pytest
from mock_llm import MockLLMServer, answer_by_keyword, build_completion, get_note_text

import notesift
from notesift import LLMOptions, NotesiftError
from notesift.llm.destination import validate_url

MODEL = "llm:falls.toml"
API_KEY = "test-key-4711"
FAULTS = {
    "rate limit": ((429, {}, {"retry-after": "0.01"}), "status 429"),
    "server error": ((500, {"error": "She fell"}, {}), "status 500"),
    "dropped connection": ((200, {}, {"content-length": 999}), "closed the connection"),
    "token limit": (build_completion({"FALL": (False, "")}, finish_reason="length"), "cut off"),
    "prose": (build_completion("She fell, I think."), "not valid JSON"),
    "missing label": (build_completion("{}"), "one key for each label"),
    "wrong type": (build_completion({"FALL": ("false", "")}), "JSON schema"),
    "no choices": ({"choices": []}, "not a chat completion"),
}


def write_notes(count):
    texts = [f"She fell on day {number}." for number in range(count)]
    pd.DataFrame({"note_id": range(count), "text": texts}).to_csv("notes.csv", index=False)
    return texts


def read_rows():
    return list(map(json.loads, Path("labels.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("fault", FAULTS)
def test_transient_fault_is_retried(server, fault):
    server.respond = lambda request: FAULTS[fault][0] if len(server.requests) < 3 else answer_by_keyword(request)
    assert notesift.label("She fell.", MODEL)["labels"] == {"falls_llm": ["FALL"]}
    assert len(server.requests) == 3


@pytest.mark.parametrize("fault", FAULTS)
def test_persistent_fault_fails_only_its_note(server, fault):
    (response, message), texts = FAULTS[fault], write_notes(3)
    server.respond = lambda request: response if get_note_text(request) == texts[1] else answer_by_keyword(request)
    run = notesift.label_file("notes.csv", "labels.jsonl", MODEL, llm=LLMOptions(retries=2))
    rows = read_rows()
    assert [row.get("labels") for row in rows] == [{"falls_llm": ["FALL"]}, None, {"falls_llm": ["FALL"]}]
    assert message in rows[1]["error"]
    assert "fell" not in rows[1]["error"]
    assert (run.counts["failed"], server.list_note_texts().count(texts[1])) == (1, 3)


def test_slow_reply_times_out(server):
    is_released = threading.Event()
    server.respond = lambda request: is_released.wait(30) and answer_by_keyword(request)
    with pytest.raises(NotesiftError, match=r"--llm-timeout, 0.2 s \(attempt 2 of 2\)"):
        notesift.label("She fell.", MODEL, llm=LLMOptions(timeout=0.2, retries=1))
    is_released.set()


def test_retry_waits_for_retry_after(server):
    times = []

    def respond(request):
        times.append(time.monotonic())
        return (429, {}, {"retry-after": "0.2"}) if len(times) == 1 else answer_by_keyword(request)

    server.respond = respond
    notesift.label("She fell.", MODEL)
    assert times[1] - times[0] >= 0.2


def test_requests_are_concurrent_up_to_the_limit(server):
    barrier, slots = threading.Barrier(3, timeout=30), threading.Semaphore(3)

    def respond(request):
        if not slots.acquire(blocking=False):
            return 400, {}, {}
        barrier.wait()
        slots.release()
        return answer_by_keyword(request)

    server.respond, texts = respond, write_notes(9)
    rows = notesift.label(texts, MODEL, llm=LLMOptions(concurrency=3))
    assert [row["evidence"]["falls_llm"]["FALL"][0]["text"] for row in rows] == texts


def test_server_that_rejects_logprobs_gives_binary_scores(server):
    rejection = (400, {"error": "logprobs is not supported"}, {})
    server.respond = lambda request: rejection if "logprobs" in request else answer_by_keyword(request, None)
    assert notesift.label("She fell.", MODEL)["scores"] == {"falls_llm": {"FALL": 1.0}}


def test_outage_ends_the_run_and_resumes_without_repeating_requests(server):
    texts = write_notes(40)
    server.respond = lambda request: (
        answer_by_keyword(request) if get_note_text(request) in texts[:5] else (503, {}, {})
    )
    with pytest.raises(NotesiftError, match=r"20 notes in a row.*replies are kept"):
        notesift.label_file("notes.csv", "labels.jsonl", MODEL, llm=LLMOptions(retries=0, concurrency=1))
    assert {path.stat().st_mode & 0o077 for path in Path("labels.jsonl.unfinished/replies").iterdir()} == {0}
    server.respond, server.requests = answer_by_keyword, []
    run = notesift.label_file("notes.csv", "labels.jsonl", MODEL)
    assert sorted(server.list_note_texts()) == sorted(texts[5:])
    assert (run.counts["failed"], run.found) == (0, {"falls_llm": {"FALL": 40}})


def test_killed_run_resumes_without_repeating_requests(server):
    texts = write_notes(8)
    command = [sys.executable, "-m", "notesift", "label", "notes.csv", "-o", "labels.jsonl", "--model", MODEL]
    command += ["--llm-url", server.url, "--llm-model", "from-option", "--llm-concurrency", "1"]

    def respond(request):
        if len(server.requests) == 6:
            process.kill()
        return answer_by_keyword(request)

    server.respond = respond
    with subprocess.Popen(command) as process:
        assert process.wait() == -9
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert server.list_note_texts() == [*texts[:6], *texts[5:]]
    assert "cached replies 5" in output
    assert [row["labels"] for row in read_rows()] == [{"falls_llm": ["FALL"]}] * 8
    record = json.loads(Path("labels.jsonl.run.json").read_text())["llm"]["falls_llm"]
    assert (record["model"], record["prompt"]) == ("from-option", server.requests[0]["messages"][0]["content"])
    assert (record["usage"]["prompt_tokens"], record["usage"]["completion_tokens"]) == (800, 80)
    assert not Path("labels.jsonl.unfinished").exists()


def test_cache_is_keyed_by_model_and_prompt(server):
    for model in ("first", "first", "second"):
        notesift.label("She fell.", MODEL, llm=LLMOptions(model=model, cache="cache"))
    Path("falls.toml").write_text('[labels.FALL]\ndefinition = "Any fall."')
    notesift.label("She fell.", MODEL, llm=LLMOptions(model="first", cache="cache"))
    assert [request["model"] for request in server.requests] == ["first", "second", "first"]


def test_unreachable_server_ends_the_run():
    write_notes(2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        options = LLMOptions(f"http://127.0.0.1:{reserved.getsockname()[1]}/v1", "mock")
        with pytest.raises(NotesiftError, match="Check that it is running"):
            notesift.label_file("notes.csv", "labels.jsonl", MODEL, llm=options)
    assert sorted(os.listdir()) == ["falls.toml", "notes.csv"]  # noqa: PTH208


# These tests only validate URLs: no connection is attempted.
@pytest.mark.parametrize(
    ("url", "allow_host", "message"),
    [
        ("http://llm.example/v1", None, "--llm-allow-host llm.example"),
        ("http://llm.example/v1", "other.example", "not a loopback address"),
        ("http://192.0.2.1/v1", None, "not a loopback address"),
        ("http://127.0.0.1.example/v1", None, "not a loopback address"),
        ("http://localhost.example/v1", None, "not a loopback address"),
        ("http://127.0.0.1:secret@llm.example/v1", None, "no credentials"),
        ("http://127.0.0.1/v1?key=secret", None, "no credentials"),
        ("127.0.0.1:8080", None, "http or https URL"),
        (None, None, "requires --llm-url"),
    ],
)
def test_invalid_url_is_refused(url, allow_host, message):
    with pytest.raises(NotesiftError, match=message) as error:
        validate_url(LLMOptions(url, allow_host=allow_host))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]", "LLM.example"])
def test_loopback_and_allowed_hosts_are_accepted(host):
    assert validate_url(LLMOptions(f"https://{host}:1/v1", allow_host="llm.example")).host == host.lower().strip("[]")


def test_remote_url_from_the_environment_is_refused_when_the_model_loads(monkeypatch):
    from notesift.training.loading import load_model

    monkeypatch.setenv("NOTESIFT_LLM_URL", "http://llm.example/v1")
    with pytest.raises(NotesiftError, match="not a loopback address"):
        load_model(MODEL)


def test_environment_and_redirects_cannot_change_the_destination(server, monkeypatch):
    with MockLLMServer() as other_server:
        for name in ("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY", "all_proxy", "OPENAI_BASE_URL"):
            monkeypatch.setenv(name, other_server.url.removesuffix("/v1"))
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("OPENAI_API_KEY", "ambient")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: ambient\nHost: ambient")
        assert notesift.label("She fell.", MODEL)["labels"] == {"falls_llm": ["FALL"]}
        server.respond = lambda _: (307, {}, {"location": f"{other_server.url}/chat/completions"})
        with pytest.raises(NotesiftError, match="a redirect"):
            notesift.label("She fell.", MODEL)
        assert (len(server.requests), other_server.requests) == (2, [])
    assert "ambient" not in str(server.request_headers)


def test_key_and_note_reach_no_log_file_or_traceback(server, monkeypatch, caplog):
    monkeypatch.setenv("NOTESIFT_LLM_API_KEY", API_KEY)
    for logger_name in ("openai", None):
        caplog.set_level(logging.DEBUG, logger_name)
    [text] = write_notes(1)
    notesift.label_file("notes.csv", "labels.jsonl", MODEL, no_text=True, llm=LLMOptions(cache="cache"))
    server.respond = lambda _: (401, {"error": f"{API_KEY} {text}"}, {})
    with pytest.raises(NotesiftError, match="Check NOTESIFT_LLM_API_KEY") as error:
        notesift.label(text, MODEL)
    assert server.request_headers[0]["authorization"] == f"Bearer {API_KEY}"
    logged = caplog.text + "".join(traceback.format_exception(error.value))
    assert API_KEY not in logged + "".join(path.read_text() for path in Path().rglob("*.json*"))
    assert text not in logged
    assert error.value.__context__ is None
