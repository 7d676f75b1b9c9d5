import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import notesift
from notesift import NotesiftError
from notesift.cli import app
from notesift.studies.rollup.units import UnitOptions, assign_units

# 200 admissions of two notes each, on days 1 and 2; the second decides the label.
# By admission number modulo 10: 0 and 1 are true positives, 2 is a false negative, and the rest are true negatives.
NOTES = pd.DataFrame(
    {
        "note_id": 2 * admission + day,
        "subject_id": admission // 2,
        "hadm_id": admission,
        "ward": "<b>east" if admission < 100 else "west",
        "charttime": f"{2130 + admission // 100}-01-0{day + 1} 12:00",
        "text": f"{'She is DNR.' if day and admission % 10 < 2 else 'Resting.'} Visit {2 * admission + day}.",
        "LIM": int(day and admission % 10 < 3),
    }
    for admission in range(200)
    for day in range(2)
)
SIMPLE_SAMPLE = NOTES[NOTES.hadm_id % 100 < 20]


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    NOTES.drop(columns="LIM").to_csv(directory / "notes.csv", index=False)
    keep = ["subject_id", "hadm_id", "ward", "charttime"]
    notesift.label_file(directory / "notes.csv", directory / "labels.csv", ["goc"], keep=keep, workers=1)
    return directory / "labels.csv"


@pytest.fixture
def unit_sample():
    """Half of the 40 predicted positive admissions, and a tenth of the 160 others."""
    is_predicted = NOTES.hadm_id % 10 < 2
    return NOTES.assign(
        sample_unit="admission",
        unit_id=NOTES.hadm_id,
        unit_note_count=2,
        stratum=np.where(is_predicted, "given", "other"),
        draw_probability=np.where(is_predicted, 0.5, 0.1),
    )[NOTES.hadm_id % 100 < np.where(is_predicted, 50, 10)].copy()


def get_values(study, *columns):
    return study.prevalence.loc[0, list(columns)].tolist()


@pytest.mark.parametrize("columns", [list(NOTES), ["note_id", "LIM"]])
@pytest.mark.parametrize(("by", "expected"), [("note", [0.1, 0.15, 8, 4, 68]), ("admission", [0.2, 0.3, 8, 4, 28])])
def test_simple_sample_corrects_the_share(labels, columns, by, expected):
    study = notesift.prevalence(labels, SIMPLE_SAMPLE[columns], by=by)
    assert get_values(study, "uncorrected", "estimate", "tp", "fn", "tn") == pytest.approx(expected)
    assert "simple random sample" in " ".join(study.remarks)


def test_unit_sample_is_weighted(labels, unit_sample):
    study = notesift.prevalence(labels, unit_sample)
    assert (study.unit, *get_values(study, "estimate", "reviewed")) == ("admission", pytest.approx(0.3), 36)
    assert "2 strata" in study.methods
    assert "LIM 0.5" in study.methods
    assert study.flow["count"].tolist() == [400, 400, 400, 200, 200, 36]
    assert get_values(notesift.prevalence(labels, unit_sample, by="note"), "estimate") == pytest.approx([0.15])
    for unit in ("admission", "HADM_ID"):
        metrics = notesift.evaluate(unit_sample.drop(columns="hadm_id"), "goc", unit=unit).metrics
        assert metrics.loc[0, ["tp", "fn", "tn"]].tolist() == pytest.approx([40, 20, 140])


def test_partly_reviewed_units_are_refused(labels, unit_sample):
    with pytest.raises(NotesiftError, match="1 sampled units have fewer judged notes"):
        notesift.evaluate(unit_sample[1:], "goc", unit="admission")
    with pytest.raises(NotesiftError, match="1 sampled units have fewer judged notes"):
        notesift.prevalence(labels, unit_sample[1:])
    with pytest.raises(NotesiftError, match=r"1 of the 40 units.*partly reviewed"):
        notesift.prevalence(labels, SIMPLE_SAMPLE[1:], by="admission")
    blank = SIMPLE_SAMPLE.assign(LIM=SIMPLE_SAMPLE.LIM.mask(SIMPLE_SAMPLE.note_id == 10), HOS=0)
    with pytest.raises(NotesiftError, match="LIM is blank in some notes of 1 reviewed units"):
        notesift.prevalence(labels, blank, by="admission")
    with pytest.raises(NotesiftError, match="sampled by admission"):
        notesift.evaluate(unit_sample, "goc", unit="patient")
    with pytest.raises(NotesiftError, match="spans several"):
        notesift.prevalence(labels, unit_sample, by="patient")


def test_overlapping_windows_are_matched_by_id(labels):
    starts = [f"{2130 + admission // 100}-01-0{day} 08:00" for admission in range(200) for day in (1, 2)]
    window = {"cohort": pd.DataFrame({"hadm_id": NOTES.hadm_id, "intime": starts}), "anchor": "intime", "within": "48h"}
    units = assign_units(labels, UnitOptions(**window))
    sample = pd.concat(
        NOTES.iloc[rows].assign(
            sample_unit=units.name, unit_id=units.ids[unit], unit_note_count=len(rows), draw_probability=0.075
        )
        for unit in [*range(20), *range(20, 40, 2)]
        for rows in [units.index.find_pairs(units.index.labelled, np.array([unit]))[1]]
    ).assign(reviewer="a")
    study = notesift.prevalence(labels, sample, **window)
    assert get_values(study, "units", "reviewed", "tp", "fn", "estimate") == pytest.approx([400, 30, 6, 3, 0.3])
    assert notesift.evaluate(sample, "goc", unit="window").count == 30
    with pytest.raises(NotesiftError, match="sample of windows"):
        notesift.prevalence(labels, sample)


@pytest.mark.parametrize(
    ("columns", "arguments", "message"),
    [
        ({"training_only": 1}, {}, "picked"),
        ({"draw_probability": None}, {}, "picked"),
        ({"draw_probability": 0.2}, {"by": "admission"}, "sample of notes"),
        ({"draw_probability": 0.5}, {}, "represent 160 of the 400 units"),
        ({"stratum": "a"}, {}, "no draw_probability"),
        ({"text": "Another note."}, {}, "another text"),
        ({"note_id": SIMPLE_SAMPLE.note_id + 1000}, {}, "same note ids"),
        ({}, {"only": "HOS"}, "no answers for HOS"),
        ({}, {"width": 5}, "fraction"),
        ({}, {"group_by": "floor"}, "no floor column"),
        ({}, {"by": "admission", "group_by": "charttime"}, "several values"),
        ({}, {"cohort": pd.DataFrame({"hadm_id": [1, 1]})}, "count twice"),
    ],
)
def test_invalid_input_names_the_cause(labels, columns, arguments, message):
    with pytest.raises(NotesiftError, match=message):
        notesift.prevalence(labels, SIMPLE_SAMPLE.assign(**columns), **arguments)


def test_picked_notes_do_not_change_the_estimate(labels):
    picked = NOTES[(NOTES.LIM == 1) & (NOTES.hadm_id % 100 >= 20)].assign(training_only=1)
    study = notesift.prevalence(labels, pd.concat([SIMPLE_SAMPLE.assign(training_only=0), picked]))
    assert study.prevalence.equals(notesift.prevalence(labels, SIMPLE_SAMPLE).prevalence)


def test_notes_that_the_model_was_tuned_on_are_excluded(labels, tmp_path):
    cohorts = np.where(SIMPLE_SAMPLE.hadm_id < 100, "train", "validation")
    notesift.sweep(SIMPLE_SAMPLE.assign(cohort=cohorts), "goc", tmp_path / "tuned")
    notesift.label_file(labels.with_name("notes.csv"), tmp_path / "labels.csv", [tmp_path / "tuned"], workers=1)
    assert get_values(notesift.prevalence(tmp_path / "labels.csv", SIMPLE_SAMPLE), "reviewed") == [40]
    with pytest.raises(NotesiftError, match="was used to train or tune"):
        notesift.prevalence(tmp_path / "labels.csv", SIMPLE_SAMPLE[cohorts == "train"])


def test_years_and_filters_select_the_same_units(labels):
    by_year = notesift.prevalence(labels, SIMPLE_SAMPLE, group_by="year").prevalence.set_index("group")
    filtered = notesift.prevalence(labels, SIMPLE_SAMPLE, where="ward=west")
    columns = ["estimate", "low", "high", "units", "reviewed"]
    assert by_year.loc["2131", columns].tolist() == pytest.approx(get_values(filtered, *columns), abs=1e-3)


def test_the_command_writes_tables_and_a_report(labels, tmp_path):
    SIMPLE_SAMPLE.to_csv(tmp_path / "sample.csv", index=False)
    arguments = [labels, tmp_path / "sample.csv", "--by", "note", "--group-by", "ward", "-o", tmp_path / "out"]
    result = CliRunner().invoke(app, ["prevalence", *map(str, arguments)], catch_exceptions=False)
    assert "simple random sample" in result.output
    table = pd.read_csv(tmp_path / "out" / "prevalence.csv")
    assert list(table)[:6] == ["label", "group", "uncorrected", "estimate", "low", "high"]
    assert table["group"].tolist() == ["all", "<b>east", "west"]
    difference = pd.read_csv(tmp_path / "out" / "differences.csv").iloc[0]
    assert difference["low"] < difference["difference"] == 0 < difference["high"]
    report = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;east" in report
    assert "Resting" not in report


def test_labels_without_a_record_file_get_a_leakage_remark(labels):
    remark = "could not be checked whether the model was trained"
    assert remark in " ".join(notesift.prevalence(notesift.label(NOTES, "goc"), SIMPLE_SAMPLE).remarks)
    assert remark not in " ".join(notesift.prevalence(labels, SIMPLE_SAMPLE).remarks)
