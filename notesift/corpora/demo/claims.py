"""Fictional claims and admissions, drawn at random around a few patterns that the studies should find."""

import numpy as np
import pandas as pd

_PATIENTS = 1200
_DAY = np.timedelta64(1, "D")
_NOTE = "A fictional grouping for notesift's demo. It is not AHRQ's CCS."

# Four kinds of patient, from the mildest to the most severe.
_PROFILES = (
    ("71590", "73300", "53081", "2449", "311", "7242"),
    ("496", "3051", "32723", "49390", "4168", "V462"),
    ("25060", "3572", "5853", "40390", "36201", "27801"),
    ("4280", "42731", "41401", "V5861", "412", "4241"),
)
_PRINCIPAL = ("486", "41071", "0389", "82021", "43491")
_ANAEMIA, _LOW_POTASSIUM, _HYPERTENSION = "2859", "2768", "4019"
_DIAGNOSIS_GROUPS = {
    "Anaemia": (_ANAEMIA,),
    "Low potassium": (_LOW_POTASSIUM,),
    "Hypertension": (_HYPERTENSION,),
    "Joints and other": _PROFILES[0],
    "Lung disease": _PROFILES[1],
    "Diabetes and kidney": _PROFILES[2],
    "Heart disease": _PROFILES[3],
    **{f"Acute illness {number}": (code,) for number, code in enumerate(_PRINCIPAL, 1)},
}
_PROCEDURE_GROUPS = {
    "Joint replacement": ("8154", "8151"),
    "Heart procedure": ("0066", "3722", "3612"),
    "Dialysis": ("3995",),
    "Transfusion": ("9904",),
    "Endoscopy": ("4513", "4523"),
}


def generate_claim_tables() -> dict[str, pd.DataFrame]:
    """By file name: rehabilitation claims, tables in the shape of MIMIC-III's, and a grouping in the shape of CCS."""
    random = np.random.default_rng(8)
    return {
        "claims.csv": _generate_claims(random),
        **_generate_admissions(random),
        "ccs/dxref.csv": _build_grouping(_DIAGNOSIS_GROUPS),
        "ccs/prref.csv": _build_grouping(_PROCEDURE_GROUPS),
    }


def _generate_diagnoses(random: np.random.Generator, profile: int) -> list[str]:
    profile_codes = random.choice(_PROFILES[profile], random.integers(3, 6), replace=False).tolist()
    common = [code for code in (_HYPERTENSION, _ANAEMIA, _LOW_POTASSIUM) if random.random() < 0.35]
    return [str(random.choice(_PRINCIPAL)), *profile_codes, *common]


def _generate_claims(random: np.random.Generator) -> pd.DataFrame:
    """The more severe a profile, the less function its patients gain."""
    rows = []
    for visit in range(1, _PATIENTS // 2 + 1):
        profile, age, start = int(random.integers(4)), int(random.integers(45, 95)), round(random.normal(70, 10))
        gain = round(14 - 4 * profile - (age - 70) / 8 + random.normal(0, 6))
        row = {"visit_id": visit, "age": age, "sex": "FM"[random.integers(2)]}
        codes = {
            f"DX{sequence_number}": code for sequence_number, code in enumerate(_generate_diagnoses(random, profile), 1)
        }
        rows.append(row | {"function_in": start, "function_out": start + gain} | codes)
    return pd.DataFrame(rows)


def _generate_admissions(random: np.random.Generator) -> dict[str, pd.DataFrame]:
    """Patients with anaemia are readmitted more often. Low potassium makes no difference."""
    patients, diagnoses, procedures = [], [], []
    admissions: list[tuple[object, ...]] = []
    codes_by_group = list(_PROCEDURE_GROUPS.values())
    for subject in range(5001, 5001 + _PATIENTS):
        day = np.datetime64("2150-01-01") + random.integers(700) * _DAY
        birth_day = day - random.integers(25 * 365, 89 * 365) * _DAY
        patients.append((subject, "FM"[random.integers(2)], str(birth_day)))
        race = random.choice(["WHITE", "BLACK/AFRICAN AMERICAN", "HISPANIC OR LATINO"], p=[0.6, 0.25, 0.15])
        codes, group = _generate_diagnoses(random, int(random.integers(4))), int(random.integers(3))
        while True:
            admission_id, discharge_day, died = (
                50001 + len(admissions),
                day + random.integers(1, 12) * _DAY,
                random.random() < 0.03,
            )
            admissions.append((subject, admission_id, f"{day} 09:30:00", f"{discharge_day} 15:00:00", race, int(died)))
            diagnoses += [
                (subject, admission_id, sequence_number, code) for sequence_number, code in enumerate(codes, 1)
            ]
            if random.random() < 0.9:
                procedures.append((subject, admission_id, 1, random.choice(codes_by_group[group])))
            if died or random.random() > (0.45 if _ANAEMIA in codes else 0.15):
                break
            day, group = (
                discharge_day + int(random.exponential(11)) * _DAY,
                int(random.choice([group, 3, 4], p=[0.5, 0.3, 0.2])),
            )
    admission_columns = ["SUBJECT_ID", "HADM_ID", "ADMITTIME", "DISCHTIME", "ETHNICITY", "HOSPITAL_EXPIRE_FLAG"]
    code_columns = ["SUBJECT_ID", "HADM_ID", "SEQ_NUM", "ICD9_CODE"]
    return {
        "mimic/PATIENTS.csv": pd.DataFrame(patients, columns=["SUBJECT_ID", "GENDER", "DOB"]),
        "mimic/ADMISSIONS.csv": pd.DataFrame(admissions, columns=admission_columns),
        "mimic/DIAGNOSES_ICD.csv": pd.DataFrame(diagnoses, columns=code_columns),
        "mimic/PROCEDURES_ICD.csv": pd.DataFrame(procedures, columns=code_columns),
    }


def _build_grouping(groups: dict[str, tuple[str, ...]]) -> pd.DataFrame:
    rows = [(code, number, title, _NOTE) for number, (title, codes) in enumerate(groups.items(), 1) for code in codes]
    return pd.DataFrame(rows, columns=["ICD-9-CM CODE", "CCS CATEGORY", "CCS CATEGORY DESCRIPTION", "NOTE"])
