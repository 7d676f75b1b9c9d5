"""`notesift cohort readmission`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from notesift.cli.cohort.options import CodeColumns, PatientColumn, Seed, parse_number_list, print_facts, print_summary
from notesift.cli.options import DateOrder, Encoding, IdColumn, OutputDirectory, Overwrite
from notesift.cli.printing import print_table

app = typer.Typer()

_MAX_TABLE_ROWS = 8


@app.command(epilog="Example: notesift cohort readmission mimic -o readmission --ccs ccs --treatable 1,2")
def readmission(
    stays: Annotated[Path, typer.Argument(metavar="STAYS", help="A directory of MIMIC tables, or a file of claims.")],
    output: OutputDirectory,
    ccs: Annotated[
        Path, typer.Option(metavar="DIRECTORY", help="The directory of AHRQ's CCS maps, $dxref and $prref.")
    ],
    days: Annotated[int, typer.Option(help="The days after discharge in which an admission is a readmission.")] = 30,
    data_end: Annotated[
        str | None, typer.Option(metavar="DATE", help="The last day that the data cover.", show_default="the last date")
    ] = None,
    follow: Annotated[
        Literal["readmissions", "all"],
        typer.Option(help="Whether a path follows readmissions, or all later admissions."),
    ] = "readmissions",
    prevalence: Annotated[
        str, typer.Option(help="The percentages of patients that a diagnosis needs.", metavar="LOW,HIGH")
    ] = "20,80",
    depth: Annotated[int, typer.Option(help="The maximum number of diagnoses per cluster, up to 3.")] = 3,
    min_patients: Annotated[int, typer.Option(help="The minimum number of patients in a cluster.")] = 20,
    treatable: Annotated[
        list[str] | None,
        typer.Option(help="The CCS diagnoses that an action may remove, as 53,55.", metavar="CATEGORIES"),
    ] = None,
    draw: Annotated[
        list[str] | None, typer.Option(help="The first procedures whose graphs to draw.", metavar="CATEGORIES")
    ] = None,
    patients: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The patients' birth, death, sex and race.")
    ] = None,
    diagnoses: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The stays' diagnoses, or the output of label.")
    ] = None,
    procedures: Annotated[Path | None, typer.Option(metavar="FILE", help="The stays' procedures.")] = None,
    admit_column: Annotated[str | None, typer.Option(metavar="COLUMN", help="The date of admission.")] = None,
    discharge_column: Annotated[str | None, typer.Option(metavar="COLUMN", help="The date of discharge.")] = None,
    code_columns: CodeColumns = None,
    procedure_column: Annotated[str | None, typer.Option(metavar="COLUMN", help="The principal procedure.")] = None,
    id_column: IdColumn = None,
    patient_column: PatientColumn = None,
    date_order: DateOrder = None,
    seed: Seed = 0,
    encoding: Encoding = "utf-8",
    overwrite: Overwrite = False,
) -> None:
    """Readmission rates, procedure paths, clusters and actions."""
    from notesift.studies.readmission.api import readmission
    from notesift.studies.readmission.report import HEADINGS, add_category_titles, format_actions

    percentages = parse_number_list(prevalence.replace("%", "").replace("-", ","), "--prevalence", "20,80")
    if len(percentages) != 2 or percentages[1] <= 1:
        raise typer.BadParameter(f"expected two percentages, as 20,80; got {prevalence}.", param_hint="--prevalence")
    result = readmission(
        stays,
        output,
        ccs=ccs,
        patients=patients,
        diagnoses=diagnoses,
        procedures=procedures,
        days=days,
        data_end=data_end,
        follow=follow,
        prevalence=(percentages[0] / 100, percentages[1] / 100),
        depth=depth,
        min_patients=min_patients,
        treatable=treatable or (),
        draw=draw or (),
        seed=seed,
        id_column=id_column,
        patient_column=patient_column,
        admit_column=admit_column,
        discharge_column=discharge_column,
        code_columns=code_columns or (),
        procedure_column=procedure_column,
        date_order=date_order,
        encoding=encoding,
        overwrite=overwrite,
    )
    print_facts(result.facts)
    procedure_table = add_category_titles(result.procedures, result)
    print_table(procedure_table, "First procedures", headings=HEADINGS, limit=_MAX_TABLE_ROWS)
    if len(confirmed := result.actions[result.actions["confirmed"]]):
        print_table(
            format_actions(confirmed, result).drop(columns="confirmed"),
            "Confirmed actions: the reduction is the further admissions per patient with the diagnosis, minus without",
            headings=HEADINGS,
            limit=_MAX_TABLE_ROWS,
        )
    print_summary([f"Rough clusters: {len(result.rough_clusters):,}. {result.verdict}", *result.remarks], output)
