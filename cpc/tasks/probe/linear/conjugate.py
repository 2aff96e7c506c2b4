"""Logistic regression by conjugate gradients, for features that fit in memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.tasks.probe.linear.classifier import Classifier

MOST_ITERATIONS, TOLERANCE = 100, 1e-6  # The latter is about twice the loss that is left to gain.
CURVATURE = 0.15  # A usual p (1 - p), for the preconditioner.


class Fit(NamedTuple):
    weights: Tensor  # [classes, models, dim + 1]
    logits: Tensor  # [classes, models, N]


class Components(Classifier):
    """Standardised features on the principal axes of `sample`, and then a column of ones."""

    axes: Tensor
    variances: Tensor

    def __init__(self, sample: Tensor, penalties: Sequence[float]) -> None:
        super().__init__(sample, penalties)
        variances, axes = self.principal_axes(sample)
        self.register_buffer("axes", axes.to(sample))
        self.register_buffer("variances", F.pad(variances.clamp(min=0).to(sample), (0, 1), value=1))

    def project(self, features: Tensor) -> Tensor:
        return F.pad(self.standardise(features) @ self.axes, (0, 1), value=1)

    def fit(self, x: Tensor, labels: Tensor, masks: Tensor, classes: int) -> Iterator[Fit]:
        """For each penalty, the models trained on `masks` [models, N] of the projected rows `x`."""
        return _fit_side_by_side(x, self.variances, labels, masks, classes, self.penalties)


class SmallProbe(Components):
    """Solves the problem of `Probe` on all its rows at once, which is quicker for few rows."""

    weights: Tensor

    def __init__(
        self, features: Tensor, labels: Tensor, classes: int, penalties: Sequence[float]
    ) -> None:
        super().__init__(features, penalties)
        every = torch.ones(1, len(labels), dtype=torch.bool)
        fits = self.fit(self.project(features), labels, every, classes)
        self.register_buffer("weights", torch.stack([fit.weights[:, 0] for fit in fits]))
        self.to(features.device)  # So that Lightning's `device` is true.

    def logits(self, features: Tensor) -> Tensor:
        return self.weights @ self.project(features).T


@torch.no_grad()
def _fit_side_by_side(
    x: Tensor,
    variances: Tensor,
    labels: Tensor,
    masks: Tensor,
    classes: int,
    penalties: Sequence[float],
) -> Iterator[Fit]:
    """Each model minimises cross-entropy + penalty / 2 * |weights|^2, from its last solution.

    All share two matrix products an iteration, and one preconditioner.
    """
    labels, masks = labels.to(x.device), masks.to(x.device)
    truth = F.one_hot(labels, classes).T[:, None].to(x)
    shares = masks / masks.sum(dim=1, keepdim=True)
    weights = x.new_zeros(len(truth), len(masks), x.shape[1])
    logits = x.new_zeros(len(truth), *masks.shape)

    def dot(left: Tensor, right: Tensor) -> Tensor:
        return (left * right).sum(dim=(0, 2), keepdim=True)

    def times(left: Tensor, right: Tensor) -> Tensor:
        product = left[1:] @ right  # Over the classes all of these sum to zero.
        return torch.cat([-product.sum(dim=0, keepdim=True), product])

    for penalty in penalties:
        decay = F.pad(x.new_full([x.shape[1] - 1], penalty), (0, 1))  # The bias goes free.
        direction, before, earlier = (
            torch.zeros_like(weights),
            torch.zeros_like(weights),
            x.new_ones(()),
        )
        for _ in range(MOST_ITERATIONS):
            chances = logits.softmax(dim=0)
            gradient = times((chances - truth) * shares, x) + decay * weights
            scaled = gradient / (CURVATURE * variances + decay)
            if (left := dot(gradient, scaled)).max() < TOLERANCE:
                break
            momentum = ((left - dot(gradient, before)) / earlier).clamp(0, 1)
            direction, before, earlier = momentum * direction - scaled, scaled, left + 1e-30
            change = times(direction, x.T)
            spread = dot(chances * shares, (change - (chances * change).sum(dim=0)).square_())
            curvature = spread + dot(direction, decay * direction)
            # Newton's step along the line, held back where the logits would move far.
            step = -dot(gradient, direction) / (curvature + 1e-30)
            step /= (step.abs() * spread.sqrt()).clamp(min=1)
            weights += step * direction
            logits += step * change
        yield Fit(weights.clone(), logits.clone())
