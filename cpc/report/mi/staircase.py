"""The staircases (Fig. 2), and how they compare with the paper's Table 3."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.ndimage import uniform_filter1d
from tqdm import tqdm

from cpc import bounds
from cpc.files import replacing
from cpc.hardware import keep_freed_memory, usable_cores
from cpc.processes import end_with_parent
from cpc.report.drawing import GREY, colour, draw_level, panels
from cpc.report.mi.finding import Cell, Finding
from cpc.tasks.mi.arrays import read_array
from cpc.tasks.mi.gaussians import LEVELS, TASKS
from cpc.tasks.mi.staircase import BATCH, Climb

TRACES = "staircase-v1"  # The format's version is in the folder's name.
SETTLED = 0.1  # The last share of a stair, over which an estimate is averaged.
PUBLISHED = {"I_alpha": 8.9, "JS": 8.1, "NWJ": 8.0, "InfoNCE": 6.0, "Eq. 12": 4.8, "Eq. 14": 10.0}
Traces = dict[Climb, np.ndarray]


def climb_all(climbs: Sequence[Climb], out: Path) -> Traces:
    """A process for each core. Each trace is kept, so that a second command does what is left."""
    paths = {each: out / TRACES / f"{'-'.join(map(str, each))}.npy" for each in climbs}
    left = sorted((each for each in climbs if not paths[each].exists()), key=lambda c: c.critic)

    def keep(climb: Climb, trace: np.ndarray) -> None:
        with replacing(paths[climb]) as file:
            np.save(file, trace)

    if (workers := min(len(left), usable_cores())) < 2:
        for climb in left:
            keep(climb, climb.run())
    else:
        spawn, arguments = multiprocessing.get_context("spawn"), (os.getpid(),)
        pool = ProcessPoolExecutor(workers, spawn, initializer=_start_worker, initargs=arguments)
        try:
            jobs = {pool.submit(each.run): each for each in left}
            for job in tqdm(as_completed(jobs), "Staircases", len(jobs), False, disable=None):
                keep(jobs[job], job.result())
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    return {climb: read_array(path) for climb, path in paths.items()}


def _start_worker(parent: int) -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
    end_with_parent(parent)


def findings(traces: Traces) -> Iterator[Finding]:
    for task in TASKS:
        if own := {climb: each for climb, each in traces.items() if climb.task == task}:
            yield _staircase(task, own)
    if others := {c: each for c, each in traces.items() if _kind(c) == "neither"}:
        rows: list[list[Cell]] = [
            [c.task, c.critic, c.method.title, *((_settled(each).T - LEVELS) ** 2).mean(0).tolist()]
            for c, each in others.items()
        ]
        caption = "Mean squared error of one batch, for the estimates that are no bounds."
        yield Finding("no-bounds", caption, ["Task", "Critic", "Estimate", *_levels()], rows)
    yield _table_3({climb: each for climb, each in traces.items() if climb.task == "gaussian"})


def _staircase(task: str, traces: Traces) -> Finding:
    steps = next(iter(traces)).steps
    caption = (
        f"The {task} staircase at batch {BATCH}: mean nats over the last {SETTLED:.0%} of each "
        f"stair's {steps:,} steps, and one batch's deviation on the top stair. nan means diverged."
    )
    rows: list[list[Cell]] = [
        [c.critic, c.method.title, _kind(c), *each.mean(axis=1).tolist(), float(each[-1].std())]
        for c, each in zip(traces, map(_settled, traces.values()), strict=True)
    ]
    header = ["Critic", "Estimate", "Bound", *_levels(), "Deviation"]
    return Finding(f"staircase-{task}", caption, header, rows, _figure(traces))


def _figure(traces: Traces) -> Figure:
    titles = list(dict.fromkeys(climb.method.title for climb in traces))
    critics = list(dict.fromkeys(climb.critic for climb in traces))
    figure, axes = panels(len(titles), across=3, height=2.3)
    for climb, trace in traces.items():
        method, values = climb.method, trace.ravel().clip(-100, 100)
        panel, shade = axes[titles.index(method.title)], colour(critics.index(climb.critic))
        smooth = uniform_filter1d(values, max(1, climb.steps // 40), mode="nearest")
        panel.plot(values, color=shade, alpha=0.15, linewidth=0.4)
        panel.plot(smooth, color=shade, linewidth=1.2, label=climb.critic, zorder=3)
        if not panel.get_title("left"):
            panel.plot(np.repeat(LEVELS, climb.steps), color=GREY, linewidth=1, label="truth")
            if (ceiling := bounds.ceiling(method.claim, BATCH, alpha=method.alpha)) < 12:
                draw_level(panel, ceiling, "ceiling", is_left=True)
            title = method.title + {"lower": "", "upper": ", upper"}.get(_kind(climb), ", no bound")
            panel.set(
                title=title, xlabel="steps", ylabel="nats", xlim=(0, len(values)), ylim=(0, 12)
            )
    return figure


def _table_3(traces: Traces) -> Finding:
    rows: list[list[Cell]] = []
    for family, published in PUBLISHED.items():
        own = {
            c: _settled(each).mean(axis=1)
            for c, each in traces.items()
            if c.method.title.startswith(family) and np.isfinite(each).all()
        }
        if own:
            best = max(own, key=lambda climb: own[climb][-1])
            rows.append([best.method.title, best.critic, BATCH, *own[best].tolist(), published])
    caption = (
        "Table 3: the best Gaussian run of each bound, beside the paper's best of a sweep. The "
        "paper used larger batches: its InfoNCE needs about 400, and its Eq. 12 about 128."
    )
    return Finding("table-3", caption, ["Bound", "Critic", "Batch", *_levels(), "Paper, 10"], rows)


def _settled(trace: np.ndarray) -> np.ndarray:
    return trace[:, -max(1, round(SETTLED * trace.shape[1])) :].astype(np.float64)


def _kind(climb: Climb) -> str:
    return bounds.KINDS[climb.method.claim]


def _levels() -> list[str]:
    return [f"MI {each}" for each in LEVELS]
