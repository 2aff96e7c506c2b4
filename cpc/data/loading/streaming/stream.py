"""Training batches from shards that can only be read in order, resumable to the bit.

A rank reads its share of the shards again and again, and each pass over them is a sweep. It reads
several shards at once, each on a thread, in lanes. It fills a shuffle buffer from the lanes, and
serves all of it before the next. So a position in the stream is just where the lanes stood before
the buffer was filled, and how much of the buffer has been served.
"""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from threading import Event
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import IterableDataset

from cpc.data.decoders import Decoder, Example
from cpc.data.loading.batches import Batch
from cpc.data.loading.streaming.sources import Source
from cpc.data.loading.streaming.tars import read_samples
from cpc.errors import InputError

LANES = 8
GOLDEN_RATIO = (5**0.5 - 1) / 2  # Modulo 1, its multiples spread evenly, however few are taken.


class ShardSlice(NamedTuple):
    """The samples of one shard that belong to one rank.

    Each sample's index maps to a point in 0 to 1, and the slice has those from `low` up to `high`.
    So ranks can divide a shard evenly without knowing how many samples it has.
    """

    source: Source
    low: float
    high: float

    def has(self, sample: int) -> bool:
        """Say whether the sample at this index is in the slice. Validation samples never are."""
        return sample >= self.source.withheld and self.low <= sample * GOLDEN_RATIO % 1 < self.high


class Position(NamedTuple):
    """Where a stream stands. Batches and checkpoints carry it as a JSON list."""

    sweep: int = 0
    lanes: list[list[int]] | None = None  # Each lane's next slice and sample, before this buffer.
    served: int = 0  # The number of optimiser steps that have been taken from this buffer.


def share_of_rank(
    sources: list[Source], *, rank: int, world_size: int, seed: int
) -> list[ShardSlice]:
    """Return one rank's equal share of the bytes of `sources`.

    The shards are shuffled, laid end to end, and cut into `world_size` equal ranges. Every sample
    belongs to exactly one rank, however few the shards are.
    """
    sizes = [max(1, source.size) for source in sources]
    # The rank's range is measured from the start of the current shard. Its unit is a byte divided
    # by `world_size`, which keeps the numbers whole.
    start = rank * sum(sizes)
    stop = (rank + 1) * sum(sizes)
    slices = []
    for index in np.random.default_rng(seed).permutation(len(sources)):
        length = sizes[index] * world_size
        if start < length and stop > 0:
            slices.append(ShardSlice(sources[index], low=start / length, high=stop / length))
        start -= length
        stop -= length
    return slices


class Stream(IterableDataset[Batch]):
    """One rank's endless batches. Each carries the position from which to resume after it.

    Args:
        slices: This rank's share of the shards.
        decoder: Cuts each file of a shard into examples.
        batch_size: The number of examples in a batch.
        accumulation: The number of batches in an optimiser step.
        buffer_bytes: The size of the shuffle buffer, in bytes of decoded examples.
        skip_bad: Name a file that cannot be decoded and continue, rather than stop.
        seed: Fixes the order of the examples, and where files are cut.
        position: Where to start.
        first: The number of the first batch.
    """

    def __init__(
        self,
        slices: list[ShardSlice],
        decoder: Decoder,
        *,
        batch_size: int,
        accumulation: int = 1,
        buffer_bytes: int,
        skip_bad: bool = False,
        seed: tuple[int, ...],
        position: Position,
        first: int = 0,
    ) -> None:
        self._slices = slices
        self._decoder = decoder
        self._batch_size = batch_size
        self._examples_per_step = batch_size * accumulation
        self._buffer_bytes = buffer_bytes
        self._skip_bad = skip_bad
        self._seed = seed
        self._start = position
        self._first_number = first

    def __iter__(self) -> Iterator[Batch]:
        numbers = count(self._first_number)
        for position, examples in self._steps():
            for start in range(0, len(examples), self._batch_size):
                stop = start + self._batch_size
                inputs, lengths = zip(*examples[start:stop], strict=True)
                # Only a step's last batch moves the position, so a resume repeats a partial step.
                served = position.served + 1 if stop == len(examples) else position.served
                yield Batch(
                    inputs=torch.from_numpy(np.stack(inputs)),
                    lengths=torch.tensor(lengths),
                    number=next(numbers),
                    position=json.dumps(position._replace(served=served)),
                )

    def _steps(self) -> Iterator[tuple[Position, list[Example]]]:
        """Shuffle each buffer, and yield the examples of each step with the position before it."""
        size = self._examples_per_step
        first_step = self._start.served
        sweeps_without_a_step: set[int] = set()
        for position, buffer in self._buffers():
            if len(buffer) < size:
                sweeps_without_a_step.add(position.sweep)
            else:
                sweeps_without_a_step.clear()
            if len(sweeps_without_a_step) > 2:  # Then the middle one was a whole sweep.
                raise InputError(
                    f"one process's share of {self._slices[0].source.name} and the other shards "
                    f"never fills a step of {size}; lower --data.batch_size, or add data."
                )
            order = self._rng_at(position).permutation(len(buffer))
            for step in range(first_step, len(buffer) // size):
                chosen = order[step * size : (step + 1) * size]
                yield position._replace(served=step), [buffer[index] for index in chosen]
            first_step = 0
            buffer.clear()  # This frees its memory before the buffer after next begins to fill.

    def _buffers(self) -> Iterator[tuple[Position, list[Example]]]:
        """Yield full buffers. Each fills on other threads while the one before it is served."""
        closed = Event()
        threads = ThreadPoolExecutor(LANES)
        try:
            fills = self._start_fills(threads, closed)
            position, futures = next(fills)
            while True:
                buffer = [example for future in futures for example in future.result()]
                next_position, futures = next(fills)
                yield position, buffer
                position = next_position
        finally:
            closed.set()
            threads.shutdown(wait=False)

    def _start_fills(
        self, threads: ThreadPoolExecutor, closed: Event
    ) -> Iterator[tuple[Position, list["Future[list[Example]]"]]]:
        """Start to fill one buffer at each `next`, and yield its position and each lane's future.

        The caller must wait for those futures before it asks for the next buffer.
        """
        for sweep in count(self._start.sweep):
            lanes = self._lanes(sweep, closed)
            while not all(lane.is_done for lane in lanes):
                position = Position(sweep, [lane.cursor for lane in lanes])
                active = [lane for lane in lanes if not lane.is_done]
                rngs = self._rng_at(position).spawn(len(active))
                bytes_per_lane = self._buffer_bytes // len(active)
                futures = [
                    threads.submit(self._fill, lane, rng, bytes_per_lane, sweep)
                    for lane, rng in zip(active, rngs, strict=True)
                ]
                yield position, futures

    def _lanes(self, sweep: int, closed: Event) -> list["_Lane"]:
        """Deal the slices out to the lanes, in the order of this `sweep`."""
        order = self._rng_at(Position(sweep)).permutation(len(self._slices))
        shuffled = [self._slices[index] for index in order]
        suffixes = self._decoder.suffixes
        lanes = [_Lane(shuffled[number::LANES], suffixes, closed) for number in range(LANES)]
        if sweep == self._start.sweep and self._start.lanes:
            for lane, cursor in zip(lanes, self._start.lanes, strict=False):
                lane.cursor = cursor
        return lanes

    def _fill(
        self, lane: "_Lane", rng: np.random.Generator, wanted_bytes: int, sweep: int
    ) -> list[Example]:
        """Decode from `lane` until it ends, or has given both `wanted_bytes` and a whole step."""
        examples: list[Example] = []
        filled_bytes = 0
        for source, sample in lane.samples:
            for name, content in sample.items():
                cut = self._cut(source, name, content, rng, sweep)
                examples += cut
                filled_bytes += sum(example.inputs.nbytes for example in cut)
            if filled_bytes >= wanted_bytes and len(examples) >= self._examples_per_step:
                break
        return examples

    def _cut(
        self, source: Source, name: str, content: bytes, rng: np.random.Generator, sweep: int
    ) -> list[Example]:
        """Return the examples of one file. A file that gives none is named, in the first sweep."""
        try:
            examples = self._decoder.cut(content, rng)
            problem = "is too short"
        except InputError as error:
            if not self._skip_bad:
                raise InputError(
                    f"{name} in {source.name} {error}; "
                    "or run again with --data.skip_bad true to leave such files out."
                ) from error
            examples = []
            problem = str(error)
        if not examples and sweep == self._start.sweep:
            print(f"Left out: {name} in {source.name} {problem}", file=sys.stderr)
        return examples

    def _rng_at(self, position: Position) -> np.random.Generator:
        """Return a generator that depends only on the seed, the sweep and the lanes' cursors."""
        cursors = np.ravel(position.lanes).tolist() if position.lanes else []
        return np.random.default_rng([*self._seed, position.sweep, len(cursors), *cursors])


class _Lane:
    """Reads its slices one after another, and keeps its shard open from one buffer to the next."""

    def __init__(self, slices: list[ShardSlice], suffixes: tuple[str, ...], closed: Event) -> None:
        self._slices = slices
        self.cursor = [0, 0]  # The indices of the slice and of the sample that come next.
        self.samples = self._read(suffixes, closed)

    @property
    def is_done(self) -> bool:
        return self.cursor[0] == len(self._slices)

    def _read(
        self, suffixes: tuple[str, ...], closed: Event
    ) -> Iterator[tuple[Source, dict[str, bytes]]]:
        while not self.is_done and not closed.is_set():
            slice_index, first_sample = self.cursor
            shard_slice = self._slices[slice_index]
            for index, sample in enumerate(read_samples(shard_slice.source, suffixes, closed)):
                if index >= first_sample and shard_slice.has(index):
                    self.cursor = [slice_index, index + 1]
                    yield shard_slice.source, sample
            self.cursor = [slice_index + 1, 0]
