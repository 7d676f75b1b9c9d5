"""The encoding option applies to every text input of a command."""

import os

import pytest

from notesift import NotesiftError
from notesift.annotations.options import AnnotationOptions
from notesift.api.comparison import compare
from notesift.api.evaluation import evaluate, sweep
from notesift.api.labelling import label, label_file
from notesift.api.service import ReviewOptions, open_review
from notesift.corpora.labels import read_labels
from notesift.studies.rollup.api import rollup

KEYWORDS = "label,phrase\nEAR,Ménière\n"
NOTES = "note_id,hadm_id,text,EAR\n" + "".join(
    f"é{index},{index},{'Ménière disease' if index % 2 else 'Well'} on day {index}.,{index % 2}\n"
    for index in range(40)
)
EXPECTED_FLAGS = [0, 1] * 20


@pytest.fixture(params=["cp1252", "utf-16"])
def encoding(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "keywords.csv").write_text(KEYWORDS, request.param)
    (tmp_path / "notes.csv").write_text(NOTES, request.param)
    return request.param


def convert_output(path, encoding):
    modified = path.stat().st_mtime + 60
    path.write_bytes(path.read_bytes().decode().encode(encoding))
    os.utime(path, (modified, modified))


def test_label_decodes_a_keyword_file(encoding):
    run = label_file("notes.csv", "labels.csv", "keywords.csv", encoding=encoding)
    table = read_labels(run.output)
    positive_rows = set(table.positives["row"][table.positives["label"] == "EAR"])
    assert [int(row in positive_rows) for row in table.notes.index] == EXPECTED_FLAGS
    assert label("Ménière disease.", "keywords.csv", encoding=encoding)["labels"] == {"keywords": ["EAR"]}


@pytest.mark.parametrize("encoding", ["cp1252"], indirect=True)
def test_a_utf8_keyword_file_is_never_misdecoded(tmp_path, encoding):
    (tmp_path / "keywords.csv").write_text(KEYWORDS, "utf-8")
    with pytest.raises(NotesiftError, match=r"keywords\.csv, line 2: the text is UTF-8"):
        label_file("notes.csv", "labels.csv", "keywords.csv", encoding=encoding)


@pytest.mark.parametrize("is_converted", [False, True])
def test_review_decodes_a_label_file(encoding, is_converted):
    run = label_file("notes.csv", "labels.csv", "keywords.csv", encoding=encoding)
    if is_converted:
        convert_output(run.output, encoding)
    queues = open_review(ReviewOptions(review=run.output, notes="notes.csv", encoding=encoding))
    assert sum(queues.store.metadata.strata.values()) == 40


@pytest.mark.parametrize("is_converted", [False, True])
def test_rollup_decodes_a_label_file(encoding, is_converted):
    run = label_file("notes.csv", "labels.csv", "keywords.csv", encoding=encoding)
    if is_converted:
        convert_output(run.output, encoding)
    result = rollup(run.output, notes="notes.csv", encoding=encoding)
    assert result.table["keywords_EAR_any"].tolist() == EXPECTED_FLAGS


def test_measuring_decodes_a_keyword_file_and_sweep_stores_it_as_utf8(tmp_path, encoding):
    reading = AnnotationOptions(encoding=encoding)
    assert evaluate("notes.csv", "keywords.csv", reading=reading).metrics["f1"].min() == 1
    (tmp_path / "other.csv").write_text("label,phrase\nEAR,disease\n", encoding)
    assert compare("notes.csv", ["keywords.csv", "other.csv"], reading=reading).disagreements.empty
    sweep("notes.csv", "keywords.csv", "tuned", reading=reading)
    assert label("Ménière disease.", "tuned")["labels"] == {"tuned": ["EAR"]}
