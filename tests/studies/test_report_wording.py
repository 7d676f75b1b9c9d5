"""Titles and descriptions in the reports of studies."""

from types import SimpleNamespace

import pandas as pd
import pytest

import notesift
from notesift.studies.outcomes.models import merge_equal_leaves
from notesift.studies.readmission.report import describe_action
from notesift.studies.signals.report import select_plotted_tests
from notesift.studies.titles import add_model_titles, collect_column_titles


def test_action_names_its_categories():
    titles = {"procedure": {"58": "Hemodialysis"}, "diagnosis": {"55": "Fluids", "99": "Hypertension", "108": "CHF"}}
    action = SimpleNamespace(procedure="58", treat="55", included="55; 99", excluded="108")
    assert describe_action(action, titles) == "Fluids, after Hemodialysis, with Hypertension, without CHF"


def test_splits_into_equal_leaves_are_merged_recursively():
    rows = [(-1, 0.6, False), (0, 1.0, False), (1, 1.0, False), (2, 1.0, True), (2, 1.0, True), (1, 1.0, True)]
    rows += [(0, 0.3, False), (6, 0.2, True), (6, 0.4, True)]
    merged = merge_equal_leaves(pd.DataFrame(rows, columns=["parent", "risk", "leaf"]))
    assert merged["parent"].tolist() == [-1, 0, 0, 2, 2]
    assert merged["risk"][merged["leaf"]].tolist() == [1.0, 0.2, 0.4]


def test_columns_get_the_titles_of_codes_and_labels():
    titles = collect_column_titles(["dx_428", "dx_I50", "goc_LIM", "num_medications", "age"])
    assert titles.keys() == {"dx_428", "dx_I50", "goc_LIM"}
    assert titles["dx_428"] == titles["dx_I50"] == "Heart failure"


def test_labels_of_an_unknown_task_get_no_title():
    table = pd.DataFrame({"model": ["learned", "learned", "mine", "mine"], "label": ["CAR", "LIM", "CAR", "BUS"]})
    assert [": " in label for label in add_model_titles(table)["label"]] == [True, True, False, False]


def test_signal_report_states_the_window_and_omits_ratios_below_one(tmp_path):
    # Half of each group has the event. In the exposed group, it is inside the window for only 5 of those 20.
    rows = []
    for patient in range(80):
        rows.append((patient, "2020-01-01", "Started warfarin." if patient < 40 else "Routine visit."))
        if patient % 2 == 0:
            rows.append((patient, "2020-01-10" if patient < 10 else "2020-06-01", "She has a rash."))
    table = pd.DataFrame(rows, columns=["patient_id", "date", "text"])
    terms = {"drugs": "warfarin", "events": "rash"}
    assert notesift.signals(table, **terms).drugs["odds_ratio"].tolist() == pytest.approx([1])
    study = notesift.signals(table, tmp_path / "out", window=30, **terms)
    assert study.drugs["odds_ratio"].tolist() == pytest.approx([5 / 35])
    assert select_plotted_tests(study).empty
    report = (tmp_path / "out/report.html").read_text()
    assert "at most 30 days after" in report and "no evidence of protection" in report
