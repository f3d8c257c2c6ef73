"""What a sweep starts with: its file, its recipes and its code. Every job is held to those."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

import envs
from jaxcade import RunError
from envs import EnvError, user_modules
from jaxcade.config import RunConfig
from jaxcade.launch.algorithms import reference_to
from jaxcade.launch.overrides import parse, values_of
from jaxcade.launch.recipes import Recipes
from jaxcade.runs.identity import ON_RAY, files_of
from jaxcade.runs.source import SourceFile

NAMING_FILES = "env", "network", "preset"  # The settings whose values may stand for files.
SWEEPS = user_modules.ROOT / "experiments" / "sweep"


class Start:
    """It travels with each job, also to other processes and through a requeue."""

    current: ClassVar["Start | None"] = None  # That of the job which this process is running.

    def __init__(self, config_type: type[RunConfig]) -> None:
        self.algorithm, self.recipes = reference_to(config_type), Recipes(config_type)
        self.together = list[RunConfig]()  # The jobs that wait to be trained in one program.
        self._digests = dict[Path | None, str]()

    def read_sweep(self, name: str) -> DictConfig:
        known = {path.stem: path for path in sorted(SWEEPS.glob("*.yaml"))}
        is_path = name.lower().endswith((".yaml", ".yml"))
        if not is_path and name.lower() not in known:
            choices = " or ".join([*known, "the path of a YAML file"])
            raise RunError(f"There is no sweep {name!r}. Use {choices}.")
        sweep = self.recipes.read(
            path := Path(name).expanduser() if is_path else known[name.lower()]
        )
        params = OmegaConf.select(sweep, "hydra.sweeper.params")
        if not params or not isinstance(params, DictConfig):
            raise RunError(
                f"{path} sweeps nothing. It needs lines like `seed: 0, 1, 2` under "
                f"hydra.sweeper.params, as in {known['procgen']}."
            )
        return sweep

    def note_files(self, config_type: type[RunConfig], values: Mapping[str, list[str]]) -> None:
        """`values` are all that each key takes in some job. A bad one fails in its own job."""
        modules, names = [], [ON_RAY]
        for preset in values.get("preset", []):
            with suppress(RunError):
                self.recipes.read(self.recipes.path_of(preset))
        for env in values.get("env", [config_type.env]):
            with suppress(EnvError):
                modules += envs.modules_behind(env)
        user_modules.search_working_folder()
        names += filter(None, (name.rpartition(":")[0] for name in values.get("network", [])))
        with suppress(OSError):
            files = files_of(config_type, modules, *names).values()
            self._digests = {file.path: file.digest for file in files}

    def require_same(self, files: Mapping[str, SourceFile]) -> None:
        changed = [n for n, f in files.items() if self._digests.get(f.path, f.digest) != f.digest]
        if changed:
            raise RunError(
                f"The code has changed since this sweep began ({', '.join(changed)}), so this job "
                "has not run. Undo the edit and repeat the command, or repeat it with "
                "resume=continue if the edit does not matter."
            )


class NoteFiles(Callback):
    """Named in conf/program.yaml. The program sets what it calls."""

    note: ClassVar[Any]

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        params = config.hydra.sweeper.get("params") or {}
        words = [*(f"{key}={value}" for key, value in params.items()), *config.hydra.overrides.task]
        given = {key: OmegaConf.select(config, key) for key in NAMING_FILES}
        fixed = {key: [value] for key, value in given.items() if value}
        NoteFiles.note(fixed | _values(words))


def _values(words: Iterable[str]) -> dict[str, list[str]]:
    naming = (each for each in parse(words, in_sweep=True) if each.key_or_group in NAMING_FILES)
    return {each.key_or_group: [str(value) for value in values_of(each)] for each in naming}
