"""The service stops processing a request after its client disconnects."""

import json
import os
import socket
import time

import pytest

from notesift.corpora.batching import MAX_BATCH_NOTES

BLOCKING_MODEL = """
import time
from pathlib import Path

from notesift.models.base import Prediction
from notesift.models.task import TaskSpec

DIRECTORY = Path(__file__).parent


class BlockingModel:
    name, task = "blocking", TaskSpec("blocking", ["A"])

    def predict(self, batch):
        if batch.texts[0] in ("running", "queued"):
            with (DIRECTORY / "batches.log").open("a") as log:
                print(batch.texts[0], file=log)
            while not (DIRECTORY / "release").exists():
                time.sleep(0.01)
        return [Prediction() for _ in batch.texts]


model = BlockingModel()
"""


def send_notes(server, text, note_count):
    body = json.dumps({"notes": [{"text": text}] * note_count})
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.sendall(
        f"POST /v1/label HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    return connection


def wait_for_batches(log_file, batch_count):
    deadline = time.monotonic() + 60
    while len(log_file.read_text().split()) < batch_count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_event_loop(server):
    for _ in range(5):
        server.client.get("/health")


@pytest.mark.parametrize("worker_count", [1, 2])
def test_disconnect_stops_running_and_queued_requests(serve, tmp_path, worker_count):
    (tmp_path / "blocking_model.py").write_text(BLOCKING_MODEL)
    (log_file := tmp_path / "batches.log").touch()
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))}
    server = serve("--model", "blocking_model:model", "--workers", worker_count, environment=environment)
    connections = [send_notes(server, "running", 2 * MAX_BATCH_NOTES + 1) for _ in range(worker_count)]
    wait_for_batches(log_file, worker_count)
    connections.append(send_notes(server, "queued", 1))
    wait_for_event_loop(server)
    for connection in connections:
        connection.close()
    wait_for_event_loop(server)
    (tmp_path / "release").touch()
    rows = server.client.post("/v1/label", json={"note_id": "next", "text": "Another note."}).json()
    assert [row["note_id"] for row in rows] == ["next"]
    assert log_file.read_text().split() == ["running"] * worker_count
    assert "Traceback" not in server.read_log()
