"""Printing tables to the terminal."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from notesift.reports.cells import Table, format_table
from notesift.reports.wording import add_titles

if TYPE_CHECKING:
    import pandas as pd

MAX_LABELS = 25
MAX_TITLE_LENGTH = 40


def print_table(
    table: Table,
    title: str = "",
    *,
    formats: Mapping[str, str] | None = None,
    headings: Mapping[str, str] | None = None,
    limit: int | None = 60,
    stderr: bool = False,
) -> None:
    """Print a DataFrame or a list of dicts. `formats` and `headings` are those of `format_table`."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    formatted = format_table(table, formats, limit, headings)
    rich_table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header, is_numeric in zip(formatted.headers, formatted.numeric, strict=True):
        rich_table.add_column(
            Text(_escape_control_characters(header)), justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in formatted.rows:
        rich_table.add_row(*(Text(_escape_control_characters(value)) for value in row))
    stream = sys.stderr if stderr else sys.stdout
    # A pipe or a log file has no terminal width.
    console = Console(file=stream, width=None if stream.isatty() else 200, highlight=False)
    if title:
        console.print(Text(_escape_control_characters(title), style="bold"), soft_wrap=True)
    console.print(rich_table if formatted.rows else "None.")
    if formatted.hidden:
        console.print(f"... and {formatted.hidden:,} more rows")
    console.print()


def print_metrics(
    metrics: pd.DataFrame,
    title: str,
    titles: Mapping[str, str],
    *,
    count_unit: str | None = None,
    max_labels: int = MAX_LABELS,
) -> None:
    """Print the ratios of the most frequent labels and, with `count_unit`, their confusion counts."""
    from notesift.reports import metric_tables

    displayed = add_titles(metric_tables.select_most_frequent(metrics, max_labels), titles, max_length=MAX_TITLE_LENGTH)
    title += ", in percent"
    if metric_tables.is_weighted(metrics):
        title += "; the metrics are weighted, and pos is the raw count"
    if len(displayed) < len(metrics):
        title += f" (the {max_labels} most frequent labels; the averages are over all)"
    ratios = metric_tables.format_metrics(metric_tables.select_ratios(displayed), ["f1"], short=True)
    print_table(ratios, title, formats={"threshold": "g"})
    for caption, counts in metric_tables.build_count_tables(displayed, count_unit).items() if count_unit else ():
        print_table(counts, caption)


def print_agreement(agreement: pd.DataFrame, titles: Mapping[str, str]) -> None:
    if not agreement.empty:
        table = add_titles(agreement, titles, max_length=MAX_TITLE_LENGTH)
        print_table(table, "Agreement between annotators", formats={"kappa": ".2f"}, limit=MAX_LABELS)


def _escape_control_characters(text: str) -> str:
    """A user's text must not move the cursor or recolour the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
