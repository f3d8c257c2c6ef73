"""An LSTM (Hochreiter and Schmidhuber, 1997) that forgets everything when a game begins."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array


class Past(NamedTuple):
    """Makes a batch a number of sequences of equal length, laid end to end."""

    memory: Any  # [sequences, ...]: the state before each one's first step.
    first: Any  # [batch]: the step opens a game.


class LSTM(nnx.Module):
    def __init__(self, inputs: int, units: int, rngs: nnx.Rngs) -> None:
        self.from_input = nnx.Linear(inputs, 4 * units, rngs=rngs)
        self.from_output = nnx.Linear(units, 4 * units, use_bias=False, rngs=rngs)

    def __call__(self, x: Array, past: Past) -> tuple[Array, Array]:
        """Each step's output, and the memory [sequences, 2, units] after the last."""

        def step(memory: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            gates, first = now
            cell, output = jnp.where(first[:, None, None], 0, memory).swapaxes(0, 1)
            enter, keep, news, show = jnp.split(gates + self.from_output(output), 4, axis=1)
            # The 1 makes it start out remembering (Jozefowicz et al., 2015).
            cell = jax.nn.sigmoid(keep + 1) * cell + jax.nn.sigmoid(enter) * jnp.tanh(news)
            output = jax.nn.sigmoid(show) * jnp.tanh(cell)
            return jnp.stack([cell, output], axis=1), output

        def by_time(x: Array) -> Array:
            return x.reshape(len(past.memory), -1, *x.shape[1:]).swapaxes(0, 1)

        steps = by_time(self.from_input(x)), by_time(past.first)  # One product for all steps.
        memory, outputs = jax.lax.scan(step, past.memory.astype(x.dtype), steps)
        return outputs.swapaxes(0, 1).reshape(len(x), -1), memory.astype(jnp.float32)
