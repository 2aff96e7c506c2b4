"""The decoding of any common audio format to mono at 16 kHz within -1 to 1, a block at a time.

An error's text follows the file's name in a message, and ends with the fix.
"""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import batched, chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import soxr

from cpc.data.audio import lengths
from cpc.data.audio.lengths import CONVERT
from cpc.data.audio.waveforms import BLOCK_SECONDS, FULL_SCALE, SAMPLE_RATE, Waveform
from cpc.errors import InputError

if TYPE_CHECKING:
    from av import AudioFrame
    from av.container import InputContainer

SUFFIXES = (
    *(".flac", ".wav", ".mp3", ".ogg", ".opus", ".sph", ".aif", ".aiff", ".aifc", ".au", ".bwf"),
    *(".caf", ".nist", ".oga", ".rf64", ".w64", ".wave", ".wv1", ".wv2", ".webm", ".weba"),
    *(".m4a", ".m4b", ".aac", ".wma", ".amr", ".ac3", ".ape", ".mka", ".shn", ".wv"),
)
OPTIONS = {
    # FFmpeg goes by content, and would otherwise follow a playlist to other files or hosts.
    "format_whitelist": (
        "wav,w64,aiff,au,caf,flac,mp3,ogg,nistsphere,mov,matroska,aac,asf,amr,ac3,ape,shn,wv"
    ),
    "max_probe_packets": "0",  # Searching a WAV's samples for other codecs would triple its time.
}
WAV_OPTIONS = {"max_size": "16384"}  # The default packet of 2,048 bytes would double the time.
MIN_RATE = 1000
MAX_RATE = 1_000_000
MAX_BLOCK_VALUES = 2**22  # A block has at most this many values, over all of its channels.


def read_file(path: Path) -> Iterator[Waveform]:
    """Yield a file's waveform in blocks [samples] of a few seconds."""
    with _opened(path) as file:
        yield from _blocks(file)


def decode(content: bytes) -> Waveform:
    """Return the whole waveform [samples] of an audio file that is held in memory."""
    return np.concatenate([np.empty(0, np.float32), *_blocks(io.BytesIO(content))])


def declared_samples(path: Path) -> int:
    """Return a file's length at 16 kHz by its header or FFmpeg's guess, or 0 if that fails."""
    with suppress(InputError), _opened(path) as file, _container(file) as container:
        return (container.duration or 0) * SAMPLE_RATE // 10**6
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


@contextmanager
def _container(file: BinaryIO) -> Iterator["InputContainer"]:
    import av  # Training on prepared shards does not need its 100 MB of libraries.

    file.seek(0)
    is_wav = file.read(4) == b"RIFF"
    options = (OPTIONS | WAV_OPTIONS) if is_wav else OPTIONS
    file.seek(0)
    # FFmpeg reads a path faster than it reads a Python file.
    source = file if isinstance(file, io.BytesIO) else Path(file.name)
    try:
        with av.open(source, "r", container_options=options) as container:
            if not container.streams.audio:
                raise InputError("has no sound track; remove it")
            yield container
    except av.FFmpegError as error:
        problem = f"cannot be decoded ({error.strerror})"
        raise InputError(f"{problem}; copy it again, or {CONVERT}") from error


def _blocks(file: BinaryIO) -> Iterator[Waveform]:
    lengths.require_whole_file(file)
    with _container(file) as container:
        codec = container.streams.audio[0].codec_context
        # Writers pack G.726's bits in either order and do not say which, so it may decode as noise.
        if not codec or codec.name == "g726":
            raise InputError("has an unknown or ambiguous codec; save it as FLAC where it was made")
        if not codec.name.startswith("pcm_f"):
            yield from _resampled(_mono(container))
            return
        peak = np.max([1, *(np.abs(block).max() for _, block in _mono(container))])
    if not np.isfinite(peak):
        raise InputError("holds samples that are not finite; mend it")
    # Floats may exceed full scale by any amount, so a second pass divides them by their peak.
    with _container(file) as container:
        yield from _resampled((rate, block / np.float32(peak)) for rate, block in _mono(container))


def _mono(container: "InputContainer") -> Iterator[tuple[int, Waveform]]:
    """Yield the rate and the mean of the channels [samples], for each block."""
    mixed_energy = 0.0
    first_energy = 0.0  # The first channel alone would give the mix this much.
    peak = 0.0
    for rate, block in _channels(container):
        count = block.shape[1]
        if count > 1:
            first_energy += np.square(block[:, 0], dtype=float).sum() / count**2
            mixed = np.einsum("tc,c->t", block, np.full(count, 1 / count, np.float32))
            mixed_energy += np.square(mixed, dtype=float).sum()
        else:
            mixed = block[:, 0]
        peak = max(peak, mixed.max(), -mixed.min())
        yield rate, mixed
    if mixed_energy < first_energy / 100:
        raise InputError("has channels that cancel out; keep one with `sox FILE NEW.flac remix 1`")
    codec = container.streams.audio[0].codec_context.codec
    if 0 < peak <= 0.5 / FULL_SCALE and not codec.lossy:  # Lossy silence is never quite zero.
        raise InputError(
            "is too quiet for 16 bits, as when 16-bit values are saved as 32-bit ones; raise it "
            "with `sox FILE NEW.flac norm -3`"
        )


def _channels(container: "InputContainer") -> Iterator[tuple[int, Waveform]]:
    """Yield each block [samples, channels] after its rate, which may change in a joined file."""

    def format_of(frame: "AudioFrame") -> tuple[int, int, bool]:
        return frame.rate, frame.layout.nb_channels, frame.format.is_planar

    for (rate, count, is_planar), frames in groupby(lengths.all_frames(container), format_of):
        if not MIN_RATE <= rate <= MAX_RATE:
            raise InputError(f"claims {rate:,} samples a second, as no sound has; mend its header")
        first = next(frames)
        block_samples = min(BLOCK_SECONDS * rate, MAX_BLOCK_VALUES // count)
        frames_per_block = max(1, block_samples // max(64, first.samples))
        for group in batched(chain([first], frames), frames_per_block):
            values = np.concatenate([frame.to_ndarray() for frame in group], axis=1)
            yield rate, _as_floats(values.T if is_planar else values.reshape(-1, count))


def _as_floats(values: np.ndarray) -> Waveform:
    """Convert to float32, and scale signed or unsigned integers to the range -1 to 1."""
    floats = values.astype(np.float32, order="C")
    if values.dtype.kind != "f":
        floats *= np.float32(2.0 ** (1 - 8 * values.itemsize))
    if values.dtype.kind == "u":
        floats -= 1
    return floats


def _resampled(blocks: Iterable[tuple[int, Waveform]]) -> Iterator[Waveform]:
    """Resample to 16 kHz, and clip the small overshoot of lossy coding and of resampling."""
    for rate, run in groupby(blocks, key=lambda pair: pair[0]):
        if rate == SAMPLE_RATE:
            yield from (block.clip(-1, 1) for _, block in run)
        else:
            resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
            yield from (resampler.resample_chunk(block).clip(-1, 1) for _, block in run)
            yield resampler.resample_chunk(np.empty(0, np.float32), last=True).clip(-1, 1)
