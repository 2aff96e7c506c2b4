"""The default learning-rate schedule of every task: a warm-up, a plateau and a decay."""

import math

import pytorch_lightning as pl
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from cpc.errors import InputError


class WarmupDecay(LambdaLR):
    """Scales an optimiser's learning rate by `rate_factor`, in a run of `steps` steps."""

    def __init__(
        self, optimizer: Optimizer, *, steps: float, warmup_steps: int, decay_share: float
    ) -> None:
        def factor(step: int) -> float:
            return rate_factor(
                step, steps=steps, warmup_steps=warmup_steps, decay_share=decay_share
            )

        super().__init__(optimizer, factor)


def rate_factor(step: int, *, steps: float, warmup_steps: int, decay_share: float) -> float:
    """Rise from 0 to 1 over `warmup_steps`, hold, and fall to 0 over the last `decay_share`."""
    rising = (step + 1) / max(1, warmup_steps)
    falling = (steps - step) / (decay_share * steps) if decay_share else 1.0
    return max(0.0, min(1.0, rising) * min(1.0, falling))


def scheduled(
    optimizer: Optimizer, *, steps: float, warmup_steps: int, decay_share: float
) -> OptimizerLRSchedulerConfig:
    """Return what `configure_optimizers` must, for `optimizer` to follow `WarmupDecay`."""
    if decay_share and math.isinf(steps):
        raise InputError("decay_share needs the length of the run; set the trainer's max_steps.")
    schedule = WarmupDecay(
        optimizer, steps=steps, warmup_steps=warmup_steps, decay_share=decay_share
    )
    return with_scheduler(optimizer, schedule)


def with_scheduler(optimizer: Optimizer, scheduler: LRScheduler) -> OptimizerLRSchedulerConfig:
    """Return what `configure_optimizers` must, for a user's own `scheduler`."""
    if isinstance(scheduler, ReduceLROnPlateau):
        monitor = getattr(scheduler, "monitor", "val/loss")  # LightningCLI's version has one.
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "monitor": monitor},
        }
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def planned_steps(trainer: pl.Trainer) -> float:
    """Return how many optimiser steps `trainer` will take, or infinity if nobody can tell."""
    if trainer.max_steps > 0 and trainer.max_epochs in (None, -1):
        return trainer.max_steps
    steps = trainer.estimated_stepping_batches
    return steps if steps > 0 else math.inf


def follow_schedule(trainer: pl.Trainer) -> None:
    """Set this step's rate afresh: a checkpoint holds that of a run which may have been shorter."""
    for config in trainer.lr_scheduler_configs:
        schedule = config.scheduler
        if isinstance(schedule, WarmupDecay):
            groups = schedule.optimizer.param_groups
            for group, factor in zip(groups, schedule.lr_lambdas, strict=False):
                group["lr"] = group["initial_lr"] * factor(trainer.global_step)


def require_steps(trainer: pl.Trainer) -> None:
    """Refuse a trainer that counts epochs, for data that never ends."""
    if trainer.max_steps < 1 or trainer.max_epochs not in (None, -1):
        raise InputError("training has no epochs; set --trainer.max_steps instead.")


def require_wide_weights(trainer: pl.Trainer) -> None:
    """Refuse a precision that keeps the weights themselves in 16 bits."""
    if trainer.precision in ("16-true", "bf16-true"):
        raise InputError("16-bit weights lose small updates; use precision bf16-mixed.")
