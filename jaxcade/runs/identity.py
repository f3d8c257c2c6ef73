"""Which code a run is a run of, so that an old result is never handed out for new code."""

import functools
import hashlib
import inspect
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcade import RunError
from jaxcade.launch.algorithms import ROOT, name_of

SHARED_PACKAGES = ("jaxcade", "networks", "envs")
LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


class Identity(NamedTuple):
    algorithm: str
    variant: str | None  # Names the loss, if that is not the algorithm's own.
    source: str  # A hash of the files that the run uses.


def label(algorithm: str, variant: str | None) -> str:
    return f"{algorithm}+{variant}" if variant else algorithm


def identify(
    config_type: type, loss: Callable[..., Any] | None, modules: Iterable[ModuleType]
) -> Identity:
    own, variant = sys.modules[config_type.__module__], None
    if loss and getattr(loss, "__globals__", None) is not vars(own):
        name = getattr(getattr(loss, "func", loss), "__name__", "loss")
        digest = hashlib.sha256(_describe(loss, set()).encode()).hexdigest()
        variant = re.sub(r"\W", "", name) + f"-{digest[:6]}"
    return Identity(name_of(config_type), variant, fingerprint([own, *modules]))


def fingerprint(modules: Iterable[ModuleType]) -> str:
    """A hash of the shared packages, these modules, and the modules of the user's that they use."""
    files = dict(_SHARED)
    pending = list(modules)
    while pending:
        module = pending.pop()
        file = _source(module)
        if file and file not in files:
            _require_unpatched(module)
            files[file] = _digest_as_imported(module, file)
            pending += [used for used in _uses(module) if _is_own(used)]
    digests = sorted(files.values())
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _digest_as_imported(module: ModuleType, file: Path) -> bytes:
    """A file that is edited during a sweep or in a kernel runs as it was, until it is reloaded."""
    spec, digest = _imported.get(file, (False, b""))
    if spec is not module.__spec__:  # Each import and reload makes a new one.
        _, digest = _imported[file] = module.__spec__, _digest(file)
    return digest


def _digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


_imported: dict[Path, tuple[Any, bytes]] = {}
_SHARED = {file: _digest(file) for name in SHARED_PACKAGES for file in (ROOT / name).rglob("*.py")}


def _describe(value: Any, seen: set[FunctionType]) -> str:
    """A function's code with the values and the user's functions that it refers to."""
    if isinstance(value, functools.partial):
        value = value.func, value.args, value.keywords
    if isinstance(value, ModuleType):
        own = _is_own(value) and not value.__name__.startswith("algos.")
        return fingerprint([value]) if own else value.__name__
    if callable(value) and not isinstance(value, FunctionType):
        value = getattr(value, "__wrapped__", value)  # As `jax.jit` leaves it.
    if isinstance(value, FunctionType):
        module = sys.modules[value.__globals__["__name__"]]
        stock = module.__name__.partition(".")[0] in ("algos", *SHARED_PACKAGES)
        if value in seen or stock or (_source(module) and not _is_own(module)):
            return value.__qualname__
        seen.add(value)
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        value = (
            _code(value.__code__, value.__globals__),
            cells,
            value.__defaults__,
            value.__kwdefaults__,
        )
    if isinstance(value, tuple | list | dict):
        return repr(
            [
                _describe(item, seen)
                for item in (value.items() if isinstance(value, dict) else value)
            ]
        )
    return repr(value.tolist() if isinstance(value, np.ndarray | jax.Array) else value)


def _code(code: Any, known: dict[str, Any]) -> list[Any]:
    """Without file names and line numbers, which change each time that a cell is run."""
    constants = [_code(item, known) if inspect.iscode(item) else item for item in code.co_consts]
    return [code.co_code, constants, [(name, known.get(name)) for name in code.co_names]]


def _require_unpatched(module: ModuleType) -> None:
    for name, value in vars(module).items():
        patched = isinstance(value, FunctionType) and value.__module__ == "__main__"
        if patched and module.__name__.startswith("algos."):
            raise RunError(
                f"{module.__name__}.{name} has been replaced, which compiled code would not "
                "notice. Restore it and use train(config, loss=...), or edit a copy of the file."
            )


def _source(module: ModuleType) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file and file.endswith(".py") else None


def _uses(module: ModuleType) -> set[ModuleType]:
    names = {
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        for value in vars(module).values()
    }
    return {sys.modules[name] for name in names if name in sys.modules}


def _is_own(module: ModuleType) -> bool:
    file = _source(module)
    if file is None or module.__name__.startswith("algos."):
        return file is not None
    return not any(file.is_relative_to(library) for library in LIBRARIES)
