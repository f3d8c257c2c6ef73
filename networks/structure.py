"""Splits a Flax network into a plain tree of floats and what is needed to put it back together."""

import functools
import math
import pickle
from dataclasses import dataclass, fields
from typing import Any

import cloudpickle
import jax
import jax.numpy as jnp
from flax import nnx
from flax.nnx.traversals import flatten_mapping, unflatten_mapping
from jax import Array

Path = tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Structure:
    """Equal networks share one of these, so a compiled call compares identities and not graphs.

    *Statistics* are the arrays that are no `nnx.Param`, such as BatchNorm's running mean. They lie
    among the params, as floats, so that a target network has its own.
    """

    acting: nnx.GraphDef  # In inference mode.
    learning: nnx.GraphDef  # In training mode.
    statistics: tuple[tuple[Path, str], ...]  # With their own dtypes.
    streams: tuple[tuple[Path, tuple[int, ...]], ...]  # The keys and counts of Dropout's kind.
    piece: int | None = None  # The least `cpu_piece` that any of its modules asks for.

    def merge(self, params: Any, key: Array | None, dtype: str, learning: bool) -> Any:
        arrays, statistics = flatten_mapping(params), dict(self.statistics)
        for path, x in arrays.items():
            if path in statistics:
                x = jax.lax.stop_gradient(x)
                x = x if jnp.issubdtype(statistics[path], jnp.floating) else x.round()
            arrays[path] = x.astype(statistics.get(path, dtype))
        for number, (path, shape) in enumerate(self.streams):
            own = jax.random.fold_in(jax.random.wrap_key_data(key), number)  # type: ignore[arg-type]
            keys = jax.random.split(own, math.prod(shape)).reshape(shape)
            arrays[path] = keys if path[-1] == "key" else jnp.zeros(shape, jnp.uint32)
        return nnx.merge(self.learning if learning else self.acting, unflatten_mapping(arrays))

    def with_statistics_of(self, network: nnx.Module, params: Any) -> Any:
        now = flatten_mapping(nnx.to_pure_dict(nnx.state(network))) if self.statistics else {}
        moved = {path: now[path].astype(jnp.float32) for path, _ in self.statistics}
        return unflatten_mapping(flatten_mapping(params) | moved)

    def choose(self, params: Any, statistics: Any) -> Any:
        """The trained leaves of the first tree, with the statistics of the second."""
        if not self.statistics:
            return params
        others = flatten_mapping(statistics)
        chosen = {path: others[path] for path, _ in self.statistics}
        return unflatten_mapping(flatten_mapping(params) | chosen)

    def __reduce__(self) -> tuple[Any, ...]:
        """Graphs hold initialisers and other closures, which plain pickle refuses."""
        return _unpickle, (cloudpickle.dumps([getattr(self, f.name) for f in fields(self)]),)


_shared = functools.cache(Structure)


def _unpickle(data: bytes) -> Structure:
    return _shared(*pickle.loads(data))


def split(network: nnx.Module) -> tuple[Structure, Any, Array | None]:
    """The structure, the params, and a key if the network draws random numbers."""
    modules: list[Any] = [module for _, module in nnx.iter_modules(network)]
    for module in modules:
        for name, value in list(vars(module).items()):
            # Flax takes an array that is made under `jit` for a constant.
            if isinstance(value, jax.Array):
                setattr(module, name, nnx.data(value))
    network.train()
    learning, *states = nnx.split(network, nnx.Param, nnx.RngState, ...)
    network.eval()
    trained, streams, statistics = (flatten_mapping(nnx.to_pure_dict(state)) for state in states)
    structure = _shared(
        nnx.graphdef(network),
        learning,
        tuple((path, jnp.result_type(x).name) for path, x in statistics.items()),
        tuple((path, x.shape) for path, x in streams.items()),
        min((m.cpu_piece for m in modules if hasattr(m, "cpu_piece")), default=None),
    )
    params = trained | {path: jnp.asarray(x, jnp.float32) for path, x in statistics.items()}
    keys = [x.ravel()[0] for path, x in streams.items() if path[-1] == "key"]
    return structure, unflatten_mapping(params), jax.random.key_data(keys[0]) if keys else None
