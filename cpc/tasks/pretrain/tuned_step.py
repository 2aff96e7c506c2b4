"""The training step on its fast path, which is taken only once it agrees with the plain one."""

from contextlib import AbstractContextManager

import torch
from torch import Tensor

from cpc import ranks
from cpc.contrast import Objective, ObjectiveOutput
from cpc.models import Backbone
from cpc.tasks.pretrain import agreement
from cpc.tasks.pretrain.cuda_graph import GraphedLoss
from cpc.tasks.pretrain.plan import Plan
from cpc.tasks.pretrain.start_message import say
from cpc.tasks.pretrain.step import TrainingStep
from cpc.tasks.training.trial_weights import zeros_randomised


class TunedStep:
    """Runs `TrainingStep` compiled or as a CUDA graph, as `plan` says.

    Both suit a single shape, that of the `first` inputs, lengths and noise. A batch of any other
    shape, such as the last of an epoch, takes the plain step.
    """

    def __init__(
        self, backbone: Backbone, objective: Objective, plan: Plan, *first: Tensor
    ) -> None:
        self._plain = TrainingStep(backbone, objective, pieces=plan.pieces)
        self._tuned_shape = first[0].shape
        self._tuned = self._tune(plan, *first) if plan.compiled or plan.graphed else None

    def __call__(self, inputs: Tensor, lengths: Tensor, noise: Tensor) -> ObjectiveOutput:
        """Return the loss of a batch, as `TrainingStep` does."""
        if self._tuned is None or inputs.shape != self._tuned_shape:
            return self._plain.forward(inputs, lengths, noise)
        return ObjectiveOutput(*self._tuned(inputs, lengths, noise))

    def _tune(self, plan: Plan, *first: Tensor) -> agreement.Step | None:
        """Build the fast step, and return it if it agrees with the plain one on every rank."""
        plain = self._plain
        device = first[0].device
        module = TrainingStep(
            plain.backbone, plain.objective, compiled=plan.compiled, pieces=plan.pieces
        )
        with zeros_randomised(plain):
            with forked_rng(device):
                want = agreement.measure(plain, plain, *first)
            with forked_rng(device):
                tuned = GraphedLoss(module, *first) if plan.graphed else module.forward
            with forked_rng(device):
                got = agreement.measure(tuned, module, *first)
        error, where = max(ranks.from_all(agreement.largest_error(got, want)))
        if error <= agreement.tolerance(device.type):
            return tuned
        say(
            f"Warning: the tuned step is off by {error:.0%} in {where}, so this run takes "
            "the plain one, with no compilation or graph; please report `cpc check`."
        )
        return None


def forked_rng(device: torch.device) -> AbstractContextManager[None]:
    """Return a context that puts torch's global generators back, for the CPU and `device`."""
    forked: AbstractContextManager[None] = torch.random.fork_rng(
        devices=[device] if device.type == "cuda" else []
    )
    return forked
