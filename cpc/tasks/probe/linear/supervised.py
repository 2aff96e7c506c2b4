"""The paper's fully supervised row: the same network, trained on the labels themselves."""

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from cpc.data.shards.manifest import NO_LABEL
from cpc.tasks.probe.linear.labelling import Network
from cpc.tasks.training.schedule import scheduled


class Supervised(pl.LightningModule):
    def __init__(self, network: Network, classes: int) -> None:
        super().__init__()
        self.network, self.head = network.train().requires_grad_(), nn.Linear(network.dim, classes)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, targets = batch
        logits = self.head(self.network(inputs))
        return F.cross_entropy(logits.flatten(0, -2), targets.flatten(), ignore_index=NO_LABEL)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        optimizer = torch.optim.AdamW(self.parameters(), 1e-3, weight_decay=0.1, fused=True)
        return scheduled(optimizer, steps=self.trainer.max_steps, warmup_steps=100, decay_share=0.5)
