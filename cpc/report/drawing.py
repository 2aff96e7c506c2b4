"""What all the figures share: colours, lines with a band over seeds, and SVG."""

import base64
import io
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

# Okabe and Ito's, which stay apart with any colour vision.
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
    "font.size": 9.5,
    "grid.color": "#eef0f3",
    "legend.frameon": False,
    "svg.hashsalt": "cpc",
    "text.parse_math": False,  # A $ in a name is a $.
    "text.usetex": False,
}


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def panels(count: int, *, across: int, height: float = 2.9) -> tuple[Figure, list[Axes]]:
    down = -(count // -across)
    figure = Figure(figsize=(10, height * down + 0.4), layout="constrained")
    return figure, [figure.add_subplot(down, across, number + 1) for number in range(count)]


def logarithmic(axes: Axes, direction: str = "y") -> None:
    """With plain numbers, since matplotlib's own need the mathematics that STYLE turns off."""
    axes.set(**{f"{direction}scale": "log"})
    axis = axes.xaxis if direction == "x" else axes.yaxis
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def draw_seeds(
    axes: Axes, number: int, label: str, points: Iterable[tuple[float, float, float]]
) -> None:
    """Each point is (key, x, y). Those of one key give their mean, and a band over their range."""
    by_key = defaultdict(list)
    for key, x, y in points:
        by_key[key].append((x, y))
    if groups := [np.array(by_key[key]) for key in sorted(by_key)]:
        xs, ys = np.array([each.mean(axis=0) for each in groups]).T
        dash = DASHES[number // len(COLOURS) % len(DASHES)]
        marker = "o" if len(xs) <= 20 else ""
        axes.plot(xs, ys, color=colour(number), ls=dash, marker=marker, ms=3.5, label=f" {label}")
        lows, highs = ([pick(each[:, 1]) for each in groups] for pick in (min, max))
        axes.fill_between(xs, lows, highs, color=colour(number), alpha=0.15, linewidth=0)


def draw_level(axes: Axes, level: float, text: str, *, is_left: bool = False) -> None:
    axes.axhline(level, color=GREY, linewidth=0.9, linestyle=(0, (4, 3)))
    axes.annotate(
        text,
        (0.01 if is_left else 0.99, level),
        (0, 2),
        xycoords=("axes fraction", "data"),
        textcoords="offset points",
        ha="left" if is_left else "right",
        color=GREY,
        fontsize=8.5,
    )


def add_legend(figure: Figure) -> None:
    """One for all the panels."""
    lines = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if lines:
        across = max(1, min(len(lines), 110 // (8 + max(map(len, lines)))))
        figure.set_figheight(figure.get_figheight() + 0.2 * (len(lines) // across))
        figure.legend(lines.values(), lines, loc="outside upper left", ncols=across)


def as_svg(figure: Figure, *, legend: bool = True) -> str:
    """A data URL."""
    if legend:
        add_legend(figure)
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None}, dpi=200)
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
