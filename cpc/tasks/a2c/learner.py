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
from cpc.tasks.a2c.returns import RewardScale, advantages
from cpc.tasks.a2c.rollout import Player, Rollout
from cpc.tasks.training.causality import require_causal
from cpc.tasks.training.monitor import Monitor
from cpc.tasks.training.schedule import follow_schedule, require_steps, scheduled

FIGURES = "policy_loss", "value_loss", "entropy"


class A2C(pl.LightningModule):
    """Trains an agent, whose recurrent state also predicts its encoder's future latents.

    Args:
        layout: The environment's spaces.
        encoder: Maps observations to latents z. It is given the layout's image, reals and flags.
        context: The agent's memory. It is given the encoder's width.
        loss: CPC's bound, or none for A2C alone.
        alpha: For i_alpha, the weight on the batch's mean against the baseline. Default 0.5.
        cpc_weight: Of CPC's loss, beside the policy's.
        steps: How many steps ahead CPC predicts.
        negatives: Where negatives come from. A sequence is one environment's unroll.
        num_negatives: Draw this many for each prediction. The default takes all.
        pool_size: Environments that share negatives. The default is all of one process.
        unroll: Steps of each environment in an update.
        discount: Of future rewards.
        trace: GAE's lambda. 1 gives plain n-step returns.
        entropy_weight: Of the bonus for the policy's entropy.
        value_weight: Of the value's squared error.
        optimizer: The paper's is rmsprop.
        learning_rate: The peak rate.
        epsilon: The optimiser's.
        decay_share: The last part of the run, 0 to 1, over which the rate falls to zero.
    """

    def __init__(
        self,
        layout: Layout,
        encoder: Callable[[Sequence[int], int, int], Encoder],
        context: Callable[[int], Context],
        *,
        loss: Literal["infonce", "nwj", "i_alpha", "none"] = "infonce",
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
        if not all(0 <= each <= 1 for each in (discount, trace, entropy_weight, decay_share)):
            raise InputError("keep discount, trace, entropy_weight and decay_share in 0 to 1.")
        if loss != "none" and steps >= unroll:
            raise InputError(f"steps={steps} must be under unroll={unroll}; change one.")
        network = encoder(layout.image, layout.reals, layout.flags)
        self.backbone = Backbone(network, context(network.dim))
        self.policy = Policy(self.backbone.context.dim, layout.choices, layout.real_actions)
        self.objective = (
            None
            if loss == "none"
            else Objective(
                network.dim,
                self.backbone.context.dim,
                loss=loss,
                alpha=alpha,
                steps=steps,
                negatives=negatives,
                num_negatives=num_negatives,
                pool_size=pool_size,
            )
        )
        self.reward_scale, self.unroll = RewardScale(discount), unroll
        self.discount, self.trace = discount, trace
        self.weights = 1.0, value_weight, -entropy_weight  # Of FIGURES.
        self.cpc_weight, self.decay_share = cpc_weight, decay_share
        kind = torch.optim.Adam if optimizer == "adam" else torch.optim.RMSprop
        self._optimizer = partial(kind, lr=learning_rate, eps=epsilon, foreach=True)
        ahead = self.objective.steps if self.objective else range(0)
        self._monitor = Monitor(
            ahead, waited=lambda: self._player.seconds_waited, own=self._figures
        )
        self._totals: list[Tensor] = []
        self._seen: Tensor | None = None  # The last rollout's observations.

    @property
    def environments(self) -> Environments:
        environments: Environments = self.trainer.datamodule  # type: ignore[attr-defined]
        return environments

    def configure_callbacks(self) -> pl.Callback:
        default = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        self._monitor.attach(self.trainer, evaluate_every=None, default=default)
        return self._monitor

    def setup(self, stage: str) -> None:
        require_steps(self.trainer)
        if self.objective:
            self.objective.pool(self.environments.batch_size)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        steps = self.trainer.max_steps
        return scheduled(
            self._optimizer(self.parameters()),
            steps=steps,
            warmup_steps=0,
            decay_share=self.decay_share,
        )

    def on_train_start(self) -> None:
        follow_schedule(self.trainer)
        environments, start = self.environments, (self.global_step, ranks.rank())
        self._player = Player(Agent(self.backbone, self.policy), environments, *start)
        torch.manual_seed(np.random.default_rng([environments.seed, *start, 1]).integers(2**63))
        unused = ["/".join(map(str, each)) for each in environments.observations.unused]
        rank_zero_info(
            f"{sum(each.numel() for each in self.parameters()):,} weights, "
            f"{f'CPC loss {self.objective.loss}' if self.objective else 'no CPC loss'}\n"
            f"{self._frames_a_step:,} frames of {environments.env} a step"
            + f"; the agent does not see {', '.join(unused)}" * bool(unused)
            + f"\nRunning on {self.device.type} x {ranks.count()}"
            + f", precision {self.trainer.precision}"
        )

    def training_step(self, _: int) -> Tensor:
        if self._seen is not None and isinstance(self.backbone.encoder, ObservationEncoder):
            self.backbone.encoder.observe(self._seen)
        rollout = self._player.play(self.unroll)
        if self._seen is None:
            require_causal(self.backbone, rollout.observations, is_resumed=self.global_step > 0)
        self._seen = rollout.observations
        figures, outcome = self.losses(rollout)
        self._totals.append(torch.stack(figures).detach())
        self._monitor.add(outcome, len(rollout.rewards))
        loss = sum(weight * each for weight, each in zip(self.weights, figures, strict=True))
        return loss + self.cpc_weight * outcome.loss

    def losses(self, rollout: Rollout) -> tuple[list[Tensor], ObjectiveOutput]:
        """FIGURES, and CPC's outcome."""
        rollout = rollout._replace(rewards=self.reward_scale(rollout.rewards, rollout.ended))
        gains = advantages(rollout, discount=self.discount, trace=self.trace)
        z = self.backbone.encoder(rollout.observations)
        c, _ = self.backbone.context(z, rollout.episodes, rollout.state)
        log_probability, entropy, values = self.policy(c, rollout.actions)
        figures = [
            -(log_probability * gains).mean(),
            (values - (rollout.values + gains)).square().mean(),
            entropy.mean(),
        ]
        if self.objective is None:
            return figures, ObjectiveOutput(gains.new_zeros(()), *gains.new_zeros(3, 0))
        return figures, self.objective(c, z, rollout.episodes)

    def on_train_end(self) -> None:
        if self.objective and "loss" not in self.trainer.callback_metrics:
            rank_zero_info(f"Warning: {NO_PREDICTIONS}.")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        about = checkpoints.describe(self.backbone)
        checkpoint[checkpoints.KEY] = about | {"policy": self.policy.arguments}

    @property
    def _frames_a_step(self) -> int:
        batches = ranks.count() * self.trainer.accumulate_grad_batches
        return batches * self.environments.batch_size * self.unroll

    def _figures(self) -> dict[str, float]:
        """Means since the last logged step, over all ranks."""
        means = ranks.total(torch.stack(self._totals).mean(dim=0)) / ranks.count()
        episodes = [each for own in ranks.from_all(self._player.finished) for each in own]
        self._totals, self._player.finished = [], []
        figures = dict(zip(FIGURES, means.tolist(), strict=True))
        figures |= {"frames": self.global_step * self._frames_a_step, "episodes": len(episodes)}
        if episodes:
            figures["episode_return"], figures["episode_length"] = np.mean(episodes, 0).tolist()
        return figures
