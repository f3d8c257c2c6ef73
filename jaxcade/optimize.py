"""Gradients, optimiser steps and shuffled minibatches."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcade import RunError
from envs.spaces import SMALLEST_IMAGE
from jaxcade.distributed import parts
from jaxcade.distributed.devices import AXIS
from jaxcade.model import Model
from jaxcade.muon import scale_by_muon
from jaxcade.normalize import masked_mean
from networks import dataflow

Metrics = dict[str, Array]
Loss = Callable[..., tuple[Array, Metrics]]  # One value for each sample, and any metrics.
OptimizerName = Literal["adam", "radam", "rmsprop", "muon"]

CPU_PIECE = 32  # Images a CPU differentiates at once, so that their patches stay in its cache.
CPU_PIECE_OF_GRIDS = 256
MOST_PACKED = 1024


def gradient(loss: Loss, model: Model, batch: Any, weight: Array) -> tuple[Any, Metrics]:
    """The gradient of sum(weight * loss(model, batch)), and the loss's metrics with its "loss".

    The loss sees the model in training mode, and the whole batch. Devices share a batch, and a CPU
    takes images in pieces, only where `is_divisible` shows that this changes nothing. The entry of
    a statistic, such as BatchNorm's running mean, is by how much `apply_gradient` lowers it.
    """
    mesh = jax.typeof(jax.tree.leaves(model.params)[0]).sharding.mesh
    if mesh.size > 1 and (size := _sequences(batch)) % mesh.size:
        raise RunError(f"{mesh.size} devices cannot share a batch of {size}. Change either number.")
    if mesh.size <= 1 or not is_divisible(loss, model, batch, mesh.size):
        return _gradient(loss, model, batch, weight)

    def share(model: Model, batch: Any, weight: Array) -> tuple[Any, Metrics]:
        mine = jax.lax.axis_index(AXIS)
        part = jax.tree.map(lambda x: x[mine], _split((batch, weight), mesh.size))
        grads, metrics = _gradient(loss, model, *part)
        placed = jax.tree.map(lambda x: jnp.zeros((mesh.size, *x.shape)).at[mine].set(x), metrics)
        vector, unravel = ravel_pytree((grads, _joined(placed)))  # So that one exchange serves all.
        return unravel(jax.lax.psum(vector, AXIS))

    everywhere = {"mesh": mesh, "in_specs": jax.P(), "out_specs": jax.P(), "check_vma": False}
    return jax.shard_map(share, **everywhere)(model, batch, weight)


def is_divisible(loss: Loss, model: Model, batch: Any, pieces: int) -> bool:
    """Whether the loss and its metrics, sample by sample, are the same on pieces of the batch."""
    return not model.structure.statistics and dataflow.keeps_samples_apart(
        lambda batch: loss(model.in_training(model.params), batch), batch, pieces
    )


def _gradient(loss: Loss, model: Model, batch: Any, weight: Array) -> tuple[Any, Metrics]:
    def weighted(params: Any, batch: Any, weight: Array) -> tuple[Array, tuple[Metrics, Any]]:
        learner = model.in_training(params)
        losses, metrics = _checked(loss(learner, batch), weight.shape)
        return (weight * losses).sum(), (metrics, learner.training and learner.training.params)

    def of_piece(piece: tuple[Any, Array]) -> tuple[Any, Metrics]:
        grads, (metrics, moved) = jax.grad(weighted, has_aux=True)(model.params, *piece)
        changes = optax.tree.sub(model.params, moved) if moved else grads
        return model.structure.choose(grads, statistics=changes), metrics

    def add_piece(total: Any, piece: tuple[Any, Array]) -> tuple[Any, Metrics]:
        grads, metrics = of_piece(piece)
        return optax.tree.add(total, grads), metrics

    pieces = _pieces(batch, len(weight), model.structure.piece)
    if pieces == 1 or not is_divisible(loss, model, batch, pieces):
        return of_piece((batch, weight))
    # With two pieces at a time, one keeps the cores busy through the serial parts of the other.
    nothing = optax.tree.zeros_like(model.params)
    grads, metrics = jax.lax.scan(add_piece, nothing, _split((batch, weight), pieces), unroll=2)
    return grads, _joined(metrics)


def _checked(result: Any, shape: tuple[int, ...]) -> tuple[Array, Metrics]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise RunError("A loss must return its values and a dict of metrics: `return losses, {}`.")
    losses, metrics = result
    if jnp.shape(losses) != shape:
        raise RunError(
            f"The loss has the shape {jnp.shape(losses)}, but it must give one value for each "
            f"sample: {shape}. Look for a mean that it should leave to its caller, or a spare axis."
        )
    return losses, jax.tree.map(jnp.float32, {"loss": losses, **metrics})


def _pieces(batch: Any, size: int, piece: int | None) -> int:
    images = [x for x in jax.tree.leaves(batch) if jnp.ndim(x) == 4 and len(x) == size]
    if jax.default_backend() != "cpu" or not images:
        return 1
    whole = _sequences(batch)
    large = max(x.shape[-1] for x in images) >= SMALLEST_IMAGE
    piece = (piece or CPU_PIECE) if large else CPU_PIECE_OF_GRIDS
    return next((n for n in range(-(-size // piece), whole) if whole % n == 0), whole)


def _sequences(batch: Any) -> int:
    """How many units a batch divides into: its samples or, with memory, its sequences."""
    return min(len(x) for x in jax.tree.leaves(batch) if jnp.ndim(x))


def _split(tree: Any, pieces: int) -> Any:
    return jax.tree.map(lambda x: x.reshape(pieces, -1, *x.shape[1:]), tree)


def _joined(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)


def average(metrics: Metrics, valid: Array) -> Metrics:
    """Means over the valid samples. A metric without a value for each sample stays as it is."""
    mean = jax.vmap(masked_mean, (1, None))
    return jax.tree.map(
        lambda x: (
            mean(x.reshape(len(x), -1), valid).reshape(x.shape[1:])
            if x.shape[:1] == valid.shape
            else x
        ),
        metrics,
    )


def gradient_norm(model: Model, grads: Any) -> Array:
    return optax.tree.norm(_of_weights(model, grads))


def _of_weights(model: Model, grads: Any) -> Any:
    return model.structure.choose(grads, statistics=optax.tree.zeros_like(grads))


def make_optimizer(name: OptimizerName, eps: float, max_grad_norm: float | None) -> Any:
    """The direction of a step. `apply_gradient` scales it, so that schedules follow agent steps."""
    rules = {
        "adam": optax.scale_by_adam(eps=eps),
        "radam": optax.scale_by_radam(eps=eps),
        "rmsprop": optax.scale_by_rms(decay=0.99, eps=eps, eps_in_sqrt=False),
        "muon": scale_by_muon(eps),
    }
    clip = optax.clip_by_global_norm(max_grad_norm) if max_grad_norm else optax.identity()
    return optax.chain(clip, rules[name])


def apply_gradient(
    optimizer: Any, model: Model, opt_state: Any, grads: Any, rate: Array | float
) -> tuple[Model, Any]:
    # This waits for all gradients. XLA would otherwise copy the weights that some still read.
    rate = jnp.where(jnp.isnan(sum(x.ravel()[0] for x in jax.tree.leaves(grads))), jnp.nan, rate)
    direction, opt_state = optimizer.update(_of_weights(model, grads), opt_state, model.params)
    params = optax.tree.add_scale(model.params, -rate, direction)
    if model.structure.statistics:
        params = model.structure.choose(params, statistics=optax.tree.sub(model.params, grads))
    key = None if model.key is None else jax.random.fold_in(model.key, 0)
    return dataclasses.replace(model, params=params, key=key), opt_state


def descend(
    loss: Loss, optimizer: Any, learner: tuple[Model, Any], batch: Any, rate: Array | float
) -> tuple[tuple[Model, Any], Metrics]:
    """Steps a model and its optimiser's state on the mean loss over `batch.valid`."""
    model, opt_state = learner
    grads, metrics = gradient(loss, model, batch, batch.valid / jnp.maximum(batch.valid.sum(), 1))
    learner = apply_gradient(optimizer, model, opt_state, grads, rate)
    return learner, average(metrics, batch.valid) | {"grad_norm": gradient_norm(model, grads)}


def run_epochs[CarryT](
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
    shuffle = jax.vmap(lambda key: permutation(key, samples))
    order = shuffle(jax.random.split(key, epochs)).reshape(-1, minibatch_size)
    if stop is None:
        carry, metrics = parts.scan(step, carry, order)
        return carry, jax.tree.map(lambda x: x.mean(0), metrics)

    def one_more(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        done, _, carry, total = loop
        carry, metrics = step(carry, order[done])
        return done + 1, stop(metrics), carry, optax.tree.add(total, metrics)

    nothing = optax.tree.zeros_like(jax.eval_shape(step, carry, order[0])[1])
    done, _, carry, total = jax.lax.while_loop(
        lambda loop: (loop[0] < len(order)) & ~loop[1], one_more, (0, False, carry, nothing)
    )
    return carry, optax.tree.scale(1 / done, total) | {"minibatches": done}


def permutation(key: Array, size: int) -> Array:
    """`jax.random.permutation`, which sorts pairs of a random number and an index.

    A CPU is five times as fast at sorting one number that has the index in its low bits. That
    only orders the rare pairs differently whose high bits are equal.
    """
    if size > MOST_PACKED:
        return jax.random.permutation(key, size)
    low, index = jnp.uint32(MOST_PACKED - 1), jnp.arange(size, dtype=jnp.uint32)
    packed = jax.random.bits(jax.random.split(key)[1], (size,), jnp.uint32) & ~low | index
    return (jax.lax.sort(packed, is_stable=False) & low).astype(jnp.int32)


def linear(start: float, end: float, step: Array, steps: int) -> Array:
    """From `start` at step 0 to `end` at `steps`, where it stays."""
    return end + (start - end) * jnp.maximum(steps - step, 0) / steps
