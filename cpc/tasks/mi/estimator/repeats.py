"""Which rows may be copies of one draw. A critic could learn one by heart, and be tested on it."""

import numpy as np
from numpy.typing import NDArray

from cpc.tasks.mi.estimator.arrays import Table

COMMON = 1 / 64  # A value with a larger share of the rows, such as zero, recurs by nature.
Ids = NDArray[np.int64]


def find_draws(x: Table, y: Table) -> Ids:
    """Number the rows from 0, with one number for rows that may not be separate draws.

    Those are equal pairs, unless both sides are labels; and pairs that share a row too detailed to
    recur by chance, as with one image under five captions. None is dropped, which would change
    the distribution.
    """
    x_ids, y_ids = row_ids(x), row_ids(y)
    suspects = []
    if not (is_labels(x) and is_labels(y)):
        suspects.append(np.unique(x_ids * len(x) + y_ids, return_inverse=True)[1])
    suspects += [ids for table, ids in ((y, y_ids), (x, x_ids)) if is_detailed(table, ids)]
    draws = np.arange(len(x))
    for number, ids in enumerate(suspects, start=1):
        counts = np.bincount(ids)[ids]
        draws = np.where((counts > 1) & (counts <= COMMON * len(x)), number * len(x) + ids, draws)
    return np.unique(draws, return_inverse=True)[1]


def row_ids(table: Table) -> Ids:
    """Equal for equal rows."""
    packed = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")[:, 0]
    return np.unique(packed, return_inverse=True)[1]


def is_labels(table: Table) -> bool:
    """One column of whole numbers, or one-hot rows."""
    if table.shape[1] == 1:
        return bool((table == np.round(table.astype(np.float64))).all())
    return bool((np.count_nonzero(table, axis=1) == 1).all() and (table.sum(axis=1) == 1).all())


def is_detailed(table: Table, ids: Ids) -> bool:
    """Whether rows repeat, where independent columns like these would give hardly a repeat."""
    firsts = np.unique(ids, return_index=True)[1]
    if len(firsts) == len(table):
        return False
    shares = (np.unique(column, return_counts=True)[1] / len(firsts) for column in table[firsts].T)
    log_chance = sum(np.log(np.square(each).sum()) for each in shares)
    return bool(log_chance + 2 * np.log(len(firsts)) < 1)
