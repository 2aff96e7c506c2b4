"""The computation of one pretraining step, apart from Lightning."""

import torch
from torch import Tensor, nn

from cpc.contrast import Objective, Outcome
from cpc.models import Backbone


class TrainingStep(nn.Module):
    """Inputs to loss, in fixed shapes and with no wait for the GPU."""

    def __init__(self, backbone: Backbone, objective: Objective, *, compiled: bool) -> None:
        super().__init__()
        self.backbone, self.objective = backbone, objective
        objective.compiled = compiled
        views = type(backbone.encoder).training_views
        self._views = torch.compile(views, dynamic=False) if compiled else views

    def forward(self, inputs: Tensor, lengths: Tensor, noise: Tensor) -> Outcome:
        encoder = self.backbone.encoder
        targets, sources = self._views(encoder, inputs, noise)
        c, _ = self.backbone.context(sources)
        outcome: Outcome = self.objective(c, targets, encoder.segment(targets, lengths))
        return outcome
