"""The device's side of collecting: it stacks frames, acts, and writes a rollout row by row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcade.compilation import compiled
from jaxcade.config import RunConfig
from jaxcade.model import Model
from jaxcade.rollout import Rollout, observe

# act(config, policy, observation, key, step, greedy) -> action, extras and any memory
Act = Callable[..., tuple[Any, ...]]


class Tape(NamedTuple):
    """The part of a rollout that is written on the device, with its layout."""

    frames: tuple[Array, ...]
    age: Array
    chosen: tuple[Array, Any]  # Actions and extras.
    key: Array
    step: Array  # Agent steps taken before row 0.
    row: Array
    memory: Any


@compiled(static=("act", "steps"))
def blank(
    config: RunConfig, act: Act, steps: int, policy: Model, frame: Any, stream: Any, step: Any
) -> Tape:
    """`stream` holds the two numbers that its random key is made from."""

    def zeros(rows: int, tree: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), x.dtype), tree)

    rows, env = steps + max(policy.stack, 2), jnp.arange(len(frame[0]))
    key = jax.random.fold_in(jax.random.PRNGKey(stream[0]), stream[1])
    memory = policy.memory_shape and jnp.zeros((rows, len(env), *policy.memory_shape))
    frames, age = zeros(rows, (frame, env))
    tape = Tape(frames, age, (env, ()), key, jnp.int32(step), jnp.int32(0), memory)
    observation = observe(tape, 0, env, policy.stack)
    chosen = jax.eval_shape(lambda: act(config, policy, observation, key, step, False)[:2])
    return tape._replace(chosen=zeros(steps, chosen))


@compiled(static=("act", "greedy"), donate=("tape",))
def choose(
    config: RunConfig, act: Act, greedy: bool, policy: Model, tape: Tape, frame: Any, first: Any
) -> tuple[Tape, Array]:
    """One step: notes the newest frame, and picks the next action."""
    tape = _see(tape, frame, first)
    observation = observe(tape, tape.row, jnp.arange(len(first)), policy.stack)
    step = tape.step + tape.row * config.num_envs
    chosen = act(config, policy, observation, jax.random.fold_in(tape.key, step), step, greedy)
    if policy.memory_shape:
        tape = tape._replace(memory=_write(tape.memory, tape.row + 1, chosen[2]))
    written = _write(tape.chosen, tape.row, chosen[:2])
    return tape._replace(chosen=written, row=tape.row + 1), chosen[0]


@compiled(donate=("tape",))
def finish(
    config: RunConfig, tape: Tape, frame: Any, first: Any, outcomes: Any
) -> tuple[Tape, Rollout]:
    """The tape for the next rollout, and this one. `outcomes` is [T, 4, N], as in `Rollout`."""
    steps = len(outcomes)
    tape = _see(tape, frame, first)
    reward, *flags = outcomes.swapaxes(0, 1)
    terminated, truncated, valid = (flag > 0 for flag in flags)
    frames, age, memory = carried = tape.frames, tape.age, tape.memory
    rollout = Rollout(
        frames, age, *tape.chosen, reward, terminated, truncated, valid, tape.step, memory
    )
    frames, age, memory = jax.tree.map(lambda x: jnp.roll(x, -steps, 0), carried)
    chosen = jax.tree.map(jnp.zeros_like, tape.chosen)
    step = tape.step + steps * config.num_envs
    return Tape(frames, age, chosen, tape.key, step, jnp.int32(0), memory), rollout


def _write(arrays: Any, row: Array, values: Any) -> Any:
    return jax.tree.map(lambda array, value: array.at[row].set(value), arrays, values)


def _see(tape: Tape, frame: Any, first: Any) -> Tape:
    age = jnp.where(first, 0, tape.age[tape.row - 1] + 1)
    frames, age = _write((tape.frames, tape.age), tape.row, (frame, age))
    return tape._replace(frames=frames, age=age)
