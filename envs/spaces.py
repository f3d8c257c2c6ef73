"""Translation between Gymnasium's spaces and the arrays that agents see and choose."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from envs.interface import EnvError, Part, Spec

SMALLEST_IMAGE = 16  # A grid with a shorter side is read as a vector.
MASK = ("action_mask",)  # Its place in a Dict, as in PettingZoo.

Encoder = Callable[[Any], np.ndarray]


class Spaces:
    """Turns a batch of observations into a frame, and an agent's actions into the env's.

    A frame is each image, channels first, one vector that holds everything else, and any mask.
    `encode` and `decode` serve NumPy's arrays and JAX's alike.
    """

    def __init__(
        self, observation_space: Space, action_space: Space, smallest_grid: float = SMALLEST_IMAGE
    ) -> None:
        leaves = dict(_leaves(observation_space))
        self._masked = isinstance(action_space, spaces.Discrete) and MASK in leaves
        if self._masked and (shape := leaves.pop(MASK).shape) != (action_space.n,):  # type: ignore[attr-defined]
            raise EnvError(f"action_mask has the shape {shape}. Give it one entry for each action.")
        self._leaves = [(path, _encoder(leaf, smallest_grid)) for path, leaf in leaves.items()]
        self._shapes = {path: leaf.shape for path, leaf in leaves.items()}
        self.tabular = not any(isinstance(leaf, spaces.Box) for leaf in leaves.values())
        if not isinstance(action_space, spaces.Discrete | spaces.Box):
            raise EnvError(
                f"No algorithm serves the action space {action_space}. "
                "Wrap the env so that its actions are Discrete or a Box."
            )
        self._observation_space, self._action_space = observation_space, action_space
        if isinstance(action_space, spaces.Box):
            bounded = action_space.bounded_below & action_space.bounded_above
            low = np.where(bounded, action_space.low, -1)
            high = np.where(bounded, action_space.high, 1)
            self._centre, self._radius = (high + low) / 2, (high - low) / 2

    def spec(self, stack: int, time_limit: int | None) -> Spec:
        frame = self.encode(self._observation_space.sample(), batched=False)
        parts = tuple(Part(part.shape[1:], part.dtype.name) for part in frame)
        if isinstance(self._action_space, spaces.Discrete):
            return Spec(parts, stack, int(self._action_space.n), False, time_limit)
        return Spec(parts, stack, self._centre.size, True, time_limit)

    def encode(self, observation: Any, batched: bool = True) -> tuple[np.ndarray, ...]:
        images, vectors = list[np.ndarray](), list[np.ndarray]()
        for path, encode in self._leaves:
            leaf = observation
            for key in path:
                leaf = leaf[key]
            part = encode(leaf if batched else np.asarray(leaf)[None])
            (images if part.ndim == 4 else vectors).append(part)
        if len(vectors) > 1:
            vectors = [vectors[0].__array_namespace__().concat(vectors, axis=1)]
        if self._masked:
            mask = observation[MASK[0]]
            vectors.append((mask if batched else np.asarray(mask)[None]).astype(bool))
        return (*images, *vectors)

    def encode_one(self, observation: Any) -> tuple[np.ndarray, ...]:
        """For an observation from a user, which may have any form."""
        try:
            for path, shape in self._shapes.items():
                given = np.shape(functools.reduce(operator.getitem, path, observation))
                if given != shape:
                    raise ValueError(f"it has the shape {given}")
            return self.encode(observation, batched=False)
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise EnvError(
                f"An observation must be of {self._observation_space}, and this is not ({error!r})."
            ) from None

    def check(self, action: np.ndarray) -> None:
        """EnvPool checks no action, and a bad one makes it read out of bounds."""
        space = self._action_space
        if isinstance(space, spaces.Discrete):
            if action.dtype.kind not in "iu" or action.astype(np.uint64).max() >= space.n:
                raise EnvError(f"Actions must be integers from 0 to {space.n - 1}, not {action}.")
        elif not np.isfinite(action).all():
            raise EnvError("The policy chose a non-finite action. Try a lower learning_rate.")

    def decode(self, action: np.ndarray) -> np.ndarray:
        space = self._action_space
        if isinstance(space, spaces.Discrete):
            return action + int(space.start) if space.start else action
        scaled = self._centre + self._radius * action.reshape(len(action), *space.shape)
        return scaled.clip(space.low, space.high).astype(space.dtype)


def _leaves(space: Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from _leaves(child, (*path, key))
    else:
        yield path, space


def _encoder(space: Space, smallest_grid: float) -> Encoder:
    if isinstance(space, spaces.Discrete):
        return _one_hot(np.ravel(space.n), np.ravel(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return _one_hot(space.nvec.ravel(), space.start.ravel())
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        raise EnvError(
            f"The observation space {space} is not served. Wrap the env so that it uses Box, "
            "Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
        )
    shape, dtype = space.shape, np.uint8 if space.dtype == np.uint8 else np.float32
    if len(shape) == 2 and min(shape) >= max(smallest_grid, SMALLEST_IMAGE):
        return lambda image: image.astype(dtype, copy=False)[:, None]
    if len(shape) == 3 and sorted(shape)[1] >= smallest_grid:
        board = shape[0] == shape[1] < SMALLEST_IMAGE  # It may have more planes than rows.
        order = (0, 1, 2, 3) if shape[0] < shape[2] and not board else (0, 3, 1, 2)
        kind = np.int8 if isinstance(space, spaces.MultiBinary) and board else dtype
        return lambda image: image.transpose(order).astype(kind, copy=False)
    return lambda array: array.astype(np.float32, copy=False).reshape(len(array), -1)


def _one_hot(sizes: np.ndarray, starts: np.ndarray) -> Encoder:
    component = np.repeat(np.arange(len(sizes)), sizes)
    value = np.concatenate([start + np.arange(n) for start, n in zip(starts, sizes, strict=True)])
    return lambda index: (index.reshape(len(index), -1)[:, component] == value).astype("f")
