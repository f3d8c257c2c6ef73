"""EnvPool's other tasks, such as DeepMind Control's. Their spaces decide how they are served."""

from typing import Any

import numpy as np
from gymnasium import spaces

from envs.interface import Description, EnvError, Step
from envs.names import find_task
from envs.pool import PoolEnv
from envs.protocol import envpool_spec, full_protocol
from envs.spaces import MASK, SMALLEST_GRID, Spaces, family_of

LEGAL = "legal_action_mask"
DEATHMATCHES = "Cig-v1", "MultiDuel-v1"  # Of ViZDoom.
BOOKKEEPING = "env_id", "elapsed_step", "task_id", "mission_id"


def open_env(name: str, options: dict[str, Any], evaluation: bool) -> tuple[Description, PoolEnv]:
    task = find_task(name)
    if task.id in DEATHMATCHES:
        raise EnvError(f"{task.name} is a map for several players, on which EnvPool crashes alone.")
    native = envpool_spec(task).config
    if native.max_num_players > 1:
        raise EnvError(
            f"{task.name} has {native.max_num_players} players. Of such tasks, only the board "
            "games for two are served."
        )
    if hasattr(native, "use_combined_action"):  # ViZDoom's buttons otherwise have no bounds.
        options = {"use_combined_action": True} | options
    env = OtherEnv(task, protocol := full_protocol(task, options))
    family = family_of(env.spec, env.spaces)
    family = "mujoco" if env.spec.continuous and not env.spec.has_image else family
    return Description(task.name, family, protocol, env.spec, env.spaces), env


class OtherEnv(PoolEnv):
    """Uses any mask that the task has, and reports the numbers in its `info`."""

    traceable = False

    def _spaces(self, native: Any) -> Spaces:
        observations, actions = native.observation_space, native.action_space
        if isinstance(actions, spaces.Box) and actions.dtype.kind == "i":
            counts = actions.high - actions.low + 1
            actions = spaces.MultiDiscrete(counts, actions.dtype, start=actions.low)
        if f"info:{LEGAL}" in native.state_array_spec:
            mask = spaces.MultiBinary(int(actions.n))
            observations = spaces.Dict({"observation": observations, MASK[0]: mask})
        return Spaces(observations, actions, SMALLEST_GRID)

    def _opening(self, observation: Any, info: Any) -> Step:
        return super()._opening(_with_mask(observation, info), info)

    def _translate(
        self, last: Step, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Step:
        seen = _with_mask(observation, info)
        step = super()._translate(last, seen, reward, terminated, truncated, info)
        numbers = {
            key: x
            for key, x in (info.items() if step.game_over.any() else ())
            if isinstance(x, np.ndarray) and x.shape == reward.shape and key not in BOOKKEEPING
        }
        return step._replace(info=numbers)


def _with_mask(observation: Any, info: Any) -> Any:
    return {"observation": observation, MASK[0]: info[LEGAL]} if LEGAL in info else observation
