"""Phasic Policy Gradient (Cobbe et al., 2020): PPO, plus a phase that distils the value function.

The policy phase trains policy and value function apart, so that neither disturbs the other. After
some rollouts, the auxiliary phase fits the policy's own network to the value targets of all of
them, while a KL term holds the policy still. The defaults are tuned for Atari, whose frames and
network are chosen in conf/ppg.yaml.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcade import Run, RunError
from algos import ppo
from envs import Spec
from jaxcade.cli import main
from jaxcade.compilation import compiled
from jaxcade.config import Count, Fraction, Positive, Weight, require_divisible
from jaxcade.history import History, announce_size, append, make_history
from jaxcade.model import Model
from jaxcade.normalize import RewardScale
from jaxcade.optimize import Loss, Metrics, OptimizerName, descend
from jaxcade.rollout import Observation, Rollout, observe
from jaxcade.session import open_training
from jaxcade.training import Training
from networks.distributions import Distribution

act, make_policy = ppo.act, ppo.make_policy


@dataclass(frozen=True)
class Config(ppo.Config):
    recipes: ClassVar[str] = "ppg"

    num_envs: Count = 32
    rollout_steps: Count = 32
    normalize_observations: bool = True
    normalize_rewards: bool = True
    optimizer: OptimizerName = "muon"
    learning_rate: Positive = 1.5e-3
    gae_lambda: Fraction = 0.9
    clip: Positive = 0.2
    value_clip: Positive | None = None
    separate_critic: bool = True  # False is one network, with a detached value head.

    epochs: Count = 2  # Of the policy, over each rollout.
    minibatch_size: Count | None = 256  # Of the policy.
    value_epochs: Count = 1  # Of the value function, over each rollout.
    value_minibatch_size: Count = 256
    phase_rollouts: Count = 4  # Rollouts between two auxiliary phases.
    aux_epochs: Count = 1  # Passes of an auxiliary phase over those rollouts.
    aux_minibatch_size: Count = 256
    clone_weight: Weight = 1.0  # Of the KL term that holds the policy still.

    @property
    def phase_size(self) -> int:
        return self.phase_rollouts * self.rollout_size

    def check(self) -> None:
        if self.lstm:
            raise RunError("The auxiliary phase has no memory. Set lstm=0, or use algos/ppo.py.")
        super().check()
        rollout = "num_envs x rollout_steps"
        require_divisible(self, self.rollout_size, rollout, "value_minibatch_size")
        require_divisible(
            self, self.phase_size, f"phase_rollouts x {rollout}", "aux_minibatch_size"
        )


class Stored(NamedTuple):
    target: Array
    valid: Array


class State(NamedTuple):
    policy: Model
    policy_opt_state: Any
    value_opt_state: Any
    aux_opt_state: Any
    reward_scale: RewardScale
    key: Array
    history: History  # Of `Stored`: this phase's rollouts, and the frames that their stacks need.
    old_pi: Distribution  # [phase_size]: the policy as the auxiliary phase began.
    aux_left: Array  # Minibatches of the auxiliary phase still to do; 0 in the policy phase.


class AuxBatch(NamedTuple):
    observation: Observation
    old_pi: Distribution
    target: Array
    valid: Array


def init(config: Config, spec: Spec, key: Array) -> State:
    rollouts = config.phase_rollouts
    announce_size("The auxiliary buffer", spec, "phase_rollouts", rollouts, config.rollout_size)
    return _init(config, spec, key)


@compiled(static=("spec",))
def _init(config: Config, spec: Spec, key: Array) -> State:
    policy, opt_state, reward_scale, key = ppo.init(config, spec, key)
    rows = config.phase_rollouts * config.rollout_steps + spec.stack - 1
    history = make_history(spec, rows, config.num_envs, Stored(jnp.float32(0), jnp.bool(False)))
    everywhere = jnp.zeros(config.phase_size, int)
    pi = jax.eval_shape(lambda: policy(observe(history, 0, everywhere, spec.stack)).pi)
    old_pi = jax.tree.map(jnp.zeros_like, pi)
    return State(
        policy, opt_state, opt_state, opt_state, reward_scale, key, history, old_pi, jnp.int32(0)
    )


def policy_loss(config: Config, policy: Model, batch: ppo.Batch) -> tuple[Array, Metrics]:
    return ppo.policy_loss(config, policy(batch.observation).pi, batch)


def value_loss(config: Config, policy: Model, batch: ppo.Batch) -> tuple[Array, Metrics]:
    error = ppo.value_loss(config, policy(batch.observation, detach_value=True).value, batch)
    return config.value_weight * error, {"value_loss": error}


def aux_loss(config: Config, policy: Model, batch: AuxBatch) -> tuple[Array, Metrics]:
    """L_joint = L_aux + beta_clone KL(old || new), plus L_value for a separate critic."""
    pi, value, actor_value, _ = policy(batch.observation)
    error, kl = (actor_value - batch.target) ** 2 / 2, batch.old_pi.kl(pi)
    joint = error + config.clone_weight * kl
    if config.separate_critic:
        joint += (value - batch.target) ** 2 / 2
    return joint, {"value_loss": error, "kl": kl}


@compiled(static=("loss",), donate=("state",))
def update(
    config: Config, state: State, rollout: Rollout, loss: Loss = policy_loss
) -> tuple[State, Metrics]:
    """One iteration of the policy phase."""
    key, policy_key, value_key = jax.random.split(state.key, 3)
    reward_scale, samples = ppo.prepare(config, state.policy, state.reward_scale, rollout)
    (policy, policy_opt_state), metrics = ppo.optimize(
        config, loss, (state.policy, state.policy_opt_state), rollout, samples, policy_key
    )
    for_value = dataclasses.replace(
        config,
        epochs=config.value_epochs,
        minibatch_size=config.value_minibatch_size,
        target_kl=None,
    )
    (policy, value_opt_state), value_metrics = ppo.optimize(
        for_value, value_loss, (policy, state.value_opt_state), rollout, samples, value_key
    )
    stored = Stored(samples.target.reshape(rollout.valid.shape), rollout.valid)
    history = append(state.history, rollout, stored)
    phase_over = history.written % (config.phase_rollouts * config.rollout_steps) == 0
    minibatches = (1 + config.aux_epochs) * config.phase_size // config.aux_minibatch_size
    state = state._replace(
        policy=policy.after_seeing(rollout),
        policy_opt_state=policy_opt_state,
        value_opt_state=value_opt_state,
        reward_scale=reward_scale,
        key=key,
        history=history,
        aux_left=jnp.where(phase_over, minibatches, state.aux_left),
    )
    return state, metrics | {"value_loss": value_metrics["value_loss"]}


def aux_batch(config: Config, state: State, index: Array) -> AuxBatch:
    history, (row, env) = state.history, divmod(index, config.num_envs)
    row = (history.written - config.phase_rollouts * config.rollout_steps + row) % len(history.age)
    return AuxBatch(
        observe(history, row, env, state.policy.stack),
        jax.tree.map(lambda x: x[index], state.old_pi),
        *jax.tree.map(lambda x: x[row, env], history.data),
    )


@compiled(donate=("state",))
def remember_policy(config: Config, state: State, index: Any) -> tuple[State, Metrics]:
    pi = state.policy(aux_batch(config, state, index).observation).pi
    old_pi = jax.tree.map(lambda old, new: old.at[index].set(new), state.old_pi, pi)
    return state._replace(old_pi=old_pi, aux_left=state.aux_left - 1), {}


@compiled(donate=("state",))
def aux_update(config: Config, state: State, index: Any) -> tuple[State, Metrics]:
    # The rate of the last policy iteration: the schedule may have reached 0 since that began.
    step = (state.history.written - config.rollout_steps) * config.num_envs
    (policy, opt_state), metrics = descend(
        functools.partial(aux_loss, config),
        ppo.optimizer(config),
        (state.policy, state.aux_opt_state),
        aux_batch(config, state, index),
        ppo.learning_rate(config, step),
    )
    state = state._replace(policy=policy, aux_opt_state=opt_state, aux_left=state.aux_left - 1)
    return state, {f"aux_{name}": value for name, value in metrics.items()}


def auxiliary_phase(config: Config, state: State, training: Training) -> State:
    """What is left of it: one pass that remembers the policy, then the epochs.

    Each minibatch is a call of its own, so that the run can save and stop between any two.
    """
    if not (left := int(state.aux_left)):
        return state
    rng = np.random.default_rng(np.asarray(state.key))
    passes = [rng.permutation(np.int32(config.phase_size)) for _ in range(1 + config.aux_epochs)]
    order = np.array(passes, np.int32).reshape(-1, config.aux_minibatch_size)
    for done in range(len(order) - left, len(order)):
        step = remember_policy if done < len(order) // len(passes) else aux_update
        state, metrics = step(config, jax.block_until_ready(state), order[done])
        training.record(state, metrics, f"auxiliary phase {(done + 1) / len(order):.0%}")
    return state


def train(config: Config, loss: Loss = policy_loss) -> Run:
    with open_training(config, act, loss) as training:
        state = auxiliary_phase(config, training.restore(init), training)
        while training.unfinished():
            rollout = training.collect(state.policy)
            state, metrics = update(config, state, rollout, loss)
            training.record(state, metrics)
            state = auxiliary_phase(config, state, training)
    return training.run


if __name__ == "__main__":
    main(Config)
