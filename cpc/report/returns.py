"""An agent's learning curve, and the figures that sum it up."""

from itertools import groupby

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray
from scipy import stats

from cpc.report.drawing import colour, panels
from cpc.report.study import Run, Study

FINAL_SHARE, POINTS = 0.1, 200


def area(run: Run) -> float | None:
    """Under the curve, divided by its length: the mean return over the frames of training."""
    return _mean(run, 0)


def final(run: Run) -> float | None:
    return _mean(run, 1 - FINAL_SHARE)


def _mean(run: Run, start: float) -> float | None:
    frames, values = _curve(run)
    if not len(frames):
        return None
    weights = np.diff(frames.clip(min=start * frames[-1]), prepend=start * frames[-1])
    return float(np.average(values, weights=weights))


def _curve(run: Run) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each logged interval's last frame and mean return. Where no episode ended, it takes the
    return of those that were under way, or at the run's end, of the last."""
    frames = np.array([row["frames"] for row in run.rows])
    known = [(row["frames"], row["episode_return"]) for row in run.rows if "episode_return" in row]
    if not known:
        return frames[:0], frames[:0]
    ends, values = np.array(known).T
    return frames, values[ends.searchsorted(frames).clip(max=len(ends) - 1)]


def curves(study: Study) -> Figure:
    """A panel for each environment, with the 95% t interval of the mean over seeds."""
    agents = [(n, v) for n, v in enumerate(study.variants) if v.runs and v.runs[0].environment]
    groups = {name: [*own] for name, own in groupby(agents, lambda e: e[1].runs[0].environment)}
    figure, axes = panels(len(groups), across=min(2, len(groups)))
    for panel, (name, variants) in zip(axes, groups.items(), strict=True):
        for number, variant in variants:
            if own := [curve for curve in map(_curve, variant.runs) if len(curve[0])]:
                frames = own[0][0][:: -(len(own[0][0]) // -POINTS)]
                seeds = np.array([np.interp(frames, *each) for each in own])
                mean, label = seeds.mean(axis=0), variant.label.removeprefix(f"{name}: ")
                panel.plot(frames, mean, color=colour(number), label=f" {label}")
                if len(seeds) > 1:
                    margin = stats.t.ppf(0.975, len(seeds) - 1) * stats.sem(seeds)
                    band = {"color": colour(number), "alpha": 0.15, "linewidth": 0}
                    panel.fill_between(frames, mean - margin, mean + margin, **band)  # type: ignore[arg-type]
        panel.set(title=name, xlabel="frames", ylabel="return")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        if panel.lines:
            panel.legend(loc="lower right")
    return figure
