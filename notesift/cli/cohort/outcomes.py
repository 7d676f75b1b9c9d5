"""`notesift cohort outcomes`."""

from pathlib import Path
from typing import Annotated

import typer

from notesift.cli.cohort.options import Categorical, CodeColumns, PatientColumn, Seed, print_facts, print_summary
from notesift.cli.options import Encoding, IdColumn, OutputDirectory, Overwrite, Where
from notesift.cli.printing import print_table
from notesift.reports.wording import describe_filters

app = typer.Typer()


@app.command(
    epilog="Example: notesift cohort outcomes surgery.csv -o outcomes --time days --event died --horizon 1826 "
    "--predictors age,stage,nodes"
)
def outcomes(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="A table with a row for each patient or stay.")],
    output: OutputDirectory,
    predictors: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="As age,sex,'lab_*'. Text columns are categories.")
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="A yes-or-no outcome.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="The time to the event or to censoring.")] = None,
    event: Annotated[str | None, typer.Option(metavar="COLUMN", help="1 for the event, 0 if censored.")] = None,
    horizon: Annotated[float | None, typer.Option(metavar="TIME", help="The outcome is an event by this time.")] = None,
    positive: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="The target's or event's value for yes. Repeat for more.")
    ] = None,
    categorical: Categorical = None,
    where: Where = None,
    patient_column: PatientColumn = None,
    repeated_rows: Annotated[
        bool, typer.Option("--repeated-rows", help="Each of a patient's rows is a case of its own, such as a stay.")
    ] = False,
    codes: Annotated[
        Path | None,
        typer.Option("--codes", "--labels", metavar="FILE", help="Diagnoses, or label output, to add as predictors."),
    ] = None,
    code_columns: CodeColumns = None,
    id_column: IdColumn = None,
    top: Annotated[int, typer.Option(min=1, help="Use this many of the most frequent codes and labels.")] = 30,
    validation_share: Annotated[float, typer.Option(help="The share of patients to hold out.")] = 0.4,
    folds: Annotated[
        int | None, typer.Option(min=2, max=20, help="Cross-validate instead, in this many folds.")
    ] = None,
    hidden: Annotated[int, typer.Option(min=1, max=1000, help="The neural network's hidden nodes.")] = 3,
    seed: Seed = 0,
    encoding: Encoding = "utf-8",
    overwrite: Overwrite = False,
) -> None:
    """Predict an outcome with four models, and compare them."""
    from notesift.studies.outcomes.api import outcomes
    from notesift.studies.outcomes.report import FORMATS, HEADINGS, format_models, get_headline_counts

    study = outcomes(
        source,
        output,
        predictors=predictors or (),
        target=target,
        time=time,
        event=event,
        horizon=horizon,
        positive=positive or (),
        categorical=categorical or (),
        where=where or (),
        patient_column=patient_column,
        repeated_rows=repeated_rows,
        codes=codes,
        code_columns=code_columns or (),
        id_column=id_column,
        top=top,
        validation_share=validation_share,
        folds=folds,
        hidden=hidden,
        seed=seed,
        encoding=encoding,
        overwrite=overwrite,
    )
    print_facts(get_headline_counts(study))
    print_table(format_models(study), formats=FORMATS, headings=HEADINGS)
    print_summary([study.verdict, *filter(None, [describe_filters(where or ())]), *study.remarks], output)
