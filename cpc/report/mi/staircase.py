"""The staircases (Fig. 2), and how they compare with the paper's Table 3."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import uniform_filter1d

from cpc import bounds
from cpc.report.drawing import GREY, colour, draw_level, panels
from cpc.report.mi.finding import Cell, Finding
from cpc.tasks.mi.paper.gaussians import LEVELS, TASKS
from cpc.tasks.mi.paper.staircase import BATCH, StaircaseRun
from cpc.tasks.mi.paper.traces import Traces

SETTLED = 0.1  # The last share of a stair, over which an estimate is averaged.
PUBLISHED = {"I_alpha": 8.9, "JS": 8.1, "NWJ": 8.0, "InfoNCE": 6.0, "Eq. 12": 4.8, "Eq. 14": 10.0}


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


def _kind(climb: StaircaseRun) -> str:
    return bounds.KINDS[climb.method.claim]


def _levels() -> list[str]:
    return [f"MI {each}" for each in LEVELS]
