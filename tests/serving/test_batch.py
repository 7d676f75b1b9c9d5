"""Checkpoints and workers, with real processes and signals."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from notesift import NotesiftError
from notesift.api.labelling import annotate_file, label_file
from notesift.corpora.demo.notes import build_note_tables
from notesift.models.registry import TASKS

SENTENCES = ["She is DNR/DNI.", "No fever or cough.", "Family meeting held today.", "Hospice was consulted."]
LINES = [f"{n},{SENTENCES[n % 4]} {f'Seen on ward {n}. ' * 150}\n".encode() for n in range(2400)]
CONTENT = b"note_id,text\n" + b"".join(LINES)
SHORT = b"note_id,text\n" + b"".join(line[: line.index(b". Seen on", 40) + 1] + b"\n" for line in LINES[:600])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    (path := tmp_path_factory.mktemp("batch") / "notes.csv").write_bytes(CONTENT)
    return path


@pytest.fixture(scope="module")
def expected_bytes(source):
    label_file(source, source.with_name("expected.jsonl"), "goc")
    return source.with_name("expected.jsonl").read_bytes()


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a small file span enough chunks for two workers."""
    monkeypatch.setattr("notesift.corpora.batching.MAX_BATCH_CHARACTERS", 2_000)


def build_command(source, output, workers=1):
    return [sys.executable, "-m", "notesift", "label", source, "-o", output, "-m", "goc", "--workers", str(workers)]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def list_worker_pids(process):
    children = psutil.Process(process.pid).children()
    return [child.pid for child in children if "spawn_main" in " ".join(child.cmdline())]


class Interruption(BaseException):
    pass


def interrupt_run(function, source, output, *arguments, **keyword_arguments):
    def raise_interruption(note_count, fraction):
        if note_count > 300:
            raise Interruption

    with pytest.raises(Interruption):
        function(source, output, *arguments, on_progress=raise_interruption, **keyword_arguments)
    assert not output.exists()


@pytest.mark.parametrize("failure_kind", ["kill", "ctrl-c", "worker exit"])
def test_the_same_command_resumes(tmp_path, expected_bytes, failure_kind):
    # A background job ignores SIGINT, and the child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    output = tmp_path / "out.jsonl"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    # Standard input is held open, so the run cannot end before the failure.
    with subprocess.Popen(build_command("-", output, 2), **pipes, start_new_session=True) as run:
        run.stdin.write(CONTENT[: len(CONTENT) * 3 // 4])
        run.stdin.flush()
        wait_until((tmp_path / "out.jsonl.unfinished/state.json").exists)
        with pytest.raises(NotesiftError, match="Another run"):
            (other_source := tmp_path / "other.csv").write_text("text\na\n")
            label_file(other_source, output, "goc", restart=True)
        if failure_kind == "kill":
            run.kill()
        elif failure_kind == "ctrl-c":
            os.killpg(run.pid, signal.SIGINT)
        else:
            os.kill(list_worker_pids(run)[0], signal.SIGKILL)
        # This returns only when the workers, which share the pipe, are gone too.
        _, errors = run.communicate(CONTENT[len(CONTENT) * 3 // 4 :], timeout=60)
    assert run.returncode == {"kill": -9, "ctrl-c": 130, "worker exit": 1}[failure_kind]
    assert len(errors.splitlines()) == (failure_kind != "kill")
    assert not output.exists()

    resumed = subprocess.run(build_command("-", output), input=CONTENT, capture_output=True, check=True)
    assert b"Resumed after" in resumed.stdout
    assert output.read_bytes() == expected_bytes
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other.csv", "out.jsonl", "out.jsonl.run.json"]
    assert json.loads(Path(f"{output}.run.json").read_text())["found"]["goc"]["LIM"] == len(LINES) // 4


def test_a_run_resumes_after_its_writes_fail(source, tmp_path, expected_bytes):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(expected_bytes) // 2,) * 2)

    output = tmp_path / "out.jsonl"
    result = subprocess.run(build_command(source, output), preexec_fn=limit_file_size, capture_output=True, text=True)
    assert result.stderr == "Error: File too large. The checkpoint is kept: run the same command to resume.\n"
    assert label_file(source, output, "goc").resumed_notes > 0
    assert output.read_bytes() == expected_bytes


@pytest.mark.parametrize(("name", "omop"), [("out.parquet", False), ("out.csv.gz", False), ("out.csv", True)])
def test_other_formats_are_identical_after_resuming_on_more_workers(tmp_path, small_chunks, name, omop):
    (source := tmp_path / "notes.csv").write_bytes(SHORT)
    annotate_file(source, tmp_path / f"whole-{name}", omop=omop)
    interrupt_run(annotate_file, source, tmp_path / name, omop=omop)
    run = annotate_file(source, tmp_path / name, omop=omop, workers=2)
    assert (run.workers, run.resumed_notes > 0) == (2, True)
    assert (tmp_path / name).read_bytes() == (tmp_path / f"whole-{name}").read_bytes()


def test_every_built_in_model_gives_the_same_bytes_on_two_workers(tmp_path, small_chunks):
    pd.concat([build_note_tables()["notes.csv"]] * 2).to_csv(tmp_path / "n.csv")
    runs = [label_file(tmp_path / "n.csv", tmp_path / f"{n}.jsonl", list(TASKS.builtins), workers=n) for n in (1, 2)]
    assert runs[1].workers == 2
    assert runs[0].output.read_bytes() == runs[1].output.read_bytes()


def test_a_changed_run_does_not_resume(tmp_path, small_chunks):
    source, output, rules = tmp_path / "notes.csv", tmp_path / "out.csv", tmp_path / "custom.toml"
    source.write_bytes(SHORT)
    rules.write_text('[[rules]]\nid = "f"\nlabel = "FEVER"\nphrases = ["fever"]\n')
    interrupt_run(label_file, source, output, rules)
    with pytest.raises(NotesiftError, match="options changed"):
        label_file(source, output, rules, no_text=True)
    with pytest.raises(NotesiftError, match="models, rules or vocabulary changed"):
        label_file(source, output, "goc")

    source.write_bytes(SHORT.replace(b"ward 1.", b"ward 2."))
    with pytest.raises(NotesiftError, match="input changed"):
        label_file(source, output, rules, overwrite=True)

    rules.write_text(rules.read_text().replace('"fever"', '"cough"'))
    with pytest.raises(NotesiftError, match="models, rules or vocabulary changed"):
        label_file(source, output, rules)
    assert label_file(source, output, rules, restart=True).resumed_notes == 0


@pytest.mark.parametrize("worker_count", [1, 2])
def test_a_corrected_file_resumes_after_a_malformed_last_row(tmp_path, monkeypatch, expected_bytes, worker_count):
    monkeypatch.setattr("notesift.corpora.batching.MAX_BATCH_NOTES", 50)
    source, output = tmp_path / "notes.csv", tmp_path / "out.jsonl"
    source.write_bytes(CONTENT.replace(b"\n2399,", b'\n2399,"'))
    for _ in range(2):
        with pytest.raises(NotesiftError, match=r"line 2401: a quote opens.*first 2,350 notes are kept"):
            label_file(source, output, "goc", workers=worker_count)
    assert not output.exists()

    for changed in (CONTENT.replace(b"ward 7.", b"ward 8."), CONTENT.replace(LINES[7], b""), SHORT):
        source.write_bytes(changed)
        with pytest.raises(NotesiftError, match="input changed"):
            label_file(source, output, "goc")

    source.write_bytes(CONTENT)
    assert label_file(source, output, "goc").resumed_notes == 2350
    assert output.read_bytes() == expected_bytes


def test_a_run_resumes_with_the_encoding_that_a_late_row_needs(tmp_path, small_chunks):
    source, output = tmp_path / "notes.csv", tmp_path / "out.csv"
    source.write_bytes(SHORT + "600,Café.\n".encode("cp1252"))
    with pytest.raises(NotesiftError, match=r"line 602: the text is not utf-8.*are kept"):
        label_file(source, output, "goc")
    run = label_file(source, output, "goc", encoding="cp1252")
    assert (run.counts["selected"], run.resumed_notes > 0) == (601, True)


def test_a_failed_note_sets_the_exit_status(tmp_path):
    notes = '{"note_id": "a", "text": "She is DNR."}\n{"note_id": "b"}\n'
    result = subprocess.run(build_command("-", tmp_path / "out.csv"), input=notes, capture_output=True, text=True)
    assert result.returncode == 3
    assert "Labelled 1 note in" in result.stdout
    assert "note 'b': The object on line 2 has no text key." in result.stderr
