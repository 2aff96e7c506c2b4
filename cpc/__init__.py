"""Contrastive Predictive Coding. Importing this package is cheap: torch loads on first use."""

from collections.abc import Sequence
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cpc.data.loading.module import ShardDataModule
    from cpc.hardware import fastest_precision
    from cpc.models import Agent, Backbone
    from cpc.tasks.mi.estimator.estimate import Estimate
    from cpc.tasks.pretrain import Pretrain

__version__ = "0.1.0"
__all__ = ["Pretrain", "ShardDataModule", "estimate_mi", "fastest_precision", "load", "load_agent"]

_SUBPACKAGES = "bounds", "contrast", "models"
_DEFINING_MODULES = {
    "Pretrain": "cpc.tasks.pretrain",
    "ShardDataModule": "cpc.data.loading.module",
    "fastest_precision": "cpc.hardware",
}


def load(path: str | PathLike[str], *, trust: Sequence[str] = ()) -> "Backbone":
    """Load a trained encoder and context network, frozen and in eval mode.

    Args:
        path: A run directory, or a checkpoint file.
        trust: The modules or packages from which a user's own networks may be imported.

    Example:
        ```python
        import cpc
        import torch

        model = cpc.load("runs/a")
        z, c = model(torch.zeros(1, 16000))  # Each is [batch, frames, dim].
        ```
    """
    from cpc.runs.checkpoint import Checkpoint

    return Checkpoint.read(path).backbone(trust=trust)


def load_agent(path: str | PathLike[str], *, trust: Sequence[str] = ()) -> "Agent":
    """Load the agent of an A2C run, with its policy. The arguments are those of `load`."""
    from cpc.runs.checkpoint import Checkpoint

    return Checkpoint.read(path).agent(trust=trust)


def estimate_mi(x: Any, y: Any, *, seed: int = 0, keep_repeats: bool = False) -> "Estimate":
    """Estimate a lower bound on the mutual information between two arrays, in nats.

    Args:
        x: An array [rows, ...], whose rows are independent draws.
        y: An array with the same number of rows, each paired with that of `x`.
        seed: Seeds the split of the rows, and the critic.
        keep_repeats: Count rows that look like copies as separate draws, and not as one.
    """
    from cpc.tasks.mi.estimator.estimate import estimate

    return estimate(x, y, seed=seed, keep_repeats=keep_repeats)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"cpc.{name}")
    if name in _DEFINING_MODULES:
        return getattr(import_module(_DEFINING_MODULES[name]), name)
    raise AttributeError(f"module 'cpc' has no attribute {name!r}")
