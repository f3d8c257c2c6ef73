"""Gradients, optimiser steps and shuffled minibatches."""

import re
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcade import RunError
from jaxcade.distributed.devices import AXIS
from jaxcade.model import Model
from jaxcade.normalize import masked_mean

Metrics = dict[str, Array]
Loss = Callable[..., tuple[Array, Metrics]]  # Both with one value for each sample.
OptimizerName = Literal["adam", "rmsprop", "muon"]
CarryT = TypeVar("CarryT")

CPU_PIECE = 32  # Images a CPU differentiates at once, so that their patches stay in its cache.


def gradient(loss: Loss, model: Model, batch: Any, weight: Array) -> tuple[Any, Metrics]:
    """The gradient of sum(weight * loss(model, batch)), and each sample's metrics with its "loss".

    If the model is replicated over several devices, each takes a share of the batch.
    """
    mesh = jax.typeof(jax.tree.leaves(model.params)[0]).sharding.mesh
    if mesh.size <= 1:
        return _gradient(loss, model, batch, weight)
    if (size := _sequences(batch)) % mesh.size:
        raise RunError(f"{mesh.size} devices cannot share a batch of {size}. Change either number.")

    def share(model: Model, batch: Any, weight: Array) -> tuple[Any, Metrics]:
        mine = jax.lax.axis_index(AXIS)
        part = jax.tree.map(lambda x: x.reshape(mesh.size, -1, *x.shape[1:])[mine], (batch, weight))
        grads, metrics = _gradient(loss, model, *part)
        place = jnp.arange(mesh.size)[:, None] == mine
        metrics = jax.tree.map(lambda x: jnp.where(place, x, 0).ravel(), metrics)
        vector, unravel = ravel_pytree((grads, metrics))  # So that one exchange serves all.
        return unravel(jax.lax.psum(vector, AXIS))

    everywhere = {"mesh": mesh, "in_specs": jax.P(), "out_specs": jax.P(), "check_vma": False}
    return jax.shard_map(share, **everywhere)(model, batch, weight)


def _gradient(loss: Loss, model: Model, batch: Any, weight: Array) -> tuple[Any, Metrics]:
    def weighted(params: Any, batch: Any, weight: Array) -> tuple[Array, Metrics]:
        losses, metrics = loss(model.with_params(params), batch)
        return (weight * losses).sum(), {"loss": losses, **metrics}

    def add_piece(total: Any, piece: tuple[Any, Array]) -> tuple[Any, Metrics]:
        grads, metrics = jax.grad(weighted, has_aux=True)(model.params, *piece)
        return optax.tree.add(total, grads), metrics

    pieces = _pieces(batch, len(weight))
    if pieces == 1:
        return jax.grad(weighted, has_aux=True)(model.params, batch, weight)
    split = jax.tree.map(lambda x: x.reshape(pieces, -1, *x.shape[1:]), (batch, weight))
    # With two pieces at a time, one keeps the cores busy through the serial parts of the other.
    grads, metrics = jax.lax.scan(add_piece, optax.tree.zeros_like(model.params), split, unroll=2)
    return grads, jax.tree.map(jnp.ravel, metrics)


def _pieces(batch: Any, size: int) -> int:
    images = any(x.ndim == 4 and len(x) == size for x in jax.tree.leaves(batch))
    if jax.default_backend() != "cpu" or not images:
        return 1
    whole = _sequences(batch)
    return next((n for n in range(-(-size // CPU_PIECE), whole) if whole % n == 0), whole)


def _sequences(batch: Any) -> int:
    """How many units a batch divides into: its samples or, with memory, its sequences."""
    return min(map(len, jax.tree.leaves(batch)))


def make_optimizer(name: OptimizerName, eps: float, max_grad_norm: float | None) -> Any:
    """The direction of a step. `apply_gradient` scales it, so that schedules follow agent steps."""
    rules = {
        "adam": optax.scale_by_adam(eps=eps),
        "rmsprop": optax.scale_by_rms(decay=0.99, eps=eps, eps_in_sqrt=False),
        # Sized like Adam's steps, so that the two take similar rates. A rate of -1 cancels optax's.
        "muon": optax.contrib.muon(
            -1.0, beta=0.9, eps=eps, muon_weight_dimension_numbers=_matrices, consistent_rms=0.2
        ),
    }
    clip = optax.clip_by_global_norm(max_grad_norm) if max_grad_norm else optax.identity()
    return optax.chain(clip, rules[name])


def _matrices(params: Any) -> Any:
    """Muon (Jordan et al., 2024) orthogonalises the steps of hidden layers. Adam has the rest."""

    def axes(path: Any, x: Array) -> Any:
        if x.ndim < 2 or re.search("head|sigma", jax.tree_util.keystr(path)):
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(x.ndim - 1)), x.ndim - 1)

    return jax.tree.map_with_path(axes, params)


def apply_gradient(
    optimizer: Any, model: Model, opt_state: Any, grads: Any, rate: Array | float
) -> tuple[Model, Any]:
    # This waits for all gradients. XLA would otherwise copy the weights that some still read.
    rate = jnp.where(jnp.isnan(sum(x.ravel()[0] for x in jax.tree.leaves(grads))), jnp.nan, rate)
    direction, opt_state = optimizer.update(grads, opt_state, model.params)
    return model.with_params(optax.tree.add_scale(model.params, -rate, direction)), opt_state


def descend(
    loss: Loss, optimizer: Any, learner: tuple[Model, Any], batch: Any, rate: Array | float
) -> tuple[tuple[Model, Any], Metrics]:
    """Steps a model and its optimiser's state on the mean loss over `batch.valid`."""
    model, opt_state = learner
    grads, metrics = gradient(loss, model, batch, batch.valid / jnp.maximum(batch.valid.sum(), 1))
    means = {name: masked_mean(values, batch.valid) for name, values in metrics.items()}
    learner = apply_gradient(optimizer, model, opt_state, grads, rate)
    return learner, means | {"grad_norm": optax.tree.norm(grads)}


def run_epochs(
    step: Callable[[CarryT, Array], tuple[CarryT, Metrics]],
    carry: CarryT,
    key: Array,
    *,
    samples: int,
    epochs: int,
    minibatch_size: int,
    stop: Callable[[Metrics], Array] | None = None,
) -> tuple[CarryT, Metrics]:
    """Calls `step(carry, indices)` on shuffled minibatches, and averages its metrics.

    The first minibatch whose metrics make `stop` true is the last.
    """
    if (epochs, minibatch_size) == (1, samples) and stop is None:
        return step(carry, jnp.arange(samples))
    shuffle = jax.vmap(lambda key: jax.random.permutation(key, samples))
    order = shuffle(jax.random.split(key, epochs)).reshape(-1, minibatch_size)
    if stop is None:
        carry, metrics = jax.lax.scan(step, carry, order)
        return carry, jax.tree.map(jnp.mean, metrics)

    def one_more(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        done, _, carry, total = loop
        carry, metrics = step(carry, order[done])
        return done + 1, stop(metrics), carry, optax.tree.add(total, metrics)

    nothing = optax.tree.zeros_like(jax.eval_shape(step, carry, order[0])[1])
    done, _, carry, total = jax.lax.while_loop(
        lambda loop: (loop[0] < len(order)) & ~loop[1], one_more, (0, False, carry, nothing)
    )
    return carry, optax.tree.scale(1 / done, total) | {"minibatches": done}


def linear(start: float, end: float, step: Array, steps: int) -> Array:
    """From `start` at step 0 to `end` at `steps`, where it stays."""
    return end + (start - end) * jnp.maximum(steps - step, 0) / steps
