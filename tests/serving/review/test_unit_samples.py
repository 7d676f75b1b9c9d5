"""Samples of admissions, patients and cohort windows, from the review to `prevalence` and `evaluate`."""

from itertools import groupby

import pandas as pd
import pytest

import notesift
from notesift.errors import NotesiftError

ADMISSION_COUNT = 24
WINDOW = {"cohort": "stays.csv", "anchor": "intime", "within": "48h"}


def build_notes():
    """Each admission has three notes, in reverse time order. The model misses the limitation of every sixth."""
    rows = []
    for admission in range(ADMISSION_COUNT):
        middle = {0: "She is DNR/DNI.", 1: "Purple wristband placed.", 3: "She is DNR/DNI."}.get(admission % 6, "Calm.")
        for day, text in ((3, "Stable."), (2, middle), (1, "Admitted.")):
            text = "" if day == 3 and admission % 4 == 0 else f"{text} Bed {admission}."
            rows.append((len(rows) + 1, admission // 2, 100 + admission, f"2150-01-0{day} 12:00", text))
    return pd.DataFrame(rows, columns=["note_id", "subject_id", "hadm_id", "charttime", "text"])


NOTES = build_notes()


def get_positive(note):
    return ["LIM"] if any(word in NOTES["text"][note - 1] for word in ("DNR", "Purple")) else []


def write_overlapping_stays():
    stays = [(100 + admission, f"2150-01-0{day} 00:00") for admission in range(ADMISSION_COUNT) for day in (1, 2)]
    pd.DataFrame(stays, columns=["hadm_id", "intime"]).to_csv("stays.csv", index=False)


@pytest.mark.parametrize(
    ("options", "unit", "unit_count", "expected_share", "expected_recall"),
    [
        ({"by": "admission"}, "admission", 24, 1 / 2, 2 / 3),
        ({"by": "patient"}, "patient", 12, 2 / 3, 1),
        (WINDOW, "window", 48, 1 / 2, 2 / 3),
    ],
)
def test_an_export_serves_prevalence_and_evaluate(
    open_client, options, unit, unit_count, expected_share, expected_recall
):
    write_overlapping_stays()
    client = open_client(NOTES, labels=["LIM"], **options)
    assert (client.settings["unit"], client.settings["draw_count"]) == (unit, unit_count)

    def estimate_prevalence():
        client.export_table()
        return notesift.prevalence("labels.jsonl", "reviewed.csv", notes="notes.csv", **options).prevalence.iloc[0]

    client.review_sample("ann", 31, get_positive)
    assert 2 < estimate_prevalence()["reviewed"] == client.store.get_progress().sampled < unit_count
    sampled_units = client.export_table().query("training_only == '0'").drop_duplicates("unit_id")
    assert (1 / sampled_units["draw_probability"].astype(float)).sum() == pytest.approx(unit_count)

    client.review_sample("ann", len(NOTES), get_positive)
    assert estimate_prevalence()["estimate"] == pytest.approx(expected_share)
    metrics = notesift.evaluate("reviewed.csv", "goc", unit=unit).metrics.set_index("label")
    assert metrics.loc["LIM", "recall"] == pytest.approx(expected_recall)
    assert client.export_table().query("text != ''").groupby("subject_id")["cohort"].nunique().max() == 1


def test_a_units_notes_come_together_in_time_order_and_to_one_reviewer(open_client):
    client = open_client(NOTES, by="patient")
    first_entries = client.review_sample("ann", 1, share=True)
    assert client.store.get_progress().sampled == 0
    assert [entry["rank"] for entry in client.review_sample("bob", 2, share=True)] == [1, 1]
    entries = first_entries + client.review_sample("ann", 20)
    units = [list(unit) for _, unit in groupby(entries, lambda entry: entry["unit_id"])]
    assert len(units) == len({entry["unit_id"] for entry in entries}) > 3
    for unit in units:
        assert [entry["written"] for entry in unit] == sorted(entry["written"] for entry in unit)


def test_a_review_resumes_with_its_units_only(open_client):
    write_overlapping_stays()
    open_client(NOTES, **WINDOW)
    assert open_client().settings["unit"] == open_client(**WINDOW).settings["unit"] == "window"
    with pytest.raises(NotesiftError, match="drawn by window, with other unit options"):
        open_client(**WINDOW | {"within": "24h"})
