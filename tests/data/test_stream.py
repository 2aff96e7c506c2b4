import bz2
import gzip
import io
import json
import lzma
import pickle
from collections import Counter
from itertools import islice, takewhile
from threading import Event

import numpy as np
import pytest
import torch
from compression import zstd
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from cpc.data.decoders import AudioWindows, ImageCrops
from cpc.data.loading.streaming import download
from cpc.data.loading.streaming.download import Download
from cpc.data.loading.streaming.sources import Source, find_locations, inspect_shards
from cpc.data.loading.streaming.stream import Position, Stream, share_of_rank
from cpc.errors import InputError
from tests.data.elsewhere import flac, serving, write_tar
from tests.data.recordings import tone


def stream(path, *, decoder=None, rank=0, world_size=1, position=None, **options):
    slices = share_of_rank(
        inspect_shards(find_locations(str(path))), rank=rank, world_size=world_size, seed=0
    )
    options = {"batch_size": 1, "buffer_bytes": 12_000, "seed": (0, rank)} | options
    start = Position(*json.loads(position)) if position else Position()
    return iter(Stream(slices, decoder or AudioWindows(1000), position=start, **options))


def first_sweep(batches):
    return list(takewhile(lambda batch: json.loads(batch.position)[0] == 0, batches))


@pytest.fixture(scope="module")
def eleven_recordings(tmp_path_factory):
    """Three uneven shards. Recording n is the constant n / 32, and 2.5 windows long."""
    folder = tmp_path_factory.mktemp("eleven_recordings")
    for name, numbers in enumerate([range(1, 7), range(7, 11), [11]]):
        members = {}
        for n in numbers:
            members |= {f"a/{n}.FLAC": flac(np.full(2500, n / 32)), f"a/{n}.txt": b"words"}
        write_tar(folder / f"part-{name:02}.tar", members)
    return folder


def recording_numbers(batches):
    return [round(32 * window[0].item()) for batch in batches for window in batch.inputs]


@pytest.mark.parametrize("world_size", [1, 2, 4])
def test_a_sweep_serves_each_window_once_and_no_recording_to_two_ranks(
    eleven_recordings, world_size
):
    ranks = [
        recording_numbers(first_sweep(stream(eleven_recordings, rank=rank, world_size=world_size)))
        for rank in range(world_size)
    ]
    assert Counter(n for served in ranks for n in served) == dict.fromkeys(range(1, 12), 2)
    assert sum(len(set(served)) for served in ranks) == 11


@given(st.lists(st.integers(50, 400), min_size=1, max_size=9), st.integers(1, 16))
def test_shares_are_even_and_every_sample_has_one_owner(counts, world_size):
    sources = [Source(str(number), 1000 * count, 0) for number, count in enumerate(counts)]
    owned = [
        [
            (shard_slice.source, sample)
            for shard_slice in share_of_rank(sources, rank=rank, world_size=world_size, seed=1)
            for sample in range(shard_slice.source.size // 1000)
            if shard_slice.has(sample)
        ]
        for rank in range(world_size)
    ]
    assert sum(map(len, owned)) == len(set().union(*owned)) == sum(counts)
    assert all(abs(len(samples) - sum(counts) / world_size) <= 6 for samples in owned)


@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_stream_goes_on_exactly_from_any_position(eleven_recordings, accumulation):
    options = {"batch_size": 2, "accumulation": accumulation}
    whole = list(islice(stream(eleven_recordings, **options), 40))
    assert recording_numbers(whole[:8]) != recording_numbers(whole[len(first_sweep(whole)) :][:8])
    for done in range(accumulation, 30, accumulation):
        rest = stream(eleven_recordings, position=whole[done - 1].position, first=done, **options)
        for got, want in zip(rest, whole[done : done + 8], strict=False):
            assert torch.equal(got.inputs, want.inputs) and got[2:] == want[2:]


def test_windows_move_between_sweeps_and_never_overlap(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"ramp.flac": flac(np.arange(3700) / 2**15)})
    batches = islice(stream(path, batch_size=3), 9)
    starts_by_batch = [(2**15 * batch.inputs[:, 0]).sort().values for batch in batches]
    assert all((starts.diff() == 1000).all() for starts in starts_by_batch)
    assert len({starts[0].item() for starts in starts_by_batch}) > 5


def test_members_are_taken_as_they_come(tmp_path, capsys):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    members = {
        "./take.1.flac": flac(np.stack([tone(3000, 48000)] * 2, axis=1), 48000),
        "./take.2.flac": flac(tone(600)),
        "./take.pyd": pickle.dumps(Touch()),
        "./._take.1.flac": b"left by macOS",
        "blip.flac": flac(tone(100)),
    }
    batches = first_sweep(stream(write_tar(tmp_path / "a.tar.gz", members)))
    assert sorted(batch.lengths.item() for batch in batches) == [600, 1000]
    assert "blip.flac" in capsys.readouterr().err and not (tmp_path / "touched").exists()


def test_a_bad_member_is_named_and_can_be_skipped(tmp_path, capsys):
    path = write_tar(tmp_path / "a.tar", {"good.flac": flac(tone(1000)), "bad.flac": b"nonsense"})
    with pytest.raises(InputError, match=r"bad\.flac in .*a\.tar .*skip_bad"):
        next(stream(path))
    assert len(list(islice(stream(path, skip_bad=True), 3))) == 3
    assert capsys.readouterr().err.count("bad.flac") == 1


@pytest.mark.parametrize("cut", [0, 100, 512, 600, 1024, 1100, 2048, "garbled"])
def test_a_truncated_shard_is_never_read_as_a_shorter_one(tmp_path, cut):
    path = write_tar(tmp_path / "a.tar", {f"{n}.flac": flac(np.zeros(1000)) for n in range(3)})
    content = path.read_bytes()
    path.write_bytes(content[:1024] + b"?" + content[1025:] if cut == "garbled" else content[:cut])
    with pytest.raises(InputError, match=r"a\.tar is cut short"):
        first_sweep(stream(path))


@pytest.mark.parametrize(
    ("suffix", "compressor"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)]
)
def test_every_stream_of_a_parallel_compressor_is_read(tmp_path, suffix, compressor):
    members = {f"{n}.flac": flac(np.full(1000, n / 32)) for n in range(1, 6)}
    content = write_tar(tmp_path / "plain.tar", members).read_bytes()
    streams = [compressor.compress(content[at : at + 1024]) for at in range(0, len(content), 1024)]
    path = tmp_path / f"a.tar.{suffix}"
    path.write_bytes(b"".join(streams))
    assert sorted(recording_numbers(first_sweep(stream(path)))) == [1, 2, 3, 4, 5]
    path.write_bytes(b"".join(streams)[:-5])
    with pytest.raises(InputError, match="is cut short"):
        first_sweep(stream(path))


def test_joined_tars_are_never_read_as_just_the_first(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"a.flac": flac(tone(1000))})
    path.write_bytes(2 * path.read_bytes())
    with pytest.raises(InputError, match="joined"):
        first_sweep(stream(path))


def test_too_little_for_a_step_is_refused(eleven_recordings):
    with pytest.raises(InputError, match="never fills a step of 23"):
        next(stream(eleven_recordings, batch_size=23))


def test_patterns_folders_and_lists_name_the_same_shards(eleven_recordings, tmp_path):
    want = [str(eleven_recordings / f"part-0{n}.tar") for n in range(3)]
    listing = tmp_path / "shards.txt"
    listing.write_text(
        f"# Mine\r\n{want[0]}\r\n\r\n{eleven_recordings}/part-0{{1,2}}.tar \r\n", "utf-16"
    )
    for path in (
        eleven_recordings,
        eleven_recordings / "part-{00..02}.tar",
        eleven_recordings / "*.tar",
        listing,
    ):
        assert find_locations(str(path)) == want


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("pipe:touch {}/touched", "pipe: addresses are not opened"),
        ("s3://bucket/a.tar", "signed"),
        ("{}/train-{{0..1}}.tar", r"train-1\.tar does not exist"),
        ("{}/train-{{0,0}}.tar", "named 2 times"),
        ("{}/train-{{0..9999999999}}.tar", "over 1,000,000"),
        ("{}/train-{{0..1.tar", "unbalanced"),
        ("{}/*.tar", r"also matches .*test-0\.tar"),
        ("{}", r"several series of shards \(test-\*\.tar, train-\*\.tar\)"),
    ],
)
def test_a_doubtful_path_is_refused(tmp_path, path, message):
    for name in "train-0.tar", "test-0.tar":
        write_tar(tmp_path / name, {})
    with pytest.raises(InputError, match=message):
        find_locations(path.format(tmp_path))
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("ranges", [True, False])
def test_dropped_connections_change_no_byte(tmp_path, monkeypatch, ranges):
    monkeypatch.setattr(download, "LATER_WAITS", [0] * 99)
    content = np.random.default_rng(0).bytes(300_000)
    (tmp_path / "a").write_bytes(content)
    with serving(tmp_path, ranges=ranges) as server:
        for _ in range(10):
            with Download(f"{server.url}/a", Event()) as file:
                assert b"".join(iter(lambda: file.read(7001), b"")) == content
    assert server.requests > 15  # Ten would do, were none dropped.


def test_a_server_that_fails_is_named_without_the_secret(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "FIRST_WAITS", (0, 0, 0))
    with serving(tmp_path) as server, pytest.raises(InputError, match="gave HTTP 403") as refused:
        Download(f"{server.url}/a.tar?sig=SECRET", None)
    with pytest.raises(InputError, match=r"a\.tar failed 3 times") as gone:
        Download(f"{server.url}/a.tar?sig=SECRET".replace("//", "//me:SECRET@"), None)
    assert "SECRET" not in f"{refused.value} {gone.value}"


def test_a_shard_that_changes_under_a_run_is_refused(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"a.flac": flac(tone(1000))})
    batches = stream(path)
    write_tar(path, {f"{n}.flac": flac(tone(1000)) for n in range(20)})
    with pytest.raises(InputError, match="changed during the run"):
        next(batches)


def picture(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def test_images_come_out_upright_and_in_rgb(tmp_path):
    sideways = Image.new("L", (40, 40))
    sideways.paste(200, (0, 0, 20, 40))  # The left half, which is the top once it is turned.
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    members = {
        "0.jpg": picture(sideways, "JPEG", exif=exif),
        "1.jpg": picture(Image.new("RGB", (30, 90), (200, 200, 200)).convert("CMYK"), "JPEG"),
        "2.JPEG": picture(Image.fromarray(np.full((5, 9), 200 << 8, np.uint16)), "PNG"),
    }
    path = write_tar(tmp_path / "a.tar", members)
    crops = next(stream(path, decoder=ImageCrops(16, 18), batch_size=3)).inputs
    assert crops.shape == (3, 3, 16, 16) and (crops[:, :, :4].int() - 200).abs().max() < 9
    assert sorted(crops[:, :, -4:].amax(dim=(1, 2, 3)) < 9) == [False, False, True]
    with pytest.raises(InputError, match=r"no \.flac .* but \.JPEG, \.jpg"):
        next(stream(path))
