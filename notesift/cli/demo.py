"""`notesift demo`: a tour of the product on fictional files."""

import shlex
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any

import typer

from notesift.cli.options import Overwrite
from notesift.cli.printing import print_table

app = typer.Typer()

TOUR = {
    "Label a MIMIC-style file, and count by ICU stay": [
        "label notes.csv -o labels.csv --model goc --model followup --keep SUBJECT_ID,HADM_ID,CHARTTIME",
        "rollup labels.csv -o within48h.csv --cohort stays.csv --anchor INTIME --within 48h --label CIM",
    ],
    "Correct that share for the model's errors, with an annotated random sample": [
        "prevalence labels.csv sample_annotations.csv -o prevalence --cohort stays.csv --anchor INTIME --within 48h"
        " --label CIM",
    ],
    "Code the imaging reports of a FHIR export": [
        "label DiagnosticReport.ndjson -o codes.csv --model icd10 --keep patient_id",
    ],
    "Train a model, tune its thresholds, and compare it with the rules": [
        "train goc annotations.csv -o learned",
        "sweep annotations.csv --model learned --min-recall 0.9 -o tuned",
        "compare annotations.csv --model goc --model tuned --method bow-exact -o comparison",
    ],
    "Train a model for a question of your own, from a task file": [
        "train family.toml annotations.csv -o family-linear --labels FAM",
    ],
    "Run studies": [
        "cohort trends clinic_notes.csv -o trends --terms flu",
        "cohort signals drug_notes.csv -o signals --covariates age,sex",
        "cohort outcomes surgery.csv -o outcomes --time days --event died --horizon 1826 --predictors age,stage,nodes",
        "cohort comorbidity claims.csv -o comorbidity --id-column visit_id --code-columns 'DX*' --clusters 4",
        "cohort readmission mimic -o readmission --ccs ccs --treatable 1,2",
    ],
}


@app.command(epilog="Example: notesift demo -o tour")
def demo(
    context: typer.Context,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIRECTORY", help="Keep the files and reports.")
    ] = None,
    files: Annotated[Path | None, typer.Option(metavar="DIRECTORY", help="Only write the input files.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Take a tour, on fictional notes."""
    from notesift.api.demo import build_evidence_tables, write_demo_files
    from notesift.corpora.output import check_output

    if files:
        typer.echo("\n".join(f"Wrote {path}" for path in write_demo_files(files, overwrite=overwrite)))
        return
    if output:
        check_output(output, overwrite=overwrite, is_directory=True)
    typer.echo(
        "Everything here is fictional, model-written and model-labelled: its metrics say nothing of real notes.\n"
    )
    for title, table in build_evidence_tables().items():
        print_table(table, title)
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_demo_files(output or temporary_directory, overwrite=overwrite)
        with chdir(output or temporary_directory):
            _run_tour(context.find_root().command, ["--overwrite"] if overwrite else [])
    reports_message = (
        f"The files and HTML reports are in {output}." if output else "To keep the HTML reports: notesift demo -o tour"
    )
    typer.echo(f"\n{reports_message}\nTo try a note of your own in a browser: notesift serve")


def _run_tour(root_command: Any, options: list[str]) -> None:
    for title, command_lines in TOUR.items():
        typer.secho(f"\n{title}\n{'=' * len(title)}", bold=True)
        for command_line in command_lines:
            typer.secho(f"\n$ notesift {command_line}", fg="cyan")
            root_command.main([*shlex.split(command_line), *options], prog_name="notesift", standalone_mode=False)
