"""What the commands leave on disk, and what their errors print."""

import os
import signal
import stat
import subprocess
import sys

import pytest

import notesift
from notesift.api.demo import write_demo_files
from notesift.api.service import ReviewOptions, open_review
from notesift.corpora.columns import describe_columns

NOTES_CSV = "note_id,text\n1,She is DNR/DNI.\n2,No events.\n"


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300, **options)


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.csv").write_text(NOTES_CSV)
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture(scope="module")
def annotations(tmp_path_factory):
    write_demo_files(directory := tmp_path_factory.mktemp("demo"))
    return directory / "annotations.csv"


def test_dependencies_write_only_a_font_cache_to_an_empty_home(tmp_path, annotations):
    (home := tmp_path / "home").mkdir()
    script = f"""
import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit(event))
import notesift
notesift.train("goc", {str(annotations)!r}, "model", method="bow")
notesift.label_file("notes.csv", "labels.csv", "model")
notesift.evaluate({str(annotations)!r}, "goc", "report")
from huggingface_hub import constants
assert "onnxruntime" in sys.modules and constants.HF_HUB_DISABLE_TELEMETRY
"""
    result = run_python("-c", script, env={"HOME": str(home), "TMPDIR": str(home), "PATH": os.environ["PATH"]})
    assert result.returncode == 0, result.stderr
    assert {name for name in list_files(home) if "matplotlib" not in name and "fontconfig" not in name} == set()


def test_files_with_note_text_are_owner_only(tmp_path, annotations):
    notesift.label_file("notes.csv", "labels.csv", "goc")
    notesift.annotate_file("notes.csv", "mentions.parquet")
    notesift.evaluate(annotations, "goc", "report", per_note=True)
    open_review(ReviewOptions("labels.csv", "notes.csv", store="review.sqlite"))
    modes = {name: stat.S_IMODE((tmp_path / name).stat().st_mode) for name in list_files(tmp_path) - {"notes.csv"}}
    assert modes.keys() >= {"labels.csv", "mentions.parquet", "report/per_note.csv", "review.sqlite"}
    assert set(modes.values()) == {0o600}


def test_train_overwrite_deletes_an_earlier_sweep(tmp_path, annotations):
    notesift.sweep(annotations, "goc", "model")
    assert list_files(tmp_path / "model") >= {"report.html", "thresholds.csv"}
    (tmp_path / "model/user.csv").touch()
    notesift.train("goc", annotations, "model", method="bow-exact", overwrite=True)
    files = {name for name in list_files(tmp_path / "model") if not name.endswith(".toml")}
    assert files == {"model.json", "seen.npz", "bags.npy", "user.csv"}
    assert stat.S_IMODE((tmp_path / "model/bags.npy").stat().st_mode) == 0o644


def test_redirected_standard_input_is_never_overwritten(tmp_path):
    with (tmp_path / "notes.csv").open() as file:
        result = run_python("-m", "notesift", "label", "-", "-o", "notes.csv", "-m", "goc", "--overwrite", stdin=file)
    assert "is an input of this command" in result.stderr
    assert (tmp_path / "notes.csv").read_text() == NOTES_CSV


def test_sigterm_during_review_startup_leaves_no_database(tmp_path):
    notesift.label_file("notes.csv", "labels.csv", "goc")
    expected_paths = set(tmp_path.iterdir())
    script = """
import signal
from notesift.cli import main
from notesift.serving.review import creation
creation.draw_order = lambda *_, **__: signal.raise_signal(signal.SIGTERM)
main()
"""
    result = run_python("-c", script, "serve", "-m", "goc", "--port=0", "--review=labels.csv", "--notes=notes.csv")
    assert result.returncode == -signal.SIGTERM, result.stderr
    assert set(tmp_path.iterdir()) == expected_paths


@pytest.mark.parametrize(
    "first_row",
    ["John Smith,HIV positive", "Smith,HIV", "Smith\tHIV\tHIV", "MRN0042,Smith,HIV,HIV", "john_smith,HIV", "Smith HIV"],
)
@pytest.mark.parametrize(
    "read_file",
    [
        lambda: notesift.label_file("notes.csv", "labels.csv", "goc"),
        lambda: notesift.evaluate("notes.csv", "goc"),
        lambda: notesift.rollup("notes.csv"),
        lambda: notesift.comorbidity("notes.csv", "out"),
    ],
    ids=["label", "evaluate", "rollup", "comorbidity"],
)
def test_errors_omit_the_first_row_of_a_headerless_file(tmp_path, first_row, read_file):
    (tmp_path / "notes.csv").write_text(f"{first_row}\n{first_row.swapcase()}\n")
    with pytest.raises(notesift.NotesiftError) as raised:
        read_file()
    assert "smith" not in str(raised.value).lower()
    assert "hiv" not in str(raised.value).lower()


def test_errors_list_the_columns_of_a_header():
    assert describe_columns(["Patient ID", "body"]) == "Its columns are Patient ID, body."
