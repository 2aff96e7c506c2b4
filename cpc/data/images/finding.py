"""The images under a folder, be they files, or members of tars that may lie within tars."""

import re
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from cpc.data.files.folders import find_files
from cpc.data.files.items import Item
from cpc.data.images.pixels import IMAGE_SUFFIXES
from cpc.data.loading.streaming.tars import MAX_MEMBER_BYTES, StrictHeader
from cpc.errors import InputError

# These are named and counted like corrupt files, and not passed over in silence.
SUFFIXES = (*IMAGE_SUFFIXES, ".jpe", ".jfif", ".heic", ".heif", ".avif", ".jp2", ".jxl")
PACKED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_MASK_ENDING = re.compile(r"(?i)[ _-](mask|segmentation)([ _-]\d)?(?=$|\.)")
_MASK = re.compile(  # A folder called mask may well be a class.
    r"(?i)(^|/)(masks|trimaps|annotations|segmentation\w*|ground_?truth|gt|labels)/|"
    + _MASK_ENDING.pattern.removeprefix("(?i)")
)
_DISTRIBUTED = re.compile(r"ILSVRC\d+_img_(train|val|test)(_v\d+)?/")


def read_image(source: Path, item: Item) -> bytes:
    if not (path := source / item.file).exists():
        raise InputError("is a link to nothing")
    offset, size = item.member or (0, path.stat().st_size)
    if size > MAX_MEMBER_BYTES:
        raise InputError("is over 1 GiB")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def find_images(source: Path) -> tuple[list[Item], list[str]]:
    """The images, sorted by name, and all other files. An unpacked copy replaces a tar's member."""
    if not source.is_dir():
        raise InputError(
            f"{source} is not a folder; give the folder that holds the images or tars."
        )
    paths = find_files(source, ("",))
    found: dict[str, Item] = {}
    for path in (each for each in paths if each.lower().endswith(".tar")):
        with (source / path).open("rb") as file:
            found |= {each.name: each for each in _members(file, source, path, path, 0)}
    for path in (each for each in paths if each.lower().endswith(SUFFIXES)):
        name = _plain(path)
        found[name] = Item(name, path)
    if not found:
        packed = next((each for each in paths if each.lower().endswith(PACKED)), None)
        advice = f"unpack {packed} first" if packed else "give a folder of JPEG or PNG files"
        raise InputError(f"{source} holds no images; {advice}.")
    others = [path for path in paths if not path.lower().endswith((*SUFFIXES, ".tar"))]
    return [found[name] for name in sorted(found)], others


def find_masks(names: Sequence[str]) -> set[str]:
    """The images that are named as the mask of another, by their folder or their own ending."""
    stems = {name: name.rpartition("/")[2].rpartition(".")[0] for name in names}
    suspects = {name for name in names if _MASK.search(name)}
    if not suspects:
        return set()
    pictures = Counter(stems[name] for name in names if name not in suspects)
    masks = Counter(_MASK_ENDING.sub("", stems[name]) for name in suspects)
    # Where several classes all have a 1.png, the one in masks/ is a picture of a mask.
    return {
        name
        for name in suspects
        if pictures[stem := _MASK_ENDING.sub("", stems[name])]
        and (stem != stems[name] or pictures[stem] <= masks[stem])
    }


def _plain(path: str) -> str:
    """Call ILSVRC2012_img_train just train, so that it and an unpacked train/ are one folder."""
    return _DISTRIBUTED.sub(r"\1/", path)


def _members(file: IO[bytes], source: Path, path: str, name: str, offset: int) -> Iterator[Item]:
    """Those of the tar called `name`, which `file` reads from `offset` in `path`."""
    place = PurePosixPath(name)
    try:
        with tarfile.open(fileobj=file, mode="r:", tarinfo=StrictHeader) as archive:
            for member in archive:
                parts = PurePosixPath(member.name.lstrip("/")).parts
                if member.isdir() or any(part.startswith(".") for part in parts):
                    continue
                # `tar cf train.tar train` repeats the tar's own name within it.
                inner = _plain("/".join([name[:-4], *parts[parts[0] == place.stem :]]))
                start = offset + member.offset_data
                if inner.lower().endswith(SUFFIXES):
                    yield Item(inner, path, (start, member.size))
                elif inner.lower().endswith(".tar") and (tar := archive.extractfile(member)):
                    yield from _members(tar, source, path, inner, start)
    except tarfile.TarError as error:
        within = "" if name == path else f", at {place.name},"
        raise InputError(
            f"{source / path}{within} is cut short, or is no uncompressed tar; copy it again."
        ) from error
