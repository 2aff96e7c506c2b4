"""Validation every so many steps, for training that is one endless epoch."""

import math
import time
from collections.abc import Callable
from difflib import get_close_matches

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from torch.optim.lr_scheduler import ReduceLROnPlateau

from cpc import ranks
from cpc.errors import InputError
from cpc.runs.launch import seconds_between_validations

USUAL_MONITORS = "mi/infonce/mean", "episode_return", "loss"
CALLBACK_HOOKS = (
    "on_validation_start",
    "on_validation_epoch_start",
    "on_validation_epoch_end",
    "on_validation_end",
)


class PeriodicValidation:
    """Stands in for Lightning's validation loop, where the metrics come from one call on rank 0.

    Build it before the trainer sets up its callbacks, since they would wait for an epoch's end.

    Args:
        trainer: Its `val_check_interval` may set the period, in batches or as a duration.
        measure: Returns the validation metrics.
        every: The period in steps, if the user has set it that way.
        default: The period in steps otherwise.
    """

    def __init__(
        self,
        trainer: pl.Trainer,
        measure: Callable[[], dict[str, float]],
        *,
        every: int | None,
        default: int,
    ) -> None:
        trainer.check_val_every_n_epoch = None
        self._measure = measure
        self._period_seconds = seconds_between_validations(trainer)
        self._last_time = time.perf_counter()
        batches = None if self._period_seconds else trainer.val_check_interval
        if every and (self._period_seconds or isinstance(batches, int)):
            raise InputError("drop --model.evaluate_every or --trainer.val_check_interval.")
        if self._period_seconds:
            self.period_steps = 0
        elif isinstance(batches, int):
            self.period_steps = math.ceil(batches / trainer.accumulate_grad_batches)
        else:
            self.period_steps = every or default

    def is_overdue(self) -> bool:
        """Say whether a period in seconds has passed, by the clock of rank 0."""
        period = self._period_seconds
        if not period:
            return False
        return ranks.from_first(lambda: time.perf_counter() - self._last_time >= period)

    def measure(self) -> dict[str, float]:
        """Return the validation metrics on every rank, with the seconds that they took."""
        start = time.perf_counter()
        metrics = ranks.from_first(self._measure)
        if metrics:
            metrics["evaluation_seconds"] = time.perf_counter() - start
        return metrics

    def announce(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Let EarlyStopping, ReduceLROnPlateau and their like act on the metrics just logged."""
        self._last_time = time.perf_counter()
        for stopping in trainer.early_stopping_callbacks:
            if stopping.strict:
                _require_logged(trainer, stopping.monitor, "EarlyStopping")
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, ReduceLROnPlateau) and config.monitor:
                _require_logged(trainer, config.monitor, "ReduceLROnPlateau")
                config.scheduler.step(trainer.callback_metrics[config.monitor])
        for hook in CALLBACK_HOOKS:
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                if not isinstance(callback, ProgressBar):  # There are no batches for it to count.
                    getattr(callback, hook)(trainer, module)


def _require_logged(trainer: pl.Trainer, metric: str, watcher: str) -> None:
    logged = trainer.callback_metrics
    if metric in logged:
        return
    usual = [name for name in USUAL_MONITORS if name in logged]
    choices = dict.fromkeys([*get_close_matches(metric, logged), *usual])
    error = InputError(
        f"{watcher} monitors {metric}, which this run does not log; choose a column of "
        f"metrics.csv, such as {', '.join(choices)}. Those under mi/ need --data.held_out above 0."
    )
    error.on_every_rank = True
    raise error
