"""A policy and a value function, on one torso or on two."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from networks.distributions import Categorical, Distribution, Gaussian
from networks.torsos import Torso


class Prediction(NamedTuple):
    """XLA drops whatever a caller does not read, so an unused critic costs nothing."""

    pi: Distribution
    value: Array  # [batch], from the critic if there is one, else `actor_value`.
    actor_value: Array  # [batch], from a head on the actor's features.


class ActorCritic(nnx.Module):
    def __init__(
        self, actor: Torso, critic: Torso | None, actions: int, continuous: bool, rngs: nnx.Rngs
    ) -> None:
        def head(torso: Torso, outputs: int, gain: float) -> nnx.Linear:
            init = nnx.initializers.orthogonal(gain)
            return nnx.Linear(torso.features, outputs, kernel_init=init, rngs=rngs)

        self.actor = actor
        self.policy_head = head(actor, actions, gain=0.01)  # Starts near the uniform policy.
        self.log_std = nnx.Param(jnp.zeros(actions)) if continuous else None
        self.value_head = head(actor, 1, gain=1.0)
        self.critic, self.critic_head = critic, head(critic, 1, gain=1.0) if critic else None

    def __call__(self, observation: tuple[Array, ...], detach_value: bool = False) -> Prediction:
        """With `detach_value`, no gradient flows from the value head into the actor's torso."""
        features = self.actor(observation)
        output = self.policy_head(features).astype(jnp.float32)
        pi: Distribution
        if self.log_std is None:
            pi = Categorical(jax.nn.log_softmax(output))
        else:
            pi = Gaussian(output, jnp.zeros_like(output) + self.log_std[...])
        actor_value = self.value_head(jax.lax.stop_gradient(features) if detach_value else features)
        value = actor_value
        if self.critic and self.critic_head:
            value = self.critic_head(self.critic(observation))
        return Prediction(pi, *(v[:, 0].astype(jnp.float32) for v in (value, actor_value)))
