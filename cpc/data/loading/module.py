"""The one DataModule, for every modality."""

import itertools
import json
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import rank_zero_info

from cpc import ranks
from cpc.data.decoders import Decoder
from cpc.data.loading import held_out as validation_data
from cpc.data.loading.batches import Batch, Batches
from cpc.data.loading.loader import Loader
from cpc.data.loading.streaming.sources import Source, find_locations, inspect_shards
from cpc.data.loading.streaming.stream import Position, Stream, share_of_rank
from cpc.data.shards import Shards
from cpc.errors import InputError, require_positive
from cpc.hardware import usable_cores


class ShardDataModule(pl.LightningDataModule):
    """Serves training batches from shards, as one endless epoch. It never reads a test split.

    Args:
        path: A folder written by `cpc prepare`. Or WebDataset shards to stream: a file, folder,
            pattern or http(s) URL, or a .txt file that lists such.
        decoder: Turns an item into the encoder's input.
        batch_size: Windows or images a step, in each process.
        num_workers: Loader processes. The default is none on a CPU, and up to 4 for a GPU.
        buffer_megabytes: For streamed shards, how much decoded data a process shuffles together.
        skip_bad: For streamed shards, name an undecodable file and go on without it.
        held_out: How many training files to use for validation instead. The default is about 5%.
        seed: Fixes the order of the data, and its augmentation.

    Example:
        ```python
        import pytorch_lightning as pl
        from cpc import Pretrain, ShardDataModule
        from cpc.data.decoders import AudioWindows
        from cpc.models import LogMelEncoder, LSTMContext

        data = ShardDataModule("shards", AudioWindows(), batch_size=8)
        pl.Trainer(max_steps=1000).fit(Pretrain(LogMelEncoder(), LSTMContext), datamodule=data)
        ```
    """

    def __init__(
        self,
        path: str | Path,
        decoder: Decoder,
        batch_size: int = 8,
        num_workers: int | None = None,
        buffer_megabytes: float = 512,
        skip_bad: bool = False,
        held_out: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require_positive(batch_size=batch_size, buffer_megabytes=buffer_megabytes)
        if min(num_workers or 0, held_out or 0) < 0:
            raise InputError("num_workers and held_out cannot be negative; use 0 or more.")
        self._locations = find_locations(str(path)) or []
        self.shards = None if self._locations else Shards(path)
        if self.shards and self.shards.manifest.modality != decoder.modality:
            modality = self.shards.manifest.modality
            raise InputError(f"{path} holds {modality}, not {decoder.modality}; change the recipe.")
        if not self.shards and not decoder.suffixes:
            raise InputError(f"{decoder.modality} cannot be streamed; run `cpc prepare` first.")
        self.decoder = decoder
        self.batch_size = batch_size
        self.num_workers = num_workers
        self.buffer_megabytes = buffer_megabytes
        self.skip_bad = skip_bad
        self.seed = seed
        self.speaker_run = 1  # The task raises this for same-speaker negatives.
        self._wanted = held_out
        self._is_set_up = False
        self.held_out: validation_data.HeldOut | None = None
        self._sources: list[Source] = []
        self._position = json.dumps(Position())

    def setup(self, stage: str) -> None:
        """Choose the validation files, and open any streams."""
        if self._is_set_up:
            return
        if self.shards:
            held = validation_data.choose_files(self.shards, self._wanted)
            self._items = np.setdiff1d(self.shards.pretraining_items(), held)
            if len(held) and ranks.rank() == 0:
                self.held_out = validation_data.from_folder(
                    self.shards, held, self._items, self.decoder
                )
        else:
            self._sources = ranks.from_first(self._open_streams)
        self._is_set_up = True

    def _open_streams(self) -> list[Source]:
        sources = inspect_shards(self._locations)
        self.held_out, counts = validation_data.from_streams(sources, self.decoder, self._wanted)
        return [
            replace(source, withheld=count) for source, count in zip(sources, counts, strict=True)
        ]

    @property
    def record(self) -> dict[str, Any]:
        """What a run notes of its data. Call `setup` first."""
        heads = repr([(source.size, source.head_crc32) for source in self._sources]).encode()
        return {
            "data_crc32": self.shards.manifest.content_crc32 if self.shards else zlib.crc32(heads),
            "data_folder": str(self.shards.folder.resolve()) if self.shards else None,
            "modality": self.decoder.modality,
        }

    @property
    def fingerprints(self) -> torch.Tensor | None:
        """The fingerprints of the training files, if they are prepared. Call `setup` first."""
        return torch.tensor(self.shards.index["fingerprint"][self._items]) if self.shards else None

    def train_dataloader(self) -> Loader:
        """Return an endless loader that starts at the trainer's step."""
        trainer = self.trainer
        assert trainer is not None
        on_gpu = trainer.strategy.root_device.type == "cuda"
        workers = self.num_workers
        if workers is None:
            workers = min(4, max(1, usable_cores() // trainer.num_devices - 1)) if on_gpu else 0
        if self.shards:
            batches = self.batches(trainer.accumulate_grad_batches)
            numbers = _BatchNumbers(trainer)
            self.loader = Loader(batches, sampler=numbers, num_workers=workers, pin_memory=on_gpu)
        else:  # One process keeps the order; it decodes on threads.
            stream = self._stream(trainer)
            self.loader = Loader(stream, num_workers=min(1, workers), pin_memory=on_gpu)
        return self.loader

    def seconds_waited(self) -> float:
        """Return how long training has waited for batches so far."""
        return self.loader.seconds_waited

    def batches(self, accumulation: int = 1) -> Batches:
        """Return this rank's batches of a prepared folder, at `accumulation` batches a step."""
        assert self.shards is not None
        self.setup("fit")
        if self.speaker_run > 1 and not self.shards.groups:
            raise InputError(f"{self.shards.folder} has no speakers; change --model.negatives.")
        batches = Batches(
            self.shards,
            self._items,
            self.decoder,
            batch_size=self.batch_size,
            seed=self.seed,
            speaker_run=self.speaker_run,
            rank=ranks.rank(),
            world_size=ranks.count(),
            accumulation=accumulation,
        )
        unused = batches.sampler.unused_groups
        if len(unused):
            names = ", ".join(self.shards.groups[group] for group in unused)
            rank_zero_info(f"Left out, as too short to fill --model.pool_size: {names}")
        return batches

    def _stream(self, trainer: pl.Trainer) -> Stream:
        if self.speaker_run > 1:
            raise InputError("same-speaker negatives need speakers; run `cpc prepare` first.")
        return Stream(
            share_of_rank(
                self._sources, rank=ranks.rank(), world_size=ranks.count(), seed=self.seed
            ),
            self.decoder,
            batch_size=self.batch_size,
            accumulation=trainer.accumulate_grad_batches,
            buffer_bytes=int(self.buffer_megabytes * 2**20),
            skip_bad=self.skip_bad,
            seed=(self.seed, ranks.rank()),
            position=Position(*json.loads(self._position)),
            first=next(iter(_BatchNumbers(trainer))),
        )

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Give `batch` the run's seed, and note the stream's position, ahead of which it loads."""
        if not isinstance(batch, Batch):  # It is from a loader that the user gave the trainer.
            return batch
        self._position = batch.position
        return batch._replace(seed=self.seed)

    def state_dict(self) -> dict[str, Any]:
        """Return every rank's position in its stream. A prepared folder has none to save."""
        return {} if self.shards else {"positions": ranks.from_all(self._position)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue each stream from its saved position."""
        positions = state_dict["positions"]
        if len(positions) == ranks.count():
            self._position = positions[ranks.rank()]
        else:  # The shares are new, so each rank begins a sweep in an order not yet used.
            sweep = max(Position(*json.loads(saved)).sweep for saved in positions)
            self._position = json.dumps(Position(sweep + 1))


class _BatchNumbers:
    """Counts on from where the trainer is, so that a resumed run replays nothing."""

    def __init__(self, trainer: pl.Trainer) -> None:
        self._trainer = trainer

    def __iter__(self) -> Iterator[int]:
        return itertools.count(self._trainer.global_step * self._trainer.accumulate_grad_batches)
