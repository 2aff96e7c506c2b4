"""The paper's ImageNet classifier, which SGD fits to the features of new random crops."""

import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.optim.lr_scheduler import MultiStepLR

from cpc.tasks.probe.linear.classifier import Classifier, Standardiser
from cpc.tasks.probe.linear.store import LabelledFeatures

BATCH_SIZE = 2048
"""The images in one step, over all ranks."""
MILESTONES = (50 / 85, 75 / 85)
"""The shares of the steps after which the learning rate falls tenfold.

The paper has 50,000 steps at 0.1, 25,000 at 0.01 and 10,000 at 0.001.
"""


class SGDClassifier(Classifier):
    """A linear classifier with one head and no penalty. `sample` [rows, dim] standardises it."""

    def __init__(self, sample: Tensor, num_classes: int) -> None:
        super().__init__(Standardiser(sample), penalties=[0.0])
        self.weight = nn.Parameter(torch.zeros(num_classes, sample.shape[1]))
        self.bias = nn.Parameter(torch.zeros(num_classes))

    def logits(self, features: Tensor) -> Tensor:
        """Return the logits [1, classes, rows] for `features` [rows, dim]."""
        return F.linear(self.standardise(features), self.weight, self.bias).T[None]

    def training_step(self, batch: LabelledFeatures) -> Tensor:
        """Return the mean cross-entropy of the batch."""
        return F.cross_entropy(self.logits(batch.features), batch.labels[None])

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        """Return SGD with momentum, and the paper's schedule scaled to the trainer's steps."""
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
        milestones = [round(share * self.trainer.max_steps) for share in MILESTONES]
        schedule = MultiStepLR(optimizer, milestones)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
