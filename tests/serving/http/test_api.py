import json
import os
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from fastapi import FastAPI

import notesift
from notesift.corpora.demo import build_note_tables
from notesift.models.registry import TASKS
from notesift.nlp.pipeline import MAX_NOTE_CHARACTERS
from notesift.serving.http import limits, messages
from notesift.serving.http.server import bind_port, run_server

SECRET = "Zebulon"
TEXTS = [*build_note_tables()["notes.csv"]["TEXT"][:30], "", "😀\r\nNo fever.\r\n<b>DNR/DNI</b>\0"]
NOTES = [{"note_id": f"n{index}", "text": text} for index, text in enumerate(TEXTS)]


def run_file_command(tmp_path, command, *models):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(note) + "\n" for note in NOTES))
    command(tmp_path / "in.jsonl", tmp_path / "out.jsonl", *models)
    return [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]


def test_label_gives_the_rows_of_the_command_line(service, tmp_path):
    rows = service.client.post("/v1/label", json={"notes": NOTES}).json()
    assert rows == run_file_command(tmp_path, notesift.label_file, list(TASKS.builtins))
    assert [messages.LabelRow(**row).model_dump() for row in rows] == rows


def test_annotate_gives_the_rows_of_the_command_line(service, tmp_path):
    rows = service.client.post("/v1/annotate", json={"notes": NOTES}).json()
    assert rows == run_file_command(tmp_path, notesift.annotate_file)
    assert [messages.MentionRow(**row).model_dump() for row in rows] == rows


def test_single_note_model_selection_and_default_ids(service):
    [row] = service.client.post("/v1/label", json={"text": "She is DNR/DNI.", "models": ["goc"]}).json()
    assert (row["note_id"], row["labels"]) == ("1", {"goc": ["LIM", "CIM"]})
    notes = [{"note_id": 7, "text": "", "ward": "4B"}, {"text": ""}, {"note_id": "007", "text": ""}]
    assert [row["note_id"] for row in service.client.post("/v1/label", json={"notes": notes}).json()] == [
        "7",
        "2",
        "007",
    ]
    assert service.client.post("/v1/label", json={"notes": []}).json() == []


def test_a_request_of_several_chunks_keeps_its_order(service):
    notes = [{"text": "No fever." if index in (0, 4500) else ""} for index in range(4501)]
    assert [row["note_id"] for row in service.client.post("/v1/annotate", json={"notes": notes}).json()] == [
        "1",
        "4501",
    ]


def test_models_health_and_description(service):
    models = service.client.get("/v1/models").json()
    assert [model["name"] for model in models] == list(TASKS.builtins)
    assert set(models[0]["labels"]) - set(models[0]["thresholds"]) == {"CIM"}
    assert service.client.get("/health").json() == {"status": "ready"}
    description = service.client.get("/openapi.json")
    assert "10,000,000 bytes and 10,000 notes" in description.json()["info"]["description"]
    assert "://" not in description.text
    assert {service.client.get(path).status_code for path in ("/docs", "/redoc", "/static/app.py", "/v1/review")} == {
        404
    }


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        (b"", 400, "body"),
        (f'{{"text": "{SECRET}'.encode(), 400, "body"),
        (f'{{"text": "{SECRET} é"}}'.encode("cp1252"), 400, "body"),
        (b"[" * 100_000, 400, "body"),
        (b'{"note_id": ' + b"1" * 5000 + b"}", 400, "body"),
        ([SECRET], 422, "body"),
        ({}, 422, "notes"),
        ({"notes": SECRET}, 422, "notes"),
        ({"notes": [SECRET]}, 422, "notes[0]"),
        ({"notes": [{"text": SECRET}, {"TEXT": SECRET}]}, 422, "notes[1].text"),
        ({"notes": [{"text": None}]}, 422, "notes[0].text"),
        ({"notes": [{"text": f"{SECRET} \ud83d"}]}, 422, "notes[0].text"),
        ({"notes": [{"note_id": "\ud83d", "text": SECRET}]}, 422, "notes[0].note_id"),
        ({"note_id": 1.5, "text": SECRET}, 422, "note_id"),
        ({"note_id": True, "text": SECRET}, 422, "note_id"),
        ({"note_id": "1"}, 422, "text"),
        ({"text": SECRET, "\ud83d": 1}, 422, "body"),
        ({"text": SECRET, "model": "goc"}, 422, "model"),
        ({"text": SECRET, "models": [SECRET]}, 422, "models"),
        ({"text": SECRET, "models": []}, 422, "models"),
        ({"notes": [{"text": ""}] * (limits.MAX_NOTES + 1)}, 413, "notes"),
        ({"notes": [{"text": "a" * (MAX_NOTE_CHARACTERS + 1)}]}, 413, "notes[0].text"),
        ({"text": "a" * limits.MAX_BODY_BYTES}, 413, "body"),
    ],
    ids=lambda value: value if isinstance(value, str | int) else "",
)
def test_bad_input_names_its_field_and_is_never_quoted(service, body, status, field):
    response = service.client.post("/v1/label", content=body if isinstance(body, bytes) else json.dumps(body))
    assert (response.status_code, response.json()["error"].partition(":")[0]) == (status, field)
    assert SECRET not in response.text
    assert service.read_log() == ""


def test_the_limit_holds_without_a_declared_length(service):
    assert service.client.post("/v1/label", content=(b" " * 1_000_000 for _ in range(11))).status_code == 413


def test_a_client_that_sends_everything_before_it_reads_still_gets_the_413(service):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as raised:
        opener.open(f"{service.url}/v1/label", b" " * 3 * limits.MAX_BODY_BYTES)
    with raised.value as response:
        assert response.code == 413


def test_overload_returns_503_and_recovers(service):
    with ExitStack() as unfinished:
        for _ in range(limits.MAX_PENDING_REQUESTS):
            connection = unfinished.enter_context(socket.create_connection(("127.0.0.1", service.port)))
            connection.sendall(
                b"POST /v1/label HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n"
            )
            assert connection.recv(100).startswith(b"HTTP/1.1 100")
        response = service.client.post("/v1/label", json={"text": ""})
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert service.client.get("/health").status_code == 200
    assert any(service.client.post("/v1/label", json={"text": ""}).status_code == 200 for _ in range(100))
    assert service.read_log() == ""


def test_health_answers_while_a_long_request_is_labelled(service):
    notes = [{"text": "No cough. " * 100}] * 1000
    with ThreadPoolExecutor(1) as thread:
        labelling, answered = thread.submit(service.client.post, "/v1/label", json={"notes": notes}), 0
        while not labelling.done():
            answered += service.client.get("/health").status_code == 200
    assert len(labelling.result().json()) == 1000
    assert answered > 10


def test_workers_never_mix_responses_and_a_killed_worker_is_replaced(serve):
    server = serve("--model", "goc", "--workers", 2)

    def label_padded_note(index):
        note = {"note_id": str(index), "text": f"{' ' * index}DNR/DNI"}
        [row] = server.client.post("/v1/label", json=note).json()
        return int(row["note_id"]), row["evidence"]["goc"]["LIM"][0]["start"]

    with ThreadPoolExecutor(32) as clients:
        assert list(clients.map(label_padded_note, range(100))) == [(index, index) for index in range(100)]
    assert server.client.post("/v1/label", json={}).status_code == 422
    children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text().split()
    os.kill(
        next(int(pid) for pid in children if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()), signal.SIGKILL
    )
    statuses = [server.client.post("/v1/label", json={"text": ""}).status_code for _ in range(4)]
    assert sorted(statuses) == [200, 200, 200, 503]
    server.process.send_signal(signal.SIGINT)
    assert (server.process.wait(30), server.read_log()) == (0, "")


def test_a_port_that_is_taken_while_the_models_load_is_an_error():
    with bind_port("127.0.0.1", 0) as first, bind_port(*first.getsockname()) as second:
        first.listen()
        with pytest.raises(notesift.NotesiftError, match="Cannot listen on port"):
            run_server(FastAPI(), second, print)


def test_a_port_in_use_and_an_unknown_model_are_errors(service):
    with pytest.raises(notesift.NotesiftError, match=f"Cannot listen on port {service.port}"):
        notesift.serve(port=service.port)
    with pytest.raises(notesift.NotesiftError, match="no model"):
        notesift.serve("gok", port=0)


def test_schemathesis_finds_no_server_error(serve, tmp_path):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(note) + "\n" for note in NOTES))
    notesift.label_file(tmp_path / "in.jsonl", tmp_path / "out.jsonl", "goc")
    server = serve("--model", "goc", "--review", tmp_path / "out.jsonl", "--notes", tmp_path / "in.jsonl")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = [
        "--header",
        f"Authorization: {server.client.headers['Authorization']}",
        "--checks",
        checks,
        "--max-examples",
        "10",
        "--generation-deterministic",
        "--phases",
        "examples,coverage,fuzzing",
    ]
    run = subprocess.run(
        [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", *options],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-4000:]
    assert set(server.read_log().splitlines()) <= {"WARNING:  Invalid HTTP request received."}
