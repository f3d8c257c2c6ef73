"""An env with gymnax's interface before 1.0, which reports a time limit as an end."""

from types import SimpleNamespace

import jax.numpy as jnp
from flax import struct


@struct.dataclass
class Params:
    goal: int = 3
    max_steps_in_episode: int = 4


@struct.dataclass
class State:
    place: int
    time: int


class Walk:
    """Action 1 steps towards the goal, which pays 1."""

    default_params = Params()

    def observation_space(self, params):
        return SimpleNamespace(low=0, high=9, shape=(2,), dtype=jnp.float32)

    def action_space(self, params):
        return SimpleNamespace(n=2)

    def reset_env(self, key, params):
        return jnp.zeros(2), State(0, 0)

    def step_env(self, key, state, action, params):
        state = State(state.place + action, state.time + 1)
        observation = jnp.float32([state.place, state.time])
        return observation, state, state.place == params.goal, self.is_terminal(state, params), {}

    def is_terminal(self, state, params):
        return (state.place == params.goal) | (state.time >= params.max_steps_in_episode)
