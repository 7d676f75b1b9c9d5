"""`notesift review export` and `notesift review status`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from notesift.cli.options import OutputFile, Overwrite
from notesift.cli.printing import print_table

if TYPE_CHECKING:
    from notesift.serving.review.progress import Progress

app = typer.Typer()
_review_app = typer.Typer(
    help="Export a review, or show its progress. 'notesift serve --review' makes one.",
    epilog="Example: notesift review export labels.jsonl.goc.review.sqlite -o reviewed.csv",
    no_args_is_help=True,
)
app.add_typer(_review_app, name="review")

ReviewFile = Annotated[Path, typer.Argument(metavar="REVIEW", help="A review file, ending in .review.sqlite.")]


@_review_app.command("export", epilog="Example: notesift review export labels.jsonl.goc.review.sqlite -o reviewed.csv")
def export_decisions(review: ReviewFile, output: OutputFile, overwrite: Overwrite = False) -> None:
    """Write the decisions as an annotation file. Train, sweep, evaluate and compare read it."""
    from notesift.api.service import export_review

    progress = export_review(review, output, overwrite=overwrite)
    typer.echo("\n".join([f"Wrote {output}.", *_format_progress(progress)]))


@_review_app.command("status", epilog="Example: notesift review status labels.jsonl.goc.review.sqlite")
def print_status(review: ReviewFile) -> None:
    """Count the reviewed notes, by use and by reviewer."""
    from notesift.api.service import get_review_progress

    progress = get_review_progress(review)
    typer.echo("\n".join([*_format_progress(progress), ""]))
    print_table([{"reviewer": name, "notes": count} for name, count in progress.reviewers.items()], "Reviewers")


def _format_progress(progress: Progress) -> Iterator[str]:
    from notesift.reports.metric_tables import format_unit_name

    units = format_unit_name(progress.unit)
    unit_count = "" if progress.unit == "note" else f", from {progress.measurable:,} {units}"
    yield (
        f"Reviewed: {progress.reviewed:,} of {progress.notes:,} notes. "
        f"In the random sample: {progress.sampled_notes:,}{unit_count}. "
        f"For training only: {progress.reviewed - progress.sampled_notes:,}."
    )
    if not progress.measurable:
        yield f"Nothing can be measured until the first {progress.needed} {units} of the random sample are finished."
    if progress.waiting:
        yield f"{progress.waiting:,} more will count once number {progress.sampled + 1:,} of the sample is finished."
    if progress.disputed:
        yield f"Notes with unresolved disagreements: {progress.disputed:,}. To resolve them, sign in as adjudicator."
