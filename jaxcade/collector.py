"""Plays a policy in a batch of envs. Only the newest frame goes to the device each step."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import envs
from jaxcade.compilation import compiled, use_persistent_cache
from jaxcade.config import RunConfig
from jaxcade.machine import cores, free_memory, gigabytes
from jaxcade.errors import RunError
from jaxcade.model import Model
from jaxcade.rollout import Rollout, observe

# act(config, policy, observation, key, step, greedy) -> action, extras
Act = Callable[..., tuple[Array, Any]]

EVALUATION_ROLLOUT_STEPS = 16
BYTES_AN_ENV = 2**20  # An Atari emulator takes about this much; most envs take less.


class Game(NamedTuple):
    env: int
    step: int  # The agent step at which it ended.
    score: float
    length: int


class Tape(NamedTuple):
    """The part of a rollout that is written on the device, with its layout."""

    frames: tuple[Array, ...]
    age: Array
    chosen: tuple[Array, Any]  # Actions and extras.
    key: Array
    step: Array  # Agent steps taken before row 0.
    row: Array


class Collector:
    """`collect(policy)` gives the next rollout. Each game that ends is appended to `games`."""

    def __init__(
        self,
        config: RunConfig,
        act: Act,
        *,
        step: int = 0,
        env_state: Any = None,
        evaluation_envs: int | None = None,
        greedy: bool = False,
    ) -> None:
        use_persistent_cache()
        evaluation = evaluation_envs is not None
        self._config, self._act, self._greedy = config, act, greedy
        self.num_envs = evaluation_envs or config.num_envs
        self._steps = EVALUATION_ROLLOUT_STEPS if evaluation else config.rollout_steps
        seeds = envs.seeds(config.seed, self.num_envs, evaluation=evaluation, step=0 if evaluation else step)
        self.env = envs.make(
            config.env, config.env_options, seeds, cores=cores(), evaluation=evaluation
        )
        if env_state is not None:
            self.env.load_state(env_state)
        self.spec, self.step, self.games = self.env.spec, step, list[Game]()
        self._stream = np.array([config.seed, 1 + evaluation], np.uint32)
        self._last, self._tape = self.env.reset(), None
        self._score, self._length = np.zeros(self.num_envs), np.zeros(self.num_envs, int)

    def collect(self, policy: Model, on_step: Callable[[], None] | None = None) -> Rollout:
        """`on_step` may raise to abandon the rollout, after which the collector is unusable."""
        config, last, steps = self._config, self._last, []
        tape = self._tape or _blank_tape(
            config, self._act, self._steps, policy, last.frame, self._stream, self.step
        )
        for _ in range(self._steps):
            tape, action = _choose(
                config, self._act, self._greedy, policy, tape, last.frame, last.first
            )
            last = self.env.step(np.asarray(action))
            steps.append((last.reward, last.terminated, last.truncated, last.valid))
            self._count(last)
            if on_step:
                on_step()
        outcomes = np.array(steps, np.float32)
        self._last = last
        self._tape, rollout = _finish(config, tape, last.frame, last.first, outcomes)
        return rollout

    def _count(self, step: envs.Step) -> None:
        self.step += self.num_envs
        self._score += step.score
        self._length += step.valid
        for env in step.game_over.nonzero()[0].tolist():
            self.games.append(Game(env, self.step, self._score[env].item(), self._length[env].item()))
            self._score[env] = self._length[env] = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.env.close()


def require_rollout_fits(config: RunConfig, spec: envs.Spec) -> None:
    rows = config.rollout_steps + spec.stack + 1
    # One rollout is learned from while the next is allocated. Learning gathers stacks from it.
    need = config.num_envs * (rows * (2 * spec.frame_bytes + 100) + BYTES_AN_ENV * (spec.stack > 1))
    if need > free_memory():
        raise RunError(
            f"Rollouts of num_envs={config.num_envs} x rollout_steps={config.rollout_steps} need "
            f"{gigabytes(need)}, but {gigabytes(free_memory())} are free. Lower one of the two."
        )


@compiled(static=("act", "steps"))
def _blank_tape(
    config: RunConfig, act: Act, steps: int, policy: Model, frame: Any, stream: Array, step: Array
) -> Tape:
    def blank(rows: int, tree: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), x.dtype), tree)

    rows, env = steps + max(policy.stack, 2), jnp.arange(len(frame[0]))
    key = jax.random.fold_in(jax.random.PRNGKey(stream[0]), stream[1])
    tape = Tape(blank(rows, frame), blank(rows, env), (env, ()), key, jnp.int32(step), jnp.int32(0))
    observation = observe(tape, 0, env, policy.stack)
    chosen = jax.eval_shape(lambda: act(config, policy, observation, key, step, False))
    return tape._replace(chosen=blank(steps, chosen))


def _write(arrays: Any, row: Array, values: Any) -> Any:
    return jax.tree.map(lambda array, value: array.at[row].set(value), arrays, values)


def _see(tape: Tape, frame: Any, first: Array) -> Tape:
    age = jnp.where(first, 0, tape.age[tape.row - 1] + 1)
    frames, age = _write((tape.frames, tape.age), tape.row, (frame, age))
    return tape._replace(frames=frames, age=age)


@compiled(static=("act", "greedy"), donate=("tape",))
def _choose(
    config: RunConfig, act: Act, greedy: bool, policy: Model, tape: Tape, frame: Any, first: Array
) -> tuple[Tape, Array]:
    tape = _see(tape, frame, first)
    observation = observe(tape, tape.row, jnp.arange(len(first)), policy.stack)
    step = tape.step + tape.row * len(first)
    chosen = act(config, policy, observation, jax.random.fold_in(tape.key, step), step, greedy)
    return tape._replace(chosen=_write(tape.chosen, tape.row, chosen), row=tape.row + 1), chosen[0]


@compiled(donate=("tape",))
def _finish(
    config: RunConfig, tape: Tape, frame: Any, first: Array, outcomes: Array
) -> tuple[Tape, Rollout]:
    steps, _, num_envs = outcomes.shape
    tape = _see(tape, frame, first)
    reward, *flags = outcomes.swapaxes(0, 1)
    terminated, truncated, valid = (flag > 0 for flag in flags)
    rollout = Rollout(
        tape.frames, tape.age, *tape.chosen, reward, terminated, truncated, valid, tape.step
    )
    frames, age = jax.tree.map(lambda x: jnp.roll(x, -steps, 0), (tape.frames, tape.age))
    chosen = jax.tree.map(jnp.zeros_like, tape.chosen)
    step = tape.step + steps * num_envs
    return Tape(frames, age, chosen, tape.key, step, jnp.int32(0)), rollout
