"""Turns the observations that a user has into those that a policy takes."""

from contextlib import suppress
from typing import Any

import numpy as np

import envs
from jaxcade import RunError
from jaxcade.rollout import Recalled
from networks.lstm import Past


class Observer:
    """Remembers what it was shown, for a stack of frames or an LSTM, back to a `first` one."""

    def __init__(self, env: envs.Description, memory_shape: tuple[int, ...] | None) -> None:
        self._env, self._memory_shape = env, memory_shape
        self._stacks: list[np.ndarray] = []
        self.memory: Any = None

    def see(self, observation: Any, first: Any, remember: bool) -> tuple[Any, bool]:
        """A batch for the policy, and whether the observation was a single one."""
        spec, (parts, single, stacked) = self._env.spec, self._encoded(observation)
        count = len(parts[0])
        if np.size(first) not in (1, count):
            raise RunError(f"first has {np.size(first)} entries, for {count} observations.")
        first = np.broadcast_to(np.asarray(first, bool), count)
        if spec.masked:
            newest = np.split(parts[-1], spec.stack if stacked else 1, axis=1)[-1]
            if not spec.allows_an_action(newest).all():
                raise RunError("The action_mask allows no action. Give the legal ones a 1.")
        if not stacked and spec.stack > 1:
            stacks = [np.stack([part] * spec.stack, axis=1) for part in parts]
            if self._stacks and len(self._stacks[0]) == count:
                for new, old in zip(stacks, self._stacks, strict=True):
                    new[~first, :-1] = old[~first, 1:]
            self._stacks = stacks if remember else self._stacks
            parts = tuple(x.reshape(count, -1, *x.shape[3:]) for x in stacks)
        if not self._memory_shape:
            return parts, single
        known = self.memory is not None and len(self.memory) == count
        memory = self.memory if known else np.zeros((count, *self._memory_shape), np.float32)
        return Recalled(parts, Past(memory, first)), single

    def _encoded(self, observation: Any) -> tuple[tuple[np.ndarray, ...], bool, bool]:
        """Also whether it is single, and whether it is the policy's own kind, stacked already."""
        env, parts = self._env, observation if isinstance(observation, tuple) else (observation,)
        wanted = env.spec.observation_shapes
        if env.family in envs.ASSEMBLED and isinstance(observation, list):
            parts = (np.asarray(observation),)
        shapes = tuple(getattr(x, "shape", None) or () for x in parts)
        single = shapes == wanted
        fits = (single or tuple(x[1:] for x in shapes) == wanted) and not env.spaces.tabular
        if env.family not in envs.ASSEMBLED:
            with suppress(*[envs.EnvError] * fits):
                frame, alone = env.spaces.encode_given(observation)
                return frame, alone, False
        if not fits:
            raise RunError(f"One observation of {env.name} is arrays of the shapes {wanted}.")
        parts = tuple(
            np.asarray(x, part.dtype) for x, part in zip(parts, env.spec.frame, strict=True)
        )
        return tuple(x[None] if single else x for x in parts), single, True
