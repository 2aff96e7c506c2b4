"""A progress bar over steps, since pretraining is one endless epoch."""

import sys
import time
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from tqdm import tqdm


class StepProgressBar(ProgressBar):
    """On a terminal, a bar. In a log file, a line every half minute, unless `transient`."""

    def __init__(self, *, transient: bool = False) -> None:
        super().__init__()
        self._transient, self._is_enabled = transient, True
        self._bar: tqdm[Any] | None = None

    def disable(self) -> None:
        self._is_enabled = False

    def enable(self) -> None:
        self._is_enabled = True

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self._is_enabled:
            self._reported = time.monotonic()
            self._bar = tqdm(
                desc="Training",
                total=trainer.max_steps,
                initial=trainer.global_step,
                unit="step",
                leave=not self._transient,
                dynamic_ncols=True,
                disable=None,
            )

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        # Not at the batch's end, where the task has yet to log its figures.
        self._show(trainer, is_last=False)

    def on_train_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self._show(trainer, is_last=True)
        self.on_exception()

    def on_exception(self, *_: Any, **__: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def _show(self, trainer: pl.Trainer, *, is_last: bool) -> None:
        if self._bar is None:
            return
        step, metrics = trainer.global_step, trainer.progress_bar_metrics
        figures = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
        self._bar.set_postfix_str(figures, refresh=False)
        self._bar.update(step - self._bar.n)
        is_due = is_last or time.monotonic() - self._reported > 30
        if is_due and self._bar.disable and not self._transient:
            print(f"Step {step:,} of {trainer.max_steps:,}  {figures}", file=sys.stderr)
            self._reported = time.monotonic()
