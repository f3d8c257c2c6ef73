"""A batch of experience, which stores each frame once and rebuilds stacks by index."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from networks.fusion import materialized
from networks.lstm import Past

Observation = tuple[Any, ...]  # The parts of the env's frames, each [batch, ...], or `Recalled`.


class Recalled(NamedTuple):
    """The observation of a policy that has memory."""

    parts: Observation
    past: Past


class Rollout(NamedTuple):
    """T steps of N envs. Row t holds an observation, the action taken there and what followed.

    A row that is not `valid` holds the last observation of an episode. Its value is what a
    truncated episode bootstraps from; its action and reward mean nothing.
    """

    # Rows 0 to T, then the rows before 0 that stacks reach back to, at indices -1, -2, ...
    frames: tuple[Array, ...]  # [rows, N, ...]
    age: Array  # [rows, N]: how many frames of the same game came before this one.
    action: Array  # [T, N, ...]
    extras: Any  # [T, N, ...]: what `act` returned beside the action.
    reward: Array  # [T, N]
    terminated: Array  # [T, N]
    truncated: Array  # [T, N]
    valid: Array  # [T, N]
    step: Array  # Agent steps taken before this rollout.
    memory: Any = None  # [rows, N, ...]: the policy's, if it has any, on reaching the row.


def observe(source: Any, row: Array | int, env: Array, stack: int, length: int = 1) -> Observation:
    """The observations at `[row, env]` of anything with `frames` and `age`, whose rows wrap around.

    A game's first frame stands in for those before it, as in EnvPool's own stacks. If the source
    has `memory`, every `length` observations must be successive steps of one env.
    """
    rows = len(source.age)
    row = jnp.broadcast_to(row, env.shape) % rows
    back = jnp.minimum(jnp.arange(stack - 1, -1, -1), source.age[row, env][:, None])
    index = (row[:, None] - back) % rows, env[:, None]
    stacks = (frames.at[index].get(mode="promise_in_bounds") for frames in source.frames)
    parts = tuple(part.reshape(len(env), -1, *part.shape[3:]) for part in stacks)
    parts = tuple(map(materialized, parts)) if stack > 1 else parts
    if getattr(source, "memory", None) is None:
        return parts
    memory = source.memory[row[::length], env[::length]]
    return Recalled(parts, Past(memory, source.age[row, env] == 0))


def merge_time_and_envs(x: Array) -> Array:
    """[T, N, ...] to [T * N, ...], so that sample i is row i // N of env i % N."""
    return x.reshape(-1, *x.shape[2:])
