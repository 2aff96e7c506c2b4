"""The search for images under a folder: files, and members of tars that may be nested."""

import re
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from cpc.data.files.folders import find_files
from cpc.data.files.items import Item
from cpc.data.files.tar_headers import MAX_MEMBER_BYTES, StrictHeader
from cpc.data.images.pixels import IMAGE_SUFFIXES
from cpc.errors import InputError

# Formats that cannot be decoded are included, to be reported like corrupt files.
SUFFIXES = (*IMAGE_SUFFIXES, ".jpe", ".jfif", ".heic", ".heif", ".avif", ".jp2", ".jxl")
PACKED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_MASK_ENDING = re.compile(r"(?i)[ _-](mask|segmentation)([ _-]\d)?(?=$|\.)")
_MASK = re.compile(  # A folder called mask may well be a class.
    r"(?i)(^|/)(masks|trimaps|annotations|segmentation\w*|ground_?truth|gt|labels)/|"
    + _MASK_ENDING.pattern.removeprefix("(?i)")
)
_IMAGENET_FOLDER = re.compile(r"ILSVRC\d+_img_(train|val|test)(_v\d+)?/")


def find_images(source: Path) -> tuple[list[Item], list[str]]:
    """Return the images under `source`, sorted by name, and the paths of all other files.

    An unpacked copy replaces the member of a tar that has the same name.
    """
    if not source.is_dir():
        raise InputError(
            f"{source} is not a folder; give the folder that holds the images or tars."
        )
    paths = find_files(source, ("",))
    images: dict[str, Item] = {}
    for path in _ending_in(paths, (".tar",)):
        with (source / path).open("rb") as file:
            for image in _images_in_tar(file, source, path, name=path, offset=0):
                images[image.name] = image
    for path in _ending_in(paths, SUFFIXES):
        name = _shorten_imagenet_folders(path)
        images[name] = Item(name, file=path)
    if not images:
        packed = _ending_in(paths, PACKED)
        advice = f"unpack {packed[0]} first" if packed else "give a folder of JPEG or PNG files"
        raise InputError(f"{source} holds no images; {advice}.")
    others = [path for path in paths if not path.lower().endswith((*SUFFIXES, ".tar"))]
    return [images[name] for name in sorted(images)], others


def read_image(source: Path, item: Item) -> bytes:
    """Read the bytes of an image that `find_images` found, from its own file or from a tar."""
    path = source / item.file
    if not path.exists():
        raise InputError("is a link to nothing")
    offset, size = item.member or (0, path.stat().st_size)
    if size > MAX_MEMBER_BYTES:
        raise InputError("is over 1 GiB")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def find_masks(names: Sequence[str]) -> set[str]:
    """Return the images that are segmentation masks of others, by their folder or name's ending."""
    suspects = {name for name in names if _MASK.search(name)}
    if not suspects:
        return set()
    stems = {name: name.rpartition("/")[2].rpartition(".")[0] for name in names}
    masked_stems = {name: _MASK_ENDING.sub("", stems[name]) for name in suspects}
    picture_counts = Counter(stems[name] for name in names if name not in suspects)
    mask_counts = Counter(masked_stems.values())
    masks = set()
    for name, stem in masked_stems.items():
        has_mask_ending = stem != stems[name]
        # Where several classes all have a 1.png, the one in masks/ is a picture of a mask.
        if picture_counts[stem] and (has_mask_ending or picture_counts[stem] <= mask_counts[stem]):
            masks.add(name)
    return masks


def _ending_in(paths: Sequence[str], suffixes: tuple[str, ...]) -> list[str]:
    return [path for path in paths if path.lower().endswith(suffixes)]


def _shorten_imagenet_folders(path: str) -> str:
    """Call ILSVRC2012_img_train just train, so that it and an unpacked train/ are one folder."""
    return _IMAGENET_FOLDER.sub(r"\1/", path)


def _images_in_tar(
    file: IO[bytes], source: Path, path: str, *, name: str, offset: int
) -> Iterator[Item]:
    """Yield the images in a tar, and in any tars within it, named as if all were unpacked.

    `file` reads the tar called `name`, which starts `offset` bytes into the file at `path`.
    """
    tar_path = PurePosixPath(name)
    folder = name[: -len(".tar")]
    try:
        with tarfile.open(fileobj=file, mode="r:", tarinfo=StrictHeader) as archive:
            for member in archive:
                parts = PurePosixPath(member.name.lstrip("/")).parts
                if member.isdir() or any(part.startswith(".") for part in parts):
                    continue
                # `tar cf train.tar train` repeats the tar's own name within it.
                if parts[0] == tar_path.stem:
                    parts = parts[1:]
                inner_name = _shorten_imagenet_folders("/".join([folder, *parts]))
                start = offset + member.offset_data
                if inner_name.lower().endswith(SUFFIXES):
                    yield Item(inner_name, file=path, member=(start, member.size))
                elif inner_name.lower().endswith(".tar"):
                    tar = archive.extractfile(member)
                    if tar:
                        yield from _images_in_tar(tar, source, path, name=inner_name, offset=start)
    except tarfile.TarError as error:
        within = "" if name == path else f", at {tar_path.name},"
        raise InputError(
            f"{source / path}{within} is cut short, or is no uncompressed tar; copy it again."
        ) from error
