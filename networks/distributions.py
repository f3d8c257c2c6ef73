"""Action distributions, batched along their first axis."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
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

    def described(self) -> dict[str, Array]:
        return {"action_probabilities": jnp.exp(self.log_probs)}


class Factored(NamedTuple):
    """Several independent choices. An action is [batch, factors]."""

    parts: Categorical  # Of [batch, factors, most values]. Those that a factor lacks are illegal.

    def sample(self, key: Array) -> Array:
        return self.parts.sample(key)

    def mode(self) -> Array:
        return self.parts.mode()

    def log_prob(self, action: Array) -> Array:
        return self.parts.log_prob(action).sum(-1)

    def entropy(self) -> Array:
        return self.parts.entropy().sum(-1)

    def kl(self, other: "Factored") -> Array:
        """KL(self || other)."""
        return self.parts.kl(other.parts).sum(-1)

    def described(self) -> dict[str, Array]:
        return self.parts.described()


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

    def described(self) -> dict[str, Array]:
        return {"action_mean": self.mean, "action_deviation": jnp.exp(self.log_std)}


Distribution = Categorical | Factored | Gaussian


def factored(logits: Array, factors: tuple[int, ...]) -> Factored:
    """`logits` holds the values of each factor in turn."""
    values, sizes = np.arange(max(factors)), np.array(factors)[:, None]
    index = np.cumsum(sizes, 0) - sizes + np.minimum(values, sizes - 1)
    padded = jnp.where(values < sizes, logits[:, index], 2 * ILLEGAL)
    return Factored(Categorical(jax.nn.log_softmax(padded)))


def legal_actions(mask: Array, actions: int, factors: tuple[int, ...] = ()) -> Array:
    """[batch, actions], from the newest of a stack of masks.

    With `factors`, the actions are all their combinations. An episode's last observation may allow
    nothing, and then allows everything, so that a time limit has a value to bootstrap from.
    """
    legal = mask[:, -(sum(factors) or actions) :] > 0
    if factors:
        values = np.array(np.unravel_index(np.arange(actions), factors)).T
        legal = legal[:, values + np.cumsum(factors) - factors].all(-1)
    return legal | ~legal.any(-1, keepdims=True)
