"""Pong as Karpathy's "Pong from Pixels" sees it: the difference of two 80x80 masks, two actions."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces

from envs.interface import Part, Step
from envs.names import Task
from envs.pool import AtariEnv
from envs.spaces import Spaces

UP = 2  # And 3 is down.
# He erases red values 144 and 109. The same backgrounds are erased here by their grey levels: in
# red the agent's paddle is darker than the court, and EnvPool's two-frame maximum would shrink it.
BACKGROUNDS = (87, 107)


class KarpathyPong(AtariEnv):
    def __init__(self, task: Task, protocol: dict[str, Any]) -> None:
        super().__init__(task, protocol)
        self.spec = dataclasses.replace(self.spec, frame=(Part((80 * 80,), "int8"),), actions=2)
        self.spaces = Spaces(
            spaces.Box(0, 255, (1, 210, 160), np.uint8), spaces.Discrete(2, start=UP)
        )

    def _opening(self, observation: Any, info: Any) -> Step:
        return _difference(super()._opening(observation, info), 0)

    def _translate(self, last: Step, *result: Any) -> Step:
        lives, mask = last.memory
        return _difference(super()._translate(last._replace(memory=lives), *result), mask)


def _difference(step: Step, before: Any) -> Step:
    court = step.frame[0][:, 0, 35:195:2, ::2].reshape(len(step.first), -1)
    mask = ((court != BACKGROUNDS[0]) & (court != BACKGROUNDS[1])).astype(np.int8)
    difference = (mask - before) * ~step.first[:, None]
    return step._replace(frame=(difference,), memory=(step.memory, mask))
