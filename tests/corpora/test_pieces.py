import random
import re
import textwrap

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notesift import NotesiftError, convert, label, label_file, rollup
from notesift.annotations.options import AnnotationOptions
from notesift.annotations.reader import read_annotations
from notesift.corpora.notes import open_notes

SENTENCES = [
    "She has no evidence of pneumonia or pleural effusion on the film.",
    "A family meeting was held with her two sons this afternoon.",
    "He does not want to be intubated and is now DNR/DNI.",
    "Palliative care was consulted for symptom control.",
    "The patient remains full code.",
    "There is mild cardiomegaly without pulmonary edema.",
    "Follow up with cardiology in two weeks.",
    "Her daughter declined a hospice referral for now.",
]
MODELS = ["goc", "findings", "followup"]
SPLITTERS = {
    "line ends": lambda text, _: text.split("\n"),
    "kept spaces": lambda text, width: textwrap.wrap(text, width, replace_whitespace=False, drop_whitespace=False),
    "dropped spaces": lambda text, width: re.findall(rf"(.{{1,{width}}})(?: |\Z)", text, re.DOTALL),
    "fixed width": lambda text, width: [text[start : start + width] for start in range(0, len(text), width)],
}


def write_pieces(tmp_path, rows, header="NOTE_ID,LINE,NOTE_TEXT"):
    (path := tmp_path / "notes.csv").write_text("\n".join([header, *rows, ""]))
    return path


def read_notes(path):
    with open_notes(path) as notes:
        return [(note.note_id, note.text) for note in notes], notes.get_warnings()


@given(seed=st.integers(), splitter=st.sampled_from(list(SPLITTERS)), width=st.integers(30, 100))
def test_split_notes_keep_their_labels(seed, splitter, width):
    generator = random.Random(seed)
    texts = [
        "".join(s + generator.choice([" ", "\n", "\n\n"]) for s in generator.sample(SENTENCES, 4)) for _ in range(12)
    ]
    texts = [text.strip() for text in texts]
    rows = []
    for note_id, text in enumerate(texts):
        pieces = [(note_id, line, piece) for line, piece in enumerate(SPLITTERS[splitter](text, width), 1)]
        rows += generator.sample(pieces, len(pieces))
    actual = label(pd.DataFrame(rows, columns=["NOTE_ID", "LINE", "NOTE_TEXT"]), MODELS)
    expected = label(pd.DataFrame({"note_id": range(12), "text": texts}), MODELS)
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected.reset_index(drop=True))


def test_a_line_break_is_added_only_where_neither_piece_has_whitespace(tmp_path):
    rows = ["1,10,Plan", "1,1,No ", "1,2,acute", "1,3, pneumonia.", "1,9,", "2,1,Well.", ",1,a", ",2,b"]
    notes, remarks = read_notes(write_pieces(tmp_path, rows))
    assert notes == [("1", "No acute pneumonia.\n\nPlan"), ("2", "Well."), ("", "a"), ("", "b")]
    assert remarks == [
        "Notes joined from pieces by LINE: 1, from 5 rows.",
        "Notes that lack a LINE number, and may be incomplete: 1.",
    ]


def test_a_line_column_with_unique_ids_changes_nothing(tmp_path):
    assert read_notes(write_pieces(tmp_path, ["1,PICC,a", "2,,b"])) == ([("1", "a"), ("2", "b")], [])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["1,1,a", "2,1,b", "1,2,c"], "line 4: .* Sort the table by NOTE_ID and LINE"),
        (["1,1,a", "1,1,b"], "line 3: .* repeats an earlier one"),
        (["1,1,a", "1,x,b"], "line 3: .* is not an integer"),
    ],
)
def test_ambiguous_pieces_are_rejected(tmp_path, rows, message):
    with pytest.raises(NotesiftError, match=message):
        read_notes(write_pieces(tmp_path, rows))


def test_pieces_are_joined_by_convert_rollup_and_the_annotation_reader(tmp_path):
    rows = ["1,1,7,1,She is ", "1,2,7,1,DNR.", "2,1,8,0,Well."]
    source = write_pieces(tmp_path, rows, "NOTE_ID,LINE,PATIENT_ID,LIM,NOTE_TEXT")
    convert(source, tmp_path / "plain.csv")
    assert (tmp_path / "plain.csv").read_text() == "note_id,PATIENT_ID,LIM,text\n1,7,1,She is DNR.\n2,8,0,Well.\n"
    label_file(source, tmp_path / "labels.csv", "goc")
    assert rollup(tmp_path / "labels.csv", notes=source, by="patient").table["goc_LIM_any"].tolist() == [1, 0]
    gold = pd.DataFrame({"note_id": [1, 2], "HOS": [1, 0]})
    for annotations in (read_annotations(source), read_annotations(gold, AnnotationOptions(notes=source))):
        assert [note.text for note in annotations.notes] == ["She is DNR.", "Well."]
