"""Envs written in JAX. Their whole state is a pytree, so compiled code can step and save them."""

import functools
import importlib
import inspect
import json
import sys
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from envs import user_module, user_modules
from envs.interface import Description, Env, EnvError, Step, whole_game_step
from envs.names import JAX, MINATAR, plain
from envs.protocol import NO_LIMIT, RANGES, checked_options
from envs.spaces import SMALLEST_GRID, Spaces, family_of

LIMIT = "max_episode_steps"
MINATAR_GAMES = {
    **{name: name.lower() for name in ("Asterix", "Breakout", "Freeway", "Seaquest")},
    "SpaceInvaders": "space_invaders",
}
MINATAR_OPTIONS = {"sticky_action_prob": 0.1, "use_minimal_action_set": True}
TYPES = {LIMIT: RANGES[LIMIT] | None, "sticky_action_prob": Annotated[float, Field(ge=0, le=1)]}


class Batch(NamedTuple):
    """The state of a batch of envs."""

    states: Any
    elapsed: Array  # Steps of each env's episode.
    key: Array


class Dynamics:
    """Pure functions of a batch of envs that restart as EnvPool's do. One object serves all the
    runs of an env, which then share their compiled code.

    A `task` is one env, in the form of those in `jax_classic`. Its `step` may also say, after
    whether the episode has terminated, whether it has ended at all, and then give a dict of
    numbers.
    """

    def __init__(self, task: Any, time_limit: int | None, smallest_image: int) -> None:
        self._task, self._limit = task, time_limit or NO_LIMIT
        self.spaces = Spaces(task.observation_space, task.action_space, smallest_image)
        self.spec = self.spaces.spec(1, time_limit)

    def begin(self, seeds: Any) -> tuple[Batch, Step]:
        """The first step is one that follows an episode's end, so that it restarts every env."""
        no, count = np.zeros(len(seeds), bool), len(seeds)
        key = jax.random.fold_in(jax.random.PRNGKey(seeds[0]), seeds[-1])
        states = jax.vmap(self._task.reset)(jax.random.split(key, count))
        action = (
            jnp.zeros((count, self.spec.actions)) if self.spec.continuous else jnp.zeros(count, int)
        )
        ended = Step((), no, no, no, no, no, no, ~no)
        return self.advance(Batch(states, jnp.zeros(count, int), key), ended, action)

    def advance(self, batch: Batch, last: Step, action: Any) -> tuple[Batch, Step]:
        restart, keys = last.game_over, jax.random.split(batch.key, 1 + len(action))
        states, reward, terminated, *ended = jax.vmap(self._task.step)(
            batch.states, self.spaces.decode(action), keys[1:]
        )

        def chosen(new: Array, old: Array) -> Array:
            x = jnp.where(restart.reshape(-1, *[1] * (old.ndim - 1)), new, old)
            return x.astype(x.dtype)  # Not weakly typed, or a saved state would compile anew.

        states = jax.tree.map(chosen, jax.vmap(self._task.reset)(keys[1:]), states)
        elapsed = jnp.where(restart, 0, batch.elapsed + 1)
        terminated = terminated.reshape(-1).astype(bool) & ~restart
        cut = (elapsed >= self._limit) | (ended[0].reshape(-1).astype(bool) if ended else False)
        reward = jnp.where(restart, 0, reward.reshape(-1)).astype(jnp.float32)
        frame = self.spaces.encode(jax.vmap(self._task.observe)(states))
        step = whole_game_step(last, frame, reward, terminated, cut & ~terminated & ~restart)
        info = {key: x.reshape(-1).astype(jnp.float32) for key, x in dict(*ended[1:]).items()}
        return Batch(states, elapsed, keys[0]), step._replace(info=info)


class JaxEnv(Env):
    """The collector compiles `dynamics` into its rollouts. This steps them from the host."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics, self.spec, self.spaces = dynamics, dynamics.spec, dynamics.spaces

    def start(self, seeds: list[int], threads: int, render: bool) -> None:
        if render:
            self.render()
        self._seeds, self._advance = np.array(seeds), jax.jit(self.dynamics.advance)

    def reset(self) -> Step:
        self._now = self.dynamics.begin(self._seeds)
        return jax.device_get(self._now[1])

    def step(self, action: np.ndarray) -> Step:
        self.spaces.check(action)
        self._now = self._advance(*self._now, action)
        return jax.device_get(self._now[1])

    def render(self) -> np.ndarray:
        raise EnvError("An env that is written in JAX cannot be drawn.")

    def close(self) -> None:
        """There is nothing to free."""


def open_env(name: str, options: dict[str, Any], evaluation: bool) -> tuple[Description, JaxEnv]:
    name, maker, modules = find(name)
    dynamics, protocol = _opened(name, maker, json.dumps(options, sort_keys=True))
    spec = dynamics.spec
    family = "minatar" if name.startswith(MINATAR) else family_of(spec, dynamics.spaces)
    about = Description(name, family, dict(protocol), spec, dynamics.spaces, modules=tuple(modules))
    return about._replace(on_device=True, code=maker), JaxEnv(dynamics)


def find(name: str) -> tuple[str, Any, list[Any]]:
    """The canonical name, what makes the env, and its source."""
    prefix, _, bare = name.partition(":")
    if module := user_module(name):
        home, attribute = user_modules.load(module, f"env={name}"), bare.rpartition(":")[2]
        if not hasattr(home, attribute):
            raise EnvError(f"{module} has no {attribute}. Write env=jax:my_module:MyEnv.")
        maker = getattr(home, attribute)
        modules = [home, sys.modules[getattr(maker, "__module__", home.__name__)], _interfaces()]
        return f"{JAX}{user_modules.spelled(module)}:{attribute}", maker, modules
    if f"{prefix.lower()}:" == MINATAR:
        game = _among(MINATAR_GAMES, bare, MINATAR)
        home = importlib.import_module(f"pgx.minatar.{MINATAR_GAMES[game]}")
        return MINATAR + game, getattr(home, f"MinAtar{game}"), [home, _interfaces()]
    home = importlib.import_module("envs.jax_classic")
    task = _among(home.TASKS, bare, JAX)
    return JAX + task, home.TASKS[task], [home]


def _interfaces() -> Any:
    return importlib.import_module("envs.jax_interfaces")


def _among(known: Mapping[str, Any], typed: str, prefix: str) -> str:
    for name in known:
        if plain(typed) in (plain(name), f"{plain(name)}v0", f"{plain(name)}v1"):
            return name
    names = ", ".join(prefix + name for name in known)
    raise EnvError(f"Unknown env {prefix}{typed}. Use {names}, or jax:my_module:MyEnv.")


@functools.cache
def _opened(name: str, maker: Any, options_text: str) -> tuple[Dynamics, dict[str, Any]]:
    options = json.loads(options_text)
    if user_module(name):
        limit = checked_options(name, {LIMIT: None}, TYPES, {LIMIT: options.pop(LIMIT, None)})
        try:
            task = _users_task(name, maker, options)
            dynamics = Dynamics(task, limit[LIMIT] or task.time_limit, SMALLEST_GRID)
            jax.eval_shape(dynamics.begin, np.zeros(2, np.int32))
        except EnvError:
            raise
        except Exception as error:
            raise EnvError(f"{name} failed as it was made or traced: {error!r}") from error
        return dynamics, json.loads(options_text)
    known = (
        MINATAR_OPTIONS | {LIMIT: None} if name.startswith(MINATAR) else {LIMIT: maker.time_limit}
    )
    protocol: dict[str, Any] = known | checked_options(name, known, TYPES, options)
    own = {key: value for key, value in protocol.items() if key != LIMIT}
    task = _interfaces().Pgx(maker(**own), masked=False) if own else maker()
    return Dynamics(task, protocol[LIMIT], SMALLEST_GRID), protocol


def _users_task(name: str, maker: Any, options: dict[str, Any]) -> Any:
    """`maker` is an env, its class, or a function that gives one or, as `gymnax.make`, it and its
    params. Options go to that where it names them, and else to the params."""
    takes = inspect.signature(maker).parameters if callable(maker) else {}
    anything = any(each.kind is each.VAR_KEYWORD for each in takes.values())
    own = {key: options.pop(key) for key in list(options) if key in takes or anything}
    env = maker(**own) if callable(maker) else maker
    env, params = env if isinstance(env, tuple) else (env, getattr(env, "default_params", None))
    if hasattr(env, "step_env"):
        return _interfaces().Gymnax(env, params, options, name)
    if hasattr(env, "num_players") and hasattr(env, "init"):
        checked_options(name, {}, {}, options)
        return _interfaces().Pgx(env)
    raise EnvError(
        f"{name} has neither gymnax's reset_env and step_env, nor Pgx's init and num_players."
    )
