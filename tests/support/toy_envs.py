"""Small Gymnasium envs with known answers."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Toy(gymnasium.Env):
    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.begin()
        return self.look(), {}

    def step(self, action):
        self.t += 1
        reward, terminated = self.play(action)
        return self.look(), reward, terminated, False, {}

    def begin(self):
        pass

    def look(self):
        return np.ones(1, np.float32)


class Constant(Toy):
    """Pays 1 a step, for ever."""

    def __init__(self, continuous=False):
        if continuous:
            self.action_space = spaces.Box(-1, 1, (1,))

    def play(self, action):
        return 1.0, False


class Signed(Toy):
    """Pays -9, 0, 4 and 0.25, and ends."""

    def play(self, action):
        return (-9, 0, 4, 0.25)[self.t - 1], self.t == 4


class Uneven(Toy):
    """Half of its games last 1 step and half 21, and each scores its length."""

    def begin(self):
        self.length = self.np_random.choice([1, 21])

    def play(self, action):
        return 1.0, self.t == self.length


class Cue(Toy):
    """Pays for repeating the bit on show, but only every `delay` steps. The best score is 8."""

    def __init__(self, form="vector", delay=1):
        self.form, self.delay = form, delay
        image = spaces.Box(0, 255, (20, 24, 3), np.uint8)
        self.observation_space = {
            "vector": spaces.Box(-1, 1, (1,)),
            "discrete": spaces.Discrete(2, start=5),
            "tuple": spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2, 2))]),
            "last": image,
            "first": spaces.Box(0, 255, (3, 20, 24), np.uint8),
            "dict": spaces.Dict(camera=image, noise=spaces.Tuple([spaces.Discrete(3)])),
        }[form]

    def begin(self):
        self.owed = 0.0

    def look(self):
        self.bit = int(self.np_random.integers(2))
        image = np.zeros((20, 24, 3), np.uint8)
        image[10 * self.bit : 10 * self.bit + 10, :, 1] = 255
        return {
            "vector": np.float32([2 * self.bit - 1]),
            "discrete": 5 + self.bit,
            "tuple": (2, np.full((2, 2), self.bit, np.float32)),
            "last": image,
            "first": image.transpose(2, 0, 1),
            "dict": {"camera": image, "noise": (int(self.np_random.integers(3)),)},
        }[self.form]

    def play(self, action):
        self.owed += action == self.bit
        reward = self.owed if self.t % self.delay == 0 else 0.0
        self.owed -= reward
        return reward, self.t == 8


class Aim(Toy):
    """One step, which pays 0 at best: for the action 4 + cue, between bounds of 2 and 6."""

    action_space = spaces.Box(2, 6, (1,))

    def look(self):
        self.cue = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.cue

    def play(self, action):
        assert action in self.action_space
        return -float((action[0] - 4 - self.cue[0]) ** 2), True


class Faulty(Cue):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.steps = fault, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps > 100:
            if self.fault == "raise":
                raise ValueError("the simulator broke")
            observation *= np.nan if self.fault == "observation" else 1
            reward = {"reward": np.nan, "huge": 1e38}.get(self.fault, reward)
        return observation, reward, *rest


class Recall(Toy):
    """Shows a bit, then nothing, and pays 1 for naming it at step 6. Guessing scores a half."""

    def begin(self):
        self.bit = int(self.np_random.integers(2))

    def look(self):
        return np.float32([(2 * self.bit - 1) * (self.t == 0)])

    def play(self, action):
        return float(self.t == 6 and action == self.bit), self.t == 6


class Doors(Toy):
    """Some of four doors are open, and a higher one pays more. A closed one is an error."""

    observation_space = spaces.Dict(lamp=spaces.Box(-1, 1, (1,)), action_mask=spaces.MultiBinary(4))
    action_space = spaces.Discrete(4)

    def look(self):
        self.open = self.np_random.permutation(np.int8([1, 1, 0, 0]))
        return {"lamp": np.ones(1, np.float32), "action_mask": self.open}

    def play(self, action):
        assert self.open[action]
        return float(action == np.flatnonzero(self.open)[-1]), self.t == 4


class Spoken(Constant):
    action_space = spaces.Text(3)


class Huge(Constant):
    observation_space = spaces.Discrete(10**7)


class Coin(Toy):
    def play(self, action):
        return self.np_random.choice([-10.0, 10.0]), True


for toy in (Huge, Coin, Signed, Uneven, Cue, Aim, Faulty, Recall, Doors, Spoken):
    gymnasium.register(f"{toy.__name__}-v0", toy)
gymnasium.register("Constant-v0", Constant, max_episode_steps=4)
gymnasium.register("Endless-v0", Constant)
