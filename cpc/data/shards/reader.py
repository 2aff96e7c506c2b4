"""Random access to prepared shards. Nothing read here is unpickled or run."""

import io
import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpc.data.shards.manifest import INDEX, NO_LABEL, SPLITS, TOKENISER, Manifest
from cpc.errors import InputError

Integers = NDArray[np.int64]


class Shards:
    """A prepared folder, checked against its manifest. An item is a row number of `index`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest = Manifest.read(self.folder)
        index = (self.folder / INDEX).read_bytes()
        if zlib.crc32(index) != self.manifest.index_crc32:
            raise self._damaged(self.folder / INDEX, "does not match the manifest")
        self.index: NDArray[Any] = np.load(io.BytesIO(index), allow_pickle=False)
        self._paths = [self.folder / str(shard["name"]) for shard in self.manifest.shards]
        self._stamps = {}
        counts = np.bincount(self.index["shard"], minlength=len(self._paths))
        for path, shard, count in zip(self._paths, self.manifest.shards, counts, strict=True):
            if not path.is_file():
                raise self._damaged(path, "is missing")
            self._stamps[path] = _stamp(status := path.stat())
            if (size := status.st_size) != shard["bytes"]:
                raise self._damaged(path, f"has {size} bytes, not {shard['bytes']}")
            if count != shard["samples"]:
                raise self._damaged(path, f"has {count} samples, not {shard['samples']}")

    def items(self, split: str) -> Integers:
        return np.flatnonzero(self.index["split"] == SPLITS.index(split))

    def classes_of(self, task: str) -> Integers:
        """Each item's speaker, or for `label` its class or NO_LABEL."""
        classes: Integers = self.index["label" if task == "label" else "group"]
        return classes

    def strangers(self, task: str) -> list[str]:
        """The classes that whole test items have and no training item has."""
        test, train = (self.classes_of(task)[self.items(split)] for split in ("test", "train"))
        unseen = np.setdiff1d(test[test != NO_LABEL], train)
        return [] if task == "phone" else [self.manifest.classes[task][each] for each in unseen]

    def copies_in_test(self) -> Integers:
        """The test items that have the very content of a training item."""
        test, fingerprints = self.items("test"), self.index["fingerprint"]
        return test[np.isin(fingerprints[test], fingerprints[self.items("train")])]

    @property
    def groups(self) -> list[str]:
        """The names of the speakers or books."""
        return self.manifest.classes.get("speaker") or self.manifest.classes.get("book", [])

    def tokeniser(self) -> bytes:
        content = (self.folder / TOKENISER).read_bytes()
        if zlib.crc32(content) != self.manifest.tokeniser_crc32:
            raise self._damaged(self.folder / TOKENISER, "does not match the manifest")
        return content

    def name(self, item: int) -> str:
        return str(json.loads(self.read(item, "json"))["name"])

    def read(self, item: int, extension: str, *, start: int = 0, size: int | None = None) -> bytes:
        """Up to `size` bytes of one member, from `start`, and never past that member's end."""
        row = self.index[item]
        left = max(0, int(row[f"{extension}_size"]) - start)
        size = left if size is None else min(size, left)
        path = self._paths[row["shard"]]
        with path.open("rb") as file:
            file.seek(int(row[f"{extension}_offset"]) + start)
            content: bytes = file.read(size)
            if _stamp(os.fstat(file.fileno())) != self._stamps[path]:
                raise InputError(
                    f"{path} changed while this job was reading it; restore it and run the same "
                    "command again, and give new shards a new folder."
                )
        if len(content) < size:
            raise self._damaged(path, "ends early")
        return content

    @staticmethod
    def _damaged(path: Path, problem: str) -> InputError:
        return InputError(f"{path} {problem}; copy it again, or run `cpc prepare` again.")


def _stamp(status: os.stat_result) -> tuple[int, int]:
    """What changes when a file is replaced or rewritten. A network disk may renumber inodes."""
    return status.st_size, status.st_mtime_ns
