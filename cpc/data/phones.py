"""Phone labels in Kaldi's framing: one for each 25 ms window, every 10 ms."""

import io

import numpy as np
from numpy.typing import NDArray

from cpc.data.shards import Integers, Shards

PHONES = "phones.npy"
LABEL_WINDOW, LABEL_HOP = 400, 160


def label_count(samples: int) -> int:
    return 1 + (samples - LABEL_WINDOW) // LABEL_HOP


def label_centres(count: int) -> NDArray[np.float64]:
    """The time of each label, in samples."""
    return np.arange(count) * float(LABEL_HOP) + (LABEL_WINDOW - 1) / 2


def encode(labels: NDArray[np.int16]) -> bytes:
    content = io.BytesIO()
    np.save(content, labels.astype("<i2"))
    return content.getvalue()


def read(shards: Shards, item: int) -> Integers:
    return np.array(np.load(io.BytesIO(shards.read(item, PHONES)), allow_pickle=False), np.int64)
