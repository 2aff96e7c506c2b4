"""Plays the environments, one unroll at a time."""

import time
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cpc.data.environments import Environments
from cpc.models import Agent, State


class Rollout(NamedTuple):
    """Each tensor is [B, T, ...]."""

    state: State | None  # Before the first observation.
    observations: Tensor
    episodes: Tensor  # Changes where a new one starts.
    actions: Tensor
    rewards: Tensor
    ended: Tensor
    values: Tensor
    next_values: Tensor  # Of what each action led to: 0 only if that was a terminal state.


class Player:
    """Episodes and the agent's memory run on from one rollout into the next."""

    def __init__(self, agent: Agent, environments: Environments, *seed: int) -> None:
        self._agent, self._environments = agent, environments
        self._device = next(agent.parameters()).device
        self._observations = environments.reset(*seed).to(self._device)
        self._episodes = torch.zeros(len(self._observations), dtype=torch.int32).to(self._device)
        self._state: State | None = None
        self._so_far = np.zeros((len(self._observations), 2))
        self.finished: list[list[float]] = []  # The return and length of each episode.
        self.seconds_waited = 0.0

    @torch.no_grad()
    def play(self, steps: int) -> Rollout:
        first_state, decisions, outcomes, cut_values = self._state, [], [], {}
        for number in range(steps):
            actions, values, self._state = self._agent(*self._situation)
            decisions.append((self._observations, self._episodes, actions, values))
            asked = time.perf_counter()
            step = self._environments.step(actions)
            self.seconds_waited += time.perf_counter() - asked
            outcomes.append((step.rewards.copy(), step.ended, step.cut_off))
            if step.last_observations is not None:
                last = step.last_observations.to(self._device)
                cut_values[number] = self._agent(last, self._episodes, self._state).values
            self._so_far[:, 0] += step.rewards
            self._so_far[:, 1] += 1
            self._observations = step.observations.to(self._device)
            if step.ended.any():
                self.finished += self._so_far[step.ended].tolist()
                self._so_far[step.ended] = 0
                self._episodes = self._episodes + torch.from_numpy(step.ended).to(self._device)

        observations, episodes, actions, values = (
            torch.stack(each, dim=1) for each in zip(*decisions, strict=True)
        )
        rewards, ended, cut_off = (
            torch.from_numpy(np.stack(each, axis=1)).to(self._device)
            for each in zip(*outcomes, strict=True)
        )
        following = torch.cat([values[:, 1:], self._agent(*self._situation).values[:, None]], dim=1)
        following = following.where(~ended, 0)
        for number, each in cut_values.items():
            following[:, number] += each.where(cut_off[:, number], 0)
        return Rollout(
            first_state, observations, episodes, actions, rewards.float(), ended, values, following
        )

    @property
    def _situation(self) -> tuple[Tensor, Tensor, State | None]:
        return self._observations, self._episodes, self._state
