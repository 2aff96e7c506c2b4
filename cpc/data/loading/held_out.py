"""The fixed examples on which every run is validated. They depend on the data, and on no seed."""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from threading import Event

import numpy as np
import torch
from torch import Tensor

from cpc.data.decoders import Crops, Decoder, Example
from cpc.data.loading.streaming.sources import Source
from cpc.data.loading.streaming.tars import read_samples
from cpc.data.shards import Integers, Shards
from cpc.data.shards.manifest import NO_LABEL
from cpc.errors import InputError

EXAMPLES = 128  # About this many are held out, and as many are taken from the training data.
BATCH_FILES = 32
ENOUGH_SPEAKERS = 40  # Four of them are then at most a tenth.


@dataclass(frozen=True)
class Examples:
    """Decoded inputs, and where they are from.

    Attributes:
        inputs: The encoder's inputs, [N, ...].
        lengths: How much of each input is not padding, [N].
        files: The number of each one's file, which in a prepared folder is its item.
        starts: Where each one starts in its file.
    """

    inputs: Tensor
    lengths: Tensor
    files: Integers
    starts: Integers


@dataclass(frozen=True)
class HeldOut:
    """Examples of the validation files, `unseen`, and of training files, `seen`.

    `unseen` comes in batches of `batch_size`, within which no two examples share a file.
    """

    unseen: Examples
    seen: Examples
    batch_size: int


def choose_files(shards: Shards, wanted: int | None) -> Integers:
    """Choose the validation files, in a random order. `wanted` asks for that many single files.

    By default they are a twentieth of the files: up to a fifth to have 16, and at most EXAMPLES.
    Where there are enough speakers, they are all the files of a few.
    """
    train = shards.pretraining_items()
    rng = np.random.default_rng(0)
    if wanted is None:
        wanted = min(EXAMPLES, max(len(train) // 20, min(16, len(train) // 5)))
        # Runs on older shards resume with the files that they began with.
        if shards.manifest.version > 2:
            files_of_speakers = _whole_speakers(shards, train, wanted)
            if len(files_of_speakers):
                return rng.permutation(files_of_speakers)
    elif wanted == 1 or not 0 <= wanted < len(train):
        raise InputError(f"held_out={wanted} must be 0, or from 2 to {len(train) - 1}; change it.")
    return rng.permutation(train)[: wanted if wanted > 1 else 0]


def _whole_speakers(shards: Shards, train: Integers, wanted: int) -> Integers:
    """Take all files of a twentieth of the speakers, from 4 to 8, or more to reach `wanted`."""
    speakers = shards.classes_of("speaker")[train]
    known, sizes = np.unique(speakers[speakers != NO_LABEL], return_counts=True)
    if "speaker" not in shards.manifest.classes or len(known) < ENOUGH_SPEAKERS:
        return train[:0]
    order = np.random.default_rng(0).permutation(np.flatnonzero(sizes <= len(train) / 20))
    count = max(np.clip(len(known) // 20, 4, 8), np.searchsorted(sizes[order].cumsum(), wanted) + 1)
    return train[np.isin(speakers, known[order[:count]])]


def from_folder(shards: Shards, held: Integers, rest: Integers, decoder: Decoder) -> HeldOut:
    """Crop examples from the items `held` for validation, and from the `rest`."""
    rng = np.random.default_rng(0)

    def crops(items: Integers) -> Examples:
        lengths = shards.index["length"][items]
        starts = rng.integers(np.maximum(1, lengths - decoder.window + 1))
        real = torch.from_numpy(np.minimum(lengths, decoder.window))
        places = np.random.default_rng(1).random((len(items), 2))
        return Examples(decoder.decode(shards, Crops(items, starts, places)), real, items, starts)

    size, order = _batches(len(held))
    return HeldOut(crops(held[order]), crops(np.resize(rng.permutation(rest), EXAMPLES)), size)


def from_streams(
    sources: list[Source], decoder: Decoder, wanted: int | None
) -> tuple[HeldOut | None, list[int]]:
    """Take the first samples of the first shards. Also say how many each shard must withhold.

    By default they are BATCH_FILES in all, and at most a twentieth of any shard.
    """
    rng = np.random.default_rng(0)
    withheld = [0] * len(sources)
    files = BATCH_FILES if wanted is None else wanted
    unseen: list[list[Example]] = []
    seen: list[list[Example]] = []
    for number, source in enumerate(sources[:files]):
        quota = math.ceil(files / len(sources))
        room = source.size / 20 if wanted is None and source.size else np.inf
        samples = islice(read_samples(source, decoder.suffixes, Event()), 2 * quota)
        for index, sample in enumerate(samples):
            room -= sum(map(len, sample.values()))
            is_held = index < quota and room >= 0
            withheld[number] += is_held
            with suppress(InputError):  # Training names a bad file, if it meets it.
                examples = decoder.cut(next(iter(sample.values())), rng)
                if examples:
                    (unseen if is_held else seen).append(_copy_a_few(examples))
    if len(unseen) < 2 or not seen:
        return None, [0] * len(sources)

    def crops(cuts: list[list[Example]], order: Integers) -> Examples:
        chosen = [cuts[file][rng.integers(len(cuts[file]))] for file in order]
        inputs = torch.from_numpy(np.stack([example.inputs for example in chosen]))
        lengths = torch.tensor([example.length for example in chosen])
        return Examples(inputs, lengths, files=order, starts=np.zeros_like(order))

    size, order = _batches(len(unseen))
    reference = crops(seen, np.arange(EXAMPLES) % len(seen))
    return HeldOut(crops(unseen, order), reference, size), withheld


def _copy_a_few(examples: list[Example]) -> list[Example]:
    """Copy up to eight of a file's examples, so that hours of it need not stay in memory."""
    few = examples[:: math.ceil(len(examples) / 8)]
    return [Example(example.inputs.copy(), example.length) for example in few]


def _batches(files: int) -> tuple[int, Integers]:
    """Return the batch size, and the file of each example."""
    size = min(files, BATCH_FILES)
    return size, np.arange(math.ceil(EXAMPLES / size) * size) % files
