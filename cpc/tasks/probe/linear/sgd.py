"""The paper's ImageNet probe: SGD on the features of fresh crops."""

import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.optim.lr_scheduler import MultiStepLR

from cpc.tasks.probe.linear.classifier import Classifier
from cpc.tasks.probe.linear.store import Labelled

BATCH_IMAGES = 2048
DROPS = 50 / 85, 75 / 85  # The paper has 50,000 steps at 0.1, 25,000 at 0.01 and 10,000 at 0.001.


class SGDProbe(Classifier):
    """One head, with no penalty."""

    def __init__(self, sample: Tensor, classes: int) -> None:
        super().__init__(sample, [0.0])
        self.weight = nn.Parameter(torch.zeros(classes, sample.shape[1]))
        self.bias = nn.Parameter(torch.zeros(classes))

    def logits(self, features: Tensor) -> Tensor:
        return F.linear(self.standardise(features), self.weight, self.bias).T[None]

    def training_step(self, batch: Labelled) -> Tensor:
        return F.cross_entropy(self.logits(batch.features), batch.labels[None])

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
        schedule = MultiStepLR(optimizer, [round(each * self.trainer.max_steps) for each in DROPS])
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
