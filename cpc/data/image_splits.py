"""Which split and class each image of a source belongs to, by the folders that it lies in."""

import re
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cpc.data.files.splitting import TEST_SHARE, hold_out
from cpc.data.images.imagenet import find_label_file, read_labels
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
    depth = _wrappers(names, 0, keep=(*TRAIN, *TEST))
    root, inside = source.joinpath(*names[0].split("/")[:depth]), _folders_at(names, depth)
    folders: dict[str, list[str]] = {}
    for name, folder in inside.items():
        folders.setdefault(folder or "", []).append(name)
    train, tests = _find_splits(folders, depth + 1)
    if train is None:
        if not unlabelled:
            _refuse_buried_splits(source, names)
        return _split_afresh(source, dict.fromkeys(names) if unlabelled else inside, labels)

    found = _classes(folders.pop(train), depth + 1)
    layout = Layout(dict.fromkeys(found) if unlabelled else found, {}, {})
    for folder in [each for each in folders if each.lower() in UNLABELLED]:
        layout.train.update(dict.fromkeys(folders.pop(folder)))
    classes = sorted(set(filter(None, layout.train.values())))
    if labels and not (classes and tests):
        raise InputError(f"--labels needs class folders in {root / train}, and val/ or test/.")
    if classes and tests:
        candidates = {each: _classes(folders[each], depth + 1, keep=classes) for each in tests}
        folder, found = _labelled_test(source, root, candidates, classes, labels)
        layout.test.update(found)
        del folders[folder]
    elif classes:
        layout = _split_afresh(source, layout.train, None)
    for folder, images in folders.items():
        reason = "is neither the train nor the test split" if folder else "lie in no split's folder"
        layout.unused[f"{folder or '.'}/ ({len(images):,} images)"] = reason
    return layout


def _wrappers(names: Sequence[str], depth: int, keep: Collection[str]) -> int:
    """The depth past any folders that hold all of `names`, and so tell none of them apart."""
    first, last, kept = min(names).split("/"), max(names).split("/"), set(map(str.lower, keep))
    while depth < len(first) - 1 and first[depth] == last[depth]:
        if first[depth].lower() in kept:
            break
        depth += 1
    return depth


def _folders_at(names: Sequence[str], depth: int) -> Classes:
    paths = ((name, name.split("/")[depth:-1]) for name in names)
    return {name: sys.intern(parts[0]) if parts else None for name, parts in paths}


def _classes(names: Sequence[str], depth: int, keep: Collection[str] = ()) -> Classes:
    return _folders_at(names, _wrappers(names, depth, keep))


def _find_splits(folders: dict[str, list[str]], depth: int) -> tuple[str | None, list[str]]:
    """The train folder, if the folders are splits and not classes, and those that may be test."""

    def named(words: Sequence[str]) -> list[str]:
        exact = [each for word in words for each in folders if each.lower() == word]
        loose = [e for word in words for e in folders if word in re.findall("[a-z]+", e.lower())]
        return exact or loose

    tests = named(TEST)
    for train in named(TRAIN)[:1]:
        has_classes = any(_classes(folders[train], depth).values())
        is_alone = all(each.lower() in (train.lower(), "", *UNLABELLED) for each in folders)
        has_plain_test = any(each.lower() in TEST for each in tests)
        is_paired = bool(tests) and (has_classes or len(folders.keys() - {"", *tests}) == 1)
        # A class may be called train, bullet_train or test_tube.
        if is_paired or (train.lower() in TRAIN and (has_classes or is_alone or has_plain_test)):
            return train, tests
    return None, []


def _refuse_buried_splits(source: Path, names: Sequence[str]) -> None:
    """Splitting afresh would train on the user's own test images."""
    for folder in sorted({name.rpartition("/")[0] for name in names}):
        parts = folder.split("/")
        for depth in (n for n, part in enumerate(parts) if part.lower() in TEST):
            raise InputError(
                f"{source.joinpath(*parts[: depth + 1])} looks like a test split, but {source} has "
                "no train/ of class folders beside it; give the folder that has both, unpacked, or "
                "pass --unlabelled to train on everything."
            )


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
    source: Path, root: Path, tests: dict[str, Classes], classes: list[str], labels: Path | None
) -> tuple[str, Classes]:
    for folder, found in tests.items():
        strangers = set(found.values()) - set(classes)
        if not labels and not strangers:
            return folder, found
        if not labels and len(strangers) < len(set(found.values())):
            name = next(name for name, label in found.items() if label in strangers)
            raise InputError(
                f"{source / name} is in no class folder of the training images; move it into one."
            )
    folder = list(tests)[-1]  # Where both are flat, as in ImageNet, val/ is the one with labels.
    path = labels or find_label_file([source, root, root / folder], folder)
    print(f"Labels of {folder}/ are from {path}")
    return folder, {**read_labels(path, list(tests[folder]), classes)}
