"""Replay on the device: a `History` of steps, and a tree of weights for those that can be drawn."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxcade import RunError, sum_tree
from envs import Spec
from jaxcade.config import Count, Natural, Positive, RunConfig
from jaxcade.history import History, append, example_action, make_history
from jaxcade.rollout import Observation, Rollout, observe


@dataclass(frozen=True)
class ReplayConfig(RunConfig):
    """The settings of algorithms that learn from replay. The defaults are Rainbow's."""

    num_envs: Count = 4
    rollout_steps: Count = 1
    replay_capacity: Count = 1_000_000  # In agent steps.
    learning_starts: Natural = 20_000  # Agent steps before the first update.
    steps_per_update: Positive = 4.0  # Agent steps, whatever num_envs; 0.5 is two updates a step.
    batch_size: Count = 32
    n_steps: Count = 3  # Rewards summed before a target bootstraps.

    @property
    def replay_steps(self) -> int:
        """A run never stores more steps than it takes."""
        return min(self.replay_capacity, self.total_steps + self.rollout_size)

    def check(self) -> None:
        super().check()
        if self.replay_capacity < self.rollout_size:
            raise RunError(
                f"replay_capacity={self.replay_capacity} cannot hold one rollout. "
                f"Raise it to num_envs x rollout_steps = {self.rollout_size} or more."
            )
        if not self.updates_by(self.total_steps):
            raise RunError(
                f"total_steps={self.total_steps} would end before the first update. "
                f"Raise it, or lower learning_starts={self.learning_starts}."
            )

    def updates_by(self, step: int) -> int:
        """How many updates are due once `step` agent steps have been taken."""
        start = max(self.learning_starts, self.n_steps * self.num_envs)
        return max(0, math.floor((step - start) / self.steps_per_update))

    def updates_after(self, step: int) -> range:
        """The numbers of the updates that the rollout starting at `step` pays for."""
        if self.extended_at and not self.updates_by(step - self.extended_at):
            return range(0)  # A finished run has dropped its replay, which now fills again.
        return range(self.updates_by(step), self.updates_by(step + self.rollout_size))


class Stored(NamedTuple):
    action: Array
    reward: Array
    terminated: Array
    valid: Array


class Transitions(NamedTuple):
    observation: Observation
    action: Array
    reward: Array  # The discounted sum over m steps: n_steps, or fewer if the episode ended.
    discount: Array  # gamma ** m, or 0 if the episode terminated.
    next_observation: Observation  # m steps later.


def make_replay(config: ReplayConfig, spec: Spec) -> tuple[History, sum_tree.Tree]:
    # The newest rows wait for their n-step future, and the oldest only complete others' stacks.
    rows = -(-config.replay_steps // config.num_envs) + config.n_steps + spec.stack - 1
    example = Stored(example_action(spec), jnp.float32(0), jnp.bool(False), jnp.bool(False))
    return make_history(spec, rows, config.num_envs, example), sum_tree.make(rows * config.num_envs)


def add(
    config: ReplayConfig,
    history: History,
    tree: sum_tree.Tree,
    rollout: Rollout,
    stack: int,
    weight: Array | float = 1.0,
) -> tuple[History, sum_tree.Tree]:
    """Stores a rollout. Steps get `weight` once their future is in, and 0 as their past goes."""
    (steps, num_envs), rows = rollout.valid.shape, len(history.age)
    offset = jnp.arange(steps + config.n_steps + stack - 1)[:, None]
    row, env = history.written - config.n_steps + offset, jnp.arange(num_envs)
    stored = Stored(rollout.action, rollout.reward, rollout.terminated, rollout.valid)
    history = append(history, rollout, stored)
    ready = (offset < steps) & (row >= 0) & _is_transition(history, row, env)
    index = row % rows * num_envs + env
    return history, sum_tree.assign(tree, index.ravel(), jnp.where(ready, weight, 0.0).ravel())


def transitions(config: ReplayConfig, history: History, index: Array, stack: int) -> Transitions:
    row, env = divmod(index, config.num_envs)
    ahead = (row[:, None] + jnp.arange(config.n_steps)) % len(history.age), env[:, None]
    counted = jnp.cumsum(~_is_transition(history, *ahead), axis=1) == 0
    steps, discounts = counted.sum(1), config.gamma ** jnp.arange(config.n_steps)
    terminated = (counted & history.data.terminated[ahead]).any(1)
    return Transitions(
        observation=observe(history, row, env, stack),
        action=history.data.action[row, env],
        reward=jnp.where(counted, discounts * history.data.reward[ahead], 0).sum(1),
        discount=jnp.where(terminated, 0, config.gamma**steps),
        next_observation=observe(history, row + steps, env, stack),
    )


def _is_transition(history: History, row: Array, env: Array) -> Array:
    """Neither an episode's last observation, nor the last row before a resume."""
    rows = len(history.age)
    return history.data.valid[row % rows, env] & (history.age[(row + 1) % rows, env] > 0)
