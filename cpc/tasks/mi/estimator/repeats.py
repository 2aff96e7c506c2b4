"""Finds rows that may be exact copies of one draw.

A critic could memorise such a row in training and then meet it again in the test split.
"""

import numpy as np

from cpc.tasks.mi.estimator.arrays import Ids, Table

# A value that fills a larger share of the rows, such as zero, recurs naturally and is no copy.
COMMON_SHARE = 1 / 64


def find_draws(x: Table, y: Table) -> Ids:
    """Number the draws from 0, and return the draw of each row.

    Two kinds of rows share a draw. The first is equal pairs, unless both sides are labels. The
    second is pairs that share a row too detailed to recur by chance, as with one image under five
    captions. No row is dropped, since that would change the distribution.
    """
    count = len(x)
    x_ids = row_ids(x)
    y_ids = row_ids(y)
    groupings = []
    if not (is_labels(x) and is_labels(y)):
        groupings.append(_renumbered(x_ids * count + y_ids))
    if has_unlikely_repeats(y, y_ids):
        groupings.append(y_ids)
    if has_unlikely_repeats(x, x_ids):
        groupings.append(x_ids)

    draws = np.arange(count)
    for number, ids in enumerate(groupings, start=1):
        occurrences = np.bincount(ids)[ids]
        is_copy = (occurrences > 1) & (occurrences <= COMMON_SHARE * count)
        # Each grouping has its own range of numbers, and overrides those before it.
        draws = np.where(is_copy, number * count + ids, draws)
    return _renumbered(draws)


def row_ids(table: Table) -> Ids:
    """Return a number from 0 for each row, which is equal for rows that are equal byte for byte."""
    row_bytes = table.shape[1] * table.itemsize
    return _renumbered(np.ascontiguousarray(table).view(f"V{row_bytes}")[:, 0])


def is_labels(table: Table) -> bool:
    """Return whether `table` holds class labels: one column of whole numbers, or one-hot rows."""
    if table.shape[1] == 1:
        return bool((table == np.round(table.astype(np.float64))).all())
    return bool((np.count_nonzero(table, axis=1) == 1).all() and (table.sum(axis=1) == 1).all())


def has_unlikely_repeats(table: Table, ids: Ids) -> bool:
    """Return whether rows repeat, although they are too detailed to do so by chance.

    Chance is what independent columns with the same values would give. `ids` is `row_ids(table)`.
    """
    _, first_occurrences = np.unique(ids, return_index=True)
    distinct = len(first_occurrences)
    if distinct == len(table):
        return False
    log_match_chance = 0.0  # This is the log of the chance that two rows agree in every column.
    for column in table[first_occurrences].T:
        _, counts = np.unique(column, return_counts=True)
        log_match_chance += np.log(np.square(counts / distinct).sum())
    log_expected_matches = log_match_chance + 2 * np.log(distinct)
    return bool(log_expected_matches < 1)


def _renumbered(values: np.ndarray) -> Ids:
    """Replace each value by its rank among the distinct values."""
    return np.unique(values, return_inverse=True)[1]
