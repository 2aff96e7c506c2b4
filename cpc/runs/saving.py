"""When and how a run is saved."""

import io
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint as CheckpointCallback
from pytorch_lightning.plugins.io import TorchCheckpointIO

from cpc.runs.checkpoint import RUN_KEY, Checkpoint
from cpc.runs.files import LAST_CHECKPOINT, replacing


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own is not atomic across file systems, and is silent in a read-only folder."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()  # Written in one piece, since torch.save hides a full disk's error.
        torch.save(checkpoint, content)
        with replacing(Path(path)) as file:
            file.write(content.getbuffer())

    def load_checkpoint(self, path: str | Path, *_: Any, **__: Any) -> dict[str, Any]:
        return Checkpoint.read(path).content


class SaveLast(CheckpointCallback):
    """Writes last.ckpt every `every` steps and at the end, with `run` beside the weights."""

    def __init__(self, run_dir: Path, *, every: int, run: dict[str, Any]) -> None:
        self._path, self._every, self._run = run_dir / LAST_CHECKPOINT, every, run
        self._saved_step = 0

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._saved_step = trainer.global_step

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step % self._every == 0:
            self._save(trainer)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._save(trainer)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[RUN_KEY] = self._run

    def _save(self, trainer: pl.Trainer) -> None:
        if trainer.global_step != self._saved_step:
            trainer.save_checkpoint(self._path, weights_only=False)
            self._saved_step = trainer.global_step
