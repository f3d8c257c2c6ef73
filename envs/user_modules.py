"""Finds and imports a module that a user names: `my_module`, `my.package` or `envs/toys.py`."""

import hashlib
import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from envs.interface import EnvError

ROOT = Path(__file__).resolve().parents[1]
SHARED_NAMES = ("algos", "envs", "experiments", "networks")  # Ours, and common in users' folders.


def is_path(name: str) -> bool:
    return name.endswith(".py") or "/" in name


def spelled(name: str) -> str:
    """A path becomes a dotted name if that imports the same file."""
    if not is_path(name):
        return name
    search_working_folder()
    path = _file(name)
    if path.is_relative_to(Path.cwd()):
        parts = path.relative_to(Path.cwd()).with_suffix("").parts
        if path in files_behind(".".join(parts)).values() and parts[-1] != "__init__":
            return ".".join(parts)
    return near(path)


def near(path: Path) -> str:
    """Relative to the working folder if it lies there, so that a project can move."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def files_behind(name: str) -> dict[str, Path]:
    """By module name, the files that importing `name` would run. None of them is run."""
    if is_path(name := spelled(name)):
        return {_file(name).stem: _file(name)}
    files, parts, folders = {}, name.split("."), list[str]()
    for depth, part in enumerate(parts):
        if module := sys.modules.get(so_far := ".".join(parts[: depth + 1])):
            file, folders = vars(module).get("__file__"), list(vars(module).get("__path__", []))
        elif part and (spec := PathFinder.find_spec(part, folders) if depth else _top(part)):
            file, folders = (
                spec.has_location and spec.origin,
                list(spec.submodule_search_locations or []),
            )
        else:
            break
        if file:
            files[so_far] = Path(file).resolve()
    return files


def load(name: str, wanted_for: str) -> ModuleType:
    search_working_folder()
    try:
        if is_path(name := spelled(name)):
            return _load_file(_file(name))
        return importlib.import_module(name)
    except Exception as error:
        absent = isinstance(error, ImportError) and f"{name}.".startswith(f"{error.name}.")
        if absent or (is_path(name) and not _file(name).is_file()):
            remedy = "It must be installed, lie in the working folder, or be named by its path."
            raise EnvError(f"Cannot import {name} for {wanted_for}. {remedy}") from None
        raise EnvError(f"Cannot import {name} for {wanted_for}: {error!r}.") from error


def search_working_folder() -> None:
    """After everything else, so it shadows nothing. Its `envs/toys.py` becomes `envs.toys`."""
    importlib.invalidate_caches()
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    for name in SHARED_NAMES:
        if (theirs := Path.cwd() / name).is_dir() and is_ours(name):
            folders = importlib.import_module(name).__path__
            if str(theirs) not in folders:
                folders.append(str(theirs))


def is_ours(package: str) -> bool:
    return files_behind(package).get(package) == ROOT / package / "__init__.py"


def _top(name: str) -> ModuleSpec | None:
    return importlib.util.find_spec(name)


def _file(path: str) -> Path:
    return Path(path.removesuffix(".py") + ".py").expanduser().resolve()


def _load_file(path: Path) -> ModuleType:
    """Its folder becomes a package under a name of its own, so that relative imports work."""
    package = "_folder_" + hashlib.sha256(bytes(path.parent)).hexdigest()[:8]
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(path.parent)]
    if (name := f"{package}.{path.stem.replace('.', '_')}") not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path, submodule_search_locations=None)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
