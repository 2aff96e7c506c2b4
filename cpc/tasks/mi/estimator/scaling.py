"""Rescales the columns of a table so that a critic can learn from them.

No function of one table adds mutual information, so a lower bound for the result is one for the
original too.
"""

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from cpc.tasks.mi.estimator.arrays import Ids, Table

MIN_ROWS_PER_COLUMN_TO_WHITEN = 50  # With fewer, whitening would mostly amplify noise.
CHUNK_VALUES = 2**23  # About this many values are fitted to, or transformed at once.
QUANTILES = 201
HEAVY_TAILS_RATIO = 1.2  # Ranks are used if they divide the kurtosis by more than this.
CLIP_DEVIATIONS = 10.0


def rescaled(table: Table, fitted_on: Ids) -> Tensor:
    """Standardise and whiten all of `table`, by the statistics of the rows `fitted_on`.

    If the table has heavy tails, each column is first made Gaussian by its ranks.

    Returns:
        A float32 tensor [rows, columns that vary]. If none varies, it is one column of zeros.
    """
    chunk_rows = max(1000, CHUNK_VALUES // table.shape[1])
    sample = table[fitted_on[:chunk_rows]].astype(np.float64)
    linear = _Scaler(sample, by_rank=False)
    ranked = _Scaler(sample, by_rank=True)
    scaler = ranked if linear.kurtosis > HEAVY_TAILS_RATIO * ranked.kurtosis else linear

    chunks = []
    for start in range(0, len(table), chunk_rows):
        scaled = scaler.transform(table[start : start + chunk_rows])
        chunks.append(torch.from_numpy(scaled.clip(-CLIP_DEVIATIONS, CLIP_DEVIATIONS)).float())
    return torch.cat(chunks)


class _Scaler:
    """A transform that is fitted to `sample`. `kurtosis` measures the tails that it leaves."""

    def __init__(self, sample: Table, *, by_rank: bool) -> None:
        self._varies = sample.max(axis=0) > sample.min(axis=0)
        sample = sample[:, self._varies]
        self._quantiles = [_gaussian_quantiles(column) for column in sample.T] if by_rank else []
        self._largest = np.abs(sample).max(axis=0)

        columns = self._map_columns(sample)
        self._mean = columns.mean(axis=0)
        self._deviation = columns.std(axis=0)
        columns = (columns - self._mean) / self._deviation
        self._whitener = _fit_whitener(columns)
        if self._whitener is not None:
            columns = columns @ self._whitener

        squared_norms = np.square(columns).sum(axis=1)
        self.kurtosis = np.square(squared_norms).mean() / max(squared_norms.mean() ** 2, 1e-30)

    def transform(self, table: Table) -> Table:
        if not self._varies.any():
            return np.zeros((len(table), 1))
        columns = self._map_columns(table[:, self._varies].astype(np.float64))
        columns = (columns - self._mean) / self._deviation
        scaled: Table = columns if self._whitener is None else columns @ self._whitener
        return scaled

    def _map_columns(self, table: Table) -> Table:
        """Make each column Gaussian by its ranks, or else shrink it so that no square overflows."""
        if not self._quantiles:
            return np.divide(table, self._largest)
        columns = [
            np.interp(column, values, gaussian)
            for column, (values, gaussian) in zip(table.T, self._quantiles, strict=True)
        ]
        return np.stack(columns, axis=1)


def _fit_whitener(columns: Table) -> Table | None:
    """Return the ZCA whitening matrix of standardised `columns`, or None if rows are too few."""
    num_rows, num_columns = columns.shape
    if num_columns == 0 or num_rows < MIN_ROWS_PER_COLUMN_TO_WHITEN * num_columns:
        return None
    variances, axes = np.linalg.eigh(columns.T @ columns / num_rows)
    is_real = variances > 1e-13 * variances[-1]  # Smaller variances are rounding errors.
    # The last product rotates back, so that columns which are already independent stay as they are.
    whitener: Table = axes[:, is_real] / np.sqrt(variances[is_real]) @ axes[:, is_real].T
    return whitener


def _gaussian_quantiles(column: Table) -> tuple[Table, Table]:
    """Return rising quantiles of `column`, and a standard Gaussian's values at the same ranks."""
    gaussian = np.linspace(-1, 1, QUANTILES) * ndtri(1 - 0.5 / len(column))
    ranks = (ndtr(gaussian) * len(column)).astype(int)
    # A value that spans several quantiles maps to the mean of their Gaussian values.
    values, value_ids, counts = np.unique(
        np.sort(column)[ranks], return_inverse=True, return_counts=True
    )
    return values, np.bincount(value_ids, gaussian) / counts
