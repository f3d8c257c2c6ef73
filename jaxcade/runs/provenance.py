"""What a run was made with, for its summary."""

import platform
import shutil
import subprocess
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from envs.user_modules import ROOT
from jaxcade.distributed.machine import cores
from jaxcade.runs.source import is_own

PACKAGES = ("jax", "flax", "optax", "envpool", "gymnasium", "numpy")


def provenance(files: Iterable[Path | None] = ()) -> dict[str, Any]:
    """The commit is marked dirty unless it holds all of `files`, those of libraries apart."""
    versions = {"python": platform.python_version(), **{name: version(name) for name in PACKAGES}}
    commit = _git("describe", "--always", "--dirty", "--abbrev=40", "--exclude=*").strip()
    tracked = {ROOT / name for name in _git("ls-files", "-z", "*.py").split("\0")}
    if commit and any(file is None or (is_own(file) and file not in tracked) for file in files):
        commit = commit.removesuffix("-dirty") + "-dirty"
    device = jax.devices()[0].device_kind
    return {"versions": versions, "device": device, "cores": cores(), "commit": commit or None}


def _git(*arguments: str) -> str:
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        return ""
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout
