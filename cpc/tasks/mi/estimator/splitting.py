"""Splits paired rows into train, dev and test, so that a critic cannot memorise a test row."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from cpc.errors import InputError
from cpc.tasks.mi.estimator.arrays import Ids, Table
from cpc.tasks.mi.estimator.near_copies import find_near_copies
from cpc.tasks.mi.estimator.repeats import find_draws, has_unlikely_repeats, row_ids
from cpc.tasks.mi.estimator.series import dependence_length

MIN_DRAWS = 320
MIN_STRETCHES = 40
DEV_SHARE = 0.2
TEST_SHARE = 0.25
MAX_NEGATIVES = 2**17  # The dev and test splits each have at most this many rows.
MAX_NEAR_COPY_SHARE = 0.03  # Each near-copy among the test rows could read a few nats too high.
KEEP_REPEATS_ADVICE = "pass --keep_repeats (keep_repeats=True) if the repeats are separate draws"


class Split(NamedTuple):
    """The rows of the three splits, and how the rows depend on each other.

    Attributes:
        train: The indices of the training rows, shuffled.
        dev: The indices of the dev rows, shuffled.
        test: The indices of the test rows, shuffled.
        draws: A number for every row. Rows with the same number count as one independent draw.
        copies: The number of rows that repeat others.
        stretch: The number of consecutive rows that count as one draw. It is 1 except in a series.
    """

    train: Ids
    dev: Ids
    test: Ids
    draws: Ids
    copies: int
    stretch: int


def split_rows(x: Table, y: Table, *, seed: int, keep_repeats: bool, subject: str) -> Split:
    """Split the rows at random by draw, or in order if they are a time series.

    Too few independent rows are refused, with a message that calls the two arrays `subject`.
    """
    draws = np.arange(len(x)) if keep_repeats else find_draws(x, y)
    _require_enough_draws(draws, subject)
    rng = np.random.default_rng(seed)

    # Adjacent copies would look like a series, so only the first row of each draw is examined.
    first_rows = np.sort(np.unique(draws, return_index=True)[1])
    length = dependence_length(x, y, first_rows)
    if length is None:
        return _split_at_random(draws, rng)

    stretch = round(length * len(x) / len(first_rows))
    if len(x) < MIN_STRETCHES * stretch:
        raise InputError(
            f"neighbouring rows of {subject} are alike for about {stretch:,} rows, as in a "
            f"time series, so these {len(x):,} hold too few independent ones; give "
            f"{MIN_STRETCHES * stretch:,} or more, or shuffle them if they are independent "
            "draws that were only sorted."
        )
    return _split_in_order(len(x), stretch, rng)


def refuse_near_copies(
    tables: tuple[Table, Table], scaled: tuple[Tensor, Tensor], split: Split, subject: str
) -> None:
    """Refuse a split in which too many test rows nearly repeat training rows.

    Args:
        tables: The two tables as they were given.
        scaled: The same tables after rescaling, in which distances are measured.
        split: The split to check.
        subject: What the error message calls the two arrays.
    """
    # Equal rows lie in two splits only if they are common or in a series. Labels do so naturally.
    repeats = [has_unlikely_repeats(table, row_ids(table)) for table in tables]
    count_equal = any(repeats) if split.stretch > 1 else all(repeats)
    x, y = scaled
    originals = np.maximum(
        find_near_copies(x, y, split.test, split.train, count_equal=count_equal),
        find_near_copies(y, x, split.test, split.train, count_equal=count_equal),
    )
    copies = np.flatnonzero(originals >= 0)
    if len(copies) > MAX_NEAR_COPY_SHARE * len(originals):
        first = copies[0]
        raise InputError(
            f"{len(copies) / len(originals):.0%} of the test rows of {subject} nearly repeat a "
            f"training row, as index {split.test[first]} does {originals[first]}, so a critic "
            f"could memorise them; keep one of each set of copies, or {KEEP_REPEATS_ADVICE}."
        )


def _require_enough_draws(draws: Ids, subject: str) -> None:
    count = int(draws.max()) + 1
    if count >= MIN_DRAWS:
        return
    if count == len(draws):
        raise InputError(f"{subject} have {count} rows; give {MIN_DRAWS} or more.")
    raise InputError(
        f"{subject} have {count} distinct rows; give {MIN_DRAWS} or more, or {KEEP_REPEATS_ADVICE}."
    )


def _split_at_random(draws: Ids, rng: np.random.Generator) -> Split:
    """Renumber the draws at random, and give the lowest to test, the next to dev."""
    count = int(draws.max()) + 1
    draws = rng.permutation(count)[draws]
    test_end = min(MAX_NEGATIVES, round(TEST_SHARE * count))
    dev_end = test_end + min(MAX_NEGATIVES, round(DEV_SHARE * count))

    rows = rng.permutation(len(draws))
    row_draws = draws[rows]
    return Split(
        train=rows[row_draws >= dev_end],
        dev=rows[(row_draws >= test_end) & (row_draws < dev_end)][:MAX_NEGATIVES],
        test=rows[row_draws < test_end][:MAX_NEGATIVES],
        draws=draws,
        copies=len(draws) - count,
        stretch=1,
    )


def _split_in_order(num_rows: int, stretch: int, rng: np.random.Generator) -> Split:
    """Split a series into train, then dev, then test, with a gap of one stretch between them."""
    test_start = num_rows - round(TEST_SHARE * num_rows)
    dev_start = test_start - round(DEV_SHARE * num_rows)
    test = rng.permutation(np.arange(test_start, num_rows))
    dev = rng.permutation(np.arange(dev_start, test_start - stretch))
    train = rng.permutation(dev_start - stretch)
    return Split(
        train=train,
        dev=dev[:MAX_NEGATIVES],
        test=test[:MAX_NEGATIVES],
        draws=np.arange(num_rows) // stretch,
        copies=0,
        stretch=stretch,
    )
