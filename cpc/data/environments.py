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
    """The sizes of an environment's flattened observations and actions.

    A checkpoint's data checksum hashes the repr, so the class and its fields must keep their names.

    Attributes:
        image: The height, width and channels of the observed image, or an empty list.
        reals: The number of real numbers in an observation.
        flags: The number of flags in an observation, including those of the previous action.
        choices: The number of options in each discrete choice of an action.
        real_actions: The number of real numbers in an action.
    """

    image: list[int]
    reals: int
    flags: int
    choices: list[int]
    real_actions: int


class Transition(NamedTuple):
    """The result of one step of B environments.

    Attributes:
        observations: The new observations [B, width]. After an end, they start the next episode.
        rewards: The rewards [B].
        ended: Whether each episode [B] has ended, for any reason.
        cut_off: Whether each [B] was truncated and not terminated, so more reward would have come.
        last_observations: The observations [B, width] before any reset, valid where `cut_off` is.
            It is None if no episode was cut off.
    """

    observations: Tensor
    rewards: NDArray[np.float64]
    ended: NDArray[np.bool_]
    cut_off: NDArray[np.bool_]
    last_observations: Tensor | None


class Environments(pl.LightningDataModule):
    """Copies of one Gymnasium environment, stepped together.

    Args:
        env: A Gymnasium id. MODULE:ID first imports the module that registers it.
        batch_size: Copies in each process.
        env_args: Passed to `gymnasium.make`.
        previous_action: Show the agent its last action beside each observation.
        asynchronous: Give each copy its own process, which pays only for a slow environment.
        seed: Fixes the environments' randomness.

    Example:
        ```python
        import torch

        from cpc.data.environments import Environments

        environments = Environments("CartPole-v1", batch_size=4)
        observations = environments.reset()  # [4, 6]: four reals, and the previous action
        transition = environments.step(torch.zeros(4, 1))  # Each copy pushes to the left.
        environments.teardown("fit")
        ```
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
        self.env = env
        self.batch_size = batch_size
        self.seed = seed
        self._shows_action = previous_action
        self._asynchronous = asynchronous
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
        self.layout = Layout(
            image=self.observations.image,
            reals=self.observations.reals,
            flags=self.observations.flags + (self._action_flags if previous_action else 0),
            choices=self.actions.choices,
            real_actions=self.actions.reals,
        )

    @property
    def record(self) -> dict[str, Any]:
        """The record identifies the data in a run's files, so that a resume can detect a change."""
        checksum = zlib.crc32(repr(self.layout).encode())
        return {"data_crc32": checksum, "data_folder": None, "modality": "episodes"}

    def train_dataloader(self) -> Iterator[int]:
        """Count the steps without end, since the agent collects its own batches."""
        return count()

    def reset(self, *seed: int) -> Tensor:
        """Restart every copy with its own seed drawn from `seed`, and return rows [B, width]."""
        self._copies = self._copies or self._make(self.batch_size, asynchronous=self._asynchronous)
        seeds = np.random.SeedSequence([self.seed, *seed]).generate_state(self.batch_size) // 2
        batch, _ = self._copies.reset(seed=seeds.tolist())  # type: ignore[arg-type]
        return self._rows(batch, np.zeros((self.batch_size, self._action_flags), np.float32))

    def step(self, actions: Tensor) -> Transition:
        """Take `actions` [B, len(choices) + real_actions], and restart the copies that end."""
        assert self._copies is not None, "Call reset first."
        rows = actions.float().cpu().numpy()
        batch, rewards, terminated, truncated, info = self._copies.step(
            self.actions.unflatten(rows)
        )
        ended = terminated | truncated
        cut_off = truncated & ~terminated
        self._require_finite(rewards, rows)
        flags = self.actions.as_flags(rows)
        last_observations = None
        if cut_off.any():
            # A copy that was not cut off may have no final observation, so it borrows one.
            finals = info["final_obs"][np.where(cut_off, np.arange(len(rows)), cut_off.argmax())]
            space = self._copies.single_observation_space
            empty: Any = create_empty_array(space, len(rows))
            last_observations = self._rows(concatenate(space, finals, empty), flags)
        # A new episode has no previous action.
        observations = self._rows(batch, flags * ~ended[:, None])
        return Transition(observations, rewards, ended, cut_off, last_observations)

    def teardown(self, stage: str) -> None:
        """Close the copies. `reset` makes new ones."""
        if self._copies:
            self._copies.close()
            self._copies = None

    def on_exception(self, exception: BaseException) -> None:
        """Close the copies, since asynchronous ones ignore signals and would block the exit."""
        with suppress(Exception):
            self.teardown("fit")

    def _rows(self, batch: Any, action_flags: Floats) -> Tensor:
        parts = self.observations.flatten(batch)
        if self._shows_action:
            parts.append(action_flags)
        rows = np.concatenate(parts, axis=1, dtype=np.float32)
        pixel_count = math.prod(self.layout.image) if self.layout.image else 0
        reals = rows[:, pixel_count : pixel_count + self.layout.reals]
        self._require_finite(reals, action_flags)
        return torch.from_numpy(rows)

    def _require_finite(self, values: NDArray[Any], actions: Floats) -> None:
        """Blame the environment for a value that is not finite, unless an action caused it."""
        if not np.isfinite(values).all() and np.isfinite(actions).all():
            raise InputError(f"{self.env} gave a number that is not finite; mend the environment.")

    def _make(self, copies: int, *, asynchronous: bool) -> VectorEnv[Any, Any, Any]:
        # In Gymnasium's default mode, the step after an episode's end is no transition at all.
        options: dict[str, Any] = {"autoreset_mode": AutoresetMode.SAME_STEP, "copy": False}
        if asynchronous:  # Shared memory takes no custom space.
            options |= {"shared_memory": False, "context": START_METHOD}
        try:
            for prefix, package in PACKAGES.items():
                if self.env.startswith(prefix):
                    import_module(package)
            mode = "async" if asynchronous else "sync"
            with starting_workers():
                return gymnasium.make_vec(self.env, copies, mode, options, **self._arguments)
        except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
            raise InputError(
                f"--data.env {self.env} cannot be made ({str(error).rstrip('.')}); check its name "
                "and --data.env_args, and install its package or set PYTHONPATH."
            ) from error
