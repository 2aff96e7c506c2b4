"""Environments that are small enough to reason about."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Clock(gymnasium.Env):
    """Shows the time, and pays it. Action 1 terminates from time 2 on; time 4 truncates."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, float(self.time), bool(action and self.time > 1), self.time == 4, {}


class Cue(gymnasium.Env):
    """Pays for repeating, at the third step, what only the first showed."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        self.time += 1
        return 2, float(self.time == 3 and action == self.cue), self.time == 3, False, {}


class Bandit(Cue):
    """Every episode is one step."""

    def step(self, action):
        return 2, float(action == self.cue), True, False, {}


class Anything(gymnasium.Env):
    def __init__(self, image=(20, 120, 3)):
        self.observation_space = spaces.Dict(
            camera=spaces.Box(0, 255, tuple(image), np.uint8),
            order=spaces.Text(5),
            rest=spaces.Tuple([spaces.Box(-9, 9, (2,)), spaces.Discrete(3, start=-1)]),
        )
        self.action_space = spaces.Dict(
            gear=spaces.MultiDiscrete([2, 5], start=[1, -2]),
            keys=spaces.MultiBinary(3),
            wheel=spaces.Box(np.float32([0, -3]), np.float32([1, 5])),
        )

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), 0.0, False, False, {}


for kind in Clock, Cue, Bandit, Anything:
    gymnasium.register(f"{kind.__name__}-v0", kind, max_episode_steps=7)
