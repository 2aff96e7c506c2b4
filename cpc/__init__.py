"""Contrastive Predictive Coding. Importing this package is cheap: torch loads on first use."""

from collections.abc import Sequence
from importlib import import_module
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cpc.models import Agent, Backbone
    from cpc.tasks.mi.estimator.estimate import Estimate

__version__ = "0.1.0"


def load(path: str | PathLike[str], *, trust: Sequence[str] = ()) -> "Backbone":
    """Load the frozen encoder and context of a run directory or checkpoint, in eval mode.

    Nothing outside `cpc` is imported unless its module or package is named in `trust`.
    """
    from cpc.runs.checkpoint import Checkpoint

    return Checkpoint.read(path).backbone(trust=trust)


def load_agent(path: str | PathLike[str], *, trust: Sequence[str] = ()) -> "Agent":
    """As `load`, with the policy of a run of an a2c recipe."""
    from cpc.runs.checkpoint import Checkpoint

    return Checkpoint.read(path).agent(trust=trust)


def estimate_mi(x: Any, y: Any, *, seed: int = 0, keep_repeats: bool = False) -> "Estimate":
    """A lower bound on the mutual information between the paired rows of two arrays, in nats.

    The rows must be independent draws. Rows that look like copies count as one draw, unless
    `keep_repeats`.
    """
    from cpc.tasks.mi.estimator.estimate import estimate

    return estimate(x, y, seed=seed, keep_repeats=keep_repeats)


def __getattr__(name: str) -> ModuleType:
    if name in ("bounds", "contrast", "models"):
        return import_module(f"cpc.{name}")
    raise AttributeError(f"module 'cpc' has no attribute {name!r}")
