"""Action values from a torso: plain or dueling, plain or noisy, with any number of atoms."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from networks.torsos import ACTIVATIONS, FAN_IN, Torso


@jax.custom_vjp
def noisy_product(x: Array, mean: Array, sigma: Array, into: Array, out_of: Array) -> Array:
    """x @ (mean + sigma * outer(into, out_of)), without the pass over memory that builds it."""
    return x @ mean + ((x * into) @ sigma) * out_of


def _backward(saved: tuple[Array, ...], dy: Array) -> tuple[Array | None, ...]:
    """Sigma's gradient is the mean's times the noise, which saves a matrix product."""
    x, mean, sigma, into, out_of = saved
    dmean = x.T @ dy
    dx = dy @ mean.T + ((dy * out_of) @ sigma.T) * into
    return dx, dmean, dmean * jnp.outer(into, out_of), None, None


noisy_product.defvjp(lambda *inputs: (noisy_product(*inputs), inputs), _backward)


class NoisyLinear(nnx.Module):
    """Factorised noise (Fortunato et al., 2018): W = mu + sigma * outer(e_in, e_out)."""

    def __init__(self, inputs: int, outputs: int, sigma: float | None, rngs: nnx.Rngs) -> None:
        self.mean = nnx.Linear(inputs, outputs, kernel_init=FAN_IN, rngs=rngs)
        start = nnx.initializers.constant((sigma or 0) / inputs**0.5)
        self.sigma = (
            nnx.Linear(inputs, outputs, kernel_init=start, bias_init=start, rngs=rngs)
            if sigma
            else None
        )
        self.noise_size = inputs + outputs

    def __call__(self, x: Array, noise: Array | None) -> Array:
        if self.sigma is None or noise is None:
            return self.mean(x)
        into, out_of = jnp.split(noise, [x.shape[-1]])
        y = noisy_product(x, self.mean.kernel[...], self.sigma.kernel[...], into, out_of)
        return y + self.mean.bias[...] + self.sigma.bias[...] * out_of  # type: ignore[index]


class QNetwork(nnx.Module):
    def __init__(
        self,
        torso: Torso,
        hidden: int,
        actions: int,
        atoms: int,
        dueling: bool,
        sigma: float | None,
        rngs: nnx.Rngs,
    ) -> None:
        self.torso, self.atoms = torso, atoms
        sizes = (actions * atoms, atoms)[: 1 + dueling]  # Advantage, then value.
        self.hidden = nnx.List([NoisyLinear(torso.features, hidden, sigma, rngs) for _ in sizes])
        self.heads = nnx.List([NoisyLinear(hidden, size, sigma, rngs) for size in sizes])

    def __call__(self, observation: tuple[Array, ...], noise_key: Array | None) -> Array:
        """[batch, actions, atoms]. Without a key there is no noise."""
        features, activation = self.torso(observation), ACTIVATIONS[self.torso.activation]
        noise, streams = iter(self._noise(noise_key, features.dtype)), []
        for layer, head in zip(self.hidden, self.heads, strict=True):
            output = head(activation(layer(features, next(noise))), next(noise))
            streams.append(output.astype(jnp.float32).reshape(len(features), -1, self.atoms))
        if len(streams) == 1:
            return streams[0]
        advantage, value = streams
        return value + advantage - advantage.mean(1, keepdims=True)

    def _noise(self, key: Array | None, dtype: jnp.dtype) -> list[Array | None]:
        sizes = [x.noise_size for pair in zip(self.hidden, self.heads, strict=True) for x in pair]
        if key is None:
            return [None] * len(sizes)
        normal = jax.random.normal(key, (sum(sizes),))
        # sign(x) sqrt|x|. XLA keeps a quotient, where it would redo a product at every use.
        noise = normal / jnp.maximum(jnp.sqrt(abs(normal)), 1e-9)
        return [*jax.lax.split(noise.astype(dtype), sizes)]
