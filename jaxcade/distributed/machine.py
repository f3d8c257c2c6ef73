"""What this process may use of the machine."""

import ctypes
import os
import platform
from pathlib import Path

import jax
import psutil

CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
WIDTH_FLAG = "--xla_cpu_prefer_vector_width"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, KEPT_BYTES = -1, -3, 2**29

sharers = 1  # The workers of a sweep that divide the host's memory, this one included.


def cores() -> int:
    """EnvPool would start a thread for every core of the host, whatever this job's share."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if psutil.LINUX else psutil.cpu_count() or 1


def free_memory() -> int:
    """The bytes that can still be allocated on the device."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats["bytes_limit"] - stats["bytes_in_use"]
    whole = (memory := psutil.virtual_memory()).total
    if CGROUP_LIMIT.exists() and (limit := CGROUP_LIMIT.read_text().strip()).isdigit():
        whole = min(whole, int(limit))
    return min(memory.available, whole // sharers - psutil.Process().memory_info().rss)


def in_bytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e8 else f"{size / 1e6:,.1f} MB"


def tune_host() -> None:
    """Settings of the whole process, which only work before JAX first computes."""
    if WIDTH_FLAG not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{WIDTH_FLAG}=512 {flags}"  # Where the CPU has such vectors.
    # On a CPU nothing can overlap a compiled call, so handing it to another thread only costs time.
    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    # XLA allocates its scratch space anew in each call. By default glibc returns large blocks to
    # the kernel, and faulting them in again takes a third of a Rainbow update.
    if platform.libc_ver()[0] == "glibc":
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, KEPT_BYTES)
