"""MiniGrid and BabyAI (Chevalier-Boisvert et al., 2023), as EnvPool has them."""

import functools
import itertools
import zlib
from typing import Any

import numpy as np

from envs.interface import Description
from envs.names import find_task
from envs.pool_others import OtherEnv
from envs.protocol import full_protocol
from envs.spaces import SMALLEST_GRID, Spaces

CODES = 11, 6, 3  # The objects, colours and states of doors that a cell can show.
MISSION_SIZE = 64


def open_env(name: str, options: dict[str, Any], evaluation: bool) -> tuple[Description, OtherEnv]:
    task = find_task(name)
    env = MiniGridEnv(task, protocol := full_protocol(task, options))
    return Description(task.name, "minigrid", protocol, env.spec, env.spaces), env


class MiniGridEnv(OtherEnv):
    def _spaces(self, native: Any) -> Spaces:
        return MiniGridSpaces(native.observation_space, native.action_space, SMALLEST_GRID)


class MiniGridSpaces(Spaces):
    """The view as one plane for each code, then the direction and the words of the mission."""

    def encode(self, observation: Any) -> tuple[np.ndarray, ...]:
        view = observation["image"].transpose(0, 3, 1, 2)
        planes = [view[:, [i]] == np.arange(n)[:, None, None] for i, n in enumerate(CODES)]
        missions = [_words(np.asarray(text, np.uint8).tobytes()) for text in observation["mission"]]
        direction = np.eye(4, dtype=np.float32)[observation["direction"]]
        return np.hstack(planes).astype(np.int8), np.hstack([direction, missions])


@functools.lru_cache(4096)
def _words(mission: bytes) -> np.ndarray:
    """Marks a hash of each word, and of each pair of words, which binds a colour to its object."""
    words, marks = mission.rstrip(b"\0").split(), np.zeros(MISSION_SIZE, np.float32)
    for phrase in (*words, *map(b" ".join, itertools.pairwise(words))):
        marks[zlib.crc32(phrase) % MISSION_SIZE] = 1
    return marks
