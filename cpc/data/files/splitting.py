"""The one splitter. Items have strata, to keep in proportion, and units, to keep whole."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from cpc.data.shards import Integers
from cpc.data.shards.manifest import DEV, NO_FOLD, NO_LABEL, TEST, TRAIN

TEST_SHARE = 0.1
FAIR_UNITS = 20  # With fewer speakers, one split's score would be mostly luck.
PLENTY_OF_UNITS = 100  # From here on, a rare class that misses the test split is no fault.
FOLDS = 5


def link(*keys: Iterable[Hashable | None]) -> Integers:
    """Number the units: items that share any key but None are one, named by the first of them."""
    columns = [list(column) for column in keys]
    parents = list(range(len(columns[0])))

    def root(item: int) -> int:
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    for column in columns:
        firsts: dict[Hashable, int] = {}
        for item, key in enumerate(column):
            if key is not None:
                first, later = sorted([root(firsts.setdefault(key, item)), root(item)])
                parents[later] = first
    return np.array([root(item) for item in range(len(parents))], np.int64)


def link_speakers(speakers: Sequence[str | None] | None, *keys: Iterable[Hashable]) -> Integers:
    """As `link`, but keys yield if they join most speakers, as a session's number would."""
    if speakers is None:
        return link(*keys)
    alone, units = link(speakers), link(speakers, *keys)
    most_joined = np.bincount(units[np.unique(alone)]).max()
    return alone if 2 * most_joined > len(np.unique(alone)) else units


def can_separate_speakers(labels: Iterable[int], speakers: Iterable[str | None]) -> bool:
    """Whether speakers can be kept apart. If no class has two, the task is to name them."""
    pairs = {(label, name) for label, name in zip(labels, speakers, strict=True) if name}
    labelled = [label for label, _ in pairs if label != NO_LABEL]
    is_naming = 0 < len(labelled) == len(set(labelled))
    return len({name for _, name in pairs}) > 1 and not is_naming


def hold_out(strata: Integers, units: Integers, *, share: float, seed: int) -> NDArray[np.bool_]:
    """Mark about `share` of each stratum's units, which are small, but never its last one."""
    _, firsts, unit_of = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(firsts)), strata[firsts]))
    spare = order[1:][np.diff(strata[firsts][order]) == 0]
    count = min(len(spare), max(1, round(share * len(firsts))))
    is_held = np.zeros(len(firsts), dtype=bool)
    is_held[spare[((np.arange(count) + 0.5) * len(spare) / max(count, 1)).astype(int)]] = True
    return is_held[unit_of]


def deal(strata: Integers, units: Integers, *, parts: int, seed: int) -> Integers:
    """Give each item one of `parts` numbers. Each unit goes where its strata are scarcest."""
    _, unit_of, sizes = np.unique(units, return_inverse=True, return_counts=True)
    _, stratum_of, totals = np.unique(strata, return_inverse=True, return_counts=True)
    cells, counts = np.unique(unit_of * len(totals) + stratum_of, return_counts=True)
    edges, cells = np.searchsorted(cells // len(totals), range(len(sizes) + 1)), cells % len(totals)
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[np.lexsort((cells[edges[order]], -sizes[order]))]  # The small ones even it out.
    shares, loads = np.zeros((len(totals), parts)), np.zeros(parts)
    part_of = np.empty(len(sizes), np.int64)
    for unit in order:
        own = slice(edges[unit], edges[unit + 1])
        added = counts[own] / totals[cells[own]]
        part = part_of[unit] = np.lexsort((loads, added @ shares[cells[own]]))[0]
        shares[cells[own], part] += added
        loads[part] += sizes[unit]
    return part_of[unit_of]


def split_files(strata: Integers, units: Integers, seed: int) -> Integers:
    """A tenth of each stratum for test, and a tenth for dev."""
    splits = np.where(hold_out(strata, units, share=TEST_SHARE, seed=seed), TEST, TRAIN)
    rest, share = np.flatnonzero(splits == TRAIN), TEST_SHARE / (1 - TEST_SHARE)
    splits[rest[hold_out(strata[rest], units[rest], share=share, seed=seed + 1)]] = DEV
    return splits


def split_speakers(
    strata: Integers, units: Integers, seed: int, *, least: int = FAIR_UNITS
) -> tuple[Integers, Integers]:
    """Each item's split and fold. With under `least` units, or no fair split, there are folds.

    Test and dev each take a tenth of the units, or more to hold four of them and every stratum.
    """
    count = len(np.unique(units))
    most = min(count, int(np.clip(count // 4, 5, round(1 / TEST_SHARE))))
    for parts in range(most, min(least, 5) - 1, -1) if count >= least else ():
        part_of = deal(strata, units, parts=parts, seed=seed)
        test, dev = np.random.default_rng(seed).permutation(parts)[:2]
        splits = np.select([part_of == test, part_of == dev], [TEST, DEV], TRAIN)
        unlearnable = ~np.isin(strata, strata[splits == TRAIN])
        splits[np.isin(units, units[unlearnable])] = TRAIN
        kinds, holders = np.unique(np.unique([strata, units], axis=1)[0], return_counts=True)
        is_covered = np.isin(kinds[holders > 1], strata[splits == TEST]).all()
        if (splits == TEST).any() and (is_covered or count >= PLENTY_OF_UNITS):
            return splits, np.full(len(units), NO_FOLD)
    return np.full(len(units), TRAIN), deal(strata, units, parts=min(count, FOLDS), seed=seed)
