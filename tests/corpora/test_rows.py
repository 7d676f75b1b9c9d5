import csv
import io
import json
import zipfile
from compression import bz2, gzip, lzma, zstd
from datetime import date, datetime

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notesift import NotesiftError
from notesift.corpora.columns import find_column
from notesift.corpora.notes import NoteOptions, open_notes
from notesift.corpora.tables import read_table

CLEAN = 'note_id,text\n007,"No pain, he said ""fine"".\nCafé."\n8,NA\n9,\n'
NOTES = [("007", 'No pain, he said "fine".\nCafé.'), ("8", "NA"), ("9", "")]


def read_notes(path, **options):
    with open_notes(path, NoteOptions(**options)) as notes:
        return [(note.note_id, note.text) for note in notes]


def write_file(tmp_path, content, name="notes.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def format_delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.rstrip("\n"),
        CLEAN.replace("note_id,text", " Note ID , TEXT "),
        "Notes export\n\n" + CLEAN,
        "Text\n" + CLEAN,
        CLEAN.replace("8,", "note_id,text\n8,"),
        CLEAN.replace("id,", "id, ").replace("7,", "7, ").replace("8,", "8, "),
        "Exported on Monday, by the ward\n" + CLEAN,
        "Notes,\n,\n" + CLEAN.replace("8,", ",\n\n  \n8,") + ",\n\n",
        "sep=;\n" + format_delimited([("note_id", "text"), *NOTES], delimiter=";"),
        format_delimited([("note_id", "text", ""), *[(*note, "") for note in NOTES]]),
        format_delimited([("note_id", "text"), *[(*note, "") for note in NOTES]]),
        format_delimited([("", "note_id", "text"), *[(0, *note) for note in NOTES]]),
        *(format_delimited([("note_id", "text"), *NOTES], delimiter=d, quoting=csv.QUOTE_ALL) for d in ",;\t|"),
    ],
)
def test_csv_dialects_read_like_a_clean_file(tmp_path, content):
    assert read_notes(write_file(tmp_path, content)) == NOTES


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [(".gz", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress), (".zst", zstd.compress)],
)
def test_compressed_files_are_read_whole_or_not_at_all(tmp_path, suffix, compress):
    compressed = compress(CLEAN.encode())
    assert read_notes(write_file(tmp_path, compressed, f"NOTES.CSV{suffix}")) == NOTES
    with pytest.raises(NotesiftError, match=r"truncated.*beyond byte \d+"):
        read_notes(write_file(tmp_path, compressed[:-6], f"cut.csv{suffix}"))


def test_a_zip_of_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "notes.zip", "w") as archive:
        archive.writestr("notes.csv", CLEAN)
    assert read_notes(tmp_path / "notes.zip") == NOTES


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    path = write_file(tmp_path, CLEAN.encode(encoding))
    assert read_notes(path, encoding=encoding) == NOTES
    with pytest.raises(NotesiftError, match="--encoding"):
        read_notes(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,\n", "is empty"),
        ('note_id,text\n1,a\n2,"secret\n3,c\n', "line 3: a quote opens"),
        ('note_id,text\n1,"secret\n2,"b"\n', "line 2: a quote in this row is not closed"),
        ("note_id,text\n1,secret, and more\n2,b\n", "line 2: the header has 2 cells, but this row has 3"),
        ("note_id,text\n1,first\nsecret\n", "line 3: .*this row has 1"),
        ("note_id,text,\n1,a,\n2,No pain, but secret\n", "line 3: column 3 has a value.*ends at column 2"),
        ("id,text,ward\n1,a,east\n2,No pain, but secret,\n", "line 3: this row has more cells than the header"),
        ("id,text,ward\n1,No pain, but secret,\n2,a,east\n", "line 2: this row has more cells than the header"),
        ("note_id,text,,\n1,No pain, but secret,\n", "line 2: column 3 has a value"),
        ('id\ttext\n1\t"I want secret\n2\tShe is DNR.\n3\t5ft 6"\n', "line 2: a quote opens.*closes on line 4"),
        ('id\ttext\r\nA1\t"secret\r\n\r\nB2\t5ft 6"\r\n', "line 2: a quote opens.*closes on line 4"),
        ('text\tid\n"secret\t1\n5ft 6"\t2\n', "line 2: a quote opens.*closes on line 3"),
        ('ward\ttext\neast\t"secret\nwest\t5ft 6"\n', "line 2: a quote opens.*closes on line 3"),
        ('id,text\n1,"secret\n2,She is DNR.\n3,5ft 6"\n', "line 2: a quote opens.*closes on line 4"),
        ("ROW_ID,NOTE_TXT\n1,secret\n", "Its columns are ROW_ID, NOTE_TXT. Specify one with --text-column"),
        ("ROW_ID,FORMAT,BODY\n1,pdf,a\n2,text,secret\n3,pdf,c\n", "no text column. Its columns are ROW_ID"),
        ("1,secret\n2,b\n", "needs a header row"),
        ("A1,The secret is out\nA2,b\n", "needs a header row"),
        ("id,The secret is out\n1,b\n", r"id, \(several words\)"),
        ("id,text,text\n1,a,secret\n", "2 columns named text"),
        ("id,text,ISERROR\n1,a,secret\n", "line 2: ISERROR"),
        (b"id,text\n" + b"1,a\n" * 5000 + b"2,secret\xe9\n", "line 5002: the text is not utf-8"),
        ('{"text": "a"}\n{"text": "secret\n', "line 2: this is not valid JSON"),
        ('{"text": "a"}\n["secret"]\n', "line 2: this is not a JSON object"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_cause_without_note_text(tmp_path, content, message):
    with pytest.raises(NotesiftError, match=message) as error_info:
        read_notes(write_file(tmp_path, content))
    assert "secret" not in str(error_info.value)
    assert "\n" not in str(error_info.value)


cells = st.text(st.sampled_from('ab ,;\t|"\r\n\\\u2028é😀='), max_size=12)


@given(texts=st.lists(cells, min_size=1, max_size=6), separator=st.sampled_from(",;\t|"), titled=st.booleans())
def test_any_text_round_trips(tmp_path_factory, texts, separator, titled):
    notes = [(f"0{number}", text) for number, text in enumerate(texts)]
    content = "A title\n" * titled + format_delimited([("note_id", "text"), *notes], delimiter=separator)
    directory = tmp_path_factory.mktemp("any")
    assert read_notes(write_file(directory, content)) == notes
    lines = "".join(json.dumps({"note_id": i, "text": text}, ensure_ascii=False) + "\n" for i, text in notes)
    assert read_notes(write_file(directory, lines, "notes.jsonl")) == notes


def test_json_ids_keep_their_precision_and_a_missing_text_fails_the_note(tmp_path):
    rows = [{"id": 12345678901234567890123, "text": None}, {"text": "a", "id": 7.0}, {"id": 3}]
    with open_notes(write_file(tmp_path, "\n\n".join(map(json.dumps, rows)), "n.jsonl")) as notes:
        actual = [(note.note_id, note.text, note.error) for note in notes]
    assert actual == [
        ("12345678901234567890123", "", ""),
        ("7", "a", ""),
        ("3", "", "The object on line 5 has no text key."),
    ]


def test_a_key_that_first_appears_late_is_a_column(tmp_path):
    table = read_table(write_file(tmp_path, '{"a": 1}\n' * 700 + '{"a": 2, "b": "x"}\n', "t.jsonl"))
    assert table["b"].tolist() == [""] * 700 + ["x"]


def test_parquet_values_read_as_a_csv_would_hold_them(tmp_path):
    frame = pd.DataFrame(
        {"id": [1.0, None], "at": [datetime(2130, 1, 2, 3, 4), None], "kind": pd.Categorical(["a", "b"])}
    )
    frame.to_parquet(tmp_path / "t.parquet")
    expected = [["1", "2130-01-02 03:04:00", "a"], ["", "", "b"]]
    assert read_table(tmp_path / "t.parquet").to_numpy().tolist() == expected
    assert read_table(frame).to_numpy().tolist() == expected
    frame.to_parquet(tmp_path / "parts", partition_cols=["kind"])
    assert read_table(tmp_path / "parts").to_numpy().tolist() == expected
    with pytest.raises(NotesiftError, match="not Parquet"):
        read_table(write_file(tmp_path, (tmp_path / "t.parquet").read_bytes()[:-9], "cut.parquet"))


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Export"], [], ["ID", "Text", "code", "day"], [7, "a_x000D_\nb", 593.7, date(2130, 1, 2)], [], [8]):
        workbook.active.append(row)
    workbook.active["A4"].number_format, workbook.active["C4"].number_format = "000", "0.00"
    workbook.create_sheet("About").append(["Made by the ward"])
    workbook.save(path := tmp_path / "notes.xlsx")
    assert read_table(path, expect=["text"]).to_numpy().tolist() == [
        ["007", "a\r\nb", "593.70", "2130-01-02"],
        ["8", "", "", ""],
    ]
    workbook.create_sheet("More").append(["id", "text"])
    workbook.save(path)
    with pytest.raises(NotesiftError, match="several sheets of data: Sheet, More"):
        read_notes(path)


def test_notes_that_excel_truncated_or_evaluated_are_detected(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["text"], ["a" * 32_767], ["=== Plan === DNR"], ["#NAME?"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "notes.xlsx")
    with open_notes(tmp_path / "notes.xlsx") as notes:
        truncated_item, formula, corrupt = notes
    assert "truncated" in truncated_item.error
    assert (formula.text, formula.error) == ("=== Plan === DNR", "")
    assert "formula" in corrupt.error


def test_a_directory_of_text_files(tmp_path):
    (tmp_path / "ward").mkdir()
    for name, content in {"02.txt": "\ufeffa\r\nb", "ward/1.TXT": "c", "._02.txt": "junk", "list.csv": "x"}.items():
        write_file(tmp_path, content, name)
    assert read_notes(tmp_path) == [("02", "a\r\nb"), ("ward/1", "c")]


def test_cmc_xml(tmp_path):
    xml = """<docs><doc id="01">
    <codes><code origin="CMC_MAJORITY">486</code><code origin="COMPANY1">786.2</code></codes>
    <texts><text type="CLINICAL_HISTORY">Cough.</text><text type="IMPRESSION">Pneumonia.</text></texts></doc></docs>"""
    table = read_table(write_file(tmp_path, xml, "r.xml"))
    assert table.to_numpy().tolist() == [["01", "CLINICAL HISTORY: Cough.\n\nIMPRESSION: Pneumonia.", "486"]]
    with pytest.raises(NotesiftError, match=r"not well-formed.*line 3"):
        read_table(write_file(tmp_path, xml[:-9], "r.xml"))


def test_an_omop_note_table(tmp_path):
    path = write_file(tmp_path, "note_id,person_id,note_date,note_title,note_text\n5,1,2130-01-02,Progress,No pain.\n")
    assert read_notes(path) == [("5", "No pain.")]


def test_where_and_withdrawn_notes(tmp_path):
    path = write_file(
        tmp_path, "CATEGORY,UNIT,ISERROR,TEXT\nPhysician ,a,,w\nNursing,a,1.0,x\nNursing,b,0,y\nEcho,a,NA,z\n"
    )
    assert read_notes(path) == [("1", "w"), ("3", "y"), ("4", "z")]
    assert len(read_notes(path, include_withdrawn=True)) == 4
    assert read_notes(path, where=("category=physician", "CATEGORY=Nursing")) == [("1", "w"), ("3", "y")]
    assert read_notes(path, where=("CATEGORY!=Echo", "UNIT=a")) == [("1", "w")]
    with open_notes(path, NoteOptions(where=("CATEGORY=Nursing", "CATEGORY=Eco"))) as notes:
        list(notes)
    assert notes.counts == {"read": 4, "filtered": 2, "withdrawn": 1}
    assert notes.selection.describe_unmatched_values() == [
        "No row has CATEGORY=Eco. Its values are echo, nursing, physician."
    ]


def test_only_some_columns_of_a_table_with_a_title(tmp_path):
    path = write_file(tmp_path, "Codes;;\nHADM_ID;SEQ;ICD9 CODE\n1;1;0389\n")
    assert read_table(path).columns.tolist() == ["HADM_ID", "SEQ", "ICD9 CODE"]
    assert read_table(path, only=["icd9_code"]).to_dict("list") == {"ICD9 CODE": ["0389"]}
    assert find_column(["Row.ID"], "note_id", "ROW_ID") == "Row.ID"


def test_a_misnamed_compressed_file_is_not_reported_as_an_encoding_error(tmp_path):
    (tmp_path / "notes.csv").write_bytes(gzip.compress(b"text\na\n"))
    with pytest.raises(NotesiftError, match="not text, but gzip"):
        read_table(tmp_path / "notes.csv")


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("text", ["Vitals:\nHR\t80", "Pain\nno cough, no rash", "Heparin\n5,000 units", "a\n1\tb\nc"])
def test_a_multiline_note_with_separators_is_one_row(tmp_path, text, separator):
    content = format_delimited([("id", "text"), ("1", text)], delimiter=separator)
    assert read_notes(write_file(tmp_path, content)) == [("1", text)]


def test_a_workbook_value_after_the_last_header_column_is_an_error(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["id", "text"], [1, "a", " "], [2, "No pain", "but DNR"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "notes.xlsx")
    with pytest.raises(NotesiftError, match="row 3: column 3 has a value, but the header ends at column 2"):
        read_notes(tmp_path / "notes.xlsx")


def test_a_csv_cell_at_the_excel_limit_is_a_failed_note(tmp_path):
    truncated = ["a" * 32_767, "😀" + "a" * 32_765, "a\r\n" + "a" * 32_765]
    complete = ["a" * 32_766, "a" * 32_768]
    with open_notes(
        write_file(tmp_path, format_delimited([text] for text in ["text", *truncated, *complete]))
    ) as notes:
        assert ["32,767" in note.error for note in notes] == [True, True, True, False, False]


def test_mixed_encodings_in_a_directory_are_never_misdecoded(tmp_path):
    write_file(tmp_path, "Café".encode("cp1252"), "a.txt")
    write_file(tmp_path, "38 °C", "b.txt")
    with pytest.raises(NotesiftError, match=r"a\.txt: the text is not utf-8\. Save this file as UTF-8"):
        read_notes(tmp_path)
    with pytest.raises(NotesiftError, match=r"b\.txt: the text is UTF-8, which --encoding cp1252 would corrupt"):
        read_notes(tmp_path, encoding="cp1252")
    write_file(tmp_path, "38 °C".encode("cp1252"), "b.txt")
    assert read_notes(tmp_path, encoding="cp1252") == [("a", "Café"), ("b", "38 °C")]


def test_mixed_encodings_in_one_file_are_never_misdecoded(tmp_path):
    path = write_file(tmp_path, "id,text\n1,Café\n".encode("cp1252") + "2,38 °C\n".encode())
    with pytest.raises(NotesiftError, match="line 3: the text is UTF-8"):
        read_notes(path, encoding="cp1252")
