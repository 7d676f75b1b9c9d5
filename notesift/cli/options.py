"""The options that commands share, so that each has one name and one meaning."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from notesift.nlp.options import PipelineOptions

Command = Callable[..., None]

_MODEL_HELP = (
    "goc, icd9, icd10, findings, followup, a model directory, a keywords .csv, a rules .toml, llm:TASK or "
    "package.module:object."
)

Model = Annotated[list[str], typer.Option("--model", "-m", metavar="MODEL", help=_MODEL_HELP)]
"""One model. It is a list so that a second value is rejected, and does not silently replace the first."""
OptionalModel = Annotated[list[str] | None, typer.Option("--model", "-m", metavar="MODEL", help=_MODEL_HELP)]
Models = Annotated[list[str], typer.Option("--model", "-m", metavar="MODEL", help=f"{_MODEL_HELP} Repeat for more.")]
OutputFile = Annotated[
    Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write. Its extension selects the format.")
]
OutputDirectory = Annotated[Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="The output directory.")]
OptionalOutputDirectory = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="DIRECTORY", help="The output directory.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
Encoding = Annotated[
    str, typer.Option("--encoding", metavar="NAME", help="The encoding of text files, such as cp1252 or utf-16.")
]
TextColumn = Annotated[
    str | None, typer.Option("--text-column", metavar="COLUMN", help="The column of note text, if it is not found.")
]
IdColumn = Annotated[
    str | None, typer.Option("--id-column", metavar="COLUMN", help="The column that identifies each row.")
]
DateOrder = Annotated[
    Literal["mdy", "dmy"] | None,
    typer.Option("--date-order", help="Whether 01/02/2024 has the month or the day first."),
]
Vocab = Annotated[
    Path | None, typer.Option("--vocab", metavar="FILE", help="A vocabulary from 'notesift vocab build'.")
]
Rules = Annotated[
    list[Path] | None,
    typer.Option("--rules", metavar="FILE", help="Additional terms, cues and section headers. Repeat for more."),
]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=VALUE", help="Only rows with this value, or with != without it. Repeat for more."),
]
Workers = Annotated[
    int | None,
    typer.Option("--workers", metavar="N", min=1, help="The number of processes.", show_default="the usable cores"),
]


def _build_pipeline_options(
    vocab: Vocab = None,
    rules: Rules = None,
    negation: Annotated[Literal["notesift", "negspacy"], typer.Option(help="The engine for negation.")] = "notesift",
    abbreviations: Annotated[
        Literal["notesift", "scispacy"], typer.Option(help="The detector of abbreviations that a note defines.")
    ] = "notesift",
    fuzzy: Annotated[bool, typer.Option("--fuzzy", help="Link misspellings with scispaCy's fuzzy linker.")] = False,
    ner: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Add the entities of a spaCy model, or of package.module:object."),
    ] = None,
    linker: Annotated[
        str | None, typer.Option(metavar="OBJECT", help="Your own concept linker, as package.module:object.")
    ] = None,
    assertion: Annotated[
        str | None, typer.Option(metavar="OBJECT", help="Your own assertion detector, as package.module:object.")
    ] = None,
) -> PipelineOptions:
    return PipelineOptions(vocab, tuple(rules or ()), negation, abbreviations, fuzzy, ner, linker, assertion)


def _get_parameters(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    # An annotation may refer to a type that is imported only under TYPE_CHECKING.
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def create_option_group(parameter: str, build_group: Callable[..., object]) -> Callable[[Command], Command]:
    """Return a decorator, for use below `@app.command`, that replaces `parameter` with those of `build_group`."""
    group_parameters = _get_parameters(build_group)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            group = build_group(**{name: arguments.pop(name) for name in group_parameters})
            command(**arguments, **{parameter: group})

        command_parameters = [p for p in _get_parameters(command).values() if p.name != parameter]
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*command_parameters, *group_parameters.values())]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
        return wrapper

    return decorate


with_pipeline_options = create_option_group("options", _build_pipeline_options)
