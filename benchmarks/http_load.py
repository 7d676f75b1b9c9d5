"""Benchmark the HTTP service on loopback: batch throughput against the CLI, latency, and concurrent clients.

    python benchmarks/http_load.py [--model goc] [--seconds 60] [--notes FILE]

It starts its own servers, reads their CPU time and memory from /proc (so it needs Linux), and takes about twice
--seconds. Run it while nothing else does. It exits with 1 if a target is missed.
"""

import argparse
import http.client
import json
import os
import random
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from notesift.corpora.demo import build_note_tables
from notesift.corpora.notes import open_notes

CLIENT_COUNT, BATCH_SIZE, NOTE_CHARACTERS = 32, 100, 2000
NOTESIFT = [sys.executable, "-m", "notesift"]
BARE_FASTAPI = """
import sys, fastapi, pydantic, uvicorn
class Notes(pydantic.BaseModel):
    notes: list[dict[str, str]]
app = fastapi.FastAPI()
@app.post("/v1/label")
async def label(body: Notes) -> list[dict[str, str]]:
    return [{"note_id": note["note_id"]} for note in body.notes]
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[-1]), access_log=False, log_level="warning")
"""


class Server(NamedTuple):
    pid: int
    port: int

    def open_connection(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)

    def get_cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def get_resident_megabytes(self) -> float:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


@contextmanager
def start_server(command: list[str]) -> Iterator[Server]:
    """Run `command` with a free port appended as its last argument, and kill the process on exit."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, str(port)], stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 60
            while not _is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"The server exited, or did not listen on port {port} within 60 s.")
                time.sleep(0.1)
            yield Server(process.pid, port)
        finally:
            process.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def make_notes(path: Path | None, count: int) -> list[dict[str, str]]:
    """Build 2 KB notes from the file at `path`, or else from the demo notes, which have a far higher label density."""
    if path:
        with open_notes(path) as notes:
            corpus = "\n\n".join(note.text for note in islice(notes, count))
        texts = [
            corpus[index : index + NOTE_CHARACTERS]
            for index in range(0, len(corpus) - NOTE_CHARACTERS, NOTE_CHARACTERS)
        ]
    else:
        demo, rng = list(build_note_tables()["notes.csv"]["TEXT"]), random.Random(0)
        texts = ["\n\n".join(rng.choices(demo, k=40))[:NOTE_CHARACTERS] for _ in range(count)]
    return [{"note_id": str(index), "text": text} for index, text in enumerate(islice(cycle(texts), count))]


def encode_request(notes: list[dict[str, str]]) -> bytes:
    return json.dumps({"notes": notes}).encode()


def post_notes(connection: http.client.HTTPConnection, body: bytes) -> bytes:
    connection.request("POST", "/v1/label", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    reply = response.read()
    if response.status != 200:
        raise http.client.HTTPException(f"status {response.status}")
    return reply


def run_cli(notes: list[dict[str, str]], models: list[str]) -> tuple[float, list[dict]]:
    """Return the CPU seconds of `notesift label` on one core, and its rows."""
    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, "notes.jsonl"), Path(directory, "labels.jsonl")
        source.write_text("".join(json.dumps(note) + "\n" for note in notes))
        initial_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [*NOTESIFT, "label", str(source), "-o", str(output), "--workers", "1", *models]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - initial_cpu_seconds
        return seconds, [json.loads(line) for line in output.read_bytes().splitlines()]


def measure_batch_seconds(server: Server, notes: list[dict[str, str]]) -> float:
    bodies = [encode_request(notes[index : index + BATCH_SIZE]) for index in range(0, len(notes), BATCH_SIZE)]
    connection, initial_cpu_seconds = server.open_connection(), server.get_cpu_seconds()
    for body in bodies:
        post_notes(connection, body)
    return server.get_cpu_seconds() - initial_cpu_seconds


def measure_latencies(servers: list[Server], notes: list[dict[str, str]], seconds: float) -> list[float]:
    """Return each server's median latency in milliseconds. Requests are interleaved to equalize system load."""
    connections, latencies = [server.open_connection() for server in servers], [[] for _ in servers]
    bodies, deadline = cycle([encode_request([note]) for note in notes]), time.monotonic() + seconds
    while time.monotonic() < deadline:
        round_bodies = list(islice(bodies, 50))
        for connection, samples in zip(connections, latencies, strict=True):
            for body in round_bodies:
                start = time.perf_counter()
                post_notes(connection, body)
                samples.append(time.perf_counter() - start)
    return [statistics.median(samples) * 1000 for samples in latencies]


def run_concurrent_clients(
    server: Server, notes: list[dict[str, str]], rows: list[dict], seconds: float
) -> tuple[int, int, int, str]:
    """Return the counts of requests, errors and responses that differ from `rows`, and the server's memory samples."""
    deadline = time.monotonic() + seconds

    def run_client(seed: int) -> tuple[int, int, int]:
        rng, connection, request_count, error_count, mismatch_count = (
            random.Random(seed),
            server.open_connection(),
            0,
            0,
            0,
        )
        while time.monotonic() < deadline:
            note_indices = {uuid.uuid4().hex: rng.randrange(len(notes)) for _ in range(rng.choice([1, 1, 1, 8]))}
            request_notes = [{"note_id": name, "text": notes[index]["text"]} for name, index in note_indices.items()]
            # Unique words, so that an unbounded cache would increase the resident memory.
            request_notes.append({"note_id": "new", "text": " ".join(uuid.uuid4().hex[:12] for _ in range(50))})
            request_count += 1
            try:
                reply = json.loads(post_notes(connection, encode_request(request_notes)))
            except OSError, http.client.HTTPException:
                error_count, connection = error_count + 1, server.open_connection()
            else:
                mismatch_count += reply[:-1] != [
                    rows[index] | {"note_id": name} for name, index in note_indices.items()
                ]
        return request_count, error_count, mismatch_count

    with ThreadPoolExecutor(CLIENT_COUNT) as threads:
        results, memory = threads.map(run_client, range(CLIENT_COUNT)), []
        for _ in range(4):
            time.sleep(seconds / 4)
            memory.append(f"{server.get_resident_megabytes():.0f}")
        request_count, error_count, mismatch_count = map(sum, zip(*results, strict=True))
    return request_count, error_count, mismatch_count, ", ".join(memory)


def report_result(name: str, measurement: str, target: str, is_met: bool) -> bool:
    print(f"{name}\n  {measurement}\n  target: {target}: {'met' if is_met else 'MISSED'}", flush=True)
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", action="append", help="repeat for more (default: goc)")
    parser.add_argument("--seconds", type=float, default=60, help="how long the 32 clients run (default: 60)")
    parser.add_argument("--notes", type=Path, help="a file of notes to split into 2 KB notes (default: the demo's)")
    options = parser.parse_args()
    models = [f"--model={name}" for name in options.model or ["goc"]]
    notes = make_notes(options.notes, max(int(options.seconds * 200), 1000))
    megabytes = sum(len(note["text"].encode()) for note in notes) / 1e6
    startup_seconds, _ = run_cli(notes[:1], models)
    total_seconds, rows = run_cli(notes, models)
    cli_rate = megabytes / (total_seconds - startup_seconds)
    with (
        start_server([*NOTESIFT, "serve", *models, "--port"]) as service,
        start_server([sys.executable, "-c", BARE_FASTAPI]) as baseline,
    ):
        rate = megabytes / measure_batch_seconds(service, notes)
        is_throughput_met = report_result(
            f"Batches of {BATCH_SIZE} notes, {megabytes:.0f} MB in all, per second of CPU time",
            f"{rate:.2f} MB against the command line's {cli_rate:.2f} MB without its start-up: {rate / cli_rate:.0%}",
            "at least 70%",
            rate >= 0.7 * cli_rate,
        )
        service_latency, baseline_latency = measure_latencies([service, baseline], notes, options.seconds / 6)
        is_latency_met = report_result(
            "One 2 KB note, median round trip",
            f"{service_latency:.2f} ms against bare FastAPI's {baseline_latency:.2f} ms: "
            f"{service_latency - baseline_latency:.2f} ms more",
            "at most 3 ms more",
            service_latency - baseline_latency <= 3,
        )
        request_count, error_count, mismatch_count, memory = run_concurrent_clients(
            service, notes, rows, options.seconds
        )
        is_load_met = report_result(
            f"{CLIENT_COUNT} clients for {options.seconds:g} s",
            f"{request_count:,} requests, {error_count} errors, {mismatch_count} mismatched responses; "
            f"memory by quarter: {memory} MB",
            "no error or mismatched response",
            error_count == mismatch_count == 0,
        )
    sys.exit(not (is_throughput_met and is_latency_met and is_load_met))


if __name__ == "__main__":
    main()
