"""Saves a run: `SaveLast` decides when, and `SafeCheckpointIO` writes the file."""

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

POLL_SECONDS = 0.5  # Ranks exchange their signals only this often, as that waits for the GPU.


class SafeCheckpointIO(TorchCheckpointIO):
    """Writes checkpoints atomically, and only if they can be loaded without running code.

    Lightning's own plugin is not atomic across file systems, and is silent in a read-only folder.

    Args:
        run_dir: The run whose last.ckpt becomes previous.ckpt when it is replaced.

    Attributes:
        resume_from: A checkpoint that rank 0 has already read and checked for all ranks.
    """

    def __init__(self, run_dir: Path) -> None:
        super().__init__()
        self._backups = {run_dir / LAST_CHECKPOINT: run_dir / PREVIOUS_CHECKPOINT}
        self.resume_from: Checkpoint | None = None

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        """Write `checkpoint` to `path`. NumPy scalars in it are stored as Python numbers."""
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
        """Return the content of `resume_from` if that is set, and otherwise of `path`."""
        return (self.resume_from or Checkpoint.read(path)).content


def _serialised(checkpoint: dict[str, Any]) -> tuple[io.BytesIO, list[str]]:
    """Return the file's content, and the names in it that only an unsafe load would accept."""
    content = io.BytesIO()  # Writing to a file, torch.save would hide a full disk's error.
    torch.save(checkpoint, content)
    content.seek(0)
    return content, sorted(torch.serialization.get_unsafe_globals_in_checkpoint(content))


class SaveLast(CheckpointCallback):
    """Writes last.ckpt at intervals of steps and of time, on a signal, and at the end.

    After saving on a signal, it ends training by raising `Stopped` on every rank.

    Args:
        run_dir: The run directory.
        run: The run's id, settings and data, which go into every checkpoint.
        stop: Reports the signals that ask the job to stop.
        steps: Save at every multiple of this many steps.
        minutes: Also save whenever this long has passed since the last save.
        keep: The number of checkpoints to keep permanently. They are evenly spaced, and the last
            is at the final step. None keeps up to five.
        on_saved: Is called on rank 0 after each save.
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
        self._run_dir = run_dir
        self._run = run
        self._stop = stop
        self._steps_between_saves = steps
        self._seconds_between_saves = 60 * minutes
        self._keep = keep
        self._on_saved = on_saved

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Start to listen for signals, and to count steps and time from here."""
        self._stop.listen()
        self._kept_steps = _steps_to_keep(trainer.max_steps, self._keep)
        self._previous_step = self._saved_step = self._polled_step = trainer.global_step
        self._saved_time = self._polled_time = time.monotonic()
        self._steps_between_polls = 1
        self._is_ending = False

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        """Save if that is due, and stop if any rank has received a signal."""
        self._stop.take_back_signals()
        self._defer_stop_to_end_of_step(trainer)
        step = trainer.global_step
        if trainer.should_stop and _has_stopped_early(trainer):
            self._run["stopped_early_at"] = step
        received, is_overdue = self._poll(trainer)
        is_scheduled = step % self._steps_between_saves == 0 or step in self._kept_steps
        if received or is_overdue or is_scheduled:
            self._save(trainer)
        final_step = self._run.get("stopped_early_at", trainer.max_steps)
        if received and step < final_step:
            with tqdm.external_write_mode():
                rank_zero_info(
                    f"Stopped by {signal.Signals(received).name}, and saved step {step:,}. "
                    "The same command continues."
                )
            raise Stopped(received)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Save the final step, unless it is saved already."""
        self._save(trainer)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Add the run's description to `checkpoint`, for a resume to compare with its own."""
        checkpoint[RUN_KEY] = self._run

    def _defer_stop_to_end_of_step(self, trainer: pl.Trainer) -> None:
        """Keep `max_time` from ending a run between accumulated batches, where it cannot resume."""
        self._is_ending |= trainer.should_stop
        has_finished_a_step = trainer.global_step > self._previous_step
        trainer.should_stop = self._is_ending and has_finished_a_step
        self._previous_step = trainer.global_step

    def _poll(self, trainer: pl.Trainer) -> tuple[int, bool]:
        """Return the signal that any rank has received, and whether any rank's clock wants a save.

        The signal is 0 if there is none. Between polls, the answer is always 0 and False.
        """
        if trainer.global_step < self._polled_step + self._steps_between_polls:
            return 0, False
        now = time.monotonic()
        received = self._stop.received
        is_overdue = now - self._saved_time >= self._seconds_between_saves
        if ranks.count() > 1:
            local = [received, is_overdue, now - self._polled_time]
            agreed = torch.tensor(local, device=trainer.strategy.root_device)
            torch.distributed.all_reduce(agreed, torch.distributed.ReduceOp.MAX)
            received, is_overdue, seconds = agreed.tolist()
            # Ranks must poll at the same step, so they turn the agreed time into a count of steps.
            steps_that_fit = int(self._steps_between_polls * POLL_SECONDS / seconds)
            self._steps_between_polls = max(1, min(2 * self._steps_between_polls, steps_that_fit))
        self._polled_step = trainer.global_step
        self._polled_time = now
        return int(received), bool(is_overdue)

    def _save(self, trainer: pl.Trainer) -> None:
        step = trainer.global_step
        if step == self._saved_step:
            return
        # The logs reach the disk first, because a resumed run will not log these steps again.
        for logger in trainer.loggers:
            if isinstance(logger, MetricsFile):
                logger.sync()
            logger.save()
        if step in self._kept_steps:
            trainer.save_checkpoint(kept_checkpoint(self._run_dir, step), weights_only=False)
        trainer.save_checkpoint(self._run_dir / LAST_CHECKPOINT, weights_only=False)
        if trainer.is_global_zero:
            self._on_saved()
        self._saved_step = step
        self._saved_time = time.monotonic()


def _steps_to_keep(max_steps: int, count: int | None) -> set[int]:
    """Return `count` evenly spaced steps, of which the last is `max_steps`."""
    if count is None:  # They are 500 steps apart or more, so that saving never slows a short run.
        count = min(5, max(1, max_steps // 500))
    return {max_steps * number // count for number in range(1, count + 1)}


def _has_stopped_early(trainer: pl.Trainer) -> bool:
    """Say whether EarlyStopping has ended the run for good, as a time limit does not."""
    reasons = {callback.stopping_reason for callback in trainer.early_stopping_callbacks}
    return bool(reasons - {EarlyStoppingReason.NOT_STOPPED})
