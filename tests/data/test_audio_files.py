import io
import os
import tracemalloc

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

from cpc.data import audio, audio_files
from cpc.errors import InputError
from tests.data.recordings import prepare, tone, waveforms, write


def chirp(seconds, rate):
    time = np.arange(int(seconds * rate)) / rate
    return 0.4 * np.sin(2 * np.pi * (200 + 60 * time) * time)


def encoded(samples, rate, kind, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, format=kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("NIST", None), ("AIFF", None)],
)
def test_blocks_join_up_to_the_whole_file(kind, subtype):
    content = encoded(np.stack([chirp(8.5, 24000)] * 2, axis=1), 24000, kind, subtype=subtype)
    whole = soundfile.read(io.BytesIO(content))[0].mean(axis=1)
    got, want = audio_files.decode(content), resample_poly(whole, 2, 3)
    assert len(got) == 8.5 * 16000
    np.testing.assert_allclose(got[200:-200], want[200:-200], atol=0.02)


def test_a_cut_wav_is_refused_but_one_written_to_a_pipe_is_not():
    content = encoded(tone(8000), 16000, "WAV")
    with pytest.raises(InputError, match="cut short"):
        audio_files.decode(content[:9000])
    for kind in "AIFF", "AU":
        with pytest.raises(InputError, match="cut short"):
            audio_files.decode(encoded(tone(8000), 16000, kind)[:9000])
    assert len(audio_files.decode(content[:40] + b"\xff" * 4 + content[44:])) == 8000


@pytest.mark.parametrize("kind", ["MP3", "OGG"])
def test_a_file_that_would_be_read_in_part_is_refused(kind):
    parts = [np.random.default_rng(seed).normal(0, 0.1, 64000) for seed in (0, 1)]
    with pytest.raises(InputError, match=r"decoded only.*ffmpeg"):
        audio_files.decode(b"".join(encoded(each, 16000, kind) for each in parts))


def test_a_folder_as_it_really_is(tmp_path, capsys, refusal):
    names = ["Ana María/tomas 1.2.WAV", "话者/001.Flac", "话者/deep/er/001.sph", "loose.mp3"]
    names.append(os.fsdecode(b"caf\xe9/001.wav"))  # From an old zip file.
    for number, name in enumerate(names):
        (path := tmp_path / "audio" / name).parent.mkdir(parents=True, exist_ok=True)
        kind = path.suffix[1:].upper().replace("SPH", "NIST")
        path.write_bytes(encoded(number * tone(4000) / 4, 16000, kind))
    for name in "notes.txt", "Thumbs.db", ".hidden.wav", "__MACOSX/x.wav", "话者/memo.m4a":
        (tmp_path / "audio" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "audio" / name).write_bytes(b"not audio")
    line = refusal("prepare", "audio", tmp_path / "audio", tmp_path / "shards")
    assert "memo.m4a" in line and "ffmpeg" in line and "--skip_bad" in line
    shards = prepare(tmp_path, "--skip_bad")
    assert sorted(waveforms(shards)) == sorted(names)
    assert list(shards.manifest.left_out) == ["话者/memo.m4a"]
    assert "passed over: 2 files" in capsys.readouterr().out


def test_a_long_recording_is_never_whole_in_memory(tmp_path, monkeypatch, refusal):
    samples = np.random.default_rng(0).integers(-999, 999, 15_000_000, np.int16)
    write(tmp_path / "audio/a.wav", samples)
    write(tmp_path / "warm/audio/a.wav", samples[:500])
    prepare(tmp_path / "warm")
    tracemalloc.start()
    shards = prepare(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < samples.nbytes / 3
    assert np.array_equal(np.concatenate([*audio.read_blocks(shards, 0)]) * 2**15, samples)
    monkeypatch.setattr(audio, "MAX_HOURS", 0.1)
    assert "hours long" in refusal("prepare", "audio", tmp_path / "audio", tmp_path / "again")


def test_channels_that_cancel_out_are_refused_but_one_silent_channel_is_not():
    left = tone(8000)
    with pytest.raises(InputError, match="cancel out"):
        audio_files.decode(encoded(np.stack([left, -left], axis=1), 16000, "WAV"))
    got = audio_files.decode(encoded(np.stack([left, 0 * left], axis=1), 16000, "WAV"))
    np.testing.assert_allclose(got, left / 2, atol=1e-4)
