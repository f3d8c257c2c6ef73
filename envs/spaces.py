"""Translation between Gymnasium's spaces and the arrays that agents see and choose."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import create_empty_array

from envs.interface import EnvError, Part, Spec

SMALLEST_IMAGE = 16  # The side from which an array is a picture.
SMALLEST_GRID = 5  # The side from which an array with planes can be a small image.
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
        self._observation_space, self._action_space = observation_space, action_space
        leaves = dict(_leaves(observation_space))
        self._choices = _choices(action_space)
        self._factors = () if isinstance(action_space, spaces.Discrete) else self._choices
        self._masked = bool(self._choices) and MASK in leaves
        if self._masked:
            size = math.prod(leaves.pop(MASK).shape or ())
            if size not in (sum(self._choices), math.prod(self._choices)):
                raise EnvError(
                    f"action_mask has {size} entries. Give it one for each action: "
                    f"{sum(self._choices)} for {action_space}."
                )
            if size != sum(self._choices):  # It allows combinations, which no factors can express.
                self._factors = ()
        self._leaves = [(path, _encoder(leaf, smallest_grid)) for path, leaf in leaves.items()]
        self._shapes = {path: leaf.shape for path, leaf in _leaves(observation_space)}
        self.tabular = not any(isinstance(leaf, spaces.Box) for leaf in leaves.values())
        if isinstance(action_space, spaces.Box):
            self._bounded = action_space.bounded_below & action_space.bounded_above
            low = np.where(self._bounded, action_space.low, -1)
            high = np.where(self._bounded, action_space.high, 1)
            self._centre, self._radius = (high + low) / 2, (high - low) / 2

    def spec(self, stack: int, time_limit: int | None) -> Spec:
        frame = self.encode(create_empty_array(self._observation_space))
        parts = tuple(Part(part.shape[1:], part.dtype.name) for part in frame)
        if self._choices:
            return Spec(parts, stack, math.prod(self._choices), False, time_limit, self._factors)
        bounded = bool(self._bounded.all())
        return Spec(parts, stack, self._centre.size, True, time_limit, bounded=bounded)

    def encode(self, observation: Any) -> tuple[np.ndarray, ...]:
        images, vectors = list[np.ndarray](), list[np.ndarray]()
        for path, encode in self._leaves:
            part = encode(_at(observation, path))
            (images if part.ndim == 4 else vectors).append(part)
        if len(vectors) > 1:
            vectors = [vectors[0].__array_namespace__().concat(vectors, axis=1)]
        if self._masked:
            mask = observation[MASK[0]]
            vectors.append(mask.reshape(len(mask), -1).astype(bool))
        return (*images, *vectors)

    def encode_given(self, observation: Any) -> tuple[tuple[np.ndarray, ...], bool]:
        """A user's observation, batch or list of them, and whether it was a single one."""
        (path, shape), *_ = self._shapes.items()
        if isinstance(observation, list) and path and isinstance(observation[0], dict | tuple):
            frames = [self.encode_given(each)[0] for each in observation]
            return tuple(map(np.concatenate, zip(*frames, strict=True))), False
        try:
            single = np.ndim(_at(observation, path)) == len(shape or ())
            batch = _batched(self._observation_space, observation, single)
            for path, shape in self._shapes.items():
                if _at(batch, path).shape[1:] != shape:
                    raise ValueError(f"it has the shape {np.shape(_at(observation, path))}")
            return self.encode(batch), single
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise EnvError(
                f"An observation must be of {self._observation_space}, alone or in a batch, and "
                f"this is not ({error!r})."
            ) from None

    def check(self, action: np.ndarray) -> None:
        """EnvPool checks no action, and a bad one makes it read out of bounds."""
        if self._choices:
            counts = (
                self._factors if action.ndim > 1 and self._factors else math.prod(self._choices)
            )
            if action.dtype.kind not in "iu" or (action.astype(np.uint64) >= counts).any():
                highest = np.subtract(counts, 1)
                raise EnvError(f"Actions must be integers from 0 to {highest}, not {action}.")
        elif not np.isfinite(action).all():
            raise EnvError("The policy chose a non-finite action. Try a lower learning_rate.")

    def decode(self, action: np.ndarray) -> np.ndarray:
        space: Any = self._action_space
        if isinstance(space, spaces.Discrete):
            return action + int(space.start) if space.start else action
        if not self._choices:
            scaled = self._centre + self._radius * action.reshape(len(action), *space.shape)
            return scaled.clip(space.low, space.high).astype(space.dtype)
        if action.ndim == 1:
            action = action[:, None] // place_values(self._choices) % np.array(self._choices)
        action = action.reshape(len(action), *space.shape) + getattr(space, "start", 0)
        return action.astype(space.dtype)


def family_of(spec: Spec, translation: Spaces) -> str:
    """Of an env that is known by its spaces alone."""
    if spec.has_image:
        return "pixels" if min(spec.frame[0].shape[1:]) >= SMALLEST_IMAGE else "grid"
    return "toy_text" if translation.tabular else "classic"


def place_values(factors: tuple[int, ...]) -> np.ndarray:
    """Combinations are numbered as digits count, with the last factor the fastest."""
    return np.array([math.prod(factors[i + 1 :]) for i in range(len(factors))])


def mask_size(action_space: Space) -> int:
    return sum(_choices(action_space))


def _choices(space: Space) -> tuple[int, ...]:
    """How many values each part of an action has. A continuous action has no such parts."""
    if isinstance(space, spaces.Discrete):
        return (int(space.n),)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):
        return (2,) * math.prod(space.shape)
    if isinstance(space, spaces.Box):
        return ()
    raise EnvError(
        f"No algorithm serves the action space {space}. Wrap the env so that its actions are "
        "Discrete, MultiDiscrete, MultiBinary or a Box."
    )


def _at(observation: Any, path: tuple[Any, ...]) -> Any:
    return functools.reduce(operator.getitem, path, observation)


def _batched(space: Space, observation: Any, single: bool) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return {key: _batched(child, observation[key], single) for key, child in children}
    return np.asarray(observation)[None] if single else np.asarray(observation)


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
    if len(shape) == 4 and smallest_grid < SMALLEST_IMAGE and sorted(shape[1:])[1] >= smallest_grid:
        each = _encoder(spaces.Box(0, 255, shape[1:], dtype), smallest_grid)

        def stacked(images: Any) -> Any:
            planes = each(images.reshape(-1, *shape[1:]))
            return planes.reshape(len(images), -1, *planes.shape[2:])

        return stacked
    if len(shape) == 3 and sorted(shape)[1] >= smallest_grid:
        board = shape[0] == shape[1] < SMALLEST_IMAGE  # It may have more planes than rows.
        order = (0, 1, 2, 3) if shape[0] < shape[2] and not board else (0, 3, 1, 2)
        kind: Any = np.int8 if isinstance(space, spaces.MultiBinary) and board else dtype
        if kind == np.uint8 and sorted(shape)[1] < SMALLEST_IMAGE and space.high.max() < 255:  # type: ignore[union-attr]
            kind = np.float32  # These are counts, and bytes would be scaled as colours.
        return lambda image: image.transpose(order).astype(kind, copy=False)
    return lambda array: array.astype(np.float32, copy=False).reshape(len(array), -1)


def _one_hot(sizes: np.ndarray, starts: np.ndarray) -> Encoder:
    component = np.repeat(np.arange(len(sizes)), sizes)
    value = np.concatenate([start + np.arange(n) for start, n in zip(starts, sizes, strict=True)])
    return lambda index: (index.reshape(len(index), -1)[:, component] == value).astype("f")
