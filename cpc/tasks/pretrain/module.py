"""The LightningModule that pretrains with CPC."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, Self

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from cpc import ranks
from cpc.contrast import Negatives, Objective
from cpc.data.loading.batches import Batch
from cpc.data.loading.module import ShardDataModule
from cpc.errors import InputError, require_positive
from cpc.hardware import keep_freed_memory
from cpc.models import Context, Encoder, Features
from cpc.runs import checkpoint as checkpoints
from cpc.tasks.modalities import Modality, find_modality
from cpc.tasks.pretrain import arguments, hyperparameters, user_batches
from cpc.tasks.pretrain.callbacks import ShardTraining
from cpc.tasks.pretrain.plan import make_plan
from cpc.tasks.pretrain.start_message import say, start_message
from cpc.tasks.pretrain.step import TrainingStep
from cpc.tasks.pretrain.training_data import TrainingData
from cpc.tasks.pretrain.tuned_step import TunedStep, forked_rng
from cpc.tasks.training import schedule
from cpc.tasks.training.causality import require_causal
from cpc.tasks.training.monitor import Monitor

MakeOptimizer = Callable[[Iterable[Any]], Optimizer]
MakeScheduler = Callable[[Optimizer], LRScheduler]


class Pretrain(pl.LightningModule):
    """Self-supervised pretraining with Contrastive Predictive Coding.

    An encoder maps inputs to latents z, a context network summarises them into contexts c, and
    both learn to distinguish the future of z from negatives.

    It trains under any `Trainer`. A batch is a tensor of inputs, a tuple that starts with one,
    or a mapping with `inputs` and maybe their `lengths` before padding. It logs `loss` and
    `accuracy`, and with a validation loader `val/loss` and `val/accuracy`.

    Args:
        encoder: Maps inputs to latents z.
        context: Summarises latents into contexts c. Give a context network, or a function that
            makes one from the encoder's width.
        loss: The bound to maximise: infonce, i_alpha or nwj.
        alpha: For i_alpha, the weight on the batch's mean against the baseline. Default 0.5.
        steps: How many positions ahead to predict.
        skip: How many of the nearest positions to skip first. The default is the encoder's
            `overlap`, which is 0 except for overlapping patches.
        target_dim: Predict a learned projection of z to this width, and not z itself.
        temperature: Divides the scores.
        identity: The heads start at this multiple of the identity, and so expect more of the same.
        negatives: Where negatives come from.
        num_negatives: Draw this many for each prediction. The default takes all.
        pool_size: How many sequences share negatives. The default is one process's whole batch.
        gather_negatives: Share negatives between processes, as if they had one large batch.
        learning_rate: AdamW's peak learning rate.
        weight_decay: AdamW's weight decay.
        warmup_steps: The steps over which the learning rate rises from zero.
        decay_share: The last part of the run, 0 to 1, over which the learning rate falls to zero.
        optimizer: Makes an optimiser from the parameters, in place of AdamW and its two settings.
        lr_scheduler: Makes a scheduler from the optimiser, in place of the warm-up and the decay.
            It advances at every step, or if it is ReduceLROnPlateau, with each validation.
        evaluate_every: On shards, the steps between two validations. The default is 1,000, or
            more for a batch under 8, so that they take a few percent of the time.
        compile: Use torch.compile. The default is yes on a GPU, for a run long enough to gain.
        cuda_graph: Replay the step as a CUDA graph. The default is yes for bundled networks.
        recompute: Encode a batch in this many pieces, each again on the way back, to save memory.
            The default is 1, which recomputes nothing, unless the device has too little.

    Example:
        ```python
        import pytorch_lightning as pl
        import torch
        from cpc import Pretrain
        from cpc.models import LogMelEncoder, LSTMContext
        from torch.utils.data import DataLoader

        audio = 0.1 * torch.randn(64, 20480)  # [clips, samples] at 16 kHz
        model = Pretrain(LogMelEncoder(), LSTMContext, learning_rate=2e-3)
        pl.Trainer(max_epochs=1).fit(model, DataLoader(audio, batch_size=8, shuffle=True))
        z, c = model(audio[:1])
        ```
    """

    def __init__(
        self,
        encoder: Encoder,
        context: Callable[[int], Context],
        *,
        loss: str = "infonce",
        alpha: float | None = None,
        steps: int = 12,
        skip: int | None = None,
        target_dim: int | None = None,
        temperature: float = 1.0,
        identity: float = 0.0,
        negatives: Negatives = "batch",
        num_negatives: int | None = None,
        pool_size: int | None = None,
        gather_negatives: bool = False,
        learning_rate: float = arguments.DEFAULT_LEARNING_RATE,
        weight_decay: float = 0.0,
        warmup_steps: int = 0,
        decay_share: float = 0.0,
        optimizer: MakeOptimizer | None = None,
        lr_scheduler: MakeScheduler | None = None,
        evaluate_every: int | None = None,
        compile: bool | None = None,
        cuda_graph: bool | None = None,
        recompute: int | None = None,
    ) -> None:
        super().__init__()
        require_positive(learning_rate=learning_rate, evaluate_every=evaluate_every)
        require_positive(recompute=recompute)
        if min(weight_decay, warmup_steps) < 0 or not 0 <= decay_share <= 1:
            raise InputError("keep weight_decay and warmup_steps from 0 up, decay_share in 0 to 1.")
        self.backbone = arguments.make_backbone(encoder, context)
        if skip is not None and 0 <= skip < encoder.overlap:
            raise InputError(
                f"with skip={skip} a target shares pixels with its context; use {encoder.overlap} "
                "or more, or leave it out."
            )
        self._head_arguments: dict[str, Any] = {
            "latent_dim": encoder.dim,
            "context_dim": self.backbone.context.dim,
            "loss": loss,
            "alpha": alpha,
            "steps": steps,
            "skip": encoder.overlap if skip is None else skip,
            "directions": self.backbone.context.directions,
            "target_dim": target_dim,
            "temperature": temperature,
        }
        self.objective = Objective(
            **self._head_arguments,
            identity=identity,
            negatives=negatives,
            num_negatives=num_negatives,
            pool_size=pool_size,
            gather=gather_negatives,
        )
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.warmup_steps = warmup_steps
        self.decay_share = decay_share
        self.make_optimizer = optimizer
        self.make_scheduler = lr_scheduler
        self.evaluate_every = evaluate_every
        self.use_compile = compile
        self.use_cuda_graph = cuda_graph
        self.recompute = recompute
        self.monitor = Monitor(self.objective.steps)
        self._training_data: TrainingData | None = None
        self._tuned_step: TunedStep | None = None
        self._description = checkpoints.describe(self.backbone)
        # A checkpoint holds plain data alone, so the networks go in as their descriptions.
        self.save_hyperparameters(ignore=hyperparameters.NOT_PLAIN)
        self.save_hyperparameters(hyperparameters.of_networks(self._description))
        factories = {"optimizer": optimizer, "lr_scheduler": lr_scheduler}
        arguments.require_all_used(factories, vars(self))

    def forward(self, inputs: Tensor) -> Features:
        """Return the latents z [B, *S, Dz] and the contexts c [B, *S, Dc] of `inputs` [B, ...]."""
        features: Features = self.backbone(inputs)
        return features

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        """Return the loss of one batch, with augmentation, on the fast path."""
        if self._tuned_step is None:
            self._tuned_step = self._tune(batch)
        usable = self._read(batch, batch_idx)
        if usable is None:
            return self.zero_loss()
        output = self._tuned_step(usable.inputs, usable.lengths, self._noise(usable))
        self.monitor.add(output, len(usable.inputs))
        return output.loss

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        """Log `val/loss` and `val/accuracy`, with no augmentation."""
        self._evaluate("val", batch, batch_idx)

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        """Log `test/loss` and `test/accuracy`, with no augmentation."""
        self._evaluate("test", batch, batch_idx)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Features:
        """Return the z and c of a batch. Those of any padding are included."""
        features: Features = self(user_batches.inputs_of(batch))
        return features

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Use AdamW with a linear warm-up and decay, or what the constructor was given."""
        if self.make_optimizer:
            optimizer = self.make_optimizer(self.parameters())
            arguments.require_heads_are_trained(optimizer, self.objective)
        else:
            optimizer = torch.optim.AdamW(
                self.parameters(),
                self.learning_rate,
                weight_decay=self.weight_decay,
                fused=self.trainer.precision != "16-mixed",  # It would hide unscaled gradients.
            )
        if self.make_scheduler:
            return schedule.with_scheduler(optimizer, self.make_scheduler(optimizer))
        return schedule.scheduled(
            optimizer,
            steps=schedule.planned_steps(self.trainer) if self.decay_share else 0,
            warmup_steps=self.warmup_steps,
            decay_share=self.decay_share,
        )

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip here: Lightning refuses to with a fused optimiser, even with no loss scaling."""
        if gradient_clip_val is None or gradient_clip_val <= 0:  # As in Lightning, that is off.
            return
        if gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
        else:
            nn.utils.clip_grad_norm_(self.parameters(), gradient_clip_val)

    def configure_callbacks(self) -> list[pl.Callback]:
        """Add the callback that logs training metrics, and for shards, the one that joins them."""
        trainer: Any = self.trainer  # Lightning sets these attributes outside its constructor.
        callbacks: list[pl.Callback] = []
        if trainer.state.fn == "fit":
            self.monitor.validation = self.monitor.seconds_waited = None
            if isinstance(trainer.datamodule, ShardDataModule):
                callbacks.append(ShardTraining(self, trainer.datamodule))
        if self.monitor not in trainer.callbacks:
            callbacks.append(self.monitor)
        return callbacks

    def on_train_start(self) -> None:
        """Check the precision, set the learning rate, and tune the allocator and DDP."""
        schedule.require_wide_weights(self.trainer)
        schedule.follow_schedule(self.trainer)
        self._tuned_step = None
        if self.device.type == "cpu":
            keep_freed_memory()
        parallel = self.trainer.strategy.model
        if isinstance(parallel, DistributedDataParallel):
            # A buffer that no checkpoint holds is a constant, not worth sending at each step.
            parallel.forward_sync_buffers &= len(self.state_dict()) > len(list(self.parameters()))

    def on_train_end(self) -> None:
        """Release the tuned step, whose graph holds GPU memory."""
        self._tuned_step = None

    @property
    def modality(self) -> Modality:
        """The modality of the training data, or else the one that the encoder is made for."""
        name = self._training_data.modality if self._training_data else None
        return find_modality(name, self.backbone.encoder)

    def zero_loss(self) -> Tensor:
        """Return a loss of 0 that reaches every weight, as DDP needs of a pass with no batch."""
        return 0 * torch.stack([weight.sum() for weight in self.parameters()]).sum()

    def note_data(self, data: TrainingData) -> None:
        """Record, for checkpoints, that the weights are about to be trained on `data`."""
        self._training_data = data.after(self._training_data)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add all that `cpc.load` and the commands need, as plain data."""
        data = self._training_data or TrainingData(None, {}, None)
        about = {"objective": self._head_arguments, "compiled": self.use_compile}
        checkpoint[checkpoints.KEY] = self._description | about | data._asdict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Remember what the loaded weights have been trained on."""
        about = checkpoint[checkpoints.KEY]
        self._training_data = TrainingData(
            about.get("modality"), about.get("view", {}), about.get("fingerprints")
        )

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | PathLike[str],
        map_location: str | torch.device | None = None,
        *,
        strict: bool | None = None,
        weights_only: bool | None = None,
        trust: Sequence[str] = (),
        **kwargs: Any,
    ) -> Self:
        """Rebuild a model with its weights, ready to train further. It runs no code from the file.

        Args:
            checkpoint_path: A checkpoint file, or a run directory of `cpc fit`.
            map_location: The device to put the model on. The default is the CPU.
            strict: Pass False to allow missing and unexpected weights.
            weights_only: It is ignored, since the file is always read that way.
            trust: The modules from which a user's own encoder or context may be imported.
            **kwargs: They replace the stored hyperparameters. An `optimizer` or `lr_scheduler`
                is not stored, and must be given again.
        """
        checkpoint = checkpoints.Checkpoint.read(checkpoint_path)
        model = cls(**hyperparameters.constructor_arguments(cls, checkpoint, trust, kwargs))
        model.on_load_checkpoint(checkpoint.content)
        model.load_state_dict(checkpoint.content["state_dict"], strict=strict is not False)
        return model.to(map_location or "cpu")

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the tuned step, since a CUDA graph cannot be copied. It is built again."""
        return super().__getstate__() | {"_tuned_step": None}

    def _tune(self, first_batch: Any) -> TunedStep:
        """Check the model on its first batch, and choose the fast path."""
        inputs = user_batches.inputs_of(first_batch)
        self.objective.pool(len(inputs))  # Only later batches may fall short of whole pools.
        batch = self._read(first_batch, 0)
        assert batch is not None
        is_from_user = not isinstance(first_batch, Batch)
        if is_from_user:
            self._accept_user_data(batch.inputs)
        with forked_rng(self.device):
            require_causal(self.backbone, batch.inputs, is_resumed=self.global_step > 0)
            plan = make_plan(
                self.trainer,
                self.backbone,
                self.objective,
                batch.inputs,
                compiled=self.use_compile,
                graphed=self.use_cuda_graph,
                pieces=self.recompute,
            )
            warnings = [self.modality.warning_about(self.backbone.encoder)]
        if is_from_user:
            warnings.append(user_batches.warning_about_ignored_lengths(first_batch))
            warnings.append(
                user_batches.check_unit_of_lengths(
                    batch.lengths, self.backbone.encoder, plan.positions, self.objective.steps
                )
            )
        self.use_compile = plan.compiled
        say(start_message(self, plan, len(batch.inputs)))
        for warning in filter(None, warnings):
            say(f"Warning: {warning}")
        first = batch.inputs, batch.lengths, self._noise(batch)
        return TunedStep(self.backbone, self.objective, plan, *first)

    def _accept_user_data(self, inputs: Tensor) -> None:
        if self.objective.negatives.startswith("same_speaker"):
            raise InputError(
                f"negatives={self.objective.negatives} needs a ShardDataModule; or put each "
                "speaker's inputs side by side yourself, and use negatives=batch with pool_size."
            )
        self.backbone.encoder.check(inputs)
        self.note_data(TrainingData(None, self.modality.view_of(inputs), fingerprints=None))

    def _read(self, batch: Any, batch_idx: int) -> Batch | None:
        """Bring any DataLoader's batch into one form. None means that it has no negatives."""
        if isinstance(batch, Batch):
            return batch
        inputs = user_batches.inputs_of(batch)
        lengths = user_batches.lengths_of(batch, inputs, self.backbone.encoder)
        if inputs.is_floating_point():
            inputs = inputs.to(self.objective.heads.dtype)  # NumPy's default is float64.
        if self.objective.gather:
            user_batches.require_same_shape_on_all_ranks(inputs)
        size = user_batches.usable_size(self.objective, len(inputs))
        if size == 0:
            return None
        accumulation = self.trainer.accumulate_grad_batches
        number = self.global_step * accumulation + batch_idx % accumulation
        return Batch(inputs[:size], lengths[:size], number, seed=torch.initial_seed())

    def _noise(self, batch: Batch) -> Tensor:
        """Draw the augmentation's noise, as one process would for all the ranks' inputs."""
        generator = torch.Generator(self.device).manual_seed(batch.shared_seed())
        shape = ranks.count(), len(batch.inputs), self.backbone.encoder.noise_dim(batch.inputs)
        return torch.randn(shape, generator=generator, device=self.device)[ranks.rank()]

    def _evaluate(self, prefix: str, batch: Any, batch_idx: int) -> None:
        usable = self._read(batch, batch_idx)
        if usable is None:
            if batch_idx == 0:  # Every batch is too small, and this says why.
                self.objective.pool(len(user_batches.inputs_of(batch)))
            return
        if batch_idx == 0:
            self.backbone.encoder.check(usable.inputs)
        output = TrainingStep(self.backbone, self.objective)(usable.inputs, usable.lengths, None)
        steps_predicted = (output.step_predictions > 0).sum().clamp(min=1)
        accuracy = output.step_accuracy.sum() / steps_predicted
        metrics = {f"{prefix}/loss": output.loss, f"{prefix}/accuracy": accuracy}
        self.log_dict(metrics, prog_bar=True, sync_dist=True, batch_size=len(usable.inputs))
