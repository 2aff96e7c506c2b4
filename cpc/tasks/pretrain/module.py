"""CPC pretraining, for any modality."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import rank_zero_info
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from tqdm import tqdm

from cpc import ranks
from cpc.contrast import Loss, Negatives, Objective, ObjectiveOutput
from cpc.data.loading.batches import Batch
from cpc.data.loading.module import ShardDataModule
from cpc.errors import InputError, require_positive
from cpc.models import Backbone, Context, Encoder, SentenceEncoder
from cpc.runs import checkpoint as checkpoints
from cpc.tasks.pretrain import agreement
from cpc.tasks.pretrain.cuda_graph import GraphedLoss
from cpc.tasks.pretrain.plan import Plan, make_plan
from cpc.tasks.pretrain.step import TrainingStep
from cpc.tasks.pretrain.validation import ValidationMetrics
from cpc.tasks.training.causality import require_causal
from cpc.tasks.training.monitor import Monitor
from cpc.tasks.training.schedule import follow_schedule, require_steps, scheduled


class Pretrain(pl.LightningModule):
    """Trains an encoder and a context network to predict future latents.

    Args:
        encoder: Maps inputs to latents z.
        context: Summarises latents into contexts c. It is given the encoder's width.
        loss: The bound to maximise.
        alpha: For i_alpha, the weight on the batch's mean against the baseline. Default 0.5.
        steps: How many positions ahead to predict.
        skip: How many nearest positions to pass over first. The default is those that overlap.
        target_dim: Predict a learned projection of z to this width, and not z itself.
        temperature: Divides the scores.
        identity: The heads start at this multiple of the identity, and so expect more of the same.
        negatives: Where negatives come from.
        num_negatives: Draw this many for each prediction. The default takes all.
        pool_size: Sequences that share negatives. The default is one process's whole batch.
        gather_negatives: Share negatives between processes, as if they had one large batch.
        learning_rate: AdamW's peak rate.
        weight_decay: AdamW's decay.
        warmup_steps: Steps over which the rate rises from zero.
        decay_share: The last part of the run, 0 to 1, over which the rate falls to zero.
        evaluate_every: Steps between held-out measurements. The default is 1,000, or more for a
            batch under 8, so that they take a few percent of the time.
        compile: Use torch.compile. The default is yes on a GPU, for a run long enough to gain.
        cuda_graph: Replay the step as a CUDA graph. The default is yes for bundled networks.
        recompute: Encode a batch in this many pieces, each again on the way back, to save memory.
            The default is 1, which recomputes nothing, unless the device has too little.
    """

    def __init__(
        self,
        encoder: Encoder,
        context: Callable[[int], Context],
        *,
        loss: Loss = "infonce",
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
        learning_rate: float = 2e-4,
        weight_decay: float = 0.0,
        warmup_steps: int = 0,
        decay_share: float = 0.0,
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
        if skip is not None and 0 <= skip < encoder.overlap:
            raise InputError(
                f"with skip={skip} a target shares pixels with its context; use {encoder.overlap} "
                "or more, or leave it out."
            )
        self.backbone = Backbone(encoder, context(encoder.dim))
        self._objective_arguments: dict[str, Any] = {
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
            **self._objective_arguments,
            identity=identity,
            negatives=negatives,
            num_negatives=num_negatives,
            pool_size=pool_size,
            gather=gather_negatives,
        )
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.warmup_steps, self.decay_share = warmup_steps, decay_share
        self._compile, self._cuda_graph, self._recompute = compile, cuda_graph, recompute
        self._description = checkpoints.describe(self.backbone)
        self._monitor = Monitor(
            self.objective.steps,
            waited=lambda: self.data.loader.seconds_waited,
            evaluate=self._evaluate,
        )
        self._evaluate_every = evaluate_every
        self._yardstick: ValidationMetrics | None = None
        self._step: agreement.Step | None = None

    @property
    def data(self) -> ShardDataModule:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, ShardDataModule):
            raise InputError(
                "Pretrain needs its data as fit(..., datamodule=ShardDataModule(...))."
            )
        return data

    def configure_callbacks(self) -> pl.Callback:
        default = max(1000, 8000 // self.data.batch_size)
        self._monitor.attach(self.trainer, evaluate_every=self._evaluate_every, default=default)
        return self._monitor

    def setup(self, stage: str) -> None:
        require_steps(self.trainer)
        if isinstance(encoder := self.backbone.encoder, SentenceEncoder) and self.data.shards:
            encoder.adopt(self.data.shards.tokeniser())
        pool = self.objective.pool(self.data.batch_size)
        self.data.speaker_run = pool if self.objective.negatives.startswith("same_speaker") else 1
        if data := self.data.held_out:
            self._yardstick = ValidationMetrics(
                self.backbone, self.objective, data, self.data.shards
            )

    def _evaluate(self) -> dict[str, float]:
        if self._yardstick is None:
            return {}
        precision = self.trainer.precision_plugin.forward_context()
        return self._yardstick.measure(precision, self.data.batch_size)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        optimizer = torch.optim.AdamW(
            self.parameters(),
            self.learning_rate,
            weight_decay=self.weight_decay,
            fused=self.trainer.precision != "16-mixed",  # There it would hide unscaled gradients.
        )
        return scheduled(
            optimizer,
            steps=self.trainer.max_steps,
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

    def on_train_start(self) -> None:
        follow_schedule(self.trainer)
        self._noise_generator = torch.Generator(self.device)
        if isinstance(parallel := self.trainer.strategy.model, DistributedDataParallel):
            # A buffer that no checkpoint holds is a constant, not worth sending at each step.
            parallel.forward_sync_buffers &= len(self.state_dict()) > len(list(self.parameters()))
            # DDP regroups gradients after its first backward pass, which reorders their sums.
            # With an empty pass first, the step after a resume has the bits of any other.
            self.trainer.strategy.training_step(None).backward()  # type: ignore[union-attr]
            self.zero_grad()

    def training_step(self, batch: Batch | None) -> Tensor:
        if batch is None:  # The empty pass.
            weights = [each.sum() for each in self.parameters() if each.requires_grad]
            return torch.stack(weights).sum()
        if self._step is None:
            self._step = self._build_step(batch)
        outcome = ObjectiveOutput(*self._step(batch.inputs, batch.lengths, self._reseed(batch)))
        self._monitor.add(outcome, len(batch.inputs))
        return outcome.loss

    def on_train_end(self) -> None:
        self._step = None  # A graph holds GPU memory, and is tied to this run's shapes.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[checkpoints.KEY] = self._description | {
            "view": self.data.decoder.view(),
            "objective": self._objective_arguments,
            "compiled": self._compile,
            "fingerprints": self.data.fingerprints,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._compile is None:  # A run keeps the choice of its first start.
            self._compile = checkpoint[checkpoints.KEY].get("compiled")

    def _build_step(self, batch: Batch) -> agreement.Step:
        plan = make_plan(
            self.trainer,
            self.backbone,
            self.objective,
            batch.inputs,
            compiled=self._compile,
            graphed=self._cuda_graph,
            pieces=self._recompute,
        )
        self._compile = plan.compiled
        require_causal(self.backbone, batch.inputs, is_resumed=self.global_step > 0)
        weights = sum(each.numel() for each in self.parameters())
        held = len(set(data.unseen.files)) if (data := self.data.held_out) else "no"
        with tqdm.external_write_mode():  # The progress bar is already drawn.
            rank_zero_info(
                f"{weights:,} weights, loss {self.objective.loss}, {held} training files held out\n"
                + plan.summary
            )
        if plan.compiled or plan.graphed:
            error, where, tuned = self._try_tuned_step(plan, batch)
            if error <= agreement.tolerance(self.device.type):
                return tuned
            with tqdm.external_write_mode():
                rank_zero_info(
                    f"Warning: the tuned step is off by {error:.0%} in {where}, so this run takes "
                    "the plain one, with no compilation or graph; please report `cpc check`."
                )
        # Keeping the module itself would put every weight in checkpoints twice.
        return self._training_step(compiled=False, pieces=plan.pieces).forward

    def _try_tuned_step(self, plan: Plan, batch: Batch) -> tuple[float, str, agreement.Step]:
        """Build the tuned step. Also give its largest error on any rank, and where that lies."""
        inputs, plain = (batch.inputs, batch.lengths), self._training_step(False, plan.pieces)
        with agreement.on_trial(self):
            want = agreement.measure(plain, plain, *inputs, self._reseed(batch))
            module = self._training_step(plan.compiled, plan.pieces)
            tuned: agreement.Step = module.forward
            if plan.graphed:
                tuned = GraphedLoss(module, *inputs, self._reseed(batch))
            got = agreement.measure(tuned, module, *inputs, self._reseed(batch))
        return *max(ranks.from_all(agreement.largest_error(got, want))), tuned

    def _training_step(self, compiled: bool, pieces: int) -> TrainingStep:
        return TrainingStep(self.backbone, self.objective, compiled=compiled, pieces=pieces)

    def _reseed(self, batch: Batch) -> Tensor:
        """Make all randomness depend on the batch alone, and give its noise for augmentation."""
        shared, own = (
            int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0])
            for key in ([self.data.seed, batch.number, each] for each in (1, ranks.rank() + 2))
        )
        torch.default_generator.manual_seed(own)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(own)
        shape = ranks.count(), len(batch.inputs), self.backbone.encoder.noise_dim(batch.inputs)
        generator = self._noise_generator.manual_seed(shared)
        return torch.randn(shape, generator=generator, device=self.device)[ranks.rank()]
