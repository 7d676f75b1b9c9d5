"""Plots of a model's scores and metrics, a panel for each label."""

import textwrap
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from notesift.reports.figures import COLOURS, GREY, add_shared_legend, apply_style, create_panels
from notesift.reports.metric_tables import get_metric_name

_MAX_POINTS = 400
_BIN_COUNT = 24
_CLASSES = {0: ("annotated negative", GREY), 1: ("annotated positive", COLOURS[0])}


def _create_label_panels(
    table: pd.DataFrame, height: float = 2.8
) -> tuple[Figure, Iterator[tuple[Axes, str, pd.DataFrame]]]:
    groups = list(table.groupby("label", sort=False, observed=True))
    figure, grid = create_panels(len(groups), size=(6.4, max(height, 3.4)) if len(groups) == 1 else (3.3, height))
    for axes, (label, _) in zip(grid, groups, strict=True):
        _set_panel_title(axes, label)
    return figure, ((axes, label, rows) for axes, (label, rows) in zip(grid, groups, strict=True))


def _set_panel_title(axes: Axes, title: str) -> None:
    axes.set_title(textwrap.fill(title, 32))


def _set_axis_labels(figure: Figure, x_label: str, y_label: str = "") -> None:
    """Label every panel, since a phone shows few of them at a time."""
    for axes in figure.axes:
        axes.set(xlabel=x_label, ylabel=y_label)


def compute_bin_edges(scores: ArrayLike, threshold: float) -> np.ndarray:
    """Return bins that cover `scores`, with an edge at `threshold`, so that no bin holds both decisions."""
    values = np.asarray(scores, dtype=float)
    low, high = min(float(values.min()), 0), max(float(values.max()), threshold, 1)
    width = (high - low) / _BIN_COUNT
    steps = np.arange(np.floor((low - threshold) / width) - 1, np.floor((high - threshold) / width) + 3)
    edges = np.unique((threshold + width * steps).clip(low))
    return edges[: np.searchsorted(edges, high, "right") + 1]


def _sample_point_indices(size: int) -> np.ndarray:
    return np.unique(np.linspace(0, size - 1, min(size, _MAX_POINTS)).astype(int))


def _draw_threshold(axes: Axes, threshold: float, horizontal: bool = False) -> None:
    (axes.axhline if horizontal else axes.axvline)(
        threshold, color="#1c2630", linestyle="--", linewidth=1, label="threshold"
    )


@apply_style
def plot_frequent_words(words: pd.DataFrame) -> Figure:
    figure, labels = _create_label_panels(words, height=3.7)
    for axes, _, rows in labels:
        axes.barh(rows.word, rows["count"], color=COLOURS[0])
        axes.set_ylim(max(len(rows), 8) - 0.4, -0.6)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="y", visible=False)
    _set_axis_labels(figure, "times quoted")
    return figure


@apply_style
def plot_score_histograms(scores: pd.DataFrame, thresholds: Mapping[str, float]) -> Figure:
    figure, labels = _create_label_panels(scores)
    for axes, label, rows in labels:
        edges = compute_bin_edges(rows.score, thresholds[label])
        # Both classes span the whole of each bin: side by side, their overlap would look like a separation.
        for gold, (name, colour) in _CLASSES.items():
            counts, _ = np.histogram(rows.score[rows.gold == gold], edges)
            axes.stairs(counts, edges, fill=True, facecolor=(colour, 0.4), edgecolor=colour, linewidth=1.2, label=name)
        # Most notes score near 0, and would flatten the rest.
        axes.set_yscale("log")
        axes.set_ylim(0.7, 1.5 * max(len(rows), 10))
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
        _draw_threshold(axes, thresholds[label])
    _set_axis_labels(figure, "score", "notes (log scale)")
    add_shared_legend(figure)
    return figure


@apply_style
def plot_scores_by_cohort(scores: pd.DataFrame, thresholds: Mapping[str, float]) -> Figure:
    figure, labels = _create_label_panels(scores)
    cohorts, rng = list(scores.cohort.unique()), np.random.default_rng(0)
    for axes, label, rows in labels:
        for (cohort, gold), group in rows.groupby(["cohort", "gold"], observed=True):
            name, colour = _CLASSES[int(gold)]
            centre, values = cohorts.index(cohort) + 0.4 * gold - 0.2, np.sort(group.score)
            line = {"color": colour, "linewidth": 1.2}
            axes.boxplot(
                values,
                positions=[centre],
                widths=0.3,
                showfliers=False,
                showcaps=False,
                boxprops=line,
                whiskerprops=line,
                medianprops=line,
            )
            dots = values[_sample_point_indices(len(values))]
            spread = centre + rng.uniform(-0.11, 0.11, len(dots))
            axes.scatter(spread, dots, s=12, color=colour, alpha=0.6, linewidths=0, label=name)
        axes.set_xticks(range(len(cohorts)), cohorts)
        axes.set_xlim(-0.5, len(cohorts) - 0.5)
        axes.grid(axis="x", visible=False)
        _draw_threshold(axes, thresholds[label], horizontal=True)
    _set_axis_labels(figure, "", "score")
    add_shared_legend(figure)
    return figure


@apply_style
def plot_metrics_by_threshold(sweep: pd.DataFrame) -> Figure:
    """For one cohort's rows of a sweep."""
    figure, labels = _create_label_panels(sweep)
    for axes, _, rows in labels:
        points = rows.iloc[_sample_point_indices(len(rows))]
        # A threshold gives the same labels all the way down to the next score.
        for name in ("f1", "precision", "recall", "specificity", "accuracy"):
            axes.step(
                [0, *points.threshold],
                [points[name].iloc[0], *points[name]],
                where="pre",
                label=get_metric_name(name),
                linewidth=2.4 if name == "f1" else 1.2,
            )
        axes.set(ylim=(-0.02, 1.04), xlim=(0, 1.02 * max(points.threshold.iloc[-1], 1)))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        _draw_threshold(axes, rows.threshold[rows.chosen].iloc[0])
    _set_axis_labels(figure, "threshold")
    add_shared_legend(figure)
    return figure


@apply_style
def plot_precision_recall(curves: Mapping[str, Curves]) -> Figure:
    figure, grid = create_panels(len(curves), size=(3.3, 2.8) if len(curves) > 1 else (5, 4))
    for axes, (label, curves_by_name) in zip(grid, curves.items(), strict=True):
        for index, (name, curve) in enumerate(curves_by_name.items()):
            recall, precision = (np.asarray(values)[_sample_point_indices(np.size(values))] for values in curve)
            # Each point holds for any lower recall down to the one before it.
            axes.step(
                np.append(0, recall)[: len(recall) and None],
                np.append(precision[:1], precision),
                where="pre",
                label=name,
                marker="o" if len(recall) <= 12 else "",
                markevery=slice(1, None),
                markersize=4,
                linestyle=("-", "--", "-.", ":")[index % 4],
            )
        _set_panel_title(axes, label)
        set_unit_square_limits(axes)
    _set_axis_labels(figure, "recall", "precision")
    add_shared_legend(figure)
    return figure


@apply_style
def plot_intervals(metrics: pd.DataFrame, key: str, metric: str) -> Figure:
    """Plot each label's metric and interval, a colour for each value of the `key` column."""
    labels, groups = list(metrics.label.unique()), list(metrics.groupby(key, sort=False))
    figure, (axes,) = create_panels(size=(8.5, 1 + len(labels) * (0.16 + 0.11 * len(groups))))
    for index, (name, rows) in enumerate(groups):
        heights = np.array([labels.index(label) for label in rows.label]) + 0.7 * ((index + 0.5) / len(groups) - 0.5)
        colour = COLOURS[index % len(COLOURS)]
        axes.hlines(heights, rows[f"{metric}_low"], rows[f"{metric}_high"], color=colour, linewidth=1.4)
        axes.plot(rows[metric], heights, "o", color=colour, markersize=5, label=name)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=get_metric_name(metric))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y", visible=False)
    if len(groups) > 1:
        add_shared_legend(figure)
    return figure


Curves = Mapping[str, tuple[ArrayLike, ArrayLike]]
"""For each name in the legend, its x and y values."""


@apply_style
def plot_unit_curves(curves: Curves, x_label: str, y_label: str, marker: str = "") -> Figure:
    """Curves in the unit square against its diagonal: ROC curves, or calibration with `marker="o"`."""
    figure, (axes,) = create_panels(size=(5.2, 4.6))
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    for name, (x, y) in curves.items():
        axes.plot(x, y, label=name, marker=marker, markersize=4)
    set_unit_square_limits(axes)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.legend(loc="lower right")
    return figure


def set_unit_square_limits(axes: Axes) -> None:
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.04))
