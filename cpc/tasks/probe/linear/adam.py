"""Logistic regression by Adam, for any number of features."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from cpc.tasks.probe.linear.classifier import Classifier, Standardiser
from cpc.tasks.probe.linear.store import LabelledFeatures
from cpc.tasks.training.schedule import scheduled

WHITENING_EPSILON = 1e-3
"""This is added to each variance, so that whitening does not blow up an axis that has none."""


class AdamClassifier(Classifier):
    """Multinomial logistic regression that minimises cross-entropy + penalty / 2 * |weights|^2.

    The weights act on standardised features. They are learned in whitened coordinates, which
    changes no optimum, but lets Adam reach it in a few epochs however the features correlate.

    Args:
        sample: The features [rows, dim] that give the statistics for standardising and whitening.
        num_classes: The number of classes.
        penalties: The L2 penalty of each head.
        hidden: If given, each head has a hidden layer of this many ReLU units.
        rank_weight: The factor on this rank's cross-entropy. Ranks may hold different numbers of
            rows, and this makes every row count the same.
        tags: For a multi-label task, which classes each label stands for [labels, classes]. Each
            class then has a binary logistic regression of its own.
    """

    whitener: Tensor
    tags: Tensor | None

    def __init__(
        self,
        sample: Tensor,
        num_classes: int,
        penalties: Sequence[float],
        *,
        hidden: int | None = None,
        rank_weight: float = 1.0,
        tags: Tensor | None = None,
    ) -> None:
        super().__init__(Standardiser(sample), penalties)
        self._rank_weight = rank_weight
        self.register_buffer("tags", None if tags is None else tags.float())
        variances, axes = self.standardise.principal_axes(sample)
        self.register_buffer("whitener", (axes * (variances + WHITENING_EPSILON).rsqrt()).float())

        heads = len(penalties)
        dim = sample.shape[1]
        self.weight = nn.Parameter(torch.zeros(heads, hidden or num_classes, dim))
        self.bias = nn.Parameter(torch.zeros(heads, hidden or num_classes, 1))
        self.output_weight: nn.Parameter | None = None
        self.output_bias: nn.Parameter | None = None
        if hidden:
            nn.init.normal_(self.weight, std=dim**-0.5)
            self.output_weight = nn.Parameter(torch.zeros(heads, num_classes, hidden))
            self.output_bias = nn.Parameter(torch.zeros(heads, num_classes, 1))
        if tags is not None:
            # Most tags are rare, and Adam would spend its steps on learning that.
            last_bias = self.bias if self.output_bias is None else self.output_bias
            nn.init.constant_(last_bias, -math.log(num_classes - 1))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits [heads, classes, rows], and the sum of squared weights [heads]."""
        weight = self.weight @ self.whitener.T
        # One matrix product serves all heads.
        products = weight.flatten(0, 1) @ self.standardise(features).T
        logits = products.unflatten(0, weight.shape[:2]) + self.bias
        squared_norms = weight.square().sum(dim=(1, 2))
        if self.output_weight is not None and self.output_bias is not None:
            logits = self.output_weight @ logits.relu() + self.output_bias
            squared_norms = squared_norms + self.output_weight.square().sum(dim=(1, 2))
        return logits, squared_norms

    def logits(self, features: Tensor) -> Tensor:
        """Return the logits [heads, classes, rows] for `features` [rows, dim]."""
        return self.forward(features)[0]

    def training_step(self, batch: LabelledFeatures) -> Tensor:
        """Return the sum of the heads' penalised losses. The heads share no parameter."""
        logits, squared_norms = self(batch.features)
        heads, num_classes, _ = logits.shape
        if self.tags is None:
            cross_entropy = F.cross_entropy(logits, batch.labels.expand(heads, -1))
        else:
            targets = self.tags[batch.labels].T.expand_as(logits)
            cross_entropy = F.binary_cross_entropy_with_logits(logits, targets) * num_classes
        loss: Tensor = cross_entropy * heads * self._rank_weight
        for penalty, squared_norm in zip(self.penalties, squared_norms, strict=True):
            loss = loss + penalty / 2 * squared_norm
        return loss

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        """Return Adam, with a learning rate that decays over the whole fit."""
        learning_rate = 0.01 if self.output_weight is None else 0.005
        optimizer = torch.optim.Adam(
            self.parameters(), learning_rate, betas=(0.9, 0.99), fused=True
        )
        return scheduled(optimizer, steps=self.trainer.max_steps, warmup_steps=0, decay_share=1.0)
