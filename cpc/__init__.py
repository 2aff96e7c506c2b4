"""Contrastive Predictive Coding. Importing this package is cheap: torch loads on first use."""

from collections.abc import Sequence
from importlib import import_module
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cpc.models import Backbone

__version__ = "0.1.0"


def load(path: str | PathLike[str], *, trust: Sequence[str] = ()) -> "Backbone":
    """Load the frozen encoder and context of a run directory or checkpoint, in eval mode.

    Nothing outside `cpc` is imported unless its module or package is named in `trust`.
    """
    from cpc.runs.checkpoint import Checkpoint

    return Checkpoint.read(path).backbone(trust=trust)


def __getattr__(name: str) -> ModuleType:
    if name in ("bounds", "contrast", "models"):
        return import_module(f"cpc.{name}")
    raise AttributeError(f"module 'cpc' has no attribute {name!r}")
