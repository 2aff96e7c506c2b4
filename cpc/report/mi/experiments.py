"""The short experiments: Figs. 3 and 4, dependent negatives, and the estimator."""

import time
from itertools import product

import torch
from matplotlib.axes import Axes

from cpc.report.drawing import GREY, colour, logarithmic, panels
from cpc.report.mi.finding import Cell, Finding
from cpc.tasks.mi.estimator.estimate import estimate
from cpc.tasks.mi.paper import gaussians, optimal
from cpc.tasks.mi.paper.gaussians import LEVELS, TASKS

SIZES, SHOWN = (16, 64, 256), (2, 6, 10)
GRADIENT_ALPHAS = (0.0, 0.001, 0.01, 0.1, 0.5, 0.9, 1.0)
FRAMES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)


def bias_and_variance(batches: int, seed: int) -> Finding:
    """`batches` is for a size of 64. Other sizes get a quarter as many scores at most."""
    rows: list[list[Cell]] = []
    curves: dict[tuple[int, str], list[tuple[float, float]]] = {}
    for size, nats in product(SIZES, LEVELS):
        count = batches if size == 64 else max(20, min(batches, batches * 1024 // size**2))
        for name, values in optimal.estimates(nats, size, count, seed).items():
            mean, deviation = values.mean().item(), values.std().item()
            rows.append([size, nats, name, mean, deviation / count**0.5, deviation, count])
            curves.setdefault((size, name), []).append((mean - nats, deviation**2))
    figure, axes = panels(2 * len(SIZES), across=len(SIZES), height=2.6)
    lower_bounds = list(optimal.ESTIMATORS)[:-2]
    for (column, size), (number, name) in product(enumerate(SIZES), enumerate(lower_bounds)):
        pair = axes[column :: len(SIZES)]
        for panel, points in zip(pair, zip(*curves[size, name], strict=True), strict=True):
            panel.plot(LEVELS, points, "o-", color=colour(number), ms=3.5, label=name)
        pair[0].set(title=f"Batch {size}", ylabel="bias, nats", ylim=(-8, 1))
        pair[1].set(xlabel="true nats", ylabel="variance", ylim=(1e-4, 1e3))
        logarithmic(pair[1])
    caption = (
        "Nats with the optimal critic; I_alpha is the leave-one-out form. Above 2 nats NWJ's rare "
        "huge errors are seldom drawn, so its deviation and standard error read too low."
    )
    header = ["Batch", "MI", "Estimate", "Mean", "Standard error", "Deviation", "Batches"]
    return Finding("optimal", caption, header, rows, figure)


def gradient_errors(batches: int, seed: int) -> Finding:
    rows: list[list[Cell]] = []
    figure, axes = panels(len(SHOWN), across=len(SHOWN))
    for (panel, nats), (number, size) in product(zip(axes, SHOWN, strict=True), enumerate(SIZES)):
        count = max(10, min(batches, batches * 4096 // size**2))
        errors = [
            optimal.encoder_gradients(nats, size, alpha, count, seed).square().mean().item()
            for alpha in GRADIENT_ALPHAS
        ]
        rows.append([nats, size, *errors, GRADIENT_ALPHAS[errors.index(min(errors))]])
        panel.plot(errors, "o-", color=colour(number), ms=3.5, label=f"batch {size}")
        _label_alphas(panel, f"{nats} nats")
    caption = "Mean squared error of I_alpha's gradient for the encoder, with the optimal critic."
    header = ["MI", "Batch", *(f"alpha {each:g}" for each in GRADIENT_ALPHAS), "Best alpha"]
    return Finding("gradients", caption, header, rows, figure)


def _label_alphas(panel: Axes, title: str) -> None:
    panel.set_xticks(range(len(GRADIENT_ALPHAS)), [f"{each:g}" for each in GRADIENT_ALPHAS])
    panel.set(title=title, xlabel="alpha", ylabel="squared error")
    logarithmic(panel)


def dependent_negatives(seed: int) -> Finding:
    values = [optimal.dependent_negatives(frames, seed=seed) for frames in FRAMES]
    figure, (panel,) = panels(1, across=1, height=3.4)
    for number, name in enumerate(values[0]):
        shade = colour(number - 1) if number else GREY
        panel.plot(FRAMES, [each[name] for each in values], color=shade, label=name)
    logarithmic(panel, "x")
    panel.set(xlabel="frames in a sequence", ylabel="nats")
    caption = (
        "Eight sequences each repeat one of 256 symbols. With all frames of the others as "
        "negatives the bounds pass the truth; pooled, a sequence counts as one draw."
    )
    rows: list[list[Cell]] = [[n, *each.values()] for n, each in zip(FRAMES, values, strict=True)]
    return Finding("dependent", caption, ["Frames", *values[0]], rows, figure)


def estimator(pairs: int, seed: int) -> Finding:
    rows: list[list[Cell]] = []
    for task in TASKS:
        rho, generator = gaussians.correlation(LEVELS[-1]), torch.Generator().manual_seed(seed)
        start, found = (
            time.perf_counter(),
            estimate(*gaussians.draw(task, rho, (pairs,), generator), seed=seed),
        )
        size, seconds = [found.rows["scored"], found.negatives], round(time.perf_counter() - start)
        rows.append([task, found.nats, found.standard_error, found.bound, *size, seconds])
    caption = f"`cpc mi estimate` on {pairs:,} pairs of {LEVELS[-1]} nats, trained at batch 64."
    header = ["Task", "Nats", "Standard error", "Bound", "Rows", "Negatives", "Seconds"]
    return Finding("estimator", caption, header, rows)
