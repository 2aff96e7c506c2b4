"""Which split each recording belongs to: by the user's lists, or by a seeded draw."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cpc.data.files.names import Names, read_list, without_suffix
from cpc.data.files.splitting import draw_splits
from cpc.data.shards import Integers
from cpc.data.shards.writer import fingerprint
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


def by_file(source: Path, kinds: Mapping[str, str], *, seed: int) -> dict[str, str]:
    """A tenth of each kind of recording for test, and one for dev."""
    _, firsts, takes = np.unique(
        _takes(source, list(kinds)), return_index=True, return_inverse=True
    )
    splits = draw_splits(np.unique(list(kinds.values()), return_inverse=True)[1][firsts], seed)
    return {name: splits[take] for name, take in zip(kinds, takes, strict=True)}


def _takes(source: Path, names: list[str]) -> Integers:
    """A number for each file, shared by copies, and by names that differ only in their suffix."""
    sizes = [path.stat().st_size if path.is_file() else 0 for path in map(source.joinpath, names)]
    counts, takes = Counter(sizes), DisjointSet(range(len(names)))
    firsts: dict[object, int] = {}
    for number, (name, size) in enumerate(zip(names, sizes, strict=True)):
        takes.merge(number, firsts.setdefault(without_suffix(name), number))
        if size and counts[size] > 1:
            with suppress(OSError), (source / name).open("rb") as file:
                takes.merge(number, firsts.setdefault(fingerprint(file), number))
    return np.array([takes[number] for number in range(len(names))])


def by_speaker(speakers: Mapping[str, str], *, seed: int) -> dict[str, str]:
    if len(distinct := sorted(set(speakers.values()))) < 3:
        raise InputError(
            f"--by_speaker needs three speakers, and there are {len(distinct)}; "
            "give the folder that has a folder for each."
        )
    splits = dict(zip(distinct, draw_splits(np.zeros(len(distinct), np.int64), seed), strict=True))
    return {name: splits[speaker] for name, speaker in speakers.items()}
