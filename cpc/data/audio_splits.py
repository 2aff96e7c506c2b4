"""Which split each recording belongs to: by the user's lists, or by a seeded draw."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cpc.data.lists import Names, read_list, without_suffix
from cpc.data.shards import Integers
from cpc.data.splits import TEST_SHARE, hold_out
from cpc.errors import InputError


def from_lists(lists: Mapping[str, Path], names: Names) -> dict[str, str]:
    if not lists.keys() >= {"train", "test"}:
        raise InputError("give both --train_list and --test_list, or no list.")
    splits: dict[str, str] = {}
    for split, path in lists.items():
        listed, unknown = read_list(path, names)
        if both := listed & splits.keys():
            other = lists[splits[min(both)]]
            raise InputError(f"{min(both)} is in {other} and {path}; keep it in one.")
        if unknown:
            print(f"{path}: {len(unknown):,} lines name no audio file, the first {unknown[0]!r}")
        splits |= dict.fromkeys(listed, split)
    return splits


def by_file(kinds: Mapping[str, str], *, seed: int) -> dict[str, str]:
    """A tenth of each kind of recording for test, and one for dev. a.wav and a.mp3 count as one."""
    takes = {without_suffix(name): kind for name, kind in kinds.items()}
    splits = _draw(np.unique(list(takes.values()), return_inverse=True)[1], seed)
    by_take = dict(zip(takes, splits, strict=True))
    return {name: by_take[without_suffix(name)] for name in kinds}


def by_speaker(speakers: Mapping[str, str], *, seed: int) -> dict[str, str]:
    if len(distinct := sorted(set(speakers.values()))) < 3:
        raise InputError(
            f"--by_speaker needs three speakers, and there are {len(distinct)}; "
            "give the folder that has a folder for each."
        )
    splits = dict(zip(distinct, _draw(np.zeros(len(distinct), np.int64), seed), strict=True))
    return {name: splits[speaker] for name, speaker in speakers.items()}


def _draw(kinds: Integers, seed: int) -> list[str]:
    splits = np.where(hold_out(kinds, share=TEST_SHARE, seed=seed), "test", "train")
    rest = np.flatnonzero(splits == "train")
    splits[rest[hold_out(kinds[rest], share=TEST_SHARE / (1 - TEST_SHARE), seed=seed + 1)]] = "dev"
    return list(map(str, splits))
