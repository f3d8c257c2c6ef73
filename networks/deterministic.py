"""A deterministic actor, and a critic of its continuous actions."""

import jax.numpy as jnp
from flax import nnx
from jax import Array

from networks.dense import dense
from networks.torsos import Torso


class DeterministicActorCritic(nnx.Module):
    """The critic's torso takes the action as one more part of the observation."""

    def __init__(self, actor: Torso, critic: Torso, actions: int, rngs: nnx.Rngs) -> None:
        small = nnx.initializers.orthogonal(0.01)
        self.actor, self.critic = actor, critic
        self.action_head = dense(actor.features, actions, kernel_init=small, rngs=rngs)
        self.value_head = dense(critic.features, 1, kernel_init=small, rngs=rngs)

    def __call__(self, observation: tuple[Array, ...], action: Array | None = None) -> Array:
        """The actor's action, in [-1, 1]. Given an action, its value."""
        if action is None:
            return jnp.tanh(self.action_head(self.actor(observation)).astype(jnp.float32))
        features = self.critic((*observation, action.astype(observation[0].dtype)))
        return self.value_head(features)[:, 0].astype(jnp.float32)
