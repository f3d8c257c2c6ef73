"""`jax.jit` for functions of a config, and the cache that keeps their code between runs."""

import functools
import inspect
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import jax
import platformdirs
from jax.extend.core import get_opaque_trace_state

from jaxcade.distributed.machine import tune_host
from jaxcade.distributed.parts import in_parts
from jaxcade.distributed.stacked import Stacked, is_tracing, vectorized

Options = tuple[tuple[str, Any], ...]
DETERMINISTIC: Options = (("xla_gpu_deterministic_ops", True), ("xla_gpu_autotune_level", 0))
# Only the first process writes the cache. At a second start the others would tune their share of
# the kernels, and wait for ever for its share.
TUNED_BY_EACH: Options = (("xla_gpu_shard_autotuning", False),)
# Waking another core takes longer than an operation of a small network does.
ONE_AT_A_TIME: Options = (
    ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"),
    ("xla_cpu_multi_thread_eigen", False),
    ("xla_disable_hlo_passes", "cpu-parallel-task-assigner"),
)
SMALL_LAYER = 128
UNTRACED = get_opaque_trace_state()
COMPILE_EVENTS = ("/jaxpr_to_mlir_module_duration", "/backend_compile_duration")
LEAST_CACHED = "jax_persistent_cache_min_compile_time_secs"
# Linux allows a process 65,530 memory mappings. On a CPU the code of one experiment takes about a
# thousand, and XLA crashes when they run out.
MAPPINGS, MOST_MAPPINGS = Path("/proc/self/maps"), 40_000

_variants = weakref.WeakSet[Any]()  # Weakly, as some functions hold a pool of envs.
_compile_seconds = 0.0
_uncached_lock = threading.Lock()


def compiled[FunctionT: Callable[..., Any]](
    *, donate: tuple[str, ...] = (), static: tuple[str, ...] = ()
) -> Callable[[FunctionT], FunctionT]:
    """Compiles `function(config, ...)` once for all the seeds of an experiment.

    Inside it the config is a constant, whose `seed` and operational settings are None. Arguments
    named in `donate` are updated in place, so the caller must not use them again. If the config
    stands for several jobs of a sweep, the function runs for each.
    """

    def decorate(function: FunctionT) -> FunctionT:
        keys = list(inspect.signature(function).parameters)[1:]

        variant = functools.cache(functools.partial(_variant, function, static, donate))
        _variants.add(variant)

        @functools.wraps(function)
        def call(config: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(config.seed, Stacked):
                return variant(True, _options(config))(config, *args, **kwargs)
            if is_tracing():
                return function(config, *args, **kwargs)
            if "state" in donate and _shares_its_device(config):
                named = dict(zip(keys, args, strict=False)) | kwargs
                fixed = tuple((name, named.pop(name)) for name in static if name in named)
                return _divided(function, config.for_compiler, fixed, donate, _options(config))(
                    **named
                )
            jitted = variant(False, _options(config))
            return jitted(config.for_compiler, *args, **kwargs)

        return cast(FunctionT, call)

    return decorate


def _variant(function: Any, static: Any, donate: Any, several_jobs: bool, options: Options) -> Any:
    if several_jobs:
        return vectorized(function, static, donate, compiler_options=dict(options))
    names: Any = {"static_argnames": ("config", *static), "donate_argnames": donate}
    return jax.jit(function, **names, compiler_options=dict(options))


@functools.cache
def _divided(function: Any, config: Any, fixed: Any, donate: Any, options: Options) -> Any:
    whole = functools.partial(function, config, **dict(fixed))
    return in_parts(whole, donate, compiler_options=dict(options))


def _shares_its_device(config: Any) -> bool:
    """Whether its updates run beside the acting for the next rollout."""
    if not config.lag or config.collectors or get_opaque_trace_state() != UNTRACED:
        return False
    return config.devices == jax.process_count() == 1


def _options(config: Any) -> Options:
    if get_opaque_trace_state() != UNTRACED:  # Only the outermost function may have any.
        return ()
    if jax.default_backend() != "cpu":
        several = jax.process_count() > 1
        return DETERMINISTIC * bool(config.deterministic) + TUNED_BY_EACH * several
    widest = max(config.hidden_sizes, default=0)
    return ONE_AT_A_TIME if config.network == "mlp" and widest <= SMALL_LAYER else ()


def forget_compiled() -> None:
    jax.clear_caches()
    for cached in (_divided, *_variants):
        cached.cache_clear()


def prepare_compiler() -> None:
    """Turns on the cache on disk, and empties the one in memory before it can crash the process."""
    if MAPPINGS.exists() and MAPPINGS.read_bytes().count(b"\n") > MOST_MAPPINGS:
        forget_compiled()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = Path(platformdirs.user_cache_dir("jaxcade"))
        jax.config.update("jax_compilation_cache_dir", str(folder))
    if LEAST_CACHED.upper() not in os.environ:
        jax.config.update(LEAST_CACHED, 0.0)


@contextmanager
def uncached() -> Iterator[None]:
    """Keeps what is compiled inside out of the persistent cache."""
    with _uncached_lock:
        before = jax.config.values[LEAST_CACHED]
        jax.config.update(LEAST_CACHED, math.inf)
        try:
            yield
        finally:
            jax.config.update(LEAST_CACHED, before)


def working_clock() -> float:
    """Seconds on a clock that stands still while XLA compiles."""
    return time.perf_counter() - _compile_seconds


def _count(event: str, duration_secs: float, **_: Any) -> None:
    global _compile_seconds
    if event.endswith(COMPILE_EVENTS):
        _compile_seconds += duration_secs


tune_host()
jax.monitoring.register_event_duration_secs_listener(_count)
