"""`notesift vocab`."""

from pathlib import Path
from typing import Annotated

import typer

from notesift.cli.options import Encoding, Overwrite, Rules, Vocab
from notesift.cli.printing import print_table

app = typer.Typer()
_vocab_app = typer.Typer(no_args_is_help=True)
app.add_typer(
    _vocab_app,
    name="vocab",
    help="Compile your own vocabulary, or look up terms.",
    epilog="Example: notesift vocab build terms.csv -o terms.vocab",
)


@_vocab_app.command(
    "build", epilog="Example: notesift vocab build 2024AA/META -o umls.vocab --source SNOMEDCT_US --source RXNORM"
)
def build_vocabulary_file(
    terms: Annotated[
        Path,
        typer.Argument(metavar="TERMS", help="A UMLS directory, a scispaCy .jsonl, or a table with a term column."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The vocabulary file to write.")],
    source: Annotated[
        list[str] | None, typer.Option(metavar="SAB", help="Keep only this UMLS source's terms. Repeat for more.")
    ] = None,
    type: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TYPE",
            help="Keep only this type: T047 or its name, disorder, drug and so on, or all. Repeat for more.",
            show_default="the clinical types",
        ),
    ] = None,
    with_embedded: Annotated[
        bool, typer.Option("--with-embedded", help="Add the embedded vocabulary's terms; yours come first.")
    ] = False,
    encoding: Encoding = "utf-8",
    overwrite: Overwrite = False,
) -> None:
    """Compile your terms for --vocab. They may be a UMLS release, a scispaCy knowledge base or a table."""
    from notesift.api.vocabulary import build_vocabulary

    result = build_vocabulary(
        terms,
        output,
        sources=source or (),
        types=type or (),
        with_embedded=with_embedded,
        encoding=encoding,
        overwrite=overwrite,
    )
    print_table([{"type": name, "concepts": count} for name, count in result.types.items()], "Concepts", limit=30)
    typer.echo(f"Wrote {output}: {result.terms:,} terms for {sum(result.types.values()):,} concepts.")
    if result.left_out:
        typer.echo(f"Excluded as common words, numbers or strings of over 12 words: {result.left_out:,}")
    if result.ambiguous:
        typer.echo(
            f"Terms of several concepts, linked to the one that they name, or else the first: {result.ambiguous:,}"
        )


@_vocab_app.command("show", epilog="Example: notesift vocab show 'heart attack' CHF")
def show_concepts(
    terms: Annotated[list[str], typer.Argument(metavar="TERM...", help="Whole terms, in any case.")],
    vocab: Vocab = None,
    rules: Rules = None,
) -> None:
    """Show the concept that each term names, with its codes."""
    from notesift.api.vocabulary import look_up

    missing_concept = {"id": "", "cui": "", "name": "(not in the vocabulary)", "type": "", "icd9": ""}
    rows = [
        {"term": term}
        | ({field: getattr(concept, field) or "" for field in missing_concept} if concept else missing_concept)
        | {"codes": "; ".join(f"{key} {' '.join(codes)}" for key, codes in concept.codes.items()) if concept else ""}
        for term, concept in zip(terms, look_up(terms, vocab, rules or ()), strict=True)
    ]
    print_table(rows, "Concepts")
