"""An agent's learning curve, and the two scores that summarise it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpc.report.run import Run

FINAL_SHARE = 0.1
"""The final return is averaged over this share of training."""


class LearningCurve(NamedTuple):
    """The mean episode return in each of N logged intervals.

    Attributes:
        frames: The number of environment steps at the end of each interval [N].
        returns: The mean return in each interval [N].
    """

    frames: NDArray[np.float64]
    returns: NDArray[np.float64]


def learning_curve(run: Run) -> LearningCurve | None:
    """Return an agent's learning curve, or None if it finished no episode.

    An interval in which no episode ended gets the return of the episodes that were under way. At
    the end of the run, it gets the last return that is known.
    """
    rows_with_return = [row for row in run.rows if "episode_return" in row]
    if not rows_with_return:
        return None
    frames = np.array([row["frames"] for row in run.rows])
    known_frames = np.array([row["frames"] for row in rows_with_return])
    known_returns = np.array([row["episode_return"] for row in rows_with_return])
    next_known = known_frames.searchsorted(frames).clip(max=len(known_frames) - 1)
    return LearningCurve(frames, known_returns[next_known])


def mean_return(run: Run) -> float | None:
    """Return the mean return over training: the area under the curve, divided by its length."""
    return _mean_return(run, start_share=0)


def final_return(run: Run) -> float | None:
    """Return the mean return over the last tenth of training."""
    return _mean_return(run, start_share=1 - FINAL_SHARE)


def _mean_return(run: Run, start_share: float) -> float | None:
    """Average the curve from `start_share` of training on, weighting intervals by their frames."""
    curve = learning_curve(run)
    if curve is None:
        return None
    start = start_share * curve.frames[-1]
    weights = np.diff(curve.frames.clip(min=start), prepend=start)
    return float(np.average(curve.returns, weights=weights))
