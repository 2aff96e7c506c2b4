"""The computation of one pretraining step, apart from Lightning."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cpc.contrast import Objective, ObjectiveOutput
from cpc.models import Backbone


class TrainingStep(nn.Module):
    """Takes a batch to its loss: the encoder, then the context network, then the objective.

    Its shapes depend only on those of the batch, and it never waits for the GPU. So it can be
    compiled, and replayed as a CUDA graph.

    Args:
        backbone: The encoder and the context network.
        objective: The heads and the loss.
        compiled: Compile the encoder and the scoring.
        pieces: Encode the batch in this many pieces, and keep no activations of the encoder.
            The backward pass then computes them again, one piece at a time.
    """

    def __init__(
        self, backbone: Backbone, objective: Objective, *, compiled: bool = False, pieces: int = 1
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.objective = objective
        self._compiled = compiled
        self._pieces = pieces
        views = type(backbone.encoder).training_views
        # A user's dropout must draw as it does uncompiled, so that the two can be compared.
        options: dict[str, Any] = {"fallback_random": True}
        self._views = torch.compile(views, dynamic=False, options=options) if compiled else views

    def forward(self, inputs: Tensor, lengths: Tensor, noise: Tensor | None) -> ObjectiveOutput:
        """Return the loss of `inputs` [B, ...], which are padding beyond their `lengths` [B].

        `noise` [B, noise_dim] drives the augmentation. With None, nothing is augmented.
        """
        targets, sources = self._encode(inputs, noise)
        c, _ = self.backbone.context(sources)
        segment = self.backbone.encoder.segment(targets, lengths)
        output: ObjectiveOutput = self.objective(c, targets, segment, compiled=self._compiled)
        return output

    def _encode(self, inputs: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the latents to predict, and those that the context network reads."""
        encoder = self.backbone.encoder
        if noise is None:
            z = encoder(inputs)
            return z, z
        if self._pieces == 1:
            return self._views(encoder, inputs, noise)
        pieces = zip(inputs.chunk(self._pieces), noise.chunk(self._pieces), strict=True)
        views = [checkpoint(self._views, encoder, *piece, use_reentrant=False) for piece in pieces]
        targets, sources = zip(*views, strict=True)
        return torch.cat(targets), torch.cat(sources)
