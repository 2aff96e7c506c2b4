"""Label files for a flat folder of images, in the forms in which ImageNet's are passed around."""

import io
import re
import tarfile
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path, PurePosixPath

import scipy.io

from cpc.data.files.text import read_lines
from cpc.errors import InputError

GROUND_TRUTH, META = "ILSVRC2012_validation_ground_truth.txt", "meta.mat"


def find_label_file(folders: Sequence[Path], split: str) -> Path:
    """The devkit, or else the one likely text file in `folders`, the last of which is `split`."""
    places = sorted({each for folder in folders for each in folder.glob("[!.]*")})
    devkits = [each for each in places if "devkit_t12" in each.name or each.name == GROUND_TRUTH]
    word = "val" if "val" in split.lower() else "test"
    likely = re.compile(rf".*({word}|^labels).*\.(txt|csv|tsv)", re.IGNORECASE)
    if len(found := devkits[:1] or [each for each in places if likely.fullmatch(each.name)]) != 1:
        raise InputError(
            f"the images in {folders[-1]} are in no class folder of the training images; "
            "name their label file with --labels, or if they have none, give train/ alone."
        )
    return found[0]


def read_labels(path: Path, names: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
    """The class of each of `names`, which are sorted. `classes` are the sorted class folders."""
    if path.is_dir():
        path = path / "data" / GROUND_TRUTH
    if path.name.endswith((".tar.gz", ".tgz", ".tar")):
        return _in_order(path, names, _devkit_archive(path), classes)
    lines = {where: _composed(line) for where, line in read_lines(path)}
    labels = list(lines.values())
    if not set(labels) <= set(map(_composed, classes)):
        if not all(each.isdecimal() for each in labels):
            return _by_name(path, lines, names, classes)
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


def _by_name(
    path: Path, lines: dict[str, str], names: Sequence[str], classes: Sequence[str]
) -> dict[str, str]:
    """Lines of a file's name, with or without its suffix, then its class, then anything."""
    files: dict[str, list[str]] = {}
    for name in names:
        file = PurePosixPath(_composed(name))
        for key in file.name, file.stem:
            files.setdefault(key, []).append(name)
    found: dict[str, str] = {}
    known = set(map(_composed, classes))
    for where, line in lines.items():
        # The longest, as a column of row numbers may also match files called 1.jpg and so on.
        readings = [each for each in _readings(line) if each[0] in files]
        if not readings:
            continue
        entry, label = max(readings, key=lambda reading: len(reading[0]))
        label = label if label in known else re.sub(r"\s+\d.*", "", label)  # Kaggle's adds boxes.
        if len(matches := files[entry]) > 1:
            raise InputError(f"{where}: {entry} could be {' or '.join(matches[:2])}; rename one.")
        if found.setdefault(matches[0], label) != label:
            raise InputError(f"{where}: {entry} has another label above; keep one of the lines.")
    if missing := [name for name in names if name not in found]:
        raise InputError(
            f"{path} has no label for {len(missing):,} images, such as {missing[0]}; give a line "
            "for each, with its name and then its class folder."
        )
    # Caffe's val.txt numbers ImageNet's sorted synsets. Any other numbering is anyone's guess.
    numbered = {str(number): name for number, name in enumerate(classes)}
    are_synsets = all(re.fullmatch(r"n\d+", each) for each in classes)
    if are_synsets and set(found.values()) == numbered.keys():
        print(f"{path}: labels are taken to number the class folders, sorted, from 0")
        found = {name: numbered[label] for name, label in found.items()}
    return _known(path, found, classes)


def _readings(line: str) -> Iterator[tuple[str, str]]:
    """Each way to take a file's name and a class from `line`. Either may hold spaces."""
    splits = [(line[: gap.start()], line[gap.end() :]) for gap in re.finditer(r"\s+", line)]
    fields = [each.strip(' "') for each in re.split(r"[\t,;]", line)]
    for entry, label in pairwise([*fields, fields[-2]]) if len(fields) > 1 else splits:
        yield entry.replace("\\", "/").rpartition("/")[2].strip('"'), label.strip('"')


def _known(path: Path, found: dict[str, str], classes: Sequence[str]) -> dict[str, str]:
    folders = {_composed(each): each for each in classes}
    if unknown := set(found.values()) - folders.keys():
        raise InputError(
            f"{path} has the label {min(unknown)!r}, which is no class folder of the training "
            f"images; give names such as {classes[0]}."
        )
    return {name: folders[label] for name, label in found.items()}


def _composed(text: str) -> str:
    """macOS may store the accents of a name apart from their letters."""
    return unicodedata.normalize("NFC", text)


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
