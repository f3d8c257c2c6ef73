"""Deep Deterministic Policy Gradient (Lillicrap et al., 2016). The defaults are for MuJoCo."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from jaxcade import Run, replay, sum_tree
from envs import Spec
from jaxcade.cli import main
from jaxcade.compilation import compiled
from jaxcade.config import Count, Natural, Positive, Rate, Text, Weight
from jaxcade.history import History, announce_size
from jaxcade.model import Model, make_model, make_torso
from jaxcade.optimize import Loss, Metrics, descend, make_optimizer
from jaxcade.rollout import Observation, Rollout
from jaxcade.session import open_training
from networks.deterministic import DeterministicActorCritic
from networks.torsos import FAN_IN, TorsoName


@dataclass(frozen=True)
class Config(replay.ReplayConfig):
    recipes: ClassVar[str] = "ddpg"
    action_spaces: ClassVar[tuple[str, ...]] = ("continuous",)

    env: Text = "HalfCheetah"
    total_steps: Count = 1_000_000
    network: TorsoName = "mlp"
    hidden: tuple[Count, ...] | None = (256, 256)
    learning_starts: Natural = 10_000  # Agent steps of uniformly random actions before learning.
    steps_per_update: Positive = 1.0
    batch_size: Count = 256
    n_steps: Count = 1

    learning_rate: Positive = 3e-4  # Of actor and critic.
    tau: Rate = 0.005  # How far the target networks move after each update.
    exploration_noise: Weight = 0.1  # The deviation of the noise on actions, which span [-1, 1].


class State(NamedTuple):
    policy: Model  # `policy(observation)` is an action, `policy(observation, action)` its value.
    target_params: Any
    opt_state: Any
    history: History
    drawable: sum_tree.Tree  # Weights of 0 and 1: replay is uniform.
    key: Array


class Batch(NamedTuple):
    observation: Observation
    action: Array
    target: Array
    valid: Array


OPTIMIZER = make_optimizer("adam", eps=1e-8, max_grad_norm=None)


def make_policy(config: Config, spec: Spec, key: Array) -> Model:
    rngs = nnx.Rngs(key)
    actor = make_torso(config, spec, rngs, init=FAN_IN)
    critic = make_torso(config, spec, rngs, init=FAN_IN, extra_inputs=spec.actions)
    return make_model(config, spec, DeterministicActorCritic(actor, critic, spec.actions, rngs))


def init(config: Config, spec: Spec, key: Array) -> State:
    announce_size("The replay", spec, "replay_capacity", config.replay_steps)
    return _init(config, spec, key)


@compiled(static=("spec",))
def _init(config: Config, spec: Spec, key: Array) -> State:
    key, policy_key = jax.random.split(key)
    policy = make_policy(config, spec, policy_key)
    opt_state = OPTIMIZER.init(policy.params)
    return State(policy, policy.params, opt_state, *replay.make_replay(config, spec), key)


def act(
    config: Config, policy: Model, observation: Observation, key: Array, step: Array, greedy: bool
) -> tuple[Array, tuple[()]]:
    action = policy(observation)
    if greedy:
        return action, ()
    noisy = action + config.exploration_noise * jax.random.normal(key, action.shape)
    uniform = jax.random.uniform(key, action.shape, minval=-1)
    return jnp.where(step < config.learning_starts, uniform, jnp.clip(noisy, -1, 1)), ()


def predict(
    config: Config, policy: Model, observation: Observation, state: Mapping[str, float]
) -> dict[str, Any]:
    """For a trained `Run`: the critic's value of the actor's action."""
    return {"values": policy(observation, policy(observation))}


def loss(config: Config, policy: Model, batch: Batch) -> tuple[Array, Metrics]:
    """The critic's squared error, less the value of the actor's action under a frozen critic."""
    value = policy(batch.observation, batch.action)
    critic = (value - batch.target) ** 2
    actor = -jax.lax.stop_gradient(policy)(batch.observation, policy(batch.observation))
    return critic + actor, {"value_loss": critic, "policy_loss": actor, "q": value}


@compiled(donate=("state",))
def store(config: Config, state: State, rollout: Rollout) -> State:
    history, drawable = replay.add(
        config, state.history, state.drawable, rollout, state.policy.stack
    )
    policy = state.policy.after_seeing(rollout)
    return state._replace(policy=policy, history=history, drawable=drawable)


@compiled(static=("loss",), donate=("state",))
def update(config: Config, state: State, number: int, loss: Loss = loss) -> tuple[State, Metrics]:
    key, sample_key = jax.random.split(state.key)
    tau = jnp.where(number == 0, 1.0, config.tau)  # The policy may have come from `init_from`.
    target_params = optax.incremental_update(state.policy.params, state.target_params, tau)
    index, weight = sum_tree.sample(state.drawable, sample_key, config.batch_size)
    steps = replay.transitions(config, state.history, index, state.policy.stack)

    target = state.policy.with_params(target_params)
    next_value = target(steps.next_observation, target(steps.next_observation))
    batch = Batch(
        steps.observation, steps.action, steps.reward + steps.discount * next_value, weight > 0
    )
    (policy, opt_state), metrics = descend(
        functools.partial(loss, config),
        OPTIMIZER,
        (state.policy, state.opt_state),
        batch,
        config.learning_rate,
    )
    state = state._replace(policy=policy, target_params=target_params, opt_state=opt_state, key=key)
    return state, metrics | {"learning_rate": jnp.float32(config.learning_rate)}


def train(config: Config, loss: Loss = loss) -> Run:
    with open_training(config, act, loss) as training:
        state = training.restore(init)
        while training.unfinished():
            state, metrics = store(config, state, training.collect(state.policy)), Metrics()
            for number in config.updates_after(training.step):
                state, metrics = update(config, state, number, loss)
            training.record(state, metrics)
    return training.run


if __name__ == "__main__":
    main(Config)
