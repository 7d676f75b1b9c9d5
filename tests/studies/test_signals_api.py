import pandas as pd
import pytest
from typer.testing import CliRunner

import notesift
from notesift import NotesiftError
from notesift.cli.cohort import app
from notesift.corpora.demo.studies import generate_drug_notes
from notesift.studies.signals.api import signals


def list_signals(table):
    return {tuple(row) for row in table[table["signal"]].filter(["drug", "other_drug", "event"]).to_numpy()}


@pytest.mark.parametrize("seed", range(4))
def test_the_planted_interaction_is_found_and_none_without_it(seed):
    study = signals(generate_drug_notes(seed), covariates="age,sex")
    assert list_signals(study.pairs[:1]) == {("Clarithromycin", "Simvastatin", "Rhabdomyolysis")}
    assert (study.pairs["q"][1:] > 0.001).all()  # a false discovery rate of 5% lets a weak one through now and then
    assert list_signals(study.drugs) == {("Clarithromycin", "Rhabdomyolysis"), ("Simvastatin", "Rhabdomyolysis")}
    quiet = signals(generate_drug_notes(seed, interaction=False), covariates="age,sex")
    assert list_signals(quiet.drugs) == list_signals(quiet.pairs) == set() and quiet.counts["pair_tests"] > 30


@pytest.fixture(scope="module")
def notes():
    return generate_drug_notes()


def test_age_explains_warfarin_whether_in_the_notes_or_a_table(notes):
    named = {"drugs": "Coumadin", "events": "hip fracture"}
    assert signals(notes, **named).drugs["signal"][0]
    adjusted = signals(notes, covariates="age", **named).drugs
    assert not adjusted["signal"][0] and adjusted["crude"][0] > 2
    patients = notes[["patient_id", "age"]].drop_duplicates()
    beside = signals(notes.drop(columns="age"), covariates="age", data=patients, **named)
    pd.testing.assert_frame_equal(beside.drugs, adjusted)


@pytest.mark.parametrize(
    "text",
    [
        "Allergies: warfarin.",
        "ALLERGIES:\nPenicillin\nWarfarin",
        "Allergic to codeine and warfarin.",
        "Has a warfarin allergy.",
        "Not on warfarin.",
        "Warfarin was discontinued.",
        "Avoid warfarin.",
        "His father takes warfarin.",
    ],
)
def test_what_is_not_an_exposure(text):
    notes = pd.DataFrame({"mrn": [1, 2, 1, 2], "text": [text, "Takes Coumadin.", "Epistaxis.", "Has epistaxis."]})
    notes["date"] = ["2024-01-01"] * 2 + ["2024-02-01"] * 2
    study = signals(notes, drugs="warfarin", events="epistaxis", min_exposed=1, min_cases=1)
    assert list(study.drugs["exposed"]) == [1]


def test_the_command_gives_the_same_from_mentions(notes, tmp_path):
    source, mentions, output = (str(tmp_path / name) for name in ("notes.csv", "mentions.csv", "out"))
    notes.to_csv(source, index=False)
    notesift.annotate_file(source, mentions)
    run = CliRunner().invoke(app, ["cohort", "signals", mentions, "--notes", source, "-o", output, "--top", "3"])
    study = signals(notes, top=3)
    assert study.verdict in run.output and "Only the 3 commonest of 6 drugs" in run.output
    assert list(pd.read_csv(f"{output}/drugs.csv")["q"]) == pytest.approx(list(study.drugs["q"]))


def test_notes_with_nothing_to_test_say_so(tmp_path):
    study = signals(pd.DataFrame({"mrn": [1], "date": "2024-01-01", "text": "Well."}), tmp_path / "out")
    assert study.verdict.startswith("Nothing could be tested") and "two days" in study.remarks[-1]


@pytest.mark.parametrize(
    ("dropped", "options", "cause"),
    [
        ("patient_id", {}, "--patient-column"),
        ("date", {}, "--time-column"),
        ("age", {"covariates": "age"}, "no age column"),
    ],
)
def test_a_missing_column_is_named(notes, dropped, options, cause):
    with pytest.raises(NotesiftError, match=cause):
        signals(notes[:20].drop(columns=dropped), **options)


def test_an_empty_covariate_is_not_said_to_adjust(notes):
    notes = notes.assign(blank=None, ward=notes["patient_id"] % 3)
    study = signals(notes, drugs="Coumadin", events="hip fracture", covariates="blank,age,ward", categorical="ward")
    assert "Adjusted for age, ward." in study.remarks
    assert any(remark.startswith("Covariates left out") and remark.endswith("blank.") for remark in study.remarks)
