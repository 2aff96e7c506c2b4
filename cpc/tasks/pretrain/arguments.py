"""Checks of those arguments of `Pretrain` that a slip would make train wrongly in silence."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import nn
from torch.optim import Optimizer

from cpc.contrast import Objective
from cpc.errors import InputError
from cpc.models import Backbone, Context, Encoder

DEFAULT_LEARNING_RATE = 2e-4
REPLACED_SETTINGS: dict[str, dict[str, float]] = {
    "optimizer": {"learning_rate": DEFAULT_LEARNING_RATE, "weight_decay": 0},
    "lr_scheduler": {"warmup_steps": 0, "decay_share": 0},
}
"""The settings, with their defaults, that each of these two arguments leaves unused."""


def make_backbone(encoder: Encoder, context: Callable[[int], Context]) -> Backbone:
    """Join `encoder` to a context network, or to the one that a function makes for its width."""
    if not isinstance(encoder, Encoder):
        raise InputError(
            f"the encoder is a {type(encoder).__name__}; give an instance of a class that derives "
            "from cpc.models.Encoder, so that a checkpoint can rebuild it."
        )
    network = context if isinstance(context, nn.Module) else context(encoder.dim)
    name = type(network).__name__
    if not isinstance(network, Context):
        raise InputError(
            f"the context is a {name}; use one such as cpc.models.LSTMContext, or derive yours "
            "from cpc.models.Context."
        )
    width = next(iter(network.arguments.values()), encoder.dim)
    if network is context and width != encoder.dim:
        raise InputError(
            f"the first argument of {name} is the width of z, which is {encoder.dim} and not "
            f"{width}; write {name}(encoder.dim, ...), and set the width of c with dim=."
        )
    return Backbone(encoder, network)


def require_all_used(factories: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """Refuse `factories` of an optimiser or scheduler beside the `settings` that they replace."""
    for argument, factory in factories.items():
        if factory is None:
            continue
        if not callable(factory):
            raise InputError(
                f"{argument} is a {type(factory).__name__}; pass a function that makes one, such "
                "as functools.partial of its class."
            )
        for name, default in REPLACED_SETTINGS[argument].items():
            if settings[name] != default:
                raise InputError(
                    f"{name} does nothing beside {argument}; drop it, and set that class's own "
                    "arguments with functools.partial."
                )


def require_heads_are_trained(optimizer: Optimizer, objective: Objective) -> None:
    """Refuse an optimiser that lacks heads which are still zero, since nothing could learn."""
    trained = {weight for group in optimizer.param_groups for weight in group["params"]}
    if objective.heads not in trained and not objective.heads.any():
        raise InputError(
            "the optimiser lacks the prediction heads, so nothing would learn; build it from "
            "the parameters that the function is given."
        )
