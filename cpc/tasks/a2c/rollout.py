"""Collects rollouts, by letting an agent act in a batch of environments."""

import time
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cpc.data.environments import Environments
from cpc.models import Agent, State


class Rollout(NamedTuple):
    """T consecutive steps in each of B environments. Each tensor is [B, T, ...].

    Attributes:
        state: The recurrent state of the context network before the first observation.
        observations: What the agent saw, [B, T, features].
        episodes: A number for each step's episode, which changes where a new one starts.
        actions: What the agent did.
        rewards: The reward that each action earned.
        ended: True where an action ended its episode, by termination or truncation.
        values: The agent's estimate of each observation's value.
        next_values: The value of what each action led to. It is 0 only for a terminal state, so a
            truncated episode is bootstrapped from its last observation.
    """

    state: State | None
    observations: Tensor
    episodes: Tensor
    actions: Tensor
    rewards: Tensor
    ended: Tensor
    values: Tensor
    next_values: Tensor


class _Step(NamedTuple):
    """One step of a rollout. Each field is [B, ...]."""

    observations: Tensor
    episodes: Tensor
    actions: Tensor
    values: Tensor
    rewards: NDArray[np.float64]
    ended: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    final_values: Tensor | None  # Those before the reset. None if no episode was truncated.


class RolloutCollector:
    """Lets an agent act in its environments, and returns one rollout at a time.

    Episodes and the agent's recurrent state continue from one rollout into the next.

    Attributes:
        finished: The return and the length of each episode that has ended.
        seconds_waited: The total time spent waiting for the environments to step.
    """

    def __init__(self, agent: Agent, environments: Environments, *seed: int) -> None:
        self._agent = agent
        self._environments = environments
        self._device = next(agent.parameters()).device
        self._observations = environments.reset(*seed).to(self._device)
        count = len(self._observations)
        self._episodes = torch.zeros(count, dtype=torch.int32).to(self._device)
        self._state: State | None = None
        self._return_and_length = np.zeros((count, 2))  # These are of the episodes in progress.
        self.finished: list[list[float]] = []
        self.seconds_waited = 0.0

    @torch.no_grad()
    def collect(self, steps: int) -> Rollout:
        """Take `steps` steps in every environment, and return them."""
        first_state = self._state
        taken = [self._step() for _ in range(steps)]
        values = torch.stack([step.values for step in taken], dim=1)
        ended = self._stack_arrays([step.ended for step in taken])
        return Rollout(
            state=first_state,
            observations=torch.stack([step.observations for step in taken], dim=1),
            episodes=torch.stack([step.episodes for step in taken], dim=1),
            actions=torch.stack([step.actions for step in taken], dim=1),
            rewards=self._stack_arrays([step.rewards for step in taken]).float(),
            ended=ended,
            values=values,
            next_values=self._next_values(taken, values, ended),
        )

    def _step(self) -> _Step:
        """Act once in every environment, and move on to the observations that follow."""
        actions, values, self._state = self._agent(self._observations, self._episodes, self._state)
        start = time.perf_counter()
        transition = self._environments.step(actions)
        self.seconds_waited += time.perf_counter() - start

        final_values = None
        if transition.last_observations is not None:
            final_values = self._values_of(transition.last_observations.to(self._device))
        step = _Step(
            observations=self._observations,
            episodes=self._episodes,
            actions=actions,
            values=values,
            rewards=transition.rewards.copy(),
            ended=transition.ended,
            truncated=transition.cut_off,
            final_values=final_values,
        )
        self._observations = transition.observations.to(self._device)
        self._count_episodes(transition.rewards, transition.ended)
        return step

    def _count_episodes(self, rewards: NDArray[np.float64], ended: NDArray[np.bool_]) -> None:
        self._return_and_length[:, 0] += rewards
        self._return_and_length[:, 1] += 1
        if ended.any():
            self.finished += self._return_and_length[ended].tolist()
            self._return_and_length[ended] = 0
            self._episodes = self._episodes + torch.from_numpy(ended).to(self._device)

    def _next_values(self, taken: list[_Step], values: Tensor, ended: Tensor) -> Tensor:
        """Return the value [B, T] of the state that each action led to."""
        truncated = self._stack_arrays([step.truncated for step in taken])
        after_last = self._values_of(self._observations)
        next_values = torch.cat([values[:, 1:], after_last[:, None]], dim=1)
        # Where an episode ended, the next observation belongs to another episode.
        next_values = next_values.where(~ended, 0)
        for number, step in enumerate(taken):
            if step.final_values is not None:
                next_values[:, number] += step.final_values.where(truncated[:, number], 0)
        return next_values

    def _values_of(self, observations: Tensor) -> Tensor:
        """Return the values [B] of `observations`, and leave the recurrent state as it is."""
        values: Tensor = self._agent(observations, self._episodes, self._state).values
        return values

    def _stack_arrays(self, arrays: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(arrays, axis=1)).to(self._device)
