"""Multinomial logistic regression, fitted for several penalties at once."""

from collections.abc import Iterable

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from cpc import ranks
from cpc.tasks.probe.store import Labelled
from cpc.tasks.schedule import scheduled

PENALTIES = (1e-3, 1e-4, 1e-5, 1e-7)


class Probe(pl.LightningModule):
    """One head for each of PENALTIES, minimising cross-entropy + penalty / 2 * |weights|^2.

    The weights act on standardised features. They are learned in whitened coordinates, which
    changes no optimum, but lets Adam reach it in a few passes however the features correlate.
    `sample` [frames, dim] gives those statistics. `hidden` adds a layer of that many ReLU units.
    `emphasis` scales this rank's errors, so that every frame of every rank counts the same.
    """

    mean: Tensor
    scale: Tensor
    whitener: Tensor

    def __init__(
        self, sample: Tensor, classes: int, *, hidden: int | None = None, emphasis: float = 1.0
    ) -> None:
        super().__init__()
        self._emphasis = emphasis
        deviation, mean = torch.std_mean(sample, dim=0)
        scale = (1 / deviation).where(deviation > 1e-6 * mean.abs(), 0)  # Constants get no say.
        standard = (sample - mean) * scale
        variances, axes = torch.linalg.eigh((standard.T @ standard).double() / len(sample))
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)
        self.register_buffer("whitener", (axes * (variances + 1e-3).rsqrt()).float())
        heads, dim = len(PENALTIES), len(mean)
        self.weight = nn.Parameter(torch.zeros(heads, hidden or classes, dim))
        self.bias = nn.Parameter(torch.zeros(heads, hidden or classes, 1))
        self.output_weight = nn.Parameter(torch.zeros(heads, classes, hidden)) if hidden else None
        self.output_bias = nn.Parameter(torch.zeros(heads, classes, 1), requires_grad=bool(hidden))
        if hidden:
            nn.init.normal_(self.weight, std=dim**-0.5)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [heads, classes, frames], and each head's sum of squared weights."""
        weight = self.weight @ self.whitener.T
        standard = (features - self.mean).mul_(self.scale)
        logits = (weight.flatten(0, 1) @ standard.T).unflatten(0, weight.shape[:2]) + self.bias
        squares = weight.square().sum(dim=(1, 2))
        if self.output_weight is not None:
            logits = self.output_weight @ logits.relu() + self.output_bias
            squares = squares + self.output_weight.square().sum(dim=(1, 2))
        return logits, squares

    def training_step(self, batch: Labelled) -> Tensor:
        logits, squares = self(batch.features)
        errors = F.cross_entropy(logits, batch.labels.expand(len(logits), -1))
        penalties = (penalty / 2 * each for penalty, each in zip(PENALTIES, squares, strict=True))
        return sum(penalties, errors * len(logits) * self._emphasis)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        rate = 0.01 if self.output_weight is None else 0.005
        optimizer = torch.optim.Adam(self.parameters(), rate, betas=(0.9, 0.99), fused=True)
        return scheduled(optimizer, steps=self.trainer.max_steps, warmup_steps=0, decay_share=1.0)

    @torch.no_grad()
    def accuracies(self, pieces: Iterable[Labelled]) -> tuple[list[float], int]:
        """Each head's accuracy over the `pieces` of all ranks, and the number of frames."""
        hits, frames = torch.zeros(len(PENALTIES), dtype=torch.int64), 0
        for features, labels in pieces:
            logits, _ = self(features.to(self.device))
            hits += (logits.max(dim=1).indices.cpu() == labels).sum(dim=1)
            frames += len(labels)
        hits, frames = torch.stack(ranks.from_all(hits)).sum(dim=0), sum(ranks.from_all(frames))
        return [count / frames for count in hits.tolist()], frames
