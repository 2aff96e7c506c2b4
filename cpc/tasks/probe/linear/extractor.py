"""The part of a network whose output is probed."""

from typing import Self

from torch import Tensor, nn

from cpc.models import Backbone, Context, Encoder


class FeatureExtractor(nn.Module):
    """An encoder, followed by a context network if the contexts are probed.

    Args:
        encoder: It gives the latents z.
        context: It gives the contexts c. With None, the features are the latents.
        view: How pretraining presented the inputs, such as the size of an image's crop.

    Attributes:
        dim: The width of the features.
    """

    def __init__(self, encoder: Encoder, context: Context | None, view: dict[str, int]) -> None:
        super().__init__()
        self.encoder = encoder
        self.context = context
        self.view = view
        self.dim = encoder.dim if context is None else context.dim

    @classmethod
    def from_backbone(cls, backbone: Backbone, features: str, view: dict[str, int]) -> Self:
        """Wrap `backbone` so that it gives its contexts ("c") or its latents ("z")."""
        return cls(backbone.encoder, backbone.context if features == "c" else None, view)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return features [B, S, dim] for sequences, or [B, dim] as the mean over a grid."""
        features: Tensor = self.encoder(inputs)
        if self.context is not None:
            features, _ = self.context(features)
        is_grid = features.ndim == 4
        return features.mean(dim=(1, 2)) if is_grid else features
