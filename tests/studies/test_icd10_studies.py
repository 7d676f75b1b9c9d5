"""The comorbidity and readmission studies on ICD-10 and mixed-version tables, in MIMIC-IV's layout."""

import pandas as pd
import pytest

import notesift
from notesift.errors import NotesiftError

# Two kinds of patient: heart failure with hypertension, and COPD with hyponatremia. The first code is the principal.
CODES = {9: (["486", "4280", "4019"], ["486", "496", "2761"]), 10: (["J189", "I509", "I10"], ["J189", "J449", "E871"])}


def build_diagnoses(versions):
    rows = [
        (index, 100 + index, order, code, version)
        for index, version in enumerate(versions)
        for order, code in enumerate(CODES[version][index % 2], 1)
    ]
    return pd.DataFrame(rows, columns=["subject_id", "hadm_id", "seq_num", "icd_code", "icd_version"])


def test_mixed_versions_cluster_by_disease_and_not_by_version(tmp_path):
    study = notesift.comorbidity(build_diagnoses([9] * 10 + [10] * 10), tmp_path / "out", clusters=2)
    assert study.clustering.projection.terms.tolist() == ["276", "401", "428", "496"]
    clusters = study.assignments["cluster"].tolist()
    assert clusters in ([1, 2] * 10, [2, 1] * 10)
    assert pd.read_csv(tmp_path / "out/code_translations.csv")["count"].sum() == 30
    assigned = notesift.comorbidity(build_diagnoses([10] * 20), clustering=tmp_path / "out")
    assert assigned.assignments["cluster"].tolist() == clusters


def test_icd10_only_table_keeps_its_codes():
    study = notesift.comorbidity(build_diagnoses([10] * 10), clusters=2)
    assert study.clustering.projection.terms.tolist() == ["E87", "I10", "I50", "J44"]
    assert "Heart failure" in study.clustering.discriminative_codes["title"].tolist()
    with pytest.raises(NotesiftError, match="fitted on ICD-10-CM codes only"):
        notesift.comorbidity(build_diagnoses([9, 10]), clustering=study.clustering)


def test_readmission_pools_diagnoses_of_both_versions(tmp_path):
    header = "ICD-9-CM CODE,CCS CATEGORY,CCS CATEGORY DESCRIPTION\n"
    (tmp_path / "dxref.csv").write_text(header + "4280,108,Heart failure\n4289,108,Heart failure\n496,127,COPD\n")
    (tmp_path / "prref.csv").write_text(header + "0066,45,PTCA\n")
    diagnoses = build_diagnoses([9] * 10 + [10] * 10)
    stays = diagnoses[["subject_id", "hadm_id"]].drop_duplicates()
    procedures = stays.assign(icd_code=["0066"] * 10 + ["02703ZZ"] * 10, icd_version=[9] * 10 + [10] * 10)
    diagnoses.loc[diagnoses["icd_code"] == "E871", "icd_code"] = "U071"
    study = notesift.readmission(
        stays.assign(admittime="2150-01-01", dischtime="2150-01-05"),
        ccs=tmp_path,
        diagnoses=diagnoses,
        procedures=procedures,
        depth=1,
        min_patients=5,
    )
    sizes = study.rough_clusters.query("procedure == 'any' and included != ''").set_index("included")["patients"]
    assert sizes.to_dict() == {"108": 10, "127": 10, "U07": 5}
    assert study.procedures[["procedure", "title", "patients"]].to_numpy().tolist() == [
        ["45", "PTCA", 10],
        ["pcs:027", "Dilation, heart and great vessels", 10],
    ]


def test_output_of_the_icd10_model_is_read_as_codes(tmp_path):
    notes = pd.DataFrame({"note_id": range(6), "text": ["Impression: Pneumonia.", "Impression: Hydronephrosis."] * 3})
    notes.to_csv(tmp_path / "notes.csv", index=False)
    notesift.label_file(tmp_path / "notes.csv", tmp_path / "labels.csv", "icd10")
    study = notesift.comorbidity(tmp_path / "labels.csv", clusters=2)
    assert study.clustering.projection.terms.tolist() == ["J18", "N13"]
