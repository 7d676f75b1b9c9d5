"""`notesift rules`."""

from typing import Annotated

import typer

from notesift.cli.options import OutputDirectory, Overwrite, with_pipeline_options
from notesift.nlp.options import PipelineOptions

app = typer.Typer()
_rules = typer.Typer(no_args_is_help=True)
app.add_typer(
    _rules,
    name="rules",
    help="Export a built-in model's rules, or test your own.",
    epilog="Example: notesift rules export goc -o local-goc",
)


@_rules.command("export", epilog="Example: notesift rules export goc -o local-goc")
def export_model_rules(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="The name of a built-in model.")],
    output: OutputDirectory,
    overwrite: Overwrite = False,
) -> None:
    """Write a built-in model's rule files to a directory that you can edit."""
    from notesift.api.rules import export_rules

    paths = export_rules(model, output, overwrite=overwrite)
    typer.echo(f"Wrote {len(paths)} rule files to {output}. Use them with: --model {output}")


@_rules.command("test", epilog="Example: notesift rules test local-goc")
@with_pipeline_options
def run_examples(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A rule file, a rule directory or a built-in model.")],
    options: PipelineOptions,
) -> None:
    """Label the examples of a rule model. Exit with status 1 if any gets unexpected labels."""
    from notesift.api.rules import run_rule_examples

    results = run_rule_examples(model, options=options)
    for number, result in enumerate(results, 1):
        if not result.passed:
            matches = [f"{label} by {rule}" for label, rule in result.rules.items()]
            typer.echo(f"FAILED example {number}: {result.text!r}")
            for heading, items in {"expected": result.expected, "got": result.predicted, "matched": matches}.items():
                typer.echo(f"  {heading}: {', '.join(items) or '(none)'}")
    passed_count = sum(result.passed for result in results)
    typer.echo(f"{passed_count} of {len(results)} examples passed.")
    if passed_count < len(results):
        raise typer.Exit(1)
