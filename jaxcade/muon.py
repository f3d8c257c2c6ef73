"""Muon (Jordan et al., 2024) orthogonalises the steps of hidden layers. Adam has the rest."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxcade.model import hidden_weights
from networks.fusion import materialized

QUINTIC, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
STEP_RMS = 0.2  # That of Adam's steps, so that the two take similar rates.


def orthogonalized(x: Array) -> Array:
    """Moves the singular values of a matrix, which are at most 1, towards 1.

    Each iteration of Newton and Schulz multiplies x by a polynomial of its Gram matrix. So all of
    them can work on that small matrix, and x is multiplied once.
    """
    if x.shape[0] < x.shape[1]:
        return orthogonalized(x.T).T
    dot, (a, b, c) = functools.partial(jnp.matmul, precision="highest"), QUINTIC
    gram, factors = dot(materialized(x.T), x), []
    for _ in range(ITERATIONS):
        factors.append(a * jnp.eye(len(gram), dtype=x.dtype) + b * gram + c * dot(gram, gram))
        gram = dot(dot(factors[-1], gram), factors[-1])
    return dot(x, functools.reduce(dot, factors))


def scale_by_muon(eps: float) -> optax.GradientTransformation:
    """`optax.contrib.muon` keeps the momenta and normalises them. Its iterations are slower."""

    def rule(params: Any) -> Any:
        def axes(x: Array) -> Any:
            return optax.contrib.MuonDimensionNumbers(tuple(range(x.ndim - 1)), x.ndim - 1)

        matrices = functools.partial(_map_hidden, axes, lambda _: None, hidden_weights(params))
        options: Any = {"muon_weight_dimension_numbers": matrices, "consistent_rms": STEP_RMS}
        return optax.contrib.muon(-1.0, ns_steps=0, beta=0.9, eps=eps, **options)  # -1: no rate.

    def step_of(x: Array) -> Array:
        matrix = x.reshape(-1, x.shape[-1]).astype(jnp.float32)
        scale = STEP_RMS * max(matrix.shape) ** 0.5
        return scale * orthogonalized(matrix / scale).reshape(x.shape).astype(x.dtype)

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        steps, state = rule(grads).update(grads, state, params)
        return _map_hidden(step_of, lambda x: x, hidden_weights(steps), steps), state

    return optax.GradientTransformation(lambda params: rule(params).init(params), update)


def _map_hidden(of_hidden: Any, of_others: Any, hidden: set[str], params: Any) -> Any:
    return jax.tree.map_with_path(
        lambda path, x: (of_hidden if jax.tree_util.keystr(path) in hidden else of_others)(x),
        params,
    )
