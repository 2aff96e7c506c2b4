"""Label files for a flat folder of images, in the forms in which ImageNet's are passed around."""

import io
import re
import tarfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import scipy.io

from cpc.data.lists import read_lines
from cpc.errors import InputError

GROUND_TRUTH, META = "ILSVRC2012_validation_ground_truth.txt", "meta.mat"
_FIELD = r"[^\s,;\"]+"


def find_label_file(source: Path, folder: str) -> Path:
    """The devkit, or else the one likely text file in `source` or its `folder` of test images."""
    places = [*source.iterdir(), *((source / folder).glob("*"))]
    places = sorted(each for each in places if not each.name.startswith("."))
    devkits = [each for each in places if "devkit_t12" in each.name or each.name == GROUND_TRUTH]
    likely = re.compile(rf".*({re.escape(folder[:3])}|^labels).*\.(txt|csv|tsv)", re.IGNORECASE)
    if len(found := devkits[:1] or [each for each in places if likely.fullmatch(each.name)]) != 1:
        raise InputError(
            f"the images in {source / folder} are in no class folder of the training images; "
            "name their label file with --labels, or pass --unlabelled."
        )
    return found[0]


def read_labels(path: Path, names: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
    """The class of each of `names`, which are sorted. `classes` are the sorted class folders."""
    if path.is_dir():
        path = path / "data" / GROUND_TRUTH
    if path.name.endswith((".tar.gz", ".tgz", ".tar")):
        return _in_order(path, names, _devkit_archive(path), classes)
    rows = [(where, re.findall(_FIELD, line)) for where, line in read_lines(path)]
    if any(len(fields) > 1 for _, fields in rows):
        return _by_name(path, names, classes)
    labels = [fields[0] for _, fields in rows]
    if not set(labels) <= set(classes) and all(each.isdecimal() for each in labels):
        if not (meta := path.with_name(META)).is_file():
            raise InputError(
                f"{path} holds bare numbers, and ImageNet's do not follow the order of its "
                f"folders; put the devkit's {META} beside it, or give the whole devkit."
            )
        labels = _synsets(meta, labels, meta.read_bytes())
    return _in_order(path, names, labels, classes)


def _in_order(
    path: Path, names: Sequence[str], labels: Sequence[str], classes: Sequence[str]
) -> dict[str, str]:
    """Line n is for the image numbered n, or where names hold no such numbers, the nth by name."""
    endings = [re.search(r"_val_(\d{8})\.\w+$", name) for name in names]
    lines = [int(each[1]) - 1 for each in endings if each]
    if len(lines) < len(names) or not 0 <= min(lines) <= max(lines) < len(labels):
        if len(labels) != len(names):
            raise InputError(
                f"{path} has {len(labels):,} labels for {len(names):,} images; give one for each."
            )
        if sorted(names, key=lambda name: (len(name), name)) != list(names):
            raise InputError(
                f"{path} names no images, and their order is unclear; start each line with a name."
            )
        lines = list(range(len(names)))
    found = {name: labels[line] for name, line in zip(names, lines, strict=True)}
    return _known(path, found, classes)


def _by_name(path: Path, names: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
    """Lines of a file's name, with or without its suffix, then its class, then anything."""
    files: dict[str, list[str]] = {}
    for name in names:
        for key in PurePosixPath(name).name, PurePosixPath(name).stem:
            files.setdefault(key, []).append(name)
    found: dict[str, str] = {}
    known = set(classes)
    for where, line in read_lines(path):
        fields = re.split(r"[\t,;]" if re.search(r"[\t,;]", line) else r"\s+", line)
        entry, label, *_ = [each.strip(' "') for each in fields] + [""]
        label = label if label in known else label.partition(" ")[0]  # Kaggle's adds boxes.
        if len(matches := files.get(entry.replace("\\", "/").rpartition("/")[2], [])) > 1:
            raise InputError(f"{where}: {entry} could be {' or '.join(matches[:2])}; rename one.")
        if matches and found.setdefault(matches[0], label) != label:
            raise InputError(f"{where}: {entry} has another label above; keep one of the lines.")
    if missing := [name for name in names if name not in found]:
        raise InputError(
            f"{path} has no label for {len(missing):,} images, such as {missing[0]}; add them."
        )
    # Caffe's val.txt numbers the sorted folders. Any other range may mean another order.
    numbered = {str(number): name for number, name in enumerate(classes)}
    if not set(found.values()) <= known and set(found.values()) == numbered.keys():
        print(f"{path}: labels are taken to number the class folders, sorted, from 0")
        found = {name: numbered[label] for name, label in found.items()}
    return _known(path, found, classes)


def _known(path: Path, found: dict[str, str], classes: Sequence[str]) -> dict[str, str]:
    if unknown := set(found.values()) - set(classes):
        raise InputError(
            f"{path} has the label {min(unknown)!r}, which is no class folder of the training "
            f"images; give names such as {classes[0]}."
        )
    return found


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
