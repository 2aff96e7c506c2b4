"""The A2C update, with CPC's loss added to it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import rank_zero_info
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor

from cpc import ranks
from cpc.contrast import Objective, ObjectiveOutput
from cpc.data.environments import Environments, Layout
from cpc.errors import InputError, require_positive
from cpc.models import Agent, Backbone, Context, Encoder, ObservationEncoder, Policy
from cpc.runs import checkpoint as checkpoints
from cpc.runs.health import NO_PREDICTIONS
from cpc.tasks.a2c.returns import RewardScaler, advantages
from cpc.tasks.a2c.rollout import Rollout, RolloutCollector
from cpc.tasks.training.causality import require_causal
from cpc.tasks.training.monitor import Monitor
from cpc.tasks.training.periodic_validation import PeriodicValidation
from cpc.tasks.training.schedule import (
    follow_schedule,
    require_steps,
    require_wide_weights,
    scheduled,
)

AGENT_METRICS = "policy_loss", "value_loss", "entropy"


class A2C(pl.LightningModule):
    """Trains an agent, whose recurrent state also predicts its encoder's future latents.

    Args:
        layout: The environment's spaces.
        encoder: Maps observations to latents z. It is given the layout's image, reals and flags.
        context: The agent's memory. It is given the encoder's width.
        loss: CPC's bound: infonce, i_alpha or nwj. With none, this is A2C alone.
        alpha: For i_alpha, the weight on the batch's mean against the baseline. Default 0.5.
        cpc_weight: The weight of CPC's loss, beside the policy's.
        steps: How many steps ahead CPC predicts.
        negatives: Where negatives come from. A sequence is one environment's unroll.
        num_negatives: Draw this many for each prediction. The default takes all.
        pool_size: How many environments share negatives. The default is all of one process.
        unroll: The steps of each environment in an update.
        discount: The discount of future rewards.
        trace: GAE's lambda. 1 gives plain n-step returns.
        entropy_weight: The weight of the bonus for the policy's entropy.
        value_weight: The weight of the value's squared error.
        optimizer: The optimiser. The paper uses rmsprop.
        learning_rate: The peak learning rate.
        epsilon: What the optimiser adds to its denominator.
        decay_share: The last part of the run, 0 to 1, over which the rate falls to zero.
    """

    def __init__(
        self,
        layout: Layout,
        encoder: Callable[[Sequence[int], int, int], Encoder],
        context: Callable[[int], Context],
        *,
        loss: str = "infonce",
        alpha: float | None = None,
        cpc_weight: float = 0.1,
        steps: int = 30,
        negatives: Literal["batch", "other_sequences", "own_sequence"] = "batch",
        num_negatives: int | None = None,
        pool_size: int | None = None,
        unroll: int = 100,
        discount: float = 0.99,
        trace: float = 1.0,
        entropy_weight: float = 0.01,
        value_weight: float = 0.5,
        optimizer: Literal["rmsprop", "adam"] = "rmsprop",
        learning_rate: float = 7e-4,
        epsilon: float = 1e-5,
        decay_share: float = 0.0,
    ) -> None:
        super().__init__()
        require_positive(cpc_weight=cpc_weight, unroll=unroll, learning_rate=learning_rate)
        require_positive(value_weight=value_weight, epsilon=epsilon)
        if not all(0 <= share <= 1 for share in (discount, trace, entropy_weight, decay_share)):
            raise InputError("keep discount, trace, entropy_weight and decay_share in 0 to 1.")
        if loss != "none" and steps >= unroll:
            raise InputError(f"steps={steps} must be under unroll={unroll}; change one.")
        network = encoder(layout.image, layout.reals, layout.flags)
        self.backbone = Backbone(network, context(network.dim))
        self.policy = Policy(self.backbone.context.dim, layout.choices, layout.real_actions)
        self.objective = None
        if loss != "none":
            self.objective = Objective(
                network.dim,
                self.backbone.context.dim,
                loss=loss,
                alpha=alpha,
                steps=steps,
                negatives=negatives,
                num_negatives=num_negatives,
                pool_size=pool_size,
            )
        self.reward_scale = RewardScaler(discount)
        self.unroll = unroll
        self.discount = discount
        self.trace = trace
        self.metric_weights = 1.0, value_weight, -entropy_weight  # In the order of AGENT_METRICS.
        self.cpc_weight = cpc_weight
        self.decay_share = decay_share
        optimizer_type = torch.optim.Adam if optimizer == "adam" else torch.optim.RMSprop
        self._make_optimizer = partial(optimizer_type, lr=learning_rate, eps=epsilon, foreach=True)
        self.monitor = Monitor(self.objective.steps if self.objective else range(0))
        self._metrics_since_row: list[Tensor] = []
        self._last_observations: Tensor | None = None

    @property
    def environments(self) -> Environments:
        """The environments that the trainer was given as its data."""
        environments: Environments = self.trainer.datamodule  # type: ignore[attr-defined]
        return environments

    def configure_callbacks(self) -> pl.Callback:
        """Add the callback that logs. Each row counts as a validation, as it has the returns."""
        period = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        self.monitor.validation = PeriodicValidation(self.trainer, dict, every=None, default=period)
        self.monitor.seconds_waited = lambda: self._collector.seconds_waited
        self.monitor.task_metrics = self._agent_metrics
        return self.monitor

    def setup(self, stage: str) -> None:
        """Refuse a trainer or a pool size that does not suit."""
        require_steps(self.trainer)
        require_wide_weights(self.trainer)
        if self.objective:
            self.objective.pool(self.environments.batch_size)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        """Use the chosen optimiser, with a learning rate that may decay at the end."""
        return scheduled(
            self._make_optimizer(self.parameters()),
            steps=self.trainer.max_steps,
            warmup_steps=0,
            decay_share=self.decay_share,
        )

    def on_train_start(self) -> None:
        """Start new episodes, seeded by the step and the rank, and describe the run."""
        follow_schedule(self.trainer)
        environments = self.environments
        start = self.global_step, ranks.rank()
        self._collector = RolloutCollector(Agent(self.backbone, self.policy), environments, *start)
        torch.manual_seed(np.random.default_rng([environments.seed, *start, 1]).integers(2**63))
        rank_zero_info(self._start_message())

    def training_step(self, _: int) -> Tensor:
        """Play one unroll, and return the weighted sum of its losses."""
        encoder = self.backbone.encoder
        if self._last_observations is not None and isinstance(encoder, ObservationEncoder):
            encoder.observe(self._last_observations)
        rollout = self._collector.collect(self.unroll)
        if self._last_observations is None:
            require_causal(self.backbone, rollout.observations, is_resumed=self.global_step > 0)
        self._last_observations = rollout.observations
        metrics, cpc_output = self.losses(rollout)
        self._metrics_since_row.append(torch.stack(metrics).detach())
        self.monitor.add(cpc_output, len(rollout.rewards))
        terms = zip(self.metric_weights, metrics, strict=True)
        return sum(weight * term for weight, term in terms) + self.cpc_weight * cpc_output.loss

    def losses(self, rollout: Rollout) -> tuple[list[Tensor], ObjectiveOutput]:
        """Return the policy's loss, the value's loss and the entropy, and then CPC's output."""
        rollout = rollout._replace(rewards=self.reward_scale(rollout.rewards, rollout.ended))
        advantage = advantages(rollout, discount=self.discount, trace=self.trace)
        z = self.backbone.encoder(rollout.observations)
        c, _ = self.backbone.context(z, rollout.episodes, rollout.state)
        log_probability, entropy, values = self.policy(c, rollout.actions)
        metrics = [
            -(log_probability * advantage).mean(),
            (values - (rollout.values + advantage)).square().mean(),
            entropy.mean(),
        ]
        if self.objective is None:
            no_steps = advantage.new_zeros(0)
            return metrics, ObjectiveOutput(advantage.new_zeros(()), no_steps, no_steps, no_steps)
        return metrics, self.objective(c, z, rollout.episodes)

    def on_train_end(self) -> None:
        """Warn if CPC never had anything to predict."""
        if self.objective and "loss" not in self.trainer.callback_metrics:
            rank_zero_info(f"Warning: {NO_PREDICTIONS}.")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add all that `cpc.load_agent` needs, as plain data."""
        about = checkpoints.describe(self.backbone)
        checkpoint[checkpoints.KEY] = about | {"policy": self.policy.arguments}

    @property
    def _frames_per_step(self) -> int:
        batches = ranks.count() * self.trainer.accumulate_grad_batches
        return batches * self.environments.batch_size * self.unroll

    def _start_message(self) -> str:
        parameters = sum(weight.numel() for weight in self.parameters())
        loss = f"CPC loss {self.objective.loss}" if self.objective else "no CPC loss"
        data = f"{self._frames_per_step:,} frames of {self.environments.env} a step"
        unused = ["/".join(map(str, keys)) for keys in self.environments.observations.unused]
        if unused:
            data += f"; the agent does not see {', '.join(unused)}"
        devices = f"{self.device.type} x {ranks.count()}, precision {self.trainer.precision}"
        return f"{parameters:,} parameters, {loss}\n{data}\nRunning on {devices}"

    def _agent_metrics(self) -> dict[str, float]:
        """Return the means since the last row, over all ranks, and start the next."""
        means = ranks.total(torch.stack(self._metrics_since_row).mean(dim=0)) / ranks.count()
        by_rank = ranks.from_all(self._collector.finished)
        episodes = [episode for finished in by_rank for episode in finished]
        self._metrics_since_row = []
        self._collector.finished = []
        metrics = dict(zip(AGENT_METRICS, means.tolist(), strict=True))
        metrics |= {"frames": self.global_step * self._frames_per_step, "episodes": len(episodes)}
        if episodes:
            metrics["episode_return"], metrics["episode_length"] = np.mean(episodes, 0).tolist()
        return metrics
