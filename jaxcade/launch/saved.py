"""The saved run that a command starts from, to repeat it or to go on with it."""

from pathlib import Path
from typing import Any, NamedTuple

from jaxcade import RunError
from jaxcade.config import RunConfig, to_dict
from jaxcade.runs.folder import read_settings, read_summary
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
    return None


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
    command = (summary["commands"] or [{}])[-1]
    if is_preset and typed.get("env", settings["env"]) != settings["env"]:
        chosen = {key.split(".")[1] for key in command if key.startswith("env_options.")}
        settings["env_options"] = {k: x for k, x in settings["env_options"].items() if k in chosen}
    require_own_settings(settings | {k: typed[k] for k in ("env", "network") if k in typed}, folder)
    return Saved(settings, command, is_preset)
