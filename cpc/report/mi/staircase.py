"""Tables and plots of the staircases (Fig. 2), and their comparison with the paper's Table 3."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import uniform_filter1d

from cpc import bounds
from cpc.report.drawing import GREY, colour, draw_level, panels
from cpc.report.mi.result_table import Cell, ResultTable
from cpc.tasks.mi.paper.gaussians import LEVELS, TASKS
from cpc.tasks.mi.paper.staircase import BATCH_SIZE, StaircaseRun
from cpc.tasks.mi.paper.traces import Traces

SETTLED_SHARE = 0.1  # An estimate is averaged over this last share of each stair.
MAX_PLOTTED_NATS = 12
LEVEL_COLUMNS = [f"MI {nats}" for nats in LEVELS]
TITLE_SUFFIXES = {"lower": "", "upper": ", upper", "neither": ", no bound"}
# These are the paper's best estimates where the truth is 10 nats, from its Table 3.
PUBLISHED = {"I_alpha": 8.9, "JS": 8.1, "NWJ": 8.0, "InfoNCE": 6.0, "Eq. 12": 4.8, "Eq. 14": 10.0}


def tables(traces: Traces) -> Iterator[ResultTable]:
    """Yield a table for each task, one for any estimates that are no bounds, and Table 3."""
    for task in TASKS:
        task_traces = _of_task(traces, task)
        if task_traces:
            yield _task_table(task, task_traces)
    no_bounds = {run: trace for run, trace in traces.items() if run.method.kind == "neither"}
    if no_bounds:
        yield _squared_error_table(no_bounds)
    yield _table_3(_of_task(traces, "gaussian"))


def _task_table(task: str, traces: Traces) -> ResultTable:
    rows: list[list[Cell]] = []
    for run, trace in traces.items():
        settled = _settled(trace)
        means = settled.mean(axis=1).tolist()
        top_deviation = float(settled[-1].std())
        rows.append([run.critic, run.method.title, run.method.kind, *means, top_deviation])
    steps = next(iter(traces)).steps
    caption = (
        f"The {task} staircase at batch {BATCH_SIZE}: mean nats over the last {SETTLED_SHARE:.0%} "
        f"of each stair's {steps:,} steps, and one batch's deviation on the top stair. nan means "
        "diverged."
    )
    header = ["Critic", "Estimate", "Bound", *LEVEL_COLUMNS, "Deviation"]
    return ResultTable(f"staircase-{task}", caption, header, rows, _plot(traces))


def _squared_error_table(traces: Traces) -> ResultTable:
    rows: list[list[Cell]] = []
    for run, trace in traces.items():
        errors = _settled(trace).T - LEVELS
        rows.append([run.task, run.critic, run.method.title, *(errors**2).mean(axis=0).tolist()])
    caption = "Mean squared error of one batch, for the estimates that are no bounds."
    return ResultTable("no-bounds", caption, ["Task", "Critic", "Estimate", *LEVEL_COLUMNS], rows)


def _table_3(traces: Traces) -> ResultTable:
    """Set the best run of each family of bounds, by its top stair, beside the paper's result."""
    rows: list[list[Cell]] = []
    for family, published in PUBLISHED.items():
        means = {
            run: _settled(trace).mean(axis=1)
            for run, trace in traces.items()
            if run.method.title.startswith(family) and np.isfinite(trace).all()
        }
        if means:
            best = max(means, key=lambda run: means[run][-1])
            rows.append(
                [best.method.title, best.critic, BATCH_SIZE, *means[best].tolist(), published]
            )
    caption = (
        "Table 3: the best Gaussian run of each bound, beside the paper's best of a sweep. The "
        "paper used larger batches: its InfoNCE needs about 400, and its Eq. 12 about 128."
    )
    header = ["Bound", "Critic", "Batch", *LEVEL_COLUMNS, "Paper, 10"]
    return ResultTable("table-3", caption, header, rows)


def _plot(traces: Traces) -> Figure:
    """Draw a panel for each method, with a faint raw curve and a smoothed one for each critic."""
    titles = list(dict.fromkeys(run.method.title for run in traces))
    critics = list(dict.fromkeys(run.critic for run in traces))
    figure, axes = panels(len(titles), across=3, height=2.3)
    for run, trace in traces.items():
        panel = axes[titles.index(run.method.title)]
        is_first_run = not panel.lines
        shade = colour(critics.index(run.critic))
        values = trace.ravel().clip(-100, 100)  # One huge value would swamp the smoothed curve.
        smoothed = uniform_filter1d(values, max(1, run.steps // 40), mode="nearest")
        panel.plot(values, color=shade, alpha=0.15, linewidth=0.4)
        panel.plot(smoothed, color=shade, linewidth=1.2, label=run.critic, zorder=3)
        if is_first_run:
            _annotate(panel, run)
    return figure


def _annotate(panel: Axes, run: StaircaseRun) -> None:
    """Add the true information, the method's ceiling and the labels to a panel."""
    method = run.method
    truth = np.repeat(LEVELS, run.steps)
    panel.plot(truth, color=GREY, linewidth=1, label="truth")
    ceiling = bounds.ceiling(method.function, BATCH_SIZE, alpha=method.alpha)
    if ceiling < MAX_PLOTTED_NATS:
        draw_level(panel, ceiling, "ceiling", is_left=True)
    panel.set(
        title=method.title + TITLE_SUFFIXES[method.kind],
        xlabel="steps",
        ylabel="nats",
        xlim=(0, len(truth)),
        ylim=(0, MAX_PLOTTED_NATS),
    )


def _of_task(traces: Traces, task: str) -> Traces:
    return {run: trace for run, trace in traces.items() if run.task == task}


def _settled(trace: np.ndarray) -> np.ndarray:
    """Return the last steps of each stair, [stairs, steps], by when the critic has adapted."""
    steps = max(1, round(SETTLED_SHARE * trace.shape[1]))
    return trace[:, -steps:].astype(np.float64)
