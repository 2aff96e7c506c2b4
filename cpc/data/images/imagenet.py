"""The forms in which the labels of ImageNet's flat validation folder are passed around."""

import io
import re
import tarfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import scipy.io

from cpc.data.files.items import Item
from cpc.data.files.text import read_lines
from cpc.errors import InputError

GROUND_TRUTH, META = "ILSVRC2012_validation_ground_truth.txt", "meta.mat"


def find_label_file(source: Path, image: Item) -> Path | None:
    """The devkit, or else the one likely text file in the folders above `image`."""
    folders = PurePosixPath(image.name).parents
    places = sorted({path for folder in folders for path in (source / folder).glob("[!.]*")})
    devkits = [path for path in places if "devkit_t12" in path.name or path.name == GROUND_TRUTH]
    word = "val" if image.split == "dev" else "test"
    likely = re.compile(rf".*({word}|^labels).*\.(txt|csv|tsv)", re.IGNORECASE)
    found = devkits[:1] or [path for path in places if likely.fullmatch(path.name)]
    return found[0] if len(found) == 1 else None


def read_ordered_labels(path: Path, classes: Sequence[str]) -> list[str] | None:
    """The labels of a file that names no images. It is None for a table, which does."""
    if path.is_dir():
        path = path / "data" / GROUND_TRUTH
    if path.name.endswith((".tar.gz", ".tgz", ".tar")):
        return _devkit_archive(path)
    labels = [unicodedata.normalize("NFC", line) for _, line in read_lines(path)]
    if set(labels) <= set(classes):
        return labels
    if not all(label.isdecimal() for label in labels):
        return None
    if not (meta := path.with_name(META)).is_file():
        raise InputError(
            f"{path} holds bare numbers, and ImageNet's do not follow the order of its "
            f"folders; put the devkit's {META} beside it, or give the whole devkit."
        )
    return _synsets(meta, labels, meta.read_bytes())


def label_in_order(path: Path, images: Sequence[Item], labels: Sequence[str]) -> None:
    """Line n is for the image numbered n, or where names hold no such numbers, the nth by name."""
    names = [image.name for image in images]
    endings = [re.search(r"_val_(\d{8})\.\w+$", name) for name in names]
    lines = [int(ending[1]) - 1 for ending in endings if ending]
    if len(lines) < len(names) or not 0 <= min(lines) <= max(lines) < len(labels):
        if len(labels) != len(names):
            raise InputError(
                f"{path} has {len(labels):,} labels for {len(names):,} images; give one for each."
            )
        if sorted(names, key=lambda name: (len(name), name)) != names:
            raise InputError(
                f"{path} names no images, and their order is unclear; start each line with a name."
            )
        lines = list(range(len(names)))
    for image, line in zip(images, lines, strict=True):
        image.learn({"label": labels[line]}, path)


def respell_as_synsets(images: Sequence[Item], classes: Sequence[str]) -> None:
    """Drop the boxes that Kaggle's labels end in, and name Caffe's numbers of sorted synsets."""
    if not images or not all(re.fullmatch(r"n\d+", name) for name in classes):
        return  # Any other numbering is anyone's guess.
    numbered = {str(number): name for number, name in enumerate(classes)}
    is_numbered = {image.label for image in images} == numbered.keys()
    if is_numbered:
        print("The labels are taken to number the class folders, sorted, from 0")
    for image in images:
        if image.label:
            image.label = numbered[image.label] if is_numbered else image.label.split()[0]


def _devkit_archive(path: Path) -> list[str]:
    try:
        with tarfile.open(path) as archive:
            contents = {
                name: file.read()
                for member in archive
                if (name := PurePosixPath(member.name).name) in (GROUND_TRUTH, META)
                and (file := archive.extractfile(member))
            }
        numbers, meta = contents[GROUND_TRUTH].decode().split(), contents[META]
    except (tarfile.TarError, EOFError, KeyError, ValueError) as error:
        raise InputError(f"{path} is no whole ILSVRC2012_devkit_t12; copy it again.") from error
    return _synsets(path, numbers, meta)


def _synsets(path: Path, numbers: Sequence[str], meta: bytes) -> list[str]:
    try:
        table = scipy.io.loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        names = {int(row["ILSVRC2012_ID"]): str(row["WNID"]) for row in table}
        return [names[int(each)] for each in numbers]
    except Exception as error:
        raise InputError(f"{path} does not name every label; copy the devkit again.") from error
