"""`notesift prevalence`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from notesift.annotations.options import AnnotationOptions, MergeRule
from notesift.cli.options import OptionalOutputDirectory, Overwrite
from notesift.cli.printing import print_table
from notesift.cli.unit_options import LabelsFile, with_unit_options

app = typer.Typer()


@app.command(epilog="Example: notesift prevalence labels.csv reviewed.csv --by admission -o prevalence")
@with_unit_options
def prevalence(
    labels: LabelsFile,
    unit_arguments: dict[str, Any],
    annotations: Annotated[Path, typer.Argument(metavar="ANNOTATIONS", help="A reviewed random sample.")],
    output: OptionalOutputDirectory = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="note, admission, patient, or a column.", show_default="as sampled"),
    ] = None,
    group_by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Also estimate each value of this column, or each year.")
    ] = None,
    width: Annotated[
        float, typer.Option(metavar="FRACTION", help="The interval width to project the number of reviews for.")
    ] = 0.1,
    merge: Annotated[MergeRule, typer.Option(help="How several annotators' rows become one.")] = "majority",
    blank_as_zero: Annotated[
        bool, typer.Option("--blank-as-zero", help="Read an empty label as 0, not as unjudged.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Estimate the share of notes, stays or patients with a label, corrected for the model's errors."""
    from notesift.reports.metric_tables import format_unit_name
    from notesift.studies.prevalence.api import prevalence
    from notesift.studies.prevalence.tables import describe_target, format_differences, format_estimates

    id_column, encoding = unit_arguments["id_column"], unit_arguments["encoding"]
    study = prevalence(
        labels,
        annotations,
        output,
        by=by,
        group_by=group_by,
        width=width,
        reading=AnnotationOptions(id_column=id_column, merge=merge, blank_as_zero=blank_as_zero, encoding=encoding),
        overwrite=overwrite,
        **unit_arguments,
    )
    print_table(
        format_estimates(study), f"Percent of {format_unit_name(study.unit)} with each label, with 95% intervals"
    )
    if len(study.differences):
        print_table(format_differences(study), "First minus second, in percentage points")
    saved = f"Wrote {output / 'report.html'}, and its tables beside it." if output else "Not saved (add -o DIRECTORY)."
    typer.echo("\n".join([describe_target(study), *study.remarks, saved]))
