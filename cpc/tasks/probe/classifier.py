"""Classifiers on standardised features: what they share, and the usual one."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from cpc import ranks
from cpc.tasks.probe.store import Labelled
from cpc.tasks.schedule import scheduled


class Accuracies(NamedTuple):
    """For each head of a classifier."""

    top1: list[float]
    top5: list[float]
    rows: int
    pairs: Counter[tuple[int, int]]  # Rows by true and chosen class, for the head asked about.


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

    def logits(self, features: Tensor) -> Tensor:
        """[heads, classes, rows]."""
        raise NotImplementedError

    @torch.no_grad()
    def accuracies(self, pieces: Iterable[Labelled], *, detail: int | None = None) -> Accuracies:
        """Over the `pieces` of all ranks."""
        hits, rows = torch.zeros(2, len(self.penalties), dtype=torch.int64), 0
        pairs: Counter[tuple[int, int]] = Counter()
        for features, labels in pieces:
            logits = self.logits(features.to(self.device))
            chosen = logits.topk(min(5, logits.shape[1]), dim=1).indices.cpu()
            if detail is not None:
                pairs.update(zip(labels.tolist(), chosen[detail, 0].tolist(), strict=True))
            is_hit = chosen == labels
            hits += torch.stack([is_hit[:, 0].sum(dim=1), is_hit.sum(dim=(1, 2))])
            rows += len(labels)
        hits, rows = torch.stack(ranks.from_all(hits)).sum(dim=0), sum(ranks.from_all(rows))
        top1, top5 = (hits.double() / rows).tolist()
        return Accuracies(top1, top5, rows, sum(ranks.from_all(pairs), Counter()))


class Probe(Classifier):
    """Multinomial logistic regression, minimising cross-entropy + penalty / 2 * |weights|^2.

    The weights act on standardised features. They are learned in whitened coordinates, which
    changes no optimum, but lets Adam reach it in a few passes however the features correlate.
    `hidden` adds a layer of that many ReLU units. `emphasis` scales this rank's errors, so that
    every row of every rank counts the same.
    """

    whitener: Tensor

    def __init__(
        self,
        sample: Tensor,
        classes: int,
        penalties: Sequence[float],
        *,
        hidden: int | None = None,
        emphasis: float = 1.0,
    ) -> None:
        super().__init__(sample, penalties)
        self._emphasis = emphasis
        standard = self.standardise(sample)
        variances, axes = torch.linalg.eigh((standard.T @ standard).double() / len(sample))
        self.register_buffer("whitener", (axes * (variances + 1e-3).rsqrt()).float())
        heads, dim = len(penalties), sample.shape[1]
        self.weight = nn.Parameter(torch.zeros(heads, hidden or classes, dim))
        self.bias = nn.Parameter(torch.zeros(heads, hidden or classes, 1))
        self.output_weight = nn.Parameter(torch.zeros(heads, classes, hidden)) if hidden else None
        self.output_bias = nn.Parameter(torch.zeros(heads, classes, 1), requires_grad=bool(hidden))
        if hidden:
            nn.init.normal_(self.weight, std=dim**-0.5)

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
        errors = F.cross_entropy(logits, batch.labels.expand(len(logits), -1))
        pairs = zip(self.penalties, squares, strict=True)
        return sum((a / 2 * b for a, b in pairs), errors * len(logits) * self._emphasis)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        rate = 0.01 if self.output_weight is None else 0.005
        optimizer = torch.optim.Adam(self.parameters(), rate, betas=(0.9, 0.99), fused=True)
        return scheduled(optimizer, steps=self.trainer.max_steps, warmup_steps=0, decay_share=1.0)
