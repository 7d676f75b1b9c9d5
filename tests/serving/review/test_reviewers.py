"""Several reviewers on one file: picked answers, blinding, corrections and adjudication."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

import notesift
from notesift.annotations.reader import read_annotations
from notesift.cli import app

TEXTS = [f"She is DNR/DNI. Bed {bed}." for bed in range(6)] + [f"Stable on day {day}." for day in range(24)]


def read_labels(client):
    client.export_table()
    return {int(note.note_id): note.labels for note in read_annotations("reviewed.csv").notes}


def test_a_picked_answer_does_not_count_in_a_colleagues_sample(open_client):
    client = open_client(TEXTS[:1], blind=True)
    client.review_sample("ann", 1)
    client = open_client(blind=False)
    client.finish_note(1, "bob", ["LIM"], sampled=False)
    table = client.export_table()
    assert table[["reviewer", "training_only", "draw_probability"]].to_numpy().tolist() == [
        ["ann", "0", "1.0"],
        ["bob", "1", ""],
    ]
    annotations = read_annotations("reviewed.csv")
    assert (annotations.notes[0].labels, annotations.ratings) == (set(), {})
    assert notesift.evaluate("reviewed.csv", "goc").metrics.set_index("label").loc["LIM", "fp"] == 1
    assert client.post_json("disputes", reviewer="adjudicator")["notes"] == []


@pytest.mark.parametrize("picks_first", [True, False])
def test_every_picked_note_can_be_trained_on(open_client, picks_first):
    client = open_client(TEXTS)
    client.review_sample("ann", 0 if picks_first else 10)
    picked = client.post_json("picked", reviewer="bob", order="file")
    assert picked["total"] == len(picked["notes"]) and (picked["total"] == 30) == picks_first
    for entry in picked["notes"][::3]:
        client.finish_note(entry["note"], "bob", sampled=False)
    client.review_sample("ann", 10)
    table = client.export_table()
    assert set(table.query("training_only == '1'")["cohort"]) == {"train"}
    assert "validation" in set(table["cohort"])
    assert table.groupby("subject_id")["cohort"].nunique().max() == 1


def test_a_blind_page_has_no_export(open_client):
    client = open_client(TEXTS, blind=True)
    client.review_sample("ann", 2)
    response = client.http.get("/v1/review/export")
    assert response.status_code == 403 and "ann" not in response.text
    assert client.post_json("note", reviewer="bob", note=1)["disputes"] == {}
    assert "disputed" not in client.finish_note(1, "bob")
    client.post_json("disputes", 422, reviewer="bob")


def test_the_file_remembers_blind_and_sample(open_client):
    open_client(TEXTS, blind=True, sample=7)
    for options, expected in [({}, (True, 7)), ({"blind": False, "sample": 9}, (False, 9)), ({}, (True, 9))]:
        settings = open_client(**options).settings
        assert (settings["blind"], settings["sample_size"]) == expected


def test_a_format_1_file_with_blind_answers_reopens_blind(open_client):
    shutil.copyfile(Path(__file__).with_name("format_1") / "demo.review.sqlite", "review.sqlite")
    assert not open_client().settings["blind"]
    with closing(sqlite3.connect("review.sqlite")) as connection, connection:
        connection.execute("UPDATE decisions SET blind = 1")
    assert open_client().settings["blind"]


def test_replacing_a_withdrawn_answer_finishes_the_note_again(open_client):
    client = open_client(TEXTS)
    note = client.review_sample("ann", 5)[1]["note"]
    progress = client.save_answers(note, "ann", {"LIM": None, "HOS": None}, sampled=True)
    assert (progress["sampled"], progress["waiting"]) == (1, 3)
    assert client.save_answers(note, "ann", {"LIM": True}, sampled=True)["sampled"] == 1
    assert client.save_answers(note, "ann", {"HOS": False}, sampled=True)["sampled"] == 5


def test_a_stale_answer_is_rejected_and_a_retry_is_not(open_client):
    client = open_client(TEXTS)
    unanswered = {label: {"present": None} for label in ("CAR", "LIM")}
    for _ in range(2):
        client.save_answers(1, "ann", {"LIM": False}, previous=unanswered)
    client.save_answers(1, "ann", {"CAR": True, "LIM": True}, previous=unanswered, expected_status=412)
    assert client.post_json("note", reviewer="ann", note=1)["answers"] == {"LIM": {"present": False, "passages": []}}


def test_names_ignore_case_and_progress_is_per_reviewer(open_client):
    client = open_client(TEXTS)
    entries = client.review_sample("Ann Lee", 2) + client.review_sample("ann  lee", 1)
    assert [entry["rank"] for entry in entries] == [0, 1, 2]
    client.review_sample("bob", 1)
    accounts = [client.post_json("reviewer", reviewer=name) for name in ("ANN LEE", "bob")]
    assert [(row["reviewer"], row["progress"]["finished_by_reviewer"]) for row in accounts] == [
        ("Ann Lee", 3),
        ("bob", 1),
    ]
    assert set(client.export_table()["reviewer"]) == {"Ann Lee", "bob"}


def test_an_adjudicator_overrules_only_the_disputed_labels(open_client):
    client = open_client(TEXTS[:3], blind=True)
    client.review_sample("ann", 3, lambda note: ["LIM"])
    client.review_sample("bob", 3, lambda note: ["LIM", "FAM"] if note == 2 else ["LIM"])
    client.save_answers(2, "bob", {"FAM": {"present": True, "passages": [[0, 3]]}}, sampled=True)
    assert "disagreements: 1." in CliRunner().invoke(app, ["review", "status", "review.sqlite"]).output
    [entry] = client.post_json("disputes", reviewer="Adjudicator Kim")["notes"]
    assert (entry["note"], entry["labels"], entry["state"]) == (2, ["FAM"], "new")
    note = client.post_json("note", reviewer="Adjudicator Kim", note=2)
    assert note["predictions"] == {}
    assert note["disputes"] == {
        "FAM": {"ann": {"present": False, "passages": []}, "bob": {"present": True, "passages": [[0, 3]]}}
    }
    client.save_answers(2, "Adjudicator Kim", {"LIM": False}, expected_status=422)
    assert read_labels(client)[2] == {"LIM", "FAM"}
    assert client.save_answers(2, "Adjudicator Kim", {"FAM": False})["disputed"] == 0
    assert read_labels(client) == {1: {"LIM"}, 2: {"LIM"}, 3: {"LIM"}}
    annotations = read_annotations("reviewed.csv")
    assert not any(note.training_only for note in annotations.notes)
    assert annotations.ratings["FAM"].tolist() == [[0, 0, 0], [0, 1, 0]]


def test_a_code_that_one_reviewer_omitted_is_disputed(open_client):
    client = open_client(["CLINICAL HISTORY: Cough."], "icd9", blind=True)
    client.save_answers(1, "ann", {"786.2": True}, finish=True, sampled=True)
    client.save_answers(1, "bob", {"786.2": True, "486": True}, finish=True, sampled=True)
    assert client.post_json("disputes", reviewer="adjudicator")["notes"][0]["labels"] == ["486"]
    client.save_answers(1, "adjudicator", {"486": False})
    assert read_labels(client) == {1: {"786.2"}}
