"""Which split and class each image of a source belongs to, by the folders that it lies in."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cpc.data.image_labels import find_label_file, read_labels
from cpc.data.splits import TEST_SHARE, hold_out
from cpc.errors import InputError

TRAIN = ("train", "training")
TEST = ("test", "testing", "val", "valid", "validation")  # The first that has labels is used.
UNLABELLED = ("unlabelled", "unlabeled")
Classes = dict[str, str | None]  # By the image's name.


class Layout(NamedTuple):
    train: Classes
    test: Classes
    unused: dict[str, str]  # The reason for each folder that is in neither.


def lay_out(source: Path, names: Sequence[str], *, labels: Path | None, unlabelled: bool) -> Layout:
    folders: dict[str, list[str]] = {}
    for name in names:
        folders.setdefault(name.partition("/")[0] if "/" in name else "", []).append(name)
    train, tests = (
        [folder for role in roles for folder in folders if folder.lower() == role]
        for roles in (TRAIN, TEST)
    )
    if not train and tests:
        raise InputError(
            f"{source} has {tests[0]}/ but no train/; put the training images in that, unpacked."
        )
    if not train:
        return _split_afresh(source, _classes(names, 0, unlabelled), labels)

    layout = Layout(_classes(folders.pop(train[0]), 1, unlabelled), {}, {})
    for folder in [each for each in folders if each.lower() in UNLABELLED]:
        layout.train.update(dict.fromkeys(folders.pop(folder)))
    classes = sorted(set(filter(None, layout.train.values())))
    if labels and not (classes and tests):
        raise InputError(f"--labels needs class folders in {source / train[0]}, and val/ or test/.")
    if classes and tests:
        folder, found = _labelled_test(source, {t: folders[t] for t in tests}, classes, labels)
        layout.test.update(found)
        del folders[folder]
    elif classes:
        layout = _split_afresh(source, layout.train, None)
    for folder, inside in folders.items():
        reason = "is neither the train nor the test split" if folder else "lie in no split's folder"
        layout.unused[f"{folder or '.'}/ ({len(inside):,} images)"] = reason
    return layout


def _classes(names: Sequence[str], depth: int, unlabelled: bool) -> Classes:
    """An image's class is its folder at `depth`, if it lies that deep."""
    paths = ((name, name.split("/")) for name in names)
    return {
        name: None if unlabelled or len(parts) < depth + 2 else parts[depth]
        for name, parts in paths
    }


def _split_afresh(source: Path, images: Classes, labels: Path | None) -> Layout:
    if labels:
        raise InputError(f"--labels needs train/ and val/ or test/, which {source} lacks.")
    names = [name for name, label in images.items() if label and label.lower() not in UNLABELLED]
    groups = np.unique([str(images[name]) for name in names], return_inverse=True)[1]
    if not groups.any():  # One class is no labelling.
        return Layout(dict.fromkeys(images), {}, {})
    train: Classes = dict.fromkeys(images) | {name: images[name] for name in names}
    held = np.flatnonzero(hold_out(groups, share=TEST_SHARE, seed=0))
    return Layout(train, {names[each]: train.pop(names[each]) for each in held}, {})


def _labelled_test(
    source: Path, tests: dict[str, list[str]], classes: list[str], labels: Path | None
) -> tuple[str, Classes]:
    for folder, names in tests.items():
        found = _classes(names, 1, False)
        strangers = set(found.values()) - set(classes)
        if not labels and not strangers:
            return folder, found
        if not labels and len(strangers) < len(set(found.values())):
            name = next(name for name, label in found.items() if label in strangers)
            raise InputError(
                f"{source / name} is in no class folder of the training images; move it into one."
            )
    folder = list(tests)[-1]  # Where both are flat, as in ImageNet, val/ is the one with labels.
    path = labels or find_label_file(source, folder)
    print(f"Labels of {folder}/ are from {path}")
    return folder, {**read_labels(path, tests[folder], classes)}
