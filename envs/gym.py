"""Any Gymnasium env behind the `Env` interface, vectorised by Gymnasium itself."""

import functools
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from envs import user_module, user_modules
from envs.interface import Description, Env, EnvError, Spec, Step, opening_step, whole_game_step
from envs.names import GYMNASIUM
from envs.spaces import Spaces

MODE = "vectorization_mode"  # The one option that is no keyword argument of the env.
VECTORIZERS: dict[str, Any] = {
    "sync": gymnasium.vector.SyncVectorEnv,
    # A forked child would inherit JAX's locks without the threads that hold them.
    "async": functools.partial(gymnasium.vector.AsyncVectorEnv, context="spawn"),
}


def open_env(name: str, options: dict[str, Any], evaluation: bool) -> tuple[Description, "GymEnv"]:
    env = GymEnv(name, options)
    family = "pixels" if env.spec.has_image else "toy_text" if env.spaces.tabular else "classic"
    return Description(
        env.name, family, options, env.spec, env.spaces, modules=env.modules, code=env.code
    ), env


class GymEnv(Env):
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self._arguments = dict(options)
        mode = self._arguments.pop(MODE, "sync")
        if mode not in tuple(VECTORIZERS):
            raise EnvError(f"env_options.{MODE} is sync or async, not {mode!r}.")
        self._vectorize = VECTORIZERS[mode]
        self.name, self._registered, named = find(name)
        with self._blamed("being made"):
            self.spaces, self.spec, kind = _probe(self._registered, self._arguments)
        self.modules: tuple[ModuleType, ...] = (sys.modules[kind.__module__], *named)
        self.code = (
            kind,
            *(
                getattr(self._registered, key)
                for key in ("entry_point", "kwargs", "max_episode_steps")
            ),
        )

    def start(self, seeds: list[int], threads: int, render: bool) -> None:
        self._seeds = seeds
        arguments = self._arguments | ({"render_mode": "rgb_array"} if render else {})
        with self._blamed("being made to draw" if render else "being made"):
            # Another process can only find a user's module by the name that it was given.
            entry = self.name if user_module(self.name) else self._registered
            make = functools.partial(_make, entry, arguments, os.getpid())
            self._envs = self._vectorize([make] * len(seeds))

    def reset(self) -> Step:
        with self._blamed("reset()"):
            self._last = opening_step(self.spaces.encode(self._envs.reset(seed=self._seeds)[0]))
        return self._checked(self._last)

    def step(self, action: np.ndarray) -> Step:
        self.spaces.check(action)
        action = self.spaces.decode(action)
        with self._blamed("step()"):
            observation, reward, terminated, truncated, _ = self._envs.step(action)
        frame = self.spaces.encode(observation)
        self._last = whole_game_step(self._last, frame, reward, terminated, truncated)
        return self._checked(self._last)

    def render(self) -> np.ndarray:
        with self._blamed("render()"):
            screen = self._envs.render()[0]
        if screen is None:
            raise EnvError(f"{self.name} draws nothing. Let it offer the render mode rgb_array.")
        return screen

    def state(self) -> Any:
        with self._blamed("state_dict()"):
            states = self._envs.get_attr("saved_state")
        return None if all(state is None for state in states) else states

    def load_state(self, state: Any) -> None:
        with self._blamed("load_state_dict()"):
            self._envs.set_attr("saved_state", state)

    def close(self) -> None:
        self._envs.close(terminate=True)

    def _checked(self, step: Step) -> Step:
        for what, arrays in {"reward": [step.reward], "observation": step.frame}.items():
            if not all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f"):
                raise EnvError(f"{self.name} returned a NaN or infinite {what}. Fix the env.")
        if self.spec.masked and not (step.frame[-1].any(1) | step.game_over).all():
            raise EnvError(f"{self.name} returned an action_mask without an action. Fix the env.")
        return step

    @contextmanager
    def _blamed(self, action: str) -> Iterator[None]:
        try:
            yield
        except EnvError:
            raise
        except Exception as error:
            raise EnvError(f"{self.name} failed in {action}: {error!r}") from error


class _Saveable(gymnasium.Wrapper):
    """Offers `state_dict` as an attribute, since a vector env can set those env by env."""

    @property
    def saved_state(self) -> Any:
        offered = all(map(self.env.has_wrapper_attr, ("state_dict", "load_state_dict")))
        return self.env.get_wrapper_attr("state_dict")() if offered else None

    @saved_state.setter
    def saved_state(self, state: Any) -> None:
        self.env.get_wrapper_attr("load_state_dict")(state)


def _make(entry: EnvSpec | str, arguments: dict[str, Any], owner: int) -> gymnasium.Env:
    if owner != os.getpid():  # Ctrl-C reaches this process too, before the run has saved.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    registered = find(entry)[1] if isinstance(entry, str) else entry
    return _Saveable(gymnasium.make(registered, **{"disable_env_checker": True, **arguments}))


def find(name: str) -> tuple[str, EnvSpec, list[ModuleType]]:
    """The canonical name, which has the id's version, Gymnasium's entry, and its source."""
    module, _, env_id = name[len(GYMNASIUM) :].rpartition(":")
    modules = [user_modules.load(module, f"env={name}")] if module else []
    try:
        namespace, bare, version = parse_env_id(env_id)
        version = find_highest_version(namespace, bare) if version is None else version
        registered = gymnasium.spec(get_env_id(namespace, bare, version))
    except gymnasium.error.Error as error:
        raise EnvError(
            f"Gymnasium has no env {env_id!r}: {error} "
            "If a module of yours registers it, use env=gymnasium:module:ID."
        ) from None
    canonical = GYMNASIUM + ":".join(filter(None, (user_modules.spelled(module), registered.id)))
    if isinstance(entry := registered.entry_point, str):
        modules.append(user_modules.load(entry.partition(":")[0], f"env={name}"))
    elif home := sys.modules.get(getattr(entry, "__module__", "")):
        modules.append(home)
    return canonical, registered, modules


_probed: dict[tuple[int, str], tuple[EnvSpec, tuple[Spaces, Spec, type]]] = {}


def _probe(registered: EnvSpec, arguments: dict[str, Any]) -> tuple[Spaces, Spec, type]:
    """Makes one env to read its spaces, once for each registration, as making it may be slow."""
    key = id(registered), json.dumps(arguments, sort_keys=True)
    if key not in _probed:
        with _make(registered, arguments, os.getpid()) as env:
            spaces = Spaces(env.observation_space, env.action_space)
            spec = spaces.spec(1, env.spec and env.spec.max_episode_steps)  # type: ignore[arg-type]
            _probed[key] = registered, (spaces, spec, type(env.unwrapped))
    return _probed[key][1]
