"""The decoding and cropping of image files as RGB, and their storage in shards."""

import io
from contextlib import suppress

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cpc.data.shards import Shards
from cpc.errors import InputError

MEMBERS = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp"}  # Shards hold these formats.
IMAGE_SUFFIXES = (".jpg", ".png", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
# Only these formats are opened, since for some others Pillow would start an outside program.
FORMATS = (*MEMBERS, "BMP", "TIFF", "GIF", "PPM")
MAX_PIXELS = 80_000_000
JPEG_QUALITY = 95
Pixels = NDArray[np.uint8]


def decode(content: bytes, *, at_least: int | None = None) -> Image.Image:
    """Decode an image file as upright 8-bit RGB, whatever its mode and name.

    With `at_least`, a JPEG is decoded at a half, quarter or eighth if both sides stay that long.
    """
    file = _open(content)
    try:
        if at_least:
            file.draft(None, (at_least, at_least))
        ImageOps.exif_transpose(file, in_place=True)
    except Exception as error:  # Each of Pillow's readers has errors of its own.
        raise InputError("is damaged or cut short") from error
    return file if file.mode == "RGB" else _as_rgb(file)


def crop(content: bytes, *, size: int, resize: int, place: tuple[float, float]) -> Pixels:
    """Cut a square [size, size, 3] from an image, as if its shorter side were scaled to `resize`.

    `place` is the square's position across and down the image, each from 0 to under 1.
    """
    pixels = _pixels(content, at_least=resize)
    height, width, _ = pixels.shape
    side = max(1, round(min(height, width) * size / resize))
    across, down = place
    left = int(across * (width - side + 1))
    top = int(down * (height - side + 1))
    square = pixels[top : top + side, left : left + side]
    if side == size:
        return square
    # torch scales channels-last bytes several times as fast as Pillow does, with the same filter.
    # It is imported only here, so that `cpc prepare` starts without it.
    import torch
    import torch.nn.functional as F

    image = torch.from_numpy(square.copy())[None].permute(0, 3, 1, 2)
    scaled = F.interpolate(image, (size, size), mode="bilinear", antialias=side > size)
    return scaled[0].permute(1, 2, 0).numpy()


def as_member(content: bytes, *, resize: int | None) -> dict[str, bytes]:
    """Check an image file, and return it as a sample's one member, by extension.

    The bytes are unchanged, unless the format is rare or the shorter side exceeds `resize`.
    """
    file = _open(content)
    kind = "JPEG" if file.format == "MPO" else file.format  # Cameras append a preview to a JPEG.
    is_large = resize is not None and min(file.size) > resize
    # A small JPEG draft still reads all of the data.
    image = decode(content, at_least=2 * resize if resize and is_large else 1)
    if kind in MEMBERS and not is_large:
        return {MEMBERS[kind]: content}
    if resize and is_large:
        width = round(image.width * resize / min(image.size))
        height = round(image.height * resize / min(image.size))
        image = image.resize((width, height), Image.Resampling.BICUBIC)
    kind = "JPEG" if kind == "JPEG" else "PNG"
    stored = io.BytesIO()
    image.info = {}  # A colour profile or transparency would describe the file as it was.
    image.save(stored, kind, quality=JPEG_QUALITY, compress_level=1)
    return {MEMBERS[kind]: stored.getvalue()}


def read(shards: Shards, item: int) -> bytes:
    """Read the image file of `item`, in whichever format it is stored."""
    row = shards.index[item]
    stored = next(extension for extension in MEMBERS.values() if row[f"{extension}_size"])
    return shards.read(item, stored)


def _pixels(content: bytes, *, at_least: int) -> Pixels:
    """Decode to [height, width, 3]. An upright JPEG bypasses Pillow, which saves two copies."""
    if b"Exif\0\0" not in content and b"tiff:Orientation" not in content:
        with suppress(ValueError, KeyError):  # It is no JPEG, or one that Pillow must judge.
            height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
            if colours in ("YCbCr", "Gray") and height * width <= MAX_PIXELS:
                sides = {"min_height": at_least, "min_width": at_least, "min_factor": 2}
                pixels: Pixels = simplejpeg.decode_jpeg(content, **sides)
                return pixels
    return np.asarray(decode(content, at_least=at_least))


def _open(content: bytes) -> Image.Image:
    """Open an image file, and read only its header."""
    try:
        file = Image.open(io.BytesIO(content), formats=FORMATS)
        if file.width * file.height > MAX_PIXELS:
            raise Image.DecompressionBombError
    except Image.DecompressionBombError as error:
        raise InputError(f"has over {MAX_PIXELS:,} pixels") from error
    except Exception as error:
        raise InputError(f"cannot be decoded as any of {', '.join(FORMATS)}") from error
    return file


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip 16-bit grey to white.
        values = np.asarray(image)
        if image.mode == "F" or not 0 <= values.min() <= values.max() < 2**16:
            raise InputError("has floating-point or 32-bit pixels, whose range is unknown")
        # Cameras and scanners store 10 to 14 bits in these files, and do not say so.
        depth = next(bits for bits in (8, 10, 12, 14, 16) if values.max() < 2**bits)
        image = Image.fromarray((values >> (depth - 8)).astype(np.uint8))
    if not image.has_transparency_data:
        return image.convert("RGB")
    # What lies under full transparency is arbitrary, and often the very colour of the drawing.
    pixels = np.asarray(image.convert("RGBA"))
    return Image.fromarray(np.where(pixels[..., 3:] == 0, np.uint8(128), pixels[..., :3]))
