"""The command line: options and printing only."""

import sys
import traceback

import typer

from notesift.cli import cohort, demo, evaluation, labelling, prevalence, review, rollup, rules, serve, training, vocab
from notesift.errors import NotesiftError
from notesift.termination import unwind_on_termination

app = typer.Typer(
    help="Label clinical free text, and see how far the labels can be trusted.",
    epilog="Example: notesift label NOTEEVENTS.csv.gz -o labels.csv --model goc",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich would double the time that --help takes.
    pretty_exceptions_enable=False,
)
for _commands in (demo, labelling, rollup, prevalence, training, evaluation, serve, review, cohort, rules, vocab):
    app.add_typer(_commands.app)


def main() -> None:
    try:
        with unwind_on_termination():
            app(prog_name="notesift")
    except NotesiftError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.strerror or type(error).__name__}{f': {error.filename}' if error.filename else ''}")
    except Exception as error:
        # Print only the frames: a library's message may contain note text.
        traceback.print_tb(error.__traceback__)
        sys.exit(f"Error: an unexpected {type(error).__name__}. Please report it, unless your own code raised it.")
