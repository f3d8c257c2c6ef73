"""Envs of the kinds that people bring: several choices at once, masks, `info`, and quirks."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from toy_envs import Toy


class Lamps(Toy):
    """Shows three lamps. Each of four steps pays the share of them that the action copies."""

    observation_space = spaces.Box(0, 1, (3,))

    def __init__(self, kind="binary", mask=None):
        self.kind, self.mask = kind, mask
        self.action_space = {
            "binary": spaces.MultiBinary(3),
            "dials": spaces.MultiDiscrete([2, 4, 3], start=[0, -1, 0]),
            "many": spaces.MultiBinary(70),
            "one": spaces.Discrete(3),
        }[kind]
        if mask == "method":
            self.action_masks = self.legal

    def legal(self):
        if self.kind == "one":  # The one that pays most is forbidden.
            return np.arange(3) != 2
        return tuple(map(np.int8, ([1, 1], [0, 1, 1, 0], [1, 1, 0])))

    def begin(self):
        self.total = 0.0

    def look(self):
        self.lamps = self.np_random.integers(2, size=3)
        return np.float32(self.lamps)

    def play(self, action):
        assert action in self.action_space
        assert not self.mask or np.isin(action, (0, 1)).all(), "illegal"
        reward = float(np.mean(np.ravel(action)[:3] == self.lamps[: np.size(action)]))
        self.total += reward
        return reward, self.t == 4

    def reset(self, **options):
        return super().reset(**options)[0], self.info(False)

    def step(self, action):
        *result, _ = super().step(action)
        return *result, self.info(result[2])

    def info(self, ended):
        if ended:
            return {"is_success": self.total > 3.9, "length": 7, "of": {"t": np.int64(4)}, "s": "x"}
        return {"action_mask": self.legal(), "midway": 1} if self.mask == "info" else {}


class Closing(Toy):
    """Pays 1 a step until its time limit, where its mask allows nothing."""

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": [1, 1]}

    def step(self, action):
        self.t += 1
        return self.look(), 1.0, False, self.t == 4, {"action_mask": [self.t < 4] * 2}


class Unbounded(Toy):
    action_space = spaces.Box(-np.inf, np.inf, (1,))

    def play(self, action):
        return -abs(float(action[0]) - 3), True


class Shaped(Toy):
    def __init__(self, declared, real=None, dtype="uint8"):
        self.observation_space, self.real = spaces.Box(0, 255, declared, dtype), real

    def look(self):
        values = self.np_random.integers(255, size=self.observation_space.shape)
        return (
            values.astype(self.observation_space.dtype) if self.real is None else np.ones(self.real)
        )

    def play(self, action):
        return 0.0, self.t == 3


class OldReset(Toy):
    def reset(self):
        return self.look()


class OldStep(Toy):
    def step(self, action):
        return self.look(), 0.0, False, {}


class Slow(Lamps):
    """Reports the process that it ran in."""

    def play(self, action):
        time.sleep(0.002)
        return super().play(action)

    def info(self, ended):
        return {"process": os.getpid()}


class Doubled(gymnasium.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


for kind in (Lamps, Closing, Unbounded, Shaped, OldReset, OldStep, Slow):
    gymnasium.register(f"{kind.__name__}-v0", kind)
