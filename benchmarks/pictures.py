"""Synthetic sets of images, packed as ImageNet's class tars are."""

import io
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

DISTINCT = 64  # Files in each class. A larger set repeats them.


def write_pictures(folder: Path, *, train: int, test: int, size: tuple[int, int]) -> Path:
    """Ten classes of smooth noise, told apart by how fine it is."""
    rng = np.random.default_rng(0)
    for label in range(10):
        for split, count in ("train", train // 10), ("val", test // 10):
            files = [_jpeg(rng, 3 + 2 * label, size) for _ in range(min(count, DISTINCT))]
            (folder / split).mkdir(parents=True, exist_ok=True)
            with tarfile.open(folder / split / f"class{label}.tar", "w") as archive:
                for number in range(count):
                    member = tarfile.TarInfo(f"{number}.JPEG")
                    member.size = len(content := files[number % DISTINCT])
                    archive.addfile(member, io.BytesIO(content))
                    archive.members.clear()
    return folder


def _jpeg(rng: np.random.Generator, cells: int, size: tuple[int, int]) -> bytes:
    coarse = Image.fromarray(rng.integers(20, 220, (cells, cells, 3), dtype=np.uint8))
    grain = rng.integers(16, size=(size[1], size[0], 1), dtype=np.uint8)
    pixels = np.minimum(np.asarray(coarse.resize(size)), 239) + grain
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()
