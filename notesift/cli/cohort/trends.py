"""`notesift cohort trends`."""

from typing import Annotated, Any

import typer

from notesift.cli.cohort.options import MinCases, NotesInput, print_summary, with_reading_options
from notesift.cli.options import OutputDirectory, Overwrite, with_pipeline_options
from notesift.cli.printing import print_table
from notesift.nlp.options import PipelineOptions
from notesift.reports.wording import describe_filters

app = typer.Typer()


@app.command(epilog="Example: notesift cohort trends clinic_notes.csv -o trends --terms flu,h1n1 --terms cough")
@with_pipeline_options
@with_reading_options
def trends(
    source: NotesInput,
    output: OutputDirectory,
    terms: Annotated[
        list[str],
        typer.Option(metavar="A,B", help="Terms, CUIs or labels, any of which makes a case. Repeat for more series."),
    ],
    reading: dict[str, Any],
    options: PipelineOptions,
    baseline: Annotated[int, typer.Option(metavar="WEEKS", help="Compare each week with this many earlier ones.")] = 26,
    years: Annotated[int, typer.Option(help="Compare instead with the same season in this many earlier years.")] = 0,
    alpha: Annotated[float, typer.Option(help="The chance of a false alert in a week.")] = 0.001,
    min_cases: MinCases = 3,
    overwrite: Overwrite = False,
) -> None:
    """The weekly share of notes with a term, and alerts."""
    from notesift.studies.trends.api import trends
    from notesift.studies.trends.report import FORMATS, HEADINGS, add_series_titles, format_alerts

    study = trends(
        source,
        output,
        terms=terms,
        baseline=baseline,
        years=years,
        alpha=alpha,
        min_cases=min_cases,
        overwrite=overwrite,
        options=options,
        **reading,
    )
    print_table(add_series_titles(study.summary), formats=FORMATS, headings=HEADINGS)
    if len(study.alerts):
        print_table(format_alerts(study), "Alerts", formats=FORMATS, headings=HEADINGS, limit=20)
    print_summary(filter(None, [study.verdict, describe_filters(reading["where"]), *study.remarks]), output)
