"""Image files as RGB."""

import io

import numpy as np
from PIL import Image, ImageOps

from cpc.errors import InputError

IMAGE_SUFFIXES = (".jpg", ".png", ".jpeg", ".webp")
MAX_PIXELS = 80_000_000


def decode(content: bytes) -> Image.Image:
    """Upright 8-bit RGB, whatever the file's mode and name."""
    try:
        # Named formats only: for some others Pillow would start an outside program.
        with Image.open(io.BytesIO(content), formats=["JPEG", "PNG", "WEBP"]) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(file)
    except Image.DecompressionBombError as error:
        raise InputError(f"has over {MAX_PIXELS:,} pixels") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError("cannot be decoded") from error
    if image.mode.startswith("I"):  # `convert` would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGBA").convert("RGB") if image.mode == "P" else image.convert("RGB")
