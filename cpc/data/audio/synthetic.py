"""A small speech-like corpus with known phones and speakers, from a source and filter model."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from cpc.data.audio import phones, waveforms
from cpc.data.audio.waveforms import SAMPLE_RATE

PHONES, WORDS, SILENCE = 20, 30, 0
Floats = NDArray[np.float64]


class _Language(NamedTuple):
    formants: Floats  # [phones, 3] in hertz
    voicing: Floats  # [phones]: 1 for a buzz, 0 for a hiss
    words: list[NDArray[np.int64]]


class _Voice(NamedTuple):
    pitch: float
    formant_scale: float  # A shorter throat raises every formant.


def write_corpus(
    folder: Path, *, speakers: int = 8, utterances: int = 20, seconds: float = 5, seed: int = 0
) -> Path:
    """Write SPEAKER/NAME.wav under `folder`, and return the path of their phone alignments."""
    rng = np.random.default_rng(seed)
    language = _Language(
        formants=rng.uniform([300, 1000, 2400], [900, 2200, 3600], (PHONES, 3)),
        voicing=(np.arange(PHONES) % 4 > 0).astype(float),
        words=[rng.integers(1, PHONES, rng.integers(3, 7)) for _ in range(WORDS)],
    )
    lines = []
    for speaker, pitch in enumerate(np.geomspace(90, 280, speakers)):
        voice = _Voice(pitch, rng.uniform(0.85, 1.15))
        (folder / f"speaker{speaker}").mkdir(parents=True, exist_ok=True)
        for number in range(utterances):
            waveform, labels = _utter(language, voice, int(seconds * SAMPLE_RATE), rng)
            name = f"speaker{speaker}/{number:03d}"
            with (folder / f"{name}.wav").open("wb") as file:
                waveforms.write([waveform.clip(-1, 1).astype(np.float32)], file)
            lines.append(" ".join([name, *map(str, labels)]) + "\n")
    alignments = folder / "phones.txt"
    alignments.write_text("".join(lines))
    return alignments


def _utter(
    language: _Language, voice: _Voice, samples: int, rng: np.random.Generator
) -> tuple[Floats, NDArray[np.int64]]:
    hop, window = phones.LABEL_HOP, phones.LABEL_WINDOW
    frames = samples // hop + 1  # Frame i is centred on sample i * hop.
    spoken = np.concatenate(
        [[*language.words[word], SILENCE] for word in rng.integers(WORDS, size=frames // 8)]
    )
    phone = spoken.repeat(rng.integers(6, 14, len(spoken)))[:frames]

    time = np.arange(samples) / SAMPLE_RATE
    pitch = voice.pitch * (
        1 + 0.04 * np.sin(2 * np.pi * (rng.uniform(0.5, 2) * time + rng.random()))
    )
    buzz = np.diff(np.floor(pitch.cumsum() / SAMPLE_RATE), prepend=0)
    voicing = np.interp(np.arange(samples), np.arange(frames) * hop, language.voicing[phone])
    source = voicing * buzz / buzz.std() + (1 - voicing) * rng.standard_normal(samples)

    hertz = np.fft.rfftfreq(window, 1 / SAMPLE_RATE)[:, None, None]
    formants = language.formants[phone] * voice.formant_scale * rng.normal(1, 0.06, (frames, 3))
    envelope = (1 / (1 + ((hertz - formants) / 90) ** 2)).sum(axis=2) * (phone != SILENCE)
    hann = torch.hann_window(window, dtype=torch.float64)
    spectrum = torch.stft(torch.from_numpy(source), window, hop, window=hann, return_complex=True)
    speech = torch.istft(
        spectrum * torch.from_numpy(envelope), window, hop, window=hann, length=samples
    )

    # Noise and a changing level make one frame ambiguous, so that context has something to add.
    noisy = speech.numpy() + rng.uniform(0.03, 0.06) * rng.standard_normal(samples)
    nearest = np.rint(phones.label_centres(phones.label_count(samples)) / hop).astype(int)
    return rng.uniform(0.1, 0.2) * noisy, phone[nearest]
