"""The most recent steps of all envs, on the device, with each frame stored once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcade import RunError
from envs import Spec
from jaxcade.distributed.machine import free_memory, in_bytes
from jaxcade.logs.progress import say
from jaxcade.rollout import Rollout

BYTES_BESIDE_A_FRAME = 64  # Generous for a step's action, flags, priority and the like.
SHARE_OF_FREE_MEMORY = 0.9


class History(NamedTuple):
    """A ring of rollout rows: the row numbered r is at index r % rows. `observe` reads it.

    A row never changes once written, which lets checkpoints store each row once.
    """

    frames: tuple[Array, ...]  # [rows, N, ...]
    age: Array  # [rows, N]
    data: Any  # [rows, N, ...]: whatever the algorithm keeps of each step.
    written: Array  # Rows so far.


def make_history(spec: Spec, rows: int, num_envs: int, example: Any) -> History:
    """`example` is the `data` of one step."""

    def zeros(x: Any) -> Array:
        return jnp.zeros((rows, num_envs, *x.shape), x.dtype)

    frames = tuple(map(zeros, spec.frame))
    return History(frames, zeros(jnp.int32(0)), jax.tree.map(zeros, example), jnp.int32(0))


def example_action(spec: Spec, factored: bool = False) -> Array:
    if factored and spec.factors:
        return jnp.zeros(len(spec.factors), jnp.int32)
    return jnp.zeros(spec.actions) if spec.continuous else jnp.int32(0)


def append(history: History, rollout: Rollout, data: Any) -> History:
    steps = len(rollout.valid)
    index = (history.written + jnp.arange(steps)) % len(history.age)
    frames, age, data = jax.tree.map(
        lambda ring, rows: ring.at[index].set(rows[:steps], unique_indices=True),
        history[:3],
        (rollout.frames, rollout.age, data),
    )
    return History(frames, age, data, history.written + steps)


def announce_size(what: str, spec: Spec, key: str, value: int, steps_each: int = 1) -> None:
    """Prints the size of a history of `value * steps_each` steps, or refuses one too large."""
    each = steps_each * (
        spec.frame_bytes + BYTES_BESIDE_A_FRAME + 4 * (sum(spec.factors) or spec.actions)
    )
    room = int(SHARE_OF_FREE_MEMORY * free_memory())
    if value * each > room:
        fitting = int(float(f"{0.95 * room // each:.2g}"))
        remedy = f"{key}={fitting} would fit" if fitting else "Lower num_envs or rollout_steps"
        raise RunError(
            f"{what} needs {in_bytes(value * each)} with {key}={value}, but only "
            f"{in_bytes(room)} can be had. {remedy}."
        )
    say(f"{what}: {value * steps_each:,} steps in {in_bytes(value * each)}")
