"""Seeded splits of recordings."""

import numpy as np
from numpy.typing import NDArray

from cpc.data.shards import Integers

TEST_SHARE = 0.1  # Where the source has no split of its own.


def hold_out(groups: Integers, *, share: float, seed: int) -> NDArray[np.bool_]:
    """Mark about `share` of each group, but never a group's last member."""
    order = np.lexsort((np.random.default_rng(seed).random(len(groups)), groups))
    in_order = groups[order]
    has_fellow_before = np.append(False, in_order[1:] == in_order[:-1])
    spare = order[has_fellow_before]
    count = min(len(spare), max(1, round(share * len(groups))))
    is_held = np.zeros(len(groups), dtype=bool)
    is_held[spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)]] = True
    return is_held


def draw_splits(kinds: Integers, seed: int) -> list[str]:
    """A tenth of each kind for test, and a tenth for dev."""
    splits = np.where(hold_out(kinds, share=TEST_SHARE, seed=seed), "test", "train")
    rest = np.flatnonzero(splits == "train")
    splits[rest[hold_out(kinds[rest], share=TEST_SHARE / (1 - TEST_SHARE), seed=seed + 1)]] = "dev"
    return list(map(str, splits))
