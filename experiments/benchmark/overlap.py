"""Shows the overlap itself, with an env, a policy and a learner that do nothing but wait."""

import time
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from jaxcade import load_config
from jaxcade.collect.groups import LocalGroups
from jaxcade.model import Model

ENVS, STEPS, ROLLOUTS = 4, 8, 5
WAIT = 0.002  # Of emulation, and of inference, for each step of each env.
SETTINGS = ["overlap=0", "env_groups=2", "overlap=1", "overlap=1 env_groups=2"]


class Waiting(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1), gymnasium.spaces.Discrete(2)

    def reset(self, **_: Any) -> tuple[np.ndarray, dict[str, Any]]:
        return np.zeros(1, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        time.sleep(WAIT)
        return np.zeros(1, np.float32), 0, False, False, {}


def act(config: Any, policy: Model, observation: Any, *_: Any) -> tuple[jax.Array, tuple[()]]:
    def wait(x: np.ndarray) -> np.ndarray:
        time.sleep(WAIT * len(x))
        return np.zeros(len(x), np.int32)

    return jax.pure_callback(wait, jnp.zeros(len(observation[0]), int), observation[0]), ()


def cycle_seconds(settings: str) -> float:
    """Emulation, inference and learning each wait equally long in one cycle."""
    sizes = f"num_envs={ENVS}", f"rollout_steps={STEPS}", "minibatch_size=null"
    config = load_config("ppo", f"env=gymnasium:{__name__}:Waiting", *sizes, *settings.split())
    policy, times = Model({}, None, None, stack=1), []
    with LocalGroups(config, act) as groups:
        for _ in range(ROLLOUTS + 1):
            groups.next(policy)
            times.append(time.perf_counter())
            time.sleep(WAIT * ENVS * STEPS)
    return float(np.median(np.diff(times)))


gymnasium.register("Waiting-v0", f"{__name__}:Waiting")
