"""Odds ratios and risks, with their intervals."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from notesift.reports.cells import MISSING, format_value
from notesift.reports.figures import COLOURS, GREY, apply_style, create_panels

_MAX_PLOTTED_RATIO = 1000


def format_interval_column(table: pd.DataFrame, column: str = "odds_ratio", spec: str = "") -> pd.DataFrame:
    """The table, with a column written as `1.52 (1.1-2.09)` or `0.2 (-0.1 to 0.5)` from `low` and `high`."""
    separator = " to " if (table["low"] < 0).any() else "-"

    def format_number(number: float) -> str:
        return format(number, spec) if spec else format_value(number)

    formatted = [
        MISSING if np.isnan(value) else f"{format_number(value)} ({format_number(low)}{separator}{format_number(high)})"
        for value, low, high in table[[column, "low", "high"]].to_numpy(float)
    ]
    return table.assign(**{column: formatted})


@apply_style
def plot_forest(table: pd.DataFrame, names: pd.Series, marked: pd.Series) -> Figure:
    """Each row's `odds_ratio`, from `low` to `high`."""
    figure, (axes,) = create_panels(size=(8, 1 + (0.25 if names.str.len().max() <= 56 else 0.36) * len(table)))
    ratio, low, high = (
        table[["odds_ratio", "low", "high"]].to_numpy(float).clip(1 / _MAX_PLOTTED_RATIO, _MAX_PLOTTED_RATIO).T
    )
    positions, colours = np.arange(len(table)), [COLOURS[0] if is_marked else GREY for is_marked in marked]
    axes.axvline(1, color=GREY, linestyle=":", linewidth=1)
    axes.hlines(positions, low, high, colors=colours)
    axes.scatter(ratio, positions, c=colours, s=18, zorder=3)
    axes.set(xscale="log", xlabel="Odds ratio, with its 95% interval", ylim=(len(table) - 0.5, -0.5))
    left, right = axes.get_xlim()
    axes.set_xlim(min(left, 0.45), max(right, 2.2))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if right / left < 2000 else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_yticks(positions, [textwrap.fill(name, 56, max_lines=2, placeholder="...") for name in names])
    return figure


@apply_style
def plot_pair_risks(pairs: pd.DataFrame) -> Figure:
    """For each pair of drugs, the risk of its event on neither, on each alone, and on both."""
    figure, plots = create_panels(len(pairs), columns=2, size=(5, 2))
    for axes, pair in zip(plots, pairs.itertuples(), strict=True):
        names = ["Neither", f"{pair.drug[:30]} alone", f"{pair.other_drug[:30]} alone", "Both"]
        risks = [pair.risk_neither, pair.risk_drug_alone, pair.risk_other_alone, pair.risk]
        bars = axes.barh(range(4), risks, color=[GREY, GREY, GREY, COLOURS[1]], tick_label=names)
        axes.bar_label(bars, fmt="{:.1%}", padding=3)
        axes.set(title=textwrap.fill(pair.event, 36), xlim=(0, 1.2 * max(risks)), ylim=(3.6, -0.6))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y", visible=False)
    return figure
