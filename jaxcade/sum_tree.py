"""Draws indices in proportion to their weights, in logarithmic time and in place.

A tree is a tuple of `[nodes, FAN_OUT]` arrays, leaves first. Each entry above the leaves is the
sum of one row of the level below. Sums are recomputed, never adjusted, so rounding cannot build up.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

FAN_OUT = 32
EARLIER = np.triu(np.ones((FAN_OUT, FAN_OUT), np.float32), 1)
Tree = tuple[Array, ...]


def make(size: int) -> Tree:
    nodes = -(-size // FAN_OUT)
    return (jnp.zeros((nodes, FAN_OUT)), *(make(nodes) if nodes > 1 else ()))


def assign(tree: Tree, index: Array, weight: Array) -> Tree:
    levels = []
    for level in tree:
        index, child = divmod(index, FAN_OUT)
        levels.append(level.at[index, child].set(weight))
        weight = levels[-1][index].sum(-1)
    return tuple(levels)


def sample(tree: Tree, key: Array, count: int) -> tuple[Array, Array]:
    """An index from each of `count` equal slices of the total weight, and its weight."""
    draws = jnp.arange(count)
    position = (draws + jax.random.uniform(key, (count,))) * (tree[-1].sum() / count)
    index = jnp.zeros(count, jnp.int32)
    for level in reversed(tree):
        weights = level[index]
        starts = jnp.dot(weights, EARLIER, precision="highest")  # A CPU's cumsum is far slower.
        # The last child with any weight that starts at or before the position. Rounding may push a
        # position past either end, but can never select an empty child.
        reached = (weights > 0) & (starts <= position[:, None])
        first = (weights > 0).argmax(-1, keepdims=True)
        child = jnp.where(reached, jnp.arange(FAN_OUT), first).max(-1)
        index, position = index * FAN_OUT + child, position - starts[draws, child]
    return index, weights[draws, child]
