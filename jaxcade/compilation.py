"""`jax.jit` for functions of a config, and the cache that keeps their code between runs."""

import functools
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import jax
import platformdirs
from jax.extend.core import get_opaque_trace_state

from jaxcade.distributed.machine import tune_host
from jaxcade.distributed.stacked import Stacked, is_tracing, vectorized

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

Options = tuple[tuple[str, Any], ...]
DETERMINISTIC: Options = (("xla_gpu_deterministic_ops", True), ("xla_gpu_autotune_level", 0))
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

_compile_seconds = 0.0
_uncached_lock = threading.Lock()


def compiled(
    *, donate: tuple[str, ...] = (), static: tuple[str, ...] = ()
) -> Callable[[FunctionT], FunctionT]:
    """Compiles `function(config, ...)` once for all the seeds of an experiment.

    Inside it the config is a constant, whose `seed` and operational settings are None. Arguments
    named in `donate` are updated in place, so the caller must not use them again. If the config
    stands for several jobs of a sweep, the function runs for each.
    """

    def decorate(function: FunctionT) -> FunctionT:
        names: Any = {"static_argnames": ("config", *static), "donate_argnames": donate}

        @functools.cache
        def variant(several_jobs: bool, options: Options) -> Callable[..., Any]:
            if several_jobs:
                return vectorized(function, static, donate, compiler_options=dict(options))
            return jax.jit(function, **names, compiler_options=dict(options))

        @functools.wraps(function)
        def call(config: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(config.seed, Stacked):
                return variant(True, _options(config))(config, *args, **kwargs)
            if is_tracing():
                return function(config, *args, **kwargs)
            return variant(False, _options(config))(config.for_compiler, *args, **kwargs)

        return cast(FunctionT, call)

    return decorate


def _options(config: Any) -> Options:
    if get_opaque_trace_state() != UNTRACED:  # Only the outermost function may have any.
        return ()
    if jax.default_backend() != "cpu":
        return DETERMINISTIC if config.deterministic else ()
    widest = max(config.hidden_sizes, default=0)
    return ONE_AT_A_TIME if config.network == "mlp" and widest <= SMALL_LAYER else ()


def prepare_compiler() -> None:
    """Turns on the cache on disk, and empties the one in memory before it can crash the process."""
    if MAPPINGS.exists() and MAPPINGS.read_bytes().count(b"\n") > MOST_MAPPINGS:
        jax.clear_caches()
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
