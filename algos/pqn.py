"""PQN (Gallici et al., 2025): Q(lambda) on fresh rollouts. The defaults are its Atari recipe.

Many envs and LayerNorm keep it stable, so it needs neither a replay nor a target network.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxcade import Run
from envs import Spec
from jaxcade.cli import main
from jaxcade.compilation import compiled
from jaxcade.config import Count, Fraction, Positive, Rate, RunConfig, require_divisible
from jaxcade.model import Model, make_model, make_torso
from jaxcade.normalize import RewardScale, no_reward_scale, scale_rewards
from jaxcade.optimize import (
    Loss,
    Metrics,
    OptimizerName,
    descend,
    linear,
    make_optimizer,
    run_epochs,
)
from jaxcade.returns import gae, munchausen_bonus
from jaxcade.rollout import Observation, Rollout, merge_time_and_envs, observe
from jaxcade.session import open_training
from networks.distributions import ILLEGAL
from networks.q_network import ActionValues
from networks.torsos import LayerNorms


@dataclass(frozen=True)
class Config(RunConfig):
    recipes: ClassVar[str] = "pqn"
    action_spaces: ClassVar[tuple[str, ...]] = ("discrete", "masked")

    total_steps: Count = 50_000_000
    num_envs: Count = 128
    rollout_steps: Count = 32
    layer_norm: LayerNorms = True

    epochs: Count = 2  # Passes over each rollout.
    minibatch_size: Count = 128
    learning_rate: Positive = 2.5e-4
    anneal: bool = False  # Lower the rate linearly, to 0 at total_steps.
    optimizer: OptimizerName = "radam"
    optimizer_eps: Positive = 1e-8
    max_grad_norm: Positive | None = 10.0  # Larger gradients are scaled down to this norm.
    q_lambda: Fraction = 0.65  # 0 bootstraps after one step, and 1 at the rollout's end.
    normalize_rewards: bool = False  # By the running deviation of the discounted return.
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.001
    epsilon_fraction: Rate = 0.1  # The share of total_steps over which epsilon falls.
    dueling: bool = False  # Learn a value of the state, and each action's advantage over it.
    munchausen: Fraction = 0.0  # The share of log pi(a|s) that joins the target; 0 is off.
    munchausen_temperature: Positive = 0.03  # Of the softmax policy that it learns and acts on.

    def check(self) -> None:
        super().check()
        require_divisible(self, self.rollout_size, "num_envs x rollout_steps", "minibatch_size")


class State(NamedTuple):
    policy: Model  # `policy(observation)` is [batch, actions] of values.
    opt_state: Any
    reward_scale: RewardScale
    key: Array


class Batch(NamedTuple):
    observation: Observation
    action: Array
    target: Array
    valid: Array


def make_policy(config: Config, spec: Spec, key: Array) -> Model:
    rngs = nnx.Rngs(key)
    torso = make_torso(config, spec, rngs, init=nnx.initializers.he_normal())
    return make_model(config, spec, ActionValues(torso, spec.actions, rngs, config.dueling))


def optimizer(config: Config) -> Any:
    return make_optimizer(config.optimizer, config.optimizer_eps, config.max_grad_norm)


@compiled(static=("spec",))
def init(config: Config, spec: Spec, key: Array) -> State:
    key, policy_key = jax.random.split(key)
    policy = make_policy(config, spec, policy_key)
    opt_state = optimizer(config).init(policy.params)
    return State(policy, opt_state, no_reward_scale(config.num_envs), key)


def epsilon(config: Config, step: Array) -> Array:
    steps = max(1, round(config.epsilon_fraction * config.total_steps))
    return linear(config.epsilon_start, config.epsilon_end, step, steps)


def state_value(config: Config, q: Array) -> Array:
    """max_a Q(s, a), or for Munchausen's softmax policy its soft maximum."""
    temperature = config.munchausen_temperature
    return temperature * jax.nn.logsumexp(q / temperature, -1) if config.munchausen else q.max(-1)


def act(
    config: Config, policy: Model, observation: Observation, key: Array, step: Array, greedy: bool
) -> tuple[Array, tuple[Array, Array]]:
    """Epsilon-greedy. The rollout keeps V(s) and Q(s, a), so targets need no pass of their own."""
    q = policy.legal_only(observation, policy(observation))
    draws = jax.random.uniform(key, (len(q), 1 + q.shape[1]))
    explore = draws[:, 0] < (0 if greedy else epsilon(config, step))
    any_legal = jnp.where(q > ILLEGAL, draws[:, 1:], -1).argmax(-1)
    choice = q.argmax(-1)
    if config.munchausen and not greedy:
        logits = q / config.munchausen_temperature
        choice = jax.random.categorical(jax.random.fold_in(key, 1), logits)
    action = jnp.where(explore, any_legal, choice)
    return action, (state_value(config, q), q[jnp.arange(len(q)), action])


def predict(
    config: Config, policy: Model, observation: Observation, state: Mapping[str, float]
) -> dict[str, Any]:
    """For a trained `Run`. `state` holds the scalars of the state, by their paths."""
    unit = state["reward_scale/moments/variance"] ** 0.5  # 1 unless rewards are normalised.
    q = policy.legal_only(observation, policy(observation) * unit)
    return {"q_values": q, "values": q.max(-1)}


def lambda_returns(config: Config, rollout: Rollout, best: Array) -> Array:
    """R[t] = r[t] + gamma * (lambda * R[t+1] + (1 - lambda) * best[t+1]) (Peng and Williams, 1996).

    `best` is the `state_value` of rows 0 to T. Less `best`, this is the recursion of GAE.
    """
    return best[:-1] + gae(rollout, best, config.gamma, config.q_lambda)


def targets(config: Config, rollout: Rollout, last_q: Array) -> Array:
    """The lambda-return, plus Munchausen's term (Vieillard et al., 2020)."""
    value, q = rollout.extras
    best = jnp.concatenate([value, state_value(config, last_q)[None]])
    bonus = munchausen_bonus(q - value, config.munchausen)  # Q - V is t log pi for the softmax.
    return lambda_returns(config, rollout, best) + bonus


def loss(config: Config, policy: Model, batch: Batch) -> tuple[Array, Metrics]:
    """Half the squared error. One value for each sample."""
    q = jnp.take_along_axis(policy(batch.observation), batch.action[:, None], axis=1)[:, 0]
    return jnp.where(batch.valid, q - batch.target, 0) ** 2 / 2, {"q": q}


@compiled(static=("loss",), donate=("state",))
def update(
    config: Config, state: State, rollout: Rollout, loss: Loss = loss
) -> tuple[State, Metrics]:
    policy, opt_state, reward_scale, key = state
    key, shuffle_key = jax.random.split(key)
    if config.normalize_rewards:
        reward_scale, reward = scale_rewards(reward_scale, rollout, config.gamma)
        rollout = rollout._replace(reward=reward)
    last = observe(rollout, config.rollout_steps, jnp.arange(config.num_envs), policy.stack)
    last_q = policy.legal_only(last, policy(last))
    samples = rollout.action, targets(config, rollout, last_q), rollout.valid
    final_rate = 0.0 if config.anneal else config.learning_rate
    rate = linear(config.learning_rate, final_rate, rollout.step, config.total_steps)

    def step(learner: tuple[Model, Any], index: Array) -> tuple[tuple[Model, Any], Metrics]:
        observation = observe(rollout, *divmod(index, config.num_envs), state.policy.stack)
        batch = Batch(observation, *(merge_time_and_envs(x)[index] for x in samples))
        return descend(functools.partial(loss, config), optimizer(config), learner, batch, rate)

    (policy, opt_state), metrics = run_epochs(
        step,
        (policy, opt_state),
        shuffle_key,
        samples=config.rollout_size,
        epochs=config.epochs,
        minibatch_size=config.minibatch_size,
    )
    metrics |= {"learning_rate": rate, "epsilon": epsilon(config, rollout.step)}
    return State(policy.after_seeing(rollout), opt_state, reward_scale, key), metrics


def train(config: Config, loss: Loss = loss) -> Run:
    with open_training(config, act, loss) as training:
        state = training.restore(init)
        while training.unfinished():
            state, metrics = update(config, state, training.collect(state.policy), loss)
            training.record(state, metrics)
    return training.run


if __name__ == "__main__":
    main(Config)
