"""Action values from a torso: plain or dueling, plain or noisy, with any number of atoms."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from networks.dense import dense, product
from networks.torsos import ACTIVATIONS, FAN_IN, Torso

COSINES = 64  # That a quantile's fraction is embedded by (Dabney et al., 2018).
FEW_ROWS = 16  # For fewer, a second product costs less than building the noisy weights.


def noisy_product(x: Array, mean: Array, sigma: Array, into: Array, out_of: Array) -> Array:
    """x @ (mean + sigma * outer(into, out_of))."""
    if len(x) < FEW_ROWS:
        return x @ mean + ((x * into) @ sigma) * out_of
    return product(x, mean + sigma * jnp.outer(into, out_of))


def dueling_sum(advantage: Array, value: Array) -> Array:
    """Q = V + A - mean_a A (Wang et al., 2016). Actions are on axis 1."""
    return value + advantage - advantage.mean(1, keepdims=True)


class NoisyLinear(nnx.Module):
    """Factorised noise (Fortunato et al., 2018): W = mu + sigma * outer(e_in, e_out)."""

    def __init__(self, inputs: int, outputs: int, sigma: float | None, rngs: nnx.Rngs) -> None:
        self.mean = dense(inputs, outputs, kernel_init=FAN_IN, rngs=rngs)
        start = nnx.initializers.constant((sigma or 0) / inputs**0.5)
        self.sigma = (
            dense(inputs, outputs, kernel_init=start, bias_init=start, rngs=rngs) if sigma else None
        )
        self.noise_size = inputs + outputs

    def __call__(self, x: Array, noise: Array | None) -> Array:
        if self.sigma is None or noise is None:
            return self.mean(x)
        into, out_of = jnp.split(noise, [x.shape[-1]])
        y = noisy_product(x, self.mean.kernel[...], self.sigma.kernel[...], into, out_of)
        return y + self.mean.bias[...] + self.sigma.bias[...] * out_of  # type: ignore[index]


class ActionValues(nnx.Module):
    """A linear head. If it is `dueling`, its last output is a value that all actions share."""

    def __init__(self, torso: Torso, actions: int, rngs: nnx.Rngs, dueling: bool = False) -> None:
        self.torso, self.dueling = torso, dueling
        self.head = dense(torso.features, actions + dueling, rngs=rngs)

    def __call__(self, observation: tuple[Array, ...]) -> Array:
        """[batch, actions]."""
        output = self.head(self.torso(observation)).astype(jnp.float32)
        return dueling_sum(output[:, :-1], output[:, -1:]) if self.dueling else output


class QNetwork(nnx.Module):
    """With `implicit`, its atoms are quantiles at any fractions that it is given (IQN)."""

    def __init__(
        self,
        torso: Torso,
        hidden: int,
        actions: int,
        atoms: int,
        dueling: bool,
        sigma: float | None,
        rngs: nnx.Rngs,
        implicit: bool = False,
    ) -> None:
        self.torso, self.atoms = torso, atoms
        atoms = 1 if implicit else atoms
        sizes = (actions * atoms, atoms)[: 1 + dueling]  # Advantage, then value.
        self.hidden = nnx.List([NoisyLinear(torso.features, hidden, sigma, rngs) for _ in sizes])
        self.heads = nnx.List([NoisyLinear(hidden, size, sigma, rngs) for size in sizes])
        embed = functools.partial(nnx.Linear, COSINES, torso.features, kernel_init=FAN_IN)
        self.embedding = embed(rngs=rngs) if implicit else None

    def __call__(
        self,
        observation: tuple[Array, ...],
        noise_key: Array | None = None,
        fractions: Array | None = None,
    ) -> Array:
        """[batch, actions, atoms]. Without a key there is no noise.

        `fractions` are [batch, atoms], and by default evenly spaced.
        """
        features, activation = self.torso(observation), ACTIVATIONS[self.torso.activation]
        batch, noise, streams = len(features), iter(self._noise(noise_key, features.dtype)), []
        if self.embedding:
            evenly = (jnp.arange(self.atoms)[None] + 0.5) / self.atoms
            angles = (evenly if fractions is None else fractions)[..., None] * jnp.pi
            cosines = jnp.cos(angles * jnp.arange(COSINES)).astype(features.dtype)
            features = features[:, None] * jax.nn.relu(self.embedding(cosines))
            features = features.reshape(batch * self.atoms, -1)
        for layer, head in zip(self.hidden, self.heads, strict=True):
            output = head(activation(layer(features, next(noise))), next(noise)).astype(jnp.float32)
            if self.embedding:
                output = output.reshape(batch, self.atoms, -1).swapaxes(1, 2)
            streams.append(output.reshape(batch, -1, self.atoms))
        return streams[0] if len(streams) == 1 else dueling_sum(*streams)

    def _noise(self, key: Array | None, dtype: jnp.dtype) -> list[Array | None]:
        sizes = [x.noise_size for pair in zip(self.hidden, self.heads, strict=True) for x in pair]
        if key is None:
            return [None] * len(sizes)
        normal = jax.random.normal(key, (sum(sizes),))
        # sign(x) sqrt|x|. XLA keeps a quotient, where it would redo a product at every use.
        noise = normal / jnp.maximum(jnp.sqrt(abs(normal)), 1e-9)
        return [*jax.lax.split(noise.astype(dtype), sizes)]
