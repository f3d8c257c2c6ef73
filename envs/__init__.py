"""Names become batched environments behind one small interface, which hides EnvPool's quirks."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from envs import board, football
from envs.gym import PREFIX, GymEnv
from envs.interface import Env, EnvError, Part, Spec, Step
from envs.karpathy import KarpathyPong
from envs.names import Task, find_task
from envs.pool import AtariEnv, PoolEnv, ServingAtariEnv, UnlimitedEnv
from envs.protocol import STICKY, evaluation_protocol, full_protocol
from envs.spaces import Spaces
from envs.versus import Games, Versus

__all__ = ["Description", "Env", "EnvError", "Part", "Spec", "Step", "describe", "make", "seeds"]

CHEAP = ("classic", "toy_text", "board")  # Waking a second thread takes longer than stepping these.
ASSEMBLED = ("atari", "football_match")  # Their observations are built here, not by the engine.
NOT_ENVPOOLS = ("karpathy", "unseen_levels", "serve")


class Description(NamedTuple):
    name: str  # The canonical spelling.
    family: str  # The kind of task, which picks an algorithm's defaults.
    protocol: dict[str, Any]
    spec: Spec
    spaces: Spaces
    traceable: bool  # `env.traced()` lets compiled code step it.
    modules: tuple[ModuleType, ...] = ()  # The Python source behind it.
    opponents: tuple[str, ...] = ()  # In a game for two: what `env_options.opponent` may be.


def implied_options(name: str) -> dict[str, Any]:
    """The options that a spelling brings, as `ALE/Pong-v5` brings sticky actions."""
    envpools = not _is_python(name) and not _is_football(name)
    return dict(STICKY) if envpools and find_task(name).sticky else {}


def describe(name: str, options: dict[str, Any]) -> Description:
    """Checks a name and its options, and says what they mean, without starting a batch of envs."""
    if _is_python(name):
        own = GymEnv(name, options)
        family = "pixels" if own.spec.has_image else "toy_text" if own.spaces.tabular else "classic"
        return Description(own.name, family, options, own.spec, own.spaces, False, own.modules)
    if duel := _duel(name, options):
        return duel[0]
    task = find_task(name)
    protocol = full_protocol(task, implied_options(name) | options)
    env = _pool(task, protocol)
    family = "pixels" if task.suite == "box2d" and env.spec.has_image else task.suite
    return Description(task.name, family, protocol, env.spec, env.spaces, env.traceable)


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
    if _is_python(name):
        own = GymEnv(name, options)
        own.start(seeds, render)
        return own
    if duel := _duel(name, options):
        description, versus = duel
        versus.start(seeds, _threads(description.family, cores, seeds), render)
        return versus
    task = find_task(name)
    protocol = full_protocol(task, implied_options(name) | options)
    env = _pool(task, evaluation_protocol(task, protocol) if evaluation else protocol)
    env.start(seeds, _threads(task.suite, cores, seeds), render)
    return env


def _threads(family: str, cores: int, seeds: list[int]) -> int:
    return 1 if family in CHEAP else min(cores, len(seeds))


def _duel(name: str, options: dict[str, Any]) -> tuple[Description, Versus] | None:
    """A game for two, or None for any other."""
    games: Games
    if _is_football(name):
        scenario = football.find_scenario(name)
        protocol = football.full_protocol(scenario, options)
        games, opponents = football.FootballGames(scenario, protocol), football.OPPONENTS
        name, family = football.PREFIX + scenario, "football_match"
        seat = "first" if scenario.startswith("academy") else "both"  # Drills are for the left.
    elif (task := find_task(name)).suite == "board":
        protocol = board.full_protocol(task, options)
        games, opponents = board.BoardGames(task, protocol), board.opponents(task)
        name, family, seat = task.name, task.suite, protocol["seat"]
    else:
        return None
    about = Description(name, family, protocol, games.spec, games.spaces, False, (), opponents)
    return about, Versus(games, seat)


def _is_football(name: str) -> bool:
    return name.lower().startswith(football.PREFIX)


def _is_python(name: str) -> bool:
    return name.lower().startswith(PREFIX)


def _pool(task: Task, protocol: dict[str, Any]) -> PoolEnv:
    options = {key: value for key, value in protocol.items() if key not in NOT_ENVPOOLS}
    if protocol.get("karpathy"):
        return KarpathyPong(task, options)
    if "CliffWalking" in task.id:
        return UnlimitedEnv(task, options)
    if protocol.get("serve"):
        return ServingAtariEnv(task, options)
    return (AtariEnv if task.suite == "atari" else PoolEnv)(task, options)
