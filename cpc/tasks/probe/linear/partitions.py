"""Which items a probe trains on, chooses its penalty on, and tests on."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpc.data.files.splitting import TEST_SHARE, connected_groups, hold_out, stratified_folds
from cpc.data.shards import Integers, Shards
from cpc.data.shards.manifest import NO_LABEL
from cpc.errors import InputError
from cpc.tasks.probe.linear.labelling import Labelling


class Partition(NamedTuple):
    """The items of the three splits, which share none."""

    train: Integers
    dev: Integers
    test: Integers


class Clusters(NamedTuple):
    """The sets of items that a confidence interval treats as independent of each other.

    Attributes:
        kind: What the clusters are: "speakers", "groups" or "files".
        of_item: The number [N] of each item's cluster, which is never negative.
    """

    kind: str
    of_item: Integers


def partitions_of(labelling: Labelling, seed: int) -> list[Partition]:
    """Return one partition, or one for each fold.

    With three folds or more, the dev items are the next fold. Otherwise they are the shards' dev
    split, or are drawn from the training items with `seed` if there is none.
    """
    shards = labelling.shards
    label_kind = labelling.label_kind
    unseen = shards.unseen_classes(label_kind)
    if unseen:
        raise InputError(
            f"{shards.folder} has {label_kind} {unseen[0]} in test but not in train, so no "
            f"probe can predict it; prepare splits that share their {label_kind}s."
        )
    folds = shards.trials(label_kind)
    partitions = []
    for number, (train, test) in enumerate(folds):
        if len(folds) > 2:
            _, dev = folds[(number + 1) % len(folds)]
        else:
            dev = _prepared_dev(labelling, train)
        if len(train) and not len(dev):
            dev = train[_draw_dev(labelling, train, seed)]
        partitions.append(Partition(np.setdiff1d(train, dev), dev, test))
    has_empty_split = any(len(items) == 0 for partition in partitions for items in partition)
    if not partitions or has_empty_split:
        raise _too_few_files(labelling)
    return partitions


def clusters_of(shards: Shards, label_kind: str, test_items: Integers) -> Clusters:
    """Choose the clusters: speakers, or else groups, if the test has several, or else files.

    Speakers are not used when they are the classes.
    """
    speakers = shards.classes_of("speaker")
    test_speakers = set(speakers[test_items].tolist()) - {NO_LABEL}
    if label_kind != "speaker" and len(test_speakers) > 1:
        return Clusters("speakers", speakers - NO_LABEL)  # Unknown speakers become cluster 0.
    origins = shards.origins
    files = np.arange(len(origins))
    if len(np.unique(origins[test_items])) > 1:
        # A file with no group is a cluster of its own.
        return Clusters("groups", np.where(origins == NO_LABEL, origins.max() + 1 + files, origins))
    return Clusters("files", files)


def _prepared_dev(labelling: Labelling, train: Integers) -> Integers:
    """Return the shards' dev items, without those of a class that `train` lacks."""
    dev = labelling.items("dev")
    if labelling.label_kind == "phone" or labelling.label_sets:  # An item has no single class.
        return dev
    labels = labelling.item_labels
    return dev[np.isin(labels[dev], labels[train])]


def _draw_dev(labelling: Labelling, train: Integers, seed: int) -> NDArray[np.bool_]:
    """Return a mask of the dev items in `train`. If the test speakers are unseen, theirs are."""
    shards = labelling.shards
    label_kind = labelling.label_kind
    strata = labelling.item_labels[train]
    if labelling.label_sets:  # Most combinations of tags are too rare to keep in proportion.
        strata = np.zeros_like(strata)
    speakers = shards.classes_of("speaker")[train]
    if (
        label_kind != "speaker"
        and len(np.unique(speakers)) > 2
        and not shards.shared_speakers(label_kind)
    ):
        # In the phone task the strata are the speakers, who cannot be on both sides.
        classes = np.zeros_like(strata) if label_kind == "phone" else strata
        is_dev = _draw_speakers(classes, speakers, seed)
        if is_dev.any():
            return is_dev
    return _draw_files(labelling, train, strata, seed)


def _draw_speakers(classes: Integers, speakers: Integers, seed: int) -> NDArray[np.bool_]:
    """Mark the items of a share of the speakers, unless no other speaker has their class."""
    parts = stratified_folds(classes, speakers, parts=round(1 / TEST_SHARE), seed=seed)
    is_dev: NDArray[np.bool_] = (parts == 0) & np.isin(classes, classes[parts != 0])
    return is_dev


def _draw_files(
    labelling: Labelling, train: Integers, strata: Integers, seed: int
) -> NDArray[np.bool_]:
    """Mark a share of each stratum. Copies stay together, and so do groups where that can be."""
    shards = labelling.shards
    share = min(TEST_SHARE, labelling.max_dev_items / len(train))
    fingerprints = shards.index["fingerprint"][train].tolist()
    origins = [None if origin == NO_LABEL else origin for origin in shards.origins[train].tolist()]
    is_dev = hold_out(strata, connected_groups(fingerprints, origins), share=share, seed=seed)
    if is_dev.any():
        return is_dev
    return hold_out(strata, connected_groups(fingerprints), share=share, seed=seed)


def _too_few_files(labelling: Labelling) -> InputError:
    noun = "class" if labelling.label_kind == "label" else labelling.label_kind
    stratum = "class" if labelling.label_kind == "label" else "speaker"
    return InputError(
        f"{labelling.shards.folder} has {len(labelling.items('train'))} train and "
        f"{len(labelling.items('test'))} test files with {noun} labels; a probe needs a "
        f"test file, and two train files of one {stratum}."
    )
