"""Several jobs in one compiled call. Each array of theirs is one `Stacked`, with a row for each."""

import dataclasses
import functools
import inspect
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import jax
import numpy as np

from jaxcade.distributed.machine import cores

JOBS_IN_A_CACHE, SMALL_LAYER = 4, 2**14  # Agents, and the weights in the largest layer of each.
LARGEST_COPIED = 2**18  # Taking jobs in turn copies their arrays, which a replay is too large for.

_tracing = threading.local()


class NotVectorizable(Exception):
    """Code outside `compiled` has used a value that differs between the jobs."""

    def __init__(self, setting: str | None) -> None:
        what = setting or "an array"
        super().__init__(f"it uses {what} outside a `@compiled` function")
        self.setting = setting


class Stacked:
    """It is no array, so uncompiled code cannot mix the jobs by mistake: any use of it raises.

    `parts` are equal shares of the jobs, each for a core of its own. Repeats of the last job fill
    them up.
    """

    __slots__ = ("parts", "setting")

    def __init__(self, parts: Sequence[Any], setting: str | None = None) -> None:
        self.parts, self.setting = parts, setting

    @classmethod
    def of(cls, values: Sequence[Any], setting: str | None = None) -> "Stacked":
        shares = min(len(values), cores()) if jax.default_backend() == "cpu" else 1
        filled = [*values, *[values[-1]] * (-len(values) % shares)]
        stack: Any = jax.numpy.stack if is_key(values[0]) else np.stack
        size = len(filled) // shares
        return cls([stack(filled[i * size :][:size]) for i in range(shares)], setting)

    def on_host(self) -> np.ndarray:
        return np.concatenate([np.asarray(part) for part in self.parts])

    def of_job(self, job: int) -> Any:
        share, row = divmod(job, len(self.parts[0]))
        part = self.parts[share]
        return part[row] if is_key(part) else np.array(np.asarray(part)[row])

    def block_until_ready(self) -> "Stacked":
        jax.block_until_ready(self.parts)
        return self

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NotVectorizable(self.setting)

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(np.ndarray, name) and not name.startswith("__"):
            self._refuse()
        raise AttributeError(name)


_OPERATORS = "add sub mul truediv floordiv mod pow and or matmul"
_OTHERS = (
    "bool int float index array eq ne lt le gt ge neg abs invert getitem iter len format round"
)
for _name in (
    *_OTHERS.split(),
    *(side + name for name in _OPERATORS.split() for side in ("", "r")),
):
    setattr(Stacked, f"__{_name}__", Stacked._refuse)


def is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def stack(trees: Sequence[Any]) -> Any:
    """Python's values must be the same in all jobs, and stay what they are."""

    def leaf(*values: Any) -> Any:
        shared = not hasattr(values[0], "shape") and len(set(values)) == 1
        return values[0] if shared else Stacked.of(values)

    return jax.tree.map(leaf, *trees)


def of_job(tree: Any, job: int) -> Any:
    return jax.tree.map(lambda x: x.of_job(job) if isinstance(x, Stacked) else x, tree)


def side_by_side(x: Any) -> np.ndarray:
    """On the host, with the last axes of all jobs joined."""
    return np.concatenate(x.on_host(), axis=-1) if isinstance(x, Stacked) else np.asarray(x)


def per_job(seed: Any, function: Callable[[int], Any]) -> Any:
    """`function` of a config's seed or, if it stands for several jobs, of each one's."""
    if not isinstance(seed, Stacked):
        return function(seed)
    return Stacked([np.stack([function(int(x)) for x in part]) for part in seed.parts])


def is_tracing() -> bool:
    """Inside a vectorised call, other compiled functions are part of it."""
    return getattr(_tracing, "on", False)


def vectorized(
    function: Callable[..., Any],
    static: tuple[str, ...],
    donate: tuple[str, ...] = (),
    in_turn: bool = False,
    **options: Any,
) -> Callable[..., Any]:
    """`function(config, ...)` for each job. The config's `Stacked` settings are traced.

    With `in_turn` it loops over the jobs, and every argument that is not static must be `Stacked`.
    """
    names, traced = list(inspect.signature(function).parameters)[1:], set[Any]()

    @functools.partial(jax.jit, static_argnums=0, donate_argnums=1, **options)
    def for_jobs(constants: Any, donated: list[Any], others: list[Any], settings: Any) -> Any:
        config, fixed, structure, axes = constants

        def one(leaves: list[Any], settings: dict[str, Any]) -> Any:
            arguments = {
                key: x for each in jax.tree.unflatten(structure, leaves) for key, x in each.items()
            }
            return function(dataclasses.replace(config, **settings), **arguments, **dict(fixed))

        _tracing.on = True
        try:
            leaves = [*donated, *others]
            is_update = "state" in donate and None not in axes
            at_once = _jobs_at_a_time(donated) if is_update else None
            if in_turn:
                at_once = 1
            if at_once:
                size = at_once if at_once > 1 else None  # A batch of one misses XLA's fast paths.
                return jax.lax.map(lambda row: one(*row), (leaves, settings), batch_size=size)
            return jax.vmap(one, (list(axes), 0))(leaves, settings)
        finally:
            _tracing.on = False

    def call(config: Any, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(names, args, strict=False)) | kwargs
        fixed = tuple((name, named.pop(name)) for name in static if name in named)
        donated = {name: named.pop(name) for name in donate if name in named}
        leaves, structure = jax.tree.flatten((donated, named))
        axes = tuple(0 if isinstance(x, Stacked) else None for x in leaves)
        constants, count = (
            (config.for_compiler, fixed, structure, axes),
            structure.children()[0].num_leaves,  # type: ignore[attr-defined]
        )

        def of_share(share: int) -> Any:
            own = [x.parts[share] if isinstance(x, Stacked) else x for x in leaves]
            settings = {name: value.parts[share] for name, value in config.swept.items()}
            return for_jobs(constants, own[:count], own[count:], settings)

        shares = range(1, len(config.seed.parts))
        if constants in traced:
            others = _threads().map(of_share, shares)
            results = [of_share(0), *others]
        else:  # One share compiles for all.
            results = [of_share(0), *_threads().map(of_share, shares)]
            traced.add(constants)
        return jax.tree.map(lambda *parts: Stacked(parts), *results)

    return call


def _jobs_at_a_time(state: list[Any]) -> int | None:
    """How many agents' updates stay in a CPU's cache. None means all."""
    sizes = [x.size // len(x) for x in state]
    if jax.default_backend() != "cpu" or not sizes or max(sizes) > LARGEST_COPIED:
        return None
    small = min(sizes) > 0 and max(sizes) <= SMALL_LAYER  # `lax.map` cannot batch an empty array.
    return math.gcd(len(state[0]), JOBS_IN_A_CACHE) if small else 1


@functools.cache
def _threads() -> ThreadPoolExecutor:
    """XLA runs a small network on one core, and releases the interpreter's lock meanwhile."""
    return ThreadPoolExecutor(max(1, cores() - 1), "jobs")
