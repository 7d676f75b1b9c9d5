"""`notesift cohort signals`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from notesift.cli.cohort.options import (
    Categorical,
    MinCases,
    NotesInput,
    print_facts,
    print_summary,
    with_reading_options,
)
from notesift.cli.options import OutputDirectory, Overwrite, with_pipeline_options
from notesift.cli.printing import print_table
from notesift.nlp.options import PipelineOptions
from notesift.reports.wording import describe_filters

app = typer.Typer()


@app.command(epilog="Example: notesift cohort signals drug_notes.csv -o signals --covariates age,sex")
@with_pipeline_options
@with_reading_options
def signals(
    source: NotesInput,
    output: OutputDirectory,
    reading: dict[str, Any],
    options: PipelineOptions,
    drugs: Annotated[list[str] | None, typer.Option(metavar="A,B", help="The drugs to test, each by itself.")] = None,
    events: Annotated[list[str] | None, typer.Option(metavar="A,B", help="The events to test, each by itself.")] = None,
    top: Annotated[int, typer.Option(min=1, help="If they are not named, take this many of the commonest.")] = 50,
    covariates: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Columns of the notes or of --data to adjust for.")
    ] = None,
    categorical: Categorical = None,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of patients, with covariates.")] = None,
    window: Annotated[
        int | None, typer.Option(metavar="DAYS", help="Count an event only this long after the drug's last mention.")
    ] = None,
    min_exposed: Annotated[int, typer.Option(help="The fewest patients on a drug or pair that is tested.")] = 10,
    min_cases: MinCases = 3,
    fdr: Annotated[float, typer.Option(help="The share of false discoveries to allow.")] = 0.05,
    overwrite: Overwrite = False,
) -> None:
    """Find drugs, and pairs of drugs, that precede an event."""
    from notesift.studies.signals.api import signals
    from notesift.studies.signals.report import FORMATS, HEADINGS, describe_window, format_signals

    study = signals(
        source,
        output,
        drugs=drugs or (),
        events=events or (),
        top=top,
        covariates=covariates or (),
        categorical=categorical or (),
        data=data,
        window=window,
        min_exposed=min_exposed,
        min_cases=min_cases,
        fdr=fdr,
        overwrite=overwrite,
        options=options,
        **reading,
    )
    print_facts({name.capitalize(): study.counts[name] for name in ("patients", "drugs", "events")})
    for table, title in zip(format_signals(study), ("Drugs", "Pairs of drugs"), strict=True):
        if len(table):
            print_table(table, title, formats=FORMATS, headings=HEADINGS, limit=15)
    lines = [study.verdict, describe_window(window), describe_filters(reading["where"]), *study.remarks]
    print_summary(filter(None, lines), output)
