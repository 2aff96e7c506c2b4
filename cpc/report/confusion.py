"""What a probe takes each class for."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from cpc.files import replacing
from cpc.report.drawing import printable, styled
from cpc.runs.results import Result

MOST_CLASSES, MOST_LETTERS = 50, 24


def write_confusion(result: Result, beside: Path) -> Path:
    path = beside.with_name(f"{beside.stem}.confusion.svg")
    # Text stays text, for the viewer to set: matplotlib's own font lacks most scripts.
    with styled(), matplotlib.rc_context({"svg.fonttype": "none"}), replacing(path) as file:
        draw(result).savefig(file, format="svg", metadata={"Date": None}, bbox_inches="tight")
    return path


def draw(result: Result) -> Figure:
    classes, protocol = result["per_class"], result["protocol"]
    names = list(dict.fromkeys([*classes, *(n for e in classes.values() for n in e["taken_for"])]))
    title = f"{result['accuracy']:.1%} of test {protocol['unit']}s right"
    if len(names) > MOST_CLASSES:
        errors = {name: each["count"] * (1 - each["accuracy"]) for name, each in classes.items()}
        worst = set(sorted(errors, key=errors.__getitem__)[-MOST_CLASSES:])
        title += f"; the {len(worst)} of {len(names):,} classes with most errors"
        names = [name for name in names if name in worst]
    rows = [name for name in names if name in classes]
    shares = 100 * np.array(
        [
            [classes[r]["taken_for"].get(name, 0) / classes[r]["count"] for name in names]
            for r in rows
        ]
    )

    side = 3.5 + 0.14 * len(names)
    axes = (figure := Figure(figsize=(side + 1, side))).add_subplot()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
    labels = {name: printable(name)[:MOST_LETTERS] for name in names}
    axes.set_xticks(range(len(names)), list(labels.values()), rotation=90)
    axes.set_yticks(range(len(rows)), [f"{labels[r]}  {classes[r]['accuracy']:.0%}" for r in rows])
    axes.set(title=title, xlabel="taken for", ylabel="true class, with its accuracy")
    axes.grid(False)
    figure.colorbar(image, shrink=0.6, label="% of the true class")
    return figure
