"""Action values from a torso: plain or dueling, plain or noisy, with any number of atoms."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from networks.torsos import ACTIVATIONS, FAN_IN, Torso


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
        # Scaling inputs and outputs is the same as building W, without its pass over memory.
        return self.mean(x) + self.sigma(x * noise[: x.shape[-1]]) * noise[x.shape[-1] :]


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
        self.layers = nnx.List[
            NoisyLinear
        ]()  # The advantage stream's two, then the value stream's.
        for outputs in (actions * atoms, atoms) if dueling else (actions * atoms,):
            self.layers.append(NoisyLinear(torso.features, hidden, sigma, rngs))
            self.layers.append(NoisyLinear(hidden, outputs, sigma, rngs))

    def __call__(self, observation: tuple[Array, ...], noise_key: Array | None) -> Array:
        """[batch, actions, atoms]. Without a key there is no noise."""
        features, activation = self.torso(observation), ACTIVATIONS[self.torso.activation]
        noise, streams = self._noise(noise_key, features.dtype), []
        for i in range(0, len(self.layers), 2):
            hidden = activation(self.layers[i](features, noise[i]))
            output = self.layers[i + 1](hidden, noise[i + 1]).astype(jnp.float32)
            streams.append(output.reshape(len(features), -1, self.atoms))
        if len(streams) == 1:
            return streams[0]
        advantage, value = streams
        return value + advantage - advantage.mean(1, keepdims=True)

    def _noise(self, key: Array | None, dtype: jnp.dtype) -> list[Array | None]:
        sizes = [layer.noise_size for layer in self.layers]
        if key is None:
            return [None] * len(sizes)
        normal = jax.random.normal(key, (sum(sizes),))
        return [*jax.lax.split((jnp.sign(normal) * jnp.sqrt(abs(normal))).astype(dtype), sizes)]
