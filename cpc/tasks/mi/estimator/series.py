"""Finds rows that depend on their neighbours, as those of a time series do.

A random split would put a neighbour of each test row into training, and a critic could then learn
where two unrelated series happened to be at the same time. That takes dependence in both arrays.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from cpc.tasks.mi.estimator.arrays import Table
from cpc.tasks.mi.estimator.repeats import Ids, is_labels, row_ids

LEAST_CORRELATION = 0.1  # Less leaks a few hundredths of a nat.
FARTHEST_PEAK = 256  # Rows may take turns among several series, so lag 1 is not enough.
MOST_VALUES, LEAST_ROWS = 2**21, 2**12  # That are examined, from the start of each array.


def dependence_length(x: Table, y: Table, rows: Ids) -> int | None:
    """For how many of `rows` the dependence between neighbours lasts, or None if there is none."""
    rows = rows[: max(LEAST_ROWS, MOST_VALUES // max(x.shape[1], y.shape[1]))]
    x, y = x[rows], y[rows]
    of_x, of_y = _autocorrelation(x, given=y), _autocorrelation(y, given=x)
    shared = of_x * of_y
    if not shared[:FARTHEST_PEAK].any():
        return None
    peak = shared[:FARTHEST_PEAK].argmax()
    has_faded = np.append(shared[peak:] < shared[peak] / math.e, True)
    return int(has_faded.argmax()) + 1


def _autocorrelation(table: Table, *, given: Table) -> NDArray[np.float64]:
    """For each lag from 1, the most that a column or its size has, or 0 if chance could give that.

    If `given` holds labels, what they explain is left out. So rows may be sorted by their class.
    """
    count = len(table)
    classes = row_ids(given) if is_labels(given) and not is_labels(table) else np.zeros(count, int)
    class_sizes, largest = np.bincount(classes), np.zeros(count // 2)
    deviations = math.sqrt(2 * math.log(2 * table.shape[1])) + 2.5  # More columns, more luck.
    size = fft.next_fast_len(2 * count, real=True)
    for column in table.T:
        ranks = _centred_ranks(column)
        for feature in ranks, np.abs(ranks):  # A sound's loudness lasts longer than its wave.
            rest = feature - (np.bincount(classes, feature) / class_sizes)[classes]
            squares = np.square(rest)
            if squares.mean() < 1e-12:
                continue
            power = np.square(np.abs(fft.rfft(rest, size)))
            correlations = fft.irfft(power, size)[1 : len(largest) + 1] / squares.sum()
            # In a column of mostly zeros, a few coincidences make a large correlation.
            active_rows = squares.sum() ** 2 / np.square(squares).sum()
            by_chance = deviations / math.sqrt(count) + deviations**2 / (2 * active_rows)
            correlations[correlations < max(LEAST_CORRELATION, by_chance)] = 0
            largest = np.maximum(largest, correlations)
    return largest


def _centred_ranks(column: Table) -> NDArray[np.float64]:
    """From -0.5 to 0.5, so that no outlier decides a correlation."""
    _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
    middles: NDArray[np.float64] = (counts.cumsum() - counts / 2) / len(column) - 0.5
    return middles[which]
