"""Reader for admissions with their demographics and codes, from a directory of MIMIC tables or a claims file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from notesift.corpora.columns import (
    describe_columns,
    find_column,
    get_candidate_names,
    normalize_column_name,
    require_column,
)
from notesift.corpora.notes import ADMISSION_COLUMNS, PATIENT_COLUMNS
from notesift.corpora.numbers import parse_numbers
from notesift.corpora.tables import read_table
from notesift.corpora.values import DateOrder, clean_ids, normalize_missing, parse_times
from notesift.errors import NotesiftError
from notesift.studies.inputs.code_columns import (
    VERSION_COLUMNS,
    find_code_columns,
    find_principal_column,
    is_code_column_candidate,
)
from notesift.studies.inputs.code_tables import Codes, extract_codes, read_codes
from notesift.studies.output import Table, format_count_warnings
from notesift.terminology.icd import Kind

PERSON_COLUMNS = (*PATIENT_COLUMNS, "desynpuf_id", "bene_id", "patient_nbr", "member_id")
ADMISSION_ID_COLUMNS = (*ADMISSION_COLUMNS, "clm_id", "claim_id")
_ADMIT_COLUMNS = ("admittime", "clm_admsn_dt", "admit_date", "admission_date", "admitted", "visit_start_date")
_DISCHARGE_COLUMNS = ("dischtime", "nch_bene_dschrg_dt", "discharge_date", "disch_date", "discharged", "visit_end_date")
_DEATH_FLAG_COLUMNS = ("hospital_expire_flag", "died", "died_in_hospital")
_DEATH_TIME_COLUMNS = ("deathtime",)
_DESTINATION_COLUMNS = ("discharge_location", "discharge_disposition", "disposition")
# The acute care destinations among the CMS discharge statuses: 02, 05, 43 and 66. Long-term acute care is not one.
_ACUTE_TRANSFER = (
    r"^(?!.*long.term).*\b(?:(?:short.term|(?<!sub.)(?<!non.)(?<!post.)acute)(?: general| care)* hosp"
    r"|cancer/chldrn|cancer center|children'?s hosp|federal (?:hc|hosp|health)|critical access)"
)
_TABLE_NAME_PATTERNS = {
    "stays": r"admissions|.*inpatient.*",
    "patients": r"patients|.*beneficiar.*",
    "diagnoses": r"diagnosesicd",
    "procedures": r"proceduresicd",
}
_DEMOGRAPHIC_ALIASES = {
    "born": ("dob", "bene_birth_dt", "birth_date", "date_of_birth", "birth_datetime"),
    "death": ("dod", "bene_death_dt", "death_date", "date_of_death"),
    "age": ("age", "admission_age"),
    "anchor_age": ("anchor_age",),
    "anchor_year": ("anchor_year",),
    "sex": ("gender", "sex", "bene_sex_ident_cd", "female"),
    "race": ("race", "ethnicity", "bene_race_cd"),
}
DEMOGRAPHIC_COLUMNS = tuple(name for names in _DEMOGRAPHIC_ALIASES.values() for name in names)

_SEXES = {"f": "female", "m": "male"}
_RACES = {
    "white|caucasian": "white",
    "black|african": "black",
    "hispanic|latin": "hispanic",
    "asian|nativehawaiian|pacific": "asian or pacific islander",
    "americanindian|native": "native american",
    "other|multi": "other",
    "unknown|unable|patientdeclined|declined|$": "",
}
# Numeric codings are source-specific, so they are decoded only for columns whose name identifies the source.
_NUMERIC_CODINGS = {
    "benesexidentcd": {"0": "", "1": "male", "2": "female"},
    "female": {"0": "male", "1": "female"},
    "beneracecd": dict(zip("0123456", ("", "white", "black", "other", "asian", "hispanic", "native"), strict=True)),
}


@dataclass(frozen=True, slots=True)
class AdmissionOptions:
    """Reader options. A column name is needed only where the column has no standard name."""

    id_column: str | None = None
    patient_column: str | None = None
    admit_column: str | None = None
    discharge_column: str | None = None
    code_columns: Sequence[str] = ()
    procedure_column: str | None = None
    date_order: DateOrder | None = None
    encoding: str = "utf-8"


@dataclass(frozen=True, slots=True)
class Admissions:
    stays: pd.DataFrame
    """`stay`, `patient`, `admitted`, `discharged`, `died` (NaN if unknown), `transferred`, `death`, `age`, `sex` and
    `race`. The segments of a claim are rows with the same `stay`."""
    diagnoses: Codes | None
    procedures: Codes | None
    remarks: list[str]


def find_admission_files(source: Table) -> dict[str, Table]:
    """Return a directory's tables by role: `stays`, and optionally `patients`, `diagnoses` and `procedures`."""
    if isinstance(source, pd.DataFrame) or not Path(source).is_dir():
        return {"stays": source}
    if "stays" not in (files := _find_tables(source)):
        raise NotesiftError(f"{source} has no ADMISSIONS table. Pass a MIMIC directory or a claims file.")
    return files


def find_diagnoses_file(source: Table) -> Table:
    """Return the diagnoses table of a MIMIC or Medicare directory, or any other `source` unchanged."""
    files = {} if isinstance(source, pd.DataFrame) or not Path(source).is_dir() else _find_tables(source)
    return files.get("diagnoses", files.get("stays", source))


def _find_tables(source: str | Path) -> dict[str, Table]:
    directory = Path(source, "hosp") if Path(source, "hosp").is_dir() else Path(source)
    files: dict[str, Table] = {}
    for role, name in _TABLE_NAME_PATTERNS.items():
        matches = sorted(
            file for file in directory.iterdir() if re.fullmatch(name, normalize_column_name(file.name.split(".")[0]))
        )
        matches = [file for file in matches if file.name[0] != "~" and not file.name.endswith(".run.json")]
        # Skip an archive whose extracted file is also present.
        matches = [file for file in matches if file.with_suffix("") not in matches]
        if len(matches) > 1:
            raise NotesiftError(
                f"{directory} has both {matches[0].name} and {matches[1].name}. Keep one table of {role}."
            )
        if matches:
            files[role] = matches[0]
    return files


def read_admissions(files: dict[str, Table], options: AdmissionOptions) -> Admissions:
    admission_id_names = get_candidate_names(options.id_column, ADMISSION_ID_COLUMNS)
    patient_names = get_candidate_names(options.patient_column, PERSON_COLUMNS)
    admit_names = get_candidate_names(options.admit_column, _ADMIT_COLUMNS)
    discharge_names = get_candidate_names(options.discharge_column, _DISCHARGE_COLUMNS)
    patterns: dict[Kind, Sequence[str]] = {
        "diagnosis": options.code_columns,
        "procedure": [options.procedure_column] if options.procedure_column else [],
    }
    names = [*admission_id_names, *patient_names, *admit_names, *discharge_names]
    keys = set(
        map(
            normalize_column_name,
            [
                *names,
                *_DEATH_FLAG_COLUMNS,
                *_DEATH_TIME_COLUMNS,
                *_DESTINATION_COLUMNS,
                *DEMOGRAPHIC_COLUMNS,
                *VERSION_COLUMNS,
            ],
        )
    )
    table = read_table(
        files["stays"],
        encoding=options.encoding,
        expect=names,
        only=lambda c: (
            normalize_column_name(c) in keys
            or any(is_code_column_candidate(c, patterns[kind], kind) for kind in patterns)
        ),
    )
    source, columns = table.attrs["source"], table.attrs["columns"]

    def get_column(names: Sequence[str], option: str) -> pd.Series:
        return table[require_column(columns, *names, source=source, option=option)]

    admissions = pd.DataFrame({"patient": clean_ids(get_column(patient_names, "--patient-column"))})
    for name, aliases in (("admit", admit_names), ("discharge", discharge_names)):
        times = parse_times(get_column(aliases, f"--{name}-column"), source=source, order=options.date_order)
        admissions["admitted" if name == "admit" else "discharged"] = times.values
    if options.id_column or files.keys() & {"diagnoses", "procedures"} or find_column(columns, *admission_id_names):
        ids = clean_ids(get_column(admission_id_names, "--id-column"))
    else:
        ids = pd.Series("", table.index, dtype=str, name="row")
    missing_id_rows = ids.index[ids == ""]
    ids[missing_id_rows] = [f"row {row + 1}" for row in missing_id_rows]
    admissions["stay"] = ids
    admissions["died"], admissions["transferred"] = _read_discharge_status(table)

    demographics = read_demographics(table, options.date_order)
    remarks: list[str] = []
    if "patients" in files:
        patient_demographics, remarks = _join_patient_columns(
            files["patients"], admissions["patient"], patient_names, options
        )
        demographics = patient_demographics.assign(**demographics)
    admissions["age"] = compute_age(admissions["admitted"], demographics)
    admissions["death"] = demographics.get("death", pd.Series(pd.NaT, admissions.index, dtype="datetime64[us]"))
    if admissions["died"].isna().all() and "death" not in demographics:
        remarks.append("No column records deaths, so every stay is assumed to end alive, which lowers the rate.")
    admissions[["sex", "race"]] = demographics.reindex(columns=["sex", "race"])

    def read_role_codes(role: str, kind: Kind) -> Codes | None:
        if role in files:
            codes, _ = read_codes(
                files[role], admission_id_names, kind=kind, patterns=patterns[kind], encoding=options.encoding
            )
            if not codes.table["id"].cat.categories.isin(ids).any():
                raise NotesiftError(f"No stay of {source} is in the table of {role}. Use the same id format.")
            return codes
        if not any(is_code_column_candidate(name, patterns[kind], kind) for name in columns) and not patterns[kind]:
            return None
        code_columns = find_code_columns(columns, patterns[kind], kind, source)
        if kind == "procedure":  # only the principal one is used, and SynPUF's others hold diagnoses
            code_columns = [find_principal_column(code_columns) or code_columns[0]]
            if not patterns[kind] and "pr" not in normalize_column_name(code_columns[0]):
                return None  # in a table of stays, a column named `code` contains diagnoses
        return extract_codes(table, ids, code_columns, kind)

    return Admissions(
        admissions, read_role_codes("diagnoses", "diagnosis"), read_role_codes("procedures", "procedure"), remarks
    )


def _read_discharge_status(table: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return whether each admission ended in death (NaN if unknown), and whether in an acute care transfer."""
    source = table.attrs["source"]
    flag_column, time_column, destination_column = (
        find_column(table.columns, *aliases, source=source)
        for aliases in (_DEATH_FLAG_COLUMNS, _DEATH_TIME_COLUMNS, _DESTINATION_COLUMNS)
    )
    died = pd.Series(0.0 if time_column else float("nan"), table.index)
    if flag_column:
        died = parse_numbers(table[flag_column], source=source)
        if not died.dropna().isin((0, 1)).all():
            raise NotesiftError(f"{source}, column {flag_column}: values must be 1 (died) or 0.")
    if time_column:
        died = died.mask(normalize_missing(table[time_column]) != "", 1)
    destination = table[destination_column].str.lower() if destination_column else pd.Series("", table.index, dtype=str)
    died = died.mask(destination.str.contains("dead|died|expired"), 1)
    return died, destination.str.contains(_ACUTE_TRANSFER)


def _join_patient_columns(
    source: Table, patients: pd.Series, names: Sequence[str], options: AdmissionOptions
) -> tuple[pd.DataFrame, list[str]]:
    """Join the patient table's demographics to each admission, using each patient's first non-missing values."""
    table = read_table(source, encoding=options.encoding, only=[*names, *DEMOGRAPHIC_COLUMNS])
    name, columns = table.attrs["source"], table.attrs["columns"]
    ids = clean_ids(table[require_column(columns, *names, source=name, option="--patient-column")])
    demographics = read_demographics(table, options.date_order)
    if demographics.columns.empty:
        raise NotesiftError(f"{name} has no column of age, birth, death, sex or race. {describe_columns(columns)}")
    demographics = demographics.groupby(ids.to_numpy(), sort=False).first()
    has_patient_row = demographics.index.get_indexer(patients) >= 0
    if not has_patient_row.any():
        raise NotesiftError(f"No admitted patient is in {name}. Use the same id format in both tables.")
    remarks = format_count_warnings(
        {"Stays whose patient is not in the table of patients": int((~has_patient_row).sum())}
    )
    return demographics.reindex(patients).set_axis(patients.index), remarks


def read_demographics(table: pd.DataFrame, order: DateOrder | None) -> pd.DataFrame:
    """Read the available columns among `born`, `death`, `age`, `anchor_age`, `anchor_year`, `sex` and `race`."""
    source, demographics = table.attrs["source"], pd.DataFrame(index=table.index)
    for name, names in _DEMOGRAPHIC_ALIASES.items():
        if (column := find_column(table.columns, *names, source=source)) is None:
            continue
        if name in ("born", "death"):
            demographics[name] = parse_times(table[column], source=source, order=order).values
        elif name in ("sex", "race"):
            cells, coding = clean_ids(table[column]), _NUMERIC_CODINGS.get(normalize_column_name(column), {})
            parse_cell = _parse_sex if name == "sex" else _parse_race
            demographics[name] = cells.map(
                {cell: parse_cell(coding.get(cell, cell)) or None for cell in cells.unique()}
            )
        else:  # an age may be capped, as 90+ or >89
            demographics[name] = parse_numbers(table[column].str.strip("+> "), source=source)
    return demographics


def compute_age(admitted: pd.Series, demographics: pd.DataFrame) -> pd.Series:
    """Compute age in whole years. MIMIC-III shifts ages over 89 to about 300; these become 90."""
    age = pd.Series(float("nan"), admitted.index)
    if "age" in demographics:
        age = demographics["age"]
    if "born" in demographics:
        born, now = demographics["born"].dt, admitted.dt
        age = age.fillna(now.year - born.year - (100 * now.month + now.day < 100 * born.month + born.day))
    if "anchor_age" in demographics and "anchor_year" in demographics:
        age = age.fillna(demographics["anchor_age"] + admitted.dt.year - demographics["anchor_year"])
    return age.mask(age > 150, 90).mask(age < 0)


def _parse_sex(cell: str) -> str:
    key = normalize_column_name(cell)
    return _SEXES[key[0]] if key in ("f", "m", "female", "male") else "" if key.startswith("u") else key


def _parse_race(cell: str) -> str:
    key = normalize_column_name(cell)
    return next((race for start, race in _RACES.items() if re.match(start, key)), cell.casefold())
