"""Gives envs with gymnax's interface or Pgx's the form of those in `jax_classic`."""

import dataclasses
from typing import Any

import jax
import numpy as np
from gymnasium import Space, spaces
from jax import Array

from envs.interface import EnvError
from envs.protocol import checked_options


class Gymnax:
    """Calls `reset_env` and `step_env`, as `step` would hide an episode's last observation.

    Before gymnax 1.0 these report a time limit as an end. So an end is taken for a time limit if
    the state's `time` has reached `max_steps_in_episode` and `is_terminal` would not hold without.
    """

    def __init__(self, env: Any, params: Any, options: dict[str, Any], name: str) -> None:
        known = (
            {f.name: getattr(params, f.name) for f in dataclasses.fields(params)}
            if dataclasses.is_dataclass(params)
            else {}
        )
        changes = checked_options(name, known, dict.fromkeys(known, Any), options)
        self._env, self._params = env, dataclasses.replace(params, **changes) if changes else params
        self.observation_space = _space(env.observation_space(self._params))
        self.action_space = _space(env.action_space(self._params))
        limit = getattr(self._params, "max_steps_in_episode", None)
        self.time_limit = None if limit is None else int(limit)

    def reset(self, key: Array) -> Any:
        return self._env.reset_env(key, self._params)

    def observe(self, state: Any) -> Any:
        return state[0]

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, ...]:
        env, params = self._env, self._params
        observation, inner, reward, ended, *_, info = env.step_env(key, state[1], action, params)
        terminated = ended
        if self.time_limit and hasattr(inner, "time") and not hasattr(env, "is_truncated"):
            real = False
            if hasattr(env, "is_terminal") and dataclasses.is_dataclass(params):
                endless = dataclasses.replace(params, max_steps_in_episode=2**30)  # type: ignore[type-var]
                real = env.is_terminal(inner, endless)
            terminated = ended & ((inner.time < self.time_limit) | real)
        scalars = (key for key, x in info.items() if getattr(x, "size", 0) == 1)
        numbers = {key: info[key] for key in scalars if key != "discount"}
        return (observation, inner), reward, terminated, ended, numbers


class Pgx:
    """A game for one. With `masked`, its legal actions are part of the observation."""

    time_limit = None

    def __init__(self, env: Any, masked: bool = True) -> None:
        if env.num_players != 1:
            raise EnvError(
                f"{env.id} has {env.num_players} players. Of Pgx's envs, only those for one serve."
            )
        self._env, self._masked, state = env, masked, jax.eval_shape(env.init, jax.random.key(0))
        seen, (actions,) = state.observation, state.legal_action_mask.shape
        board: Space = spaces.Box(-np.inf, np.inf, seen.shape)
        board = spaces.MultiBinary(seen.shape) if seen.dtype == bool else board
        with_mask = spaces.Dict(observation=board, action_mask=spaces.MultiBinary(actions))
        self.observation_space = with_mask if masked else board
        self.action_space = spaces.Discrete(actions)

    def reset(self, key: Array) -> Any:
        return self._env.init(key)

    def observe(self, state: Any) -> Any:
        with_mask = {"observation": state.observation, "action_mask": state.legal_action_mask}
        return with_mask if self._masked else state.observation

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, ...]:
        state = self._env.step(state, action, key)
        return state, state.rewards[0], state.terminated, state.truncated


def _space(space: Any) -> Space:
    """gymnax's spaces look like Gymnasium's, but are classes of their own."""
    if isinstance(space, Space):
        return space
    if isinstance(parts := getattr(space, "spaces", None), dict):
        return spaces.Dict({key: _space(part) for key, part in parts.items()})
    if parts is not None:
        return spaces.Tuple(map(_space, parts))
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    dtype = np.uint8 if np.dtype(space.dtype) == np.uint8 else np.float32
    low, high = (
        np.broadcast_to(np.asarray(x, dtype), space.shape) for x in (space.low, space.high)
    )
    return spaces.Box(low, high, dtype=dtype)
