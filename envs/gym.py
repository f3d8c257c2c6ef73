"""Any Gymnasium env behind the `Env` interface. A slow one is stepped on all cores."""

import dataclasses
import functools
import itertools
import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import median
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from envs import user_module, user_modules
from envs.gym_adapter import Adapter, require_new_interface, wrapper_class, wrappings
from envs.gym_shards import Shard, Worker
from envs.interface import Description, Env, EnvError, Spec, Step, opening_step, whole_game_step
from envs.names import GRIDS, GYMNASIUM
from envs.protocol import checked_options
from envs.spaces import SMALLEST_GRID, SMALLEST_IMAGE, Spaces, family_of

MODE = "vectorization_mode"
# The options that are no keyword arguments of the env.
OWN: dict[str, Any] = {MODE: "auto", GRIDS: False, "action_mask": False, "wrappers": None}
MODES = "auto", "sync", "async"
SLOW_SECONDS, TIMED_STEPS = 2.5e-4, 5  # From here, a step outweighs the trip to another process.


class Probe(NamedTuple):
    """What one copy of an env shows."""

    spaces: Spaces
    spec: Spec
    kind: type
    has_grids: bool  # `grids_as_images` changes its frame.
    unused_mask: bool


def open_env(name: str, options: dict[str, Any], evaluation: bool) -> tuple[Description, "GymEnv"]:
    env = GymEnv(name, options)
    options = {key: x for key, x in options.items() if (key, x) != (GRIDS, False)}
    unused = f"{env.name} offers a mask of actions, which env_options.action_mask=true would use."
    return Description(
        *(env.name, family_of(env.spec, env.spaces), options, env.spec, env.spaces),
        modules=env.modules,
        code=env.code,
        suggested={GRIDS: True} if env.probe.has_grids else {},
        remarks=(unused,) * (env.probe.unused_mask and "action_mask" not in options),
    ), env


class GymEnv(Env):
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self._arguments = {key: value for key, value in options.items() if key not in OWN}
        given = {key: value for key, value in options.items() if key in OWN}
        self._own = OWN | checked_options(name, OWN, {"wrappers": Any}, given)
        if self._own[MODE] not in MODES:
            raise EnvError(f"env_options.{MODE} is auto, sync or async, not {self._own[MODE]!r}.")
        self.name, self._registered, named = find(name)
        wrappers = [wrapper_class(*each[:2]) for each in wrappings(self._own["wrappers"])]
        self._key = id(self._registered), *wrappers, json.dumps(options, sort_keys=True)
        if self._key not in _probed:  # Making an env may be slow.
            _probed[self._key] = self._registered, self._probe()
        self.probe = _probed[self._key][1]
        self.spaces, self.spec, kind = self.probe[:3]
        homes = (sys.modules[each.__module__] for each in (kind, *wrappers))
        self.modules: tuple[ModuleType, ...] = (*homes, *named)
        keys = "entry_point", "kwargs", "max_episode_steps"
        self.code = kind, *(getattr(self._registered, key) for key in keys), *wrappers
        self._shards: list[Shard | Worker] = []

    def start(self, seeds: list[int], threads: int, render: bool) -> None:
        self._seeds, mode = seeds, "sync" if render else self._own[MODE]
        make = self._maker(**({"render_mode": "rgb_array"} if render else {}))
        if mode == "auto" and threads > 1:
            # An env that only works in this process stays here, and shows any other fault there.
            with suppress(EnvError):
                if self._is_slow():
                    return self._spread(make, [Shard, *[Worker] * (threads - 1)])
        self._spread(make, [Worker] * len(seeds) if mode == "async" else [Shard], render)

    def reset(self) -> Step:
        observations = self._each("reset()", "reset", self._shares(self._seeds))
        self._last = opening_step(self._frame(observations))
        return self._checked(self._last)

    def step(self, action: np.ndarray) -> Step:
        self.spaces.check(action)
        results = self._each("step()", "step", self._shares(self.spaces.decode(action)))
        observations, *outcomes, infos = zip(*results, strict=True)
        step = whole_game_step(self._last, self._frame(observations), *map(np.hstack, outcomes))
        ended = [info for each in infos for info in each]
        numbers = {key: [info.get(key, np.nan) for info in ended] for key in set().union(*ended)}
        self._last = step._replace(info=numbers)
        return self._checked(self._last)

    def render(self) -> np.ndarray:
        if (screen := self._each("render()", "render")[0]) is None:
            raise EnvError(f"{self.name} draws nothing. Let it offer the render mode rgb_array.")
        return screen

    def state(self) -> Any:
        states = [state for each in self._each("state_dict()", "states") for state in each]
        return None if all(state is None for state in states) else states

    def load_state(self, state: Any) -> None:
        self._each("load_state_dict()", "load_states", self._shares(list(state)))

    def close(self) -> None:
        while self._shards:
            self._shards.pop().close()

    def _maker(self, **more: Any) -> Any:
        # Another process can only find a user's module by the name that it was given.
        named = user_module(self.name) not in ("", "__main__")
        entry = self.name if named else _with_creator(self._registered)
        wrappers = [
            (wrapper_class(module, kind) if module == "__main__" else (module, kind), arguments)
            for module, kind, arguments in wrappings(self._own["wrappers"])
        ]
        masked = self._own["action_mask"]
        return functools.partial(_make, self.name, entry, self._arguments | more, wrappers, masked)

    def _probe(self) -> Probe:
        with self._blamed("being made"):
            require_new_interface(self.name, _with_creator(self._registered).entry_point)
            env = self._maker()()
        with env:
            limit = env.spec and env.spec.max_episode_steps
            small, large = (
                Spaces(env.observation_space, env.action_space, side)
                for side in (SMALLEST_GRID, SMALLEST_IMAGE)
            )
            chosen = small if self._own[GRIDS] else large
            spec = chosen.spec(1, limit)
            with self._blamed("reset()"):
                env.reset(seed=0)
                unused = not (spec.masked or spec.continuous) and env.offered_mask() is not None
            differ = small.spec(1, limit) != large.spec(1, limit)
            return Probe(chosen, spec, type(env.unwrapped), differ, unused)

    def _is_slow(self) -> bool:
        """Times a few steps of a spare copy, with the first legal action or a neutral one."""
        if self._key not in _slow:
            self._spread(self._maker(), [Shard], count=1)
            try:
                frame, seconds = self._frame(self._each("reset()", "reset", [[0]])), []
                for _ in range(TIMED_STEPS):
                    action, start = [self.spaces.decode(self._neutral(frame))], time.perf_counter()
                    (result,) = self._each("step()", "step", action)
                    seconds.append(time.perf_counter() - start)
                    frame = self._frame(result[:1])
            finally:
                self.close()
            _slow[self._key] = median(seconds) > SLOW_SECONDS
        return _slow[self._key]

    def _neutral(self, frame: tuple[np.ndarray, ...]) -> np.ndarray:
        spec = self.spec
        if spec.continuous or not spec.masked:
            return np.zeros((1, spec.actions)) if spec.continuous else np.zeros(1, int)
        first = [mask.argmax() for mask in spec.by_factor(frame[-1])]
        return np.array([first] if spec.factors else first)

    def _spread(
        self, make: Any, kinds: Sequence[Any], render: bool = False, count: int = 0
    ) -> None:
        self._edges = np.linspace(0, count or len(self._seeds), len(kinds) + 1).astype(int)
        self._shards = [kind() for kind in kinds]
        try:
            action = "being made to draw" if render else "being made"
            self._each(action, "make", [make] * len(kinds), np.diff(self._edges).tolist())
        except BaseException:
            self.close()
            raise

    def _shares(self, rows: Any) -> list[Any]:
        return [rows[start:stop] for start, stop in itertools.pairwise(self._edges)]

    def _each(self, action: str, method: str, *arguments: Sequence[Any]) -> list[Any]:
        """The workers compute while this process does its own share, the first."""
        with self._blamed(action):
            for shard, *own in zip(self._shards, *arguments, strict=True):
                shard.send(method, *own)
            results, errors = [], []
            for shard in self._shards:  # Every answer is read, or it would meet the next question.
                try:
                    results.append(shard.receive())
                except Exception as error:
                    errors.append(error)
            if errors:
                raise errors[0]
            return results

    def _frame(self, observations: Sequence[Any]) -> tuple[np.ndarray, ...]:
        frames = [self.spaces.encode(each) for each in observations]
        return (
            frames[0] if len(frames) == 1 else tuple(map(np.concatenate, zip(*frames, strict=True)))
        )

    def _checked(self, step: Step) -> Step:
        for what, arrays in {"reward": [step.reward], "observation": step.frame}.items():
            if not all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f"):
                raise EnvError(f"{self.name} returned a NaN or infinite {what}. Fix the env.")
        if (
            self.spec.masked
            and not (self.spec.allows_an_action(step.frame[-1]) | step.game_over).all()
        ):
            raise EnvError(f"{self.name} returned an action_mask without an action. Fix the env.")
        return step

    @contextmanager
    def _blamed(self, action: str) -> Iterator[None]:
        try:
            yield
        except EnvError:
            raise
        except Exception as error:
            for key in self._arguments:
                if f"unexpected keyword argument {key!r}" in str(error):
                    raise EnvError(
                        f"{self.name} has no env_options.{key}. Name an argument of its __init__."
                    ) from None
            raise EnvError(f"{self.name} failed in {action}: {error!r}") from error


def _make(
    name: str, entry: EnvSpec | str, arguments: dict[str, Any], wrappers: list[Any], masked: bool
) -> Adapter:
    registered = find(entry)[1] if isinstance(entry, str) else entry
    env = gymnasium.make(registered, **{"disable_env_checker": True, **arguments})
    for kind, options in wrappers:
        env = (kind if isinstance(kind, type) else wrapper_class(*kind))(env, **options)
    return Adapter(env, name, masked)


def _with_creator(registered: EnvSpec) -> EnvSpec:
    """With the class in place of its name, so that a notebook's own can travel to a worker."""
    if not isinstance(entry := registered.entry_point, str):
        return registered
    creator: Any = registration.load_env_creator(entry)
    return dataclasses.replace(registered, entry_point=creator)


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


_probed: dict[Any, tuple[EnvSpec, Probe]] = {}  # It holds the entry, so that its id stays its own.
_slow: dict[Any, bool] = {}
