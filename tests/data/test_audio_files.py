import io
import os
import struct
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate, resample_poly

from cpc.data.audio import decoding
from cpc.data.audio.waveforms import read_blocks
from cpc.errors import InputError
from tests.data.recordings import prepare, tone, waveforms, write

LOSSLESS = [
    *(("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "DOUBLE", "ULAW")),
    *((kind, "PCM_24") for kind in ("FLAC", "AIFF", "AU", "CAF", "W64", "RF64", "NIST")),
]


def chirp(seconds, rate):
    time = np.arange(int(seconds * rate)) / rate
    return 0.4 * np.sin(2 * np.pi * (200 + 60 * time) * time)


def encoded(samples, rate, kind, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=kind, **options)
    return file.getvalue()


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def recorded(samples, kind, codec, *, to_pipe=False):
    """A file as FFmpeg writes it, at a variable rate where it can."""
    file = Pipe() if to_pipe else io.BytesIO()
    with av.open(file, "w", format=kind) as container:
        stream = container.add_stream(codec, rate=16000, layout="mono")
        if codec == "libmp3lame":
            stream.codec_context.qscale, stream.codec_context.global_quality = True, 200
        frame = av.AudioFrame.from_ndarray(np.float32([samples]), format="flt", layout="mono")
        frame.rate, frame.pts = 16000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("NIST", None), ("AIFF", None)],
)
def test_blocks_join_up_to_the_whole_file(kind, subtype):
    content = encoded(np.stack([chirp(8.5, 24000)] * 2, axis=1), 24000, kind, subtype=subtype)
    whole = soundfile.read(io.BytesIO(content))[0].mean(axis=1)
    got, want = decoding.decode(content), resample_poly(whole, 2, 3)
    assert len(got) == 8.5 * 16000
    np.testing.assert_allclose(got[200:-200], want[200:-200], atol=0.02)


@given(
    form=st.sampled_from(LOSSLESS),
    channels=st.integers(1, 8),
    samples=st.integers(1, 70_000),
    seed=st.integers(0, 99),
)
def test_lossless_files_decode_as_libsndfile_reads_them(form, channels, samples, seed):
    sound = np.random.default_rng(seed).uniform(0.1, 0.9, (samples, channels))
    content = encoded(sound, 16000, form[0], subtype=form[1])
    want = soundfile.read(io.BytesIO(content), always_2d=True)[0].mean(axis=1)
    np.testing.assert_allclose(decoding.decode(content), want, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "codec", "to_pipe"),
    [
        ("mp4", "aac", False),
        ("mp4", "alac", False),
        ("webm", "libopus", False),
        ("webm", "libopus", True),
        ("mp3", "libmp3lame", True),
        ("flac", "flac", True),
        ("wav", "pcm_s16le", True),
        ("au", "pcm_s16be", True),
    ],
)
def test_what_phones_browsers_and_pipes_write_is_read_whole(kind, codec, to_pipe):
    sound = np.append(np.zeros(8000), chirp(2, 16000))  # A quiet start misleads a guess of length.
    got = decoding.decode(recorded(sound, kind, codec, to_pipe=to_pipe))
    delay = correlate(got, sound).argmax() - len(sound) + 1
    assert 0 <= delay < 1200 and len(got) - delay - len(sound) in range(1200)
    assert np.corrcoef(got[delay:][: len(sound)], sound)[0, 1] > 0.98


@pytest.mark.parametrize(
    "kind", ["WAV", "FLAC", "AIFF", "AU", "CAF", "W64", "RF64", "NIST", "MP3", "OGG", "webm", "mp4"]
)
def test_a_cut_file_is_refused(kind):
    noise = np.random.default_rng(0).normal(0, 0.1, 80_000)
    codec = {"webm": "libopus", "mp4": "aac"}.get(kind)
    content = recorded(noise, kind, codec) if codec else encoded(noise, 16000, kind)
    with pytest.raises(InputError, match=r"cut short|cannot be decoded"):
        decoding.decode(content[: len(content) * 7 // 10])


@pytest.mark.parametrize("stated", [0, 2_000_000_000, 0x7FFFF000, 2**32 - 1])
def test_a_wav_with_a_placeholder_for_its_length_is_read_whole(stated):
    content = encoded(tone(8000), 16000, "WAV")
    assert len(decoding.decode(content[:40] + stated.to_bytes(4, "little") + content[44:])) == 8000


def test_only_tags_and_padding_may_follow_a_wavs_stated_end():
    content = encoded(tone(8000), 16000, "WAV")
    with pytest.raises(InputError, match="12,000 bytes after its stated end"):
        decoding.decode(content[:40] + (4000).to_bytes(4, "little") + content[44:])
    for rest in bytes(1000), b"iXML" + (1000).to_bytes(4, "little") + b"x" * 1000:
        assert len(decoding.decode(content + rest)) == 8000


@given(samples=st.integers(400, 60_000), rate=st.sampled_from([16000, 44100]))
def test_vorbis_ends_at_its_very_sample(samples, rate):
    content = encoded(chirp(samples / rate, rate), rate, "OGG")
    lossless = encoded(soundfile.read(io.BytesIO(content))[0], rate, "WAV", subtype="FLOAT")
    np.testing.assert_allclose(decoding.decode(content), decoding.decode(lossless), atol=1e-5)


def test_lyrics_or_padding_may_follow_an_mp3():
    content = encoded(tone(8000), 16000, "MP3")
    for rest in bytes(3000), b"LYRICSBEGININD0000210000021LYRICS200TAG" + bytes(125):
        assert np.array_equal(decoding.decode(content + rest)[:8000], decoding.decode(content))


def test_tags_around_a_flac_file_are_skipped():
    content = encoded(tone(8000), 16000, "FLAC")
    tagged = b"ID3\3\0\0\0\0\0\x0a" + bytes(10) + content + b"TAG" + b"\xe9" * 125
    assert np.array_equal(decoding.decode(tagged), decoding.decode(content))


@pytest.mark.parametrize("kind", ["MP3", "OGG"])
def test_a_file_that_was_joined_from_parts_is_read_whole(kind):
    parts = [np.random.default_rng(seed).normal(0, 0.1, 64000) for seed in (0, 1)]
    got = decoding.decode(b"".join(encoded(part, 16000, kind) for part in parts))
    assert len(got) == pytest.approx(128_000, abs=3000)


@pytest.mark.parametrize("rate", [1, 16, 2_000_000_000])
def test_an_absurd_rate_is_refused(rate):
    content = encoded(tone(8000), 16000, "WAV")
    with pytest.raises(InputError, match=r"samples a second|cannot be decoded"):
        decoding.decode(content[:24] + struct.pack("<II", rate, 2 * rate) + content[32:])


def test_sound_that_would_be_stored_as_silence_is_refused_but_silence_is_not():
    with pytest.raises(InputError, match="too quiet"):
        decoding.decode(encoded(np.int32(2**15 * tone(8000)), 16000, "WAV", subtype="PCM_32"))
    for kind in "WAV", "OGG", "MP3":
        assert np.abs(decoding.decode(encoded(np.zeros(8000), 16000, kind))).max() < 1e-6


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "other.wav", tone(8000))
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(InputError, match="cannot be decoded"):
        list(decoding.read_file(tmp_path / "list.wav"))


def test_a_folder_as_it_really_is(tmp_path, capsys, refusal):
    names = ["Ana María/tomas 1.2.WAV", "话者/001.Flac", "话者/deep/er/001.sph", "loose.mp3"]
    names.append(os.fsdecode(b"caf\xe9/001.wav"))  # From an old zip file.
    for number, name in enumerate(names):
        path = tmp_path / "audio" / name
        path.parent.mkdir(parents=True, exist_ok=True)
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
    assert "skipped: 1 file " in capsys.readouterr().out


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
    assert np.array_equal(np.concatenate([*read_blocks(shards, 0)]) * 2**15, samples)
    monkeypatch.setattr("cpc.data.audio.waveforms.MAX_HOURS", 0.1)
    assert "hours long" in refusal("prepare", "audio", tmp_path / "audio", tmp_path / "again")


def test_channels_that_cancel_out_are_refused_but_one_silent_channel_is_not():
    left = tone(8000)
    with pytest.raises(InputError, match="cancel out"):
        decoding.decode(encoded(np.stack([left, -left], axis=1), 16000, "WAV"))
    got = decoding.decode(encoded(np.stack([left, 0 * left], axis=1), 16000, "WAV"))
    np.testing.assert_allclose(got, left / 2, atol=1e-4)
