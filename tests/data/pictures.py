"""Image files and archives for tests."""

import io
import tarfile

import numpy as np
from PIL import Image

from cpc.cli import main
from cpc.data.images import pixels
from cpc.data.shards import Shards


def encoded(image, kind="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def plain(level):
    return encoded(Image.new("RGB", (6, 5), (level, level, level)))


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def tar(contents, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def write_stripes(folder, *, classes, train, test):
    """A class is a period of upright or level stripes, so mirroring keeps it."""
    rng, grid = np.random.default_rng(0), np.mgrid[:20, :24]
    for label, number in np.ndindex(classes, train + test):
        wave = np.sin(grid[label % 2] * (0.5 + 0.8 * (label // 2)) + 7 * rng.random())
        levels = 128 + wave[..., None] * rng.uniform(40, 90, 3) + rng.normal(0, 8, (20, 24, 3))
        name = f"{'train' if number < train else 'val'}/class{label}/{number}.png"
        write(folder, {name: encoded(levels.clip(0, 255).astype(np.uint8))})


def prepare(tmp_path, contents, *options):
    source, out = write(tmp_path / "source", contents), tmp_path / "shards"
    assert main(list(map(str, ["prepare", "images", source, out, *options]))) == 0
    return Shards(out)


def labelled_levels(shards, split):
    """The class of each `plain` image of a split, by its grey level."""
    classes = [*shards.manifest.classes.get("label", []), None]
    items = shards.items(split)
    levels = (pixels.decode(pixels.read(shards, item)).getpixel((0, 0))[0] for item in items)
    return dict(
        zip(levels, (classes[label] for label in shards.index["label"][items]), strict=True)
    )
