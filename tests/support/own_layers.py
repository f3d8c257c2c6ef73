"""Torsos as a researcher would write them."""

import jax.numpy as jnp
from flax import nnx


class Plain(nnx.Module):
    def __init__(self, shapes, rngs):
        self.layer = nnx.Linear(shapes[0][0], 8, rngs=rngs)

    def __call__(self, observation):
        return jnp.tanh(self.layer(observation[0]))


class Stateful(nnx.Module):
    def __init__(self, shapes, rngs, width):
        self.layer = nnx.Linear(shapes[0][0], round(16 * width), rngs=rngs)
        self.norm = nnx.BatchNorm(round(16 * width), momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.25, rngs=rngs)
        self.fixed, self.calls = jnp.full(3, 2.0), nnx.Variable(jnp.int32(0))

    def __call__(self, observation):
        self.calls[...] += 1
        return self.dropout(self.norm(self.layer(observation[0]))) * self.fixed[0] / 2


class Unflattened(Plain):
    def __call__(self, observation):
        return super().__call__(observation)[:, None]
