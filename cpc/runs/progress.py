"""A progress bar over steps, since pretraining is one endless epoch."""

import sys
import time
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from tqdm import tqdm

LINE_SECONDS = 30  # A log file gets a line of progress this often.


class StepProgressBar(ProgressBar):
    """Shows progress as a bar on a terminal, and as a line every half minute in a log file.

    Args:
        transient: Remove the bar at the end, and write no lines to a log file.
    """

    def __init__(self, *, transient: bool = False) -> None:
        super().__init__()
        self._transient = transient
        self._is_enabled = True
        self._bar: tqdm[Any] | None = None

    def disable(self) -> None:
        """Show no progress. Lightning calls this on every rank but the first."""
        self._is_enabled = False

    def enable(self) -> None:
        """Undo `disable`, from the next start of training."""
        self._is_enabled = True

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Open the bar at the trainer's step, which is above 0 in a resumed run."""
        if self._is_enabled:
            self._last_line_time = time.monotonic()
            self._bar = tqdm(
                desc="Training",
                total=trainer.max_steps,
                initial=trainer.global_step,
                unit="step",
                leave=not self._transient,
                dynamic_ncols=True,
                disable=None,  # tqdm then disables itself if there is no terminal.
            )

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        """Show the step before. At the end of that step, its metrics were not yet logged."""
        self._show(trainer, is_last=False)

    def on_train_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        """Show the final step, and close the bar."""
        self._show(trainer, is_last=True)
        self._close()

    def on_exception(self, *_: Any, **__: Any) -> None:
        """Close the bar, so that the error is printed on a line of its own."""
        self._close()

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _show(self, trainer: pl.Trainer, *, is_last: bool) -> None:
        if self._bar is None:
            return
        step = trainer.global_step
        metrics = trainer.progress_bar_metrics
        summary = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
        self._bar.set_postfix_str(summary, refresh=False)
        self._bar.update(step - self._bar.n)
        is_due = is_last or time.monotonic() - self._last_line_time > LINE_SECONDS
        if is_due and self._bar.disable and not self._transient:
            print(f"Step {step:,} of {trainer.max_steps:,}  {summary}", file=sys.stderr)
            self._last_line_time = time.monotonic()
