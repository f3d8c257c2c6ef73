"""Names become batched environments behind one small interface, which hides EnvPool's quirks."""

import dataclasses
import importlib
from types import ModuleType
from typing import Any

import numpy as np

from envs.interface import Description, Env, EnvError, Part, Spec, Step
from envs.names import FOOTBALL, GYMNASIUM, JAX, MINATAR, OTHER, find_task
from envs.protocol import RANGES, STICKY, checked_options

__all__ = ["Description", "Env", "EnvError", "Part", "Spec", "Step", "describe", "make", "seeds"]

CHEAP = ("classic", "toy_text", "board")  # Waking a second thread takes longer than stepping these.
ASSEMBLED = ("atari", "football_match")  # Their observations are built here, not by the engine.
SUITES = {"board": "board", "minigrid": "minigrid", OTHER: "pool_others"}
STACK = "stack_num"
PREFIXES = {GYMNASIUM: "gym", FOOTBALL: "football", JAX: "jax_env", MINATAR: "jax_env"}


def implied_options(name: str) -> dict[str, Any]:
    """The options that a spelling brings, as `ALE/Pong-v5` brings sticky actions."""
    return dict(STICKY) if _backend(name) == "pool" and find_task(name).sticky else {}


def describe(name: str, options: dict[str, Any]) -> Description:
    """Checks a name and its options, and says what they mean, without starting a batch of envs."""
    return _open(name, options, evaluation=False)[0]


def user_module(name: str) -> str:
    """The module that an env's name asks to import, if any."""
    return name.partition(":")[2].rpartition(":")[0] if _is_python(name) else ""


def named_modules(name: str, options: dict[str, Any]) -> list[str]:
    """All that an env's name and options ask to import."""
    wrapped = options.get("wrappers")
    wrappers = importlib.import_module("envs.gym_adapter").wrappings(wrapped) if wrapped else []
    return [*filter(None, [user_module(name)]), *(module for module, *_ in wrappers)]


def modules_behind(name: str) -> list[ModuleType]:
    """Like `describe(name, ...).modules`, without making an env."""
    backend = importlib.import_module(f"envs.{_backend(name)}")
    return [backend, *(backend.find(name)[2] if _is_python(name) else ())]


def seeds(seed: int, count: int, *, evaluation: bool = False, step: int = 0) -> list[int]:
    """A seed for each env, apart for every run, for evaluation and for each resume's `step`."""
    sequence = np.random.SeedSequence(seed, spawn_key=(int(evaluation), step))
    return (sequence.generate_state(count) >> 1).tolist()


def make(
    name: str,
    options: dict[str, Any],
    seeds: list[int],
    *,
    cores: int,
    evaluation: bool = False,
    render: bool = False,
) -> Env:
    """One env for each seed."""
    about, env = _open(name, options, evaluation)
    cheap = about.family in CHEAP and _backend(name) != "gym"
    env.start(seeds, 1 if cheap else min(cores, len(seeds)), render)
    return env


def _open(name: str, options: dict[str, Any], evaluation: bool) -> tuple[Description, Any]:
    """Only the backend in use is imported, so the others are no part of a run's identity."""
    backend = importlib.import_module(f"envs.{_backend(name)}")
    own, shared = implied_options(name) | options, dict[str, Any]()
    if _backend(name) != "gym":
        if own.pop("wrappers", None):
            raise EnvError(
                f"Wrappers need an env=gymnasium:ID, and {name} is none. Leave them out."
            )
        shared = {key: own.pop(key) for key in ("action_mask",) if key in own}
    if STACK in own and not (_backend(name) == "pool" and find_task(name).suite == "atari"):
        shared[STACK] = own.pop(STACK)
    shared = checked_options(name, {STACK: 1, "action_mask": False}, RANGES, shared)
    about, env = backend.open_env(name, own, evaluation)
    if shared.get("action_mask") and not about.spec.masked:  # These use any mask that they have.
        raise EnvError(f"{about.name} offers no mask. Leave env_options.action_mask out.")
    if shared.get(STACK, about.spec.stack) != about.spec.stack:  # The collector does the stacking.
        env.spec = dataclasses.replace(about.spec, stack=shared[STACK])
        about = about._replace(spec=env.spec, protocol=about.protocol | {STACK: shared[STACK]})
    return about._replace(modules=(backend, *about.modules)), env


def _is_python(name: str) -> bool:
    return name.lower().startswith((GYMNASIUM, JAX, MINATAR))


def _backend(name: str) -> str:
    if backend := PREFIXES.get(name.partition(":")[0].lower() + ":"):
        return backend
    return SUITES.get(find_task(name).suite, "pool")
