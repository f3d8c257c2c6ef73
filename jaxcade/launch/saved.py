"""The saved run that a command starts from, to repeat it or to go on with it."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import envs
from jaxcade import RunError, flatten
from envs.protocol import PROTOCOLS
from jaxcade.config import RunConfig, to_dict
from jaxcade.runs.folder import learning_part, read_settings, read_summary
from jaxcade.runs.trust import require_own_settings

# These say where and how far one command went. They are no part of what is repeated.
OF_ONE_COMMAND = "run_dir", "resume", "stop_step", "stop_return", "distributed", "ray_address"


class Saved(NamedTuple):
    settings: dict[str, Any]
    command: dict[str, Any]  # What its user had typed, by dotted key.
    is_preset: bool


def saved_run(
    config_type: type[RunConfig], config: RunConfig, typed: dict[str, Any]
) -> Saved | None:
    """A run's folder may be a `preset`. With `resume=continue`, a `run_dir` gives all that a
    command leaves out, if that names no env or asks for more steps."""
    if folder := _run_at(config.preset):
        return _read(config_type, folder, typed, is_preset=True)
    if config.resume == "continue" and (folder := _run_at(config.run_dir)):
        longer = (
            "total_steps" in typed and config.total_steps > read_settings(folder)["total_steps"]
        )
        if "env" not in typed or longer or read_summary(folder)["extensions"]:
            return _read(config_type, folder, typed, is_preset=False)
    elif config.resume == "continue" and config.run_dir and _only_adds_steps(typed):
        raise RunError(f"There is no run in {config.run_dir} to extend. To start one, add env=.")
    return None


def _only_adds_steps(typed: dict[str, Any]) -> bool:
    return "total_steps" in typed and not typed.keys() & {"env", "preset"}


def _run_at(name: str | None) -> Path | None:
    path = Path(name or "").expanduser().resolve()
    folder = path.parent if path.name == "config.yaml" else path
    whole = name and all((folder / each).is_file() for each in ("summary.json", "config.yaml"))
    return folder if whole else None


def _read(
    config_type: type[RunConfig], folder: Path, typed: dict[str, Any], is_preset: bool
) -> Saved:
    summary, known = read_summary(folder), to_dict(config_type())
    settings = summary["predated"] | read_settings(folder)
    if is_preset and (gone := settings.keys() - known.keys()):
        raise RunError(
            f"{folder} is a run of {summary['algorithm']}, with the setting {min(gone)} that this "
            f"algorithm lacks. `jaxcade repeat` finds a run's own algorithm."
        )
    settings = {key: x for key, x in settings.items() if key in known and key not in OF_ONE_COMMAND}
    settings["wandb"] = {
        key: x for key, x in settings["wandb"].items() if key != "mode" or x == "disabled"
    }
    # Format 1 did not record what was typed, so there all of it counts as chosen.
    command = (summary["commands"] or [dict(flatten(learning_part(settings, summary)))])[-1]
    require_own_settings(settings | {key: "" for key in ("env", "network") if key in typed}, folder)
    options, env = settings["env_options"], settings["env"]
    if is_preset and typed.get("env", env) != env and not envs.user_module(env):
        usual = envs.describe(env, {}).protocol  # Another env has its own, such as its time limit.
        options = {key: x for key, x in options.items() if usual.get(key) != x}
    if "env_options.protocol" in typed:
        options = {key: x for key, x in options.items() if key not in PROTOCOLS["dopamine"]}
    return Saved(_literal(settings | {"env_options": options}), command, is_preset)


def _literal(value: Any) -> Any:
    """OmegaConf would take `${...}` for a reference, which could name a module after its check."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
