"""The config of a saved run, under today's code. This is where a run's names become imports."""

import dataclasses
import sys
from pathlib import Path
from typing import Any

import envs
from jaxcade import RunError
from envs import user_modules
from jaxcade.config import RunConfig, build, home_of
from jaxcade.launch.algorithms import find_algorithm, locate
from jaxcade.logs.progress import say
from jaxcade.runs.folder import accepted, as_typed, read_settings, read_summary
from jaxcade.runs.identity import changed_files, identify
from jaxcade.runs.trust import require_own


def load_config_of(folder: Path, trust: bool, algorithm: Any, given: dict[str, Any]) -> RunConfig:
    summary, saved = read_summary(folder), read_settings(folder)

    def allowed(module: str) -> str:
        if not trust:
            require_own(module, folder)
        return module

    if algorithm is None and (where := _recorded(summary)).startswith("__main__:"):
        kind = _of_this_notebook(where.partition(":")[2])
    elif algorithm is None:
        allowed(locate(where))
        kind = find_algorithm(where).Config
    else:
        kind = algorithm if isinstance(algorithm, type) else find_algorithm(str(algorithm)).Config
    known = {field.name for field in dataclasses.fields(kind)}
    if fixed := [key for key in given if key in saved.keys() & known and key != "network"]:
        raise RunError(f"Only env_options.KEY=VALUE can change after training, not {fixed[0]}.")
    if gone := [f"{key}={as_typed(value)}" for key, value in saved.items() if key not in known]:
        say(
            f"The run has {', '.join(gone)}, which its Config has no more. If that was renamed, "
            "give its value under the new name."
        )
    settings = {key: x for key, x in (summary["predated"] | saved).items() if key in known} | given
    config: RunConfig = build(kind, settings | {"composed_from": None})
    for module in envs.named_modules(config.env, config.env_options):
        allowed(module)
    if isinstance(config.network, str) and (home := config.network.rpartition(":")[0]) != home_of(
        kind
    ):
        allowed(home)
    _say_what_changed(summary, config)
    return config


def _recorded(summary: dict[str, Any]) -> str:
    """The algorithm's file, or its name where that file has moved."""
    where = summary["algorithm_file"] or summary["algorithm"]
    moved = user_modules.is_path(where) and not Path(where).is_file()
    return summary["algorithm"] if moved else where


def _of_this_notebook(name: str) -> type:
    main = vars(sys.modules["__main__"])
    if "__file__" in main or not isinstance(main.get(name), type):
        raise RunError(
            "The run's algorithm was defined in a notebook. Define it again, and pass its class: "
            f"load_run(folder, algorithm={name}). Or save it as a file, and give --algorithm FILE."
        )
    return main[name]


def _say_what_changed(summary: dict[str, Any], config: RunConfig) -> None:
    identity = identify(dataclasses.replace(config, init_from=None))
    if summary["files"] is None:
        if identity.source not in accepted(summary, "source"):
            say("The run has format 1, which kept no source, so its code may have changed.")
        return
    # The run's own files also hold its loss, which acting does not need.
    recorded = {name: x for name, x in summary["files"].items() if name in identity.files}
    changed = changed_files(recorded, identity.digests)
    if changed and identity.source not in accepted(summary, "source"):
        say(
            f"The code has changed since this run was trained: {', '.join(changed)}. Its agent may "
            "not behave as it did. `jaxcade diff` shows the changes."
        )
