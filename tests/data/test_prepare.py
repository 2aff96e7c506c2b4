import io
import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import webdataset

from cpc.data.audio import decoding, phones
from cpc.data.shards import Shards
from cpc.data.shards.writer import Sample, ShardWriter
from cpc.errors import InputError
from tests.data.recordings import prepare, tone, waveforms, write


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44100, 1), (48000, 2), (16000, 3)])
def test_any_rate_and_channel_count_gives_the_same_second(tmp_path, rate, channels):
    write(tmp_path / "audio/a.wav", np.stack([tone(rate, rate)] * channels, axis=1), rate)
    got = waveforms(prepare(tmp_path))["a.wav"]
    assert len(got) == 16000
    np.testing.assert_allclose(got[100:-100], tone(16000)[100:-100], atol=5e-3)


@pytest.mark.parametrize(
    ("subtype", "tolerance"),
    [
        ("PCM_U8", 1e-2),
        ("ULAW", 2e-2),
        *((s, 4e-5) for s in ("PCM_16", "PCM_24", "PCM_32", "FLOAT")),
    ],
)
def test_every_wav_subtype_gives_the_same_audio(tmp_path, subtype, tolerance):
    write(tmp_path / "audio/a.wav", tone(1000), subtype=subtype)
    np.testing.assert_allclose(waveforms(prepare(tmp_path))["a.wav"], tone(1000), atol=tolerance)


def test_float_audio_past_full_scale_is_not_clipped(tmp_path):
    write(tmp_path / "audio/a.wav", 30000 * tone(1000), subtype="FLOAT")
    np.testing.assert_allclose(waveforms(prepare(tmp_path))["a.wav"], 2 * tone(1000), atol=1e-4)


def test_short_clips_are_used_or_named(tmp_path, capsys):
    for samples in 0, 100, 464, 20479, 20480:
        write(tmp_path / f"audio/{samples}.wav", tone(samples))
    shards = prepare(tmp_path)
    assert sorted(shards.index["length"]) == [464, 20479, 20480]
    assert sorted(shards.manifest.left_out) == ["0.wav", "100.wav"]
    assert "100.wav has 100 samples" in capsys.readouterr().out


def test_equal_and_dotted_names_stay_apart_also_for_webdataset(tmp_path):
    names = ["a/001.wav", "b/001.wav", "b/take.1.wav", "b/take.2.WAV"]
    for number, name in enumerate(names, start=1):
        write(tmp_path / "audio" / name, np.full(500, number / 8))
    (tmp_path / "audio/b/._take.1.wav").write_bytes(b"a resource fork")
    shards = prepare(tmp_path)
    assert {name: waveform[0] * 8 for name, waveform in waveforms(shards).items()} == dict(
        zip(names, [1, 2, 3, 4], strict=True)
    )
    assert shards.manifest.classes == {"speaker": ["a", "b"]}
    tars = [str(path) for path in shards.folder.glob("*.tar")]
    samples = webdataset.WebDataset(tars, shardshuffle=False)
    assert sorted(soundfile.read(io.BytesIO(s["wav"]))[0][0] * 8 for s in samples) == [1, 2, 3, 4]


def test_the_source_is_only_read_and_nothing_is_cached(tmp_path):
    write(tmp_path / "audio/a.wav", tone(500))
    before = prepare(tmp_path).manifest
    (tmp_path / "shards").rename(tmp_path / "first")
    assert prepare(tmp_path).manifest == before
    (tmp_path / "shards").rename(tmp_path / "second")
    write(tmp_path / "audio/a.wav", -tone(500))
    assert prepare(tmp_path).manifest.content_crc32 != before.content_crc32
    assert os.listdir(tmp_path / "audio") == ["a.wav"]  # noqa: PTH208


def test_a_link_back_into_the_source_adds_nothing(tmp_path):
    write(tmp_path / "audio/a/1.wav", tone(500))
    (tmp_path / "audio/a/again").symlink_to(tmp_path / "audio")
    assert list(waveforms(prepare(tmp_path))) == ["a/1.wav"]


@pytest.mark.parametrize("fault", ["cut", "text", "nan"])
def test_a_corrupt_file_stops_the_run_or_is_left_out_on_request(tmp_path, refusal, fault):
    for number, name in enumerate("acde"):
        write(tmp_path / f"audio/{name}.flac", tone(40000 + number))
    bad = tmp_path / "audio/bad.wav"
    write(bad, np.full(500, np.nan), subtype="FLOAT")
    if fault != "nan":
        bad.write_bytes(
            (tmp_path / "audio/a.flac").read_bytes()[:5000] if fault == "cut" else b"hi"
        )
    assert str(bad) in refusal("prepare", "audio", tmp_path / "audio", tmp_path / "shards")
    assert not list((tmp_path / "shards").iterdir())
    assert list(prepare(tmp_path, "--skip_bad").manifest.left_out) == ["bad.wav"]


def test_a_killed_prepare_leaves_nothing_complete_and_can_be_run_again(tmp_path):
    write(tmp_path / "audio/a.wav", tone(500))
    script = (
        "import os, sys; from cpc.cli import main; from cpc.data.shards.writer import ShardWriter;"
        "ShardWriter.finish = lambda *_, **__: os._exit(9); main(sys.argv[1:])"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "prepare",
        "audio",
        tmp_path / "audio",
        tmp_path / "shards",
    ]
    assert subprocess.run(command).returncode == 9
    assert {path.suffix for path in tmp_path.glob("shards/[!.]*")} == {".partial"}
    assert len(prepare(tmp_path).index) == 1


def test_a_used_folder_is_never_overwritten(shards, refusal):
    assert "is not empty" in refusal("prepare", "audio", shards.parent / "audio", shards)
    assert len(Shards(shards).index) == 24


def test_samples_span_shards_in_order(tmp_path):
    contents = [bytes([number]) * 9000 for number in range(11)]
    with ShardWriter(tmp_path, ["bin"]) as writer:
        samples = (Sample(str(c[0]), "train", 1, {"bin": c}, 0) for c in contents)
        writer.write(samples, shard_bytes=30000)
        writer.finish("bytes", {}, {})
    shards = Shards(tmp_path)
    assert len(shards.manifest.shards) > 2
    assert [shards.read(item, "bin") for item in range(11)] == contents


@pytest.mark.parametrize("name", ["train-000000.tar", "index.npy", "manifest.json"])
def test_a_truncated_file_is_named(tmp_path, name):
    write(tmp_path / "audio/a.wav", tone(5000))
    os.truncate(prepare(tmp_path).folder / name, 128)
    with pytest.raises(InputError, match=name):
        Shards(tmp_path / "shards")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"version": 9}')
    with pytest.raises(InputError, match="version 9"):
        Shards(tmp_path)


def test_the_papers_own_labels_and_lists_fit_real_librispeech(real_data, tmp_path):
    folder = real_data / "cpc_paper_labels"
    (tmp_path / "audio").symlink_to(folder / "test_db")
    lists = [f"--{split}_list={folder}/{split}_split.txt" for split in ("train", "test")]
    options = ["--alignments", folder / "phone_labels.txt", *lists]
    shards = prepare(tmp_path, *options, kind="librispeech")
    assert len(shards.index) == 9 and len(shards.manifest.classes["speaker"]) == 6
    labelled = np.flatnonzero(shards.has_labels("phone"))
    assert sorted(len(phones.read(shards, item)) for item in labelled) == [508, 1119]
    for name, got in waveforms(shards).items():
        assert np.array_equal(got, soundfile.read(folder / "test_db" / name, dtype="float32")[0])
        assert np.array_equal(got, decoding.decode((folder / "test_db" / name).read_bytes()))
