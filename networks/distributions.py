"""Action distributions, batched along their first axis."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

ILLEGAL = -1e9  # A logit whose probability is exactly 0, but finite, so that 0 log 0 is 0.


class Categorical(NamedTuple):
    log_probs: Array  # [batch, actions]

    def sample(self, key: Array) -> Array:
        return jax.random.categorical(key, self.log_probs)

    def mode(self) -> Array:
        return self.log_probs.argmax(-1)

    def log_prob(self, action: Array) -> Array:
        chosen = action[..., None] == jnp.arange(self.log_probs.shape[-1])
        return jnp.where(chosen, self.log_probs, 0).sum(-1)

    def entropy(self) -> Array:
        return -(jnp.exp(self.log_probs) * self.log_probs).sum(-1)

    def kl(self, other: "Categorical") -> Array:
        """KL(self || other)."""
        return (jnp.exp(self.log_probs) * (self.log_probs - other.log_probs)).sum(-1)


class Gaussian(NamedTuple):
    """Independent normal components."""

    mean: Array  # [batch, size]
    log_std: Array  # [batch, size]

    def sample(self, key: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, action: Array) -> Array:
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return -(z**2 / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(-1)

    def kl(self, other: "Gaussian") -> Array:
        """KL(self || other)."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return ((jnp.exp(2 * log_ratio) + z**2 - 1) / 2 - log_ratio).sum(-1)


Distribution = Categorical | Gaussian
