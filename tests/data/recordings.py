"""Small corpora for the data tests."""

import numpy as np
import soundfile

from cpc.cli import main
from cpc.data.audio.waveforms import read_windows
from cpc.data.shards import Shards


def write(path, samples, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)


def tone(samples, rate=16000):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(samples) / rate)


def prepare(root, *options, kind="audio"):
    assert main(["prepare", kind, *map(str, [root / "audio", root / "shards", *options])]) == 0
    return Shards(root / "shards")


def waveforms(shards):
    """Each recording by name."""
    return {
        shards.name(item): read_windows(shards, np.array([item]), np.array([0]), length)[0]
        for item, length in enumerate(shards.index["length"])
    }


def textgrid(**tiers):
    """Praat's short text form of interval tiers, each a list of (start, end, label)."""
    end = max(intervals[-1][1] for intervals in tiers.values())
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, end, "<exists>"]
    lines.append(len(tiers))
    for name, intervals in tiers.items():
        lines += ['"IntervalTier"', f'"{name}"', 0, end, len(intervals)]
        lines += [
            field for start, stop, label in intervals for field in (start, stop, f'"{label}"')
        ]
    return "\n".join(map(str, lines))
