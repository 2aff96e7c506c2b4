"""Tables and plots of the short experiments: Figs. 3 and 4, dependent negatives, the estimator."""

import time
from collections import defaultdict
from itertools import product

import torch
from matplotlib.figure import Figure

from cpc.report.drawing import GREY, colour, logarithmic, panels
from cpc.report.mi.result_table import Cell, ResultTable
from cpc.tasks.mi.estimator.estimate import estimate
from cpc.tasks.mi.paper import gaussians, optimal
from cpc.tasks.mi.paper.gaussians import LEVELS, TASKS

BATCH_SIZES = (16, 64, 256)
GRADIENT_LEVELS = (2, 6, 10)  # These are in nats.
GRADIENT_ALPHAS = (0.0, 0.001, 0.01, 0.1, 0.5, 0.9, 1.0)
SEQUENCE_LENGTHS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)

# This maps a batch size and an estimator's name to one value for each of LEVELS.
Curves = dict[tuple[int, str], list[float]]


def bias_and_variance(batches: int, seed: int) -> ResultTable:
    """Tabulate each estimator's bias and variance with the optimal critic (Fig. 3).

    `batches` is the number of batches of 64. Other sizes get a quarter as many scores at most.
    """
    rows: list[list[Cell]] = []
    biases: Curves = defaultdict(list)
    variances: Curves = defaultdict(list)
    for size, nats in product(BATCH_SIZES, LEVELS):
        count = batches if size == 64 else max(20, min(batches, batches * 1024 // size**2))
        for name, values in optimal.estimates(nats, size, count, seed).items():
            mean = values.mean().item()
            deviation = values.std().item()
            rows.append([size, nats, name, mean, deviation / count**0.5, deviation, count])
            biases[size, name].append(mean - nats)
            variances[size, name].append(deviation**2)
    caption = (
        "Nats with the optimal critic; I_alpha is the leave-one-out form. Above 2 nats NWJ's rare "
        "huge errors are seldom drawn, so its deviation and standard error read too low."
    )
    header = ["Batch", "MI", "Estimate", "Mean", "Standard error", "Deviation", "Batches"]
    return ResultTable("optimal", caption, header, rows, _plot_bias_and_variance(biases, variances))


def _plot_bias_and_variance(biases: Curves, variances: Curves) -> Figure:
    columns = len(BATCH_SIZES)
    figure, axes = panels(2 * columns, across=columns, height=2.6)
    for size, upper, lower in zip(BATCH_SIZES, axes[:columns], axes[columns:], strict=True):
        for number, name in enumerate(optimal.LOWER_BOUNDS):
            upper.plot(LEVELS, biases[size, name], "o-", color=colour(number), ms=3.5, label=name)
            lower.plot(
                LEVELS, variances[size, name], "o-", color=colour(number), ms=3.5, label=name
            )
        upper.set(title=f"Batch {size}", ylabel="bias, nats", ylim=(-8, 1))
        lower.set(xlabel="true nats", ylabel="variance", ylim=(1e-4, 1e3))
        logarithmic(lower)
    return figure


def gradient_errors(batches: int, seed: int) -> ResultTable:
    """Tabulate the error of the encoder's gradient against alpha (Fig. 4).

    `batches` is the number of batches of up to 64. Larger sizes get as many scores in all.
    """
    rows: list[list[Cell]] = []
    alpha_labels = [f"{alpha:g}" for alpha in GRADIENT_ALPHAS]
    figure, axes = panels(len(GRADIENT_LEVELS), across=len(GRADIENT_LEVELS))
    for panel, nats in zip(axes, GRADIENT_LEVELS, strict=True):
        for number, size in enumerate(BATCH_SIZES):
            count = max(10, min(batches, batches * 4096 // size**2))
            squared_errors = []
            for alpha in GRADIENT_ALPHAS:
                errors = optimal.encoder_gradient_errors(nats, size, alpha, count, seed)
                squared_errors.append(errors.square().mean().item())
            best_alpha = GRADIENT_ALPHAS[squared_errors.index(min(squared_errors))]
            rows.append([nats, size, *squared_errors, best_alpha])
            panel.plot(squared_errors, "o-", color=colour(number), ms=3.5, label=f"batch {size}")
        panel.set_xticks(range(len(alpha_labels)), alpha_labels)
        panel.set(title=f"{nats} nats", xlabel="alpha", ylabel="squared error")
        logarithmic(panel)
    caption = "Mean squared error of I_alpha's gradient for the encoder, with the optimal critic."
    header = ["MI", "Batch", *(f"alpha {label}" for label in alpha_labels), "Best alpha"]
    return ResultTable("gradients", caption, header, rows, figure)


def dependent_negatives(seed: int) -> ResultTable:
    """Tabulate how far dependent negatives lift the bounds above the truth, by sequence length."""
    by_length = {
        frames: optimal.dependent_negatives(frames, seed=seed) for frames in SEQUENCE_LENGTHS
    }
    names = list(by_length[SEQUENCE_LENGTHS[0]])  # The first is the truth.

    figure, (panel,) = panels(1, across=1, height=3.4)
    for number, name in enumerate(names):
        shade = GREY if number == 0 else colour(number - 1)
        curve = [nats[name] for nats in by_length.values()]
        panel.plot(SEQUENCE_LENGTHS, curve, color=shade, label=name)
    logarithmic(panel, "x")
    panel.set(xlabel="frames in a sequence", ylabel="nats")

    caption = (
        "Eight sequences each repeat one of 256 symbols. With all frames of the others as "
        "negatives the bounds exceed the truth; pooled, a sequence counts as one draw."
    )
    rows: list[list[Cell]] = [[frames, *nats.values()] for frames, nats in by_length.items()]
    return ResultTable("dependent", caption, ["Frames", *names], rows, figure)


def estimator(num_pairs: int, seed: int) -> ResultTable:
    """Tabulate what `cpc.estimate_mi` finds on each task at the highest level, and its time."""
    true_nats = LEVELS[-1]
    rho = gaussians.correlation(true_nats)
    rows: list[list[Cell]] = []
    for task in TASKS:
        start = time.perf_counter()
        pairs = gaussians.draw(task, rho, (num_pairs,), torch.Generator().manual_seed(seed))
        result = estimate(pairs.x, pairs.y, seed=seed)
        seconds = round(time.perf_counter() - start)
        counts = [result.rows["scored"], result.negatives]
        rows.append([task, result.nats, result.standard_error, result.bound, *counts, seconds])
    caption = f"`cpc mi estimate` on {num_pairs:,} pairs of {true_nats} nats, trained at batch 64."
    header = ["Task", "Nats", "Standard error", "Bound", "Rows", "Negatives", "Seconds"]
    return ResultTable("estimator", caption, header, rows)
