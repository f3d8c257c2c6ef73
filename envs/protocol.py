"""The options of EnvPool's tasks: their defaults here, and the checks that EnvPool leaves out."""

import difflib
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from envs.interface import EnvError
from envs.names import Task, system_libraries

ATARI = {
    "repeat_action_probability": 0.0,
    "episodic_life": True,
    "reward_clip": True,
    "noop_max": 30,
    "use_fire_reset": True,
    "fire_after_lost_life": True,  # In evaluation. By default it is on where training has it.
    "frame_skip": 4,
    "stack_num": 4,
    "full_action_space": False,
    "img_height": 84,
    "img_width": 84,
    "gray_scale": True,
}
NO_FIRE = (  # The games whose action 1 is not FIRE, by ALE's minimal action sets.
    *("Asterix", "Backgammon", "CrazyClimber", "Freeway", "Frogger", "JourneyEscape", "Koolaid"),
    *("KungFuMaster", "LostLuggage", "MsPacman", "Pacman", "Skiing", "Surround", "Tutankham"),
    "VideoCheckers",
)
STICKY = {"repeat_action_probability": 0.25}
PROTOCOLS: dict[str, dict[str, Any]] = {  # Of Atari, by the name in `env_options.protocol`.
    "default": {},
    # Castro et al., 2018. EnvPool crashes without no-ops, and its least is one frame of them.
    "dopamine": STICKY
    | {
        "episodic_life": False,
        "noop_max": 1,
        "use_fire_reset": False,
        "fire_after_lost_life": False,
    },
}
# These leave the game and its score alone, and are no part of a protocol's name.
AGENTS_CHOICE = "img_height", "img_width", "gray_scale", "stack_num", "reward_clip"
ATARI_TIME_LIMIT = {"max_episode_steps": 27_000}
RAW_FRAMES = {"img_height": 210, "img_width": 160, "gray_scale": True, "stack_num": 1}
NO_LIMIT = 2**31 - 1
ADDED_TIME_LIMIT = 200  # For tasks without one, where a poor policy would never end a game.

# These choose the task or shape the pool, which is the work of other keys.
RESERVED = {
    *("num_envs", "batch_size", "num_threads", "max_num_players", "thread_affinity_offset"),
    *("base_path", "seed", "env_seed", "gym_reset_return_info", "task", "env_name"),
    *("reward_threshold", "zero_discount_on_life_loss"),
}
COUNTS = (
    *("noop_max", "frame_skip", "stack_num", "frame_stack", "img_height", "img_width"),
    *("max_episode_steps", "physics_steps_per_frame", "height", "width"),
)
RANGES: dict[str, Any] = {
    **dict.fromkeys(COUNTS, Annotated[int, Field(ge=1, le=NO_LIMIT)]),
    **dict.fromkeys(("num_levels", "start_level"), Annotated[int, Field(ge=0, le=2**29)]),
    "repeat_action_probability": Annotated[float, Field(ge=0, le=1)],
    "size": Literal[4, 8],  # FrozenLake's.
}

_specs: dict[str, Any] = {}


def envpool_spec(task: Task, **options: Any) -> Any:
    """Remembered, as EnvPool starts an emulator to make it."""
    if (key := repr((task.id, sorted(options.items())))) not in _specs:
        _specs[key] = _make_spec(task, options)
    return _specs[key]


def _make_spec(task: Task, options: dict[str, Any]) -> Any:
    import envpool

    try:
        with system_libraries():
            return envpool.make_spec(task.id, **options)
    except (RuntimeError, ValueError) as error:
        raise EnvError(f"EnvPool refuses the env_options of {task.name}: {error}") from None


def full_protocol(task: Task, options: dict[str, Any]) -> dict[str, Any]:
    """The task's default protocol with `options` checked and laid over it."""
    native, types = envpool_spec(task).config._asdict(), RANGES
    limit = native["max_episode_steps"]
    protocol = {"max_episode_steps": ADDED_TIME_LIMIT if limit == NO_LIMIT else limit}
    protocol = protocol if limit else {}  # BabyAI's levels set their own.
    if task.suite == "atari":
        name = str(options.get("protocol") or "default").lower()
        if name not in PROTOCOLS:
            raise EnvError(f"env_options.protocol is {' or '.join(PROTOCOLS)}, not {name!r}.")
        options = {key: value for key, value in options.items() if key != "protocol"}
        protocol |= ATARI | PROTOCOLS[name] | (RAW_FRAMES if options.get("karpathy") else {})
        if options.get("karpathy") and task.name != "Pong":
            raise EnvError(f"Karpathy's preprocessing is for Pong, not {task.name}. Use env=Pong.")
    elif task.suite == "procgen":
        # Procgen ends its games by itself and ignores a time limit.
        del native["max_episode_steps"]
        protocol = {"num_levels": 200 if "Easy" in task.id else 500, "start_level": 0}
        if "Exploration" in task.id:  # This mode picks its one level, and aborts if given any.
            protocol["num_levels"] = 0
            types = RANGES | dict.fromkeys(("num_levels", "start_level"), Literal[0])
        protocol["unseen_levels"] = True  # For evaluation.
    known = {key: value for key, value in native.items() if key not in RESERVED} | protocol
    known |= {"karpathy": False} if task.name == "Pong" else {}
    protocol |= checked_options(task.name, known, types, options)
    if task.suite == "atari" and "fire_after_lost_life" not in options:
        protocol["fire_after_lost_life"] = protocol["episodic_life"] and protocol["use_fire_reset"]
    if protocol.get("karpathy") and protocol | RAW_FRAMES != protocol:
        raise EnvError(f"env_options.karpathy needs the options {RAW_FRAMES}. Leave them alone.")
    return protocol


def protocol_name(options: dict[str, Any]) -> str | None:
    """The name of the Atari protocol that these options amount to, if any."""
    for name, own in PROTOCOLS.items():
        rules = ATARI | ATARI_TIME_LIMIT | own
        if all(
            x == rules.get(key, False) for key, x in options.items() if key not in AGENTS_CHOICE
        ):
            return name
    return None


def checked_options(
    name: str, known: dict[str, Any], types: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    """`options`, each converted to its entry in `types`, or else to the type of its default."""
    checked = {}
    for key, value in options.items():
        if key not in known:
            near = difflib.get_close_matches(key, known, n=1)
            hint = f"Did you mean {near[0]}?" if near else f"It has: {', '.join(sorted(known))}."
            raise EnvError(f"{name} has no env_options.{key}. {hint}")
        try:
            checked[key] = TypeAdapter(types.get(key, type(known[key]))).validate_python(value)
        except ValidationError as error:
            raise EnvError(f"env_options.{key}={value}: {error.errors()[0]['msg']}.") from None
    return checked


def evaluation_protocol(task: Task, protocol: dict[str, Any]) -> dict[str, Any]:
    """Whole games and, on Procgen, by default only levels that training never sees."""
    if task.suite == "atari":
        has_fire = protocol["full_action_space"] or task.id.removesuffix("-v5") not in NO_FIRE
        serve = protocol["fire_after_lost_life"] and has_fire
        return protocol | {"episodic_life": False, "serve": serve}
    if task.suite == "procgen" and protocol["num_levels"] and protocol["unseen_levels"]:
        unseen = protocol["start_level"] + protocol["num_levels"]
        return protocol | {"start_level": unseen, "num_levels": 2**30}
    return protocol
