"""The plots of a readmission study."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from notesift.reports.figures import COLOURS, GREY, apply_style, create_panels

_MAX_BRANCHES = (5, 2, 1)
"""The maximum number of child nodes to plot, at each depth."""
_MAX_POINTS = 2000
_MAX_PLOTTED_PATH_LENGTH = 12


@apply_style
def plot_timing(days: pd.Series, window: int, paths: pd.DataFrame) -> Figure:
    """Plot histograms of the days from discharge to readmission, and of path length."""
    figure, (left, right) = create_panels(2, size=(4.8, 2.8))
    left.hist(days.to_numpy(float), np.linspace(0.5, window + 0.5, min(window, 30) + 1).tolist(), rwidth=0.85)
    left.set(title="Time to readmission", xlabel="days after discharge", ylabel="readmissions")
    lengths = paths["patients"].groupby(paths["length"].clip(upper=_MAX_PLOTTED_PATH_LENGTH)).sum()
    right.bar_label(right.bar(lengths.index, lengths), fmt="{:,.0f}", fontsize=8)
    right.set_xticks(lengths.index, [f"{n}+" if n == _MAX_PLOTTED_PATH_LENGTH else str(n) for n in lengths.index])
    right.set(title="Path length", xlabel="admissions on the path", ylabel="patients", ymargin=0.1)
    for axes in (left, right):
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


@apply_style
def plot_procedure_tree(nodes: pd.DataFrame, first: str) -> Figure:
    """Plot the most frequent branches of the graph of procedure `first`, with the root on the left."""
    nodes = nodes[(nodes["first"] == first) & (nodes["depth"] <= len(_MAX_BRANCHES))].set_index("node")
    nodes = nodes.sort_values("patients", ascending=False, kind="stable")
    node_y_positions: dict[int, float] = {}
    leaves: list[int] = []

    def assign_y_position(node: int, depth: int) -> float:
        children = nodes.index[nodes["parent"] == node][: _MAX_BRANCHES[depth]] if depth < len(_MAX_BRANCHES) else []
        if not len(children):
            leaves.append(node)
        node_y_positions[node] = float(
            np.mean([assign_y_position(child, depth + 1) for child in children] or [len(leaves) - 1])
        )
        return node_y_positions[node]

    assign_y_position(nodes.index[nodes["depth"] == 0][0], 0)
    figure, (axes,) = create_panels(size=(10, 0.3 + 0.52 * len(leaves)))
    for node, height in node_y_positions.items():
        row = nodes.loc[node]
        x, name = row["depth"], textwrap.shorten(f"{row['procedure']} {row['title']}", 28, placeholder="...")
        box = {"boxstyle": "round,pad=0.3", "facecolor": "#EAF3FA", "edgecolor": COLOURS[0], "linewidth": 0.8}
        label = f"{name}\nn = {row['patients']:,}, score {row['score']:.2f}"
        axes.text(x, height, label, va="center", fontsize=8, bbox=box)
        if x:
            parent_y = node_y_positions[row["parent"]]
            axes.plot([x - 0.9, x - 0.24, x - 0.24, x], [parent_y, parent_y, height, height], color=GREY, linewidth=1)
            axes.text(x - 0.125, height - 0.04, f"{row['probability']:.1%}", ha="center", va="bottom", fontsize=8)
    axes.set(xlim=(-0.05, len(_MAX_BRANCHES) + 0.8), ylim=(len(leaves) - 0.5, -0.5))
    axes.axis("off")
    return figure


@apply_style
def plot_cluster_scatter(clusters: pd.DataFrame, overall: float) -> Figure:
    """Plot rough cluster scores against cluster size, which shows the higher variance of small clusters."""
    figure, (axes,) = create_panels(size=(6.4, 3.2))
    plotted_rows = clusters.sample(min(len(clusters), _MAX_POINTS), random_state=0)
    axes.plot(plotted_rows["patients"], plotted_rows["score"], ".", markersize=4, alpha=0.5, label="a rough cluster")
    axes.axhline(overall, color=COLOURS[1], linewidth=1, label="all patients")
    axes.set(xlabel="patients", ylabel="further admissions per patient", xlim=0)
    axes.legend()
    return figure


@apply_style
def plot_actions(actions: pd.DataFrame, names: Sequence[str]) -> Figure:
    """Plot each action's reduction in the search half, and with its interval in the holdout half."""
    figure, (axes,) = create_panels(size=(10, 1.1 + 0.52 * len(actions)))
    y_positions = np.arange(len(actions))
    axes.axvline(0, color=GREY, linewidth=1)
    for confirmed, colour, label in (
        (True, COLOURS[0], "confirmed in the held-out half"),
        (False, GREY, "not confirmed"),
    ):
        if (is_selected := (actions["confirmed"] == confirmed).to_numpy()).any():
            rows = actions[is_selected]
            margin = rows["high"] - rows["reduction"]
            axes.errorbar(rows["reduction"], y_positions[is_selected], xerr=margin, fmt="o", color=colour, label=label)
    axes.plot(actions["search_reduction"], y_positions, "x", color=COLOURS[1], label="estimate in the search half")
    axes.set_yticks(y_positions, [textwrap.fill(name, 76, max_lines=3, placeholder="...") for name in names])
    axes.set(xlabel="fewer further admissions per patient without the diagnosis", ylim=(len(actions) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=3)
    return figure
