"""Training metrics, summed on the device so that only a logged step waits for it."""

import math
import time
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn.utils import get_total_norm
from torch.optim import Optimizer

from cpc import ranks
from cpc.contrast import ObjectiveOutput
from cpc.errors import DivergedError
from cpc.tasks.training.periodic_validation import PeriodicValidation

IN_PROGRESS_BAR = "episode_return", "loss", "accuracy"


class Monitor(pl.Callback):
    """Logs a row of means since the last one, over all ranks, and stops a run that diverged.

    It takes the place of `self.log`, after which Lightning would wait for the GPU at every step.
    A row comes every `log_every_n_steps`, with each periodic validation, and when an epoch ends.

    Attributes:
        validation: For training with no epochs, what adds validation metrics to some rows.
        seconds_waited: If set, it returns the seconds spent on waiting for data so far.
        task_metrics: Returns more metrics for each row. It is called on every rank.
    """

    def __init__(self, steps_ahead: range) -> None:
        self.validation: PeriodicValidation | None = None
        self.seconds_waited: Callable[[], float] | None = None
        self.task_metrics: Callable[[], dict[str, float]] = dict
        self._steps_ahead = steps_ahead
        self._totals: Tensor | None = None  # [3, K]: the sums of losses, hits and predictions.
        self._optimizer_metrics: dict[str, float] = {}
        self._logged_names: set[str] = set()
        self._seconds = 0.0  # The training time over all starts, up to the start of this row.
        self._waited_before_row = 0.0
        self._start_row(step=0)

    def add(self, output: ObjectiveOutput, examples: int) -> None:
        """Count the `output` of a batch of this many `examples` towards the next row."""
        counts = output.step_predictions
        means = torch.stack([output.step_loss, output.step_accuracy, torch.ones_like(counts)])
        if self._totals is None:
            self._totals = means * counts
        else:
            self._totals.addcmul_(means, counts)
        self._examples += examples

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Start the first row, with any sums from a checkpoint between two rows."""
        if self._totals is not None:
            self._totals = self._totals.to(pl_module.device)
        self._waited_before_row = 0.0
        self._start_row(trainer.global_step)

    def on_before_optimizer_step(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, optimizer: Optimizer
    ) -> None:
        """Note the learning rate and, at a logged step, the gradient's norm before clipping."""
        self._optimizer_metrics = {"learning_rate": optimizer.param_groups[0]["lr"]}
        if self._is_logged(trainer, trainer.global_step + 1):
            weights = pl_module.parameters()
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            self._optimizer_metrics["gradient_norm"] = get_total_norm(gradients).item()

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any, **__: Any
    ) -> None:
        """Log a row if one is due. The progress bar closes too early to show one from the end."""
        step = trainer.global_step
        if self._is_logged(trainer, step):
            self._log(trainer, pl_module, validate=self._is_validated(trainer, step))
        elif trainer.is_last_batch:
            self._log(trainer, pl_module, validate=False)

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Note the time, since validation must not count against the speed of training."""
        self._validation_start = time.perf_counter()

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Note how long validation took."""
        self._seconds_validating += time.perf_counter() - self._validation_start

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Log the last row of a run that was stopped between two."""
        self._log(trainer, pl_module, validate=True)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Keep a run that has diverged from replacing a good checkpoint."""
        self._require_finite(trainer, pl_module)

    def state_dict(self) -> dict[str, Any]:
        """Return every rank's sums towards the next row, and the training time so far."""
        totals = ranks.from_all(None if self._totals is None else self._totals.cpu())
        return {
            "totals": [rank_totals for rank_totals in totals if rank_totals is not None],
            "seconds": self._seconds + time.perf_counter() - self._row_start,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Share the saved sums between the ranks, whose number may have changed."""
        totals = state_dict["totals"][ranks.rank() :: ranks.count()]
        self._totals = torch.stack(totals).sum(dim=0) if totals else None
        self._seconds = state_dict["seconds"]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is tied to one trainer and its data, so that the model can be copied."""
        return vars(self) | {"validation": None, "seconds_waited": None}

    def _is_logged(self, trainer: pl.Trainer, step: int) -> bool:
        return (
            step == trainer.max_steps
            or _is_multiple(step, trainer.log_every_n_steps)  # type: ignore[attr-defined]
            or (self.validation is not None and _is_multiple(step, self.validation.period_steps))
        )

    def _is_validated(self, trainer: pl.Trainer, step: int) -> bool:
        return self.validation is not None and (
            step == trainer.max_steps
            or _is_multiple(step, self.validation.period_steps)
            or self.validation.is_overdue()
        )

    def _log(self, trainer: pl.Trainer, module: pl.LightningModule, *, validate: bool) -> None:
        if trainer.global_step == self._logged_step or self._totals is None:
            return
        self._require_finite(trainer, module)
        means, by_step = self._mean_metrics(ranks.total(self._totals).cpu())
        means |= self.task_metrics()
        training_seconds = time.perf_counter() - self._row_start - self._seconds_validating
        validation = self.validation if validate else None
        validation_metrics = validation.measure() if validation else {}
        row = means | self._optimizer_metrics | self._timings(training_seconds)
        row |= by_step | validation_metrics
        self._logged_names |= row.keys()
        if self.validation:
            row |= self._metrics_of_callbacks(trainer)
        self._totals = None
        self._start_row(trainer.global_step)

        for logger in trainer.loggers:
            logger.log_metrics(row, trainer.global_step)
        shown = {name: means[name] for name in IN_PROGRESS_BAR if name in means}
        trainer.progress_bar_metrics.update(shown)
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in row.items()})
        if validation and row.get("episodes") != 0:  # An agent has no return until one ends.
            validation.announce(trainer, module)

    def _mean_metrics(self, totals: Tensor) -> tuple[dict[str, float], dict[str, float]]:
        """Return the loss and accuracy over all steps ahead, and then for each one."""
        loss_sums, hits, predictions = totals
        means = {}
        by_step = {}
        # An agent may have no CPC loss, or only episodes that are too short to predict within.
        if predictions.any():
            for name, values in ("loss", loss_sums / predictions), ("accuracy", hits / predictions):
                means[name] = values.nanmean().item()
                for step, value in zip(self._steps_ahead, values.tolist(), strict=True):
                    if not math.isnan(value):
                        by_step[f"{name}/step_{step}"] = value
        return means, by_step

    def _timings(self, training_seconds: float) -> dict[str, float]:
        timings = {"windows_per_second": self._examples * ranks.count() / training_seconds}
        if self.seconds_waited:
            waited = self.seconds_waited()
            timings["data_wait_seconds"] = max(ranks.from_all(waited - self._waited_before_row))
            self._waited_before_row = waited
        self._seconds += time.perf_counter() - self._row_start
        return timings | {"seconds": self._seconds}

    def _metrics_of_callbacks(self, trainer: pl.Trainer) -> dict[str, float]:
        """Return what callbacks have logged, which Lightning would hand on only after this row."""
        logged = trainer.callback_metrics.items()
        return {name: float(value) for name, value in logged if name not in self._logged_names}

    def _require_finite(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        tensors: list[Tensor] = list(module.parameters())
        if self._totals is not None:
            tensors.append(self._totals)
        is_finite = bool(get_total_norm(tensors, 1).isfinite())
        if not trainer.strategy.reduce_boolean_decision(is_finite):
            raise DivergedError(
                f"the loss or a weight was not finite by step {trainer.global_step}, so training "
                "stopped, and any earlier checkpoint is kept; lower --model.learning_rate."
            )

    def _start_row(self, step: int) -> None:
        self._logged_step = step
        self._examples = 0
        self._row_start = time.perf_counter()
        self._seconds_validating = 0.0


def _is_multiple(step: int, period: int) -> bool:
    """Say whether `period` divides `step`. A period of 0 means never."""
    return period > 0 and step % period == 0
