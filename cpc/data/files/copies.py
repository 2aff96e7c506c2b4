"""The detection of files that have the same bytes."""

import hashlib
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cpc.data.files.items import Item
from cpc.data.files.titles import split_named_in

MIRROR_DEPTH = 3  # A mirror is looked for among this many levels of folders.


def find_mirrors(source: Path, items: Sequence[Item]) -> dict[str, str]:
    """Find the items of any mirror: a folder that only repeats the folders beside it.

    Many archives have one. The result gives the reason for leaving each item out, by its name.
    """
    by_name = {item.name: item for item in items}
    by_folder: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        folders = item.name.split("/")[:-1]
        for depth in range(1, min(len(folders), MIRROR_DEPTH) + 1):
            by_folder["/".join(folders[:depth])].append(item)
    reasons: dict[str, str] = {}
    for folder, contents in by_folder.items():
        if _is_mirror(source, folder, contents, by_name):
            for item in contents:
                reasons[item.name] = f"is in {folder}/, which repeats the folders beside it"
    return reasons


def content_digests(source: Path, items: Sequence[Item]) -> list[bytes | None]:
    """Return a digest of each item's bytes, or None where it cannot be a copy or cannot be read.

    Only items that have the same size as another are read.
    """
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


def _is_mirror(source: Path, folder: str, contents: list[Item], by_name: dict[str, Item]) -> bool:
    parent, slash, name = folder.rpartition("/")
    if split_named_in(name):  # A split is kept whatever its faults.
        return False
    originals = []
    for item in contents:
        inner_path = item.name.removeprefix(f"{folder}/")
        original = by_name.get(parent + slash + inner_path)
        if "/" not in inner_path or original is None:
            return False
        originals.append(original)
    digests = content_digests(source, [*contents, *originals])
    return None not in digests and digests[: len(contents)] == digests[len(contents) :]


def _size(source: Path, item: Item) -> int:
    """Return an item's size in bytes, or 0 for a segment or a missing file."""
    if item.member:
        return item.member[1]
    path = source / item.file
    return path.stat().st_size if not item.times and path.is_file() else 0
