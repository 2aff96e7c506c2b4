"""What all plots share: the style, the labels, lines with a band over seeds, and SVG."""

import base64
import io
import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

# These are Okabe and Ito's colours, which stay distinct with any colour vision.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#333333")
DASHES = ("-", "--", ":", "-.")
GREY = "#6b7280"
STYLE: Any = {
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.07,
    "font.size": 9.5,
    "grid.color": "#eef0f3",
    "legend.frameon": False,
    "svg.hashsalt": "cpc",
    "text.parse_math": False,  # A $ in a name must not start a formula.
    "text.usetex": False,
}
MOST_MARKERS = 20  # A line with more points than this has no markers.
LEGEND_WIDTH = 110  # This many characters of a legend fit across a figure.
LEGEND_HANDLE_WIDTH = 8  # A legend's sample of a line is as wide as this many characters.
TITLE_WIDTH = 84  # This many characters of the panels' titles fit across a figure.


class Point(NamedTuple):
    """One run's point on a line.

    Attributes:
        step: The points of different seeds are averaged if they share this.
        x: Its position along the x axis, which may be the step itself.
        y: Its value.
    """

    step: float
    x: float
    y: float


def printable(text: str) -> str:
    """Replace control characters with spaces, so that a user's name cannot break a layout."""
    return "".join(character if character.isprintable() else " " for character in text)


def colour(number: int) -> str:
    """Return the colour of the line with this `number`. The colours repeat after seven."""
    return COLOURS[number % len(COLOURS)]


def line_style(number: int, label: str) -> dict[str, Any]:
    """Return the options of `Axes.plot` for a variant. Dashes distinguish repeated colours."""
    return {
        "color": colour(number),
        "linestyle": DASHES[number // len(COLOURS) % len(DASHES)],
        "label": f" {label}",  # Without the space, a legend would skip a name that starts with _.
    }


@contextmanager
def styled() -> Iterator[None]:
    """Apply the project's style to the figures that are drawn and saved in this context."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def panels(count: int, *, across: int, height: float = 2.9) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `count` panels, in rows of `across` that are `height` inches high."""
    rows = math.ceil(count / across)
    figure = Figure(figsize=(10, height * rows + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, across, index + 1) for index in range(count)]


def label_panel(axes: Axes, *, title: str, subtitle: str, x: str = "", y: str = "") -> None:
    """Label a panel and its axes. The `subtitle` says which way is better."""
    subplot = axes.get_subplotspec()
    across = subplot.get_gridspec().ncols if subplot else 1
    axes.set_title(textwrap.fill(title, TITLE_WIDTH // across), pad=18)
    axes.annotate(
        subtitle,
        xy=(0, 1),
        xytext=(0, 6),
        xycoords="axes fraction",
        textcoords="offset points",
        color=GREY,
        fontsize=8.5,
    )
    axes.set(xlabel=x, ylabel=y)


def logarithmic(axes: Axes, direction: str = "y") -> None:
    """Give the "x" or "y" axis a log scale."""
    axes.set(**{f"{direction}scale": "log"})
    axis = axes.xaxis if direction == "x" else axes.yaxis
    # Matplotlib's own labels are formulas, which STYLE turns off.
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def draw_seeds(axes: Axes, number: int, label: str, points: Iterable[Point]) -> None:
    """Draw a variant's mean over seeds as a line, with a band from the lowest to the highest."""
    by_step = defaultdict(list)
    for point in points:
        by_step[point.step].append(point)
    if not by_step:
        return
    groups = [by_step[step] for step in sorted(by_step)]
    xs = [np.mean([point.x for point in group]) for group in groups]
    values = [[point.y for point in group] for group in groups]
    means = [np.mean(seeds) for seeds in values]
    lows = [min(seeds) for seeds in values]
    highs = [max(seeds) for seeds in values]

    marker = "o" if len(xs) <= MOST_MARKERS else ""
    axes.plot(xs, means, marker=marker, markersize=3.5, **line_style(number, label))
    if len(xs) == 1:  # A band around a single point would have no width.
        axes.vlines(xs, lows, highs, color=colour(number), alpha=0.2, linewidth=8)
    else:
        axes.fill_between(xs, lows, highs, color=colour(number), alpha=0.15, linewidth=0)


def draw_level(axes: Axes, level: float, text: str, *, is_left: bool = False) -> None:
    """Draw a dashed horizontal line at `level`, with `text` above its right or left end."""
    axes.axhline(level, color=GREY, linewidth=0.9, linestyle=(0, (4, 3)))
    axes.annotate(
        text,
        xy=(0.01 if is_left else 0.99, level),
        xytext=(0, 2),
        xycoords=("axes fraction", "data"),
        textcoords="offset points",
        ha="left" if is_left else "right",
        color=GREY,
        fontsize=8.5,
    )


def add_legend(figure: Figure) -> None:
    """Add one legend above all the panels, and make the figure taller to fit it."""
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if not handles:
        return
    entry_width = LEGEND_HANDLE_WIDTH + max(map(len, handles))
    across = max(1, min(len(handles), LEGEND_WIDTH // entry_width))
    figure.set_figheight(figure.get_figheight() + 0.2 * (len(handles) // across))
    figure.legend(handles.values(), handles, loc="outside upper left", ncols=across)


def as_data_url(figure: Figure) -> str:
    """Return `figure` as an SVG image in a data URL, which a page can hold inline."""
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None}, dpi=200)
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
