"""Classifiers on standardised features: what they share, and the usual one."""

import math
from collections.abc import Sequence

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from cpc.tasks.probe.linear.store import Labelled
from cpc.tasks.training.schedule import scheduled


def mean_and_scale(sample: Tensor) -> tuple[Tensor, Tensor]:
    """What standardises the columns of `sample` [rows, dim]. A constant one gets no say."""
    deviation, mean = torch.std_mean(sample, dim=0)
    return mean, (1 / deviation).where(deviation > 1e-6 * mean.abs(), 0)


class Classifier(pl.LightningModule):
    """A head for each of `penalties`. `sample` [rows, dim] gives the features' statistics."""

    mean: Tensor
    scale: Tensor

    def __init__(self, sample: Tensor, penalties: Sequence[float]) -> None:
        super().__init__()
        self.penalties = penalties
        mean, scale = mean_and_scale(sample)
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean).mul_(self.scale)

    def principal_axes(self, sample: Tensor) -> tuple[Tensor, Tensor]:
        """The variances [dim] and axes [dim, dim] of the standardised `sample`, in float64."""
        standard = self.standardise(sample)
        variances, axes = torch.linalg.eigh((standard.T @ standard).double() / len(sample))
        return variances, axes

    def logits(self, features: Tensor) -> Tensor:
        """[heads, classes, rows]."""
        raise NotImplementedError

    @torch.no_grad()
    def answer(self, features: Tensor) -> Tensor:
        """The logits, from the CPU and back to it."""
        return self.logits(features.to(self.device)).cpu()


class Probe(Classifier):
    """Multinomial logistic regression, minimising cross-entropy + penalty / 2 * |weights|^2.

    The weights act on standardised features. They are learned in whitened coordinates, which
    changes no optimum, but lets Adam reach it in a few passes however the features correlate.
    `hidden` adds a layer of that many ReLU units. `emphasis` scales this rank's errors, so that
    every row of every rank counts the same. With `tags` [combinations, classes], a label is a row
    of those, and each class has a logistic regression of its own.
    """

    whitener: Tensor
    tags: Tensor | None

    def __init__(
        self,
        sample: Tensor,
        classes: int,
        penalties: Sequence[float],
        *,
        hidden: int | None = None,
        emphasis: float = 1.0,
        tags: Tensor | None = None,
    ) -> None:
        super().__init__(sample, penalties)
        self._emphasis = emphasis
        self.register_buffer("tags", None if tags is None else tags.float())
        variances, axes = self.principal_axes(sample)
        self.register_buffer("whitener", (axes * (variances + 1e-3).rsqrt()).float())
        heads, dim = len(penalties), sample.shape[1]
        self.weight = nn.Parameter(torch.zeros(heads, hidden or classes, dim))
        self.bias = nn.Parameter(torch.zeros(heads, hidden or classes, 1))
        self.output_weight = nn.Parameter(torch.zeros(heads, classes, hidden)) if hidden else None
        self.output_bias = nn.Parameter(torch.zeros(heads, classes, 1), requires_grad=bool(hidden))
        if hidden:
            nn.init.normal_(self.weight, std=dim**-0.5)
        if tags is not None:  # Most tags are rare, and Adam would spend its steps on learning that.
            nn.init.constant_(self.output_bias if hidden else self.bias, -math.log(classes - 1))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [heads, classes, rows], and each head's sum of squared weights."""
        weight, standard = self.weight @ self.whitener.T, self.standardise(features)
        logits = (weight.flatten(0, 1) @ standard.T).unflatten(0, weight.shape[:2]) + self.bias
        squares = weight.square().sum(dim=(1, 2))
        if self.output_weight is not None:
            logits = self.output_weight @ logits.relu() + self.output_bias
            squares = squares + self.output_weight.square().sum(dim=(1, 2))
        return logits, squares

    def logits(self, features: Tensor) -> Tensor:
        return self.forward(features)[0]

    def training_step(self, batch: Labelled) -> Tensor:
        logits, squares = self(batch.features)
        if self.tags is None:
            errors = F.cross_entropy(logits, batch.labels.expand(len(logits), -1))
        else:
            truth = self.tags[batch.labels].T.expand_as(logits)
            errors = F.binary_cross_entropy_with_logits(logits, truth) * logits.shape[1]
        pairs = zip(self.penalties, squares, strict=True)
        return sum((a / 2 * b for a, b in pairs), errors * len(logits) * self._emphasis)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        rate = 0.01 if self.output_weight is None else 0.005
        optimizer = torch.optim.Adam(self.parameters(), rate, betas=(0.9, 0.99), fused=True)
        return scheduled(optimizer, steps=self.trainer.max_steps, warmup_steps=0, decay_share=1.0)
