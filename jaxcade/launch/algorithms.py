"""Finds an algorithm's module by its name or its path.

The contract of such a module is `Config`, `train(config)`, `make_policy(config, spec, key)` and
`act(config, policy, observation, key, step, greedy)`. One whose `Config` extends another
algorithm's has that one's functions, where it defines none.
"""

import dataclasses
import functools
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax

import envs
from jaxcade import RunError, shadowing
from envs import user_modules
from envs.user_modules import ROOT
from jaxcade.config import RunConfig
from jaxcade.launch.command import stock_algorithms
from jaxcade.model import Model
from jaxcade.runs.source import file_of


class algorithm_of:
    """The functions of a config's algorithm."""

    train: Callable[..., Any]
    act: Callable[..., Any]
    make_policy: Callable[..., Model]
    predict: Callable[..., Any]  # Only for `Run.predict`.

    def __init__(self, config_type: type) -> None:
        self._type = config_type

    def __getattr__(self, name: str) -> Any:
        for module in modules_of(self._type):
            if callable(function := vars(module).get(name)):
                return function
        raise RunError(f"The algorithm {name_of(self._type)} needs a function named {name}.")


def modules_of(config_type: type) -> list[ModuleType]:
    """The config's own module, then those of the algorithms that it extends."""
    names = dict.fromkeys(base.__module__ for base in config_type.__mro__[:-1])
    return [sys.modules[name] for name in names if not name.startswith("jaxcade.")]


def name_of(config_type: type) -> str:
    """An algorithm is named after its file or, in a notebook, after its config's class."""
    if file := file_of(sys.modules[config_type.__module__]):
        return file.stem
    return re.sub(r"_?config$", "", config_type.__name__.lower()) or "notebook"


def reference_to(config_type: type) -> str:
    """What `find_algorithm` finds it by in another process."""
    if not (file := file_of(sys.modules[config_type.__module__])):
        return f"__main__:{config_type.__name__}"
    return file.stem if file.parent == ROOT / "algos" else user_modules.near(file)


def locate(name: str) -> str:
    """The module that an algorithm's name or path stands for. Nothing of the user's is run."""
    if name.lower() in stock_algorithms() and (clash := shadowing("algos")):
        raise RunError(clash)
    user_modules.search_working_folder()
    main = sys.modules["__main__"]
    if user_modules.is_path(name):
        candidates = [name]
    elif hasattr(main, "Config") and file_of(main) and name_of(main.Config) == name:
        return "__main__"
    else:
        candidates = [f"algos.{name}", f"algos.{name.lower()}", name]
    for candidate in candidates:
        files = user_modules.files_behind(candidate)
        file = [*files.values()][-1] if user_modules.is_path(candidate) else files.get(candidate)
        if file and file.is_file() and b"Config" in file.read_bytes():
            return "__main__" if file == file_of(main) else candidate
    raise RunError(
        f"There is no algorithm {name} here. The algorithms are: {', '.join(stock_algorithms())}, "
        "or the path of a file of yours that has a Config."
    )


def find_algorithm(name: str) -> ModuleType:
    where = locate(name)
    for file in list(user_modules.files_behind(where).values())[-1:]:
        if str(file.parent) not in sys.path:  # As for a script, which may import its neighbours.
            sys.path.append(str(file.parent))
    return as_algorithm(user_modules.load(where, "the algorithm"))


def as_algorithm(module: Any, config_type: type | None = None) -> ModuleType:
    """Sees that the module's `Config` is its own, so that its runs are named after it."""
    config_type = config_type or getattr(module, "Config", None)
    if not (isinstance(config_type, type) and issubclass(config_type, RunConfig)):
        raise RunError(f"{module.__file__} needs a Config: a dataclass that extends RunConfig.")
    module.Config = config_of(module, config_type)
    return module


def config_of(module: ModuleType, config_type: type) -> type[RunConfig]:
    """`config_type`, or a subclass that belongs to a module which only borrows it."""
    own = config_type.__module__ == module.__name__
    return config_type if own else _subclass(module.__name__, config_type)


@functools.cache
def _subclass(module: str, base: type) -> Any:
    subclass = dataclasses.make_dataclass("Config", [], bases=(base,), frozen=True)
    subclass.__module__ = module
    return subclass


def policy_template(config: RunConfig) -> Model:
    """The algorithm's policy with shapes in place of arrays."""
    make = algorithm_of(type(config)).make_policy
    spec = envs.describe(config.env, config.env_options).spec
    return jax.eval_shape(lambda: make(config, spec, jax.random.PRNGKey(0)))


def serving(action_space: str) -> list[str]:
    """The algorithms that can serve any env with this `Spec.action_kind`."""
    configs = {name: find_algorithm(name).Config for name in stock_algorithms()}
    return [
        name
        for name, config in configs.items()
        if action_space in config.action_spaces and not config.needs_two_players
    ]
