"""The options and the closing lines that all studies share."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from notesift.cli.options import DateOrder, Encoding, IdColumn, TextColumn, Where, Workers, create_option_group
from notesift.cli.printing import print_table
from notesift.corpora.columns import split_option_values
from notesift.reports.cells import format_value
from notesift.studies import ASSOCIATION_WARNING

Seed = Annotated[int, typer.Option("--seed", min=0, max=2**32 - 1, help="The same seed gives the same results.")]
PatientColumn = Annotated[
    str | None,
    typer.Option("--patient-column", metavar="COLUMN", help="The column of patient ids, if it is not found."),
]
CodeColumns = Annotated[
    list[str] | None,
    typer.Option("--code-columns", metavar="COLUMNS", help="The columns of diagnoses, as 'DX*' or a,b,c."),
]
Categorical = Annotated[
    list[str] | None, typer.Option("--categorical", metavar="COLUMNS", help="Predictors whose numbers are categories.")
]


def parse_number_list(value: str, option: str, example: str) -> list[float]:
    if not all(re.fullmatch(r"\d{1,9}(\.\d+)?", item) for item in split_option_values([value])):
        raise typer.BadParameter(f"give numbers, as {example}.", param_hint=option)
    return [float(item) for item in split_option_values([value])]


def print_facts(facts: Mapping[str, object]) -> None:
    print_table([{name: format_value(value) for name, value in facts.items()}])


def print_summary(remarks: Iterable[str], output: Path) -> None:
    for remark in remarks:
        typer.echo(remark)
    typer.echo(f"{ASSOCIATION_WARNING}\nWrote {output / 'report.html'}, and its tables beside it.")


NotesInput = Annotated[
    Path, typer.Argument(metavar="INPUT", help="A file of notes, or the output of notesift annotate or label.")
]
MinCases = Annotated[int, typer.Option("--min-cases", min=1, help="The fewest patients who can make a finding.")]


def _build_note_options(
    notes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The notes that were annotated or labelled to give INPUT.")
    ] = None,
    where: Where = None,
    include_uncertain: Annotated[
        bool, typer.Option("--include-uncertain", help="Also count hedged mentions, such as 'possible flu'.")
    ] = False,
    include_descendants: Annotated[
        bool,
        typer.Option("--include-descendants", help="A term also means its narrower concepts, or a class its drugs."),
    ] = False,
    text_column: TextColumn = None,
    id_column: IdColumn = None,
    patient_column: PatientColumn = None,
    time_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of the notes' times, if it is not found.")
    ] = None,
    date_order: DateOrder = None,
    encoding: Encoding = "utf-8",
    workers: Workers = None,
) -> dict[str, Any]:
    return locals() | {"where": where or ()}


with_reading_options = create_option_group("reading", _build_note_options)
