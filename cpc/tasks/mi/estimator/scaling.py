"""Maps an array's columns to a scale that a critic learns from. No such map adds information."""

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from cpc.tasks.mi.estimator.arrays import Table

ROWS_TO_WHITEN = 50  # For each column. With fewer, whitening would mostly raise noise.
MOST_VALUES = 2**23  # That are fitted to, or mapped at once.
KNOTS = 201
FARTHEST = 10.0  # Standard deviations.


def rescaled(table: Table, fitted_on: np.ndarray) -> Tensor:
    """All of `table`, standardised and whitened by the statistics of the rows `fitted_on`.

    Where it has heavy tails, each column first becomes Gaussian by its ranks.
    """
    at_once = max(1000, MOST_VALUES // table.shape[1])
    sample = table[fitted_on[:at_once]].astype(np.float64)
    plain, ranked = _Scaling(sample, by_rank=False), _Scaling(sample, by_rank=True)
    scaling = ranked if plain.kurtosis > 1.2 * ranked.kurtosis else plain
    pieces = (scaling(table[first : first + at_once]) for first in range(0, len(table), at_once))
    return torch.cat([torch.from_numpy(e.clip(-FARTHEST, FARTHEST)).float() for e in pieces])


class _Scaling:
    def __init__(self, sample: Table, *, by_rank: bool) -> None:
        self._varies = sample.max(axis=0) > sample.min(axis=0)
        sample = sample[:, self._varies]
        self._knots = [_knots(column) for column in sample.T] if by_rank else []
        self._unit = np.abs(sample).max(axis=0)  # So that no square overflows.
        columns = self._by_column(sample)
        self._mean, self._deviation = columns.mean(axis=0), columns.std(axis=0)
        columns = (columns - self._mean) / self._deviation
        self._whitener = None
        if 0 < ROWS_TO_WHITEN * columns.shape[1] <= len(columns):
            variances, axes = np.linalg.eigh(columns.T @ columns / len(columns))
            is_real = variances > 1e-13 * variances[-1]  # The rest is rounding.
            # Turned back, so that columns which are independent already stay as they are.
            self._whitener = axes[:, is_real] / np.sqrt(variances[is_real]) @ axes[:, is_real].T
            columns = columns @ self._whitener
        squares = np.square(columns).sum(axis=1)
        self.kurtosis = np.square(squares).mean() / max(squares.mean() ** 2, 1e-30)

    def __call__(self, table: Table) -> Table:
        if not self._varies.any():
            return np.zeros((len(table), 1))
        columns = self._by_column(table[:, self._varies].astype(np.float64))
        columns = (columns - self._mean) / self._deviation
        scaled: Table = columns if self._whitener is None else columns @ self._whitener
        return scaled

    def _by_column(self, table: Table) -> Table:
        if not self._knots:
            return np.divide(table, self._unit)
        pairs = zip(table.T, self._knots, strict=True)
        return np.stack([np.interp(column, *knots) for column, knots in pairs], axis=1)


def _knots(column: Table) -> tuple[Table, Table]:
    """Rising values of `column`, and the Gaussian's at the same ranks."""
    normal = np.linspace(-1, 1, KNOTS) * ndtri(1 - 0.5 / len(column))
    ranks = (ndtr(normal) * len(column)).astype(int)
    values, which, counts = np.unique(
        np.sort(column)[ranks], return_inverse=True, return_counts=True
    )
    return values, np.bincount(which, normal) / counts
