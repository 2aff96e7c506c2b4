"""A small speech-like corpus with known phones and speakers, from a source and filter model."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from cpc.data.audio import waveforms
from cpc.data.audio.phones import LABEL_HOP, LABEL_WINDOW, label_centres, label_count
from cpc.data.audio.waveforms import SAMPLE_RATE

PHONES = 20
WORDS = 30
SILENCE = 0  # This phone ends each word.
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
    """Return a waveform [samples] of random words, and its phone labels in Kaldi's framing."""
    frames = samples // LABEL_HOP + 1  # Frame i is centred on sample i * LABEL_HOP.
    words = rng.integers(WORDS, size=frames // 8)
    spoken = np.concatenate([[*language.words[word], SILENCE] for word in words])
    durations = rng.integers(6, 14, len(spoken))
    frame_phones = spoken.repeat(durations)[:frames]

    source = _source(voice.pitch, language.voicing[frame_phones], samples, rng)
    formants = language.formants[frame_phones] * voice.formant_scale
    formants = formants * rng.normal(1, 0.06, (frames, 3))
    speech = _filter(source, formants, is_audible=frame_phones != SILENCE)

    # Noise and a changing level make one frame ambiguous, so that context has something to add.
    noisy = speech + rng.uniform(0.03, 0.06) * rng.standard_normal(samples)
    nearest_frames = np.rint(label_centres(label_count(samples)) / LABEL_HOP).astype(int)
    return rng.uniform(0.1, 0.2) * noisy, frame_phones[nearest_frames]


def _source(pitch: float, voicing: Floats, samples: int, rng: np.random.Generator) -> Floats:
    """Mix pulses at a wavering `pitch` with noise [samples], by each frame's `voicing`."""
    time = np.arange(samples) / SAMPLE_RATE
    vibrato = np.sin(2 * np.pi * (rng.uniform(0.5, 2) * time + rng.random()))
    hertz = pitch * (1 + 0.04 * vibrato)
    pulses = np.diff(np.floor(hertz.cumsum() / SAMPLE_RATE), prepend=0)
    share = np.interp(np.arange(samples), np.arange(len(voicing)) * LABEL_HOP, voicing)
    source: Floats = share * pulses / pulses.std() + (1 - share) * rng.standard_normal(samples)
    return source


def _filter(source: Floats, formants: Floats, is_audible: NDArray[np.bool_]) -> Floats:
    """Give each audible frame of `source` resonances at its `formants` [frames, 3], in hertz."""
    hertz = np.fft.rfftfreq(LABEL_WINDOW, 1 / SAMPLE_RATE)[:, None, None]
    resonances = 1 / (1 + ((hertz - formants) / 90) ** 2)
    envelope = torch.from_numpy(resonances.sum(axis=2) * is_audible)
    hann = torch.hann_window(LABEL_WINDOW, dtype=torch.float64)
    spectrum = torch.stft(
        torch.from_numpy(source), LABEL_WINDOW, LABEL_HOP, window=hann, return_complex=True
    )
    speech = torch.istft(
        spectrum * envelope, LABEL_WINDOW, LABEL_HOP, window=hann, length=len(source)
    )
    return speech.numpy()
