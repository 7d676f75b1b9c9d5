import csv
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

from notesift import NotesiftError, annotate_file, label, label_file
from notesift.corpora.labels import open_labels

NOTES = pd.DataFrame(
    {"note_id": ["1", "2", "3"], "text": ["- Fever today. She is DNR/DNI.", "=> cough. Family meeting held.", ""]}
)


@pytest.fixture
def source(tmp_path):
    NOTES.to_csv(tmp_path / "notes.csv", index=False)
    return tmp_path / "notes.csv"


def read_label_rows(path):
    with open_labels(path) as labels:
        return [row | {"labels": {m: set(v) for m, v in row["labels"].items()}} for row in labels.rows]


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize("change_case", [str, str.upper, str.lower, str.title])
@pytest.mark.parametrize("reorder", [list, sorted, reversed])
def test_labels_are_read_in_any_header_case_and_column_order(source, tmp_path, has_record, change_case, reorder):
    label_file(source, original := tmp_path / "labels.csv", ["goc", "icd9"])
    table = pd.read_csv(original, dtype=str)
    table[list(reorder(table.columns))].rename(columns=change_case).to_csv(tmp_path / "changed.csv", index=False)
    if has_record:
        shutil.copy(tmp_path / "labels.csv.run.json", tmp_path / "changed.csv.run.json")
    assert read_label_rows(tmp_path / "changed.csv") == read_label_rows(original)


def test_omop_parquet_has_the_cdm_types(source, tmp_path):
    annotate_file(source, tmp_path / "out.parquet", omop=True)
    schema = pq.read_schema(tmp_path / "out.parquet")
    types = [str(schema.field(name).type) for name in ("note_id", "nlp_date", "nlp_datetime", "offset")]
    assert types == ["int64", "date32[day]", "timestamp[us]", "string"]


def test_omop_snippets_are_neither_escaped_nor_formulas(source, tmp_path):
    annotate_file(source, tmp_path / "out.csv", omop=True)
    with (tmp_path / "out.csv").open(newline="") as file:
        snippets = {row["snippet"] for row in csv.DictReader(file)}
    assert snippets == {"Fever today. She is DNR/DNI.", "> cough. Family meeting held."}


def test_omop_rejects_a_non_integer_id(tmp_path):
    (tmp_path / "notes.csv").write_text("note_id,text\n1,Fever.\n2-DS-1,Cough.\n")
    with pytest.raises(NotesiftError, match=r"line 3: note_id is not .* integer.*--id-column"):
        annotate_file(tmp_path / "notes.csv", tmp_path / "out.csv", omop=True)


def test_a_missing_text_in_a_list_is_an_empty_note():
    assert [row["labels"]["goc"] for row in label([None, float("nan"), pd.NA], "goc")] == [[], [], []]
