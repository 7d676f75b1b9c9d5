import json

import pandas as pd
import pytest

from notesift.errors import NotesiftError
from notesift.studies.output import StudyDirectory, create_study_page

TABLE = pd.DataFrame({"n": [1]})


def list_file_names(directory):
    return sorted(file.name for file in directory.iterdir())


def test_output_directory_contains_report_tables_and_record(tmp_path):
    page = create_study_page("A study", {"Patients": 3}, ["One was left out."])
    StudyDirectory(tmp_path / "out", []).write_results(page, {"a": TABLE, "b": None}, {"seed": 4}, {"c": {"x": 1}})
    assert list_file_names(tmp_path / "out") == ["a.csv", "c.json", "report.html", "study.json"]
    assert "association, not cause" in (tmp_path / "out/report.html").read_text()
    assert json.loads((tmp_path / "out/study.json").read_text())["settings"] == {"seed": 4}
    with pytest.raises(NotesiftError, match="--overwrite"):
        StudyDirectory(tmp_path / "out", [])


def test_overwriting_removes_the_earlier_tables_but_no_input_and_no_file_of_the_user(tmp_path):
    page = create_study_page("A study", {})
    StudyDirectory(tmp_path, []).write_results(page, {"a": TABLE, "b": TABLE, "c": TABLE}, {})
    (tmp_path / "mine.csv").write_text("mine")
    StudyDirectory(tmp_path, [tmp_path / "c.csv"], overwrite=True).write_results(page, {"a": TABLE}, {})
    assert list_file_names(tmp_path) == ["a.csv", "c.csv", "mine.csv", "report.html", "study.json"]
