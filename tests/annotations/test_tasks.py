import re

import pandas as pd
import pytest

from notesift.annotations.labels import normalize_label
from notesift.annotations.options import AnnotationOptions
from notesift.annotations.predictions import read_predictions
from notesift.annotations.reader import read_annotations
from notesift.errors import NotesiftError
from notesift.models.task import TaskSpec
from notesift.terminology.code_system import ICD9CM, ICD10CM, CodeSystem

TITLES = {"K-1": "Fall", "K-2": "Wound"}
WARD_CODES = CodeSystem(
    "Ward codes",
    str.upper,
    lambda: TITLES,
    is_valid=lambda code: code.upper() in TITLES,
    is_billable=lambda code: code.upper() in TITLES,
    pattern=re.compile(r"K-\d"),
    example="K-1",
)
CODING = TaskSpec("coding", code_system=WARD_CODES)
SMOKING = TaskSpec(
    "smoking",
    ["CURRENT", "FORMER"],
    aliases={"Smokes Now": "CURRENT", "Quit": "FORMER"},
    derived={"EVER": ["CURRENT", "FORMER"]},
    ignored_columns=["Unsure"],
)


@pytest.fixture(autouse=True)
def register_tasks(tmp_path, monkeypatch):
    distribution = tmp_path / "external_tasks-1.dist-info"
    distribution.mkdir()
    (distribution / "METADATA").write_text("Name: external-tasks\nVersion: 1\n")
    (distribution / "entry_points.txt").write_text(
        f"[notesift.tasks]\nsmoking = {__name__}:SMOKING\ncoding = {__name__}:CODING\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def read_columns(columns, **options):
    return read_annotations(pd.DataFrame(columns), AnnotationOptions(**options))


def test_aliases_and_ignored_columns_of_an_external_task_apply():
    annotations = read_columns({"text": ["a"], "smokes_now": [1], "Quit": [0], "Unsure": [0], "falls": [1]})
    assert annotations.labels == ("CURRENT", "FORMER", "falls")
    assert normalize_label("Smokes.Now") == normalize_label("CURRENT")


def test_a_task_argument_takes_precedence_over_registered_tasks():
    task = TaskSpec("tobacco", ["SMOKER"], aliases={"Smokes Now": "SMOKER"}, derived={"ANY": ["SMOKER"]})
    table = pd.DataFrame({"text": ["a"], "Smokes Now": [1], "falls": [0]})
    assert read_annotations(table, AnnotationOptions(labels="ANY"), [task]).labels == ("SMOKER",)


@pytest.mark.parametrize("column", ["Quit", "Hospice"])
def test_a_single_one_word_alias_is_not_renamed(column):
    assert read_columns({"text": ["a"], column: [1], "Unsure": [0]}).labels == (column, "Unsure")


def test_a_derived_label_selects_its_sources_unless_it_has_a_column():
    columns = {"text": ["a"], "Smokes Now": [1], "Quit": [0], "falls": [1]}
    assert read_columns(columns, labels="ever").labels == ("CURRENT", "FORMER")
    assert read_columns(columns | {"EVER": [1]}, labels="ever").labels == ("EVER",)


@pytest.mark.parametrize(
    ("column", "cell", "system", "labels"),
    [
        ("codes", "j189 R05.9", ICD10CM, ("J18.9", "R05.9")),
        ("icd_code", "486;7862", ICD9CM, ("486", "786.2")),
        ("codes", "E119", ICD10CM, ("E11.9",)),
        ("codes", "E8497", ICD9CM, ("E849.7",)),
        ("icd10_code", "E8497", ICD10CM, ("E84.97",)),
        ("codes", "k-1;K-2", WARD_CODES, ("K-1", "K-2")),
        ("labels", "falls", None, ("falls",)),
    ],
)
def test_the_code_system_is_detected(column, cell, system, labels):
    annotations = read_columns({"text": ["a"], column: [cell]})
    assert (annotations.code_system, annotations.labels) == (system, labels)


def test_mixed_code_systems_are_rejected():
    with pytest.raises(NotesiftError, match=r"data row 2.*Expected ICD-10-CM codes"):
        read_columns({"text": ["a", "b"], "codes": ["J18.9;R05.9", "486"]})


def test_predictions_use_the_code_system_of_the_annotations(tmp_path):
    annotations = read_columns({"id": [1], "text": ["a"], "codes": ["J18.9"]})
    (path := tmp_path / "predictions.csv").write_text("id,codes\n1,J189 R059\n")
    assert read_predictions(path, "other", annotations).positive_labels == {"1": {"J18.9", "R05.9"}}


def test_admissions_are_joined_in_the_code_system_of_their_version(tmp_path):
    (notes := tmp_path / "notes.csv").write_text("note_id,hadm_id,text\n1,10,Cough.\n")
    annotations = read_columns({"hadm_id": [10], "icd_code": ["R059"], "icd_version": [10]}, notes=notes)
    assert (annotations.code_system, annotations.labels) == (ICD10CM, ("R05.9",))
