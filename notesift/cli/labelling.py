"""`notesift label`, `annotate` and `convert`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from notesift.cli.llm_options import with_llm_options
from notesift.cli.options import (
    Encoding,
    IdColumn,
    Models,
    OutputFile,
    Overwrite,
    TextColumn,
    Where,
    Workers,
    create_option_group,
    with_pipeline_options,
)
from notesift.corpora.columns import split_option_values
from notesift.errors import NotesiftError
from notesift.llm.options import LLMOptions
from notesift.nlp.options import PipelineOptions
from notesift.reports.wording import collect_titles, format_label

if TYPE_CHECKING:
    from notesift.api.labelling import LabelKeywordArguments
    from notesift.serving.record import Run

app = typer.Typer()

PARTIAL_FAILURE_EXIT_CODE = 3
_MAX_DISPLAYED_LABELS = 15

Input = Annotated[
    Path,
    typer.Argument(
        metavar="INPUT",
        help="CSV, TSV, JSON, Parquet, xlsx, FHIR, HL7, C-CDA, CMC XML, a directory or zip of notes, or - for stdin.",
    ),
]
IncludeWithdrawn = Annotated[
    bool, typer.Option("--include-withdrawn", help="Include notes whose ISERROR is 1, or that were entered in error.")
]
Restart = Annotated[bool, typer.Option("--restart", help="Discard an unfinished run instead of resuming it.")]


SparkMaster = Annotated[
    str | None, typer.Option(metavar="MASTER", help="Run on Spark, as on 'local[4]', from Parquet to Parquet.")
]


def _build_note_options(
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Pass-through columns, such as SUBJECT_ID,HADM_ID.")
    ] = None,
    where: Where = None,
    no_text: Annotated[bool, typer.Option("--no-text", help="Omit all note text from the output.")] = False,
    text_column: TextColumn = None,
    id_column: IdColumn = None,
    encoding: Encoding = "utf-8",
    include_withdrawn: IncludeWithdrawn = False,
) -> LabelKeywordArguments:
    return {
        "keep": split_option_values(keep),
        "where": where or (),
        "no_text": no_text,
        "text_column": text_column,
        "id_column": id_column,
        "encoding": encoding,
        "include_withdrawn": include_withdrawn,
    }


@app.command(epilog="Example: notesift label NOTEEVENTS.csv.gz -o labels.csv --model goc --keep HADM_ID,CHARTTIME")
@with_llm_options
@with_pipeline_options
@create_option_group("keyword_arguments", _build_note_options)
def label(
    source: Input,
    output: OutputFile,
    model: Models,
    options: PipelineOptions,
    llm: LLMOptions,
    keyword_arguments: LabelKeywordArguments,
    sample: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Label only N random notes, enriched by the task's rules.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of --sample.")] = 0,
    threshold: Annotated[
        list[str] | None,
        typer.Option(metavar="[LABEL=]VALUE", help="The minimum score of every label, or of one. Repeat for more."),
    ] = None,
    icd10: Annotated[bool, typer.Option("--icd10", help="Add the ICD-10-CM equivalents of ICD-9 codes.")] = False,
    workers: Workers = None,
    overwrite: Overwrite = False,
    restart: Restart = False,
    spark: SparkMaster = None,
) -> None:
    """Label each note. Writes .jsonl, .csv, .tsv or .parquet. After a crash, the same command resumes."""
    from notesift.api.labelling import label_file

    keyword_arguments |= {"options": options, "threshold": threshold, "icd10": icd10, "llm": llm}
    if spark and sample:
        raise NotesiftError("--sample cannot be combined with --spark.")
    if spark:
        from notesift.api.spark import run_file_on_spark

        run = run_file_on_spark(source, output, model, master=spark, overwrite=overwrite, **keyword_arguments)
    else:
        with _open_progress_bar() as progress_bar:
            run = label_file(
                source,
                output,
                model,
                sample=sample,
                seed=seed,
                workers=workers,
                overwrite=overwrite,
                restart=restart,
                on_progress=progress_bar,
                **keyword_arguments,
            )
    _report_run(run)


@app.command(epilog="Example: notesift annotate NOTEEVENTS.csv.gz -o mentions.parquet --where CATEGORY=Radiology")
@with_pipeline_options
@create_option_group("keyword_arguments", _build_note_options)
def annotate(
    source: Input,
    output: OutputFile,
    options: PipelineOptions,
    keyword_arguments: LabelKeywordArguments,
    omop: Annotated[bool, typer.Option("--omop", help="Write the columns of OMOP's NOTE_NLP table.")] = False,
    omop_vocabulary: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="An Athena download, for standard concept ids. It implies --omop."),
    ] = None,
    workers: Workers = None,
    overwrite: Overwrite = False,
    restart: Restart = False,
    spark: SparkMaster = None,
) -> None:
    """List each concept mention. Gives its codes, section and assertion flags, as .jsonl, .csv, .tsv or .parquet."""
    from notesift.api.labelling import annotate_file

    keyword_arguments["options"] = options
    if spark and (omop or omop_vocabulary):
        raise NotesiftError("--omop cannot be combined with --spark.")
    if spark:
        from notesift.api.spark import run_file_on_spark

        _report_run(run_file_on_spark(source, output, None, master=spark, overwrite=overwrite, **keyword_arguments))
        return
    with _open_progress_bar() as progress_bar:
        run = annotate_file(
            source,
            output,
            omop=omop,
            omop_vocabulary=omop_vocabulary,
            workers=workers,
            overwrite=overwrite,
            restart=restart,
            on_progress=progress_bar,
            **keyword_arguments,
        )
    _report_run(run)


@app.command(epilog="Example: notesift convert DocumentReference.ndjson -o notes.parquet")
def convert(
    source: Input,
    output: OutputFile,
    where: Where = None,
    text_column: TextColumn = None,
    id_column: IdColumn = None,
    encoding: Encoding = "utf-8",
    include_withdrawn: IncludeWithdrawn = False,
    overwrite: Overwrite = False,
) -> None:
    """Write any input as a plain table of notes. Its text is the text that offsets index."""
    from notesift.api.conversion import convert

    result = convert(
        source,
        output,
        text_column=text_column,
        id_column=id_column,
        where=where or (),
        include_withdrawn=include_withdrawn,
        encoding=encoding,
        overwrite=overwrite,
    )
    summary = f"Wrote {_format_note_count(result.counts['written'])} to {output}."
    typer.echo("\n".join([summary, *_format_reader_counts(result.counts), *result.remarks]))
    _report_failures(output, result.counts["failed"], result.failures)


@contextmanager
def _open_progress_bar() -> Iterator[Callable[[int, float | None], None] | None]:
    try:
        if not sys.stderr.isatty():
            yield None
            return
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

        columns = (*Progress.get_default_columns(), TimeElapsedColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as progress_bar:
            task = progress_bar.add_task("Starting", total=None)
            yield lambda note_count, fraction: progress_bar.update(
                task, description=f"{note_count:,} notes", completed=fraction, total=None if fraction is None else 1
            )
    except KeyboardInterrupt:
        typer.echo("Interrupted. Run the same command to resume.", err=True)
        raise typer.Exit(130) from None


def _report_run(run: Run) -> None:
    typer.echo("\n".join(_format_summary(run)))
    _report_failures(run.output, run.counts["failed"], run.failures)


def _report_failures(output: Path, failed_count: int, failures: list[dict[str, str]]) -> None:
    if failed_count:
        from notesift.corpora.run_record import get_failures_path

        typer.echo(f"{_format_note_count(failed_count)} failed, as listed in {get_failures_path(output)}:", err=True)
        for failure in failures:
            typer.echo(f"  note {failure['note_id']!r}: {failure['error']}", err=True)
        raise typer.Exit(PARTIAL_FAILURE_EXIT_CODE)


def _format_summary(run: Run) -> Iterator[str]:
    counts, labelled_count = run.counts, run.counts["selected"] - run.counts["failed"]
    notes_per_second = (counts["selected"] - run.resumed_notes) / run.seconds
    rate = f"{notes_per_second:,.0f} notes/s, {run.characters / run.seconds / 1e6:.1f} MB/s"
    verb = "Labelled" if run.metadata.models else "Annotated"
    yield f"{verb} {_format_note_count(labelled_count)} in {run.seconds:,.1f} s ({rate}) and wrote {run.output}."
    if run.resumed_notes:
        yield f"Resumed after {_format_note_count(run.resumed_notes)}."
    yield from _format_reader_counts(counts)
    yield from run.remarks
    for name, llm in run.llm.items():
        from notesift.llm.model import describe_usage

        yield f"{name}: {describe_usage(llm['usage'])}"
    if run.options["id_column"] is None:
        yield "There is no id column, so note_id is the row's number. Specify one with --id-column."
    for group, label_counts in run.found.items():
        total = labelled_count if run.metadata.models else label_counts.get("all", 0)
        displayed = [
            (_format_label(run, group, label), count)
            for label, count in list(label_counts.items())[:_MAX_DISPLAYED_LABELS]
        ]
        width = max((len(name) for name, _ in displayed), default=0)
        yield f"\n{group}" if displayed else f"\n{group}: none"
        yield from (f"  {name:{width}}  {count:9,}  {count / max(total, 1):6.1%}" for name, count in displayed)
        if len(label_counts) > len(displayed):
            yield f"  and {len(label_counts) - len(displayed):,} more"


def _format_label(run: Run, model_name: str, label: str) -> str:
    from notesift.terminology.code_system import ICD9CM, ICD10CM

    systems = [system for system in (ICD9CM, ICD10CM) if system.name == run.metadata.code_systems.get(model_name)]
    return format_label(label, collect_titles([label], systems) | run.metadata.titles.get(model_name, {}), 48)


def _format_reader_counts(counts: dict[str, int]) -> list[str]:
    messages = {
        "filtered": "Excluded {} by --where.",
        "withdrawn": "Skipped {} marked as withdrawn (ISERROR).",
        "empty": "{} had no text.",
        "no_id": "{} had an empty id.",
    }
    return [message.format(_format_note_count(counts[key])) for key, message in messages.items() if counts.get(key)]


def _format_note_count(count: int) -> str:
    return f"{count:,} note{'' if count == 1 else 's'}"
