"""Phone labels in Kaldi's framing: one for each 25 ms window, every 10 ms."""

import io
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpc.data.audio.waveforms import SAMPLE_RATE
from cpc.data.shards import Integers, Shards
from cpc.data.shards.manifest import NO_LABEL, PHONES
from cpc.errors import InputError

LABEL_WINDOW, LABEL_HOP = 400, 160
OVERHANG_SECONDS = 0.1  # Aligners round a recording's end up.
Labels = NDArray[np.int16]


def label_count(samples: int) -> int:
    return 1 + (samples - LABEL_WINDOW) // LABEL_HOP


def label_centres(count: int) -> NDArray[np.float64]:
    """The time of each label, in samples."""
    return np.arange(count) * float(LABEL_HOP) + (LABEL_WINDOW - 1) / 2


class Framed(NamedTuple):
    labels: Labels

    def per_frame(self, samples: int) -> Labels:
        # Resampling can move the count by one; more means other audio, or another framing.
        if abs(len(self.labels) - (count := label_count(samples))) > 1:
            raise InputError(
                f"has {len(self.labels)} labels where its {samples} samples need {count}, "
                "one for each 25 ms window every 10 ms; align it again"
            )
        return self.labels[:count]


class Timed(NamedTuple):
    labels: Labels
    times: NDArray[np.float64]  # [intervals, 2], in seconds
    is_blank: NDArray[np.bool_]
    is_whole: bool = False  # As a TextGrid is, which then reaches to its recording's end.

    def per_frame(self, samples: int) -> Labels:
        """The label at each frame's centre. A frame under none, or under two, has NO_LABEL."""
        end, seconds = self.times.max(), samples / SAMPLE_RATE
        if end > seconds + OVERHANG_SECONDS or (self.is_whole and end < 0.95 * seconds - 0.1):
            raise InputError(f"lasts {seconds:.2f} s but has labels to {end:.2f} s; align it again")
        centres = label_centres(label_count(samples)) / SAMPLE_RATE
        spans, frames = centres.searchsorted(self.times), np.full(len(centres), NO_LABEL, np.int16)
        is_taken = np.zeros(len(centres), bool)
        for number in np.argsort(~self.is_blank):  # Blanks first, as they yield to another tier.
            span, label = slice(*spans[number]), self.labels[number]
            frames[span] = np.where(is_taken[span] & (frames[span] != label), NO_LABEL, label)
            is_taken[span] = not self.is_blank[number]
        return frames


def encode(labels: Labels) -> bytes:
    content = io.BytesIO()
    np.save(content, labels.astype("<i2"))
    return content.getvalue()


def read(shards: Shards, item: int) -> Integers:
    return np.array(np.load(io.BytesIO(shards.read(item, PHONES)), allow_pickle=False), np.int64)
