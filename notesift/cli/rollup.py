"""`notesift rollup`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from notesift.cli.options import Overwrite
from notesift.cli.printing import MAX_TITLE_LENGTH, print_table
from notesift.cli.unit_options import LabelsFile, with_unit_options
from notesift.reports.cells import format_percent
from notesift.reports.wording import describe_filters

app = typer.Typer()

_MAX_LABELS_SHOWN = 30
_HEADINGS = {
    "with_label": "positive",
    "known": "rows with notes",
    "share": "% of those (95% interval)",
    "missing": "rows without notes",
    "share_of_all": "% of all rows",
}


@app.command(
    epilog="Example: notesift rollup labels.csv -o stays.csv --cohort ICUSTAYS.csv --anchor INTIME --within 48h"
)
@with_unit_options
def rollup(
    labels: LabelsFile,
    unit_arguments: dict[str, Any],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The table to write: .csv, .parquet and so on."),
    ] = None,
    by: Annotated[
        str, typer.Option(metavar="COLUMN", help="admission, patient, or the name of a column.")
    ] = "admission",
    timeline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write each change of code status, with time and evidence.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Roll labels up to admissions, patients or stays. Gives any, count, first date and the latest code status."""
    from notesift.studies.rollup.api import rollup
    from notesift.studies.rollup.counts import format_counts
    from notesift.studies.titles import add_model_titles

    result = rollup(
        labels,
        output,
        by=by,
        timeline=timeline or False,
        overwrite=overwrite,
        **unit_arguments,
    )
    counts, summary = result.counts, result.summary
    if len(summary) > _MAX_LABELS_SHOWN:
        summary = summary.sort_values("with_label", ascending=False, kind="stable")
    summary = summary.assign(
        share=[format_percent(*values) for values in summary[["share", "low", "high"]].itertuples(index=False)],
        share_of_all=summary["share_of_all"].map(format_percent),
    )
    print_table(
        add_model_titles(summary.drop(columns=["low", "high"]), MAX_TITLE_LENGTH),
        f"Rows with each label {result.window}".strip() + ", with 95% intervals for sampling error",
        headings=_HEADINGS,
        limit=_MAX_LABELS_SHOWN,
    )
    used = f"{counts['notes_used']:,} of {counts['notes']:,} notes"
    saved = f"Wrote {output}" if output else "Not saved (add -o FILE)"
    typer.echo(f"{saved}: {counts['rows']:,} rows, from {used}, by {result.by}.")
    if result.timeline is not None:
        typer.echo(f"Wrote {timeline}: {len(result.timeline):,} first or changed code statuses.")
    where, edge_days = unit_arguments["where"], unit_arguments["edge_days"]
    for line in (*filter(None, [describe_filters(where)]), *format_counts(counts, edge_days), *result.remarks):
        typer.echo(line)
    typer.echo(
        "The intervals cover sampling error only, not the model's errors. To correct for those, review a random "
        "sample and run notesift prevalence."
    )
