import random

import numpy as np
import pandas as pd
import pytest

from notesift.annotations.options import AnnotationOptions
from notesift.annotations.predictions import read_predictions
from notesift.annotations.quotes import QuoteFinder
from notesift.annotations.reader import read_annotations
from notesift.corpora.tables import write_table
from notesift.errors import NotesiftError
from notesift.evaluation.evaluate import build_agreement_table
from notesift.terminology.code_system import ICD9CM

NOTE = "Seen at midnight. Family meeting held with\r\nher son \U0001f642 today. Plan: DNR/DNI. She wants to go home."
GOC_ANNOTATIONS = """\
"","ROW_ID","TEXT","COHORT","Hospice","Hospice.Text","Full.Code.Status","Full.Code.Status.Text","None","operator"
"1",7,"Full code. Hospice called.","train",1,"Hospice called",1,"Full code",0,"A"
"2",7,"Full code. Hospice called.","train",0,"",1,"full  code",0,"B"
"3",7,"Full code. Hospice called.","train",0,NA,1,"code",0,"C"
"4",8,"Stable.","validation",0,"",0,"",1,"A"
"5",8,"Stable.","validation",0,"",1,"Wishes everything done",0,"B"
"""


@pytest.fixture
def read_csv_text(tmp_path):
    def read_csv_text(content, name="annotations.csv", **options):
        (tmp_path / name).write_text(content)
        return read_annotations(tmp_path / name, AnnotationOptions(**options))

    return read_csv_text


def get_positive_labels(annotations):
    return [sorted(note.labels) for note in annotations.notes]


def test_goc_columns_written_by_r_are_renamed(read_csv_text):
    annotations = read_csv_text(GOC_ANNOTATIONS)
    first, second = annotations.notes
    assert annotations.labels == ("HOS", "COD")
    assert (first.note_id, first.cohort, second.cohort) == ("7", "train", "validation")
    assert first.passages == {"COD": ((0, 9), (5, 9))}
    assert first.quotes["HOS"] == ("Hospice called",)
    assert any("COD in data row 5" in remark for remark in annotations.remarks)
    assert not any("everything" in remark for remark in annotations.remarks)
    assert build_agreement_table(annotations).disagreements.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("majority", [["COD"], ["COD"]]),
        ("any", [["COD", "HOS"], ["COD"]]),
        ("all", [["COD"], []]),
        ("first", [["COD", "HOS"], []]),
    ],
)
def test_merge_rules(read_csv_text, rule, expected):
    assert get_positive_labels(read_csv_text(GOC_ANNOTATIONS, merge=rule)) == expected


def test_an_adjudicated_row_takes_precedence_and_is_excluded_from_kappa(read_csv_text):
    rows = "id,text,annotator,a,b\n1,x,P,1,1\n1,x,Q,1,1\n1,x,adjudicator,0,\n2,y,P,0,0\n2,y,Q,0,0\n"
    annotations = read_csv_text(rows)
    assert get_positive_labels(annotations) == [["b"], []]
    assert build_agreement_table(annotations).kappa.tolist() == [1, 1]


def test_an_annotators_later_row_corrects_the_earlier(read_csv_text):
    assert get_positive_labels(read_csv_text("id,text,reviewer,a,b\n1,x,P,1,1\n1,x,P,0,\n")) == [["b"]]


def test_a_blank_is_not_a_zero(read_csv_text):
    rows = "text,falls,delirium,age\nx,yes,,70\ny,FALSE,1.0,81\n"
    annotations = read_csv_text(rows)
    assert annotations.labels == ("falls", "delirium")
    np.testing.assert_array_equal(annotations.get_gold("delirium"), [np.nan, 1])
    assert "--blank-as-zero" in annotations.remarks[0]
    assert read_csv_text(rows, blank_as_zero=True).get_gold("delirium").tolist() == [0, 1]


@pytest.mark.parametrize(
    "cell", ["a b;c", "a b, c", "a b|c", "['a b', 'c']", '["a b","c"]', 'c("a b", "c")', "[a b, c]"]
)
def test_label_lists(cell):
    table = pd.DataFrame({"text": ["x", "y", "z"], "labels": [cell, None, "C"]})
    assert get_positive_labels(read_annotations(table)) == [["a b", "c"], [], ["c"]]


def test_rows_of_one_label_are_combined(read_csv_text):
    assert get_positive_labels(read_csv_text("id,text,label\n1,x,a\n1,x,b\n1,x,c\n2,y,\n")) == [["a", "b", "c"], []]


def test_codes_get_their_dots_and_zeros(read_csv_text):
    assert get_positive_labels(read_csv_text("text,codes\nx,59370 V1302\ny,0389;E8497\n")) == [
        ["593.70", "V13.02"],
        ["038.9", "E849.7"],
    ]
    assert get_positive_labels(read_csv_text("text,icd9\nx,38.9;486\n")) == [["038.9", "486"]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("text,a\nw,1\nx,0\ny,1\nz,2\n", "data row 4: a holds '2'"),
        ("id,text,a\n1,x,1\n1,y,0\n", "same id but different texts"),
        ("text,age\nx,70\n", "has no labels"),
        ("text,a\n", "no annotated notes"),
        ("id,a\n1,0\n", "--notes"),
        ("text,icd9_code\nx,J18.9\n", "ICD-9-CM"),
        ("text,icd9\nx,38\ny,59370\n", "leading zeros"),
        ("text,cohort,a\nx,train,1\ny,trian,0\n", "Expected train, validation"),
        ("id,text,cohort,a\n1,x,train,1\n1,x,test,0\n", "both cohorts"),
        ("text,draw_probability,a\nx,20,1\n", "Expected a probability"),
    ],
)
def test_bad_input_names_its_cause(read_csv_text, rows, message):
    with pytest.raises(NotesiftError, match=message):
        read_csv_text(rows)


def test_a_review_export(tmp_path):
    rows = {
        "note_id": ["1", "2", "3"],
        "text": ["- DNR. Was DNR.", "Well.", "DNI."],
        "reviewer": "r",
        "stratum": ["on", "none", ""],
        "draw_probability": [1, 0.05, None],
        "training_only": [0, 0, 1],
        "LIM": [1, 0, 1],
        "LIM Text": ["DNR", "", ""],
        "LIM Spans": ["2-5", "", ""],
        "HOS": [None, 0, None],
    }
    write_table(pd.DataFrame(rows), tmp_path / "review.csv")
    annotations = read_annotations(tmp_path / "review.csv")
    first = annotations.notes[0]
    assert annotations.labels == ("LIM", "HOS")
    assert (first.text, first.passages, first.unjudged) == ("- DNR. Was DNR.", {"LIM": ((2, 5),)}, {"HOS"})
    assert annotations.weights.tolist() == [1, 20, 1]
    assert [note.stratum for note in annotations.notes] == ["on", "none", None]
    assert [note.training_only for note in annotations.notes] == [False, False, True]


@pytest.fixture
def notes_file(tmp_path):
    (tmp_path / "notes.csv").write_text(
        "ROW_ID,SUBJECT_ID,HADM_ID,CATEGORY,ISERROR,TEXT\n"
        "1,5,100.0,Radiology ,,Cough.\n2,5,100.0,Nursing,,Slept.\n"
        "3,6,101,Radiology,1,Wrong.\n4,7,102,Radiology,,Fever.\n"
    )
    return tmp_path / "notes.csv"


def test_notes_give_the_text_and_columns_that_annotations_lack(read_csv_text, notes_file):
    annotations = read_csv_text("ROW_ID,a\n4,1\n2,0\n", notes=notes_file)
    assert (annotations.labels, annotations.texts) == (("a",), ["Fever.", "Slept."])
    assert [note.patient for note in annotations.notes] == ["7", "5"]
    assert annotations.get_column("category", "--by") == ["Radiology", "Nursing"]
    with pytest.raises(NotesiftError, match="belong to other texts"):
        read_csv_text("ROW_ID,TEXT,a\n1,Fever.,1\n2,Cough.,0\n", notes=notes_file)
    with pytest.raises(NotesiftError, match="1 of the 2 rows"):
        read_csv_text("ROW_ID,a\n1,1\n9,0\n", notes=notes_file)


def test_diagnoses_join_by_admission_and_never_read_icd10_as_icd9(read_csv_text, notes_file):
    rows = (
        "ROW_ID,HADM_ID,SEQ_NUM,ICD_CODE,ICD_VERSION\n4,100,1,7862,9\n3,100,2,486,9\n2,101,1,486,9\n1,102,1,E119,10\n"
    )
    annotations = read_csv_text(rows, notes=notes_file, where=("CATEGORY=radiology",))
    assert (annotations.texts, get_positive_labels(annotations), annotations.code_system) == (
        ["Cough."],
        [["486", "786.2"]],
        ICD9CM,
    )


def test_columns_named_by_codes_are_codes(read_csv_text):
    annotations = read_csv_text("text,486,486 Text,V13.02\nx,1,x,\ny,0,,0\n")
    assert (annotations.code_system, annotations.form, annotations.notes[0].unjudged) == (ICD9CM, "lists", {"V13.02"})


def test_cmc(read_csv_text):
    codes = '<code origin="CMC_MAJORITY">786.2</code><code origin="COMPANY1">486</code>'
    annotations = read_csv_text(
        f'<docs><doc id="9"><codes>{codes}</codes><text type="IMPRESSION">x</text></doc></docs>', "r.xml"
    )
    assert (annotations.form, get_positive_labels(annotations), annotations.notes[0].coders) == (
        "cmc",
        [["786.2"]],
        {"COMPANY1": {"486"}},
    )


@pytest.mark.parametrize(
    ("quotes", "passages", "is_complete"),
    [
        ("DNI", ["DNI"], True),
        ("family meeting held with her son", ["Family meeting held with\r\nher son"], True),
        ("wants to go homeDNR/DNI", ["DNR/DNI", "wants to go home"], True),
        ("Family meeting held She wants to go home.", ["Family meeting held", "She wants to go home"], True),
        ("son wants meeting today", [], False),
        ("Family meeting held with her daughter", ["Family meeting held with\r\nher"], False),
        ("comfort care", [], False),
    ],
)
def test_quotes(quotes, passages, is_complete):
    spans, result = QuoteFinder(NOTE).find_quotes(quotes)
    assert ([NOTE[start:end] for start, end in spans], result) == (passages, is_complete)


@pytest.mark.parametrize("seed", range(30))
def test_concatenated_quotes_are_located(seed):
    rng = random.Random(seed)
    sentences = [" ".join("".join(rng.choices("abcdéßİ", k=5)) for _ in range(6)) for _ in range(20)]
    text = ".\n".join(sentences)
    selected = rng.sample(sentences[::2], 3)
    spans, is_complete = QuoteFinder(text).find_quotes(rng.choice(["", " ", ", ", "\n"]).join(selected))
    assert is_complete
    assert {text[start:end] for start, end in spans} == set(selected)


@pytest.mark.parametrize(
    ("rows", "predicted", "scores"),
    [
        ("ROW_ID,Hospice,COD\n7,1,0\n8,0,0\n", {"7": {"HOS"}, "8": set()}, {}),
        ("ROW_ID,HOS\n7,0.8\n8,0\n", {}, {"7": {"HOS": 0.8}, "8": {}}),
        ("ROW_ID,HOS,HOS_score\n7,1,0.3\n", {"7": {"HOS"}}, {"7": {"HOS": 0.3}}),
        ("ROW_ID,labels\n7,HOS;COD\n8,\n99,HOS\n", {"7": {"HOS", "COD"}, "8": set()}, {}),
        ("ROW_ID,label,score\n7,HOS,0.8\n7,COD,0.1\n8,,\n", {}, {"7": {"HOS": 0.8, "COD": 0.1}, "8": {}}),
        ("ROW_ID,Hospice_prob,prob.COD\n7.0,0.8,0.1\n", {}, {"7": {"HOS": 0.8, "COD": 0.1}}),
        ("ROW_ID,HOS,HOS_pred,COD,pred_COD\n7,1,0,0,1\n", {"7": {"COD"}}, {}),
        ("ROW_ID,labels,predicted_labels\n7,HOS,COD\n", {"7": {"COD"}}, {}),
        ("ROW_ID,label,predicted\n7,HOS,COD\n", {"7": {"COD"}}, {}),
        ("ROW_ID,label,predicted\n7,HOS,1\n7,COD,0\n8,HOS,0\n", {"7": {"HOS"}, "8": set()}, {}),
        ("ROW_ID,label,value\n7,HOS,0.8\n7,COD,0\n", {}, {"7": {"HOS": 0.8, "COD": 0}}),
        ("ROW_ID,label,gold,score,predicted\n7,HOS,0,0.3,1\n", {"7": {"HOS"}}, {"7": {"HOS": 0.3}}),
    ],
)
def test_predictions(read_csv_text, tmp_path, rows, predicted, scores):
    (tmp_path / "other.csv").write_text(rows)
    predictions = read_predictions(tmp_path / "other.csv", "other", read_csv_text(GOC_ANNOTATIONS))
    assert (predictions.positive_labels, predictions.scores) == (predicted, scores)


@pytest.mark.parametrize("cell", ["", "NA", "none", "None", "[]", "()", "set()", "character(0)", "NULL"])
def test_empty_list_formats(cell):
    table = pd.DataFrame({"text": ["x", "y", "z"], "labels": ["('a', 'b')", cell, "('a',)"]})
    assert get_positive_labels(read_annotations(table)) == [["a", "b"], [], ["a"]]


def test_a_label_named_na(read_csv_text):
    assert get_positive_labels(read_csv_text("text,NA,K\nx,1,NA\ny,0,1\n")) == [["NA"], ["K"]]
    assert get_positive_labels(read_csv_text("text,labels\nx,NA;K\ny,['NA']\nz,\n")) == [["K", "NA"], ["NA"], []]
    assert get_positive_labels(read_csv_text("text,codes\nx,486;NA\ny,NA\n")) == [["486"], []]
    with pytest.raises(NotesiftError, match=r"data row 2.*may mean none"):
        read_csv_text("text,labels\nx,NA;K\ny,NA\n")


@pytest.mark.parametrize("header", ["label,value", "variable,value", "name,value", "label,present"])
def test_a_row_for_each_note_and_label(read_csv_text, header):
    rows = f"text,{header}\nx,a,1\ny,a,0\nz,a,NA\nx,b,0\ny,b,1\nz,b,1\nw,b,0\n"
    annotations = read_csv_text(rows)
    assert (annotations.labels, annotations.form, annotations.ratings) == (("a", "b"), "columns", {})
    np.testing.assert_array_equal(
        [annotations.get_gold("a"), annotations.get_gold("b")], [[1, 0, np.nan, np.nan], [0, 1, 1, 0]]
    )
    assert read_csv_text(rows, blank_as_zero=True).get_gold("a").tolist() == [1, 0, 0, 0]


def test_two_annotators_rows_for_each_label(read_csv_text):
    rows = "id,text,rater,label,value\n1,x,P,a,1\n1,x,P,b,0\n1,x,Q,a,0\n1,x,Q,b,0\n"
    assert (get_positive_labels(read_csv_text(rows)), get_positive_labels(read_csv_text(rows, merge="all"))) == (
        [["a"]],
        [[]],
    )
    assert build_agreement_table(read_csv_text(rows)).disagreements.tolist() == [1, 0]


def test_an_ambiguous_value_column_is_rejected(read_csv_text):
    rows = "id,text,label,holds\n1,x,a,1\n1,x,b,0\n"
    with pytest.raises(NotesiftError, match="holds differs"):
        read_csv_text(rows)
    assert get_positive_labels(read_csv_text(rows, label_column="label")) == [["a", "b"]]


def test_labels_option_selects_binary_columns_over_a_list_column(read_csv_text):
    rows = "text,tags,falls\nx,icu,1\ny,ward,0\n"
    assert any("falls" in remark for remark in read_csv_text(rows).remarks)
    assert get_positive_labels(read_csv_text(rows, labels="falls")) == [["falls"], []]


def test_a_requested_derived_label_reads_its_sources(read_csv_text):
    assert read_csv_text("text,CAR,FAM,LIM\nx,1,0,0\n", labels=("CIM",)).labels == ("CAR", "LIM")
    assert read_csv_text("text,CAR,CIM\nx,1,1\n", labels=("CIM",)).labels == ("CIM",)


def test_missing_unit_ids_are_empty_and_differing_cells_are_joined(read_csv_text):
    annotations = read_csv_text("id,HADM_ID,rater,text,a\n1,5.0,P,,1\n1,5.0,Q,x,1\n2,NA,P,y,0\n3,\\N,P,y,0\n")
    assert annotations.texts == ["x", "y", "y"]
    assert annotations.get_unit_ids("admission") == ["5", "", ""]
    assert annotations.get_column("rater", "--by") == ["P;Q", "P", "P"]
    assert any("1 notes duplicate another note's text" in remark for remark in annotations.remarks)


@pytest.mark.parametrize("header", ["DX1,DX2", "icd9,icd9.1", "icd9_code_1,icd9_code_2", "code,code2"])
def test_numbered_columns_of_codes_are_one_list(read_csv_text, header):
    assert get_positive_labels(read_csv_text(f"text,{header}\nx,486,7862\ny,V1302,NA\nz,,\n")) == [
        ["486", "786.2"],
        ["V13.02"],
        [],
    ]


def test_numbered_columns_of_answers_stay_labels(read_csv_text):
    assert get_positive_labels(read_csv_text("text,label1,label2\nx,1,0\n")) == [["label1"]]


def test_a_graded_column_is_not_dropped_silently(read_csv_text):
    annotations = read_csv_text("text,a,b\nw,1,0\nx,0,1\ny,0,-1\nz,0,-1\n")
    assert annotations.labels == ("a",)
    assert annotations.remarks == ("Not read as labels, because they contain values other than 0 and 1: b.",)


@pytest.mark.parametrize(
    ("positive", "negative"),
    [("Present", "Absent"), ("1E+00", "0E+00"), ("1.00E+00", "0.00E+00"), ("1.000", "0.000"), ("POSITIVE", "negative")],
)
def test_unambiguous_codings_are_read_as_labels(read_csv_text, positive, negative):
    assert get_positive_labels(read_csv_text(f"text,a,b\nx,1,{positive}\ny,0,{negative}\n")) == [["a", "b"], []]


def test_class_names_in_a_list_column_stay_labels(read_csv_text):
    assert get_positive_labels(read_csv_text("text,label\nx,positive\ny,negative\n")) == [["positive"], ["negative"]]


def test_a_column_coded_1_and_2_is_reported(read_csv_text):
    annotations = read_csv_text("text,a,b\nx,1,1\ny,0,2\n")
    assert annotations.remarks == ("Not read as labels, because they contain values other than 0 and 1: b.",)
    with pytest.raises(NotesiftError, match="value holds '2'"):
        read_csv_text("id,text,label,value\n1,x,a,1\n2,y,a,2\n")


@pytest.mark.parametrize("text", ["#NAME?", "#VALUE!", "a" * 32_767], ids=["name", "value", "truncated"])
def test_a_note_corrupted_by_a_spreadsheet_is_excluded(read_csv_text, text):
    annotations = read_csv_text(f"id,text,a\n7,{text},1\n8,y,0\n")
    assert annotations.texts == ["y"]
    assert "corrupted by a spreadsheet, and are excluded: 7." in annotations.remarks[0]


@pytest.mark.parametrize("other_codes", ["486", "59370", "0389;486"])
def test_a_code_without_its_leading_zero_is_rejected(read_csv_text, other_codes):
    with pytest.raises(NotesiftError, match=r"data row 1: .*389 may be 038\.9"):
        read_csv_text(f"text,codes\nx,389\ny,{other_codes}\n")


@pytest.mark.parametrize("other_code", ["0389", "428", "780.6"])
def test_a_category_is_read_as_written_where_the_file_is_unambiguous(read_csv_text, other_code):
    assert get_positive_labels(read_csv_text(f"text,codes\nx,389\ny,{other_code}\n"))[0] == ["389"]


def test_a_code_that_is_billable_either_way_is_reported(read_csv_text):
    annotations = read_csv_text("text,codes\nx,311\n")
    assert get_positive_labels(annotations) == [["311"]]
    assert "311 (or 031.1)" in annotations.remarks[0]


def test_predicted_codes_get_their_leading_zeros(read_csv_text, tmp_path):
    annotations = read_csv_text("id,text,codes\n1,x,038.9\n")
    (tmp_path / "predicted.csv").write_text("id,codes\n1,38.9\n")
    assert read_predictions(tmp_path / "predicted.csv", "other", annotations).positive_labels == {"1": {"038.9"}}
