"""`notesift evaluate --mentions`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from notesift.cli.printing import print_table
from notesift.errors import NotesiftError
from notesift.nlp.options import PipelineOptions

Mentions = Annotated[
    bool, typer.Option("--mentions", help="Score mentions, codes and flags against spans in JSON Lines or brat.")
]
SpanTypes = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=TYPES", help="With --mentions: the types that match yours, as Medication=drug."),
]


def run_mention_evaluation(
    annotations: Path,
    output: Path | None,
    span_types: Sequence[str],
    encoding: str,
    options: PipelineOptions,
    *,
    overwrite: bool,
) -> None:
    from notesift.api.mention_evaluation import evaluate_mentions, format_mention_metrics

    types: dict[str, list[str]] = {}
    for pair in span_types:
        name, _, values = pair.rpartition("=")
        if not (name and values):
            raise NotesiftError(f"--span-type must be NAME=TYPES, such as Problem=finding,disorder; got {pair!r}.")
        types.setdefault(name, []).append(values)
    result = evaluate_mentions(
        annotations, output, span_types=types, encoding=encoding, options=options, overwrite=overwrite
    )
    title = f"Mentions in {result.count:,} notes, in percent, with 95% intervals"
    print_table(format_mention_metrics(result.metrics), title, limit=None)
    for remark in result.remarks:
        typer.echo(f"- {remark}")
    if output:
        typer.echo(f"Wrote {output / 'report.html'}, and its tables beside it.")
