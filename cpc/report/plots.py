"""The figures that are drawn from probe results and from metrics.csv."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cpc.contrast.readout import ALPHA
from cpc.report.drawing import colour, draw_level, draw_seeds, logarithmic, panels
from cpc.report.study import Run, Study, Variant
from cpc.report.table import Table

Numbered = list[tuple[int, Variant]]  # A variant's number gives its colour.
BOUND_TITLES = {
    "infonce": "InfoNCE bound",
    "i_alpha": f"I_alpha bound, alpha {ALPHA}",
    "nwj": "NWJ bound",
}
HEALTH_TITLES = {
    "online_probe/phone": "Online probe, phones",
    "online_probe/speaker": "Online probe, speakers",
    "held_out/accuracy/mean": "Prediction accuracy, mean over steps",
    "rankme/c": "Effective rank of c",
    "scores/beyond_cap": "Share of scores beyond ±20",
    "gradient_norm": "Gradient norm",
}


def probes(study: Study, table: Table) -> Figure:
    figure, axes = panels(2 * len(table.probes), across=2)
    pairs = zip(table.probes.items(), axes[::2], axes[1::2], strict=True)
    for (index, column), by_step, by_time in pairs:
        for number, variant in enumerate(study.variants):
            points = [
                (step, _minutes(run, step), 100 * result["accuracy"])
                for run in variant.runs
                for step, result in column.results(run).items()
            ]
            draw_seeds(by_step, number, variant.label, [(step, step, y) for step, _, y in points])
            draw_seeds(by_time, number, variant.label, points)
        levels = [(r.label, c.mean) for r in table.rows if r.is_baseline and (c := r.cells[index])]
        for each, unit in (by_step, "pretraining steps"), (by_time, "minutes of training"):
            for number, (label, level) in enumerate(levels):
                draw_level(each, level, label, is_left=bool(number % 2))
            each.set(title=column.title, xlabel=unit, ylabel="test accuracy, %")
            each.set_xlim(0, 1.04 * max(each.dataLim.x1, 1e-3))
    return figure


def bounds(variants: Numbered) -> Figure:
    figure, axes = panels(len(BOUND_TITLES), across=3)
    sample = _last(variants[0][1].runs[0])
    for each, (name, title) in zip(axes, BOUND_TITLES.items(), strict=True):
        for number, variant in variants:
            points = list(_by_step_ahead(variant, f"mi/{name}"))
            draw_seeds(each, number, variant.label, points)
            errors = np.array(list(_by_step_ahead(variant, f"mi_error/{name}")))
            for step in np.unique(errors[:, 0]):
                mean = np.mean([y for key, _, y in points if key == step])
                error = errors[errors[:, 0] == step, 2].mean()
                each.errorbar(step, mean, error, color=colour(number), linewidth=0.9, capsize=2)
        ceiling = sample[f"mi_ceiling/{name}"]
        draw_level(each, ceiling, f"ceiling {ceiling:.2f}")
        each.set_ylim(0, 1.1 * ceiling)
        _label_steps_ahead(each, title, "nats")
    return figure


def accuracy(variants: Numbered) -> Figure:
    figure, (linear, log) = panels(2, across=2)
    for axes, title in (linear, "Held-out accuracy"), (log, "The same, on a log scale"):
        for number, variant in variants:
            points = _by_step_ahead(variant, "held_out/accuracy")
            draw_seeds(axes, number, variant.label, [(key, x, 100 * y) for key, x, y in points])
        _label_steps_ahead(axes, title, "accuracy, %")
    linear.set_ylim(0, 100)
    log.set_ylim(min(5, max(0.1, log.dataLim.y0 / 1.3)), 110)
    logarithmic(log)
    return figure


def training(variants: Numbered) -> Figure:
    titles = {f"mi/{name}/mean": f"{title}, mean nats" for name, title in BOUND_TITLES.items()}
    logged = {name for _, each in variants for run in each.runs for row in run.rows for name in row}
    titles = {name: title for name, title in (titles | HEALTH_TITLES).items() if name in logged}
    figure, axes = panels(len(titles), across=3, height=2.3)
    for each, (name, title) in zip(axes, titles.items(), strict=True):
        for number, variant in variants:
            rows = [row for run in variant.runs for row in _thinned(run.rows, name)]
            draw_seeds(each, number, variant.label, [(r["step"], r["step"], r[name]) for r in rows])
        each.set(xlabel="pretraining steps", xlim=(0, 1.04 * each.dataLim.x1))
        each.set_title(title, fontsize=9.5)
        each.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    return figure


def was_measured(run: Run) -> bool:
    return bool(_last(run))


def _last(run: Run) -> dict[str, float]:
    rows = (row for row in reversed(run.rows) if "mi_negatives" in row and row["step"] <= run.step)
    return next(rows, {})


def _by_step_ahead(variant: Variant, prefix: str) -> Iterator[tuple[float, float, float]]:
    for run in variant.runs:
        for name, value in _last(run).items():
            if name.startswith(f"{prefix}/step_"):
                yield (step := int(name.rpartition("_")[2])), step, value


def _thinned(rows: list[dict[str, float]], name: str) -> list[dict[str, float]]:
    rows = [row for row in rows if name in row]
    return rows[:: -(1 + len(rows) // 200)]


def _minutes(run: Run, step: int) -> float:
    steps, seconds = ([0, *(row[name] for row in run.rows)] for name in ("step", "seconds"))
    return float(np.interp(step, steps, seconds)) / 60


def _label_steps_ahead(axes: Axes, title: str, unit: str) -> None:
    axes.set(title=title, xlabel="steps ahead", ylabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
