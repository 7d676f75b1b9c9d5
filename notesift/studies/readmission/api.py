"""`notesift.readmission`: read the inputs, run the readmission study, and write its report."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path
from typing import Literal

import pandas as pd

from notesift.corpora.columns import split_option_values
from notesift.corpora.values import DateOrder, parse_times
from notesift.errors import NotesiftError
from notesift.studies.inputs.admissions import AdmissionOptions, find_admission_files, read_admissions
from notesift.studies.inputs.code_tables import Codes
from notesift.studies.inputs.code_versions import (
    get_code_category,
    get_code_title,
    is_icd9,
    is_icd10,
    translate_diagnoses,
)
from notesift.studies.output import StudyDirectory, Table, format_count_warnings
from notesift.studies.readmission import ReadmissionConfig, ReadmissionStudy, run_readmission_study
from notesift.studies.readmission.graph import ANY_PROCEDURE, NO_PROCEDURE
from notesift.studies.readmission.report import build_readmission_page
from notesift.studies.titles import find_column_title
from notesift.terminology import pcs
from notesift.terminology.ccs import CcsMap, find_ccs_file, read_ccs

_UNMAPPED = "unmapped"
_SPECIAL_TITLES = {
    NO_PROCEDURE: "(no procedure)",
    ANY_PROCEDURE: "(all patients)",
    _UNMAPPED: "(not in the map)",
}
_MIN_SHIFTED_DATE = pd.Timestamp("2100")


def readmission(
    stays: Table,
    output: str | Path | None = None,
    *,
    ccs: str | Path,
    patients: Table | None = None,
    diagnoses: Table | None = None,
    procedures: Table | None = None,
    days: int = 30,
    data_end: str | date | None = None,
    follow: Literal["readmissions", "all"] = "readmissions",
    prevalence: tuple[float, float] = (0.2, 0.8),
    depth: int = 3,
    min_patients: int = 20,
    treatable: str | Sequence[str | int] = (),
    draw: str | Sequence[str | int] = (),
    seed: int = 0,
    id_column: str | None = None,
    patient_column: str | None = None,
    admit_column: str | None = None,
    discharge_column: str | None = None,
    code_columns: str | Sequence[str] = (),
    procedure_column: str | None = None,
    date_order: DateOrder | None = None,
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> ReadmissionStudy:
    """Compute readmission rates, procedure paths, patient clusters and actions (`notesift cohort readmission`).

    Columns that are not specified are detected by name. Lists can be comma-separated strings.

    Args:
        stays: A directory of MIMIC tables, or a file or DataFrame of admissions or claims.
        output: The directory for the report and tables. If None, nothing is written.
        ccs: The directory of AHRQ's single-level CCS maps, `$dxref` and `$prref`.
        patients: A table of each patient's birth, death, sex and race.
        diagnoses: A table of diagnoses, or `label` output, by admission id.
        procedures: A table of procedures by admission id.
        days: The readmission window after discharge, from 1 to 3650 days.
        data_end: The last date that the data cover. By default, their last date, or none if dates are shifted.
        follow: Whether a path includes consecutive "readmissions" only, or "all" later admissions.
        prevalence: The minimum and maximum proportion of a group's patients with a diagnosis that defines clusters.
        depth: The maximum number of diagnoses that define a rough cluster, from 1 to 3.
        min_patients: The minimum number of patients in a rough cluster.
        treatable: The CCS diagnosis categories that an action may remove.
        draw: The CCS categories of the first procedures whose graphs the report plots.
        seed: The random seed for the search/holdout split and the permutation baseline.
        id_column: The column of admission ids.
        patient_column: The column of patient ids.
        admit_column: The column of admission dates.
        discharge_column: The column of discharge dates.
        code_columns: The diagnosis columns; `*` and `?` are wildcards.
        procedure_column: The column of the principal procedure.
        date_order: The order of day, month and year, for ambiguous dates.
        encoding: The text encoding of the input files.
        overwrite: Replace existing results in `output`.

    Returns:
        The episodes, rate, procedure graph, clusters, tested actions and recommendations.

    Raises:
        NotesiftError: If an option or an input is invalid.
    """
    treatable_categories, plotted_categories = (
        split_option_values(names if isinstance(names, str) else map(str, names)) for names in (treatable, draw)
    )
    settings = ReadmissionConfig(days, follow, prevalence, depth, min_patients, tuple(treatable_categories), seed)
    provided_tables = {"patients": patients, "diagnoses": diagnoses, "procedures": procedures}
    files = find_admission_files(stays) | {role: table for role, table in provided_tables.items() if table is not None}
    map_files = find_ccs_file(ccs, "diagnosis"), find_ccs_file(ccs, "procedure")
    output_directory = (
        None if output is None else StudyDirectory(output, [stays, *files.values(), *map_files], overwrite)
    )
    diagnosis_map, procedure_map = (read_ccs(file, encoding=encoding) for file in map_files)
    patterns = split_option_values(code_columns)
    options = AdmissionOptions(
        id_column, patient_column, admit_column, discharge_column, patterns, procedure_column, date_order, encoding
    )
    admissions = read_admissions(files, options)

    principal_procedures, procedure_remarks = _find_principal_procedures(admissions.procedures, procedure_map)
    diagnosis_codes = admissions.diagnoses and translate_diagnoses(admissions.diagnoses)
    diagnosis_categories, diagnosis_remarks = _map_diagnosis_categories(diagnosis_codes, diagnosis_map)
    for name in settings.treatable:
        if name not in diagnosis_map.titles and name not in diagnosis_categories["category"].cat.categories:
            raise NotesiftError(f"--treatable takes CCS diagnosis categories, and the map has no category {name}.")
    end, end_remark = _resolve_data_end(admissions.stays, data_end, date_order)
    pcs_titles = {
        name: pcs.get_group_title(name) for name in principal_procedures.unique() if name.startswith(pcs.GROUP_PREFIX)
    }
    ungrouped_titles = {
        name: find_column_title(name) or get_code_title(name) or ""
        for name in diagnosis_categories["category"].cat.categories.difference(list(diagnosis_map.titles))
    }
    titles = {
        "procedure": procedure_map.titles | pcs_titles | _SPECIAL_TITLES,
        "diagnosis": diagnosis_map.titles | ungrouped_titles,
    }
    result = run_readmission_study(
        admissions.stays, principal_procedures, diagnosis_categories, settings, data_end=end, titles=titles
    )
    if missing_categories := set(plotted_categories) - set(result.procedures["procedure"]):
        raise NotesiftError(
            f"No path starts with the procedure category {min(missing_categories)}, so --draw cannot draw it."
        )
    remarks = [*admissions.remarks, *diagnosis_remarks, *procedure_remarks, end_remark, *result.remarks]
    result = replace(result, remarks=remarks)
    if output_directory:
        record = asdict(settings) | asdict(options) | {"data_end": end and str(end.date())}
        tables = _build_tables(result) | {
            "code_translations": diagnosis_codes.translations if diagnosis_codes else None
        }
        output_directory.write_results(build_readmission_page(result, plotted_categories, record), tables, record)
    return result


def _find_principal_procedures(codes: Codes | None, ccs: CcsMap) -> tuple[pd.Series, list[str]]:
    if codes is None:
        return pd.Series(dtype=str), ["No procedures were found: give --procedures, or name --procedure-column."]
    rows = codes.table.sort_values("principal", ascending=False, kind="stable").drop_duplicates("id")
    names = rows["code"].cat.categories
    groups = [
        pcs.get_group(name) if is_icd10(name) else group
        for name, group in zip(names, ccs.map_codes(names), strict=True)
    ]
    categories = pd.Series(groups, dtype=str).fillna(_UNMAPPED)
    principal_procedures = pd.Series(categories.array[rows["code"].cat.codes], rows["id"].astype(str))
    counts = {
        f"Principal procedures that the map lacks, shown as {_UNMAPPED}": int(
            (principal_procedures == _UNMAPPED).sum()
        ),
        "Principal ICD-10-PCS procedures, grouped by their first three characters and not pooled with CCS categories": (
            int(principal_procedures.str.startswith(pcs.GROUP_PREFIX).sum())
        ),
    }
    return principal_procedures, [*codes.remarks, *format_count_warnings(counts)]


def _map_diagnosis_categories(codes: Codes | None, ccs: CcsMap) -> tuple[pd.DataFrame, list[str]]:
    if codes is None:
        empty_table = pd.DataFrame(columns=["stay", "category"], dtype=str).astype("category")
        return empty_table, ["No diagnoses were found: give --diagnoses, or name --code-columns."]
    admission_ids, raw_codes = codes.table["id"], codes.table["code"].cat
    names = [
        group if is_icd9(c) else get_code_category(c)
        for c, group in zip(raw_codes.categories, ccs.map_codes(raw_codes.categories), strict=True)
    ]
    sorted_categories = sorted(set(filter(None, names)), key=lambda name: (len(name), name))
    rows = pd.DataFrame(
        {"stay": admission_ids, "category": pd.Categorical(names, sorted_categories).take(raw_codes.codes)}
    )
    counts = {"Diagnosis codes that the map lacks, left out": int(rows["category"].isna().sum())}
    return rows.dropna(), [*codes.remarks, *format_count_warnings(counts)]


def _resolve_data_end(
    stays: pd.DataFrame, data_end: str | date | None, order: DateOrder | None
) -> tuple[pd.Timestamp | None, str]:
    if data_end is not None:
        end = parse_times(pd.Series([str(data_end)], name="--data-end"), source="The options", order=order).values[0]
        if pd.isna(end):
            raise NotesiftError(f"--data-end must be a date, such as 2010-12-31; got {data_end!r}.")
        return end.normalize(), f"The data end on {end.date()}."
    end = stays[["admitted", "discharged"]].max().max()
    if not stays["admitted"].median() < _MIN_SHIFTED_DATE:
        return None, "MIMIC's dates are shifted, so the data have no known end, and every discharge counts as followed."
    return end.normalize(), f"The data are assumed to end on their last date, {end.date()} (see --data-end)."


def _build_tables(result: ReadmissionStudy) -> dict[str, pd.DataFrame | None]:
    base_names = (
        "rate",
        "episodes",
        "procedures",
        "paths",
        "graph",
        "stable_clusters",
        "stable_entropy",
        "rough_clusters",
    )
    names = (*base_names, "actions", "recommendations") if result.settings.treatable else base_names
    titles = [(kind, *pair) for kind, kind_titles in result.titles.items() for pair in kind_titles.items()]
    categories = pd.DataFrame(titles, columns=["kind", "category", "title"])
    return {name: getattr(result, name) for name in names} | {"categories": categories}
