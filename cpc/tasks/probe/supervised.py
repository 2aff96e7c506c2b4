"""The paper's fully supervised row: the same network, trained on the labels themselves."""

from collections.abc import Iterator
from itertools import count

import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from cpc.data.batches import Batches
from cpc.data.decoders import AudioWindows
from cpc.data.shards import Integers
from cpc.models import AudioEncoder, Backbone
from cpc.tasks.probe.frames import UNLABELLED, Labelling
from cpc.tasks.schedule import scheduled

BATCH_SIZE = 8


class Supervised(pl.LightningModule):
    def __init__(self, backbone: Backbone, classes: int, *, features: str) -> None:
        super().__init__()
        self.backbone, self._features = backbone.train().requires_grad_(), features
        backbone.context.requires_grad_(features == "c")
        self.head = nn.Linear(
            (backbone.context if features == "c" else backbone.encoder).dim, classes
        )

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, targets = batch
        logits = self.head(getattr(self.backbone(inputs), self._features))
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=UNLABELLED)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        optimizer = torch.optim.AdamW(self.parameters(), 1e-3, weight_decay=0.1, fused=True)
        return scheduled(optimizer, steps=self.trainer.max_steps, warmup_steps=100, decay_share=0.5)


def labelled_windows(
    labelling: Labelling, items: Integers, encoder: AudioEncoder, *, seed: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Random windows [B, samples] of `items` with their labels [B, T], without end."""
    decoder = AudioWindows()
    batches = Batches(labelling.shards, items, decoder, batch_size=BATCH_SIZE, seed=seed)
    for number in count():
        chosen, starts = batches.windows(number)
        starts -= starts % encoder.hop  # Keeps frames where they lie in the whole recording.
        targets = labelling.of_windows(chosen, starts, decoder.window, encoder)
        yield decoder.decode(labelling.shards, chosen, starts), targets
