"""From the name that a user types to an EnvPool task."""

import difflib
import functools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from envs.interface import EnvError

# How the names of envs outside EnvPool begin.
GYMNASIUM, FOOTBALL, JAX, MINATAR = "gymnasium:", "football:", "jax:", "minatar:"
GRIDS = "grids_as_images"  # An option of Gymnasium envs, which runs from before it lack.
SUITES = {
    "envpool.atari": "atari",
    "envpool.procgen": "procgen",
    "envpool.gfootball": "football",
    "envpool.mujoco.gym": "mujoco",
    "envpool.box2d": "box2d",
    "envpool.classic_control": "classic",
    "envpool.toy_text": "toy_text",
    "envpool.pgx": "board",
}
OTHER = "other"  # The suite of all other tasks, which are known by their spaces alone.
NO_BOARD_FOR_TWO = ("KuhnPoker-v1", "LeducHoldem-v1", "Play2048-v1", "SparrowMahjong-v1")


class Task(NamedTuple):
    name: str  # The one spelling that configs and folders use.
    id: str  # EnvPool's.
    suite: str
    sticky: bool = False  # The spelling asks for sticky actions.


@contextmanager
def system_libraries() -> Iterator[None]:
    """Turns EnvPool's failure to load a system library into the line that installs it."""
    try:
        yield
    except (ImportError, OSError) as error:
        if re.search("libEGL|libOpenGL|libGL", str(error)):
            raise EnvError(
                f"EnvPool lacks a system library ({error}). On Debian or Ubuntu:\n"
                "  sudo apt-get install libegl1 libopengl0"
            ) from None
        raise


def find_task(name: str, suggest: bool = True) -> Task:
    tasks = _tasks()
    if task := tasks.get(plain(name)):
        return task
    near = difflib.get_close_matches(plain(name), tasks if suggest else [], n=8, cutoff=0.6)
    near = near or sorted((each for each in tasks if each.startswith(plain(name))), key=len)
    names = list(dict.fromkeys(tasks[spelling].name for spelling in near))[:3]
    hint = f"Did you mean {' or '.join(names)}?" if names else "Try Pong or CartPole."
    raise EnvError(f"Unknown env {name!r}. {hint} For a Python env, use env=gymnasium:ID.")


def task_names(suite: str) -> list[str]:
    return sorted({task.name for task in _tasks().values() if task.suite == suite})


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@functools.cache
def _tasks() -> dict[str, Task]:
    os.environ.setdefault("MPLBACKEND", "")  # Or EnvPool picks Agg, and no plot opens a window.
    with system_libraries():
        from envpool.registration import registry

    ids = {
        task_id: suite
        for module, suite in SUITES.items()
        for task_id, entry in sorted(registry.specs.items())
        if entry[0] == module and task_id not in NO_BOARD_FOR_TWO
    }
    # A bare name means the newest version, and Blackjack or Othello are not Atari's.
    newest = {task_id.rpartition("-v")[0]: task_id for task_id in ids}
    spellings: dict[str, Task] = {}
    for task_id, suite in ids.items():
        bare = task_id.rpartition("-v")[0]
        task = Task(bare if newest[bare] == task_id else task_id, task_id, suite)
        spellings |= {task.name: task, task_id: task}
        if suite == "atari":
            sticky = task._replace(sticky=True)
            spellings |= {f"ALE/{task_id}": sticky, f"{bare}NoFrameskip-v0": sticky}
            spellings |= {f"{bare}NoFrameskip-v4": task, f"{bare}Deterministic-v4": task}
        elif suite == "procgen" and bare.endswith("Easy"):
            spellings[bare.removesuffix("Easy")] = task
        elif suite == "football":
            spellings[bare.removeprefix("gfootball/")] = task
    tasks = {plain(spelling): task for spelling, task in spellings.items()}
    # The shortest ids come first, as many also exist under a prefix. They take no name away.
    others = sorted(registry.specs.keys() - ids.keys(), key=lambda each: (len(each), each))
    newest = {task_id.rpartition("-v")[0]: task_id for task_id in others}
    for task_id in others:
        bare = task_id.rpartition("-v")[0]
        name = bare if newest[bare] == task_id and plain(bare) not in tasks else task_id
        suite = "minigrid" if registry.specs[task_id][0] == "envpool.minigrid" else OTHER
        for spelling in (name, task_id):
            tasks.setdefault(plain(spelling), Task(name, task_id, suite))
    return tasks
