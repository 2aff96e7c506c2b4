"""The learning-rate schedule of every task."""

import pytorch_lightning as pl
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from cpc.errors import InputError


def require_steps(trainer: pl.Trainer) -> None:
    """Refuse a trainer that would not take a fixed number of whole steps."""
    if trainer.max_steps < 1 or trainer.max_epochs not in (None, -1):
        raise InputError("training has no epochs; set --trainer.max_steps instead.")
    if trainer.precision in ("16-true", "bf16-true"):
        raise InputError("16-bit weights lose small updates; use precision bf16-mixed.")


def rate_factor(step: int, *, steps: int, warmup_steps: int, decay_share: float) -> float:
    """The rate rises over `warmup_steps`, holds, and falls to zero over the last `decay_share`."""
    rising = (step + 1) / max(1, warmup_steps)
    falling = (steps - step) / (decay_share * steps) if decay_share else 1.0
    return max(0.0, min(1.0, rising) * min(1.0, falling))


def scheduled(
    optimizer: Optimizer, *, steps: int, warmup_steps: int, decay_share: float
) -> OptimizerLRSchedulerConfig:
    """Have the optimiser follow `rate_factor` at every step."""

    def factor(step: int) -> float:
        return rate_factor(step, steps=steps, warmup_steps=warmup_steps, decay_share=decay_share)

    schedule = LambdaLR(optimizer, factor)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def follow_schedule(trainer: pl.Trainer) -> None:
    """Set this step's rate afresh: a checkpoint holds that of a run which may have been shorter."""
    for config in trainer.lr_scheduler_configs:
        if isinstance(schedule := config.scheduler, LambdaLR):
            for group, factor in zip(schedule.optimizer.param_groups, schedule.lr_lambdas):  # noqa: B905
                group["lr"] = group["initial_lr"] * factor(trainer.global_step)
