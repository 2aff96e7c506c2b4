"""Seeded splits of N items into train, dev and test, or into folds.

Each item has a *stratum*, such as its class, and a *unit*, such as its speaker. A split keeps the
strata in proportion, and never divides a unit. Both are given as integer arrays [N].
"""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from cpc.data.shards import Integers
from cpc.data.shards.manifest import DEV, NO_FOLD, NO_LABEL, TEST, TRAIN

TEST_SHARE = 0.1
FAIR_UNITS = 20  # With fewer speakers, one split's score would be mostly luck.
PLENTY_OF_UNITS = 100  # From here on, a rare class that misses the test split is no fault.
FOLDS = 5


def connected_groups(*keys: Iterable[Hashable | None]) -> Integers:
    """Return each item's unit [N], where items that share any key but None are one unit.

    Each of `keys` has an entry for every item. A unit's number is that of its first item.
    """
    columns = [list(column) for column in keys]
    parents = list(range(len(columns[0])))  # This is a union-find forest.

    def root(item: int) -> int:
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    for column in columns:
        first_with_key: dict[Hashable, int] = {}
        for item, key in enumerate(column):
            if key is not None:
                first = first_with_key.setdefault(key, item)
                earlier, later = sorted([root(first), root(item)])
                parents[later] = earlier
    return np.array([root(item) for item in range(len(parents))], np.int64)


def link_speakers(speakers: Sequence[str | None] | None, *keys: Iterable[Hashable]) -> Integers:
    """Return each item's unit [N], as `connected_groups` does for `speakers` and `keys` together.

    The `keys` are ignored if they join most speakers into one unit, as a session's number would.
    """
    if speakers is None:
        return connected_groups(*keys)
    by_speaker = connected_groups(speakers)
    units = connected_groups(speakers, *keys)
    first_items = np.unique(by_speaker)  # These stand for the speakers.
    most_joined = np.bincount(units[first_items]).max()
    return by_speaker if 2 * most_joined > len(first_items) else units


def can_separate_speakers(labels: Iterable[int], speakers: Iterable[str | None]) -> bool:
    """Return whether a test can use other speakers than training does.

    It cannot if no class has two speakers, since the task is then to identify the speaker.
    """
    pairs = {(label, name) for label, name in zip(labels, speakers, strict=True) if name}
    labelled = [label for label, _ in pairs if label != NO_LABEL]
    is_identification = 0 < len(labelled) == len(set(labelled))
    return len({name for _, name in pairs}) > 1 and not is_identification


def hold_out(strata: Integers, units: Integers, *, share: float, seed: int) -> NDArray[np.bool_]:
    """Return a mask [N] of about `share` of each stratum's units, but never of all of them.

    This suits small units: each counts as one, in the stratum of its first item.
    """
    _, first_items, unit_of_item = np.unique(units, return_index=True, return_inverse=True)
    unit_count = len(first_items)
    unit_strata = strata[first_items]
    # Sort the units by stratum, and at random within it. The first of each stratum must stay.
    order = np.lexsort((np.random.default_rng(seed).random(unit_count), unit_strata))
    eligible = order[1:][np.diff(unit_strata[order]) == 0]
    count = min(len(eligible), max(1, round(share * unit_count)))
    # Evenly spaced picks from that order keep the strata in proportion.
    picks = ((np.arange(count) + 0.5) * len(eligible) / max(count, 1)).astype(int)
    is_held_out = np.zeros(unit_count, dtype=bool)
    is_held_out[eligible[picks]] = True
    return is_held_out[unit_of_item]


def stratified_folds(strata: Integers, units: Integers, *, parts: int, seed: int) -> Integers:
    """Return each item's part [N], from 0 to `parts` - 1, as a stratified group k-fold does.

    Each unit in turn goes to the part in which its strata are scarcest.
    """
    _, unit_of_item, unit_sizes = np.unique(units, return_inverse=True, return_counts=True)
    _, stratum_of_item, stratum_sizes = np.unique(strata, return_inverse=True, return_counts=True)
    unit_count = len(unit_sizes)
    stratum_count = len(stratum_sizes)
    # Count the items of each pair of a unit and a stratum. Those of one unit lie between two edges.
    pairs, pair_sizes = np.unique(
        unit_of_item * stratum_count + stratum_of_item, return_counts=True
    )
    pair_units, pair_strata = np.divmod(pairs, stratum_count)
    edges = np.searchsorted(pair_units, range(unit_count + 1))

    # Large units go first, so that the small ones can even the parts out.
    order = np.random.default_rng(seed).permutation(unit_count)
    order = order[np.lexsort((pair_strata[edges[order]], -unit_sizes[order]))]
    shares = np.zeros((stratum_count, parts))  # Each part holds this much of each stratum.
    part_sizes = np.zeros(parts)
    part_of_unit = np.empty(unit_count, np.int64)
    for unit in order:
        span = slice(edges[unit], edges[unit + 1])
        unit_strata = pair_strata[span]
        unit_shares = pair_sizes[span] / stratum_sizes[unit_strata]
        overlaps = unit_shares @ shares[unit_strata]
        part = np.lexsort((part_sizes, overlaps))[0]  # The smaller part wins a tie.
        part_of_unit[unit] = part
        shares[unit_strata, part] += unit_shares
        part_sizes[part] += unit_sizes[unit]
    return part_of_unit[unit_of_item]


def split_files(strata: Integers, units: Integers, seed: int) -> Integers:
    """Return each item's split [N], with a tenth of each stratum in test and a tenth in dev."""
    splits = np.where(hold_out(strata, units, share=TEST_SHARE, seed=seed), TEST, TRAIN)
    rest = np.flatnonzero(splits == TRAIN)
    share = TEST_SHARE / (1 - TEST_SHARE)
    is_dev = hold_out(strata[rest], units[rest], share=share, seed=seed + 1)
    splits[rest[is_dev]] = DEV
    return splits


def split_speakers(
    strata: Integers, units: Integers, seed: int, *, least: int = FAIR_UNITS
) -> tuple[Integers, Integers]:
    """Return each item's split [N] and fold [N], for large units such as speakers.

    Test and dev each take a tenth of the units, or more to hold four of them and every stratum.
    With under `least` units, or no fair split, all items are in train and are given folds instead.
    """
    unit_count = len(np.unique(units))
    if unit_count >= least:
        most_parts = min(unit_count, int(np.clip(unit_count // 4, 5, round(1 / TEST_SHARE))))
        fewest_parts = min(least, 5)
        for parts in range(most_parts, fewest_parts - 1, -1):
            splits = _split_by_parts(strata, units, parts, seed)
            is_fair = unit_count >= PLENTY_OF_UNITS or _tests_every_stratum(strata, units, splits)
            if (splits == TEST).any() and is_fair:
                return splits, np.full(len(units), NO_FOLD)
    folds = stratified_folds(strata, units, parts=min(unit_count, FOLDS), seed=seed)
    return np.full(len(units), TRAIN), folds


def _split_by_parts(strata: Integers, units: Integers, parts: int, seed: int) -> Integers:
    """Put one part in test and one in dev, except for units with a stratum that train lacks."""
    part_of_item = stratified_folds(strata, units, parts=parts, seed=seed)
    test, dev = np.random.default_rng(seed).permutation(parts)[:2]
    splits = np.select([part_of_item == test, part_of_item == dev], [TEST, DEV], TRAIN)
    is_unlearnable = ~np.isin(strata, strata[splits == TRAIN])
    splits[np.isin(units, units[is_unlearnable])] = TRAIN
    return splits


def _tests_every_stratum(strata: Integers, units: Integers, splits: Integers) -> bool:
    """Return whether the test split has every stratum that occurs in more than one unit."""
    pair_strata = np.unique([strata, units], axis=1)[0]
    distinct, unit_counts = np.unique(pair_strata, return_counts=True)
    return bool(np.isin(distinct[unit_counts > 1], strata[splits == TEST]).all())
