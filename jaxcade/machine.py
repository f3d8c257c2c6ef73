"""What this process may use of the machine."""

from pathlib import Path

import jax
import psutil

CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def cores() -> int:
    """EnvPool would start a thread for every core of the host, whatever this job's share."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if psutil.LINUX else psutil.cpu_count() or 1


def free_memory() -> int:
    """The bytes that can still be allocated on the device."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats["bytes_limit"] - stats["bytes_in_use"]
    free = psutil.virtual_memory().available
    if CGROUP_LIMIT.exists() and (limit := CGROUP_LIMIT.read_text().strip()).isdigit():
        free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return free


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"
