"""`notesift cohort signals`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Unpack

import pandas as pd

from notesift.corpora.columns import describe_columns, find_column, require_column, split_option_values
from notesift.errors import NotesiftError
from notesift.studies.inputs.affirmed import (
    AffirmedConcepts,
    StudyNoteKeywordArguments,
    StudyNoteOptions,
    read_affirmed,
)
from notesift.studies.inputs.predictors import check_categorical, infer_column_type
from notesift.studies.inputs.terms import describe_related_concepts
from notesift.studies.inputs.variables import collect_variables, read_variable_table
from notesift.studies.output import StudyDirectory, Table, format_count_warnings
from notesift.studies.signals.analysis import SignalSettings, SignalStudy, run_signal_study
from notesift.studies.signals.report import write_report

_CONCEPT_TYPES = {"drugs": ("drug",), "events": ("disorder", "finding")}


def signals(
    source: Table,
    output: str | Path | None = None,
    *,
    drugs: str | Sequence[str] = (),
    events: str | Sequence[str] = (),
    top: int = 50,
    covariates: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    data: Table | None = None,
    window: int | None = None,
    min_exposed: int = 10,
    min_cases: int = 3,
    fdr: float = 0.05,
    overwrite: bool = False,
    **choices: Unpack[StudyNoteKeywordArguments],
) -> SignalStudy:
    """Find drugs, and pairs of drugs, that precede an event, as `notesift cohort signals` does.

    Args:
        source: The notes, or the output of `annotate` or `label`, as a file or a DataFrame.
        output: The directory for the report and tables, if any.
        drugs: The terms, CUIs or labels to test as exposures, each separately.
        events: The terms, CUIs or labels to test as events, each separately.
        top: How many of the most frequent concepts to test where `drugs` or `events` is empty.
        covariates: The columns of the notes or of `data` to adjust for.
        categorical: The numeric covariates to treat as categories.
        data: A table of patients with covariates.
        window: The days after a drug's last mention in which an event counts. None sets no limit.
        min_exposed: The minimum number of patients on a drug or pair for it to be tested.
        min_cases: The minimum number of exposed patients with the event for a test to be listed.
        fdr: The false discovery rate, in (0, 1).
        overwrite: Replace the results in `output`.
        **choices: The fields of `StudyNoteOptions`, such as `notes`, `where` and `patient_column`.

    Returns:
        The tests of drugs and of pairs, with counts and warnings.
    """
    note_options, settings = StudyNoteOptions(**choices), SignalSettings(window, min_exposed, min_cases, fdr)
    terms_by_kind = {"drugs": split_option_values(drugs), "events": split_option_values(events)}
    covariates, categorical = split_option_values(covariates), split_option_values(categorical)
    check_categorical(categorical, covariates, "--covariates")
    if data is not None and not covariates:
        raise NotesiftError("Name the columns of --data to adjust for with --covariates.")
    output_directory = None if output is None else StudyDirectory(output, [source, note_options.notes, data], overwrite)
    patient_table = (
        None
        if data is None
        else read_variable_table(data, note_options.patient_names, covariates, note_options.encoding)
    )
    note_covariates = [
        name for name in covariates if patient_table is None or not find_column(patient_table.columns, name)
    ]
    affirmed = read_affirmed(
        source, list(chain(*terms_by_kind.values())), note_options, extra_columns=note_covariates, needs_patients=True
    )
    all_notes = pd.DataFrame({"patient": affirmed.patients, "date": affirmed.dates})
    notes = all_notes.dropna().astype({"patient": "category"})
    if notes.empty:
        raise NotesiftError("No note has both a patient and a date.")
    remarks = [
        *affirmed.remarks,
        *format_count_warnings({"Notes with no patient or no date, left out": len(all_notes) - len(notes)}),
    ]
    mentions = {}
    for kind, terms in terms_by_kind.items():
        mentions[kind], warnings = _select_mentions(affirmed, notes, kind, terms, top, note_options.include_descendants)
        remarks += warnings
    remarks += describe_related_concepts(affirmed.concepts, affirmed.mentions, affirmed.concepts_by_term)
    table = _extract_covariates(affirmed, notes, note_covariates, categorical)
    if patient_table is not None:
        key = require_column(
            patient_table.attrs["columns"], *note_options.patient_names, source=patient_table.attrs["source"]
        )
        table_covariates = [name for name in covariates if name not in note_covariates]
        table = table.join(
            collect_variables([patient_table], table.index, key, table_covariates, categorical=categorical)
        )
    remarks += format_count_warnings(
        {f"Patients with no {name}": int(count) for name, count in table.isna().sum().items()}
    )
    study = run_signal_study(notes, mentions["drugs"], mentions["events"], table, settings)
    study = replace(study, remarks=[*remarks, *study.remarks])
    if output_directory:
        parameters = {**terms_by_kind, "top": top, "covariates": covariates, "categorical": categorical}
        write_report(output_directory, study, parameters | asdict(settings) | note_options.to_settings())
    return study


def _select_mentions(
    affirmed: AffirmedConcepts, notes: pd.DataFrame, kind: str, terms: list[str], top: int, pool_by_term: bool
) -> tuple[pd.DataFrame, list[str]]:
    """The `patient`, `date` and `name` of each mention of the terms, or else of the `top` most frequent concepts.

    With `pool_by_term`, the `name` of a mention is each term that selects it, and not its concept.
    """
    concepts = affirmed.concepts
    if not terms and (concepts["type"] == "label").any():
        raise NotesiftError(f"Name the labels that are {kind} with --{kind}.")
    named_concepts = list(chain(*(affirmed.concepts_by_term[term] for term in terms)))
    selected_concepts = named_concepts if terms else concepts.index[concepts["type"].isin(_CONCEPT_TYPES[kind])]
    table = affirmed.mentions[affirmed.mentions["concept"].isin(selected_concepts)].join(notes, on="note", how="inner")
    table["name"] = pd.Categorical(concepts["name"]).take(table["concept"])
    if terms:
        if pool_by_term:
            groups = [table[table["concept"].isin(affirmed.concepts_by_term[term])].assign(name=term) for term in terms]
            table = pd.concat(groups, ignore_index=True).astype({"name": "category"})
        absent = [f"No note affirms {term}." for term in terms if not affirmed.concepts_by_term[term]]
        return table, absent
    patients = table.groupby("name", observed=True)["patient"].nunique()
    remark = f"Only the {top:,} commonest of {len(patients):,} {kind} were tested. See --{kind} and --top."
    return table[table["name"].isin(patients.nlargest(top).index)], [remark] if len(patients) > top else []


def _extract_covariates(
    affirmed: AffirmedConcepts, notes: pd.DataFrame, names: list[str], categorical: list[str]
) -> pd.DataFrame:
    """Each patient's earliest value in the notes' own columns."""
    source, columns = affirmed.notes.attrs["source"], affirmed.notes.attrs["columns"]
    table = notes[["patient"]].astype(str).loc[notes["date"].sort_values(kind="stable").index]
    values = pd.DataFrame(index=table.index)
    for name in names:
        if (column := find_column(affirmed.notes.columns, name, source=source)) is None:
            raise NotesiftError(f"{source} has no {name} column. {describe_columns(columns)} Add a table with --data.")
        values[column] = infer_column_type(affirmed.notes[column], source, categorical)
    return values.groupby(table["patient"]).first()
