"""Random access to prepared shards. Nothing read here is unpickled or run."""

import io
import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpc.data.shards.manifest import (
    INDEX,
    NO_FOLD,
    NO_LABEL,
    PHONES,
    SPLITS,
    TOKENISER,
    UNKNOWN_SPEAKER,
    Manifest,
)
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

    def items(self, split: str, task: str | None = None) -> Integers:
        """The items of `split`. The speaker task may have a split of its own."""
        column = "speaker_split" if task == "speaker" and self.manifest.version > 2 else "split"
        return np.flatnonzero(self.index[column] == SPLITS.index(split))

    def pretraining_items(self) -> Integers:
        """The train split, less the test files of the speaker probe."""
        return np.setdiff1d(self.items("train"), self.items("test", "speaker"))

    def classes_of(self, task: str) -> Integers:
        """Each item's speaker, or for `label` its class. It is NO_LABEL where that is unknown."""
        if task == "label":
            labels: Integers = self.index["label"]
            return labels
        unknown = self.groups.index(UNKNOWN_SPEAKER) if UNKNOWN_SPEAKER in self.groups else NO_LABEL
        return np.where(self.index["group"] == unknown, NO_LABEL, self.index["group"])

    @property
    def origins(self) -> Integers:
        """Each item's group, or the recording that it was cut from, or else NO_LABEL."""
        if self.manifest.version == 2:
            return np.full(len(self.index), NO_LABEL)
        return np.asarray(self.index["origin"])

    def has_labels(self, task: str) -> NDArray[np.bool_]:
        """Whether each item can be scored in `task`."""
        if task == "phone":
            return np.asarray(self.index[f"{PHONES}_size"] > 0)
        return np.asarray(self.classes_of(task) != NO_LABEL)

    def trials(self, task: str) -> list[tuple[Integers, Integers]]:
        """The labelled training and test items: one pair, or a pair for each fold."""
        labelled = np.flatnonzero(self.has_labels(task))
        if task != "speaker" and self.manifest.folds:
            folds = self.index["fold"][labelled]
            tested = np.unique(folds[folds != NO_FOLD])
            return [(labelled[folds != fold], labelled[folds == fold]) for fold in tested]
        train, test = (np.intersect1d(self.items(s, task), labelled) for s in ("train", "test"))
        return [(train, test)] if len(test) else []

    def unseen_classes(self, task: str) -> list[str]:
        """The classes that a single test split has and no training item has."""
        trials, classes = self.trials(task), self.classes_of(task)
        if task == "phone" or len(trials) != 1 or (task == "label" and self.manifest.label_sets):
            return []
        ((train, test),) = trials
        return [self.manifest.classes[task][n] for n in np.setdiff1d(classes[test], classes[train])]

    def shared_in_test(self, task: str, values: Integers) -> Integers:
        """The test items whose entry in `values`, such as its fingerprint, a training item has."""
        found = [test[np.isin(values[test], values[train])] for train, test in self.trials(task)]
        shared: Integers = np.concatenate([np.empty(0, np.int64), *found])
        return shared[values[shared] != NO_LABEL]

    def shared_speakers(self, task: str) -> int:
        """Count the speakers of the test items of `task` who are also trained on.

        The count is 0 where sharing is expected: in the speaker task, and with a single speaker.
        """
        if task == "speaker" or len(self.groups) < 2:
            return 0
        speakers = self.classes_of("speaker")
        return len(np.unique(speakers[self.shared_in_test(task, speakers)]))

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
