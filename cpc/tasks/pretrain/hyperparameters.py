"""The arguments of `Pretrain` as plain data, from which a checkpoint rebuilds it."""

import inspect
from collections.abc import Sequence
from typing import Any

from cpc.errors import InputError
from cpc.runs.checkpoint import Checkpoint
from cpc.tasks.pretrain.arguments import REPLACED_SETTINGS

NOT_PLAIN = ("encoder", "context", "optimizer", "lr_scheduler")


def of_networks(description: dict[str, Any]) -> dict[str, Any]:
    """Return the encoder and the context of a checkpoint's `description`, as a recipe has them."""
    context = description["context"]
    chosen = list(context["init_args"].items())[1:]  # The first is the encoder's width.
    return {"encoder": description["encoder"], "context": context | {"init_args": dict(chosen)}}


def constructor_arguments(
    module_type: type, checkpoint: Checkpoint, trust: Sequence[str], overrides: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments with which `module_type` was built, with `overrides` in their place."""
    if "objective" not in checkpoint.about:
        raise InputError(f"{checkpoint.path} holds an agent; load it with cpc.load_agent.")
    stored = _stored_arguments(checkpoint)
    for argument, replaced in REPLACED_SETTINGS.items():
        if overrides.get(argument):
            stored = {name: value for name, value in stored.items() if name not in replaced}
    if "encoder" not in overrides:
        stored["encoder"] = checkpoint.new_encoder(trust)
    if "context" not in overrides:
        stored["context"] = checkpoint.new_context(trust)
    parameters = inspect.signature(module_type).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        stored = {name: value for name, value in stored.items() if name in parameters}
    return stored | overrides


def _stored_arguments(checkpoint: Checkpoint) -> dict[str, Any]:
    """Gather the plain arguments. Those of the heads and the run serve if there are no others."""
    derived = "latent_dim", "context_dim", "directions"
    stored = dict(checkpoint.about["objective"])
    if checkpoint.run:
        stored |= checkpoint.run["config"]["model"]
    stored |= checkpoint.content.get("hyper_parameters", {})
    return {
        name: value
        for name, value in stored.items()
        # LightningCLI adds names with an underscore, which Lightning would import and call.
        if name not in (*NOT_PLAIN, *derived) and not name.startswith("_")
    }
