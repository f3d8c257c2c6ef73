"""The device's side of collecting: it stacks frames, acts, and writes a rollout row by row."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcade.compilation import compiled
from jaxcade.config import RunConfig
from jaxcade.model import Model
from jaxcade.rollout import Rollout, observe

# act(config, policy, observation, key, step, greedy) -> action, extras and any memory
Act = Callable[..., tuple[Any, ...]]


class PartialRollout(NamedTuple):
    """The fields of a `Rollout` that are written on the device, and the row that comes next."""

    frames: tuple[Array, ...]
    age: Array
    chosen: tuple[Array, Any]  # Actions and extras.
    key: Array
    step: Array  # Agent steps taken before row 0.
    row: Array
    memory: Any


class Outcomes(NamedTuple):
    """What the envs answered. They reach the device as one array, [T, field, N]."""

    reward: Any
    terminated: Any
    truncated: Any
    valid: Any
    score: Any
    game_over: Any
    opponent: Any = None


@compiled(static=("act", "steps"))
def blank(
    config: RunConfig, act: Act, steps: int, policy: Model, frame: Any, stream: Any, step: Any
) -> PartialRollout:
    """`stream` holds the two numbers that its random key is made from."""

    def zeros(rows: int, tree: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), x.dtype), tree)

    rows, env = steps + max(policy.stack, 2), jnp.arange(len(frame[0]))
    key = jax.random.fold_in(jax.random.PRNGKey(stream[0]), stream[1])
    memory = policy.memory_shape and jnp.zeros((rows, len(env), *policy.memory_shape))
    frames, age = zeros(rows, (frame, env))
    part = PartialRollout(frames, age, (env, ()), key, jnp.int32(step), jnp.int32(0), memory)
    observation = observe(part, 0, env, policy.stack)
    chosen = jax.eval_shape(lambda: act(config, policy, observation, key, step, False)[:2])
    return part._replace(chosen=zeros(steps, chosen))


@compiled(static=("act", "greedy"), donate=("part",))
def choose(
    config: RunConfig, act: Act, greedy: bool, policy: Model, part: Any, frame: Any, first: Any
) -> tuple[PartialRollout, Array]:
    """One step: notes the newest frame, and picks the next action."""
    part = _see(part, frame, first)
    observation = observe(part, part.row, jnp.arange(len(first)), policy.stack)
    step = part.step + part.row * config.num_envs
    chosen = act(config, policy, observation, jax.random.fold_in(part.key, step), step, greedy)
    if policy.memory_shape:
        part = part._replace(memory=_write(part.memory, part.row + 1, chosen[2]))
    written = _write(part.chosen, part.row, chosen[:2])
    return part._replace(chosen=written, row=part.row + 1), chosen[0]


@compiled(donate=("part",))
def finish(
    config: RunConfig, part: PartialRollout, frame: Any, first: Any, outcomes: Any
) -> tuple[PartialRollout, Rollout]:
    """The start of the next rollout, and this one."""
    steps, got, part = len(outcomes), Outcomes(*outcomes.swapaxes(0, 1)), _see(part, frame, first)
    flags = got.terminated > 0, got.truncated > 0, got.valid > 0
    frames, age, memory = carried = part.frames, part.age, part.memory
    reward = got.reward
    if config.reward_exponent < 1:
        reward = jnp.sign(reward) * abs(reward) ** config.reward_exponent
    rollout = Rollout(frames, age, *part.chosen, reward, *flags, part.step, memory)
    frames, age, memory = jax.tree.map(lambda x: jnp.roll(x, -steps, 0), carried)
    chosen = jax.tree.map(jnp.zeros_like, part.chosen)
    step = part.step + steps * config.num_envs
    return PartialRollout(frames, age, chosen, part.key, step, jnp.int32(0), memory), rollout


def packed(frame: Sequence[np.ndarray], first: np.ndarray, *more: np.ndarray) -> np.ndarray:
    """All that one step sends to the device, as one array of bytes: each upload costs a delay."""
    return np.concatenate([np.ravel(x).view(np.uint8) for x in (*frame, first, *more)])


@compiled(static=("act", "greedy"), donate=("part",))
def choose_packed(
    config: RunConfig, act: Act, greedy: bool, policy: Model, part: Any, packet: Any
) -> tuple[PartialRollout, Array]:
    return choose(config, act, greedy, policy, part, *_unpacked(part, packet)[:2])


@compiled(donate=("part",))
def finish_packed(
    config: RunConfig, part: PartialRollout, packet: Any
) -> tuple[PartialRollout, Rollout, Array]:
    """The packet ends in the outcomes. What comes before them serves the next rollout too."""
    frame, first, rest = _unpacked(part, packet)
    outcomes = _read(rest, jnp.float32).reshape(len(part.chosen[0]), -1, len(first))
    return *finish(config, part, frame, first, outcomes), packet[: -len(rest)]


def _unpacked(part: PartialRollout, packet: Array) -> tuple[Any, Array, Array]:
    sizes = [*(x[0].size * x.dtype.itemsize for x in part.frames), part.age.shape[1]]
    *pieces, first, rest = jnp.split(packet, np.cumsum(sizes))
    pairs = zip(pieces, part.frames, strict=True)
    return tuple(_read(piece, x.dtype).reshape(x.shape[1:]) for piece, x in pairs), first > 0, rest


def _read(data: Array, dtype: Any) -> Array:
    return data > 0 if dtype == jnp.bool else data.view(dtype)


def _write(arrays: Any, row: Array, values: Any) -> Any:
    return jax.tree.map(lambda array, value: array.at[row].set(value), arrays, values)


def _see(part: PartialRollout, frame: Any, first: Any) -> PartialRollout:
    age = jnp.where(first, 0, part.age[part.row - 1] + 1)
    frames, age = _write((part.frames, part.age), part.row, (frame, age))
    return part._replace(frames=frames, age=age)
