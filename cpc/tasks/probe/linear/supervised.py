"""The paper's fully supervised baseline: the same network, trained on the labels themselves."""

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from cpc.data.shards.manifest import NO_LABEL
from cpc.tasks.probe.linear.extractor import FeatureExtractor
from cpc.tasks.training.schedule import scheduled


class SupervisedTraining(pl.LightningModule):
    """Unfreezes `extractor` and trains it in place, through a linear head that is not kept."""

    def __init__(self, extractor: FeatureExtractor, num_classes: int) -> None:
        super().__init__()
        self.extractor = extractor.train().requires_grad_()
        self.head = nn.Linear(extractor.dim, num_classes)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        """Return the mean cross-entropy over the labels [B] or [B, S], ignoring NO_LABEL."""
        inputs, labels = batch
        logits = self.head(self.extractor(inputs))
        return F.cross_entropy(logits.flatten(0, -2), labels.flatten(), ignore_index=NO_LABEL)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        """Return AdamW, with a short warm-up and a decay over the second half of the steps."""
        optimizer = torch.optim.AdamW(self.parameters(), 1e-3, weight_decay=0.1, fused=True)
        return scheduled(optimizer, steps=self.trainer.max_steps, warmup_steps=100, decay_share=0.5)
