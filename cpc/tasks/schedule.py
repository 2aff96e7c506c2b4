"""The learning-rate schedule of every task."""

from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


def scheduled(
    optimizer: Optimizer, *, steps: int, warmup_steps: int, decay_share: float
) -> OptimizerLRSchedulerConfig:
    """The rate rises over `warmup_steps`, holds, and falls to zero over the last `decay_share`."""

    def factor(step: int) -> float:
        rising = (step + 1) / max(1, warmup_steps)
        falling = (steps - step) / (decay_share * steps) if decay_share else 1.0
        return max(0.0, min(1.0, rising) * min(1.0, falling))

    schedule = LambdaLR(optimizer, factor)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
