"""Image files to pixels, and pixels to batches."""

import io
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

from cpc.data.decoders import ImageCrops
from cpc.data.images import pixels
from cpc.data.loading.batches import Batches, CentreBatches
from cpc.errors import InputError
from tests.data.pictures import encoded, prepare

# Four flat colours, so that any turn, mirror or swap of channels shows.
QUARTERS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [120, 120, 120]]], np.uint8)
PICTURE = QUARTERS.repeat(32, axis=0).repeat(48, axis=1)
GREY = PICTURE[..., 0]


def with_orientation(image, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(image, "JPEG", exif=exif, quality=95)


def in_mode(mode, kind, **options):
    image = Image.fromarray(PICTURE)
    return encoded(image.quantize(4) if mode == "P" else image.convert(mode), kind, **options)


FILES = {
    "plain": (in_mode("RGB", "JPEG", quality=95), PICTURE),
    "cmyk": (in_mode("CMYK", "JPEG", quality=95), PICTURE),
    "palette": (in_mode("P", "PNG", transparency=b"\xff\xff\xff\xfe"), PICTURE),
    "rgba": (in_mode("RGBA", "PNG"), PICTURE),
    "gif": (in_mode("P", "GIF"), PICTURE),
    "bmp": (in_mode("RGB", "BMP"), PICTURE),
    "webp": (in_mode("RGB", "WEBP", lossless=True), PICTURE),
    "grey": (encoded(GREY, "JPEG"), GREY[..., None]),
    "16-bit": (encoded(GREY.astype(np.uint16) * 257), GREY[..., None]),
    "12-bit": (encoded(GREY.astype(np.uint16) * 16), GREY[..., None]),
    "10-bit tiff": (encoded(GREY.astype(np.uint16) * 4, "TIFF"), GREY[..., None]),
    "16-bit tiff": (encoded(GREY.astype(np.uint16) * 257, "TIFF"), GREY[..., None]),
    "turned": (with_orientation(np.rot90(PICTURE), 6), PICTURE),
    "mirrored": (with_orientation(PICTURE[:, ::-1], 2), PICTURE),
}


@pytest.mark.parametrize("resize", [None, 16])
@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_is_stored_and_read_as_the_picture_that_it_shows(kind, resize):
    content, want = FILES[kind]
    (stored,) = pixels.as_member(content, resize=resize).values()
    got, step = np.asarray(pixels.decode(stored)), 4 if resize else 1
    assert got.shape == (64 // step, 96 // step, 3)
    assert np.median(np.abs(got.astype(int) - want[::step, ::step]).max(axis=2)) <= 4


@pytest.mark.parametrize("size", [64, 16])
@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_is_cropped_as_the_picture_that_it_shows(kind, size):
    (content, want), step = FILES[kind], 64 // size
    got = pixels.crop(content, size=size, resize=size, place=(0, 0)).astype(int)
    assert np.median(np.abs(got - want[::step, :64:step]).max(axis=2)) <= 4


def test_a_plain_jpeg_is_cropped_to_pillows_very_pixels_and_refused_if_cut():
    content = encoded(
        np.random.default_rng(0).integers(256, size=(30, 30, 3), dtype=np.uint8), "JPEG"
    )
    whole = {"size": 30, "resize": 30, "place": (0, 0)}
    assert np.array_equal(pixels.crop(content, **whole), pixels.decode(content))
    with pytest.raises(InputError, match="cut short"):
        pixels.crop(content[:-200], **whole)


def test_a_black_drawing_on_nothing_stays_visible():
    image = np.zeros((1, 2, 4), np.uint8)
    image[0, 1, 3] = 255
    assert np.asarray(pixels.decode(encoded(image)))[0, :, 0].tolist() == [128, 0]


def test_a_file_that_needs_no_change_is_stored_as_it_is():
    content = FILES["turned"][0]
    assert pixels.as_member(content, resize=64) == {"jpg": content}


def test_real_awkward_files_load(real_data, tmp_path):
    files = {path.name: path.read_bytes() for path in (real_data / "imagenet_odd").iterdir()}
    shards = prepare(tmp_path, files, "--resize", 300)
    assert len(shards.index) == 10 and not shards.manifest.left_out
    crops = CentreBatches(shards, np.arange(10), ImageCrops(64, 64), size=10)[0].inputs
    for item, got in enumerate(crops):
        image = Image.open(io.BytesIO(files[shards.name(item)])).convert("RGB")
        (left, top), side = (np.array(image.size) - min(image.size)) / 2, min(image.size)
        want = np.asarray(image.resize((64, 64), box=(left, top, left + side, top + side)))
        assert np.abs(got.permute(1, 2, 0).numpy().astype(int) - want).mean() < 12


def test_too_many_pixels_are_refused_before_any_is_decoded(monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    for side in 9000, 100_000:
        header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
        small = encoded(PICTURE)
        huge = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
        with pytest.raises(InputError, match="over 80,000,000 pixels"):
            pixels.as_member(huge, resize=None)


def test_pixels_of_unknown_range_are_refused():
    with pytest.raises(InputError, match="range is unknown"):
        pixels.decode(encoded(GREY / np.float32(255), "TIFF"))


@given(
    sides=st.tuples(st.integers(1, 90), st.integers(1, 90)),
    place=st.tuples(*[st.floats(0, 1, exclude_max=True)] * 2),
)
def test_a_crop_is_that_of_the_scaled_image(sides, place):
    down, across = np.meshgrid(
        *(np.linspace(0, 255, 2 * n + 1)[1::2] for n in sides), indexing="ij"
    )
    content = encoded(np.stack([across, down, 0 * down], axis=2).astype(np.uint8))
    got = pixels.crop(content, size=24, resize=30, place=place)
    assert got.shape == (24, 24, 3)
    for channel, (whole, share) in enumerate(zip(sides[::-1], place, strict=True)):
        span = 0.8 * min(sides) / whole
        want = 255 * (share * (1 - span) + span * (np.arange(24) + 0.5) / 24)
        assert np.abs(got[..., channel].mean(axis=channel) - want).max() <= 2 + 1.5 * 255 / whole


def test_crops_differ_by_step_and_not_by_how_ranks_share_the_batch(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(4, 40, 50, 3), dtype=np.uint8)
    shards = prepare(tmp_path, {f"{n}.png": encoded(image) for n, image in enumerate(noise)})

    def batch(number, **options):
        return Batches(shards, np.arange(4), ImageCrops(8, 40), seed=0, **options)[number].inputs

    halves = [batch(3, batch_size=2, rank=rank, world_size=2) for rank in (0, 1)]
    assert torch.equal(torch.cat(halves), batch(3, batch_size=4))
    crops = torch.cat([batch(number, batch_size=4) for number in range(5)])
    assert len(crops.unique(dim=0)) == 20
