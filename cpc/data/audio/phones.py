"""Phone labels in Kaldi's framing: one for each 25 ms window, every 10 ms."""

import io
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpc.data.audio.waveforms import SAMPLE_RATE
from cpc.data.shards import Integers, Shards
from cpc.data.shards.manifest import NO_LABEL, PHONES
from cpc.errors import InputError

LABEL_WINDOW = 400  # This is 25 ms, in samples.
LABEL_HOP = 160  # This is 10 ms, in samples.
OVERHANG_SECONDS = 0.1  # Aligners round a recording's end up.
Labels = NDArray[np.int16]


def label_count(samples: int) -> int:
    """Return the number of frames, and so of labels, in a recording of `samples`."""
    return 1 + (samples - LABEL_WINDOW) // LABEL_HOP


def label_centres(count: int) -> NDArray[np.float64]:
    """Return the time [count] of the centre of each frame, in samples."""
    return np.arange(count) * float(LABEL_HOP) + (LABEL_WINDOW - 1) / 2


class Framed(NamedTuple):
    """An alignment that was given as a label [frames] for each frame."""

    labels: Labels

    def per_frame(self, samples: int) -> Labels:
        """Return the labels [frames], after checking that they fit a recording of `samples`."""
        count = label_count(samples)
        # Resampling can move the count by one; more means other audio, or another framing.
        if abs(len(self.labels) - count) > 1:
            raise InputError(
                f"has {len(self.labels)} labels where its {samples} samples need {count}, "
                "one for each 25 ms window every 10 ms; align it again"
            )
        return self.labels[:count]


class Timed(NamedTuple):
    """An alignment that was given as labelled intervals, which may overlap or leave gaps.

    Attributes:
        labels: The class [intervals] of each interval.
        times: The start and end [intervals, 2] of each, in seconds.
        is_blank: Whether each [intervals] had no text.
        is_whole: Whether the intervals should reach the recording's end, as a TextGrid's do.
    """

    labels: Labels
    times: NDArray[np.float64]
    is_blank: NDArray[np.bool_]
    is_whole: bool = False

    def per_frame(self, samples: int) -> Labels:
        """Return the label [frames] at each frame's centre, or NO_LABEL if it has none or two."""
        end = self.times.max()
        seconds = samples / SAMPLE_RATE
        ends_late = end > seconds + OVERHANG_SECONDS
        ends_early = self.is_whole and end < 0.95 * seconds - 0.1
        if ends_late or ends_early:
            raise InputError(f"lasts {seconds:.2f} s but has labels to {end:.2f} s; align it again")
        centres = label_centres(label_count(samples)) / SAMPLE_RATE
        spans = centres.searchsorted(self.times)
        frames = np.full(len(centres), NO_LABEL, np.int16)
        is_taken = np.zeros(len(centres), bool)
        # Blank intervals go first, so that a label from another tier can overwrite them.
        for interval in np.argsort(~self.is_blank):
            span = slice(*spans[interval])
            label = self.labels[interval]
            conflicts = is_taken[span] & (frames[span] != label)
            frames[span] = np.where(conflicts, NO_LABEL, label)
            is_taken[span] = not self.is_blank[interval]
        return frames


Alignment = Framed | Timed


def encode(labels: Labels) -> bytes:
    """Return labels [frames] as the .npy member that a shard holds."""
    content = io.BytesIO()
    np.save(content, labels.astype("<i2"))
    return content.getvalue()


def read(shards: Shards, item: int) -> Integers:
    """Read the phone labels [frames] of `item`, with NO_LABEL for a frame that has none."""
    labels = np.load(io.BytesIO(shards.read(item, PHONES)), allow_pickle=False)
    return np.array(labels, np.int64)
