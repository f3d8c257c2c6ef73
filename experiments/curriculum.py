"""An env that is itself a model in training: the agent picks the student's next lesson.

    python algos/ppo.py env=gymnasium:experiments.curriculum:Curriculum-v0

The student fits a few linear skills by gradient descent and slowly forgets them. It lives on from
episode to episode, and its `state_dict` and `load_state_dict` let it outlive the process too.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

INPUTS, EXAMPLES = 4, 16


class Curriculum(gymnasium.Env):
    """The observation is the student's error on each skill, and the reward is minus their mean."""

    def __init__(self, skills: int = 3, learning_rate: float = 0.3, forgetting: float = 0.03):
        self.observation_space = spaces.Box(0, np.inf, (skills,))
        self.action_space = spaces.Discrete(skills)
        self.learning_rate, self.forgetting = learning_rate, forgetting
        self.truth = np.arange(1, skills + 1)[:, None] * np.ones(INPUTS)
        self.weights, self.lessons = np.zeros((skills, INPUTS)), 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self.errors(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        x = self.np_random.normal(size=(EXAMPLES, INPUTS))
        gradient = x.T @ (x @ (self.weights[action] - self.truth[action])) / EXAMPLES
        self.weights *= 1 - self.forgetting
        self.weights[action] -= self.learning_rate * gradient
        self.lessons += 1
        return self.errors(), -float(self.errors().mean()), False, False, {}

    def errors(self) -> np.ndarray:
        return np.asarray(((self.weights - self.truth) ** 2).mean(1), np.float32)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "lessons": self.lessons}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weights, self.lessons = state["weights"], state["lessons"]


gymnasium.register("Curriculum-v0", entry_point=f"{__name__}:Curriculum", max_episode_steps=100)
