"""Plots the validation metrics of metrics.csv: at the end of training, and over its course."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator

from cpc.report.drawing import (
    Point,
    add_legend,
    colour,
    draw_level,
    draw_seeds,
    label_panel,
    logarithmic,
    panels,
)
from cpc.report.metric_labels import BOUND_TITLES, FRACTION, HIGHER, TRAINING_METRICS, MetricLabel
from cpc.report.run import Run
from cpc.report.study import Study, Variant

MOST_POINTS = 200  # A longer curve is thinned to about this many points.
# This is what one step ahead is, by modality. Any other modality just counts steps.
STEP_UNITS = {"audio": "frames", "images": "rows of patches", "text": "sentences"}


def comparable_groups(study: Study) -> list[list[Variant]]:
    """Group the variants that were validated on the same batches, and so may share a plot.

    The variants keep only their runs that have validation metrics.
    """
    groups = defaultdict(list)
    for variant in study.variants:
        runs = [run for run in variant.runs if run.last_validation]
        if runs:
            groups[runs[0].validation_set].append(replace(variant, runs=runs))
    return list(groups.values())


def bounds_by_step_ahead(variants: list[Variant]) -> Figure:
    """Plot each lower bound on mutual information, in nats, below its ceiling."""
    figure, all_axes = panels(len(BOUND_TITLES), across=3)
    for axes, (name, title) in zip(all_axes, BOUND_TITLES.items(), strict=True):
        for variant in variants:
            points = _by_step_ahead(variant, f"mi/{name}")
            draw_seeds(axes, variant.number, variant.label, points)
            _draw_errors(axes, variant, points, _by_step_ahead(variant, f"mi_error/{name}"))
        ceiling = variants[0].runs[0].last_validation[f"mi_ceiling/{name}"]
        draw_level(axes, ceiling, f"ceiling {ceiling:.2f}")
        # A bound can be negative, and for a bad critic so far that it would flatten all others.
        lowest = float(np.clip(axes.dataLim.y0, -ceiling, 0))
        axes.set_ylim(lowest - 0.03 * ceiling, 1.12 * ceiling)
        _label_steps_ahead(axes, variants, title, "mutual information (nats)")
    add_legend(figure)
    return figure


def accuracy_by_step_ahead(variants: list[Variant]) -> Figure:
    """Plot how often the true latent scores highest, in percent, on a linear and a log scale."""
    figure, (linear, log) = panels(2, across=2)
    for axes, title in (linear, "Contrastive accuracy"), (log, "The same, on a log scale"):
        for variant in variants:
            points = _by_step_ahead(variant, "held_out/accuracy", scale=100)
            draw_seeds(axes, variant.number, variant.label, points)
        _label_steps_ahead(axes, variants, title, "validation accuracy (%)")
    linear.set_ylim(0, 100)
    log.set_ylim(float(np.clip(log.dataLim.y0 / 1.3, 0.1, 5)), 110)
    logarithmic(log)
    log.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    add_legend(figure)
    return figure


def logged_metrics(variants: list[Variant]) -> dict[str, MetricLabel]:
    """Return those of `TRAINING_METRICS` that some run of `variants` has logged."""
    rows = (row for variant in variants for run in variant.runs for row in run.rows)
    logged = {name for row in rows for name in row}
    return {name: label for name, label in TRAINING_METRICS.items() if name in logged}


def metrics_over_training(variants: list[Variant]) -> Figure:
    """Plot each logged metric against the training step. Fractions are shown in percent."""
    metrics = logged_metrics(variants)
    figure, all_axes = panels(len(metrics), across=3, height=2.6)
    for axes, (name, label) in zip(all_axes, metrics.items(), strict=True):
        is_fraction = label.unit == FRACTION
        scale = 100 if is_fraction else 1
        for variant in variants:
            rows = [row for run in variant.runs for row in _thinned_rows(run, name)]
            points = [Point(row["step"], row["step"], scale * row[name]) for row in rows]
            draw_seeds(axes, variant.number, variant.label, points)
        y_label = f"{label.quantity} ({'%' if is_fraction else label.unit})"
        label_panel(
            axes, title=label.title, subtitle=label.direction, x="training steps", y=y_label
        )
        axes.set_xlim(0, 1.04 * axes.dataLim.x1)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.ticklabel_format(axis="y", useOffset=False)
        if is_fraction and axes.dataLim.y1 == 0:  # Matplotlib would show negative percentages.
            axes.set_ylim(-0.05, 1)
    add_legend(figure)
    return figure


def _by_step_ahead(variant: Variant, prefix: str, scale: float = 1) -> list[Point]:
    """Return each run's last value of the metrics `prefix`/step_K, as points against K."""
    points = []
    for run in variant.runs:
        for name, value in run.last_validation.items():
            if name.startswith(f"{prefix}/step_"):
                step = int(name.rpartition("_")[2])
                points.append(Point(step, step, scale * value))
    return points


def _draw_errors(axes: Axes, variant: Variant, points: list[Point], errors: list[Point]) -> None:
    """Draw the runs' mean standard error as a bar around the mean of `points`, at each step."""
    for step in sorted({error.step for error in errors}):
        mean = np.mean([point.y for point in points if point.step == step])
        mean_error = np.mean([error.y for error in errors if error.step == step])
        axes.errorbar(
            step, mean, mean_error, color=colour(variant.number), linewidth=0.9, capsize=2
        )


def _thinned_rows(run: Run, name: str) -> list[dict[str, float]]:
    """Return evenly spaced rows that have the metric `name`, from the last one backwards."""
    rows = [row for row in reversed(run.rows) if name in row]
    return rows[:: 1 + len(rows) // MOST_POINTS]


def _label_steps_ahead(axes: Axes, variants: list[Variant], title: str, y_label: str) -> None:
    unit = STEP_UNITS.get(variants[0].runs[0].modality)
    x_label = f"steps ahead ({unit})" if unit else "steps ahead"
    label_panel(axes, title=title, subtitle=HIGHER, x=x_label, y=y_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
