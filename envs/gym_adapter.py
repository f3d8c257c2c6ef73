"""One Gymnasium env as jaxcade wants it: wrapped, with its mask in its observation."""

import inspect
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from envs import user_modules
from envs.interface import EnvError
from envs.spaces import MASK, mask_size

OLD_INTERFACE = (
    "has the interface of Gym before 0.26. In Gymnasium, reset takes seed= and options=, and "
    "returns (observation, info), and step returns (observation, reward, terminated, truncated, "
    "info). Change the env, or wrap it with the package shimmy."
)
# Evaluation makes new envs, which would lack the statistics that these have gathered.
OWN_SETTINGS = {
    "NormalizeObservation": "normalize_observations=true",
    "NormalizeReward": "normalize_rewards=true",
}
NAMING = "_target_", "name"  # The keys under which an entry may name its wrapper.
Wrapping = tuple[str, str, dict[str, Any]]  # A module, a class of it, and its arguments.


def wrappings(given: Any) -> list[Wrapping]:
    """Reads `env_options.wrappers`, and imports nothing."""
    found = []
    for entry in given if isinstance(given, list) else [given] if given else []:
        name, arguments = entry, {}
        if isinstance(entry, dict) and (key := next(filter(entry.__contains__, NAMING), None)):
            name, arguments = entry[key], {k: x for k, x in entry.items() if k != key}
        elif isinstance(entry, dict) and len(entry) == 1:
            ((name, arguments),) = entry.items()
        if not isinstance(name, str) or not isinstance(arguments or {}, dict):
            raise EnvError(
                f"Cannot read {entry} in env_options.wrappers. Write a list of dotted names, each "
                "alone or as {gymnasium.wrappers.ClipReward: {min_reward: -1, max_reward: 1}}."
            )
        module, _, kind = name.rpartition(":" if ":" in name else ".")
        found.append((module or "gymnasium.wrappers", kind, arguments or {}))
    return found


def wrapper_class(module: str, name: str) -> type:
    kind: Any = getattr(user_modules.load(module, "env_options.wrappers"), name, None)
    if not (isinstance(kind, type) and issubclass(kind, gymnasium.Wrapper)):
        raise EnvError(f"{module} has no Gymnasium wrapper named {name}. Fix env_options.wrappers.")
    if setting := kind.__module__.startswith("gymnasium.") and OWN_SETTINGS.get(name):
        raise EnvError(f"The statistics of {name} would not reach evaluation. Use {setting}.")
    return kind


def require_new_interface(name: str, kind: Any) -> None:
    if not isinstance(kind, type):
        return
    takes = inspect.signature(kind.reset).parameters.values() if hasattr(kind, "reset") else ()
    seeded = any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in takes)
    if takes and not seeded:
        raise EnvError(f"{name} {OLD_INTERFACE}")


class Adapter(gymnasium.Wrapper):
    """Keeps each `info` to itself, which spares the vector env the work of merging them."""

    def __init__(self, env: gymnasium.Env, name: str, masked: bool) -> None:
        super().__init__(env)
        inner = env.observation_space
        self._name, self._shape = name, inner.shape if isinstance(inner, spaces.Box) else None
        self._dtype = inner.dtype
        self._parts = dict(inner) if isinstance(inner, spaces.Dict) else None
        self.has_mask = MASK[0] in (self._parts or ())
        self._adds_mask, self.info = masked and not self.has_mask, dict[str, Any]()
        if self._adds_mask:
            if not (size := mask_size(env.action_space)):
                raise EnvError(f"{name} has continuous actions. Leave env_options.action_mask out.")
            self._legal, parts = np.ones(size, np.int8), self._parts or {"observation": inner}
            self.observation_space = spaces.Dict(parts | {MASK[0]: spaces.MultiBinary(size)})

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(**options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise EnvError(f"{self._name} {OLD_INTERFACE}")
        observation, self.info = result
        return self._observed(observation, ended=False), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if len(result := self.env.step(action)) != 5:
            raise EnvError(f"{self._name} {OLD_INTERFACE}")
        observation, reward, terminated, truncated, self.info = result
        observation = self._observed(observation, terminated or truncated)
        return observation, reward, terminated, truncated, {}

    def offered_mask(self) -> Any:
        """By Gymnasium's convention, or else by sb3-contrib's."""
        if (mask := self.info.get(MASK[0])) is None and self.env.has_wrapper_attr("action_masks"):
            return self.env.get_wrapper_attr("action_masks")()
        return mask

    @property
    def saved_state(self) -> Any:
        """An attribute, since a vector env can set those env by env."""
        offered = all(map(self.env.has_wrapper_attr, ("state_dict", "load_state_dict")))
        return self.env.get_wrapper_attr("state_dict")() if offered else None

    @saved_state.setter
    def saved_state(self, state: Any) -> None:
        self.env.get_wrapper_attr("load_state_dict")(state)

    def _observed(self, observation: Any, ended: bool) -> Any:
        if self._shape is not None and (shape := np.shape(observation)) != self._shape:
            if math.prod(shape) != 1 or math.prod(self._shape) != 1:
                raise EnvError(
                    f"{self._name} returned an observation of the shape {shape}, but its "
                    f"observation_space has {self._shape}. Make the two agree."
                )
            observation = np.reshape(observation, self._shape).astype(self._dtype)
        if not self._adds_mask:
            return observation
        parts = observation if self._parts else {"observation": observation}
        return {**parts, MASK[0]: self._mask(ended)}

    def _mask(self, ended: bool) -> np.ndarray:
        """An episode's last observation may lack one. For its value, the one before stands in."""
        if (mask := self.offered_mask()) is None:
            if ended:
                return self._legal
            raise EnvError(
                f"{self._name} gave no mask. Let reset and step return one as "
                'info["action_mask"], or give the env a method action_masks().'
            )
        flat = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
        if flat.shape != self._legal.shape:
            raise EnvError(
                f"The mask of {self._name} has {flat.size} entries, but {self.action_space} needs "
                f"{self._legal.size}: one for each value of each choice."
            )
        if flat.any() or not ended:
            self._legal = (flat != 0).astype(np.int8)
        return self._legal


def numbers_in(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from numbers_in(value, f"{prefix}{key}/")
        elif isinstance(value, numbers.Real | np.bool_):
            yield f"{prefix}{key}", float(value)
        elif isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf":
            yield f"{prefix}{key}", float(value.item())
