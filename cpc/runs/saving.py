"""When and how a run is saved."""

import io
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from lightning_utilities import apply_to_collection
from pytorch_lightning.callbacks import Checkpoint as CheckpointCallback
from pytorch_lightning.callbacks.early_stopping import EarlyStoppingReason
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.utilities import rank_zero_info
from tqdm import tqdm

from cpc import ranks
from cpc.errors import InputError, Stopped
from cpc.files import replacing
from cpc.runs.checkpoint import RUN_KEY, Checkpoint
from cpc.runs.files import LAST_CHECKPOINT, PREVIOUS_CHECKPOINT, kept_checkpoint
from cpc.runs.metrics import MetricsFile
from cpc.runs.signals import StopRequest

POLL_SECONDS = 0.5  # Ranks compare notes this often, since doing so waits for the GPU.


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own is not atomic across file systems, and is silent in a read-only folder."""

    def __init__(self, run_dir: Path) -> None:
        super().__init__()
        self._backups = {run_dir / LAST_CHECKPOINT: run_dir / PREVIOUS_CHECKPOINT}
        self.resume_from: Checkpoint | None = None  # Rank 0 has read and checked it for all.

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        content, unloadable = _serialised(checkpoint)
        if any(name.startswith("numpy.") for name in unloadable):
            plain = apply_to_collection(checkpoint, np.generic, np.generic.item)
            content, unloadable = _serialised(plain)
        if unloadable:
            raise InputError(
                f"{path} could not be loaded safely, as it would hold {', '.join(unloadable)}; "
                "keep only tensors, numbers, strings, lists and dicts in a state_dict."
            )
        with replacing(Path(path), keep_as=self._backups.get(Path(path))) as file:
            file.write(content.getbuffer())

    def load_checkpoint(self, path: str | Path, *_: Any, **__: Any) -> dict[str, Any]:
        return (self.resume_from or Checkpoint.read(path)).content


def _serialised(checkpoint: dict[str, Any]) -> tuple[io.BytesIO, list[str]]:
    """The file's content, and the names in it that only an unsafe load would accept."""
    content = io.BytesIO()  # Writing to a file, torch.save would hide a full disk's error.
    torch.save(checkpoint, content)
    content.seek(0)
    return content, sorted(torch.serialization.get_unsafe_globals_in_checkpoint(content))


class SaveLast(CheckpointCallback):
    """Writes last.ckpt by steps, by time, on a signal and at the end, with `run` in it.

    It also keeps `keep` checkpoints for good, evenly spaced, the last of them at the end.
    `on_saved` is called on rank 0 after each save.
    """

    def __init__(
        self,
        run_dir: Path,
        run: dict[str, Any],
        stop: StopRequest,
        *,
        steps: int,
        minutes: float,
        keep: int | None,
        on_saved: Callable[[], None],
    ) -> None:
        self._run_dir, self._run, self._stop = run_dir, run, stop
        self._steps, self._seconds, self._keep = steps, 60 * minutes, keep
        self._on_saved = on_saved

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._stop.listen()
        # By default 500 steps apart or more, so that saving never slows a short run.
        keep = min(5, max(1, trainer.max_steps // 500)) if self._keep is None else self._keep
        self._kept_steps = {trainer.max_steps * (n + 1) // keep for n in range(keep)}
        self._step = self._saved_step = self._polled_step = trainer.global_step
        self._saved_time = self._polled_time = time.monotonic()
        self._poll_steps, self._is_ending = 1, False

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self._stop.take_back_signals()
        step, received, is_overdue = trainer.global_step, 0, False
        # max_time would end a run between accumulated batches, from where it could not resume.
        self._is_ending |= trainer.should_stop
        trainer.should_stop, self._step = self._is_ending and step > self._step, step
        if trainer.should_stop and _has_stopped_early(trainer):
            self._run["stopped_early_at"] = step
        if step >= self._polled_step + self._poll_steps:
            received, is_overdue = self._poll(trainer)
        if received or is_overdue or step % self._steps == 0 or step in self._kept_steps:
            self._save(trainer)
        if received and step < self._run.get("stopped_early_at", trainer.max_steps):
            with tqdm.external_write_mode():
                rank_zero_info(
                    f"Stopped by {signal.Signals(received).name}, and saved step {step:,}. "
                    "The same command continues."
                )
            raise Stopped(received)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._save(trainer)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[RUN_KEY] = self._run

    def _poll(self, trainer: pl.Trainer) -> tuple[int, bool]:
        """The signal that any rank has received, and whether any rank's clock asks for a save."""
        now = time.monotonic()
        received, is_overdue = self._stop.received, now - self._saved_time >= self._seconds
        if ranks.count() > 1:
            notes = [received, is_overdue, now - self._polled_time]
            agreed = torch.tensor(notes, device=trainer.strategy.root_device)
            torch.distributed.all_reduce(agreed, torch.distributed.ReduceOp.MAX)
            received, is_overdue, seconds = agreed.tolist()
            steps_that_fit = int(self._poll_steps * POLL_SECONDS / seconds)
            self._poll_steps = max(1, min(2 * self._poll_steps, steps_that_fit))
        self._polled_step, self._polled_time = trainer.global_step, now
        return int(received), bool(is_overdue)

    def _save(self, trainer: pl.Trainer) -> None:
        if trainer.global_step != self._saved_step:
            for logger in trainer.loggers:  # A resumed run will not log these steps again.
                if isinstance(logger, MetricsFile):
                    logger.sync()
                logger.save()
            if trainer.global_step in self._kept_steps:
                kept = kept_checkpoint(self._run_dir, trainer.global_step)
                trainer.save_checkpoint(kept, weights_only=False)
            trainer.save_checkpoint(self._run_dir / LAST_CHECKPOINT, weights_only=False)
            if trainer.is_global_zero:
                self._on_saved()
            self._saved_step, self._saved_time = trainer.global_step, time.monotonic()


def _has_stopped_early(trainer: pl.Trainer) -> bool:
    """Whether EarlyStopping has ended the run for good, as a time limit does not."""
    reasons = {callback.stopping_reason for callback in trainer.early_stopping_callbacks}
    return bool(reasons - {EarlyStoppingReason.NOT_STOPPED})
