"""Audio as shards hold it: mono 16-bit WAV at 16 kHz."""

import wave
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray

from cpc.data.shards import Integers, Shards
from cpc.errors import InputError

SAMPLE_RATE = 16_000
AUDIO = "wav"  # This is the extension of the member that holds a recording.
HEADER_BYTES = 44
SAMPLE_BYTES = 2
FULL_SCALE = 2**15
BLOCK_SECONDS = 4  # Audio is handled this much at a time, however long a recording is.
MAX_HOURS = 36  # A WAV file holds 4 GiB.
Waveform = NDArray[np.float32]


def write(blocks: Iterable[Waveform], file: IO[bytes]) -> int:
    """Write blocks [samples] within -1 to 1 to `file` as WAV, and return the number of samples."""
    with wave.open(file, "wb") as sound:
        sound.setparams((1, SAMPLE_BYTES, SAMPLE_RATE, 0, "NONE", ""))
        for block in blocks:
            require_storable(sound.getnframes() + len(block))
            pcm = np.rint(block * FULL_SCALE).clip(max=FULL_SCALE - 1).astype(np.int16)
            sound.writeframesraw(pcm.data)
        return sound.getnframes()


def require_storable(samples: int) -> None:
    """Refuse a recording that is too long for a WAV file."""
    if samples > MAX_HOURS * 3600 * SAMPLE_RATE:
        raise InputError(f"is over {MAX_HOURS} hours long; cut it into parts")


def read_windows(shards: Shards, items: Integers, starts: Integers, samples: int) -> Waveform:
    """Read a window [items, samples] of each item from its start. Silence pads a short one."""
    windows = np.zeros((len(items), samples), dtype=np.float32)
    for window, item, start in zip(windows, items.tolist(), starts.tolist(), strict=True):
        offset = HEADER_BYTES + start * SAMPLE_BYTES
        content = shards.read(item, AUDIO, start=offset, size=samples * SAMPLE_BYTES)
        pcm = np.frombuffer(content, "<i2")
        np.multiply(pcm, np.float32(1 / FULL_SCALE), out=window[: len(pcm)])
    return windows


def read_blocks(shards: Shards, item: int) -> Iterator[Waveform]:
    """Yield the whole waveform of `item` in blocks [samples] of a few seconds."""
    length = shards.index["length"][item]
    size = BLOCK_SECONDS * SAMPLE_RATE
    for start in range(0, length, size):
        samples = min(size, length - start)
        yield read_windows(shards, np.array([item]), np.array([start]), samples)[0]
