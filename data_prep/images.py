"""Images: train/ and val/ or test/ with class folders, ImageNet as distributed, or loose files."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cpc.data.files.folders import describe_strays, print_left_out, some_of, work_ahead
from cpc.data.image_splits import Layout, lay_out
from cpc.data.images import pixels
from cpc.data.images.finding import ImageFile, find_images
from cpc.data.shards import Shards
from cpc.data.shards.manifest import NO_LABEL
from cpc.data.shards.writer import Member, Sample, ShardWriter, fingerprint
from cpc.errors import InputError, require_positive


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, help="the folder of images, or of tars of them; it is only read")
    add("out", type=Path, help="a new folder for the shards")
    add("--resize", type=int, metavar="PIXELS", help="scale larger images to this shorter side")
    labels = parser.add_mutually_exclusive_group().add_argument
    labels("--labels", type=Path, help="the label file of a flat val/ or test/, or a devkit")
    labels("--unlabelled", action="store_true", help="do not take folders for classes")


def run(options: Namespace) -> None:
    require_positive(resize=options.resize)
    writer = ShardWriter(options.out, list(pixels.MEMBERS.values()))
    found, others = find_images(options.source)
    files = {each.name: each for each in found}
    layout = lay_out(
        options.source, list(files), labels=options.labels, unlabelled=options.unlabelled
    )
    classes = sorted(set(filter(None, layout.train.values())))
    bad: dict[str, str] = {}
    with writer, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # About metadata, and naming no file.
        writer.write(_samples(options, files, layout, classes, bad))
        if layout.train.keys() <= bad.keys():
            name = min(layout.train)
            raise InputError(f"no image is left to train on: {options.source / name} {bad[name]}.")
        left_out = layout.unused | dict(sorted(bad.items()))
        writer.finish("images", {"label": classes} if classes else {}, left_out)
    _print_summary(shards := Shards(options.out), len(bad))
    if others:
        print(f"  passed over: {describe_strays(others)}, such as {others[0]}")
    # They stay in the test split, since published sets have some, and must stay whole.
    if copies := list(map(shards.name, shards.copies_in_test())):
        print(f"  {len(copies):,} test images are copies of training images, such as {min(copies)}")


def _samples(
    options: Namespace,
    files: dict[str, ImageFile],
    layout: Layout,
    classes: list[str],
    bad: dict[str, str],
) -> Iterator[Sample]:
    """Each split in a seeded random order. What cannot be used is noted in `bad`."""

    def member(name: str) -> tuple[dict[str, Member], int]:
        content = files[name].read(options.source)
        return {**pixels.as_member(content, resize=options.resize)}, fingerprint(content)

    numbers = {None: NO_LABEL} | {name: number for number, name in enumerate(classes)}
    for split, labels in ("train", layout.train), ("test", layout.test):
        names = sorted(labels)
        np.random.default_rng(0).shuffle(names)
        for name, job in work_ahead(member, names):
            try:
                yield Sample(name, split, 1, *job.result(), label=numbers[labels[name]])
            except InputError as error:
                bad[name] = str(error)


def _print_summary(shards: Shards, bad: int) -> None:
    print(f"Wrote {shards.folder}")
    for split in "train", "test":
        groups = shards.index["label"][shards.items(split)]
        labelled = groups[groups != NO_LABEL]
        print(
            f"  {split}: {len(groups):,} images, {len(labelled):,} of them labelled, "
            f"{len(np.unique(labelled)):,} classes"
        )
    classes = shards.manifest.classes.get("label", ["none, as they come from folders"])
    print(f"  classes: {some_of(classes)}")
    print(f"  left out: {bad:,} unusable files")
    print_left_out(shards.manifest.left_out)
