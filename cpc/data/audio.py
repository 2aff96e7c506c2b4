"""Audio as shards hold it: mono 16-bit WAV at 16 kHz."""

import io
import wave
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from cpc.data.shards import Integers, Shards
from cpc.errors import InputError

SAMPLE_RATE = 16_000
AUDIO = "wav"
HEADER_BYTES, SAMPLE_BYTES, FULL_SCALE = 44, 2, 2**15
Waveform = NDArray[np.float32]


def read_file(path: Path) -> Waveform:
    try:
        with path.open("rb") as file:
            return decode(file)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from error


def decode(file: BinaryIO) -> Waveform:
    """Decode any file that libsndfile knows to mono at 16 kHz, within -1 to 1."""
    try:
        channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot be decoded ({error.error_string.rstrip('.')})") from error
    audio: Waveform = channels.mean(axis=1) if channels.shape[1] > 1 else channels[:, 0]
    if rate != SAMPLE_RATE and len(audio):
        import torch
        import torchaudio

        audio = torchaudio.functional.resample(torch.from_numpy(audio), rate, SAMPLE_RATE).numpy()
    peak = np.abs(audio).max(initial=0)
    if not np.isfinite(peak):
        raise InputError("holds samples that are not finite")
    return audio / peak if peak > 1 else audio  # Float files may pass full scale; never clip.


def encode(audio: Waveform) -> bytes:
    pcm = np.rint(audio * FULL_SCALE).clip(max=FULL_SCALE - 1).astype(np.int16)
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, SAMPLE_BYTES, SAMPLE_RATE, len(pcm), "NONE", ""))
        file.writeframes(pcm.tobytes())
    return content.getvalue()


def read_windows(shards: Shards, items: Integers, starts: Integers, samples: int) -> Waveform:
    """Read [items, samples] from `starts`. Silence follows the end of a recording."""
    windows = np.zeros((len(items), samples), dtype=np.float32)
    for window, item, start in zip(windows, items.tolist(), starts.tolist(), strict=True):
        offset = HEADER_BYTES + start * SAMPLE_BYTES
        pcm = np.frombuffer(
            shards.read(item, AUDIO, start=offset, size=samples * SAMPLE_BYTES), "<i2"
        )
        np.multiply(pcm, np.float32(1 / FULL_SCALE), out=window[: len(pcm)])
    return windows
