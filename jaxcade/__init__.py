"""The toolbox that an algorithm imports. Its machinery lies in the packages below."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envs import EnvError
    from jaxcade.launch.compose import load_config
    from jaxcade.runs.run import Run, load_run

__all__ = ["EnvError", "Run", "RunError", "load_config", "load_run"]

_HOMES = {"EnvError": "envs", "load_config": "jaxcade.launch.compose"}


class RunError(Exception):
    """A run cannot start or go on. The message names the cause and the remedy."""


def __getattr__(name: str) -> Any:
    """Imports on first use, so that commands which only read files need not load JAX."""
    if name not in __all__:
        raise AttributeError(f"module 'jaxcade' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES.get(name, "jaxcade.runs.run")), name)
