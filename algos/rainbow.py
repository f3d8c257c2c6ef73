"""Rainbow (Hessel et al., 2018). The defaults are the paper's, and each part can be switched off.

The parts: double Q-learning, dueling streams, noisy nets, a distribution of returns (C51), n-step
returns (`n_steps=1` is off) and prioritised replay. `quantiles` and `munchausen` add two parts of
Beyond the Rainbow (Clark et al., 2025), which is `preset=btr`.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from jaxcade import Run, RunError, replay, sum_tree
from envs import Spec
from jaxcade.cli import main
from jaxcade.compilation import compiled
from jaxcade.config import Count, Fraction, Natural, Positive, Rate
from jaxcade.history import History, announce_size
from jaxcade.model import Model, make_model, make_torso
from jaxcade.optimize import (
    Loss,
    Metrics,
    OptimizerName,
    apply_gradient,
    average,
    gradient,
    linear,
    make_optimizer,
)
from jaxcade.returns import (
    ReturnRange,
    munchausen,
    no_return_range,
    quantile_loss,
    widen_return_range,
)
from jaxcade.rollout import Observation, Rollout
from jaxcade.session import open_training
from networks.distributions import ILLEGAL
from networks.q_network import QNetwork
from networks.torsos import FAN_IN, widen

SMALLEST_PRIORITY = 1e-6  # Keeps a step whose error was 0 from never being drawn again.


@dataclass(frozen=True)
class Config(replay.ReplayConfig):
    recipes: ClassVar[str] = "rainbow"
    action_spaces: ClassVar[tuple[str, ...]] = ("discrete", "masked")

    learning_rate: Positive = 6.25e-5
    anneal: bool = False  # Lower the rate linearly, to 0 at total_steps.
    optimizer: OptimizerName = "adam"
    optimizer_eps: Positive = 1.5e-4
    max_grad_norm: Positive | None = None  # Larger gradients are scaled down to this norm.
    target_every_steps: Count = 8000  # Agent steps between copies to the target network.
    tau: Rate | None = None  # If set, the target instead moves this far after every update.

    double: bool = True  # The online network picks the next action, and the target values it.
    dueling: bool = True
    noisy: bool = True  # Explore by noise in the weights; false explores by epsilon.
    noise_sigma: Positive = 0.5
    noise_steps: Natural = 0  # Act on one draw of noise for this many agent steps; 0 draws anew.
    distributional: bool = True  # False learns mean values, by the Huber loss.
    atoms: Count = 51
    support: tuple[float, float] | None = (-10.0, 10.0)  # Null follows the returns seen so far.
    prioritized: bool = True
    priority_exponent: Fraction = 0.5
    importance_exponent: Fraction = 0.4  # At the start; it rises to 1 at total_steps.

    quantiles: Natural = 0  # Learn this many quantiles at random fractions (IQN), instead of atoms.
    munchausen: Fraction = 0.0  # The share of log pi(a|s) that joins the reward; 0 is off.
    munchausen_temperature: Positive = 0.03  # Of the softmax policy in Munchausen's target.

    epsilon_with_noise: bool = False  # Explore by epsilon as well as by noise.
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.01
    epsilon_steps: Count = 62_500  # The length of a linear decay; an exponential's time constant.
    epsilon_decay: Literal["linear", "exponential"] = "linear"
    epsilon_greedy: Fraction = 0.001  # In greedy evaluation, to break out of loops.

    @property
    def categorical(self) -> bool:
        return self.distributional and not self.quantiles

    def check(self) -> None:
        super().check()
        if self.quantiles and not self.distributional:
            raise RunError("Quantiles are a distribution. Set quantiles=0 or distributional=true.")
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
    target: Array  # [batch, atoms] probabilities, or [batch, quantiles or 1] values.
    fractions: Array | None = None  # [batch, quantiles]: which quantiles to learn.


def make_policy(config: Config, spec: Spec, key: Array) -> Model:
    rngs, (*shared, last) = nnx.Rngs(key), config.hidden_sizes
    network = QNetwork(
        make_torso(config, spec, rngs, shared, FAN_IN),
        hidden=widen(last, config.width),
        actions=spec.actions,
        atoms=config.atoms if config.categorical else config.quantiles or 1,
        dueling=config.dueling,
        sigma=config.noise_sigma if config.noisy else None,
        rngs=rngs,
        implicit=bool(config.quantiles),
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


def action_values(config: Config, output: Array, atoms: Array) -> Array:
    """Q [batch, actions], the mean of each distribution."""
    return (jax.nn.softmax(output) * atoms).sum(-1) if config.categorical else output.mean(-1)


def random_fractions(config: Config, key: Array) -> Array | None:
    shape = config.batch_size, config.quantiles
    return jax.random.uniform(jax.random.fold_in(key, 1), shape) if config.quantiles else None


def epsilon(config: Config, step: Array) -> Array:
    start, end = config.epsilon_start, config.epsilon_end
    if config.epsilon_decay == "linear":
        return linear(start, end, step, config.epsilon_steps)
    return end + (start - end) * jnp.exp(-step / config.epsilon_steps)


def act(
    config: Config, policy: Model, observation: Observation, key: Array, step: Array, greedy: bool
) -> tuple[Array, tuple[()]]:
    # All seeds hold the same draws, but lay them on weights of their own.
    noise_key = jax.random.key(step // config.noise_steps) if config.noise_steps else key
    output = policy(observation, None if greedy else noise_key)
    # Atoms are evenly spaced, so their numbers rank actions as their values would.
    q = policy.legal_only(observation, action_values(config, output, jnp.arange(config.atoms)))
    if config.noisy and not (greedy or config.epsilon_with_noise):
        return q.argmax(-1), ()
    key = jax.random.fold_in(key, 1) if config.epsilon_with_noise else key  # Apart from the noise.
    chance, choice = jax.random.uniform(key, (2, len(q)))
    explore = chance < (config.epsilon_greedy if greedy else epsilon(config, step))
    counted = (q > ILLEGAL).cumsum(-1)
    any_legal = (counted > choice[:, None] * counted[:, -1:]).argmax(-1)
    return jnp.where(explore, any_legal, q.argmax(-1)), ()


def predict(
    config: Config, policy: Model, observation: Observation, state: Mapping[str, float]
) -> dict[str, Any]:
    """For a trained `Run`. `state` holds the scalars of the state, by their paths."""
    seen = ReturnRange(None, state["returns/low"], state["returns/high"])  # type: ignore[arg-type]
    low, high = config.support or seen.support()
    atoms = jnp.linspace(low, high, config.atoms)
    q = policy.legal_only(observation, action_values(config, policy(observation), atoms))
    return {"q_values": q, "values": q.max(-1)}


def project(values: Array, probabilities: Array, atoms: Array) -> Array:
    """Shares each value's probability between its two nearest atoms (Bellemare et al., 2017)."""
    position = jnp.clip((values - atoms[0]) / (atoms[-1] - atoms[0]), 0, 1) * (len(atoms) - 1)
    share = jnp.maximum(0, 1 - abs(position[:, None, :] - jnp.arange(len(atoms))[:, None]))
    return jnp.einsum("bij,bj->bi", share, probabilities, precision="highest")


def bellman_target(
    config: Config, state: State, steps: replay.Transitions, atoms: Array, keys: Array
) -> Array:
    """R + gamma^n Z_target(s', argmax_a Q(s', a)), with Q the online network's if `double`.

    Munchausen's target takes a softmax in place of the argmax, and adds two terms.
    """
    target = state.policy.with_params(state.target_params)
    output = target(steps.next_observation, keys[0], random_fractions(config, keys[0]))
    chooser = state.policy(steps.next_observation, keys[1]) if config.double else output
    output, reward = jax.nn.softmax(output) if config.categorical else output, steps.reward
    next_q = target.legal_only(steps.next_observation, action_values(config, chooser, atoms))
    if config.munchausen:
        q = action_values(config, state.policy(steps.observation), atoms)
        q = target.legal_only(steps.observation, q)
        pi, bonus, entropy = munchausen(
            q, steps.action, next_q, config.munchausen, config.munchausen_temperature
        )
        chosen, reward = (pi[..., None] * output).sum(1), reward + bonus + steps.discount * entropy
    else:
        chosen = output[jnp.arange(len(output)), next_q.argmax(-1)]
    reward, discount = reward[:, None], steps.discount[:, None]
    if config.categorical:
        return project(reward + discount * atoms, chosen, atoms)
    return reward + discount * chosen


def loss(config: Config, policy: Model, batch: Batch, key: Array) -> tuple[Array, Metrics]:
    """One value for each sample. Its "error" becomes the sample's priority."""
    output = policy(batch.observation, key, batch.fractions)
    chosen = (output * jax.nn.one_hot(batch.action, output.shape[1])[..., None]).sum(1)
    if config.categorical:
        cross_entropy = -(batch.target * jax.nn.log_softmax(chosen)).sum(-1)
        return cross_entropy, {"error": cross_entropy}
    if batch.fractions is not None:
        losses, error = quantile_loss(chosen, batch.fractions, batch.target)
        return losses, {"error": error}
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


@compiled(static=("tau",), donate=("state",))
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
    batch = Batch(steps.observation, steps.action, target, random_fractions(config, keys[4]))
    grads, each = gradient(
        functools.partial(loss, config, key=keys[4]), state.policy, batch, weight
    )
    final_rate = 0.0 if config.anneal else config.learning_rate
    rate = linear(config.learning_rate, final_rate, step, config.total_steps)
    policy, opt_state = apply_gradient(
        optimizer(config), state.policy, state.opt_state, grads, rate
    )
    state = state._replace(policy=policy, opt_state=opt_state, key=keys[0])
    metrics = average(each, jnp.ones(config.batch_size, bool)) | {
        "q": (target * atoms).sum(-1).mean() if config.categorical else target.mean(),
        "learning_rate": rate,
    }
    if config.prioritized:
        chex.assert_equal_shape([each["error"], priority])
        priority = jnp.maximum(each["error"], SMALLEST_PRIORITY) ** config.priority_exponent
        state = state._replace(
            priorities=sum_tree.assign(state.priorities, index, priority),
            max_priority=jnp.maximum(state.max_priority, priority.max()),
        )
    by_epsilon = config.epsilon_with_noise or not config.noisy
    return state, metrics | ({"epsilon": epsilon(config, step)} if by_epsilon else {})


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
