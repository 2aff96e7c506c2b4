"""What the probe's classifiers share: standardised features, and a head for each L2 penalty."""

from collections.abc import Sequence

import pytorch_lightning as pl
import torch
from torch import Tensor, nn


class Standardiser(nn.Module):
    """Gives each feature a mean of 0 and a variance of 1, as measured on `sample` [rows, dim].

    A feature that is constant in the sample becomes 0, so that its rounding errors count for
    nothing.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        deviation, mean = torch.std_mean(sample, dim=0)
        varies = deviation > 1e-6 * mean.abs()
        self.register_buffer("mean", mean)
        self.register_buffer("scale", (1 / deviation).where(varies, 0))

    def forward(self, features: Tensor) -> Tensor:
        """Return a standardised copy of `features` [rows, dim]."""
        return (features - self.mean).mul_(self.scale)

    def principal_axes(self, sample: Tensor) -> tuple[Tensor, Tensor]:
        """Return the variances [dim] and axes [dim, dim] of `sample` once it is standardised.

        Both are in float64, and each column of the axes is one axis.
        """
        standardised = self(sample)
        covariance = (standardised.T @ standardised).double() / len(sample)
        variances, axes = torch.linalg.eigh(covariance)
        return variances, axes


class Classifier(pl.LightningModule):
    """The base of classifiers that fit several heads side by side, one for each L2 penalty.

    Attributes:
        standardise: The module that standardises the features before the heads see them.
        penalties: The L2 penalty of each head.
    """

    def __init__(self, standardiser: Standardiser, penalties: Sequence[float]) -> None:
        super().__init__()
        self.standardise = standardiser
        self.penalties = penalties

    def logits(self, features: Tensor) -> Tensor:
        """Return the logits [heads, classes, rows] for `features` [rows, dim] on this device."""
        raise NotImplementedError

    @torch.no_grad()
    def cpu_logits(self, features: Tensor) -> Tensor:
        """Return `logits` on the CPU and with no gradient, for features on any device."""
        return self.logits(features.to(self.device)).cpu()
