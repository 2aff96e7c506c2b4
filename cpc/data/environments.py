"""A batch of Gymnasium's environments, in the place of a data set."""

import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from itertools import count
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import pytorch_lightning as pl
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import NDArray
from torch import Tensor

from cpc.data.spaces import Actions, Floats, Observations
from cpc.errors import InputError, require_positive
from cpc.processes import START_METHOD, starting_workers

# These register their environments only when imported.
PACKAGES = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "popgym-": "popgym", "ALE/": "ale_py"}


class Layout(NamedTuple):
    """What an agent must know of its environment's spaces."""

    image: list[int]
    reals: int
    flags: int
    choices: list[int]
    real_actions: int


class Transition(NamedTuple):
    """Each is [B, ...]. Where an episode has ended, `observations` is the next one's first."""

    observations: Tensor
    rewards: NDArray[np.float64]
    ended: NDArray[np.bool_]
    cut_off: NDArray[np.bool_]  # Truncated and not terminated, so that more reward would have come.
    last_observations: Tensor | None  # Before any reset. Only if an episode was cut off.


class Environments(pl.LightningDataModule):
    """Copies of one environment, stepped together.

    Args:
        env: A Gymnasium id. MODULE:ID first imports the module that registers it.
        batch_size: Copies in each process.
        env_args: Passed to `gymnasium.make`.
        previous_action: Show the agent its last action beside each observation.
        asynchronous: Give each copy its own process, which pays only for a slow environment.
        seed: Fixes the environments' randomness.
    """

    def __init__(
        self,
        env: str,
        batch_size: int = 16,
        env_args: dict[str, Any] | None = None,
        previous_action: bool = True,
        asynchronous: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require_positive(batch_size=batch_size)
        self.env, self.batch_size, self._shows_action = env, batch_size, previous_action
        self.seed, self._asynchronous = seed, asynchronous
        self._arguments: dict[str, Any] = {"disable_env_checker": True} | (env_args or {})
        self._copies: VectorEnv[Any, Any, Any] | None = None
        sample = self._make(1, asynchronous=False)
        try:
            self.observations = Observations(sample.single_observation_space)
            self.actions = Actions(sample.single_action_space)
        except InputError as error:
            raise InputError(f"--data.env {env} {error}.") from error
        finally:
            sample.close()
        self._action_flags = sum(self.actions.choices) + self.actions.reals
        seen, flags = self.observations, self._action_flags * previous_action
        self.layout = Layout(
            seen.image, seen.reals, seen.flags + flags, self.actions.choices, self.actions.reals
        )

    @property
    def record(self) -> dict[str, Any]:
        checksum = zlib.crc32(repr(self.layout).encode())
        return {"data_crc32": checksum, "data_folder": None, "modality": "episodes"}

    def train_dataloader(self) -> Iterator[int]:
        return count()  # The agent makes its own batches.

    def reset(self, *seed: int) -> Tensor:
        """Start every copy afresh, each with its own seed drawn from `seed`."""
        self._copies = self._copies or self._make(self.batch_size, asynchronous=self._asynchronous)
        seeds = np.random.SeedSequence([self.seed, *seed]).generate_state(self.batch_size) // 2
        batch, _ = self._copies.reset(seed=seeds.tolist())  # type: ignore[arg-type]
        return self._rows(batch, np.zeros((self.batch_size, self._action_flags), np.float32))

    def step(self, actions: Tensor) -> Transition:
        assert self._copies is not None, "Call reset first."
        rows, space = actions.float().cpu().numpy(), self._copies.single_observation_space
        batch, rewards, terminated, truncated, info = self._copies.step(
            self.actions.unflatten(rows)
        )
        ended, cut_off, last = terminated | truncated, truncated & ~terminated, None
        self._require_finite(rewards, rows)
        flags = self.actions.as_flags(rows)
        if cut_off.any():
            finals = info["final_obs"][np.where(cut_off, np.arange(len(rows)), cut_off.argmax())]
            empty: Any = create_empty_array(space, len(rows))
            last = self._rows(concatenate(space, finals, empty), flags)
        return Transition(self._rows(batch, flags * ~ended[:, None]), rewards, ended, cut_off, last)

    def teardown(self, stage: str) -> None:
        if self._copies:
            self._copies.close()
            self._copies = None

    def on_exception(self, exception: BaseException) -> None:
        # Asynchronous copies inherit our deafness to signals, so an exit would wait on them.
        with suppress(Exception):
            self.teardown("fit")

    def _rows(self, batch: Any, action_flags: Floats) -> Tensor:
        parts = self.observations.flatten(batch) + [action_flags] * self._shows_action
        rows = np.concatenate(parts, axis=1, dtype=np.float32)
        reals = rows[:, math.prod(self.layout.image or [0]) :][:, : self.layout.reals]
        self._require_finite(reals, action_flags)
        return torch.from_numpy(rows)

    def _require_finite(self, values: NDArray[Any], actions: Floats) -> None:
        if not np.isfinite(values).all() and np.isfinite(actions).all():
            raise InputError(f"{self.env} gave a number that is not finite; mend the environment.")

    def _make(self, copies: int, *, asynchronous: bool) -> VectorEnv[Any, Any, Any]:
        # In Gymnasium's default mode, the step after an episode's end is no transition at all.
        options: dict[str, Any] = {"autoreset_mode": AutoresetMode.SAME_STEP, "copy": False}
        if asynchronous:  # Shared memory takes no custom space.
            options |= {"shared_memory": False, "context": START_METHOD}
        try:
            for package in (name for start, name in PACKAGES.items() if self.env.startswith(start)):
                import_module(package)
            mode = "async" if asynchronous else "sync"
            with starting_workers():
                return gymnasium.make_vec(self.env, copies, mode, options, **self._arguments)
        except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
            raise InputError(
                f"--data.env {self.env} cannot be made ({str(error).rstrip('.')}); check its name "
                "and --data.env_args, and install its package or set PYTHONPATH."
            ) from error
