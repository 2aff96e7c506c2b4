"""Which items a probe trains on, chooses its penalty on, and tests on."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpc.data.files.splitting import TEST_SHARE, deal, hold_out, link
from cpc.data.shards import Integers, Shards
from cpc.data.shards.manifest import NO_LABEL
from cpc.errors import InputError
from cpc.tasks.probe.linear.labelling import Labelling


class Partition(NamedTuple):
    train: Integers
    dev: Integers
    test: Integers


def partitions_of(labelling: Labelling, seed: int) -> list[Partition]:
    """One partition, or one for each fold. Dev is the shards' own, or else is cut from train."""
    shards, task = labelling.shards, labelling.task
    if unseen := shards.unseen_classes(task):
        raise InputError(
            f"{shards.folder} has {task} {unseen[0]} in test but not in train, so no probe can "
            f"name it; prepare splits that share their {task}s."
        )
    trials, strata, found = shards.trials(task), shards.classes_of(task), []
    for number, (train, test) in enumerate(trials):
        if len(trials) > 2:
            dev = trials[(number + 1) % len(trials)][1]
        else:
            dev = labelling.items("dev")
            if task != "phone" and not labelling.label_sets:
                dev = dev[np.isin(strata[dev], strata[train])]
        if len(train) and not len(dev):
            dev = train[_draw_dev(labelling, train, seed)]
        found.append(Partition(np.setdiff1d(train, dev), dev, test))
    if not found or not all(len(items) for partition in found for items in partition):
        kind, group = ("class", "class") if task == "label" else (task, "speaker")
        train, test = labelling.items("train"), labelling.items("test")
        raise InputError(
            f"{shards.folder} has {len(train)} train and {len(test)} test files with {kind} "
            f"labels; a probe needs a test file, and two train files of one {group}."
        )
    return found


def shared_speakers(shards: Shards, task: str) -> int:
    """How many test speakers are also trained on, in a task that is not to name them."""
    speakers = shards.classes_of("speaker")
    if task == "speaker" or len(shards.groups) < 2:
        return 0
    return len(np.unique(speakers[shards.shared_in_test(task, speakers)]))


def clusters_of(shards: Shards, task: str, tested: Integers) -> tuple[str, Integers]:
    """What the interval is over, and each item's number among those."""
    speakers = shards.classes_of("speaker")
    if task != "speaker" and len(set(speakers[tested].tolist()) - {NO_LABEL}) > 1:
        return "speakers", speakers - NO_LABEL
    origins = shards.origins
    if len(np.unique(origins[tested])) > 1:  # A file with no group is one of its own.
        return "groups", np.where(
            origins == NO_LABEL, origins.max() + 1 + np.arange(len(origins)), origins
        )
    return "files", np.arange(len(speakers))


def _draw_dev(labelling: Labelling, train: Integers, seed: int) -> NDArray[np.bool_]:
    """A mask over `train`. Where the test is of new speakers, so is dev."""
    shards, task = labelling.shards, labelling.task
    strata, speakers = shards.classes_of(task)[train], shards.classes_of("speaker")[train]
    if labelling.label_sets:  # Most combinations of tags are too rare to keep in proportion.
        strata = np.zeros_like(strata)
    if task != "speaker" and len(np.unique(speakers)) > 2 and not shared_speakers(shards, task):
        kinds = np.zeros_like(strata) if task == "phone" else strata
        parts = deal(kinds, speakers, parts=round(1 / TEST_SHARE), seed=seed)
        is_dev: NDArray[np.bool_] = (parts == 0) & np.isin(kinds, kinds[parts != 0])
        if is_dev.any():
            return is_dev
    share = min(TEST_SHARE, labelling.most_dev_files / len(train))
    copies = shards.index["fingerprint"][train].tolist()
    origins = [None if each == NO_LABEL else each for each in shards.origins[train].tolist()]
    is_dev = hold_out(strata, link(copies, origins), share=share, seed=seed)
    return is_dev if is_dev.any() else hold_out(strata, link(copies), share=share, seed=seed)
