"""Finds an algorithm's module, and fingerprints the source that it runs.

The contract of such a module is `Config`, `train(config)`, `make_policy(config, spec, key)` and
`act(config, policy, observation, key, step, greedy)`.
"""

import hashlib
import importlib
import importlib.util
import pkgutil
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from jaxcade.errors import RunError

ROOT = Path(__file__).resolve().parent.parent
SHARED_PACKAGES = ("jaxcade", "networks", "envs")
LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


def name_of(config_type: type) -> str:
    """An algorithm is named after the file that defines its config, or in a notebook its class."""
    file = getattr(sys.modules[config_type.__module__], "__file__", None)
    return Path(file).stem if file else config_type.__name__


def find_algorithm(name: str) -> ModuleType:
    main = sys.modules["__main__"]
    if hasattr(main, "Config") and name_of(main.Config) == name:
        return main
    for candidate in (f"algos.{name}", name):
        if name.isidentifier() and importlib.util.find_spec(candidate):
            module = importlib.import_module(candidate)
            if hasattr(module, "Config"):
                return module
    raise RunError(f"There is no algos/{name}.py. The algorithms are: {', '.join(_installed())}.")


def serving(action_space: str) -> list[str]:
    configs = {name: getattr(find_module(name), "Config", None) for name in _installed()}
    return [name for name, config in configs.items() if config and action_space in config.action_spaces]


def find_module(name: str) -> ModuleType:
    return importlib.import_module(f"algos.{name}")


def fingerprint(modules: Iterable[ModuleType]) -> str:
    """A hash of the shared packages, these modules, and the modules of the user's that they use."""
    files = {file for package in SHARED_PACKAGES for file in (ROOT / package).glob("*.py")}
    pending = list(modules)
    while pending:
        module = pending.pop()
        file = _source(module)
        if file and file not in files:
            files.add(file)
            pending += [used for used in _uses(module) if _is_own(used)]
    digests = sorted(hashlib.sha256(file.read_bytes()).digest() for file in files)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _installed() -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(ROOT / "algos")])]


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
