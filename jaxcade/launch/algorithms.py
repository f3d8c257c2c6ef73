"""Finds an algorithm's module by its name.

The contract of such a module is `Config`, `train(config)`, `make_policy(config, spec, key)` and
`act(config, policy, observation, key, step, greedy)`.
"""

import importlib
import importlib.util
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

import jax

import envs
from jaxcade import RunError
from jaxcade.config import RunConfig
from jaxcade.model import Model

ROOT = Path(__file__).resolve().parents[2]


def name_of(config_type: type) -> str:
    """An algorithm is named after the file that defines its config."""
    if file := getattr(sys.modules[config_type.__module__], "__file__", None):
        return Path(file).stem
    raise RunError(
        f"{config_type.__name__} is defined in no file, so its runs could not be loaded again. "
        "Copy an algorithm's file and add the settings there."
    )


def find_algorithm(name: str) -> ModuleType:
    main = sys.modules["__main__"]
    if hasattr(main, "Config") and Path(getattr(main, "__file__", "")).stem == name:
        return main
    for candidate in (f"algos.{name}", name):
        if name.isidentifier() and importlib.util.find_spec(candidate):
            module = importlib.import_module(candidate)
            if hasattr(module, "Config"):
                return module
    raise RunError(f"There is no algos/{name}.py. The algorithms are: {', '.join(_installed())}.")


def policy_template(config: RunConfig) -> Model:
    """The algorithm's policy with shapes in place of arrays."""
    make = sys.modules[type(config).__module__].make_policy
    spec = envs.describe(config.env, config.env_options).spec
    return jax.eval_shape(lambda: make(config, spec, jax.random.PRNGKey(0)))


def serving(action_space: str) -> list[str]:
    """The algorithms that can serve any env with this `Spec.action_space`."""
    modules = {name: importlib.import_module(f"algos.{name}") for name in _installed()}
    configs = {name: module.Config for name, module in modules.items() if hasattr(module, "Config")}
    return [
        name
        for name, config in configs.items()
        if action_space in config.action_spaces and not config.needs_two_players
    ]


def _installed() -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(ROOT / "algos")])]
