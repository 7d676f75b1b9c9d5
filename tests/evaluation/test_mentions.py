import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from notesift import NotesiftError, evaluate_mentions
from notesift.cli import app

TEXT = "No fever.\nTakes warfarin.\nHas severe pneumonia and zorvy.\nCough."
SPANS = [
    {"start": 3, "end": 8, "type": "problem", "cui": "C0015967", "negated": True},
    {"start": 16, "end": 24, "type": "treatment", "codes": {"RXNORM": [1]}, "negated": False},
    {"start": 30, "end": 46, "type": "problem", "cui": "C0032285", "negated": False},
    {"start": 51, "end": 56, "type": "problem", "cui": "C9000001", "negated": True},
]
BRAT = """T1\tproblem 3 8\tfever
T2\ttreatment 16 24\twarfarin
T3\tproblem 30 36;37 46\tsevere pneumonia
T4\tproblem 51 56\tzorvy
E1\tproblem:T4
A1\tNegation T1
A2\tAssertion E1 absent
A3\tSeverity T3 high
N1\tReference T1 UMLS:C0015967\tFever
N2\tReference T2 RxNorm:1\tOther
N3\tReference T3 UMLS:C0032285\tPneumonia
N4\tReference T4 UMLS:C9000001\tOther
#1\tAnnotatorNotes T1\tchecked
"""
# gold, recalled, predicted, correct
EXPECTED = {
    ("detection", "all"): [4, 3, 4, 3],
    ("detection", "problem"): [3, 2, 3, 2],
    ("detection", "treatment"): [1, 1, 1, 1],
    ("exact detection", "all"): [4, 2, 4, 2],
    ("exact detection", "problem"): [3, 1, 3, 1],
    ("exact detection", "treatment"): [1, 1, 1, 1],
    ("linking", "RXNORM"): [1, 0, 1, 0],
    ("linking", "cui"): [3, 2, 1, 1],
    ("assertion", "negated"): [2, 1, 1, 1],
}


def write_notes(directory, *notes):
    (path := directory / "spans.jsonl").write_text("".join(json.dumps(note) + "\n" for note in notes))
    return path


def get_counts(result):
    return {(row[0], row[1]): row[2:] for row in result.metrics.iloc[:, :6].to_numpy().tolist()}


def test_json_lines_are_scored(tmp_path):
    result = evaluate_mentions(write_notes(tmp_path, {"text": TEXT, "spans": SPANS}))
    assert get_counts(result) == EXPECTED
    assert result.metrics.iloc[-1][["precision", "recall", "f1"]].tolist() == pytest.approx([1, 1 / 2, 2 / 3])
    assert result.metrics["precision_low"].iloc[-1] == pytest.approx(0.2065, abs=1e-4)  # Wilson's, for 1 of 1
    assert result.errors.query("task == 'detection' and measure == 'all'")[["error", "start"]].to_numpy().tolist() == [
        ["missed", 51],
        ["spurious", 58],
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_brat_gives_the_same_counts(tmp_path, newline):
    (tmp_path / "a.txt").write_text(TEXT, newline=newline)
    (tmp_path / "a.ann").write_text(BRAT, newline=newline)
    (tmp_path / "b.txt").write_text("Fever.")
    result = evaluate_mentions(tmp_path)
    assert get_counts(result) == EXPECTED
    assert result.remarks == ["Attributes that are not scored: severity.", "Notes with no .ann file, left out: 1."]


def test_offsets_index_the_note_with_its_markup(tmp_path):
    text = "<p>No <b>fever</b>.</p>"
    path = write_notes(tmp_path, {"text": text, "spans": [{"start": 9, "end": 14, "negated": True}]})
    assert list(get_counts(evaluate_mentions(path)).values()) == [[1, 1, 1, 1]] * 3


def test_shifted_offsets_are_reported(tmp_path):
    result = evaluate_mentions(write_notes(tmp_path, {"text": TEXT, "spans": [{"start": 2, "end": 7}]}))
    assert result.remarks == ["Spans that start or end inside a word, so their offsets may be wrong: 1."]


def test_partial_annotations_have_no_detection_precision(tmp_path):
    partial = {"text": TEXT, "spans": SPANS[:1], "exhaustive": False}
    coded = {"text": "Fever and cough. No rash.", "codes": {"HPO": "HP:0001945"}}
    counts = get_counts(evaluate_mentions(write_notes(tmp_path, partial, coded)))
    assert (counts["detection", "all"], counts["note linking", "HPO"]) == ([1, 1, 0, 0], [1, 1, 2, 1])


@pytest.mark.parametrize(
    ("note", "message"),
    [
        ({"text": TEXT}, "requires spans"),
        ({"text": TEXT, "spans": [{"start": 3, "end": 99}]}, "start < end <= 64"),
        ({"text": TEXT, "spans": [{"start": 4, "end": 9, "text": "fever"}]}, "differs from the note"),
        ({"text": TEXT, "spans": [{"start": 3, "end": 8, "negated": "fever"}]}, "spans.0.negated"),
        ({"text": TEXT, "spans": [{"start": 3, "end": 8, "cui": "fever"}]}, "must be a CUI"),
    ],
)
def test_an_invalid_note_is_an_error_without_its_text(tmp_path, note, message):
    with pytest.raises(NotesiftError, match=f"line 1: .*{message}") as error:
        evaluate_mentions(write_notes(tmp_path, note))
    assert "fever" not in str(error.value)


@pytest.mark.parametrize(
    ("line", "message"),
    [("T1\tproblem 5 10\tfever", "differs"), ("A1\tNegation T9", "not an entity"), ("T1 problem 3 8", "not a brat")],
)
def test_an_invalid_brat_line_is_an_error(tmp_path, line, message):
    (tmp_path / "a.txt").write_text(TEXT)
    (tmp_path / "a.ann").write_text(line)
    with pytest.raises(NotesiftError, match=f"line 1: .*{message}"):
        evaluate_mentions(tmp_path)


def test_the_command_maps_types_and_writes_tables(tmp_path):
    path = write_notes(tmp_path, {"text": TEXT, "spans": [{"start": 16, "end": 24, "label": "Medication"}]})
    arguments = ["evaluate", str(path), "--mentions", "--span-type", "Medication=drug", "-o", str(tmp_path / "out")]
    assert "100.0" in CliRunner().invoke(app, arguments).output
    assert pd.read_csv(tmp_path / "out" / "metrics.csv")["f1"].tolist() == [1, 1, 1, 1]
    assert "--mentions takes only" in str(CliRunner().invoke(app, [*arguments, "--model", "goc"]).exception)
