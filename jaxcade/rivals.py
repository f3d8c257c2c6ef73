"""Policies in the other seat of a game for two."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from envs.versus import Frame
from jaxcade.collect.partial_rollout import Act
from jaxcade.compilation import compiled
from jaxcade.config import RunConfig
from jaxcade.model import Model
from jaxcade.rollout import Recalled
from networks.lstm import Past

ITSELF = -1  # The number of the opponent that always has the agent's own weights.
SMALLEST_BATCH = 16

# Opponents by number, with no model for `ITSELF`. The run's envs are divided evenly among them.
Lineup = Sequence[tuple[int, Model | None]]


class Rivals:
    """An env's opponent is the lineup's as a game begins, and stays until that game's end.

    Each opponent answers all of its envs in one batch, and has a memory for each.
    """

    def __init__(self, config: RunConfig, act: Act, envs: range, seed: list[int]) -> None:
        self._config, self._act, self._envs = config, act, np.array(envs)
        self._rng, self._models = np.random.default_rng(seed), dict[int, Model]()
        self._memories: dict[tuple[int, ...], np.ndarray] = {}  # By shape: agents may differ.
        self._seen: list[np.ndarray] = []
        self.numbers = np.full(len(envs), ITSELF)  # Of each env's opponent.

    def assign(self, policy: Model, lineup: Lineup) -> None:
        playing = {n: model for n, model in self._models.items() if n in self.numbers}
        self._models = playing | {n: model or policy for n, model in [(ITSELF, None), *lineup]}
        self._next = np.array([n for n, _ in lineup])[self._envs % len(lineup)]
        for model in self._models.values():
            if (shape := model.memory_shape) and shape not in self._memories:
                self._memories[shape] = np.zeros((len(self._envs), *shape), np.float32)

    def __call__(self, envs: np.ndarray, frame: Frame, opening: np.ndarray) -> np.ndarray:
        self.numbers[envs[opening]] = self._next[envs[opening]]
        numbers, answers, stacks = self.numbers[envs], [], self._stacked(envs, frame, opening)
        for number in np.unique(numbers):
            rows, model = np.flatnonzero(numbers == number), self._models[number]
            # Few sizes of batch make few compilations.
            padded = np.resize(rows, max(SMALLEST_BATCH, 1 << (len(rows) - 1).bit_length()))
            seen: Any = tuple(
                part[padded, -model.stack :].reshape(len(padded), -1, *part.shape[3:])
                for part in stacks
            )
            if shape := model.memory_shape:
                seen = Recalled(seen, Past(self._memories[shape][envs[padded]], opening[padded]))
            seed = self._rng.integers(2**32, dtype=np.uint32)
            answer = act_once(self._config, self._act, False, model, seen, seed)
            answers.append((rows, shape, answer))
        actions = np.zeros(len(envs), int)
        for rows, shape, (action, *memory) in answers:  # Only now, so that a GPU has all the calls.
            actions[rows] = np.asarray(action)[: len(rows)]
            if shape:
                self._memories[shape][envs[rows]] = np.asarray(memory[0])[: len(rows)]
        return actions

    def _stacked(self, envs: np.ndarray, frame: Frame, opening: np.ndarray) -> list[np.ndarray]:
        """[envs, stack, ...] of each part: what the other seat has seen on its last turns."""
        stack = self._models[ITSELF].stack
        self._seen = self._seen or [
            np.zeros((len(self._envs), stack, *part.shape[1:]), part.dtype) for part in frame
        ]
        for seen, part in zip(self._seen, frame, strict=True):
            seen[envs] = np.concatenate([seen[envs, 1:], part[:, None]], axis=1)
            seen[envs[opening]] = part[opening, None]
        return [seen[envs] for seen in self._seen]


@compiled(static=("act", "greedy"))
def act_once(
    config: RunConfig, act: Act, greedy: bool, policy: Model, observation: Any, seed: Any
) -> tuple[Any, ...]:
    """The actions and any memory of a policy that explores as at the end of its training."""
    key, step = jax.random.PRNGKey(seed), np.int32(config.total_steps)
    action, _, *memory = act(config, policy, observation, key, step, greedy)
    return action, *memory
