import pandas as pd
import pytest

from notesift.errors import NotesiftError
from notesift.studies.inputs.admissions import AdmissionOptions, find_admission_files, read_admissions


def write_and_read_tables(path, **tables):
    for name, text in tables.items():
        (path / f"{name}.csv").write_text(text)
    return read_admissions(find_admission_files(path), AdmissionOptions())


def test_mimic_iii_with_a_shifted_birth(tmp_path):
    admissions = write_and_read_tables(
        tmp_path,
        ADMISSIONS="SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME,DEATHTIME,DISCHARGE_LOCATION,ETHNICITY,DIAGNOSIS\n"
        "1,10,2150-03-01 08:00:00,2150-03-04 09:00:00,,SHORT TERM HOSPITAL,HISPANIC/LATINO - CUBAN,SEPSIS\n"
        "2,20,2150-03-01 08:00:00,2150-03-04 09:00:00,2150-03-04 09:00:00,,UNABLE TO OBTAIN,STROKE\n",
        PATIENTS="SUBJECT_ID,GENDER,DOB\n1,F,2085-03-02 00:00:00\n2,M,1850-03-01 00:00:00\n",
        PROCEDURES_ICD="SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE\n1,10,1,0066\n",
    )
    actual = admissions.stays[["age", "sex", "race", "died", "transferred"]].fillna({"race": ""})
    assert actual.to_numpy().tolist() == [[64, "female", "hispanic", 0, True], [90, "male", "", 1, False]]
    assert admissions.procedures.table.to_numpy().tolist() == [["10", "00.66", True]]
    assert admissions.diagnoses is None


def test_mimic_iv_ages_come_from_the_anchor(tmp_path):
    admissions = write_and_read_tables(
        tmp_path,
        admissions="subject_id,hadm_id,admittime,dischtime,race\n1,10,2183-01-01,2183-01-02,WHITE - RUSSIAN\n",
        patients="subject_id,gender,anchor_age,anchor_year\n1,F,52,2180\n",
    )
    assert admissions.stays[["age", "race"]].to_numpy().tolist() == [[55, "white"]]


def test_medicare_claims_use_only_the_first_procedure_column(tmp_path):
    admissions = write_and_read_tables(
        tmp_path,
        inpatient="DESYNPUF_ID,CLM_ID,CLM_ADMSN_DT,NCH_BENE_DSCHRG_DT,ICD9_DGNS_CD_1,ICD9_PRCDR_CD_1,ICD9_PRCDR_CD_2\n"
        "A,1,20090412,20090418,486,,4019\nA,2,20090512,20090518,486,3995,25000\n",
        beneficiaries="DESYNPUF_ID,BENE_BIRTH_DT,BENE_DEATH_DT,BENE_SEX_IDENT_CD,BENE_RACE_CD\n"
        "A,19430101,,2,5\nA,19430101,20100301,2,5\n",
    )
    assert admissions.procedures.table.to_numpy().tolist() == [["2", "39.95", True]]
    assert admissions.stays[["age", "sex", "race", "death"]].iloc[0].tolist() == [
        *(66, "female", "hispanic"),
        pd.Timestamp("2010-03-01"),
    ]


def test_missing_or_mismatched_tables_are_rejected(tmp_path):
    with pytest.raises(NotesiftError, match="no ADMISSIONS table"):
        find_admission_files(tmp_path)
    with pytest.raises(NotesiftError, match="Use the same id format"):
        write_and_read_tables(
            tmp_path,
            admissions="subject_id,hadm_id,admittime,dischtime\n1,10,2183-01-01,2183-01-02\n",
            diagnoses_icd="hadm_id,icd_code\n99,486\n",
        )


# Every discharge location of MIMIC-III and MIMIC-IV, and common spellings of the CMS discharge statuses.
TRANSFERS = """SHORT TERM HOSPITAL; DISC-TRAN CANCER/CHLDRN H; DISC-TRAN TO FEDERAL HC; ACUTE HOSPITAL;
Discharged/transferred to a short-term general hospital; Acute care hospital; Critical Access Hospital"""
DEATHS = "DEAD/EXPIRED; DIED"
OTHERS = """HOME; HOME HEALTH CARE; HOME WITH HOME IV PROVIDR; SNF; SNF-MEDICAID ONLY CERTIF; ICF; OTHER FACILITY;
REHAB/DISTINCT PART HOSP; LONG TERM CARE HOSPITAL; DISCH-TRAN TO PSYCH HOSP; HOSPICE-HOME; HOSPICE-MEDICAL FACILITY;
LEFT AGAINST MEDICAL ADVI; SKILLED NURSING FACILITY; REHAB; CHRONIC/LONG TERM ACUTE CARE; HOSPICE; AGAINST ADVICE;
PSYCH FACILITY; ASSISTED LIVING; HEALTHCARE FACILITY; Long-term acute care hospital; Sub-acute hospital; """


def test_discharge_locations_are_classified():
    expected = {
        location.strip(): flags
        for locations, flags in ((TRANSFERS, (True, False)), (DEATHS, (False, True)), (OTHERS, (False, False)))
        for location in locations.split(";")
    }
    table = pd.DataFrame(
        {"subject_id": 1, "admittime": "2020-01-01", "dischtime": "2020-01-02", "discharge_location": list(expected)}
    )
    stays = read_admissions({"stays": table}, AdmissionOptions()).stays
    assert dict(zip(expected, zip(stays["transferred"], stays["died"] == 1, strict=True), strict=True)) == expected
