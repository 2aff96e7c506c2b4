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
    """A prepared folder, checked against its manifest.

    An *item* is the number of a sample, which is its row in `index`. A *task* is what a probe
    predicts: "label", "speaker" or "phone". The example of `ShardWriter` reads a folder back.

    Attributes:
        folder: Where the shards are.
        manifest: The description of the folder.
        index: A structured array [N] of integers, whose columns docs/data.md lists.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest = Manifest.read(self.folder)
        index = self._read_checked(INDEX, self.manifest.index_crc32)
        self.index: NDArray[Any] = np.load(io.BytesIO(index), allow_pickle=False)
        self._paths = [self.folder / str(shard["name"]) for shard in self.manifest.shards]
        self._stamps = {}
        counts = np.bincount(self.index["shard"], minlength=len(self._paths))
        for path, shard, count in zip(self._paths, self.manifest.shards, counts, strict=True):
            if not path.is_file():
                raise _damaged(path, "is missing")
            status = path.stat()
            self._stamps[path] = _stamp(status)
            if status.st_size != shard["bytes"]:
                raise _damaged(path, f"has {status.st_size} bytes, not {shard['bytes']}")
            if count != shard["samples"]:
                raise _damaged(path, f"has {count} samples, not {shard['samples']}")

    def items(self, split: str, task: str | None = None) -> Integers:
        """Return the items of `split`. The speaker task may have a split of its own."""
        column = "speaker_split" if task == "speaker" and self.manifest.version > 2 else "split"
        return np.flatnonzero(self.index[column] == SPLITS.index(split))

    def pretraining_items(self) -> Integers:
        """Return the items of the train split, without the test items of the speaker probe."""
        return np.setdiff1d(self.items("train"), self.items("test", "speaker"))

    def classes_of(self, task: str) -> Integers:
        """Return each item's class [N] for the task "label", or its speaker for any other task.

        An unknown class or speaker is NO_LABEL.
        """
        if task == "label":
            labels: Integers = self.index["label"]
            return labels
        unknown = self.groups.index(UNKNOWN_SPEAKER) if UNKNOWN_SPEAKER in self.groups else NO_LABEL
        return np.where(self.index["group"] == unknown, NO_LABEL, self.index["group"])

    @property
    def origins(self) -> Integers:
        """Each item's origin [N] numbers its group or its uncut recording, or is NO_LABEL."""
        if self.manifest.version == 2:
            return np.full(len(self.index), NO_LABEL)
        return np.asarray(self.index["origin"])

    def has_labels(self, task: str) -> NDArray[np.bool_]:
        """Return a mask [N] of the items that can be scored in `task`."""
        if task == "phone":
            return np.asarray(self.index[f"{PHONES}_size"] > 0)
        return np.asarray(self.classes_of(task) != NO_LABEL)

    def trials(self, task: str) -> list[tuple[Integers, Integers]]:
        """Return the labelled training and test items: one pair, or a pair for each fold.

        The list is empty if no test item has a label.
        """
        labelled = np.flatnonzero(self.has_labels(task))
        if task != "speaker" and self.manifest.folds:
            folds = self.index["fold"][labelled]
            tested = np.unique(folds[folds != NO_FOLD])
            return [(labelled[folds != fold], labelled[folds == fold]) for fold in tested]
        train = np.intersect1d(self.items("train", task), labelled)
        test = np.intersect1d(self.items("test", task), labelled)
        return [(train, test)] if len(test) else []

    def unseen_classes(self, task: str) -> list[str]:
        """Return the names of the classes that occur in the test split but not in training.

        Folds, phones and items with several classes are not checked.
        """
        trials = self.trials(task)
        is_multi_label = task == "label" and self.manifest.label_sets
        if task == "phone" or len(trials) != 1 or is_multi_label:
            return []
        train, test = trials[0]
        classes = self.classes_of(task)
        unseen = np.setdiff1d(classes[test], classes[train])
        return [self.manifest.classes[task][number] for number in unseen]

    def shared_in_test(self, task: str, values: Integers) -> Integers:
        """Return the test items that share their entry of `values` [N] with a training item.

        With fingerprints as `values`, these are copies of training data. NO_LABEL is never shared.
        """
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
        """The groups are the names of the speakers or books that the column `group` numbers."""
        return self.manifest.classes.get("speaker") or self.manifest.classes.get("book", [])

    def tokeniser(self) -> bytes:
        """Return the SentencePiece model that was stored with shards of text."""
        return self._read_checked(TOKENISER, self.manifest.tokeniser_crc32)

    def name(self, item: int) -> str:
        """Return the name that `item` had in the source, which is usually its relative path."""
        return str(json.loads(self.read(item, "json"))["name"])

    def read(self, item: int, extension: str, *, start: int = 0, size: int | None = None) -> bytes:
        """Read up to `size` bytes of one member of `item`, from byte `start`.

        Reading stops at the member's end. A member that the item lacks reads as empty.
        """
        row = self.index[item]
        remaining = max(0, int(row[f"{extension}_size"]) - start)
        size = remaining if size is None else min(size, remaining)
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
            raise _damaged(path, "ends early")
        return content

    def _read_checked(self, name: str, checksum: int | None) -> bytes:
        content = (self.folder / name).read_bytes()
        if zlib.crc32(content) != checksum:
            raise _damaged(self.folder / name, "does not match the manifest")
        return content


def _damaged(path: Path, problem: str) -> InputError:
    return InputError(f"{path} {problem}; copy it again, or run `cpc prepare` again.")


def _stamp(status: os.stat_result) -> tuple[int, int]:
    """Return what changes when a file is replaced or rewritten.

    The inode is not part of it, since a network disk may renumber inodes.
    """
    return status.st_size, status.st_mtime_ns
