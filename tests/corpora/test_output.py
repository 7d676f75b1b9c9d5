import json
import os
import signal
import stat
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notesift import NotesiftError
from notesift.corpora.cells import escape_spreadsheet_formula, restore_escaped_formula
from notesift.corpora.output import check_output, write_directory_atomically, write_file_atomically
from notesift.corpora.tables import read_table, write_table


def test_outputs_require_overwrite_and_inputs_are_never_replaced(tmp_path):
    (path := tmp_path / "a.csv").write_text("x")
    (link := tmp_path / "b.csv").hardlink_to(path)
    with pytest.raises(NotesiftError, match="--overwrite"):
        check_output(path)
    with pytest.raises(NotesiftError, match="is an input"):
        check_output(link, overwrite=True, inputs=[None, "goc", path])


def test_a_failed_write_changes_no_file(tmp_path):
    (path := tmp_path / "a.csv").write_text("old")
    for output_context in (write_file_atomically(path), write_directory_atomically(tmp_path / "new")):
        with pytest.raises(KeyError), output_context as staged_path:
            (staged_path / "part" if staged_path.is_dir() else staged_path).write_text("half")
            raise KeyError
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.csv", "old")]


def test_overwriting_a_directory_keeps_other_files_and_inputs(tmp_path):
    for name in ("report.html", "mine.csv"):
        (tmp_path / name).write_text("old")
    with write_directory_atomically(tmp_path, overwrite=True) as staged_path:
        (staged_path / "report.html").write_text("new")
    output_context = write_directory_atomically(tmp_path, overwrite=True, inputs=[tmp_path / "mine.csv"])
    with pytest.raises(NotesiftError, match="is an input"), output_context as staged_path:
        (staged_path / "mine.csv").write_text("new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"report.html": "new", "mine.csv": "old"}


def test_tables_hold_no_formula_and_no_nan(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", " @x", "-2.5", "- item", "a\r=b"], "value": [-1.5, None, 0, 0, 0]})
    write_table(table, tmp_path / "t.csv")
    assert read_table(tmp_path / "t.csv").to_dict("list") == {
        "'=name": ["'=1+1", "' @x", "-2.5", "'- item", "a\r=b"],
        "value": ["-1.5", "", "0.0", "0.0", "0.0"],
    }
    write_table(table, tmp_path / "t.json")
    assert json.loads((tmp_path / "t.json").read_text())[1] == {"=name": " @x", "value": None}


@given(st.text(st.sampled_from("'=+-@\t\r 1a"), max_size=5))
def test_formula_escaping_round_trips(text):
    assert restore_escaped_formula(escape_spreadsheet_formula(text)) == text
    assert not escape_spreadsheet_formula(text).startswith(("=", "@", "\t", "\r"))


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.mark.usefixtures("default_umask")
@pytest.mark.parametrize(
    ("private", "previous_mode", "expected_mode"),
    [
        (True, None, 0o600),
        (True, 0o644, 0o600),
        (True, 0o400, 0o400),
        (False, None, 0o644),
        (False, 0o600, 0o600),
        (False, 0o640, 0o640),
    ],
)
def test_outputs_are_owner_only_and_overwriting_never_widens_a_mode(tmp_path, private, previous_mode, expected_mode):
    paths = [tmp_path / "file.csv", tmp_path / "out/nested/file.csv"]
    for path in paths if previous_mode else ():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(previous_mode)
    with write_file_atomically(paths[0], private=private) as staged_path:
        staged_path.write_text("new")
    with write_directory_atomically(tmp_path / "out", overwrite=True, private=private) as staged_path:
        write_table(pd.DataFrame({"n": [1]}), staged_path / "nested/file.csv")
    assert list(map(get_mode, paths)) == [expected_mode, expected_mode]


@pytest.mark.parametrize(
    ("manifest_name", "manifest", "expected_names"),
    [
        ("model.json", {"notesift": "0.1.0", "files": {"old.csv": "", "../outside.csv": ""}}, {"report.html"}),
        ("results.json", {"remarks": [], "tables": ["old.csv", "input.csv"]}, set()),
        ("study.json", {"format_version": 1, "files": ["old.csv", "report.html"]}, set()),
        ("results.json", {"tables": ["old.csv"]}, {"results.json", "old.csv", "report.html"}),
        ("model.json", ["old.csv"], {"model.json", "old.csv", "report.html"}),
    ],
)
def test_overwriting_deletes_only_generated_files(tmp_path, manifest_name, manifest, expected_names):
    (directory := tmp_path / "out").mkdir()
    for name in ("old.csv", "report.html", "input.csv", "user.csv", "../outside.csv"):
        (directory / name).touch()
    (directory / manifest_name).write_text(json.dumps(manifest))
    with write_directory_atomically(directory, overwrite=True, inputs=[directory / "input.csv"]) as staged_path:
        (staged_path / "new.csv").touch()
    assert {file.name for file in directory.iterdir()} == expected_names | {"new.csv", "input.csv", "user.csv"}
    assert (tmp_path / "outside.csv").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("function_name", ["write_file_atomically", "write_directory_atomically"])
def test_a_termination_signal_deletes_the_staged_output(tmp_path, function_name, signal_number):
    script = f"""
import signal
from notesift.corpora.output import {function_name}
signal.signal({signal_number}, signal.SIG_DFL)
with {function_name}("out") as staged_path:
    staged_path.touch()
    signal.raise_signal({signal_number})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal_number
    assert list(tmp_path.iterdir()) == []
