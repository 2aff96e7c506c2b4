"""How each modality turns a drawn item into the encoder's input."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from cpc.data import audio
from cpc.data.shards import Integers, Shards
from cpc.errors import require_positive


class Decoder(ABC):
    modality: str
    window: int  # What one example spans, in the unit of the index's lengths.

    @abstractmethod
    def decode(self, shards: Shards, items: Integers, starts: Integers) -> Tensor:
        """One input for each item, stacked, and padded to the window."""


class AudioWindows(Decoder):
    """Crops of the waveform.

    Args:
        window: Samples in a crop, at 16 kHz. Shorter recordings are padded and masked.
    """

    modality = "audio"

    def __init__(self, window: int = 20480) -> None:
        require_positive(window=window)
        self.window = window

    def decode(self, shards: Shards, items: Integers, starts: Integers) -> Tensor:
        return torch.from_numpy(audio.read_windows(shards, items, starts, self.window))
