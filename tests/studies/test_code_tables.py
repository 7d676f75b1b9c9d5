import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notesift.errors import NotesiftError
from notesift.studies.inputs.code_tables import read_codes
from notesift.studies.inputs.code_versions import unify_versions
from notesift.terminology import icd, icd10
from notesift.terminology.ccs import find_ccs_file, read_ccs
from notesift.terminology.translation import translate_to_icd9

BILLABLE = [code for code in icd.load_titles() if icd.is_billable(code)]


def read_code_columns(columns, **options):
    return read_codes(pd.DataFrame(columns), ["id"], **options)[0]


def list_code_rows(codes):
    return sorted(codes.table.itertuples(index=False, name=None))


def test_long_and_wide_formats_agree():
    long = read_code_columns(
        {"id": [1, 1, 2, 2], "SEQ_NUM": [2, 1, 1, 2], "ICD9_CODE": ["0389", "4280", "V4581", "E8497"]}
    )
    wide = read_code_columns({"id": [1, 2], "DX10": ["038.9", ""], "DX2": ["?", "e849.7 "], "DX1": ["428.0", "V45.81"]})
    expected = [("1", "038.9", False), ("1", "428.0", True), ("2", "E849.7", False), ("2", "V45.81", True)]
    assert list_code_rows(long) == list_code_rows(wide) == expected


@given(st.lists(st.sampled_from(BILLABLE), min_size=1, max_size=30))
def test_every_code_reads_the_same_with_and_without_its_dot(codes):
    codes = [*codes, "038.9"]
    for raw_codes in (codes, [icd.strip_dot(code) for code in codes]):
        assert read_code_columns({"id": range(len(codes)), "code": raw_codes}).table["code"].tolist() == codes


def test_lists_in_a_cell_and_spreadsheet_marks():
    cells = ["4019; 4280", "250.00 V44.0", '="0389"', "250,83", "486.0", "4019.0", "2,768", "25 060"]
    actual = read_code_columns({"id": range(8), "codes": cells}).table["code"].tolist()
    assert actual == ["401.9", "428.0", "250.00", "V44.0", "038.9", "250.83", "486", "401.9", "276.8", "250.60"]
    assert list_code_rows(read_code_columns({"id": [1, "Total"], "code": ["486", "486"]})) == [("1", "486", False)]


def test_wildcard_skips_code_metadata_columns():
    codes = read_code_columns(
        {"id": [1], "DX1": "486", "DX2": "4280", "DXCCS1": "122", "DXPOA1": "Y", "DXVER": 9}, patterns=["dx*"]
    )
    assert list_code_rows(codes) == [("1", "428.0", False), ("1", "486", True)]


def test_no_principal_is_assumed_when_the_first_column_is_not_named():
    codes = read_code_columns({"id": [1], "DX1": "486", "DX2": "4280", "DX3": "4019"}, patterns=["DX2", "DX3"])
    assert (codes.principal_column, codes.table["principal"].any()) == (None, False)


def test_icd10_rows_are_never_read_as_icd9():
    columns = {"id": [1, 1, 2, 2, 3], "icd_code": ["E871", "I10", "E871", "4019", "E860"]}
    for version in ({"icd_version": [10, 10, 9, 9, 10]}, {}):
        codes = read_code_columns(columns | version)
        assert codes.table["code"].tolist() == ["E87.1", "I10", "E871", "401.9", "E86.0"]
        assert unify_versions(codes).table["code"].tolist() == ["276.1", "401.9", "E871", "401.9", "276.51"]
    assert read_code_columns({"id": [1], "code": ["0016070"]}, kind="procedure").table["code"].tolist() == ["0016070"]


def test_v_codes_of_the_two_versions_stay_distinct():
    codes = read_code_columns({"id": [1, 2], "icd_code": ["V4352", "V4352"], "icd_version": [9, 10]})
    assert codes.table["code"].tolist() == ["V43.52", "icd10:V43.52"]


def test_code_that_contradicts_its_version_is_counted():
    codes = read_code_columns({"id": [1, 2], "icd_code": ["I10", "4019"], "icd_version": [10, 10]})
    assert codes.table["code"].tolist() == ["I10"]
    assert codes.remarks[-1].endswith("of their version, left out: 1.")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("I10", ("401.9",)),
        ("J44.9", ("496",)),
        ("I25.10", ("414.01",)),
        ("I11.0", ("402.91",)),
        ("A41.9", ("038.9", "995.91")),
        ("N18.30", ("585.3",)),
        ("I50", ("428",)),
        ("T81.41XA", ("998.59",)),
        ("U07.1", ()),
    ],
)
def test_translation_to_icd9(code, expected):
    assert translate_to_icd9(code) == expected


def test_every_icd10_category_translates_to_valid_codes():
    categories = [code for code in icd10.load_titles() if len(code) == 3]
    assert all(icd.is_valid(target) for category in categories for target in translate_to_icd9(category))


def test_translation_keeps_codes_without_an_equivalent():
    codes = unify_versions(read_code_columns({"id": [1, 2], "DX1": ["A419", "486"], "DX2": ["U071", ""]}))
    expected = [("1", "038.9", True), ("1", "995.91", True), ("1", "U07.1", False), ("2", "486", True)]
    assert list_code_rows(codes) == expected
    assert "1 with no equivalent keep their ICD-10-CM code, such as U07.1." in codes.remarks[-1]


def test_unambiguous_leading_zeros_are_restored():
    actual = read_code_columns({"id": range(4), "code": ["38", "8", "38.9", "250.83"]}).table["code"].tolist()
    assert actual == ["038", "008", "038.9", "250.83"]


@pytest.mark.parametrize("truncated_code", ["42", "389"])
def test_lost_zeros_without_dots_are_rejected(truncated_code):
    cells = [*(icd.strip_dot(code) for code in BILLABLE[3000:3030]), truncated_code]
    with pytest.raises(NotesiftError, match=f"leading zeros, as {truncated_code}"):
        read_code_columns({"id": range(len(cells)), "DX1": cells, "DX2": "0389"})


def test_non_code_column_is_rejected():
    with pytest.raises(NotesiftError, match="most values in DX2 are not ICD"):
        read_code_columns({"id": [1, 2], "DX1": ["486", "4280"], "DX2": ["sepsis", "stroke"]})


def test_label_output_as_codes(tmp_path):
    rows = [
        {"note_id": "a", "id": "1", "labels": {"icd9": ["486", "593.70"], "goc": ["LIM"]}},
        {"note_id": "b", "id": "2", "labels": {"icd9": [], "goc": []}},
        {"note_id": "c", "id": "3", "error": "too long"},
    ]
    (tmp_path / "labels.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    codes, _ = read_codes(tmp_path / "labels.jsonl", ["id"])
    assert codes.table["code"].tolist() == ["486", "593.70", "goc_LIM"]
    assert codes.table["id"].cat.categories.tolist() == ["1", "2"]


def test_map_in_the_published_layout(tmp_path):
    (tmp_path / "$dxref 2015.csv").write_text(
        "NOTE: A line above the header.\n"
        "'ICD-9-CM CODE','CCS CATEGORY','CCS CATEGORY DESCRIPTION','ICD-9-CM CODE DESCRIPTION'\n"
        "'     ','0    ','None',\"NONE\"\n"
        "'4280 ','7    ','Heart  ',\"ONE, TWO\"\n'4281 ','7    ','Heart  ',\"B\"\n"
        "'25000','8    ','Plain',\"C\"\n'25010','9    ','Other',\"D\"\n"
    )
    ccs = read_ccs(find_ccs_file(tmp_path, "diagnosis"))
    assert ccs.titles == {"7": "Heart", "8": "Plain", "9": "Other"}
    assert ccs.map_codes(["428.0", "428", "250", "250.1", "486"]) == ["7", "7", None, "9", None]
    with pytest.raises(NotesiftError, match="prref"):
        find_ccs_file(tmp_path, "procedure")


@pytest.mark.parametrize(
    ("kind", "cells"), [("procedure", ["66.0", "3995.0", ""]), ("diagnosis", ["42,0", "389,0", "4019,0"])]
)
def test_column_of_floats_is_not_read_as_dotted_codes(kind, cells):
    with pytest.raises(NotesiftError, match="lost their leading zeros"):
        read_code_columns({"id": range(3), "code": cells}, kind=kind)
