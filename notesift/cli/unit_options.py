"""The options that assign a run's notes to admissions, patients or cohort windows."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from notesift.cli.options import DateOrder, Encoding, IdColumn, Where, create_option_group

LabelsFile = Annotated[Path, typer.Argument(metavar="LABELS", help="The output of notesift label, in any format.")]


def _build_unit_arguments(
    label: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Report only these labels.")] = None,
    notes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The notes that were labelled, for ids and times that --keep did not carry."),
    ] = None,
    cohort: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table with a row for each stay or patient.")
    ] = None,
    anchor: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The cohort's time that a window is relative to.")
    ] = None,
    within: Annotated[
        str | None, typer.Option(metavar="LENGTH", help="End the window this long after the anchor: 48h.")
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="End the window at this time of the cohort, if that is earlier."),
    ] = None,
    before: Annotated[
        str | None, typer.Option(metavar="LENGTH", help="Open the window this long before the anchor.")
    ] = None,
    edge_days: Annotated[
        Literal["exclude", "include"], typer.Option(help="For notes with no time, on a day partly in the window.")
    ] = "exclude",
    where: Where = None,
    time_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of the notes' times, if it is not found.")
    ] = None,
    id_column: IdColumn = None,
    date_order: DateOrder = None,
    encoding: Encoding = "utf-8",
) -> dict[str, Any]:
    """Return the keyword arguments that `rollup` and `prevalence` share."""
    arguments = locals() | {"only": label or (), "where": where or ()}
    del arguments["label"]
    return arguments


with_unit_options = create_option_group("unit_arguments", _build_unit_arguments)
