"""The toolbox that an algorithm imports. Its machinery lies in the packages below."""

import gc
import importlib.util
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envs import EnvError
    from jaxcade.launch.compose import load_config
    from jaxcade.launch.together import train_sweep
    from jaxcade.runs.run import Run, load_run

__all__ = ["EnvError", "Run", "RunError", "load_config", "load_run", "train_sweep"]

_HOMES = {
    "EnvError": "envs",
    "load_config": "jaxcade.launch.compose",
    "train_sweep": "jaxcade.launch.together",
}


class RunError(Exception):
    """A run cannot start or go on. The message names the cause and the remedy."""


def __getattr__(name: str) -> Any:
    """Imports on first use, so that commands which only read files need not load JAX."""
    if name not in __all__:
        raise AttributeError(f"module 'jaxcade' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES.get(name, "jaxcade.runs.run")), name)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Pairs of a dotted key and its value."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def shadowing(package: str) -> str | None:
    """Says so, if a package of the user's hides the one of that name that comes with jaxcade."""
    spec = importlib.util.find_spec(package)
    found = spec and Path(spec.origin or f"{package}/").resolve()
    if not found or found == Path(__file__).resolve().parents[1] / package / "__init__.py":
        return None
    return (
        f"Your `{package}` ({found}) hides jaxcade's package of that name, so rename it, start "
        "Python in another folder, or use the `jaxcade` command, which takes your files by path."
    )


if _clash := shadowing("envs") or shadowing("networks"):
    raise ImportError(_clash)
if _clash := shadowing("algos"):  # One's own algorithms work all the same.
    warnings.warn(_clash, stacklevel=2)

# Importing and tracing make millions of objects that live on. At Python's own threshold of 700,
# searching them for garbage takes most of a second of every start.
gc.set_threshold(max(50_000, gc.get_threshold()[0]) if gc.get_threshold()[0] else 0)
