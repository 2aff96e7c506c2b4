"""Any file that libsndfile knows, as mono at 16 kHz within -1 to 1, a block at a time.

An error's text follows the file's name in a message, and ends with the fix.
"""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from cpc.data.audio import BLOCK_SECONDS, SAMPLE_RATE, Waveform
from cpc.errors import InputError

READABLE = (
    *(".flac", ".wav", ".mp3", ".ogg", ".opus", ".sph", ".aif", ".aiff", ".aifc", ".au", ".bwf"),
    *(".caf", ".nist", ".oga", ".rf64", ".w64", ".wave", ".wv1", ".wv2"),
)
# These are named, and not passed over in silence.
UNREADABLE = (".m4a", ".m4b", ".aac", ".wma", ".amr", ".ac3", ".ape", ".mka", ".shn", ".wv")
SUFFIXES = (*READABLE, *UNREADABLE)
CONVERT = "convert it with `ffmpeg -i FILE NEW.flac`"
UNKNOWN_SIZE = 0x7FFF0000  # A program that writes to a pipe declares this many bytes, or more.


class _Sound(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        return False  # soundfile would seek after each read, which garbles an MP3's next frames.


def read_file(path: Path) -> Iterator[Waveform]:
    with _opened(path) as file:
        yield from _blocks(file)


def decode(content: bytes) -> Waveform:
    return np.concatenate([np.empty(0, np.float32), *_blocks(io.BytesIO(content))])


def declared_samples(path: Path) -> int:
    """At 16 kHz, by the header. 0 if that does not say, or cannot be read."""
    with suppress(InputError, soundfile.LibsndfileError), _opened(path) as file:
        about = soundfile.info(file)
        return int(about.frames * SAMPLE_RATE // about.samplerate) if about.frames < 2**62 else 0
    return 0


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    if not path.is_file():
        raise InputError("is no plain file, or a link to nothing; restore it")
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}); mend that") from error


def _blocks(file: BinaryIO) -> Iterator[Waveform]:
    try:
        with _Sound(file) as sound:
            _require_whole(sound)
            if sound.subtype not in ("FLOAT", "DOUBLE"):
                yield from _resampled(_mono(sound), sound.samplerate)
                _require_all_read(sound, file)
                return
            peak = np.max([1, *(np.abs(block).max() for block in _mono(sound))])
        if not np.isfinite(peak):
            raise InputError("holds samples that are not finite; mend it")
        file.seek(0)
        with _Sound(file) as sound:  # Floats may pass full scale by any amount, so scale them.
            scaled = (block / np.float32(peak) for block in _mono(sound))
            yield from _resampled(scaled, sound.samplerate)
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ").rstrip(".")
        raise InputError(f"cannot be decoded ({cause}); copy it again, or {CONVERT}") from error


def _mono(sound: _Sound) -> Iterator[Waveform]:
    frames = min(BLOCK_SECONDS * sound.samplerate, 2**22 // sound.channels)
    shares = np.full(sound.channels, 1 / sound.channels, np.float32)
    mixed_energy = first_energy = 0.0
    while len(block := sound.read(frames, "float32")):
        if block.ndim > 1:
            first_energy += np.square(block[:, 0], dtype=float).sum()
            block = np.einsum("tc,c->t", block, shares)
            mixed_energy += np.square(block, dtype=float).sum()
        yield block
    if mixed_energy * sound.channels**2 < first_energy / 100:
        raise InputError("has channels that cancel out; keep one with `sox FILE NEW.flac remix 1`")


def _resampled(blocks: Iterator[Waveform], rate: int) -> Iterator[Waveform]:
    """Lossy coding and resampling overshoot a little, and that much is clipped."""
    if rate == SAMPLE_RATE:
        yield from (block.clip(-1, 1) for block in blocks)
        return
    resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
    yield from (resampler.resample_chunk(block).clip(-1, 1) for block in blocks)
    yield resampler.resample_chunk(np.empty(0, np.float32), last=True).clip(-1, 1)


def _require_whole(sound: _Sound) -> None:
    """libsndfile reads a cut WAV or AIFF file as a shorter one, and says so only in its log."""
    if sizes := re.search(
        r"(?:data|SSND|Data Size) *: (\d+) \(should be (\d+)\)", sound.extra_info
    ):
        declared, found = map(int, sizes.groups())
        if found + 256 < declared < UNKNOWN_SIZE:  # Some writers count the header in.
            raise InputError(
                f"is cut short, at {found:,} of {declared:,} bytes; copy it again, or {CONVERT}"
            )


def _require_all_read(sound: _Sound, file: BinaryIO) -> None:
    """libsndfile stops at an MP3's stated or guessed length, and after an Ogg's first stream."""
    if sound.format in ("MP3", "OGG"):
        read, size = file.tell(), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 160))
        if size - read > 4096 and b"APETAGEX" not in file.read():
            raise InputError(
                f"can be decoded only {read / size:.0%} of the way, as it was joined from parts or "
                f"does not state its length; {CONVERT}"
            )
