"""Training batches from shards that can only be read in order, resumable to the bit.

A rank sweeps its share of the shards again and again, several at once, in lanes. It fills a buffer
from the lanes, shuffles it and serves it whole. So a position is just where the lanes stood before
the buffer, and how much of it has been served.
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
GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly over 0 to 1, however few are taken.


class Part(NamedTuple):
    """The samples of a shard that fall between `low` and `high`, on a scale of 0 to 1."""

    source: Source
    low: float
    high: float

    def has(self, sample: int) -> bool:
        return sample >= self.source.withheld and self.low <= sample * GOLDEN % 1 < self.high


class Position(NamedTuple):
    sweep: int = 0
    lanes: list[list[int]] | None = None  # The next part and sample of each, before this buffer.
    served: int = 0  # Steps taken from this buffer.


def share(sources: list[Source], *, rank: int, world_size: int, seed: int) -> list[Part]:
    """An equal share of the bytes. Every sample has one owner, however few the shards."""
    sizes = [max(1, source.size) for source in sources]
    low, high, parts = rank * sum(sizes), (rank + 1) * sum(sizes), []
    for number in np.random.default_rng(seed).permutation(len(sources)):
        span = sizes[number] * world_size
        if low < span and high > 0:
            parts.append(Part(sources[number], low / span, high / span))
        low, high = low - span, high - span
    return parts


class Stream(IterableDataset[Batch]):
    """One rank's endless batches, `accumulation` to a step, from `position` and batch `first`."""

    def __init__(
        self,
        parts: list[Part],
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
        self._parts, self._decoder, self._seed = parts, decoder, seed
        self._batch_size, self._accumulation = batch_size, accumulation
        self._buffer_bytes, self._skip_bad = buffer_bytes, skip_bad
        self._start, self._first = position, first

    def __iter__(self) -> Iterator[Batch]:
        numbers, size = count(self._first), self._batch_size
        for position, examples in self._steps():
            for start in range(0, len(examples), size):
                inputs, lengths = zip(*examples[start : start + size], strict=True)
                is_last = start + size == len(examples)  # Resuming repeats an unfinished step.
                after = json.dumps(position._replace(served=position.served + is_last))
                stacked = torch.from_numpy(np.stack(inputs))
                yield Batch(stacked, torch.tensor(lengths), next(numbers), after)

    def _steps(self) -> Iterator[tuple[Position, list[Example]]]:
        size, served = self._batch_size * self._accumulation, self._start.served
        idle_sweeps: set[int] = set()
        for position, examples in self._buffers():
            idle_sweeps = {*idle_sweeps, position.sweep} if len(examples) < size else set()
            if len(idle_sweeps) > 2:
                raise InputError(
                    f"one process's share of {self._parts[0].source.name} and the other shards "
                    f"never fills a step of {size}; lower --data.batch_size, or add data."
                )
            order = self._generator(position).permutation(len(examples))
            for step in range(served, len(examples) // size):
                chosen = order[step * size : (step + 1) * size]
                yield position._replace(served=step), [examples[each] for each in chosen]
            served = 0
            examples.clear()  # Before the buffer after next begins to fill.

    def _buffers(self) -> Iterator[tuple[Position, list[Example]]]:
        """Each buffer fills on other threads while the one before it is served."""
        closed, pool = Event(), ThreadPoolExecutor(LANES)
        try:
            fillings = self._fillings(pool, closed)
            position, pending = next(fillings)
            while True:
                ready = position, [each for lane in pending for each in lane.result()]
                position, pending = next(fillings)
                yield ready
        finally:
            closed.set()
            pool.shutdown(wait=False)

    def _fillings(
        self, pool: ThreadPoolExecutor, closed: Event
    ) -> Iterator[tuple[Position, list["Future[list[Example]]"]]]:
        """Start to fill one buffer at each call. Await that before the next call."""
        places = self._start.lanes
        for sweep in count(self._start.sweep):
            order = self._generator(Position(sweep)).permutation(len(self._parts))
            lanes = [
                _Lane([self._parts[each] for each in order[number::LANES]], self._decoder, closed)
                for number in range(LANES)
            ]
            for lane, place in zip(lanes, places or [], strict=False):
                lane.place = place
            while live := [lane for lane in lanes if not lane.is_done]:
                position = Position(sweep, [lane.place for lane in lanes])
                generators = self._generator(position).spawn(len(live))
                room = self._buffer_bytes // len(live)
                fills = zip(live, generators, strict=True)
                yield position, [pool.submit(self._fill, *each, room, sweep) for each in fills]
            places = None

    def _fill(
        self, lane: "_Lane", rng: np.random.Generator, room: int, sweep: int
    ) -> list[Example]:
        examples: list[Example] = []
        for source, sample in lane.samples:
            for name, content in sample.items():
                try:
                    cut, problem = self._decoder.cut(content, rng), "is too short"
                except InputError as error:
                    if not self._skip_bad:
                        raise InputError(
                            f"{name} in {source.name} {error}; "
                            "or run again with --data.skip_bad true to leave such files out."
                        ) from error
                    cut, problem = [], str(error)
                if not cut and sweep == self._start.sweep:
                    print(f"Left out: {name} in {source.name} {problem}", file=sys.stderr)
                examples += cut
                room -= sum(each.inputs.nbytes for each in cut)
            if room <= 0 and len(examples) >= self._batch_size * self._accumulation:
                break
        return examples

    def _generator(self, position: Position) -> np.random.Generator:
        places = np.ravel(position.lanes).tolist() if position.lanes else []
        return np.random.default_rng([*self._seed, position.sweep, len(places), *places])


class _Lane:
    """Reads its parts one after another. `place` is the part and the sample that come next."""

    def __init__(self, parts: list[Part], decoder: Decoder, closed: Event) -> None:
        self._parts, self.place = parts, [0, 0]
        self.samples = self._read(decoder.suffixes, closed)

    @property
    def is_done(self) -> bool:
        return self.place[0] == len(self._parts)

    def _read(
        self, suffixes: tuple[str, ...], closed: Event
    ) -> Iterator[tuple[Source, dict[str, bytes]]]:
        while not self.is_done and not closed.is_set():
            number, first = self.place
            part = self._parts[number]
            for index, sample in enumerate(read_samples(part.source, suffixes, closed)):
                if index >= first and part.has(index):
                    self.place = [number, index + 1]
                    yield part.source, sample
            self.place = [number + 1, 0]
