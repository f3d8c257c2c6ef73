"""REINFORCE (Williams, 1992): each action is weighed by the rewards that really followed it.

Envs play in rollouts of a fixed length. A step waits in a ring until its episode has ended, while
each rollout adds to its return, so no shape depends on the length of an episode.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from jaxcade import Run
from envs import Spec
from jaxcade.cli import main
from jaxcade.compilation import compiled
from jaxcade.config import Count, Positive, RunConfig, Weight
from jaxcade.history import History, announce_size, append, example_action, make_history
from jaxcade.model import Model, make_model, make_torso
from jaxcade.normalize import Moments, add_samples, no_moments, standardize
from jaxcade.optimize import (
    Loss,
    Metrics,
    OptimizerName,
    apply_gradient,
    average,
    gradient,
    gradient_norm,
    is_divisible,
    linear,
    make_optimizer,
)
from jaxcade.returns import discounted_sums
from jaxcade.rollout import Observation, Rollout, observe
from jaxcade.session import open_training
from networks.actor_critic import ActorCritic

PIECE = 512  # Steps differentiated at once, if the loss treats each step by itself.
UNLIMITED_MEMORY_STEPS = 10_000  # For envs without a time limit.


@dataclass(frozen=True)
class Config(RunConfig):
    recipes: ClassVar[str] = "reinforce"
    action_spaces: ClassVar[tuple[str, ...]] = (*RunConfig.action_spaces, "factored")

    rollout_steps: Count = 32
    episodes_per_update: Count = 16  # An update waits for this many whole episodes.
    baseline: Literal["none", "standardize", "learned"] = "standardize"
    bootstrap: bool = False  # The learned baseline completes a return that a time limit cuts off.
    entropy_weight: Weight = 0.01
    learning_rate: Positive = 5e-4
    anneal: bool = True  # Lower the rate linearly, to 0 at total_steps.
    optimizer: OptimizerName = "adam"
    optimizer_eps: Positive = 1e-5
    max_grad_norm: Positive | None = None  # Larger gradients are scaled down to this norm.
    restart_at_reward: bool = False  # A return ends with the next reward, like a point of Pong.
    memory_steps: Count | None = None  # Kept of each env; null: its share of an update's episodes.

    @property
    def lag(self) -> int:
        """Also 0 with collectors, as nothing here corrects for a stale policy."""
        return self.overlap or 0


class Waiting(NamedTuple):
    """For each step of the history, [rows, N]."""

    total: Array  # Its discounted rewards-to-go so far.
    discount: Array  # What the next rollout's first reward is worth to it.
    open: Array  # Its return is still growing.
    ready: Array  # Its return is whole, and it has not been learned from.


class State(NamedTuple):
    policy: Model
    opt_state: Any
    history: History  # Of actions.
    waiting: Waiting
    episodes: Array  # That have ended since the last update.
    forgotten: Array  # Steps that left the history while still open, since the last update.
    returns: Moments  # The learned baseline predicts returns in these units.


class Batch(NamedTuple):
    observation: Observation
    action: Array
    target: Array  # The return, in the units that `baseline` chooses.
    valid: Any = None  # False where a step is repeated to fill the batch up.


def make_policy(config: Config, spec: Spec, key: Array) -> Model:
    rngs = nnx.Rngs(key)
    actor = make_torso(config, spec, rngs)
    critic = make_torso(config, spec, rngs) if config.baseline == "learned" else None
    network = ActorCritic(
        actor, critic, spec.actions, spec.action_space, rngs, factors=spec.factors
    )
    return make_model(config, spec, network)


def optimizer(config: Config) -> Any:
    return make_optimizer(config.optimizer, config.optimizer_eps, config.max_grad_norm)


def init(config: Config, spec: Spec, key: Array) -> State:
    steps = config.memory_steps or spec.time_limit or UNLIMITED_MEMORY_STEPS
    if not config.memory_steps:
        steps *= -(-config.episodes_per_update // config.num_envs)
    steps = min(steps, -(-config.total_steps // config.num_envs))
    announce_size("The episode memory", spec, "memory_steps", steps, config.num_envs)
    return _init(config, spec, steps + 2 * config.rollout_steps + spec.stack, key)


@compiled(static=("spec", "rows"))
def _init(config: Config, spec: Spec, rows: int, key: Array) -> State:
    policy = make_policy(config, spec, key)
    history = make_history(spec, rows, config.num_envs, example_action(spec, factored=True))
    zeros, count = jnp.zeros(history.age.shape), jnp.int32(0)
    waiting = Waiting(zeros, zeros, zeros > 0, zeros > 0)
    opt_state = optimizer(config).init(policy.params)
    return State(policy, opt_state, history, waiting, count, count, no_moments())


def act(
    config: Config, policy: Model, observation: Observation, key: Array, step: Array, greedy: bool
) -> tuple[Array, tuple[()]]:
    pi = policy(observation).pi
    return pi.mode() if greedy else pi.sample(key), ()


def predict(
    config: Config, policy: Model, observation: Observation, state: Mapping[str, float]
) -> dict[str, Any]:
    """For a trained `Run`. `state` holds the scalars of the state, by their paths."""
    pi, value, *_ = policy(observation)
    value = state["returns/mean"] + state["returns/variance"] ** 0.5 * value
    return pi.described() | ({"values": value} if config.baseline == "learned" else {})


def rewards_to_go(config: Config, rollout: Rollout) -> Waiting:
    """G[t] = r[t] + gamma G[t+1] within one rollout, and what each G still lacks at its edge."""
    goes_on = rollout.valid & ~rollout.terminated & ~rollout.truncated
    if config.restart_at_reward:
        goes_on &= rollout.reward == 0
    total = discounted_sums(jnp.where(rollout.valid, rollout.reward, 0), config.gamma * goes_on)
    still_open = jax.lax.cumsum(jnp.int32(~goes_on), reverse=True) == 0
    discount = config.gamma ** jnp.arange(len(total), 0, -1)[:, None] * still_open
    return Waiting(total, discount, still_open, rollout.valid & ~still_open)


def with_bootstrap(config: Config, state: State, rollout: Rollout) -> Rollout:
    """Adds gamma V(s') to the reward of each step that a time limit has ended."""
    row, env = divmod(jnp.arange(config.rollout_size), config.num_envs)
    value = state.policy(observe(rollout, row + 1, env, state.policy.stack)).value
    value = state.returns.mean + state.returns.variance**0.5 * value.reshape(rollout.reward.shape)
    cut = rollout.truncated & ~rollout.terminated
    cut &= rollout.reward == 0 if config.restart_at_reward else True
    return rollout._replace(reward=rollout.reward + cut * config.gamma * value)


@compiled(donate=("state",))
def store(config: Config, state: State, rollout: Rollout) -> tuple[State, Array]:
    """Adds a rollout to the returns of the waiting steps, and says whether an update is due."""
    if config.bootstrap and config.baseline == "learned":
        rollout = with_bootstrap(config, state, rollout)
    old, new = state.waiting, rewards_to_go(config, rollout)
    was_open = old.open & (rollout.age[0] > 0)  # A resume restarts games, which then have no end.
    waiting = Waiting(
        total=old.total + was_open * old.discount * new.total[0],
        discount=old.discount * new.discount[0],
        open=was_open & new.open[0],
        ready=old.ready | was_open & ~new.open[0],
    )
    steps, stack, rows = config.rollout_steps, state.policy.stack, len(state.history.age)
    index = (state.history.written + jnp.arange(2 * steps + stack - 1)) % rows
    lost, lost_next = index[: steps + stack - 1], index[steps + stack - 1 :]
    forgotten = (waiting.open[lost] | waiting.ready[lost]).sum()
    # The rows after the new ones only complete the stacks of later rows.
    waiting = jax.tree.map(
        lambda ring, rows: ring.at[lost].set(jnp.pad(rows, ((0, stack - 1), (0, 0)))), waiting, new
    )
    state = state._replace(
        history=append(state.history, rollout, rollout.action),
        waiting=waiting,
        episodes=state.episodes + (rollout.terminated | rollout.truncated).sum(),
        forgotten=state.forgotten + forgotten,
        policy=state.policy.after_seeing(rollout),
    )
    return state, (state.episodes >= config.episodes_per_update) | waiting.ready[lost_next].any()


def loss(config: Config, policy: Model, batch: Batch) -> tuple[Array, Metrics]:
    """-(G - b(s)) log pi(a | s), less an entropy bonus. One value for each step."""
    pi, value, *_ = policy(batch.observation)
    error = batch.target - (value if config.baseline == "learned" else 0)
    actor = -jax.lax.stop_gradient(error) * pi.log_prob(batch.action)
    total = actor - config.entropy_weight * pi.entropy()
    metrics = {"policy_loss": actor, "entropy": pi.entropy()}
    if config.baseline == "learned":
        return total + error**2 / 2, metrics | {"value_loss": error**2 / 2}
    return total, metrics


def steps_at(state: State, target: Array, row: Array, env: Array) -> Batch:
    observation = observe(state.history, row, env, state.policy.stack)
    return Batch(observation, state.history.data[row, env], target[row, env], row >= 0)


@compiled(static=("loss", "piece"), donate=("state",))
def update(
    config: Config, state: State, loss: Loss = loss, piece: int = PIECE
) -> tuple[State, Metrics]:
    """One gradient step on the mean loss of all ready steps, however many they are."""
    history, (target, _, _, ready) = state.history, state.waiting
    returns, count = add_samples(state.returns, target, ready), ready.sum()
    if config.baseline == "standardize":
        target = standardize(target, ready)
    elif config.baseline == "learned":
        target = (target - returns.mean) * jax.lax.rsqrt(returns.variance + 1e-8)
    rows, envs = jnp.nonzero(ready, size=ready.size)

    def of_piece(number: Array | int) -> tuple[Any, Metrics]:
        position = number * piece + jnp.arange(piece)
        valid, spare = position < count, -count % piece
        evenly = jnp.int32((position - count) / jnp.maximum(spare, 1) * count)
        row, env = (x[jnp.where(valid, position, evenly)] for x in (rows, envs))
        batch = steps_at(state, target, row, env)._replace(valid=valid)
        grads, each = gradient(functools.partial(loss, config), state.policy, batch, valid / count)
        return grads, optax.tree.scale(valid.sum() / count, average(each, valid))

    nothing = optax.tree.zeros_like(jax.eval_shape(of_piece, 0))
    grads, metrics = jax.lax.fori_loop(
        0, -(-count // piece), lambda i, total: optax.tree.add(total, of_piece(i)), nothing
    )
    step = (history.written - config.rollout_steps) * config.num_envs
    final_rate = 0.0 if config.anneal else config.learning_rate
    rate = linear(config.learning_rate, final_rate, step, config.total_steps)
    policy, opt_state = apply_gradient(
        optimizer(config), state.policy, state.opt_state, grads, rate
    )
    metrics |= {"learning_rate": rate, "grad_norm": gradient_norm(policy, grads)}
    waiting, zero = state.waiting._replace(ready=jnp.zeros_like(ready)), jnp.int32(0)
    new_state = State(policy, opt_state, history, waiting, zero, zero, returns)
    return new_state, metrics | {"batch_steps": count, "forgotten_steps": state.forgotten}


def train(config: Config, loss: Loss = loss) -> Run:
    with open_training(config, act, loss) as training:
        state = training.restore(init)
        index = jax.ShapeDtypeStruct((2 * PIECE,), jnp.int32)
        example = jax.eval_shape(steps_at, state, state.waiting.total, index, index)
        divisible = is_divisible(functools.partial(loss, config), state.policy, example, 2)
        while training.unfinished():
            state, due = store(config, state, training.collect(state.policy))
            metrics = Metrics()
            if due:  # A loss that compares samples gets all at once, in one of a few sizes.
                piece = PIECE if divisible else 2 ** int(state.waiting.ready.sum() - 1).bit_length()
                state, metrics = update(config, state, loss, piece)
            training.record(state, metrics)
    return training.run


if __name__ == "__main__":
    main(Config)
