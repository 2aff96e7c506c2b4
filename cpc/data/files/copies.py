"""Finds files with the same bytes."""

import hashlib
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cpc.data.files.items import Item
from cpc.data.files.titles import split_named_in


def find_mirrors(source: Path, items: Sequence[Item]) -> dict[str, str]:
    """The items of any folder that only repeats the folders beside it, as many archives have one.

    Each comes with the reason for leaving it out.
    """
    by_name, below = {item.name: item for item in items}, defaultdict[str, list[Item]](list)
    for item in items:
        for depth in range(1, min(item.name.count("/"), 3) + 1):
            below["/".join(item.name.split("/")[:depth])].append(item)
    mirrors: dict[str, str] = {}
    for folder, own in below.items():
        parent = folder.removesuffix(folder.rpartition("/")[2])
        if split_named_in(folder.removeprefix(parent)):  # A split is kept whatever its faults.
            continue
        rests = (item.name[len(folder) + 1 :] for item in own)
        if all("/" in rest and parent + rest in by_name for rest in rests):
            twins = [by_name[parent + item.name[len(folder) + 1 :]] for item in own]
            digests = content_digests(source, [*own, *twins])
            if None not in digests and digests[: len(own)] == digests[len(own) :]:
                reason = f"is in {folder}/, which repeats the folders beside it"
                mirrors |= dict.fromkeys((item.name for item in own), reason)
    return mirrors


def content_digests(source: Path, items: Sequence[Item]) -> list[bytes | None]:
    """A digest of each item's bytes, where another item has as many."""
    sizes = [_size(source, item) for item in items]
    counts = Counter(sizes)
    digests: list[bytes | None] = [None] * len(items)
    for number, (item, size) in enumerate(zip(items, sizes, strict=True)):
        if size and counts[size] > 1:
            with suppress(OSError), (source / item.file).open("rb") as file:
                file.seek(item.member[0] if item.member else 0)
                content = io.BytesIO(file.read(size)) if item.member else file
                digests[number] = hashlib.file_digest(content, "sha256").digest()
    return digests


def _size(source: Path, item: Item) -> int:
    if item.member:
        return item.member[1]
    path = source / item.file
    return path.stat().st_size if not item.times and path.is_file() else 0
