"""The options of every command that reads an annotation file."""

from pathlib import Path
from typing import Annotated

import typer

from notesift.annotations.options import AnnotationOptions, MergeRule
from notesift.cli.options import Encoding, IdColumn, TextColumn, Where, create_option_group
from notesift.corpora.columns import split_option_values

AnnotationsFile = Annotated[
    Path, typer.Argument(metavar="ANNOTATIONS", help="Notes with their true labels: a table, or CMC XML.")
]


def _build_annotation_options(
    text_column: TextColumn = None,
    id_column: IdColumn = None,
    patient_column: Annotated[
        str | None, typer.Option(help="The column that identifies patients.", metavar="COLUMN")
    ] = None,
    annotator_column: Annotated[
        str | None, typer.Option(help="The column that names annotators.", metavar="COLUMN")
    ] = None,
    label_column: Annotated[
        str | None, typer.Option(help="The column that lists labels or codes.", metavar="COLUMN")
    ] = None,
    labels: Annotated[list[str] | None, typer.Option(help="Read only these labels.", metavar="A,B")] = None,
    merge: Annotated[MergeRule, typer.Option(help="How several annotators' rows become one.")] = "majority",
    blank_as_zero: Annotated[
        bool, typer.Option("--blank-as-zero", help="Read an empty label as 0, not as unjudged.")
    ] = False,
    notes: Annotated[
        Path | None,
        typer.Option(help="A notes file, for the text and columns that the annotations lack.", metavar="FILE"),
    ] = None,
    where: Where = None,
    encoding: Encoding = "utf-8",
) -> AnnotationOptions:
    return AnnotationOptions(
        text_column=text_column,
        id_column=id_column,
        patient_column=patient_column,
        annotator_column=annotator_column,
        label_column=label_column,
        labels=tuple(split_option_values(labels)),
        merge=merge,
        blank_as_zero=blank_as_zero,
        notes=notes,
        where=tuple(where or ()),
        encoding=encoding,
    )


with_annotation_options = create_option_group("reading", _build_annotation_options)
"""Turns a command's `reading: AnnotationOptions` parameter into --labels, --merge and the rest."""
