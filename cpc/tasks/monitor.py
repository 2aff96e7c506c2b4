"""Training metrics, summed on the device so that only a logged step waits for it."""

import time
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.optim import Optimizer

from cpc import ranks
from cpc.contrast import Outcome
from cpc.errors import DivergedError


class Monitor(pl.Callback):
    """Logs means since the last logged step, over all ranks, and stops a run that diverged."""

    def __init__(self, steps_ahead: range) -> None:
        self._steps_ahead = steps_ahead
        self._totals: Tensor | None = None  # [3, K]: loss, hits and predictions
        self._seconds = 0.0  # Spent training, over all starts, up to `_logged_time`.

    def add(self, outcome: Outcome, windows: int) -> None:
        counts = outcome.step_predictions
        sums = torch.stack([outcome.step_loss, outcome.step_accuracy, torch.ones_like(counts)])
        self._totals = (
            sums * counts if self._totals is None else self._totals.addcmul_(sums, counts)
        )
        self._windows += windows

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self._totals is not None:  # From a checkpoint between two logged steps.
            self._totals = self._totals.to(pl_module.device)
        self._waited = 0.0
        self._restart(trainer)

    def state_dict(self) -> dict[str, Any]:
        totals = ranks.from_all(None if self._totals is None else self._totals.cpu())
        return {
            "totals": [each for each in totals if each is not None],
            "seconds": self._seconds + time.perf_counter() - self._logged_time,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        totals = state_dict["totals"][ranks.rank() :: ranks.count()]
        self._totals = torch.stack(totals).sum(dim=0) if totals else None
        self._seconds = state_dict["seconds"]

    def on_before_optimizer_step(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, optimizer: Optimizer
    ) -> None:
        self._learning_rate = optimizer.param_groups[0]["lr"]

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any, **__: Any
    ) -> None:
        step, every = trainer.global_step, trainer.log_every_n_steps  # type: ignore[attr-defined]
        # The last step is not left to on_train_end, since the progress bar closes before that.
        if step == trainer.max_steps or (every and step % every == 0):
            self._log(trainer, pl_module)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._log(trainer, pl_module)

    def _log(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        step = trainer.global_step
        if step == self._logged_step or self._totals is None:
            return
        self._require_finite(trainer, pl_module)
        totals = ranks.total(self._totals).cpu()
        loss, accuracy = totals[:2] / totals[2]
        summary = {"loss": loss.nanmean().item(), "accuracy": accuracy.nanmean().item()}
        seconds = time.perf_counter() - self._logged_time
        waited = trainer.datamodule.loader.seconds_waited  # type: ignore[attr-defined]
        self._seconds += seconds
        metrics = summary | {
            "learning_rate": self._learning_rate,
            "windows_per_second": self._windows * trainer.world_size / seconds,
            "data_wait_seconds": max(ranks.from_all(waited - self._waited)),
            "seconds": self._seconds,
        }
        for name, values in ("loss", loss), ("accuracy", accuracy):
            steps = zip(self._steps_ahead, values.tolist(), strict=True)
            metrics |= {f"{name}/step_{ahead}": value for ahead, value in steps}
        for logger in trainer.loggers:
            logger.log_metrics(metrics, step)
        # Not through `log`, after which Lightning reads the value back from the GPU at every step.
        trainer.progress_bar_metrics.update(summary)
        trainer.callback_metrics.update(
            {name: torch.tensor(each) for name, each in metrics.items()}
        )
        self._totals, self._waited = None, waited
        self._restart(trainer)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._require_finite(trainer, pl_module)

    def _require_finite(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        tensors = [*module.parameters(), *([] if self._totals is None else [self._totals])]
        largest = torch.nn.utils.get_total_norm(tensors, 1)
        if not trainer.strategy.reduce_boolean_decision(bool(largest.isfinite())):
            raise DivergedError(
                f"the loss or a weight was not finite by step {trainer.global_step}, so training "
                "stopped, and any earlier checkpoint is kept; lower --model.learning_rate."
            )

    def _restart(self, trainer: pl.Trainer) -> None:
        self._windows, self._logged_step = 0, trainer.global_step
        self._logged_time = time.perf_counter()
