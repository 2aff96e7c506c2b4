"""A forward and backward pass replayed as one CUDA graph, which spares about 1,000 launches."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn


class GraphedLoss:
    """Stands in for `module(*inputs)`, whose first output is the loss, for inputs of one shape.

    The graph runs on a copy of the module, into which the weights are loaded at each call, and
    hands back fresh gradients. So unlike torch.cuda.make_graphed_callables it can be made after
    DDP has wrapped the module, and stays right when gradients accumulate or weights move.
    """

    def __init__(self, module: nn.Module, *inputs: Tensor) -> None:
        shadow = deepcopy(module, {id(buffer): buffer for buffer in module.buffers()})
        self._weights = [weight for weight in module.parameters() if weight.requires_grad]
        shadow_weights = [weight for weight in shadow.parameters() if weight.requires_grad]
        inputs = tuple(tensor.clone() for tensor in inputs)
        autocast = torch.autocast(
            "cuda",
            torch.get_autocast_dtype("cuda"),
            enabled=torch.is_autocast_enabled("cuda"),
            cache_enabled=False,
        )

        def run() -> tuple[list[Tensor], tuple[Tensor, ...]]:
            with autocast:
                outputs = shadow(*inputs)
            with torch.autocast("cuda", enabled=False):
                gradients = torch.autograd.grad(outputs[0], shadow_weights, materialize_grads=True)
            return [output.detach() for output in outputs], gradients

        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(2):  # Compilation and library set-up cannot be captured.
                run()
        self._graph = torch.cuda.CUDAGraph()
        # Thread-local, because the loader pins memory on another thread meanwhile.
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._outputs, self.gradients = run()
        self._shadow = shadow  # The graph reads its memory.
        self._slots = [*inputs, *(weight.detach() for weight in shadow_weights)]

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Replay the graph on `inputs`. Call backward on the loss before the next call."""
        with torch.no_grad():
            for slot, tensor in zip(self._slots, inputs, strict=False):
                slot.copy_(tensor)
            torch.foreach.copy_(self._slots[len(inputs) :], list(self._weights))
        self._graph.replay()
        loss, *others = [output.clone() for output in self._outputs]
        return _KnownGradients.apply(loss, self.gradients, *self._weights), *others


class _KnownGradients(torch.autograd.Function):
    """Joins a loss to its weights, with the gradients that the graph has already computed."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: tuple[Tensor, ...], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.view_as(loss)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch.foreach.mul(ctx.gradients, upstream)
