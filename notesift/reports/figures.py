"""The shared plot style. No pyplot, so no window, and the caller's matplotlib settings stay as they are."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FixedLocator

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333", "#999933")
GREY = "#8A94A0"
NARROW_WIDTH = 3.7
"""The width of a plot on a phone, in inches."""
_LINE_HEIGHT = 0.16
_LINE_LENGTH, _TICK_LINE_LENGTH, _TITLE_LINE_LENGTH = 48, 24, 34
_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#B8C0C8",
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "figure.labelsize": 9,
    "font.size": 9,
    "grid.color": "#E9EDF1",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "svg.fonttype": "none",
    "svg.hashsalt": "notesift",
    "text.parse_math": False,
    "xtick.color": "#55606B",
    "ytick.color": "#55606B",
}


def apply_style[**P, R](draw: Callable[P, R]) -> Callable[P, R]:
    """Decorate every function that makes a figure with this."""

    @wraps(draw)
    def draw_with_style(*args: P.args, **kwargs: P.kwargs) -> R:
        with matplotlib.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return draw_with_style


def create_panels(
    count: int = 1, columns: int = 3, size: tuple[float, float] | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` plots in a grid. `size` is that of one plot, in inches; a page is about 10 wide."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    width, height = size or ((6.4, 3.8) if count == 1 else (min(10 / columns, 4.6), 2.7))
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def add_shared_legend(figure: Figure) -> None:
    """One legend above all the panels, with each name once."""
    entries = {
        name: handle for axes in figure.axes for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=min(len(entries), 6))


@apply_style
def stack_panels(figure: Figure) -> bool:
    """Rearrange `figure` as one column of `NARROW_WIDTH`, with its text wrapped and its font sizes unchanged.

    Returns False for a figure that is left as it is: one that fits, or a diagram with no axes, which scrolls instead.
    """
    panels = figure.axes
    if figure.get_figwidth() <= NARROW_WIDTH or not all(axes.axison and axes.get_gridspec() for axes in panels):
        return False
    row_count = max(spec.rowspan.stop for axes in panels if (spec := axes.get_subplotspec()))
    heights = [_wrap_panel_text(axes, figure.get_figheight() / row_count) for axes in panels]
    grid = figure.add_gridspec(len(panels), 1, height_ratios=heights)
    for index, axes in enumerate(panels):
        axes.set_subplotspec(grid[index])
    legend_height = 0.0
    for legend in figure.legends.copy():
        names = [textwrap.fill(text.get_text(), _LINE_LENGTH - 8) for text in legend.get_texts()]
        column_count = max(1, _LINE_LENGTH // (max(map(len, names), default=0) + 6))
        legend.remove()
        figure.legend(
            [handle for handle in legend.legend_handles if handle],
            names,
            title=legend.get_title().get_text() or None,
            loc="outside upper center",
            ncols=column_count,
            columnspacing=1,
        )
        legend_height += _LINE_HEIGHT * math.ceil(len(names) / column_count)
    figure.set_size_inches(NARROW_WIDTH, sum(heights) + legend_height)
    return True


def _wrap_panel_text(axes: Axes, height: float) -> float:
    """Wrap the title, x label and row names of `axes` for `NARROW_WIDTH`, and return its new height in inches."""
    names = [label.get_text() for label in axes.get_yticklabels()]
    has_row_names = isinstance(axes.yaxis.get_major_locator(), FixedLocator)
    name_length = min(max(map(len, names), default=0), _TICK_LINE_LENGTH) if has_row_names else 0
    axes.set_title(textwrap.fill(axes.get_title("left"), _TITLE_LINE_LENGTH - name_length * 2 // 3))
    axes.set_xlabel(textwrap.fill(axes.get_xlabel(), _LINE_LENGTH - 4 - name_length))
    if not has_row_names:
        return min(height, 3.2)
    wrapped = [textwrap.wrap(name, _TICK_LINE_LENGTH, max_lines=4, placeholder="...") for name in names]
    axes.set_yticks(axes.get_yticks(), ["\n".join(lines) for lines in wrapped])
    return max(height, 0.9 + len(names) * _LINE_HEIGHT * (max(map(len, wrapped), default=0) + 0.2))


@apply_style
def render_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")))
    return buffer.getvalue()
