"""Plots the table's scores over training: those of probes, and the returns of agents."""

import math
import textwrap
from collections import defaultdict
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import FillBetweenPolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from cpc.report.columns import ProbeColumn
from cpc.report.drawing import (
    GREY,
    Point,
    add_legend,
    colour,
    draw_seeds,
    label_panel,
    line_style,
    panels,
)
from cpc.report.metric_labels import HIGHER
from cpc.report.returns import learning_curve
from cpc.report.run import Run
from cpc.report.study import Study, Variant
from cpc.report.summaries import confidence_margin
from cpc.report.table import ScoreTable

MOST_POINTS = 200  # A longer learning curve is thinned to this many points.
# Each pattern alternates the lengths of dashes and of gaps.
BASELINE_DASHES = ((5, 3), (1, 2), (6, 2, 1, 2), (12, 3), (6, 2, 1, 2, 1, 2), (2, 5))
BASELINE_LABEL_WIDTH = 24  # In characters.


class _Level(NamedTuple):
    """A baseline's horizontal line in a plot."""

    percent: float
    label: str
    dashes: tuple[int, ...]


def probes_over_training(study: Study, table: ScoreTable) -> Figure:
    """Plot each probe's main score against steps and against minutes, beside its baselines."""
    levels = {column.title: _baseline_levels(table, column) for column in table.probes}
    height = max(2.9, *map(_legend_height, levels.values()))
    figure, all_axes = panels(2 * len(table.probes), across=2, height=height)
    for column, by_step, by_time in zip(table.probes, all_axes[::2], all_axes[1::2], strict=True):
        for variant in study.variants:
            timed = _timed_scores(column, variant)
            stepped = [point._replace(x=point.step) for point in timed]
            draw_seeds(by_step, variant.number, variant.label, stepped)
            draw_seeds(by_time, variant.number, variant.label, timed)
        for axes, x_label in (by_step, "training steps"), (by_time, "training time (minutes)"):
            _draw_baselines(axes, levels[column.title], with_legend=axes is by_time)
            y_label = f"test {column.metric} ({column.unit})"
            label_panel(axes, title=column.title, subtitle=HIGHER, x=x_label, y=y_label)
            axes.set_xlim(0, 1.04 * max(axes.dataLim.x1, 1e-3))
        by_step.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        by_step.xaxis.set_major_formatter(EngFormatter(sep=""))
        by_time.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    add_legend(figure)
    return figure


def learning_curves(agents: list[Variant]) -> Figure:
    """Plot episode return against environment steps, with a panel for each environment."""
    by_environment = defaultdict(list)
    for variant in agents:
        by_environment[variant.runs[0].environment].append(variant)
    figure, all_axes = panels(len(by_environment), across=min(2, len(by_environment)), height=3.2)
    for axes, (environment, variants) in zip(all_axes, by_environment.items(), strict=True):
        for variant in variants:
            _draw_learning_curve(axes, variant, variant.label.removeprefix(f"{environment}: "))
        label_panel(
            axes,
            title=environment,
            subtitle=HIGHER,
            x="environment steps (frames)",
            y="episode return (reward)",
        )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if axes.lines:
            axes.legend(loc="best")
    return figure


def _timed_scores(column: ProbeColumn, variant: Variant) -> list[Point]:
    """Return the score of each probed checkpoint, against the minutes that it had trained."""
    return [
        Point(step, _minutes(run, step), column.percent(result))
        for run in variant.runs
        for step, result in column.results(run).items()
    ]


def _minutes(run: Run, step: int) -> float:
    steps = [0, *(row["step"] for row in run.rows)]
    seconds = [0, *(row["seconds"] for row in run.rows)]
    return float(np.interp(step, steps, seconds)) / 60


def _baseline_levels(table: ScoreTable, column: ProbeColumn) -> list[_Level]:
    """Return the baselines of `column`, best first. Each has the same dashes in every panel."""
    labels = [row.label for row in table.baseline_rows]
    dashes = dict(zip(labels, cycle(BASELINE_DASHES)))
    levels = [
        _Level(
            percent=score.mean,
            label=textwrap.fill(f"{label}: {score.mean:.1f}", BASELINE_LABEL_WIDTH),
            dashes=dashes[label],
        )
        for label, score in table.baselines_in(column)
    ]
    return sorted(levels, key=lambda level: -level.percent)


def _legend_height(levels: list[_Level]) -> float:
    """Return the height in inches of a panel beside which the legend of `levels` fits."""
    lines = sum(len(level.label.splitlines()) for level in levels)
    return 1.2 + 0.19 * lines


def _draw_baselines(axes: Axes, levels: list[_Level], *, with_legend: bool) -> None:
    """Draw each baseline as a level. Their names go in a legend, where they cannot overlap."""
    lines = [
        axes.axhline(level.percent, color=GREY, linewidth=1, dashes=level.dashes)
        for level in levels
    ]
    if with_legend and lines:
        axes.legend(
            lines,
            [level.label for level in levels],
            title="Baselines (%)",
            alignment="left",
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize=8.5,
            handlelength=2.6,
        )


def _draw_learning_curve(axes: Axes, variant: Variant, label: str) -> None:
    """Draw the mean return over seeds, with its 95% confidence interval as a band."""
    curves = [curve for curve in map(learning_curve, variant.runs) if curve]
    if not curves:
        return
    frames = curves[0].frames[:: math.ceil(len(curves[0].frames) / MOST_POINTS)]
    returns = np.array([np.interp(frames, curve.frames, curve.returns) for curve in curves])
    mean = returns.mean(axis=0)
    marker = "o" if len(frames) == 1 else ""
    axes.plot(frames, mean, marker=marker, **line_style(variant.number, label))
    if len(curves) > 1:
        margin = confidence_margin(returns)
        band = FillBetweenPolyCollection(
            "x",
            frames,
            mean - margin,
            mean + margin,
            color=colour(variant.number),
            alpha=0.15,
            linewidth=0,
        )
        # The seeds' returns set the scale. With few seeds the band would flatten the curves.
        axes.add_collection(band, autolim=False)
        axes.update_datalim([(frames[0], returns.min()), (frames[0], returns.max())])
