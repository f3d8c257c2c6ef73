"""Which device a run has, and whether that is the one its user expects."""

import functools
import os
from importlib.metadata import entry_points
from pathlib import Path

import jax

from jaxcade import RunError
from jaxcade.distributed.machine import cores

CARDS = Path("/dev")


def installed_cards() -> int:
    return len(list(CARDS.glob("nvidia[0-9]*")))


@functools.cache
def has_cuda_plugin() -> bool:
    return any("cuda" in each.name for each in entry_points(group="jax_plugins"))


def describe_device() -> str:
    """A line for the user. Left alone, JAX only warns when CUDA fails, and goes on on the CPU."""
    platforms = jax.config.values["jax_platforms"] or ""
    cpu_asked = platforms.startswith("cpu") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    try:
        jax.devices("cuda" if not (cpu_asked or platforms) and has_cuda_plugin() else None)
    except (RuntimeError, AssertionError) as error:
        raise RunError(
            f"JAX cannot use the GPU: "
            f"{str(error).strip() or 'it has no such backend'}\nCheck `nvidia-smi`. The extra "
            "jaxcade[cuda13] needs driver 580 and compute capability 7.5, and jaxcade[cuda12] "
            "serves older ones. To train on the CPU instead, set JAX_PLATFORMS=cpu."
        ) from None
    kind = jax.local_devices()[0].device_kind
    line = f"Device: {kind}, with {cores()} CPU core{'s' * (cores() > 1)}."
    if jax.default_backend() == "cpu" and installed_cards() and not cpu_asked:
        return f"{line} To use this machine's GPU, install the extra jaxcade[cuda13] or [cuda12]."
    return line
