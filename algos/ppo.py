"""Proximal Policy Optimization (Schulman et al., 2017). The defaults are the Atari recipe."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxcade import Run, RunError
from envs import Spec
from jaxcade.cli import main
from jaxcade.compilation import compiled
from jaxcade.config import (
    Count,
    Fraction,
    Natural,
    Positive,
    RunConfig,
    Weight,
    require_divisible,
)
from jaxcade.model import Model, make_model, make_torso
from jaxcade.normalize import RewardScale, no_reward_scale, scale_rewards, standardize
from jaxcade.optimize import (
    Loss,
    Metrics,
    OptimizerName,
    descend,
    linear,
    make_optimizer,
    run_epochs,
)
from jaxcade.returns import explained_variance, gae
from jaxcade.rollout import Observation, Rollout, merge_time_and_envs, observe
from jaxcade.session import open_training
from networks.actor_critic import ActorCritic
from networks.distributions import Distribution


@dataclass(frozen=True)
class Config(RunConfig):
    recipes: ClassVar[str] = "ppo"
    action_spaces: ClassVar[tuple[str, ...]] = (*RunConfig.action_spaces, "factored")

    epochs: Count = 4  # Passes over each rollout.
    minibatch_size: Count | None = 256  # Null is the whole rollout.
    learning_rate: Positive = 2.5e-4
    anneal: bool = True  # Lower the rate linearly, to 0 at total_steps.
    optimizer: OptimizerName = "adam"
    optimizer_eps: Positive = 1e-5
    max_grad_norm: Positive | None = 0.5  # Larger gradients are scaled down to this norm.
    gae_lambda: Fraction = 0.95
    clip: Positive = 0.1  # How far the probability ratio may move from 1.
    value_clip: Positive | None = 0.1  # How far a value may move from the rollout's; null: freely.
    value_weight: Weight = 0.5
    entropy_weight: Weight = 0.01
    target_kl: Positive | None = None  # End an update after a minibatch whose KL exceeds this.
    normalize_advantages: bool = True  # Within each minibatch.
    normalize_rewards: bool = False  # By the running deviation of the discounted return.
    separate_critic: bool = False  # Give the value function a network of its own.
    lstm: Natural = 0  # Units of an LSTM after the dense layers; 0 is no memory.
    sequence_steps: Count = 16  # With an LSTM: the steps that a gradient flows back through.

    @property
    def sequence(self) -> int:
        """A minibatch is made of this many successive steps at a time."""
        return self.sequence_steps if self.lstm else 1

    def check(self) -> None:
        super().check()
        require_divisible(self, self.rollout_size, "num_envs x rollout_steps", "minibatch_size")
        if self.lstm:
            shared = math.gcd(self.rollout_steps, self.minibatch_size or 0)
            require_divisible(self, shared, "gcd(rollout_steps, minibatch_size)", "sequence_steps")
        if self.normalize_advantages and (self.minibatch_size or self.rollout_size) == 1:
            raise RunError("One advantage normalises to 0. Set normalize_advantages=false.")


class State(NamedTuple):
    policy: Model
    opt_state: Any
    reward_scale: RewardScale
    key: Array


class Batch(NamedTuple):
    """Samples of a rollout, as the policy that collected it saw them."""

    observation: Observation
    action: Array
    log_prob: Array
    value: Array
    advantage: Array
    target: Array  # For the value function.
    valid: Array


def make_policy(config: Config, spec: Spec, key: Array) -> Model:
    rngs = nnx.Rngs(key)
    actor = make_torso(config, spec, rngs)
    critic = make_torso(config, spec, rngs) if config.separate_critic else None
    network = ActorCritic(
        actor, critic, spec.actions, spec.action_space, rngs, config.lstm, spec.factors
    )
    return make_model(config, spec, network)


def optimizer(config: Config) -> Any:
    return make_optimizer(config.optimizer, config.optimizer_eps, config.max_grad_norm)


def learning_rate(config: Config, step: Array) -> Array:
    final = 0.0 if config.anneal else config.learning_rate
    return linear(config.learning_rate, final, step, config.total_steps)


@compiled(static=("spec",))
def init(config: Config, spec: Spec, key: Array) -> State:
    key, policy_key = jax.random.split(key)
    policy = make_policy(config, spec, policy_key)
    opt_state = optimizer(config).init(policy.params)
    return State(policy, opt_state, no_reward_scale(config.num_envs), key)


def act(
    config: Config, policy: Model, observation: Observation, key: Array, step: Array, greedy: bool
) -> tuple[Array, tuple[Array, Array], Array | None]:
    pi, value, _, memory = policy(observation)
    action = pi.mode() if greedy else pi.sample(key)
    return action, (pi.log_prob(action), value), memory


def predict(
    config: Config, policy: Model, observation: Observation, state: Mapping[str, float]
) -> dict[str, Any]:
    """For a trained `Run`. `state` holds the scalars of the state, by their paths."""
    pi, value, *_ = policy(observation)
    unit = state["reward_scale/moments/variance"] ** 0.5  # 1 unless rewards are normalised.
    return {"values": value * unit, **pi.described()}


def policy_loss(config: Config, pi: Distribution, batch: Batch) -> tuple[Array, Metrics]:
    """The clipped surrogate, -min(r A, clip(r, 1 - e, 1 + e) A), less an entropy bonus."""
    log_ratio = jnp.where(batch.valid, pi.log_prob(batch.action) - batch.log_prob, 0)
    ratio = jnp.exp(log_ratio)
    clipped = jnp.clip(ratio, 1 - config.clip, 1 + config.clip)
    surrogate = -jnp.minimum(ratio * batch.advantage, clipped * batch.advantage)
    return surrogate - config.entropy_weight * pi.entropy(), {
        "policy_loss": surrogate,
        "entropy": pi.entropy(),
        "kl": ratio - 1 - log_ratio,  # An unbiased, non-negative estimate of KL(old || new).
        "clip_fraction": jnp.float32(ratio != clipped),
    }


def value_loss(config: Config, value: Array, batch: Batch) -> Array:
    """Half the squared error or, with clipping, that of the clipped value where it is larger."""
    error = (value - batch.target) ** 2
    if config.value_clip is not None:
        clipped = batch.value + jnp.clip(value - batch.value, -config.value_clip, config.value_clip)
        error = jnp.maximum(error, (clipped - batch.target) ** 2)
    return error / 2


def loss(config: Config, policy: Model, batch: Batch) -> tuple[Array, Metrics]:
    """One value for each sample."""
    pi, value, *_ = policy(batch.observation)
    actor, metrics = policy_loss(config, pi, batch)
    critic = value_loss(config, value, batch)
    return actor + config.value_weight * critic, metrics | {"value_loss": critic}


def prepare(
    config: Config, policy: Model, reward_scale: RewardScale, rollout: Rollout
) -> tuple[RewardScale, Batch]:
    """All the samples of a rollout with their advantages and targets, but without observations."""
    if config.normalize_rewards:
        reward_scale, reward = scale_rewards(reward_scale, rollout, config.gamma)
        rollout = rollout._replace(reward=reward)
    log_prob, value = rollout.extras
    last = observe(rollout, config.rollout_steps, jnp.arange(config.num_envs), policy.stack)
    values = jnp.concatenate([value, policy(last).value[None]])
    advantage = gae(rollout, values, config.gamma, config.gae_lambda)
    samples = Batch(
        (), rollout.action, log_prob, value, advantage, advantage + value, rollout.valid
    )
    return reward_scale, jax.tree.map(merge_time_and_envs, samples)


def minibatch(config: Config, rollout: Rollout, samples: Batch, index: Array, stack: int) -> Batch:
    """`index` numbers sequences, which without an LSTM are single samples."""
    block, env = divmod(index, config.num_envs)
    row = (block[:, None] * config.sequence + jnp.arange(config.sequence)).ravel()
    env = env.repeat(config.sequence)
    batch = jax.tree.map(lambda x: x[row * config.num_envs + env], samples)
    if config.normalize_advantages:
        batch = batch._replace(advantage=standardize(batch.advantage, batch.valid))
    return batch._replace(observation=observe(rollout, row, env, stack, config.sequence))


def optimize(
    config: Config,
    loss: Loss,
    learner: tuple[Model, Any],
    rollout: Rollout,
    samples: Batch,
    key: Array,
) -> tuple[tuple[Model, Any], Metrics]:
    """Epochs of minibatch steps on `loss`. `learner` is the policy and its optimiser's state."""
    rate = learning_rate(config, rollout.step)

    def step(learner: tuple[Model, Any], index: Array) -> tuple[tuple[Model, Any], Metrics]:
        batch = minibatch(config, rollout, samples, index, learner[0].stack)
        return descend(functools.partial(loss, config), optimizer(config), learner, batch, rate)

    learner, metrics = run_epochs(
        step,
        learner,
        key,
        samples=config.rollout_size // config.sequence,
        epochs=config.epochs,
        minibatch_size=(config.minibatch_size or config.rollout_size) // config.sequence,
        stop=(lambda metrics: metrics["kl"] > limit) if (limit := config.target_kl) else None,
    )
    fit = explained_variance(samples.value, samples.target, samples.valid)
    return learner, metrics | {"learning_rate": rate, "explained_variance": fit}


@compiled(static=("loss",), donate=("state",))
def update(
    config: Config, state: State, rollout: Rollout, loss: Loss = loss
) -> tuple[State, Metrics]:
    key, shuffle_key = jax.random.split(state.key)
    reward_scale, samples = prepare(config, state.policy, state.reward_scale, rollout)
    learner = state.policy, state.opt_state
    (policy, opt_state), metrics = optimize(config, loss, learner, rollout, samples, shuffle_key)
    return State(policy.after_seeing(rollout), opt_state, reward_scale, key), metrics


def train(config: Config, loss: Loss = loss) -> Run:
    with open_training(config, act, loss) as training:
        state = training.restore(init)
        while training.unfinished():
            rollout = training.collect(state.policy)
            state, metrics = update(config, state, rollout, loss)
            training.record(state, metrics)
    return training.run


if __name__ == "__main__":
    main(Config)
