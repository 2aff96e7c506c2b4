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
from cpc.data.preparing import Content, write_shards
from cpc.data.shards import Shards, ShardWriter, fingerprint
from cpc.data.shards.manifest import DEV, TRAIN
from cpc.data.summary import print_summary
from cpc.errors import InputError, require_positive


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `cpc prepare images`."""
    add = parser.add_argument
    add("source", type=Path, help="the folder of images, or of tars of them; it is only read")
    add("out", type=Path, help="a new folder for the shards")
    add("--resize", type=int, metavar="PIXELS", help="scale larger images to this shorter side")
    add("--unlabelled", action="store_true", help="do not treat folders as classes")
    add_catalogue_options(parser, ["label", "speaker", "group", "split", "fold"])


def run(options: Namespace) -> None:
    """Write a folder of images as shards, and print a summary."""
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
        # Pillow's warnings are about metadata, and name no file.
        warnings.filterwarnings("ignore", module="PIL")
        write_shards(writer, "images", catalogue, plan, partial(_pack, options))
    strays = [name for name in other_files if "devkit" not in name]
    print_summary(
        Shards(options.out), catalogue, plan, lambda items: f"{len(items):,} images", strays
    )


def _read_labels(catalogue: Catalogue, other_files: list[str]) -> None:
    """Read the tables. Beside class folders, a flat val/ or test/ may have other label files."""
    options = catalogue.options
    classes, flat = _find_flat_split(catalogue)
    ordered = {}  # These files list labels in order, and name no images.
    if flat:
        for path in options.labels:
            labels = imagenet.read_ordered_labels(path, classes)
            if labels:
                ordered[path] = labels
    catalogue.read_tables([path for path in options.labels if path not in ordered], other_files)
    if not flat:
        return
    for path, labels in ordered.items():
        imagenet.label_in_order(path, flat, labels)
    if not options.labels and not any(item.label for item in flat):
        _read_nearby_labels(catalogue, flat, classes)
    imagenet.respell_as_synsets(flat, classes)
    missing = [item.name for item in flat if not item.label]
    if 0 < len(missing) < len(flat):
        raise InputError(
            f"there is no label for {len(missing):,} images, such as {missing[0]}; add lines."
        )


def _find_flat_split(catalogue: Catalogue) -> tuple[list[str], list[Item]]:
    """Return the class folders of train, and the images of a split to score that has none."""
    if "label" not in catalogue.in_paths:
        return [], []
    pairs = list(zip(catalogue.items, catalogue.in_paths["label"], strict=True))
    classes = sorted({folder for item, folder in pairs if folder and item.split == "train"})
    flat: list[Item] = []
    for split in "test", "dev":  # Where both are flat, as in ImageNet, val/ is the one with labels.
        if not classes or any(folder for item, folder in pairs if item.split == split):
            break
        flat = [item for item in catalogue.items if item.split == split] or flat
    return classes, flat


def _read_nearby_labels(catalogue: Catalogue, flat: list[Item], classes: list[str]) -> None:
    """Label the `flat` images from a file that lies beside them, since the user named none."""
    source = catalogue.options.source
    path = imagenet.find_label_file(source, flat[0])
    if path is None:
        if flat[0].split == "dev":
            raise InputError(
                f"{source / flat[0].name} is in no class folder; name the label file of "
                "its split with --labels, or if it has none, give train/ alone."
            )
        return
    print(f"The labels of the {flat[0].split} split are from {path}")
    labels = imagenet.read_ordered_labels(path, classes)
    if labels:
        imagenet.label_in_order(path, flat, labels)
    else:
        catalogue.read_labels(path, names=Names((item.name for item in flat), finding.SUFFIXES))


def _pack(options: Namespace, item: Item) -> Content | str:
    """Return the content of an image, or else the reason for leaving it out."""
    try:
        content = finding.read_image(options.source, item)
        members = pixels.as_member(content, resize=options.resize)
    except InputError as error:
        return str(error)
    return Content(length=1, members=dict(members), fingerprint=fingerprint(content))
