from datetime import timedelta

import pandas as pd
import pytest
from typer.testing import CliRunner

import notesift
from notesift import NotesiftError
from notesift.cli.cohort import app
from notesift.corpora.demo.studies import FIRST_MONDAY, OUTBREAK, generate_clinic_notes
from notesift.studies.trends.api import trends


def count_cases(texts, terms="flu", **options):
    return trends(pd.DataFrame({"text": texts, "date": "2024-01-01"}), terms=terms, **options)


@pytest.mark.parametrize("seed", range(5))
def test_the_planted_outbreak_is_found_and_nothing_else(seed):
    planted = {FIRST_MONDAY + timedelta(weeks=week) for week in OUTBREAK}
    found = set(trends(generate_clinic_notes(seed), terms="flu").alerts["week"].dt.date)
    assert len(found) >= 2 and found <= planted
    quiet = trends(generate_clinic_notes(seed, outbreak=False), terms="flu")
    assert quiet.alerts.empty and quiet.verdict == "No week is above its limit."


@pytest.mark.parametrize(
    "text",
    [
        "No flu.",
        "Here for a flu shot.",
        "Got the flu shot.",
        "Influenza vaccine given.",
        "Immunizations: influenza.",
        "His wife has the flu.",
        "Had the flu last winter.",
        "Flu three months ago.",
        "History of influenza.",
        "Exposed to flu at work.",
        "It is flu season.",
        "Rule out influenza.",
        "Has stomach flu.",
        "Fluid in the ear.",
    ],
)
def test_what_is_not_a_case(text):
    assert list(count_cases([text, "Has the flu. Influenza confirmed."]).weeks["cases"]) == [1]


def test_terms_are_words_cuis_or_custom_phrases():
    texts = ["Has influenza.", "Possible flu.", "Has the Zeeland lurgy.", "No Zeeland lurgy.", "Aspiration pneumonia."]
    study = count_cases(texts, ["C0021400", "flu, zeeland lurgy", "pneumonia"])
    assert list(study.summary["cases"]) == [1, 2, 0]
    assert "Aspiration pneumonia (1)" in " ".join(study.remarks) and "No note is a case of pneumonia." in study.remarks
    assert list(count_cases(texts, include_uncertain=True).summary["cases"]) == [2]


def test_withdrawn_and_failed_notes_are_in_no_share():
    notes = pd.DataFrame({"TEXT": ["Flu.", "Flu.", "#NAME?", "Well."], "ISERROR": ["", "1", "", ""]})
    notes = notes.assign(CHARTDATE=["2024-01-01"] * 3 + [""], CHARTTIME=["", "", "", "2024-01-02 10:00"])
    study = trends(notes, terms="flu")
    assert study.weeks[["notes", "cases"]].to_numpy().tolist() == [[2, 1]]
    assert sum("left out" in remark and remark.endswith(": 1.") for remark in study.remarks) == 2


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    path, table = tmp_path_factory.mktemp("notes") / "notes.csv", generate_clinic_notes()[:400]
    table.assign(site=table.index % 2, text=table["text"].mask(table.index == 3, "#NAME?")).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_the_output_of_annotate_gives_the_same(notes, tmp_path, suffix):
    mentions = tmp_path / f"mentions.{suffix}"
    notesift.annotate_file(notes, mentions, no_text=True)
    for where in ((), "site=1"):
        direct = trends(notes, terms=["flu", "cough"], where=where)
        pd.testing.assert_frame_equal(
            trends(mentions, terms=["flu", "cough"], notes=notes, where=where).weeks, direct.weeks
        )


def test_mentions_need_the_notes_that_were_annotated(notes, tmp_path):
    mentions = tmp_path / "mentions.csv"
    notesift.annotate_file(notes, mentions, where="site=1", keep="date")
    with pytest.raises(NotesiftError, match="--notes"):
        trends(mentions, terms="flu")
    expected = trends(notes, terms="flu", where="site=1").weeks
    pd.testing.assert_frame_equal(trends(mentions, terms="flu", notes=notes).weeks, expected)
    with pytest.raises(NotesiftError, match=r"selects no row.*it had --where site=1"):
        trends(mentions, terms="flu", notes=notes, where="site=0")
    with pytest.raises(NotesiftError, match="lurgy is not in the vocabulary"):
        trends(mentions, terms="lurgy", notes=notes, where="site=1")


def test_labels_are_cases_with_kept_dates_or_with_the_notes():
    notes = pd.DataFrame({"note_id": [7, 8, 9], "text": ["DNR/DNI.", "Full code.", "DNR."], "date": "2024-01-01"})
    kept, bare = notesift.label(notes, "goc", keep="date"), notesift.label(notes[1:], "goc")
    assert trends(kept, terms="LIM").weeks[["notes", "cases"]].to_numpy().tolist() == [[3, 2]]
    assert trends(bare, terms="goc_LIM", notes=notes).weeks[["notes", "cases"]].to_numpy().tolist() == [[2, 1]]
    with pytest.raises(NotesiftError, match=r"no date column.*--notes"):
        trends(bare, terms="LIM")
    with pytest.raises(NotesiftError, match="No note has the label flu"):
        trends(kept, terms="flu")
    with pytest.raises(NotesiftError, match="No note has the label 486"):
        trends(notesift.label(notes, "icd9", keep="date"), terms="486")


def test_the_command_writes_no_word_of_a_note(notes, tmp_path):
    run = CliRunner().invoke(
        app, ["cohort", "trends", str(notes), "-o", str(tmp_path / "out"), "--terms", "=<b>x", "--terms", "flu"]
    )
    assert "association, not cause" in run.output
    written = {file.name: file.read_text(encoding="utf-8") for file in (tmp_path / "out").iterdir()}
    assert sorted(written) == ["alerts.csv", "report.html", "study.json", "weeks.csv"]
    assert "<b>x" not in written["report.html"] and "\n=" not in written["weeks.csv"]
    assert not any("back pain" in text.lower() for text in written.values())
