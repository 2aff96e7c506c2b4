"""Logistic regression by nonlinear conjugate gradients, for features that fit in memory.

Several models are fitted side by side, each on its own subset of the same N rows, as
cross-validation needs. They share two matrix products in each iteration, and one preconditioner.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.tasks.probe.linear.classifier import Classifier, Standardiser

MAX_ITERATIONS = 100
TOLERANCE = 1e-6
"""The squared preconditioned gradient at which a fit stops: about twice the loss left to gain."""
TYPICAL_CURVATURE = 0.15
"""A typical p (1 - p) for a predicted probability p. The preconditioner assumes it."""
_TINY = 1e-30  # This keeps a model that has converged exactly from dividing by zero.


class Solution(NamedTuple):
    """The models that were fitted with one penalty.

    Attributes:
        weights: The weights [classes, models, dim + 1] on the projected features. The last is the
            bias.
        logits: The logits [classes, models, N] of all rows, whether or not a model trained on them.
    """

    weights: Tensor
    logits: Tensor


class ConjugateGradientSolver(nn.Module):
    """Minimises cross-entropy + penalty / 2 * |weights|^2, for each of several penalties.

    It works on the principal components of the features, where a diagonal preconditioner is
    enough.

    Args:
        sample: The features [rows, dim] that give the standardisation and the principal axes.
        penalties: The L2 penalties. Each fit starts from the solution of the one before.
    """

    axes: Tensor
    variances: Tensor

    def __init__(self, sample: Tensor, penalties: Sequence[float]) -> None:
        super().__init__()
        self.penalties = penalties
        self.standardise = Standardiser(sample)
        variances, axes = self.standardise.principal_axes(sample)
        self.register_buffer("axes", axes.to(sample))
        self.register_buffer("variances", _append_one(variances.clamp(min=0).to(sample)))

    def project(self, features: Tensor) -> Tensor:
        """Turn `features` [N, dim] into principal components and a 1 for the bias [N, dim + 1]."""
        return _append_one(self.standardise(features) @ self.axes)

    @torch.no_grad()
    def solve(
        self, inputs: Tensor, labels: Tensor, masks: Tensor, num_classes: int
    ) -> Iterator[Solution]:
        """Yield the solution for each penalty in turn.

        Args:
            inputs: The output [N, dim + 1] of `project`.
            labels: The class [N] of each row.
            masks: Whether each model trains on each row [models, N].
            num_classes: The number of classes.
        """
        masks = masks.to(inputs.device)
        targets = F.one_hot(labels.to(inputs.device), num_classes).T[:, None].to(inputs)
        row_weights = masks / masks.sum(dim=1, keepdim=True)
        solution = Solution(
            weights=inputs.new_zeros(num_classes, len(masks), inputs.shape[1]),
            logits=inputs.new_zeros(num_classes, *masks.shape),
        )
        for penalty in self.penalties:
            self._minimise(solution, inputs, targets, row_weights, penalty)
            yield Solution(solution.weights.clone(), solution.logits.clone())

    def _minimise(
        self,
        solution: Solution,
        inputs: Tensor,
        targets: Tensor,
        row_weights: Tensor,
        penalty: float,
    ) -> None:
        """Improve `solution` in place until every model has converged."""
        weights, logits = solution
        # The bias is not penalised.
        decay = F.pad(inputs.new_full([inputs.shape[1] - 1], penalty), (0, 1))
        preconditioner = TYPICAL_CURVATURE * self.variances + decay
        direction = torch.zeros_like(weights)
        previous_scaled = torch.zeros_like(weights)
        previous_norm = inputs.new_ones(())
        for _ in range(MAX_ITERATIONS):
            probabilities = logits.softmax(dim=0)
            residuals = (probabilities - targets) * row_weights
            gradient = _zero_sum_matmul(residuals, inputs) + decay * weights
            scaled = gradient / preconditioner
            norm = _dot(gradient, scaled)
            if norm.max() < TOLERANCE:
                break

            # The new direction follows Polak and Ribière's formula.
            momentum = ((norm - _dot(gradient, previous_scaled)) / previous_norm).clamp(0, 1)
            direction = momentum * direction - scaled
            previous_scaled = scaled
            previous_norm = norm + _TINY

            # The step is Newton's along that direction, shortened if the logits would move far.
            logit_change = _zero_sum_matmul(direction, inputs.T)
            centred_change = logit_change - (probabilities * logit_change).sum(dim=0)
            change_variance = _dot(probabilities * row_weights, centred_change.square_())
            curvature = change_variance + _dot(direction, decay * direction)
            step = -_dot(gradient, direction) / (curvature + _TINY)
            step /= (step.abs() * change_variance.sqrt()).clamp(min=1)
            weights += step * direction
            logits += step * logit_change


class ConjugateGradientClassifier(Classifier):
    """Solves the problem of `AdamClassifier` on all rows at once, which is quicker for few rows.

    The constructor fits it to `features` [rows, dim] and their `labels` [rows].
    """

    weights: Tensor

    def __init__(
        self, features: Tensor, labels: Tensor, num_classes: int, penalties: Sequence[float]
    ) -> None:
        solver = ConjugateGradientSolver(features, penalties)
        super().__init__(solver.standardise, penalties)
        self.solver = solver
        all_rows = torch.ones(1, len(labels), dtype=torch.bool)
        solutions = solver.solve(solver.project(features), labels, all_rows, num_classes)
        weights = torch.stack([solution.weights[:, 0] for solution in solutions])
        self.register_buffer("weights", weights)
        self.to(features.device)  # Lightning updates its `device` attribute only in `to`.

    def logits(self, features: Tensor) -> Tensor:
        """Return the logits [heads, classes, rows] for `features` [rows, dim]."""
        return self.weights @ self.solver.project(features).T


def _append_one(values: Tensor) -> Tensor:
    return F.pad(values, (0, 1), value=1)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    """Return each model's inner product [1, models, 1] of two tensors [classes, models, any]."""
    return (left * right).sum(dim=(0, 2), keepdim=True)


def _zero_sum_matmul(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right`, where `left` [classes, models, any] sums to zero over the classes.

    The product then does too, so the first class follows from the others and is not multiplied.
    """
    product = left[1:] @ right
    return torch.cat([-product.sum(dim=0, keepdim=True), product])
