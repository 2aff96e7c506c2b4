"""How each modality turns a stored file into the encoder's input."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cpc.data import passages
from cpc.data.audio import decoding, phones, waveforms
from cpc.data.images import pixels
from cpc.data.shards import Integers, Shards
from cpc.errors import InputError, require_positive
from cpc.subwords import PAD


class Example(NamedTuple):
    """One input of the encoder, and how much of it is not padding."""

    inputs: NDArray[Any]
    length: int


class Crops(NamedTuple):
    """Which part of which item of a prepared folder makes each input."""

    items: Integers
    starts: Integers  # Along a sequence.
    places: NDArray[np.float64]  # [N, 2]: across and down an image, from 0 to under 1.


class Decoder:
    """Turns stored items into the encoder's inputs. Each modality has a subclass.

    Attributes:
        modality: The name of the modality, as the shards' manifest has it.
        suffixes: The endings of the members that it takes from streamed shards. With none, it
            reads only prepared folders.
        window: What one example spans, in the unit of the items' lengths.
    """

    modality: str
    suffixes: tuple[str, ...] = ()
    window: int

    def cut(self, content: bytes, rng: np.random.Generator) -> list[Example]:
        """Cut one streamed file into examples that do not overlap."""
        raise NotImplementedError

    def decode(self, shards: Shards, crops: Crops) -> Tensor:
        """Return one input for each crop, stacked, and padded to the window."""
        raise InputError(f"{type(self).__name__} only streams; give --data.path a shard pattern.")

    def view(self) -> dict[str, int]:
        """Return what a checkpoint must keep, for its encoder to see inputs at the same scale."""
        return {}


class AudioWindows(Decoder):
    """Crops of the waveform, as float32 [window].

    Args:
        window: Samples in a crop, at 16 kHz. Shorter recordings are padded and masked.
    """

    modality = "audio"
    suffixes = decoding.SUFFIXES

    def __init__(self, window: int = 20480) -> None:
        require_positive(window=window)
        self.window = window

    def cut(self, content: bytes, rng: np.random.Generator) -> list[Example]:
        """Cut a recording into whole windows, from a random offset."""
        waveform = decoding.decode(content)
        count, spare = divmod(len(waveform), self.window)
        if not count:
            padded = np.pad(waveform, (0, self.window - spare))
            return [Example(padded, spare)] if spare >= phones.LABEL_WINDOW else []
        windows = waveform[rng.integers(spare + 1) :][: count * self.window].reshape(count, -1)
        return [Example(window, self.window) for window in windows.copy()]

    def decode(self, shards: Shards, crops: Crops) -> Tensor:
        """Read the windows [B, window], and no more of their recordings."""
        return torch.from_numpy(
            waveforms.read_windows(shards, crops.items, crops.starts, self.window)
        )


class ImageCrops(Decoder):
    """One random square of each image, as uint8 [3, size, size].

    Args:
        size: The side of the square, in pixels.
        resize: The image's shorter side is first scaled to this.
    """

    modality = "images"
    suffixes = pixels.IMAGE_SUFFIXES
    window = 1

    def __init__(self, size: int = 256, resize: int = 300) -> None:
        if not 0 < size <= resize:
            raise InputError(f"size={size} must be from 1 to resize={resize}; change one.")
        self.size = size
        self.resize = resize

    def cut(self, content: bytes, rng: np.random.Generator) -> list[Example]:
        """Cut one square from a random place."""
        square = pixels.crop(content, **self.view(), place=(rng.random(), rng.random()))
        return [Example(square.transpose(2, 0, 1), 1)]

    def decode(self, shards: Shards, crops: Crops) -> Tensor:
        """Decode the squares [B, 3, size, size], with their channels last in memory."""
        squares = np.empty((len(crops.items), self.size, self.size, 3), dtype=np.uint8)
        for square, item, place in zip(squares, crops.items, crops.places.tolist(), strict=True):
            content = pixels.read(shards, item)
            try:
                square[:] = pixels.crop(content, **self.view(), place=place)
            except InputError as error:
                name = shards.name(item)
                raise InputError(f"{name} in {shards.folder} {error}; prepare it again.") from error
        return torch.from_numpy(squares).permute(0, 3, 1, 2)

    def view(self) -> dict[str, int]:
        """Return the two sizes."""
        return {"size": self.size, "resize": self.resize}


class SentenceWindows(Decoder):
    """Consecutive sentences of one book, as subwords [window, tokens].

    Args:
        window: Sentences in a window. Shorter books are padded and masked.
        tokens: Training sees only this many subwords of a longer sentence.
    """

    modality = "text"

    def __init__(self, window: int = 16, tokens: int = 64) -> None:
        require_positive(window=window, tokens=tokens)
        self.window = window
        self.tokens = tokens

    def decode(self, shards: Shards, crops: Crops) -> Tensor:
        """Read the subwords [B, window, tokens], padded with 0."""
        windows = np.full((len(crops.items), self.window, self.tokens), PAD)
        for window, item, start in zip(windows, crops.items, crops.starts, strict=True):
            passages.read_window(shards, item, start, window)
        return torch.from_numpy(windows)
