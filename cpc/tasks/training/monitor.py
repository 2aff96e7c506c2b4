"""Training metrics, summed on the device so that only a logged step waits for it."""

import math
import time
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ProgressBar
from torch import Tensor
from torch.nn.utils import get_total_norm
from torch.optim import Optimizer

from cpc import ranks
from cpc.contrast import ObjectiveOutput
from cpc.errors import DivergedError, InputError
from cpc.runs.launch import seconds_between_validations

SHOWN = "episode_return", "loss", "accuracy"  # Beside the progress bar.
USUAL_MONITORS = "mi/infonce/mean", "episode_return", "loss"
VALIDATION_HOOKS = "start", "epoch_start", "epoch_end", "end"


class Monitor(pl.Callback):
    """Logs means since the last logged step, over all ranks, and stops a run that diverged.

    Each row gets what `own` returns on every rank. Every `evaluate_every` steps, and at the last,
    it also gets what `evaluate` returns on rank 0. `waited` gives the seconds spent on data so far.
    That evaluation is the run's validation: callbacks such as EarlyStopping act after it.
    """

    def __init__(
        self,
        steps_ahead: range,
        *,
        waited: Callable[[], float],
        own: Callable[[], dict[str, float]] = dict,
        evaluate: Callable[[], dict[str, float]] = dict,
    ) -> None:
        self._steps_ahead, self._seconds_waited, self._own = steps_ahead, waited, own
        self._evaluate, self.evaluate_every = evaluate, 0
        self._totals: Tensor | None = None  # [3, K]: loss, hits and predictions
        self._names: set[str] = set()  # Of the figures that this has logged.
        self._seconds = 0.0  # Spent training, over all starts, up to `_logged_time`.

    def attach(self, trainer: pl.Trainer, *, evaluate_every: int | None, default: int) -> None:
        """Settle how often to evaluate. Call this before the trainer sets up its callbacks."""
        trainer.check_val_every_n_epoch = None  # Callbacks would wait for the end of an epoch.
        self._evaluate_seconds = seconds_between_validations(trainer)
        batches = None if self._evaluate_seconds else trainer.val_check_interval
        if evaluate_every and (self._evaluate_seconds or isinstance(batches, int)):
            raise InputError("drop --model.evaluate_every or --trainer.val_check_interval.")
        if isinstance(batches, int):
            self.evaluate_every = math.ceil(batches / trainer.accumulate_grad_batches)
        else:
            self.evaluate_every = 0 if self._evaluate_seconds else evaluate_every or default

    def add(self, outcome: ObjectiveOutput, windows: int) -> None:
        counts = outcome.step_predictions
        sums = torch.stack([outcome.step_loss, outcome.step_accuracy, torch.ones_like(counts)])
        self._totals = (
            sums * counts if self._totals is None else self._totals.addcmul_(sums, counts)
        )
        self._windows += windows

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self._totals is not None:  # From a checkpoint between two logged steps.
            self._totals = self._totals.to(pl_module.device)
        self._waited, self._evaluated_time = 0.0, time.perf_counter()
        self._restart(trainer)

    def on_before_optimizer_step(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, optimizer: Optimizer
    ) -> None:
        self._optimiser_figures = {"learning_rate": optimizer.param_groups[0]["lr"]}
        if self._is_logged(trainer, trainer.global_step + 1):
            gradients = [each.grad for each in pl_module.parameters() if each.grad is not None]
            self._optimiser_figures["gradient_norm"] = get_total_norm(gradients).item()

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any, **__: Any
    ) -> None:
        # The last step is not left to on_train_end, since the progress bar closes before that.
        if self._is_logged(trainer, step := trainer.global_step):
            is_due = step == trainer.max_steps or _is_multiple(step, self.evaluate_every)
            self._log(trainer, pl_module, evaluate=is_due or self._is_time_to_evaluate())

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._log(trainer, pl_module, evaluate=True)

    def on_save_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._require_finite(trainer, pl_module)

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

    def _is_time_to_evaluate(self) -> bool:
        if not (seconds := self._evaluate_seconds):
            return False
        return ranks.from_first(lambda: time.perf_counter() - self._evaluated_time >= seconds)

    def _is_logged(self, trainer: pl.Trainer, step: int) -> bool:
        periods = trainer.log_every_n_steps, self.evaluate_every  # type: ignore[attr-defined]
        return step == trainer.max_steps or any(_is_multiple(step, each) for each in periods)

    def _log(self, trainer: pl.Trainer, pl_module: pl.LightningModule, *, evaluate: bool) -> None:
        if trainer.global_step == self._logged_step or self._totals is None:
            return
        self._require_finite(trainer, pl_module)
        totals = ranks.total(self._totals).cpu()
        loss, accuracy = totals[:2] / totals[2]
        summary = {"loss": loss.nanmean().item(), "accuracy": accuracy.nanmean().item()}
        # An agent may have no CPC loss, or only episodes that are too short to predict within.
        summary = (summary if totals[2].any() else {}) | self._own()
        trained = time.perf_counter()
        held_out = ranks.from_first(self._evaluate) if evaluate else {}
        if held_out:
            held_out["evaluation_seconds"] = time.perf_counter() - trained
        waited = self._seconds_waited()
        self._seconds += time.perf_counter() - self._logged_time
        metrics = summary | self._optimiser_figures
        metrics |= {
            "windows_per_second": self._windows * ranks.count() / (trained - self._logged_time),
            "data_wait_seconds": max(ranks.from_all(waited - self._waited)),
            "seconds": self._seconds,
        }
        for name, values in ("loss", loss), ("accuracy", accuracy):
            steps = zip(self._steps_ahead, values.tolist(), strict=True)
            metrics |= {f"{name}/step_{k}": value for k, value in steps if not math.isnan(value)}
        metrics |= held_out
        self._names |= metrics.keys()
        # Lightning hands on what callbacks have logged only after this step's row is written.
        for name, logged in trainer.callback_metrics.items():
            if name not in self._names:
                metrics[name] = float(logged)
        self._totals, self._waited = None, waited
        self._restart(trainer)
        for logger in trainer.loggers:
            logger.log_metrics(metrics, trainer.global_step)
        # Not through `log`, after which Lightning reads the value back from the GPU at every step.
        trainer.progress_bar_metrics.update(
            {name: summary[name] for name in SHOWN if name in summary}
        )
        trainer.callback_metrics.update(
            {name: torch.tensor(each) for name, each in metrics.items()}
        )
        if evaluate and metrics.get("episodes") != 0:  # An agent has no return until one ends.
            self._evaluated_time = time.perf_counter()
            _end_validation(trainer, pl_module)

    def _require_finite(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        tensors = [*module.parameters(), *([] if self._totals is None else [self._totals])]
        if not trainer.strategy.reduce_boolean_decision(
            bool(get_total_norm(tensors, 1).isfinite())
        ):
            raise DivergedError(
                f"the loss or a weight was not finite by step {trainer.global_step}, so training "
                "stopped, and any earlier checkpoint is kept; lower --model.learning_rate."
            )

    def _restart(self, trainer: pl.Trainer) -> None:
        self._windows, self._logged_step = 0, trainer.global_step
        self._logged_time = time.perf_counter()


def _end_validation(trainer: pl.Trainer, module: pl.LightningModule) -> None:
    for stopping in trainer.early_stopping_callbacks:
        if stopping.strict and stopping.monitor not in trainer.callback_metrics:
            logged = trainer.callback_metrics
            usual = [name for name in USUAL_MONITORS if name in logged]
            choices = dict.fromkeys([*get_close_matches(stopping.monitor, logged), *usual])
            error = InputError(
                f"EarlyStopping monitors {stopping.monitor}, which this run does not log; choose a "
                f"column of metrics.csv, such as {', '.join(choices)}. Those under mi/ need "
                "--data.held_out above 0."
            )
            error.on_every_rank = True
            raise error
    for hook in VALIDATION_HOOKS:
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if not isinstance(callback, ProgressBar):  # There are no validation batches to count.
                getattr(callback, f"on_validation_{hook}")(trainer, module)


def _is_multiple(step: int, period: int) -> bool:
    """A period of 0 means never."""
    return period > 0 and step % period == 0
