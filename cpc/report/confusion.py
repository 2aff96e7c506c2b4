"""Draws a probe's confusion matrix, which shows what each class was predicted as."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from cpc.files import replacing
from cpc.report.drawing import label_panel, printable, styled
from cpc.runs.results import Result
from cpc.tasks.probe.catalogue import title_of

MOST_CLASSES = 50  # Of more classes than this, those with the most errors are shown.
MOST_LETTERS = 24  # A longer name of a class is cut short.


def write_confusion(result: Result, beside: Path) -> Path:
    """Write the confusion matrix of `result` beside the result's own file, and return its path."""
    path = beside.with_name(f"{beside.stem}.confusion.svg")
    # Text stays text, for the viewer to set, because matplotlib's own font lacks most scripts.
    with styled(), matplotlib.rc_context({"svg.fonttype": "none"}), replacing(path) as file:
        figure = draw_confusion(result)
        figure.savefig(file, format="svg", metadata={"Date": None}, bbox_inches="tight")
    return path


def draw_confusion(result: Result) -> Figure:
    """Draw a row for each true class, with the percentage of it that went to each class."""
    per_class = result["per_class"]
    unit = result["protocol"]["unit"]
    title = f"{title_of(result['protocol'])}: confusion matrix"
    subtitle = f"test accuracy {result['accuracy']:.1%} per {unit}; a darker diagonal is better"

    predicted_names = [name for scores in per_class.values() for name in scores["taken_for"]]
    names = list(dict.fromkeys([*per_class, *predicted_names]))
    if len(names) > MOST_CLASSES:
        worst = _most_errors(per_class)
        title += f" of the {len(worst)} of {len(names):,} classes with most errors"
        names = [name for name in names if name in worst]
    true_names = [name for name in names if name in per_class]
    counts = np.array(
        [[per_class[true]["taken_for"].get(name, 0) for name in names] for true in true_names]
    )
    totals = np.array([per_class[true]["count"] for true in true_names])

    side = 3.5 + 0.14 * len(names)  # In inches.
    figure = Figure(figsize=(side + 1, side))
    axes = figure.add_subplot()
    percents = 100 * counts / totals[:, None]
    image = axes.imshow(percents, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    row_labels = [f"{_short(true)} ({per_class[true]['accuracy']:.0%})" for true in true_names]
    axes.set_xticks(range(len(names)), [_short(name) for name in names], rotation=90)
    axes.set_yticks(range(len(true_names)), row_labels)
    label_panel(
        axes, title=title, subtitle=subtitle, x="predicted class", y="true class (its recall)"
    )
    axes.grid(False)
    figure.colorbar(image, shrink=0.6, label=f"share of the true class's {unit}s (%)")
    return figure


def _most_errors(per_class: dict[str, Any]) -> set[str]:
    def errors(name: str) -> float:
        return float(per_class[name]["count"] * (1 - per_class[name]["accuracy"]))

    return set(sorted(per_class, key=errors)[-MOST_CLASSES:])


def _short(name: str) -> str:
    text = printable(name)
    return text if len(text) <= MOST_LETTERS else f"{text[: MOST_LETTERS - 1]}…"
