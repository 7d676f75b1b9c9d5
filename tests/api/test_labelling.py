import csv
import json

import pandas as pd
import pytest

from notesift import NotesiftError
from notesift.api.labelling import annotate, annotate_file, label, label_file
from notesift.corpora.labels import open_labels, read_labels
from notesift.corpora.tables import read_table
from notesift.models.base import Evidence, Prediction
from notesift.models.registry import TASKS
from notesift.models.task import TaskSpec
from notesift.nlp.pipeline import MAX_NOTE_CHARACTERS
from notesift.serving.jobs import LabelJob

NOTES = pd.DataFrame(
    {
        "ROW_ID": ["007", "8", "9", "10", "=11"],
        "HADM_ID": ["01", "01", "", "02", "02"],
        "ISERROR": ["", "", "", "1", ""],
        "labels": ["a", "b", "c", "d", "=e"],
        "TEXT": [
            "😀 Zebedee is DNR/DNI.",
            "CLINICAL HISTORY: Cough.\r\nIMPRESSION: Zebedee has pneumonia. No pleural effusion.",
            "",
            "Full code.",
            "Zebedee should follow up with Dr. Quill on 3/4/2130 at 10:30 am.",
        ],
    }
)
FORMATS = ["jsonl", "csv", "tsv", "parquet", "csv.gz", "jsonl.gz"]


def list_flags(table, model, label):
    positives = set(table.positives.itertuples(index=False, name=None))
    return [None if error else int((row, model, label) in positives) for row, error in enumerate(table.notes["error"])]


@pytest.fixture
def source(tmp_path):
    NOTES.to_csv(tmp_path / "notes.csv", index=False)
    return tmp_path / "notes.csv"


def read_json_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_a_string_strings_and_a_file_give_the_same_rows(source, tmp_path):
    row = label(NOTES.TEXT[0], "goc")
    assert {"LIM", "CIM"} <= set(row["labels"]["goc"])
    assert row["details"]["goc"]["code_status"] == "dnr_dni"
    passage = row["evidence"]["goc"]["LIM"][0]
    assert passage["text"] == NOTES.TEXT[0][passage["start"] : passage["end"]]
    assert passage in row["evidence"]["goc"]["CIM"]
    assert label(iter([NOTES.TEXT[0], ""]), ["goc"])[0] == row
    run = label_file(source, tmp_path / "out.jsonl", "goc")
    rows = read_json_rows(tmp_path / "out.jsonl")
    assert rows[0] == row | {"note_id": "007"}
    assert [row["note_id"] for row in rows] == ["007", "8", "9", "=11"]
    assert run.counts == {"read": 5, "filtered": 0, "withdrawn": 1, "selected": 4, "failed": 0, "empty": 1, "no_id": 0}
    record = json.loads((tmp_path / "out.jsonl.run.json").read_text())
    assert (record["counts"], record["found"]["goc"]["LIM"]) == (run.counts, 1)
    assert set(record["models"]["goc"]["thresholds"]) == {"CAR", "FAM", "COD", "LIM", "PAL", "HOS"}


def test_a_dataframe_keeps_its_index():
    labels = label(NOTES.set_axis(list("vwxyz")), "goc", keep="hadm_id")
    assert labels["goc_LIM"].to_dict() == {"v": 1, "w": 0, "x": 0, "z": 0}
    assert labels["HADM_ID"].tolist() == ["01", "01", "", "02"]
    assert label(NOTES.set_index("ROW_ID").TEXT, "goc")["note_id"].tolist() == NOTES.ROW_ID.tolist()
    assert label(NOTES[:0], "goc", keep="hadm_id").columns.tolist() == labels.columns.tolist()
    other_labels = label(NOTES, ["findings", "followup"])
    assert (other_labels["findings_pneumonia"][1], other_labels["followup_date"][4]) == (1, "3/4/2130")
    mentions = annotate(NOTES)
    assert mentions[mentions["text"] == "pleural effusion"]["negated"].to_dict() == {1: 1}


@pytest.mark.parametrize("notes", [None, {"text": "a"}, ["a", 1], b"a"])
def test_a_value_that_is_not_text_is_rejected(notes):
    with pytest.raises(NotesiftError, match="string"):
        label(notes, "goc")


def test_the_name_of_a_file_is_not_labelled_as_a_note(source, monkeypatch):
    monkeypatch.chdir(source.parent)
    with pytest.raises(NotesiftError, match="label_file"):
        label("notes.csv", "goc")


@pytest.mark.parametrize("suffix", [*FORMATS, "frame"])
def test_every_format_reads_back_as_the_same_labels(source, tmp_path, suffix):
    models, output = list(TASKS.builtins), tmp_path / f"out.{suffix}"
    if suffix == "frame":
        output = label(NOTES, models, keep=["HADM_ID", "labels"])
    else:
        label_file(source, output, models, keep=["HADM_ID", "labels"])
    with open_labels(output) as stream:
        rows = list(stream.rows)
    assert [(row["note_id"], row["HADM_ID"], row["input_labels"]) for row in rows] == [
        ("007", "01", "a"),
        ("8", "01", "b"),
        ("9", "", "c"),
        ("=11", "02", "=e"),
    ]

    def summarize_row(row, model):
        spans = {k: [(p["start"], p["end"], p["rule"]) for p in v] for k, v in row["evidence"][model].items()}
        scores = {label: score for label, score in row["scores"][model].items() if score}
        return set(row["labels"][model]), scores, spans, set(row["details"][model])

    for row, expected in zip(rows, label(NOTES.TEXT.drop(3).tolist(), models), strict=True):
        assert [summarize_row(row, model) for model in models] == [summarize_row(expected, model) for model in models]
    table = read_labels(output, details=["code_status"])
    assert list_flags(table, "goc", "LIM") == [1, 0, 0, 0]
    assert table.notes["goc_code_status"].tolist() == ["dnr_dni", "", "", ""]
    assert set(table.labels["goc"]) == {"CAR", "FAM", "COD", "LIM", "PAL", "HOS", "CIM"}


def test_other_files_are_not_read_as_labels(source, tmp_path):
    annotate_file(source, tmp_path / "mentions.jsonl")
    for path in (source, tmp_path / "mentions.jsonl"):
        with pytest.raises(NotesiftError, match="notesift label"):
            read_labels(path)


def test_no_csv_cell_is_a_formula(source, tmp_path):
    label_file(source, tmp_path / "out.csv", "goc", keep=["labels", "TEXT"])
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert (rows[-1]["note_id"], rows[-1]["input_labels"]) == ("'=11", "'=e")
    assert (rows[0]["goc_LIM"], rows[0]["goc_HOS"]) == ("1", "0")


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_no_text_omits_every_passage(source, tmp_path, suffix):
    label_file(source, tmp_path / f"labels.{suffix}", list(TASKS.builtins), no_text=True)
    annotate_file(source, tmp_path / f"mentions.{suffix}", no_text=True)
    annotate_file(source, tmp_path / f"omop.{suffix}", no_text=True, omop=True, where="ROW_ID!==11")
    for name in ("labels", "mentions", "omop"):
        content = read_table(tmp_path / f"{name}.{suffix}").to_csv()
        assert ("007" if name != "omop" else ",7,") in content
        assert not [word for word in ("Zebedee", "Quill", "3/4/2130", "2130-03-04") if word in content]
    assert "text" not in read_table(tmp_path / f"mentions.{suffix}")
    with pytest.raises(NotesiftError, match="--no-text"):
        label_file(source, tmp_path / "more.csv", "goc", no_text=True, keep="text")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_omop_note_nlp(source, tmp_path, suffix):
    annotate_file(source, tmp_path / f"out.{suffix}", omop=True, where="ROW_ID!==11")
    table = read_table(tmp_path / f"out.{suffix}")
    assert table["note_nlp_id"].tolist() == [str(index + 1) for index in range(len(table))]
    effusion = table.set_index("lexical_variant").loc["pleural effusion"]
    assert (effusion["note_id"], effusion["term_exists"], effusion["note_nlp_concept_id"]) == ("8", "N", "0")
    assert int(effusion["offset"]) == NOTES.TEXT[1].index("pleural")
    assert "negated=true" in effusion["term_modifiers"]
    assert table.set_index("lexical_variant").loc["pneumonia", "term_exists"] == "Y"


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_file_with_no_notes_gives_an_empty_table(tmp_path, suffix):
    (tmp_path / "notes.csv").write_text("note_id,text\n")
    assert label_file(tmp_path / "notes.csv", tmp_path / f"out.{suffix}", "goc").counts["read"] == 0
    assert (tmp_path / f"out.{suffix}").exists()


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_failed_notes_are_listed_and_have_no_labels(tmp_path, suffix):
    texts = ["a" * (MAX_NOTE_CHARACTERS + 1), "She is DNR.", "half \ud83d a pair", "Seen\u2028today. She is DNR."]
    (tmp_path / "notes.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    run = label_file(tmp_path / "notes.jsonl", output := tmp_path / f"out.{suffix}", "goc")
    assert run.counts["failed"] == 2
    assert list_flags(read_labels(output), "goc", "LIM") == [None, 1, None, 1]
    failures = read_table(tmp_path / f"out.{suffix}.errors.csv")
    assert failures["note_id"].tolist() == ["1", "3"]
    assert "2,000,000" in failures["error"][0]
    (tmp_path / "notes.jsonl").write_text('{"text": "a"}\n')
    label_file(tmp_path / "notes.jsonl", output, "goc", overwrite=True)
    assert not (tmp_path / f"out.{suffix}.errors.csv").exists()


def test_failed_notes_in_memory():
    with pytest.warns(UserWarning, match="Note 2"):
        rows = label(["She is DNR.", "\ud83d"], "goc")
    assert [sorted(row)[0] for row in rows] == ["details", "error"]
    with pytest.raises(NotesiftError, match="surrogate"):
        label("\ud83d", "goc")


def test_a_model_that_fails_on_one_note_fails_only_that_note(pipeline):
    class FailingModel:
        name, task = "fragile", TaskSpec("fragile", ["A", "B"], derived={"ANY": ("A", "B")})

        def predict(self, batch):
            if "secret" in batch.texts:
                raise ValueError("secret")
            evidence = {"A": [Evidence(0, 1, "a")], "B": [Evidence(1, 2, "b")]}
            return [Prediction({"A": 0.5, "B": 0.4}, evidence) for _ in batch.texts]

    rows = LabelJob([FailingModel()], pipeline).run_notes(list("123"), ["ab", "secret", "cd"])
    assert rows[1] == {"note_id": "2", "error": "An unexpected ValueError."}
    passages = [{"start": 0, "end": 1, "rule": "a", "text": "c"}]
    assert rows[2]["evidence"] == {"fragile": {"A": passages, "ANY": passages}}


@pytest.mark.parametrize(
    ("output", "model", "keyword_arguments", "message"),
    [
        ("notes.csv", "goc", {"overwrite": True}, "is an input"),
        ("out.xls", "goc", {}, "must end in"),
        ("out.csv", "gok", {}, "gok"),
        ("out.csv", ["goc", "goc"], {}, "Two models are named goc"),
        ("out.csv", "goc", {"keep": "WARD"}, "no WARD column"),
        ("out.csv", "goc", {"where": "HADM_ID=3"}, "selects no row"),
        ("out.csv", "goc", {"where": "HADM_ID>3"}, "COLUMN=VALUE"),
    ],
)
def test_a_rejected_run_leaves_nothing(source, tmp_path, output, model, keyword_arguments, message):
    with pytest.raises(NotesiftError, match=message):
        label_file(source, tmp_path / output, model, **keyword_arguments)
    assert list(tmp_path.iterdir()) == [source]


def test_repeated_ids_are_counted_and_a_float_id_is_selected(tmp_path):
    (source := tmp_path / "notes.csv").write_text("id,hadm_id,text\n1,5.0,a\n2,6.0,b\n1,5.0,c\n,5,d\n,5,e\n")
    run = label_file(source, tmp_path / "out.csv", "goc", where="hadm_id=5")
    assert run.counts["selected"] == 4
    assert [remark.split(".")[0] for remark in run.remarks] == [
        "Notes that repeat an earlier id, and have rows of their own: 1"
    ]


def test_an_empty_note_in_a_single_column_keeps_its_row(tmp_path):
    pd.DataFrame({"text": ["Seen.", "", "She is DNR."]}).to_csv(tmp_path / "notes.csv", index=False)
    label_file(tmp_path / "notes.csv", tmp_path / "out.jsonl", "goc")
    assert [row["note_id"] for row in read_json_rows(tmp_path / "out.jsonl") if row["labels"]["goc"]] == ["3"]


def test_no_file_of_a_directory_is_lost_silently(tmp_path):
    for name in ("notes/a.txt", "notes/b.pdf", "notes/.DS_Store", "elsewhere/c.TXT"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("Seen.")
    (tmp_path / "notes/linked").symlink_to(tmp_path / "elsewhere")
    run = label_file(tmp_path / "notes", tmp_path / "out.jsonl", "goc")
    assert [row["note_id"] for row in read_json_rows(run.output)] == ["a", "linked/c"]
    assert run.remarks[0].endswith("not read: 1.")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "notes")
    with pytest.raises(NotesiftError, match="symbolic link to its own ancestor"):
        label_file(tmp_path / "notes", tmp_path / "more.jsonl", "goc")
