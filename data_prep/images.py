"""Images: in class folders, loose with a table, or ImageNet as distributed."""

import warnings
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from cpc.data.files.catalogue import Catalogue
from cpc.data.files.items import Item
from cpc.data.files.names import Names
from cpc.data.files.options import add_catalogue_options
from cpc.data.files.plan import plan_splits
from cpc.data.images import finding, imagenet, pixels
from cpc.data.preparing import Content, print_summary, write_shards
from cpc.data.shards import Shards
from cpc.data.shards.manifest import DEV, TRAIN
from cpc.data.shards.writer import ShardWriter, fingerprint
from cpc.errors import InputError, require_positive


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, help="the folder of images, or of tars of them; it is only read")
    add("out", type=Path, help="a new folder for the shards")
    add("--resize", type=int, metavar="PIXELS", help="scale larger images to this shorter side")
    add("--unlabelled", action="store_true", help="do not take folders for classes")
    add_catalogue_options(parser, ["label", "speaker", "group", "split", "fold"])


def run(options: Namespace) -> None:
    require_positive(resize=options.resize)
    writer = ShardWriter(options.out, list(pixels.MEMBERS.values()))
    found, other_files = finding.find_images(options.source)
    masks = finding.find_masks([item.name for item in found])
    images = [item for item in found if item.name not in masks]
    catalogue = Catalogue(images, options, finding.SUFFIXES)
    catalogue.left_out |= dict.fromkeys(masks, "is the mask of another image")
    catalogue.read_paths(None if options.unlabelled else "label")
    _read_labels(catalogue, other_files)
    catalogue.finish()
    plan = plan_splits(catalogue)
    if plan.is_drawn:  # A probe draws its own dev split, so pretraining may have these images.
        for splits in plan.splits, plan.speaker_splits:
            splits[splits == DEV] = TRAIN
    with writer, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # About metadata, and naming no file.
        write_shards(writer, "images", catalogue, plan, partial(_encode, options), {})
    strays = [name for name in other_files if "devkit" not in name]
    print_summary(
        Shards(options.out), catalogue, plan, lambda items: f"{len(items):,} images", strays
    )


def _read_labels(catalogue: Catalogue, other_files: list[str]) -> None:
    """Read the tables. Beside class folders, a flat val/ or test/ may have other label files."""
    options, folders = catalogue.options, catalogue.in_paths.get("label", [])
    pairs = list(zip(catalogue.items, folders, strict=False))
    classes = sorted({folder for item, folder in pairs if folder and item.split == "train"})
    flat: list[Item] = []
    for split in "test", "dev":  # Where both are flat, as in ImageNet, val/ is the one with labels.
        own = [(item, folder) for item, folder in pairs if item.split == split]
        if classes and own and not any(folder for _, folder in own):
            flat = [item for item, _ in own]
        elif own:
            break
    ordered = {path: imagenet.read_ordered_labels(path, classes) for path in options.labels if flat}
    catalogue.read_tables([path for path in options.labels if not ordered.get(path)], other_files)
    if flat and not options.labels and not any(item.label for item in flat):
        if path := imagenet.find_label_file(options.source, flat[0]):
            print(f"The labels of the {flat[0].split} split are from {path}")
            ordered[path] = imagenet.read_ordered_labels(path, classes)
            if not ordered[path]:
                names = Names((item.name for item in flat), finding.SUFFIXES)
                catalogue.read_table(path, needs_labels=True, names=names)
        elif flat[0].split == "dev":
            raise InputError(
                f"{options.source / flat[0].name} is in no class folder; name the label file of "
                "its split with --labels, or if it has none, give train/ alone."
            )
    for path, labels in ordered.items():
        if labels:
            imagenet.label_in_order(path, flat, labels)
    imagenet.respell_as_synsets(flat, classes)
    missing = [item.name for item in flat if not item.label]
    if 0 < len(missing) < len(flat):
        raise InputError(
            f"there is no label for {len(missing):,} images, such as {missing[0]}; add lines."
        )


def _encode(options: Namespace, item: Item) -> Content | str:
    try:
        content = finding.read_image(options.source, item)
        return Content(
            1, {**pixels.as_member(content, resize=options.resize)}, fingerprint(content)
        )
    except InputError as error:
        return str(error)
