import json
from pathlib import Path

import pandas as pd
import pytest

import notesift
from notesift import NotesiftError
from notesift.annotations.options import AnnotationOptions
from notesift.annotations.predictions import read_predictions
from notesift.annotations.reader import read_annotations
from notesift.api.service import ReviewOptions, open_review

NOTES = pd.DataFrame(
    {
        "id": [1, 2],
        "acc": [2, 1],
        "hadm_id": [100, 200],
        "subject_id": [10, 20],
        "date": ["2024-01-01", "2024-01-08"],
        "text": ["She is DNR/DNI. Has flu.", "No events."],
    }
)
SWAPPED = NOTES.assign(text=NOTES["text"].to_numpy()[::-1])


@pytest.fixture(autouse=True)
def write_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    NOTES.to_csv("notes.csv", index=False)
    notesift.label_file("notes.csv", "labels.csv", "goc", id_column="acc", no_text=True)


def get_flags(labels="labels.csv", notes="notes.csv", **options):
    table = notesift.rollup(labels, notes=notes, **options).table
    return dict(zip(table["hadm_id"], table["goc_LIM_any"], strict=True))


def remove_digest(output):
    path = Path(f"{output}.run.json")
    record = json.loads(path.read_text())
    del record["notes_digest"]
    path.write_text(json.dumps(record))


@pytest.mark.parametrize("has_digest", [True, False])
def test_joins_use_the_recorded_id_column(has_digest):
    notesift.annotate_file("notes.csv", "mentions.csv", id_column="acc")
    if not has_digest:
        remove_digest("labels.csv")
        remove_digest("mentions.csv")
    assert get_flags() == {"100": 1, "200": 0}
    assert notesift.rollup("labels.csv", notes="notes.csv").counts["notes_unverified"] == (0 if has_digest else 2)
    for output, term in (("labels.csv", "LIM"), ("mentions.csv", "flu")):
        assert notesift.trends(output, notes="notes.csv", terms=term).weeks["cases"].tolist() == [1, 0]
    with pytest.raises(NotesiftError, match="--id-column acc, not id"):
        get_flags(id_column="id")


def test_a_dataframe_carries_its_record():
    labels = notesift.label(NOTES, "goc", id_column="acc")
    assert get_flags(labels, NOTES) == {"100": 1, "200": 0}
    assert get_flags(labels[:1], NOTES) == {"100": 1}
    with pytest.raises(NotesiftError, match="does not hold the notes"):
        get_flags(labels, SWAPPED)


def test_failed_notes_of_a_dataframe_are_not_negative():
    notes = NOTES.assign(date="2024-01-01", text=["Has flu.", "#NAME?"])
    with pytest.warns(UserWarning, match="failed"):
        mentions = notesift.annotate(notes)
    assert notesift.trends(mentions, notes=notes, terms="flu").weeks["notes"].tolist() == [1]


@pytest.mark.parametrize(
    "join",
    [
        get_flags,
        lambda: notesift.trends("labels.csv", notes="notes.csv", terms="LIM"),
        lambda: notesift.trends("mentions.csv", notes="notes.csv", terms="flu"),
        lambda: notesift.signals("mentions.csv", notes="notes.csv"),
        lambda: open_review(ReviewOptions("labels.csv", "notes.csv")),
    ],
)
def test_other_texts_under_the_same_ids_are_refused(join):
    notesift.annotate_file("notes.csv", "mentions.csv", no_text=True)
    NOTES.assign(text=["She is not at all ill today.", "No events."]).to_csv("notes.csv", index=False)
    with pytest.raises(NotesiftError, match="does not hold the notes"):
        join()


@pytest.mark.parametrize(
    ("notes", "options"),
    [
        (NOTES[::-1], {}),
        (NOTES.assign(text=NOTES["text"] + "\r\n"), {}),
        (NOTES.drop(columns="text"), {}),
        (NOTES.rename(columns={"acc": "accession"}), {"id_column": "accession"}),
        (pd.concat([NOTES, NOTES[:1].assign(acc=3)]), {}),
    ],
)
def test_equivalent_notes_are_accepted(notes, options):
    assert get_flags(notes=notes, **options) == {"100": 1, "200": 0}


def test_row_numbers_serve_as_ids_only_in_the_original_order():
    notes = NOTES.drop(columns="id")
    labels = notesift.label(notes, "goc")
    assert get_flags(labels, notes) == {"100": 1, "200": 0}
    with pytest.raises(NotesiftError, match="does not hold the notes"):
        get_flags(labels, notes[::-1])


def test_padded_note_ids_are_reported():
    with pytest.raises(NotesiftError, match="leading zeros"):
        get_flags(notes=NOTES.assign(acc=["02", "01"]))


@pytest.mark.parametrize("row_count", [1, 2])
def test_predictions_join_annotations_through_the_record(row_count):
    def read_given(notes):
        notes.assign(LIM=[1, 0])[:row_count].drop(columns="date").to_csv("annotations.csv", index=False)
        annotations = read_annotations("annotations.csv", AnnotationOptions(labels=("LIM",)))
        return read_predictions(Path("labels.csv"), "goc", annotations).positive_labels

    assert "LIM" in read_given(NOTES)["1"]
    for notes in (SWAPPED, NOTES.drop(columns="acc")):
        with pytest.raises(NotesiftError, match="another text"):
            read_given(notes)


def test_padded_patient_ids_in_covariate_data_are_reported():
    data = pd.DataFrame({"subject_id": ["010", "20"], "age": [60, 70]})
    with pytest.raises(NotesiftError, match="leading zeros"):
        notesift.signals(NOTES, data=data, covariates="age")
