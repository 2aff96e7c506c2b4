"""What an encoder and a context network must provide. Subclass these to plug in your own."""

import inspect
from abc import ABCMeta, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from cpc.errors import require_positive
from cpc.positions import PADDING

State = tuple[Tensor, ...]  # What a context network remembers between two calls.


class _RemembersArguments(ABCMeta):
    """Stores the arguments of the outermost constructor, so that a subclass need do nothing."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        component = super().__call__(*args, **kwargs)
        signature = inspect.signature(component.__init__)
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()  # A later change of a default must not alter a stored model.
        component.arguments = {}
        for name, value in call.arguments.items():
            if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                component.arguments.update(value)
            else:
                component.arguments[name] = value
        return component


class Component(nn.Module, metaclass=_RemembersArguments):
    """An encoder or a context network: a module that a checkpoint can rebuild.

    Attributes:
        dim: The width of its output.
        arguments: What its constructor was given, which is recorded automatically.
    """

    arguments: dict[str, Any]

    def __init__(self, *, dim: int) -> None:
        super().__init__()
        require_positive(dim=dim)
        self.dim = int(dim)  # A NumPy integer would not load from a checkpoint.


class Encoder(Component):
    """Maps inputs to latents z [B, *S, Dz]. A subclass needs only a constructor and `forward`.

    No latent may depend on much later inputs, or on the rest of the batch. So no normalisation
    may span the batch or time.

    Attributes:
        hop: How many time steps of the input make one position of z. It is needed only for
            batches that have `lengths`.
        overlap: How many of the nearest positions share so much input that none may be a target.
        time_axis: The axis of the inputs along which the positions advance. If it is None, the
            check for causality accepts any axis.

    Example:
        ```python
        from torch import nn
        from cpc.models import Encoder

        class Sensors(Encoder):
            hop = 1

            def __init__(self, channels: int, dim: int = 32) -> None:
                super().__init__(dim=dim)
                self.linear = nn.Linear(channels, dim)

            def forward(self, inputs):  # [batch, time, channels] to [batch, time, dim]
                return self.linear(inputs).relu()
        ```
    """

    hop: int | None = None
    overlap = 0
    time_axis: int | None = None

    @abstractmethod
    def forward(self, inputs: Tensor) -> Tensor:
        """Map `inputs` [B, ...] to z [B, *S, Dz]."""

    def check(self, inputs: Tensor) -> None:
        """Refuse inputs that would give wrong features. Training checks its first batch alone."""

    def noise_dim(self, inputs: Tensor) -> int:
        """Return how many random numbers `training_views` needs for each of `inputs`."""
        return 0

    def training_views(self, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latents to predict and those that the context reads. Either may be augmented.

        `noise` [B, noise_dim] is standard normal, and the same however ranks share the batch.
        """
        z = self(inputs)
        return z, z

    def segment(self, z: Tensor, lengths: Tensor) -> Tensor:
        """Mark the positions [B, *S] of `z` with 0, or with PADDING beyond the `lengths` [B]."""
        segment = z.new_zeros(z.shape[:-1], dtype=torch.int32)
        if self.hop is None:
            return segment
        is_real = torch.arange(z.shape[1], device=z.device) < (lengths // self.hop)[:, None]
        return segment.where(is_real, PADDING)

    def inputs_seen(self, positions: int) -> int | None:
        """Return how many time steps of the input the first `positions` see, if that is known."""
        return None


class Context(Component):
    """Summarises latents causally along axis 1. Its constructor takes Dz as its first argument.

    Attributes:
        reads_sequences: True if it can read nothing but [B, T, Dz].
        directions: With 2 or 4, c consists of that many equal parts, each causal in its own
            direction through a grid: down, right, up and left.
    """

    reads_sequences = False
    directions = 1

    @abstractmethod
    def forward(
        self, z: Tensor, segment: Tensor | None = None, state: State | None = None
    ) -> tuple[Tensor, State]:
        """Map `z` [B, *S, Dz] to c [B, *S, Dc], and the state with which to go on.

        Memory is cleared wherever `segment` [B, *S] changes. None means one sequence a row, which
        also suits padding at the end, since a causal network cannot see it.
        """


def continuations(segment: Tensor, previous: Tensor) -> Tensor:
    """Mark where `segment` [B, T] stays as it was, given the number `previous` [B] before it."""
    return segment == torch.cat([previous[:, None], segment[:, :-1]], dim=1)
