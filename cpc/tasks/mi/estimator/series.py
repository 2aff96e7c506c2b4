"""Finds rows that depend on their neighbours, as those of a time series do.

A random split would put a neighbour of each test row into training, and a critic could then learn
where two unrelated series happened to be at the same time. That takes dependence in both arrays.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from cpc.tasks.mi.estimator.arrays import Ids, Table
from cpc.tasks.mi.estimator.repeats import is_labels, row_ids

MIN_CORRELATION = 0.1  # A weaker correlation leaks only a few hundredths of a nat.
MAX_PEAK_LAG = 256  # Rows may alternate between several series, so lag 1 is not enough.
# The start of each array is examined: about this many values, but at least this many rows.
EXAMINED_VALUES = 2**21
MIN_EXAMINED_ROWS = 2**12


def dependence_length(x: Table, y: Table, rows: Ids) -> int | None:
    """Return for how many of `rows` the dependence between neighbours lasts, or None without any.

    That is how long the product of the two autocorrelations takes to fall from its peak by a
    factor of e.
    """
    rows = rows[: max(MIN_EXAMINED_ROWS, EXAMINED_VALUES // max(x.shape[1], y.shape[1]))]
    x = x[rows]
    y = y[rows]
    shared = _largest_autocorrelation(x, paired=y) * _largest_autocorrelation(y, paired=x)
    if not shared[:MAX_PEAK_LAG].any():
        return None
    peak = shared[:MAX_PEAK_LAG].argmax()
    # The appended value covers a dependence that outlasts all the lags.
    has_faded = np.append(shared[peak:] < shared[peak] / math.e, True)
    return int(has_faded.argmax()) + 1


def _largest_autocorrelation(table: Table, *, paired: Table) -> NDArray[np.float64]:
    """Return the largest significant autocorrelation of any column, for lags 1 to rows // 2.

    If `paired` holds labels, what they explain is removed first, so rows may be sorted by class.
    """
    if is_labels(paired) and not is_labels(table):
        classes = row_ids(paired)
    else:
        classes = np.zeros(len(table), int)
    class_sizes = np.bincount(classes)
    # More columns give more chances of a large correlation, and so need a higher threshold.
    min_z_score = math.sqrt(2 * math.log(2 * table.shape[1])) + 2.5

    largest = np.zeros(len(table) // 2)
    for column in table.T:
        ranks = _centred_ranks(column)
        # Magnitudes are tested too, because a sound's loudness lasts longer than its waveform.
        for signal in ranks, np.abs(ranks):
            class_means = np.bincount(classes, signal) / class_sizes
            correlations = _significant_autocorrelation(signal - class_means[classes], min_z_score)
            largest = np.maximum(largest, correlations)
    return largest


def _significant_autocorrelation(
    signal: NDArray[np.float64], min_z_score: float
) -> NDArray[np.float64]:
    """Return a centred signal's autocorrelation from lag 1, with 0 where chance could give it."""
    count = len(signal)
    lags = count // 2
    squares = np.square(signal)
    if squares.mean() < 1e-12:
        return np.zeros(lags)
    fft_size = fft.next_fast_len(2 * count, real=True)
    power = np.square(np.abs(fft.rfft(signal, fft_size)))
    correlations: NDArray[np.float64] = fft.irfft(power, fft_size)[1 : lags + 1] / squares.sum()
    # In a column of mostly zeros, a few coincidences make a large correlation.
    active_rows = squares.sum() ** 2 / np.square(squares).sum()
    by_chance = min_z_score / math.sqrt(count) + min_z_score**2 / (2 * active_rows)
    correlations[correlations < max(MIN_CORRELATION, by_chance)] = 0
    return correlations


def _centred_ranks(column: Table) -> NDArray[np.float64]:
    """Return the values' ranks, from -0.5 to 0.5, so that no outlier decides a correlation."""
    _, value_ids, counts = np.unique(column, return_inverse=True, return_counts=True)
    middle_ranks: NDArray[np.float64] = (counts.cumsum() - counts / 2) / len(column) - 0.5
    return middle_ranks[value_ids]
