"""`notesift serve`."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from notesift.cli.llm_options import with_llm_options
from notesift.cli.options import DateOrder, create_option_group, with_pipeline_options
from notesift.errors import NotesiftError
from notesift.llm.options import LLMOptions
from notesift.nlp.options import PipelineOptions

if TYPE_CHECKING:
    from notesift.api.service import ReviewOptions, Service

app = typer.Typer()


def _create_review_option(description: str, *names: str, **option_arguments: Any) -> Any:
    return typer.Option(*names, help=f"Review: {description[0].lower()}{description[1:]}", **option_arguments)


def _create_run_default_option(description: str, metavar: str = "COLUMN") -> Any:
    return _create_review_option(description, metavar=metavar, show_default="as in the run")


def _create_rollup_option(metavar: str | None) -> Any:
    return _create_review_option("Defines the sampled units, as in 'notesift rollup'.", metavar=metavar)


def _build_review_options(
    review: Annotated[
        Path | None,
        _create_review_option("The output of 'notesift label', or a review file to resume.", metavar="LABELS"),
    ] = None,
    notes: Annotated[Path | None, _create_review_option("The notes that were labelled.", metavar="FILE")] = None,
    blind: Annotated[
        bool | None,
        _create_review_option(
            "Only the random sample, without the model's answers.", "--blind/--no-blind", show_default="as before"
        ),
    ] = None,
    sample: Annotated[
        int | None,
        _create_review_option("The notes or units in the random sample.", min=1, show_default="as before, or 200"),
    ] = None,
    by: Annotated[
        str | None,
        _create_review_option(
            "Sample whole units: admission, patient, or a column.", metavar="COLUMN", show_default="note"
        ),
    ] = None,
    cohort: Annotated[
        Path | None, _create_review_option("Sample this table's stays or patients.", metavar="FILE")
    ] = None,
    anchor: Annotated[str | None, _create_rollup_option("COLUMN")] = None,
    within: Annotated[str | None, _create_rollup_option("LENGTH")] = None,
    until: Annotated[str | None, _create_rollup_option("COLUMN")] = None,
    before: Annotated[str | None, _create_rollup_option("LENGTH")] = None,
    edge_days: Annotated[Literal["exclude", "include"] | None, _create_rollup_option(None)] = None,
    where: Annotated[list[str] | None, _create_rollup_option("COLUMN=VALUE")] = None,
    time_column: Annotated[str | None, _create_rollup_option("COLUMN")] = None,
    date_order: DateOrder = None,
    label: Annotated[
        list[str] | None, _create_review_option("Only this label. Repeat for more.", metavar="NAME")
    ] = None,
    review_model: Annotated[
        str | None, _create_review_option("The model to review, if the run has several.", metavar="NAME")
    ] = None,
    store: Annotated[
        Path | None,
        _create_review_option("The review file.", metavar="FILE", show_default="LABELS.MODEL.review.sqlite"),
    ] = None,
    text_column: Annotated[str | None, _create_run_default_option("The column of note text.")] = None,
    id_column: Annotated[str | None, _create_run_default_option("The column that identifies each row.")] = None,
    patient_column: Annotated[
        str | None, _create_review_option("The column of patient ids, if it is not found.", metavar="COLUMN")
    ] = None,
    encoding: Annotated[
        str | None, _create_run_default_option("The encoding of text files, such as cp1252.", "NAME")
    ] = None,
) -> ReviewOptions | None:
    provided: dict[str, Any] = {name: value for name, value in locals().items() if value or value is False}
    if review is None:
        if provided:
            raise NotesiftError(f"--{next(iter(provided)).replace('_', '-')} is for a review. Add --review LABELS.")
        return None
    from notesift.api.service import ReviewOptions

    return ReviewOptions(labels=provided.pop("label", ()), **provided)


@app.command(epilog="Example: notesift serve --review labels.jsonl --notes notes.csv")
@with_llm_options
@with_pipeline_options
@create_option_group("review_options", _build_review_options)
def serve(
    review_options: ReviewOptions | None,
    options: PipelineOptions,
    llm: LLMOptions,
    model: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            "-m",
            metavar="MODEL",
            help="A model to serve. Repeat for more.",
            show_default="the built-in ones",
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(
            envvar="NOTESIFT_TOKEN",
            help="A secret that callers must send. Safer in the variable than here.",
            show_default="generated for --review",
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name by which a proxy reaches it. Needs a token.")
    ] = None,
    workers: Annotated[int, typer.Option(min=1, help="The number of processes.")] = 1,
    icd10: Annotated[bool, typer.Option("--icd10", help="Add the ICD-10-CM equivalents of ICD-9 codes.")] = False,
) -> None:
    """Serve the models over HTTP. Its page tries them on a note, and reviews a batch run."""
    from notesift.api.service import serve
    from notesift.models.registry import TASKS
    from notesift.reports.metric_tables import format_unit_name
    from notesift.serving.http.access import is_loopback

    def print_ready_message(service: Service) -> None:
        if store := service.review:
            metadata = store.metadata
            excluded = (
                f" ({metadata.left_out:,} notes that failed or are empty are left out)" if metadata.left_out else ""
            )
            units = f"{metadata.draw_count:,} {format_unit_name(metadata.unit)}"
            typer.echo(f"Reviewing {metadata.model}{', blind,' * store.blind} on {units}{excluded}.")
            typer.echo(f"To export: notesift review export {shlex.quote(str(store.path))} -o reviewed.csv")
        if not is_loopback(host):
            typer.echo("Plain HTTP is not encrypted: put a TLS proxy in front of this service.", err=True)
        typer.echo(f"Ready at {service.page_url} with {', '.join(service.models)}. Ctrl-C stops it.")

    with suppress(KeyboardInterrupt):
        serve(
            model or tuple(TASKS.builtins),
            host=host,
            port=port,
            token=token,
            allow_hosts=allow_host or (),
            workers=workers,
            review=review_options,
            options=options,
            icd10=icd10,
            llm=llm,
            on_ready=print_ready_message,
        )
