"""`notesift init` and `notesift train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from notesift.annotations.options import AnnotationOptions
from notesift.cli.annotation_options import AnnotationsFile, with_annotation_options
from notesift.cli.options import OutputDirectory, Overwrite, with_pipeline_options
from notesift.cli.printing import print_agreement, print_metrics
from notesift.nlp.options import PipelineOptions
from notesift.reports.wording import collect_titles, describe_filters

app = typer.Typer()


def _create_boolean_option(name: str, description: str) -> Any:
    return typer.Option(f"--{name}/--no-{name}", help=description)


@app.command("init", epilog="Example: notesift init falls")
def create_task_file(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The task's name. The file is NAME.toml.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a commented task file for a question of your own."""
    from notesift.api.tasks import init_task

    path = init_task(name, overwrite=overwrite)
    typer.echo(f"Wrote {path}. Define its labels, then run: notesift train {path} ANNOTATIONS -o DIRECTORY")


@app.command(epilog="Example: notesift train goc annotations.csv -o goc-linear")
@with_pipeline_options
@with_annotation_options
def train(
    task: Annotated[
        str,
        typer.Argument(
            metavar="TASK",
            help="A .toml task file, a rule directory, goc, icd9, icd10, "
            "findings, followup, an entry point, package.module:object, or any name.",
        ),
    ],
    annotations: AnnotationsFile,
    output: OutputDirectory,
    reading: AnnotationOptions,
    options: PipelineOptions,
    answers: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="If ANNOTATIONS is a label run: human annotations that override it."),
    ] = None,
    method: Annotated[
        str,
        typer.Option(
            help="linear, encoder, bow or bow-exact. For codes: linear, encoder or similarity. Or an installed method, "
            "or package.module:object."
        ),
    ] = "linear",
    encoder: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="An encoder's model.onnx and tokenizer.json, instead of a download."),
    ] = None,
    all_notes: Annotated[bool, typer.Option("--all-notes", help="Train on the validation cohort too.")] = False,
    rule_features: Annotated[
        bool, _create_boolean_option("rule-features", "linear, encoder: use the rules' matches as features.")
    ] = True,
    concept_weight: Annotated[
        bool, _create_boolean_option("concept-weight", "similarity: give concepts more weight.")
    ] = True,
    drop_negated: Annotated[
        bool, _create_boolean_option("drop-negated", "similarity: exclude negated and uncertain words.")
    ] = True,
    overwrite: Overwrite = False,
) -> None:
    """Fit a model to annotated notes, and write a model directory for --model."""
    from notesift.api.training import train

    result = train(
        task,
        annotations,
        output,
        answers=answers,
        method=method,
        encoder=encoder,
        all_notes=all_notes,
        rule_features=rule_features,
        concept_weight=concept_weight,
        drop_negated=drop_negated,
        reading=reading,
        options=options,
        overwrite=overwrite,
    )
    titles = collect_titles(result.task.policy.labels, [result.task])
    if not result.metrics.empty:
        metrics = result.metrics.drop(columns=["npv", "auc"])
        metrics.insert(1, "threshold", metrics.label.map(result.thresholds))
        print_metrics(metrics, f"{output.name} on {result.measured_on}", titles)
    print_agreement(result.agreement, titles)
    for remark in filter(None, [describe_filters(reading.where), *result.remarks]):
        typer.echo(f"- {remark}")
    typer.echo(f"Wrote {output}, fitted on {result.notes:,} notes. Use it with: --model {output}")
