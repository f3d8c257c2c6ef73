"""Data parallelism over devices and processes.

Every device holds the whole state and each whole rollout. What they divide is the work that
matters, the gradient of each minibatch, so an update equals that of one device.
"""

import functools
import json
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcade import RunError
from jaxcade.config import RunConfig
from jaxcade.distributed.stacked import is_key
from jaxcade.rollout import Rollout

AXIS = "data"
PIECE_BYTES = 2**26
FAREWELL_SECONDS = 30  # How long a process that has failed waits for the others.


def connect(config: RunConfig) -> None:
    """Joins the run's other processes. This must come before JAX first computes."""
    cluster = config.distributed
    if cluster.processes == 1 or jax.distributed.is_initialized():
        return
    # On a CPU, JAX 0.12 hangs in an exchange whose code names other call stacks in each process.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        # Left to itself, JAX would listen on every interface and ask cloud services who we are.
        jax.distributed.initialize(
            cluster.coordinator,
            cluster.processes,
            cluster.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=cluster.coordinator,
            shutdown_timeout_seconds=FAREWELL_SECONDS,
        )
    except RuntimeError as error:
        raise RunError(f"Cannot join the processes at {cluster.coordinator}: {error}") from None


def mesh(config: RunConfig) -> Mesh | None:
    """The first `devices` of each process, or None if that is one device in all."""
    if config.devices > (found := jax.local_device_count()):
        raise RunError(f"devices={config.devices}, but JAX finds {found} here. Lower it.")
    processes = range(jax.process_count())
    devices = [each for p in processes for each in jax.local_devices(p)[: config.devices]]
    return Mesh(devices, AXIS) if len(devices) > 1 else None


def replicate[TreeT](tree: TreeT, mesh: Mesh | None) -> TreeT:
    """The first process's `tree`, on every device. Its own large arrays are freed first."""
    if mesh is None:
        return tree
    everywhere = NamedSharding(mesh, PartitionSpec())
    spread = functools.partial(jax.make_array_from_process_local_data, everywhere)
    leaves, structure = jax.tree.flatten(tree)
    arrays = [jax.random.key_data(x) if is_key(x) else x for x in leaves if not isinstance(x, str)]
    copies = [np.array(x) for x in arrays]
    for x in leaves:
        if isinstance(x, jax.Array) and x.nbytes > PIECE_BYTES and not x.is_deleted():
            x.delete()
    shared = iter(_broadcast(copies) if jax.process_count() > 1 else copies)

    def like(x: Any) -> Any:
        if is_key(x):
            return jax.random.wrap_key_data(spread(next(shared)), impl=jax.random.key_impl(x))
        if isinstance(x, jax.Array | np.ndarray):
            return spread(next(shared))
        return x if isinstance(x, str) else next(shared).item()

    return jax.tree.unflatten(structure, map(like, leaves))


def _broadcast(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """They pass through a device, so large ones go in pieces, and in place."""
    small = iter(
        multihost_utils.broadcast_one_to_all([x for x in arrays if x.nbytes <= PIECE_BYTES])
    )
    for flat in (x.reshape(-1) for x in arrays if x.nbytes > PIECE_BYTES):
        for piece in np.array_split(flat, -(-flat.nbytes // PIECE_BYTES)):
            piece[:] = multihost_utils.broadcast_one_to_all(piece)
    return [next(small) if x.nbytes <= PIECE_BYTES else x for x in arrays]


def local[TreeT](tree: TreeT) -> TreeT:
    """This process's first copy of a replicated tree. Nothing is moved."""
    return jax.tree.map(lambda x: x.addressable_data(0) if isinstance(x, jax.Array) else x, tree)


def gather_rollout(rollout: Rollout, mesh: Mesh) -> Rollout:
    """The rollouts of all processes side by side, on every device."""
    if jax.process_count() == 1:
        return jax.device_put(rollout, NamedSharding(mesh, PartitionSpec()))
    # Each process offers its part from each of its devices, and the first offer is taken.
    offers = NamedSharding(mesh, PartitionSpec(AXIS))

    def offer(x: jax.Array) -> jax.Array:
        copies = [jax.device_put(x[None], device) for device in mesh.local_devices]
        return jax.make_array_from_single_device_arrays((mesh.size, *x.shape), offers, copies)

    return _side_by_side(mesh)(jax.tree.map(offer, rollout))


def gather(value: Any) -> list[Any]:
    """Each process's `value`, which JSON must be able to hold. All wait here for each other."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    padded = text.ljust(1 << longest.bit_length())  # Few lengths make few compilations.
    rows = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [json.loads(row.tobytes()) for row in rows]


@functools.cache
def _side_by_side(mesh: Mesh) -> Any:
    everywhere = NamedSharding(mesh, PartitionSpec())

    def join(offers: jax.Array) -> jax.Array:
        parts = jax.lax.with_sharding_constraint(offers, everywhere)[:: len(mesh.local_devices)]
        return jax.numpy.concatenate(list(parts), axis=1) if offers.ndim > 1 else parts[0]

    return jax.jit(functools.partial(jax.tree.map, join), out_shardings=everywhere)
