"""Splits paired rows so that a critic cannot have learnt a test row by heart."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from cpc.errors import InputError
from cpc.tasks.mi.estimator.arrays import Table
from cpc.tasks.mi.estimator.near_copies import find_near_copies
from cpc.tasks.mi.estimator.repeats import Ids, find_draws, is_detailed, row_ids
from cpc.tasks.mi.estimator.series import dependence_length

MIN_DRAWS, MIN_STRETCHES = 320, 40
DEV_SHARE, TEST_SHARE, MOST_NEGATIVES = 0.2, 0.25, 2**17
MOST_NEAR_COPIES = 0.03  # A share of the test rows. Each could add a few nats to their mean.
KEEP_REPEATS = "pass --keep_repeats (keep_repeats=True) if the repeats are separate draws"


class Split(NamedTuple):
    """The rows of each part, shuffled."""

    test: Ids
    dev: Ids
    train: Ids
    draws: Ids  # For each row. Rows with one number count as one independent draw.
    copies: int  # Rows that repeat others.
    stretch: int  # Consecutive rows that count as one draw; 1 unless the rows are a series.


def split_rows(x: Table, y: Table, *, seed: int, keep_repeats: bool, subject: str) -> Split:
    """Split at random by draw, or in order if the rows are a series. `subject` names the arrays."""
    draws = np.arange(len(x)) if keep_repeats else find_draws(x, y)
    if (count := int(draws.max()) + 1) < MIN_DRAWS:
        if count == len(x):
            raise InputError(f"{subject} have {count} rows; give {MIN_DRAWS} or more.")
        raise InputError(
            f"{subject} have {count} distinct rows; give {MIN_DRAWS} or more, or {KEEP_REPEATS}."
        )
    rng = np.random.default_rng(seed)
    unrepeated = np.sort(np.unique(draws, return_index=True)[1])  # Copies make no series.
    if length := dependence_length(x, y, unrepeated):
        stretch = round(length * len(x) / len(unrepeated))
        if len(x) < MIN_STRETCHES * stretch:
            raise InputError(
                f"neighbouring rows of {subject} are alike for about {stretch:,} rows, as in a "
                f"time series, so these {len(x):,} hold too few independent ones; give "
                f"{MIN_STRETCHES * stretch:,} or more, or shuffle them if they are independent "
                "draws that were only sorted."
            )
        parts = _in_order(draws, stretch, rng)
        return Split(*parts, np.arange(len(x)) // stretch, copies=0, stretch=stretch)
    draws = rng.permutation(count)[draws]
    return Split(*_at_random(draws, rng), draws, copies=len(x) - count, stretch=1)


def refuse_near_copies(
    tables: tuple[Table, Table], scaled: tuple[Tensor, Tensor], split: Split, subject: str
) -> None:
    """Refuse a `split` whose test rows nearly repeat training rows in the `scaled` tables."""
    # Equal rows lie on both sides only if they are common or in a series. Labels do so by nature.
    detailed = [is_detailed(table, row_ids(table)) for table in tables]
    count_equal = any(detailed) if split.stretch > 1 else all(detailed)
    originals = np.maximum(
        find_near_copies(*scaled, split.test, split.train, count_equal=count_equal),
        find_near_copies(*scaled[::-1], split.test, split.train, count_equal=count_equal),
    )
    copies = np.flatnonzero(originals >= 0)
    if len(copies) > MOST_NEAR_COPIES * len(originals):
        raise InputError(
            f"{len(copies) / len(originals):.0%} of the test rows of {subject} nearly repeat a "
            f"training row, as index {split.test[copies[0]]} does {originals[copies[0]]}, so a "
            f"critic could learn them by heart; keep one of each set of copies, or {KEEP_REPEATS}."
        )


def _sizes(count: int) -> list[int]:
    return [min(MOST_NEGATIVES, round(share * count)) for share in (TEST_SHARE, DEV_SHARE)]


def _at_random(draws: Ids, rng: np.random.Generator) -> tuple[Ids, Ids, Ids]:
    """Test, dev and train rows, by their randomly numbered `draws`."""
    rows = rng.permutation(len(draws))
    parts = np.searchsorted(np.cumsum(_sizes(int(draws.max()) + 1)), draws[rows], side="right")
    test, dev, train = (rows[parts == part] for part in range(3))
    return test[:MOST_NEGATIVES], dev[:MOST_NEGATIVES], train


def _in_order(draws: Ids, gap: int, rng: np.random.Generator) -> tuple[Ids, Ids, Ids]:
    """The last rows are for test and those before for dev, with `gap` rows between the parts."""
    test_start = len(draws) - round(TEST_SHARE * len(draws))
    dev_start = test_start - round(DEV_SHARE * len(draws))
    test = rng.permutation(np.arange(test_start, len(draws)))
    dev = rng.permutation(np.arange(dev_start, test_start - gap))
    return test[:MOST_NEGATIVES], dev[:MOST_NEGATIVES], rng.permutation(dev_start - gap)
