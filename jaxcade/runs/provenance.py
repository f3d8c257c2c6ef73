"""What a run was made with, for its summary."""

import platform
import shutil
import subprocess
from importlib.metadata import version
from typing import Any

import jax

from jaxcade.distributed.machine import cores
from jaxcade.launch.algorithms import ROOT

PACKAGES = ("jax", "flax", "optax", "envpool", "gymnasium", "numpy")


def provenance() -> dict[str, Any]:
    versions = {"python": platform.python_version(), **{name: version(name) for name in PACKAGES}}
    device = jax.devices()[0].device_kind
    return {"versions": versions, "device": device, "cores": cores(), "commit": _commit()}


def _commit() -> str | None:
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None
