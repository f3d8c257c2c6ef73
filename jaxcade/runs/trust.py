"""Keeps a run from importing code that came with it."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import envs
from jaxcade import RunError
from envs import user_modules


def require_own_settings(settings: Mapping[str, Any], run_folder: Path) -> None:
    """Of all the modules that a run's settings name."""
    network = str(settings["network"]).rpartition(":")[0]
    for module in (*envs.named_modules(settings["env"], settings["env_options"]), network):
        require_own(module, run_folder)


def require_own(module: str, run_folder: Path) -> None:
    """Installed packages and the working folder are the user's. A module in the run's folder, or
    in a subfolder that it shares with the run, came with the run."""
    if not module:
        return
    user_modules.search_working_folder()
    homes = [Path(entry).resolve() for entry in sys.path]
    for file in user_modules.files_behind(module).values():
        shared = os.path.commonpath([file, run_folder])
        foreign = file.is_relative_to(run_folder) or not any(
            home.is_relative_to(shared) for home in homes
        )
        if foreign and not _is_imported(file):
            raise RunError(
                f"The run names {user_modules.near(file)}, which lies in one folder with it and so "
                "may be someone else's code. Read it, and then allow it to run with --trust, or "
                "load_run(folder, trust=True)."
            )


def _is_imported(file: Path) -> bool:
    modules = (each for each in list(sys.modules.values()) if type(each) is ModuleType)
    return any(vars(module).get("__file__") == str(file) for module in modules)
