"""Rainbow (Hessel et al., 2018). The defaults are the paper's, and each part can be switched off.

The parts: double Q-learning, dueling streams, noisy nets, a distribution of returns (C51), n-step
returns (`n_steps=1` is off) and prioritised replay.
"""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from envs import Spec
from jaxcade import Run, RunError, replay, sum_tree
from jaxcade.cli import main
from jaxcade.compilation import compiled
from jaxcade.config import Count, Fraction, Positive, Rate
from jaxcade.history import History, announce_size
from jaxcade.model import Model, make_model, make_torso
from jaxcade.optimize import (
    Loss,
    Metrics,
    OptimizerName,
    apply_gradient,
    gradient,
    linear,
    make_optimizer,
)
from jaxcade.returns import ReturnRange, no_return_range, widen_return_range
from jaxcade.rollout import Observation, Rollout
from jaxcade.session import open_training
from networks.q_network import QNetwork
from networks.torsos import FAN_IN, widen

SMALLEST_PRIORITY = 1e-6  # Keeps a step whose error was 0 from never being drawn again.


@dataclass(frozen=True)
class Config(replay.ReplayConfig):
    recipes: ClassVar[str] = "rainbow"
    action_spaces: ClassVar[tuple[str, ...]] = ("discrete",)

    learning_rate: Positive = 6.25e-5
    optimizer: OptimizerName = "adam"
    optimizer_eps: Positive = 1.5e-4
    max_grad_norm: Positive | None = None  # Larger gradients are scaled down to this norm.
    target_every_steps: Count = 8000  # Agent steps between copies to the target network.
    tau: Rate | None = None  # If set, the target instead moves this far after every update.

    double: bool = True  # The online network picks the next action, and the target values it.
    dueling: bool = True
    noisy: bool = True  # Explore by noise in the weights; false explores by epsilon.
    noise_sigma: Positive = 0.5
    distributional: bool = True  # False learns mean values, by the Huber loss.
    atoms: Count = 51
    support: tuple[float, float] | None = (-10.0, 10.0)  # Null follows the returns seen so far.
    prioritized: bool = True
    priority_exponent: Fraction = 0.5
    importance_exponent: Fraction = 0.4  # At the start; it rises to 1 at total_steps.

    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.01
    epsilon_steps: Count = 62_500  # The length of a linear decay; an exponential's time constant.
    epsilon_decay: Literal["linear", "exponential"] = "linear"
    epsilon_greedy: Fraction = 0.001  # In greedy evaluation, to break out of loops.

    def check(self) -> None:
        super().check()
        if self.atoms < 2 or (self.support and self.support[0] >= self.support[1]):
            raise RunError("A distribution needs atoms=2 or more, and support=[low,high].")
        if not self.hidden_sizes:
            raise RunError("The streams of the Q-network need a layer. Try hidden=[512].")


class State(NamedTuple):
    policy: Model
    target_params: Any
    opt_state: Any
    history: History
    priorities: sum_tree.Tree
    max_priority: Array  # What a new step gets, so that it is replayed soon.
    returns: ReturnRange
    key: Array


class Batch(NamedTuple):
    observation: Observation
    action: Array
    target: Array  # [batch, atoms] probabilities, or [batch, 1] values.


def make_policy(config: Config, spec: Spec, key: Array) -> Model:
    rngs, (*shared, last) = nnx.Rngs(key), config.hidden_sizes
    network = QNetwork(
        make_torso(config, spec, rngs, shared, FAN_IN),
        hidden=widen(last, config.width),
        actions=spec.actions,
        atoms=config.atoms if config.distributional else 1,
        dueling=config.dueling,
        sigma=config.noise_sigma if config.noisy else None,
        rngs=rngs,
    )
    return make_model(config, spec, network)


def optimizer(config: Config) -> Any:
    return make_optimizer(config.optimizer, config.optimizer_eps, config.max_grad_norm)


def init(config: Config, spec: Spec, key: Array) -> State:
    announce_size("The replay", spec, "replay_capacity", config.replay_steps)
    return _init(config, spec, key)


@compiled(static=("spec",))
def _init(config: Config, spec: Spec, key: Array) -> State:
    key, policy_key = jax.random.split(key)
    policy = make_policy(config, spec, policy_key)
    opt_state, returns = optimizer(config).init(policy.params), no_return_range(config.num_envs)
    history, priorities = replay.make_replay(config, spec)
    return State(policy, policy.params, opt_state, history, priorities, jnp.ones(()), returns, key)


def best_action(config: Config, output: Array) -> Array:
    """Atoms are evenly spaced, so their numbers rank actions as their values would."""
    if config.distributional:
        return (jax.nn.softmax(output) * jnp.arange(config.atoms)).sum(-1).argmax(-1)
    return output[..., 0].argmax(-1)


def epsilon(config: Config, step: Array) -> Array:
    start, end = config.epsilon_start, config.epsilon_end
    if config.epsilon_decay == "linear":
        return linear(start, end, step, config.epsilon_steps)
    return end + (start - end) * jnp.exp(-step / config.epsilon_steps)


def act(
    config: Config, policy: Model, observation: Observation, key: Array, step: Array, greedy: bool
) -> tuple[Array, tuple[()]]:
    output = policy(observation, None if greedy else key)
    best = best_action(config, output)
    if config.noisy and not greedy:
        return best, ()
    chance, choice = jax.random.uniform(key, (2, len(best)))
    explore = chance < (config.epsilon_greedy if greedy else epsilon(config, step))
    return jnp.where(explore, (choice * output.shape[1]).astype(best.dtype), best), ()


def project(values: Array, probabilities: Array, atoms: Array) -> Array:
    """Shares each value's probability between its two nearest atoms (Bellemare et al., 2017)."""
    position = jnp.clip((values - atoms[0]) / (atoms[-1] - atoms[0]), 0, 1) * (len(atoms) - 1)
    share = jnp.maximum(0, 1 - abs(position[:, None, :] - jnp.arange(len(atoms))[:, None]))
    return (share * probabilities[:, None, :]).sum(-1)


def bellman_target(
    config: Config, state: State, steps: replay.Transitions, atoms: Array, keys: Array
) -> Array:
    """R + gamma^n Z_target(s', argmax_a Q(s', a)), with Q the online network's if `double`."""
    output = state.policy.with_params(state.target_params)(steps.next_observation, keys[0])
    chooser = state.policy(steps.next_observation, keys[1]) if config.double else output
    chosen = output[jnp.arange(len(output)), best_action(config, chooser)]
    reward, discount = steps.reward[:, None], steps.discount[:, None]
    if config.distributional:
        return project(reward + discount * atoms, jax.nn.softmax(chosen), atoms)
    return reward + discount * chosen


def loss(config: Config, policy: Model, batch: Batch, key: Array) -> tuple[Array, Metrics]:
    """One value for each sample. Its "error" becomes the sample's priority."""
    output = policy(batch.observation, key)
    chosen = (output * jax.nn.one_hot(batch.action, output.shape[1])[..., None]).sum(1)
    if config.distributional:
        cross_entropy = -(batch.target * jax.nn.log_softmax(chosen)).sum(-1)
        return cross_entropy, {"error": cross_entropy}
    error = (chosen - batch.target)[:, 0]
    return optax.huber_loss(error), {"error": abs(error)}


@compiled(donate=("state",))
def store(config: Config, state: State, rollout: Rollout) -> State:
    history, priorities = replay.add(
        config, state.history, state.priorities, rollout, state.policy.stack, state.max_priority
    )
    returns = widen_return_range(state.returns, rollout, config.gamma)
    policy = state.policy.after_seeing(rollout)
    return state._replace(policy=policy, history=history, priorities=priorities, returns=returns)


@compiled(donate=("state",))
def move_target(config: Config, state: State, tau: float) -> State:
    moved = optax.incremental_update(state.policy.params, state.target_params, tau)
    return state._replace(target_params=moved)


@compiled(static=("loss",), donate=("state",))
def update(config: Config, state: State, loss: Loss = loss) -> tuple[State, Metrics]:
    keys = jax.random.split(state.key, 5)  # Each use of a network draws noise of its own.
    step = state.history.written * config.num_envs
    index, priority = sum_tree.sample(state.priorities, keys[1], config.batch_size)
    steps = replay.transitions(config, state.history, index, state.policy.stack)
    low, high = config.support or state.returns.support()
    atoms = jnp.linspace(low, high, config.atoms)
    target = bellman_target(config, state, steps, atoms, keys[2:4])

    # Importance weights (N P(i))^-beta, divided by the largest in the batch.
    beta = linear(config.importance_exponent, 1.0, step, config.total_steps)
    weight = (priority.min() / priority) ** beta / config.batch_size
    batch = Batch(steps.observation, steps.action, target)
    grads, each = gradient(
        functools.partial(loss, config, key=keys[4]), state.policy, batch, weight
    )
    policy, opt_state = apply_gradient(
        optimizer(config), state.policy, state.opt_state, grads, config.learning_rate
    )
    state = state._replace(policy=policy, opt_state=opt_state, key=keys[0])
    metrics = {
        "loss": each["loss"].mean(),
        "q": (target * atoms).sum(-1).mean() if config.distributional else target.mean(),
        "learning_rate": jnp.float32(config.learning_rate),
    }
    if config.prioritized:
        priority = jnp.maximum(each["error"], SMALLEST_PRIORITY) ** config.priority_exponent
        state = state._replace(
            priorities=sum_tree.assign(state.priorities, index, priority),
            max_priority=jnp.maximum(state.max_priority, priority.max()),
        )
    return state, metrics | ({} if config.noisy else {"epsilon": epsilon(config, step)})


def train(config: Config, loss: Loss = loss) -> Run:
    with open_training(config, act, loss) as training:
        state = training.restore(init)
        target_period = max(1, round(config.target_every_steps / config.steps_per_update))
        while training.unfinished():
            state, metrics = store(config, state, training.collect(state.policy)), Metrics()
            for number in config.updates_after(training.step):
                if config.tau or number % target_period == 0:
                    state = move_target(config, state, (number and config.tau) or 1.0)
                state, metrics = update(config, state, loss)
            training.record(state, metrics)
    return training.run


if __name__ == "__main__":
    main(Config)
