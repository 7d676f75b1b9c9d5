"""`notesift evaluate`, `sweep` and `compare`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from notesift.annotations.options import AnnotationOptions
from notesift.cli.annotation_options import AnnotationsFile, with_annotation_options
from notesift.cli.llm_options import with_llm_options
from notesift.cli.mention_evaluation import Mentions, SpanTypes, run_mention_evaluation
from notesift.cli.options import Model, OptionalModel, OptionalOutputDirectory, Overwrite, with_pipeline_options
from notesift.cli.printing import MAX_LABELS, MAX_TITLE_LENGTH, print_agreement, print_metrics, print_table
from notesift.errors import NotesiftError
from notesift.llm.options import LLMOptions
from notesift.nlp.options import PipelineOptions
from notesift.reports.wording import add_titles

if TYPE_CHECKING:
    import pandas as pd

    from notesift.evaluation.reports import Result

app = typer.Typer()

Unit = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Measure by admission, patient or this column, and not by note.")
]
PerNote = Annotated[
    bool,
    typer.Option("--per-note", help="Also write per_note.csv: each note's gold, score, label and quoted evidence."),
]
CodeLevel = Annotated[
    Literal["code", "category"], typer.Option(help="Score whole codes, or their three-character categories.")
]
Seed = Annotated[int, typer.Option(min=0, help="The seed of the random split.")]


@app.command(epilog="Example: notesift evaluate annotations.csv --model goc --by CATEGORY -o evaluation")
@with_llm_options
@with_pipeline_options
@with_annotation_options
def evaluate(
    annotations: AnnotationsFile,
    reading: AnnotationOptions,
    options: PipelineOptions,
    llm: LLMOptions,
    model: OptionalModel = None,
    output: OptionalOutputDirectory = None,
    unit: Unit = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Also measure each value of this column.")] = None,
    code_level: CodeLevel = "code",
    per_note: PerNote = False,
    mentions: Mentions = False,
    span_type: SpanTypes = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure a model against annotated notes. Leaves out any that it was trained or tuned on."""
    if mentions:
        has_label_options = model or unit or by or per_note or code_level != "code"
        if has_label_options or reading != AnnotationOptions(encoding=reading.encoding):
            raise NotesiftError("--mentions takes only -o, --overwrite, --span-type, --encoding and pipeline options.")
        run_mention_evaluation(annotations, output, span_type or (), reading.encoding, options, overwrite=overwrite)
        return
    if span_type:
        raise NotesiftError("--span-type requires --mentions.")
    if not model:
        raise typer.BadParameter("name a model, or score span annotations with --mentions.", param_hint="--model")
    from notesift.api.evaluation import evaluate
    from notesift.reports.metric_tables import CODERS_CAPTION, format_unit_name

    _require_output(per_note, output)
    result = evaluate(
        annotations,
        _require_single_model(model),
        output,
        unit=unit,
        by=by,
        code_level=code_level,
        per_note=per_note,
        reading=reading,
        options=options,
        llm=llm,
        overwrite=overwrite,
    )
    subject = f"Agreement of {result.model} with {result.labelled_by}" if result.labelled_by else result.model
    unit_name = format_unit_name(result.unit)
    title = f"{subject} on {result.count:,} {unit_name}"
    print_metrics(result.metrics, title, result.titles, count_unit=result.unit)
    for (group, count), rows in result.groups.groupby(["group", "count"]) if by else ():
        title = f"{by} = {group}: {count:,} {unit_name}"
        print_metrics(rows.drop(columns=["group", "count"]), title, result.titles, max_labels=10)
    if not result.coders.empty:
        _print_summary(result.coders, f"Beside the human coders. {CODERS_CAPTION}", "f1")
    _print_footer(result, output)


@app.command(epilog="Example: notesift sweep annotations.csv --model goc --min-recall 0.9 -o goc-tuned")
@with_llm_options
@with_pipeline_options
@with_annotation_options
def sweep(
    annotations: AnnotationsFile,
    model: Model,
    reading: AnnotationOptions,
    options: PipelineOptions,
    llm: LLMOptions,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIRECTORY", help="The tuned model, with its report.")
    ] = None,
    optimize: Annotated[
        Literal["f1", "accuracy", "precision", "recall", "specificity", "npv", "youden"],
        typer.Option(help="The metric to maximise.", case_sensitive=False),
    ] = "f1",
    min_recall: Annotated[float, typer.Option(min=0, max=1, help="The lowest recall to accept, as in 0.9.")] = 0,
    min_precision: Annotated[float, typer.Option(min=0, max=1, help="The lowest precision to accept.")] = 0,
    shared: Annotated[
        bool, typer.Option("--shared", help="Choose one threshold for all labels, as suits rare codes.")
    ] = False,
    unit: Unit = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Tune a model's thresholds. Chooses on the training notes, reports on the validation notes, and saves it."""
    from notesift.api.evaluation import sweep
    from notesift.reports.metric_tables import format_metrics, select_most_frequent

    result = sweep(
        annotations,
        _require_single_model(model),
        output,
        optimize=optimize,
        min_recall=min_recall,
        min_precision=min_precision,
        shared=shared,
        unit=unit,
        seed=seed,
        reading=reading,
        options=options,
        llm=llm,
        overwrite=overwrite,
    )
    displayed = result.thresholds.tuned & result.thresholds.label.isin(
        select_most_frequent(result.metrics, MAX_LABELS).label
    )
    chosen = result.thresholds[displayed].drop(columns=["tuned", "precision", "recall"])
    title = (
        f"Thresholds for {result.goal} on {result.counts['train']:,} training notes; F1 is from {result.reported_on}"
    )
    chosen = add_titles(chosen, result.titles, max_length=MAX_TITLE_LENGTH)
    print_table(format_metrics(chosen), title, formats=dict.fromkeys(("threshold", "threshold before"), "g"))
    title = f"At those thresholds, in {result.reported_on} ({[*result.counts.values()][-1]:,})"
    print_metrics(result.metrics, title, result.titles, count_unit=unit or "note")
    _print_footer(result, output)
    usage_hint = f"Label with it: notesift label NOTES -o OUT --model {shlex.quote(str(output))}"
    typer.echo(usage_hint if output else "Save it with -o DIRECTORY.")


@app.command(epilog="Example: notesift compare annotations.csv --model goc --method bow --method linear -o comparison")
@with_llm_options
@with_pipeline_options
@with_annotation_options
def compare(
    annotations: AnnotationsFile,
    reading: AnnotationOptions,
    options: PipelineOptions,
    llm: LLMOptions,
    model: Annotated[
        list[str] | None, typer.Option("--model", "-m", metavar="MODEL", help="A model, as for label. Repeat for more.")
    ] = None,
    method: Annotated[
        list[str] | None, typer.Option("--method", metavar="METHOD", help="A method of train, to fit on this file.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            "--task",
            metavar="TASK",
            help="The task of --method: a .toml task file or a name, as for train.",
            show_default="inferred from the labels",
        ),
    ] = None,
    predictions: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="Another system's labels or scores, by note id.")
    ] = None,
    predictions_threshold: Annotated[
        float | None, typer.Option(help="Where the scores of --predictions turn into labels.", show_default="0.5")
    ] = None,
    output: OptionalOutputDirectory = None,
    metric: Annotated[
        Literal["f1", "accuracy", "precision", "recall", "specificity", "npv"],
        typer.Option(help="The metric that decides the verdict.", case_sensitive=False),
    ] = "f1",
    folds: Annotated[
        int | None,
        typer.Option(min=2, help="Cross-validate each --method.", show_default="the COHORT column's split, or else 5"),
    ] = None,
    unit: Unit = None,
    code_level: CodeLevel = "code",
    per_note: PerNote = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Measure models side by side on the same notes. Says whether one is really better."""
    from notesift.api.comparison import compare
    from notesift.reports.metric_tables import (
        format_differences,
        format_unit_name,
        get_metric_name,
        select_most_frequent,
        tabulate_metric,
    )

    _require_output(per_note, output)
    result = compare(
        annotations,
        model or (),
        output,
        methods=method or (),
        task=task,
        predictions=_parse_named_files(predictions or []),
        predictions_threshold=predictions_threshold,
        metric=metric,
        folds=folds,
        unit=unit,
        code_level=code_level,
        per_note=per_note,
        seed=seed,
        reading=reading,
        options=options,
        llm=llm,
        overwrite=overwrite,
    )
    prefix = f"Agreement with {result.labelled_by} on" if result.labelled_by else "On"
    title = f"{prefix} {result.count:,} {format_unit_name(result.unit)}: micro averages, in percent"
    _print_summary(result.summary, title, metric)
    metric_name, model_names = get_metric_name(metric), {name: name for name in result.summary.model}
    by_label = tabulate_metric(select_most_frequent(result.metrics, MAX_LABELS), "model", metric, intervals=False)
    by_label = add_titles(by_label, result.titles, max_length=MAX_TITLE_LENGTH)
    print_table(by_label, f"Each model's {metric_name} by label", headings=model_names)
    overall = format_differences(result.differences[result.differences.label == "micro"], {}).drop(columns="label")
    print_table(overall, f"Differences in micro {metric_name}, with 95% intervals: paired permutation test")
    print_table(
        add_titles(result.disagreements, result.titles, max_length=MAX_TITLE_LENGTH),
        f"They disagree on {result.disagreements.note_id.nunique():,} {format_unit_name(result.unit)}",
        headings={"gold": "annotated", **model_names},
        limit=5,
    )
    _print_footer(result, output)
    typer.echo(f"\n{result.verdict}")


def _require_single_model(models: list[str]) -> str:
    if len(models) > 1:
        raise NotesiftError("This command takes one --model. To measure several side by side, use notesift compare.")
    return models[0]


def _parse_named_files(pairs: list[str]) -> dict[str, Path]:
    files = {}
    for pair in pairs:
        name, _, file = pair.partition("=") if "=" in pair else (Path(pair).name.split(".")[0], "", pair)
        if not name or not file or name in files:
            raise NotesiftError(f"--predictions takes NAME=FILE, each with a name of its own, not {pair!r}.")
        files[name] = Path(file).expanduser()
    return files


def _require_output(per_note: bool, output: Path | None) -> None:
    if per_note and not output:
        raise NotesiftError("--per-note writes per_note.csv into a directory. Name one with -o.")


def _print_summary(summary: pd.DataFrame, title: str, metric: str) -> None:
    """Print the micro averages, then the other columns: together they are wider than a terminal."""
    from notesift.reports.metric_tables import format_metrics

    table = format_metrics(summary, [metric], short=True)
    split_index = table.columns.get_loc("F1") + 1 if "F1" in table else len(table.columns)
    print_table(table.iloc[:, :split_index], title)
    print_table(table.drop(columns=table.columns[1:split_index]))


def _print_footer(result: Result, output: Path | None) -> None:
    print_agreement(result.agreement, result.titles)
    for remark in result.remarks:
        typer.echo(f"- {remark}")
    if output:
        typer.echo(f"Wrote {output / 'report.html'}, and its tables beside it.")
