"""A policy and a value function, on one torso or on two, with or without memory."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from networks.dense import dense
from networks.distributions import (
    ILLEGAL,
    Categorical,
    Distribution,
    Gaussian,
    factored,
    legal_actions,
)
from networks.lstm import LSTM, Past
from networks.torsos import Torso


class Prediction(NamedTuple):
    """XLA drops whatever a caller does not read, so an unused critic costs nothing."""

    pi: Distribution
    value: Array  # [batch], from the critic if there is one, else `actor_value`.
    actor_value: Array  # [batch], from a head on the actor's features.
    memory: Array | None  # After each sequence's last step.


class ActorCritic(nnx.Module):
    """`kind` is "discrete", "continuous", or "masked" if observations end in the legal actions.

    With `lstm` units, each torso feeds an LSTM, and its heads read both. With `factors`, the
    policy makes that many choices independently, in place of one among all their combinations.
    """

    def __init__(
        self,
        actor: Torso,
        critic: Torso | None,
        actions: int,
        kind: str,
        rngs: nnx.Rngs,
        lstm: int = 0,
        factors: tuple[int, ...] = (),
    ) -> None:
        def head(torso: Torso, outputs: int, gain: float) -> nnx.Linear:
            init = nnx.initializers.orthogonal(gain)
            return dense(torso.features + lstm, outputs, kernel_init=init, rngs=rngs)

        self.actor, self.masked, self.factors = actor, kind == "masked", factors
        self.policy_head = head(
            actor, sum(factors) or actions, gain=0.01
        )  # Starts near the uniform policy.
        self.log_std = nnx.Param(jnp.zeros(actions)) if kind == "continuous" else None
        self.value_head = head(actor, 1, gain=1.0)
        self.critic, self.critic_head = critic, head(critic, 1, gain=1.0) if critic else None
        torsos = [torso for torso in (actor, critic) if torso and lstm]
        self.cores = nnx.List([LSTM(torso.features, lstm, rngs) for torso in torsos])
        self.memory_shape = (len(torsos), 2, lstm) if lstm else None

    def __call__(
        self, observation: tuple[Array, ...], past: Past | None = None, detach_value: bool = False
    ) -> Prediction:
        """With `detach_value`, no gradient flows from the value head into the actor's torso."""
        features = [torso(observation) for torso in (self.actor, self.critic) if torso]
        memories = []
        for i, core in enumerate(self.cores):
            assert past, "A network with an LSTM takes a `Recalled` observation."
            recalled, memory = core(features[i], past._replace(memory=past.memory[:, i]))
            features[i] = jnp.concatenate([features[i], recalled], axis=1)
            memories.append(memory)

        output = self.policy_head(features[0]).astype(jnp.float32)
        pi: Distribution
        if self.log_std is not None:
            pi = Gaussian(output, jnp.zeros_like(output) + self.log_std[...])
        else:
            if self.masked:
                output = jnp.where(legal_actions(observation[-1], output.shape[1]), output, ILLEGAL)
            pi = (
                factored(output, self.factors)
                if self.factors
                else Categorical(jax.nn.log_softmax(output))
            )
        shared = jax.lax.stop_gradient(features[0]) if detach_value else features[0]
        actor_value = self.value_head(shared)[:, 0].astype(jnp.float32)
        value = self.critic_head(features[1])[:, 0] if self.critic_head else actor_value
        after = jnp.stack(memories, axis=1) if memories else None
        return Prediction(pi, value.astype(jnp.float32), actor_value, after)
