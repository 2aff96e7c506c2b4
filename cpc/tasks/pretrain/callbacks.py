"""What pretraining adds when its data are shards, and when it must resume exactly."""

from typing import TYPE_CHECKING, Any, cast

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import rank_zero_info
from torch.nn.parallel import DistributedDataParallel

from cpc import ranks
from cpc.data.loading.batches import Batch
from cpc.data.loading.module import ShardDataModule
from cpc.runs import checkpoint as checkpoints
from cpc.tasks.modalities import find_modality
from cpc.tasks.pretrain.training_data import TrainingData
from cpc.tasks.pretrain.validation import ValidationMetrics
from cpc.tasks.training.periodic_validation import PeriodicValidation
from cpc.tasks.training.schedule import require_steps

if TYPE_CHECKING:
    from cpc.tasks.pretrain.module import Pretrain


class ShardTraining(pl.Callback):
    """Joins `Pretrain` to a `ShardDataModule`. `Pretrain` adds this callback by itself.

    The encoder gets the tokeniser, the sampler learns how to arrange speakers, and the held-out
    files become the run's validation.
    """

    def __init__(self, module: "Pretrain", data: ShardDataModule) -> None:
        self._module = module
        self._data = data
        self._metrics: ValidationMetrics | None = None
        module.monitor.seconds_waited = data.seconds_waited
        module.monitor.validation = PeriodicValidation(
            module.trainer,
            self._validate,
            every=module.evaluate_every,
            default=max(1000, 8000 // data.batch_size),
        )

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        """Fit the model and the data to each other."""
        if stage != "fit":
            return
        require_steps(trainer)
        data = self._data
        backbone = self._module.backbone
        objective = self._module.objective
        modality = find_modality(data.decoder.modality, backbone.encoder)
        if data.shards:
            modality.adapt_encoder(backbone.encoder, data.shards)
        pool = objective.pool(data.batch_size)
        data.speaker_run = pool if objective.negatives.startswith("same_speaker") else 1
        if data.held_out:
            self._metrics = ValidationMetrics(
                backbone, objective, data.held_out, modality, data.shards
            )

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Record the training files for checkpoints, and say how many are held out."""
        data = self._data
        decoder = data.decoder
        self._module.note_data(TrainingData(decoder.modality, decoder.view(), data.fingerprints))
        count = len(set(data.held_out.unseen.files)) if data.held_out else "no"
        rank_zero_info(f"For validation, {count} training files are held out")

    def _validate(self) -> dict[str, float]:
        if self._metrics is None:
            return {}
        precision = self._module.trainer.precision_plugin.forward_context()
        return self._metrics.measure(precision, self._data.batch_size)


class ExactResume(pl.Callback):
    """Gives a resumed run on shards the same bits as an unbroken one. `cpc fit` adds it.

    The data and its augmentation already depend on nothing but the seed and the batch's number.
    This does the same for dropout and drawn negatives, by seeding torch's global generator.
    """

    def on_load_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Keep the first start's choice of whether to compile, since that changes the rounding."""
        module = cast("Pretrain", pl_module)
        if module.use_compile is None:
            module.use_compile = checkpoint[checkpoints.KEY].get("compiled")

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Take DDP through one empty backward pass.

        DDP regroups gradients after its first pass, which reorders their sums. The first step
        after a resume would otherwise differ from the same step of an unbroken run.
        """
        parallel = trainer.strategy.model
        if not isinstance(parallel, DistributedDataParallel):
            return
        # Lightning routes its own steps through DDP by replacing `forward` in the same way.
        pl_module.forward = cast("Pretrain", pl_module).zero_loss  # type: ignore[method-assign]
        try:
            parallel().backward()
        finally:
            del pl_module.forward
        pl_module.zero_grad()

    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        """Seed the global generators for this batch and this rank."""
        seed = batch.seed_of_rank(ranks.rank())
        torch.default_generator.manual_seed(seed)
        if pl_module.device.type == "cuda":
            torch.cuda.manual_seed(seed)
