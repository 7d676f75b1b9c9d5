"""`notesift.outcomes`: read the inputs, run the outcome study, and write its report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from notesift.corpora.columns import find_column, require_column, split_option_values
from notesift.corpora.numbers import parse_numbers
from notesift.corpora.tables import compute_row_mask, read_table
from notesift.corpora.values import clean_ids
from notesift.errors import NotesiftError
from notesift.studies.inputs.admissions import ADMISSION_ID_COLUMNS, PERSON_COLUMNS
from notesift.studies.inputs.code_columns import find_code_columns
from notesift.studies.inputs.code_tables import extract_codes, read_codes
from notesift.studies.inputs.code_versions import unify_versions
from notesift.studies.inputs.predictors import (
    check_categorical,
    find_row_number_columns,
    infer_column_type,
    is_pattern,
    match_column_name,
    parse_binary_outcome,
    select_columns,
)
from notesift.studies.outcomes import OutcomeStudy, compute_outcome_at_horizon, run_outcome_study
from notesift.studies.outcomes.inputs import (
    build_code_predictors,
    check_codes_are_not_pooled,
    check_single_event_type,
    check_undeclared_patient_column,
)
from notesift.studies.outcomes.report import write_report
from notesift.studies.output import StudyDirectory, Table, format_count_warnings

_PATIENT_ID_COLUMNS = (*PERSON_COLUMNS, "patient", "subject", "id")


def outcomes(
    source: Table,
    output: str | Path | None = None,
    *,
    predictors: str | Sequence[str] = (),
    target: str | None = None,
    time: str | None = None,
    event: str | None = None,
    horizon: float | None = None,
    positive: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
    patient_column: str | None = None,
    repeated_rows: bool = False,
    codes: Table | None = None,
    code_columns: str | Sequence[str] = (),
    id_column: str | None = None,
    top: int = 30,
    validation_share: float = 0.4,
    folds: int | None = None,
    hidden: int = 3,
    seed: int = 0,
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> OutcomeStudy:
    """Fit four models of a binary outcome, and compare them on held-out patients (`notesift cohort outcomes`).

    Set either `target`, or all of `time`, `event` and `horizon`. Lists of columns can be comma-separated strings.

    Args:
        source: A file or DataFrame with one row per patient or admission.
        output: The directory for the report and tables. If None, nothing is written.
        predictors: The predictor columns, codes (`dx_428`) or labels (`goc_LIM`); `*` and `?` are wildcards.
        target: The column of a binary outcome.
        time: The column of the time to the event or to censoring.
        event: The column that is 1 for the event, and 0 if censored.
        horizon: The outcome is an event at or before this time, in the unit of `time`.
        positive: The values of `target` or `event` that mean 1. By default, 1, yes and true.
        categorical: Numeric predictors to treat as categories.
        where: Row filters, each as `COLUMN=VALUE`.
        patient_column: The column of patient ids. By default, detected by name.
        repeated_rows: Accept each of a patient's rows as a separate case, such as an admission.
        codes: A table of diagnoses, or `label` output, to join as 0/1 predictors.
        code_columns: The diagnosis columns of `codes`, or of `source` if `codes` is None.
        id_column: The column that joins `codes` to `source`. By default, the admission id, or else the patient id.
        top: The number of most frequent codes and labels to use, if `predictors` names none.
        validation_share: The proportion of patients to hold out, in (0, 1).
        folds: The number of cross-validation folds. If set, it replaces the holdout split.
        hidden: The number of hidden nodes of the neural network.
        seed: The random seed for the splits, the models and the bootstrap.
        encoding: The text encoding of the input files.
        overwrite: Replace existing results in `output`.

    Returns:
        The model comparison, odds ratios, tree and validation predictions.

    Raises:
        NotesiftError: If an option or an input is invalid.
    """
    names, patterns = split_option_values(predictors), split_option_values(code_columns)
    positive, where = ([value] if isinstance(value, str) else list(value) for value in (positive, where))
    if [value is not None for value in (time, event, horizon)] != [target is None] * 3:
        raise NotesiftError("Give the outcome either with --target, or with all of --time, --event and --horizon.")
    if not (names or patterns or codes is not None):
        raise NotesiftError("Name the predictors with --predictors a,b,c, or add codes or labels with --codes.")
    output_directory = None if output is None else StudyDirectory(output, [source, codes], overwrite)
    outcome_names = [name for name in (target, event, time) if name is not None]
    table = read_table(source, encoding=encoding, expect=[*outcome_names, *names])
    source_name, columns = table.attrs["source"], list(table.columns)
    outcome_columns = [require_column(columns, column, source=source_name) for column in outcome_names]
    patient, row_id = (
        require_column(columns, provided_name, source=source_name)
        if provided_name
        else find_column(columns, *default_names, source=source_name)
        for provided_name, default_names in ((patient_column, _PATIENT_ID_COLUMNS), (id_column, ADMISSION_ID_COLUMNS))
    )
    ids = list(dict.fromkeys(filter(None, (row_id, patient))))
    is_selected, remarks = compute_row_mask(table, where)
    table = table.where(is_selected, "", axis="index")  # blanked, not dropped, to keep the row numbers in errors

    code_predictors, code_remarks = pd.DataFrame(index=table.index), list[str]()
    code_table = None
    if codes is not None:
        if not ids:
            raise NotesiftError(f"Name the column that joins the codes to {source_name} with --id-column.")
        code_table = unify_versions(read_codes(codes, ids, patterns=patterns, encoding=encoding)[0])
        keys = table[require_column(columns, code_table.id_column)][is_selected]
        if keys.name == patient != row_id:
            check_codes_are_not_pooled(keys, source_name)
        code_predictors, code_remarks = build_code_predictors(
            code_table.exclude_outcome(outcome_columns[0]), keys, names, top
        )
    elif patterns:
        keys = pd.Series(table.index.astype(str), name="row")
        diagnosis_columns = find_code_columns(columns, patterns, "diagnosis", source_name)
        code_table = unify_versions(extract_codes(table, keys, diagnosis_columns, "diagnosis"))
        code_predictors, code_remarks = build_code_predictors(code_table, keys[is_selected], names, top)
    predictor_table = _build_predictors(
        table, code_predictors, names, split_option_values(categorical), [*outcome_columns, *ids]
    )
    exact_names = [name for name in names if not is_pattern(name)]
    row_number_columns = find_row_number_columns(
        table.loc[is_selected, [c for c in predictor_table if c in table and not find_column(exact_names, c)]]
    )
    predictor_table = predictor_table.drop(columns=row_number_columns)
    remarks += [
        *code_remarks,
        *(f"{column} contains row numbers, so it is not used as a predictor." for column in row_number_columns),
    ]

    outcome_table = pd.DataFrame(
        {outcome_columns[0]: parse_binary_outcome(table[outcome_columns[0]], positive, source_name)}
    )
    outcome, censored, times = outcome_table[outcome_columns[0]], pd.Series(False, table.index), None
    outcome_description = f"{outcome_columns[0]} = {' or '.join(positive)}" if positive else outcome_columns[0]
    if horizon is not None:
        times = outcome_table[outcome_columns[1]] = parse_numbers(table[outcome_columns[1]], source=source_name)
        outcome, censored = compute_outcome_at_horizon(times, outcome, horizon), (times < horizon) & (outcome == 0)
        outcome_description += f" by {outcome_columns[1]} = {horizon:g}"
    patients = clean_ids(table[patient]).replace("", None) if patient else pd.Series(None, table.index, object)
    if not repeated_rows and patient:
        check_single_event_type(table, patients, predictor_table, outcome_table, timed=horizon is not None)
    if not (repeated_rows or patient_column or find_column(columns, *PERSON_COLUMNS)):
        check_undeclared_patient_column(table[is_selected], [*outcome_columns, *predictor_table.columns, patient or ""])

    included = outcome.notna() | censored
    exclusion_counts = {"no_outcome": int((is_selected & ~included).sum())}
    counts = {
        "Rows with no outcome, left out": exclusion_counts["no_outcome"],
        f"Rows with no {patient or 'column of patients'}, each taken as a patient": patients[included].isna().sum(),
    }
    remarks += [*format_count_warnings(counts), *([f"Patients are identified by {patient}."] if patient else [])]
    study = run_outcome_study(
        predictor_table[included],
        outcome[included],
        patients[included],
        follow_up=None if times is None else times[included],
        validation_share=validation_share,
        folds=folds,
        hidden=hidden,
        seed=seed,
    )
    predictions = _attach_ids(study.predictions, table[ids])
    study = replace(
        study, predictions=predictions, counts=study.counts | exclusion_counts, remarks=remarks + study.remarks
    )
    if output_directory:
        data_settings = {
            "outcome": outcome_description,
            "predictors": list(predictor_table.columns),
            "where": where,
            "patient_column": patient,
        }
        model_settings = {"validation_share": validation_share, "folds": folds, "hidden": hidden, "seed": seed}
        translations = code_table.translations if code_table else None
        write_report(output_directory, study, {**data_settings, **model_settings}, translations)
    return study


def _build_predictors(
    table: pd.DataFrame, codes: pd.DataFrame, names: list[str], categorical: list[str], reserved_columns: list[str]
) -> pd.DataFrame:
    """Return the columns of `table` that match `names`, followed by the code indicator columns."""
    source_name, columns = table.attrs["source"], list(table.columns)
    table_names = [
        n
        for n in names
        if any(match_column_name(c, n) for c in columns) or not any(match_column_name(c, n) for c in codes.columns)
    ]
    values = {
        c: infer_column_type(table[c], source_name, categorical)
        for c in select_columns(columns, table_names, reserved_columns, source_name)
    }
    check_categorical(categorical, list(values), "--predictors")
    return pd.DataFrame(values, table.index).join(codes.rename(columns={name: f"{name}_coded" for name in values}))


def _attach_ids(predictions: pd.DataFrame, ids: pd.DataFrame) -> pd.DataFrame:
    ids = ids.rename(columns={name: f"input_{name}" for name in ("row", *predictions.columns)})
    return pd.DataFrame({"row": predictions.index + 1}, predictions.index).join(ids).join(predictions)
