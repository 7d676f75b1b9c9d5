"""`notesift cohort trends`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Unpack

import pandas as pd

from notesift.errors import NotesiftError
from notesift.studies.inputs.affirmed import StudyNoteKeywordArguments, StudyNoteOptions, read_affirmed
from notesift.studies.inputs.terms import describe_related_concepts, parse_alternatives
from notesift.studies.output import StudyDirectory, Table
from notesift.studies.trends.analysis import AberrationSettings, TrendStudy, run_trend_study
from notesift.studies.trends.report import write_report


def trends(
    source: Table,
    output: str | Path | None = None,
    *,
    terms: str | Sequence[str],
    baseline: int = 26,
    years: int = 0,
    alpha: float = 0.001,
    min_cases: int = 3,
    overwrite: bool = False,
    **choices: Unpack[StudyNoteKeywordArguments],
) -> TrendStudy:
    """Test the weekly share of notes that affirm a term for outbreaks, as `notesift cohort trends` does.

    Args:
        source: The notes, or the output of `annotate` or `label`, as a file or a DataFrame.
        output: The directory for the report and tables, if any.
        terms: One item per series. An item lists terms, CUIs or labels, separated by commas; any of them is a case.
        baseline: The number of earlier weeks that each week is compared with.
        years: If not 0, compare instead with the same season in this many earlier years.
        alpha: The probability of a false alert in a week, in (0, 0.5).
        min_cases: The minimum number of distinct patients for an alert.
        overwrite: Replace the results in `output`.
        **choices: The fields of `StudyNoteOptions`, such as `notes`, `where` and `patient_column`.

    Returns:
        The weekly counts, limits and alerts, with warnings.
    """
    note_options, settings = StudyNoteOptions(**choices), AberrationSettings(baseline, years, alpha, min_cases)
    if not (series := parse_alternatives(terms)):
        raise NotesiftError("Name what to count with --terms, such as --terms flu.")
    output_directory = None if output is None else StudyDirectory(output, [source, note_options.notes], overwrite)
    affirmed = read_affirmed(source, list(chain(*series.values())), note_options)
    cases = pd.DataFrame(index=affirmed.notes.index)
    for name, words in series.items():
        concepts = list(chain(*(affirmed.concepts_by_term[word] for word in words)))
        cases[name] = cases.index.isin(affirmed.mentions["note"][affirmed.mentions["concept"].isin(concepts)])
    study = run_trend_study(affirmed.dates, cases, affirmed.patients, settings)
    related_warnings = describe_related_concepts(affirmed.concepts, affirmed.mentions, affirmed.concepts_by_term)
    study = replace(study, remarks=[*affirmed.remarks, *related_warnings, *study.remarks])
    if output_directory:
        write_report(output_directory, study, {"terms": series, **asdict(settings), **note_options.to_settings()})
    return study
