"""The computation of one pretraining step, apart from Lightning."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cpc.contrast import Objective, ObjectiveOutput
from cpc.models import Backbone


class TrainingStep(nn.Module):
    """Inputs to loss, in fixed shapes and with no wait for the GPU.

    With several `pieces`, the encoder's activations are held for one piece of the batch at a time.
    """

    def __init__(
        self, backbone: Backbone, objective: Objective, *, compiled: bool, pieces: int = 1
    ) -> None:
        super().__init__()
        self.backbone, self.objective, self._pieces = backbone, objective, pieces
        objective.compiled = compiled
        views = type(backbone.encoder).training_views
        # A user's dropout must draw as it does uncompiled, so that the two can be compared.
        options: dict[str, Any] = {"fallback_random": True}
        self._views = torch.compile(views, dynamic=False, options=options) if compiled else views

    def forward(self, inputs: Tensor, lengths: Tensor, noise: Tensor) -> ObjectiveOutput:
        encoder = self.backbone.encoder
        if self._pieces == 1:
            targets, sources = self._views(encoder, inputs, noise)
        else:
            pieces = zip(inputs.chunk(self._pieces), noise.chunk(self._pieces), strict=True)
            views = [
                checkpoint(self._views, encoder, *each, use_reentrant=False) for each in pieces
            ]
            targets, sources = map(torch.cat, zip(*views, strict=True))
        c, _ = self.backbone.context(sources)
        outcome: ObjectiveOutput = self.objective(c, targets, encoder.segment(targets, lengths))
        return outcome
