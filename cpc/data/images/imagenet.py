"""The labels of a flat folder, such as ImageNet's val/, in their various published forms."""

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

GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
META = "meta.mat"  # This gives the synset, or class folder, of each number in GROUND_TRUTH.


def find_label_file(source: Path, image: Item) -> Path | None:
    """Return the devkit, or else the one likely text file in the folders above `image`."""
    folders = PurePosixPath(image.name).parents
    places = sorted({path for folder in folders for path in (source / folder).glob("[!.]*")})
    devkits = [path for path in places if "devkit_t12" in path.name or path.name == GROUND_TRUTH]
    word = "val" if image.split == "dev" else "test"
    likely = re.compile(rf".*({word}|^labels).*\.(txt|csv|tsv)", re.IGNORECASE)
    found = devkits[:1] or [path for path in places if likely.fullmatch(path.name)]
    return found[0] if len(found) == 1 else None


def read_ordered_labels(path: Path, classes: Sequence[str]) -> list[str] | None:
    """Read a file or devkit that lists labels alone. Return None for a table that names images."""
    if path.is_dir():
        path = path / "data" / GROUND_TRUTH
    if path.name.endswith((".tar.gz", ".tgz", ".tar")):
        return _read_devkit_archive(path)
    labels = [unicodedata.normalize("NFC", line) for _, line in read_lines(path)]
    if set(labels) <= set(classes):
        return labels
    if not all(label.isdecimal() for label in labels):
        return None
    meta = path.with_name(META)
    if not meta.is_file():
        raise InputError(
            f"{path} holds bare numbers, and ImageNet's do not follow the order of its "
            f"folders; put the devkit's {META} beside it, or give the whole devkit."
        )
    return _synsets(meta, labels, meta.read_bytes())


def label_in_order(path: Path, images: Sequence[Item], labels: Sequence[str]) -> None:
    """Give `images` the `labels` that were read from `path`.

    Line n is for the image numbered n. Where names hold no such numbers, it is for the nth by name.
    """
    names = [image.name for image in images]
    endings = [re.search(r"_val_(\d{8})\.\w+$", name) for name in names]
    lines = [int(ending[1]) - 1 for ending in endings if ending]
    are_numbered = len(lines) == len(names) and all(0 <= line < len(labels) for line in lines)
    if not are_numbered:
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
    """Turn Kaggle's and Caffe's labels into synsets, if the `classes` are synsets.

    Kaggle's labels end in bounding boxes, and Caffe's are positions among the sorted synsets.
    """
    if not images or not all(re.fullmatch(r"n\d+", name) for name in classes):
        return  # Any other numbering is anyone's guess.
    numbered = {str(number): name for number, name in enumerate(classes)}
    is_numbered = {image.label for image in images} == numbered.keys()
    if is_numbered:
        print("The labels are taken to number the class folders, sorted, from 0")
    for image in images:
        if image.label:
            image.label = numbered[image.label] if is_numbered else image.label.split()[0]


def _read_devkit_archive(path: Path) -> list[str]:
    try:
        with tarfile.open(path) as archive:
            contents = {}
            for member in archive:
                name = PurePosixPath(member.name).name
                file = archive.extractfile(member) if name in (GROUND_TRUTH, META) else None
                if file:
                    contents[name] = file.read()
        numbers = contents[GROUND_TRUTH].decode().split()
        meta = contents[META]
    except (tarfile.TarError, EOFError, KeyError, ValueError) as error:
        raise InputError(f"{path} is no whole ILSVRC2012_devkit_t12; copy it again.") from error
    return _synsets(path, numbers, meta)


def _synsets(path: Path, numbers: Sequence[str], meta: bytes) -> list[str]:
    try:
        table = scipy.io.loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        names = {int(row["ILSVRC2012_ID"]): str(row["WNID"]) for row in table}
        return [names[int(number)] for number in numbers]
    except Exception as error:
        raise InputError(f"{path} does not name every label; copy the devkit again.") from error
