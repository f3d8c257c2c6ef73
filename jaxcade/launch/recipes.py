"""The YAML files of an algorithm: its defaults for each family of env, and its presets."""

import dataclasses
import io
import sys
from pathlib import Path
from typing import cast

import yaml
from omegaconf import DictConfig, OmegaConf

from jaxcade import RunError
from envs.user_modules import ROOT
from jaxcade.config import RunConfig
from jaxcade.launch.algorithms import name_of
from jaxcade.runs.source import file_of

CONF = ROOT / "conf"


class Recipes:
    """Reads each file once, so all the jobs of a sweep get what it started with."""

    def __init__(self, config_type: type[RunConfig]) -> None:
        self._name, self._contents = name_of(config_type), dict[Path, bytes]()
        self._keys = [field.name for field in dataclasses.fields(config_type)]
        # A copied algorithm uses its own YAML where it has some, and else its original's.
        places = [(CONF, config_type.recipes), (CONF, self._name)]
        if file := file_of(sys.modules[config_type.__module__]):
            places += [(file.parents[file.parent.name == "algos"] / "conf", self._name)]
        places = [(folder, name) for folder, name in places if name]
        families = [folder / f"{name}.yaml" for folder, name in places]
        self._families = [path for path in families if path.is_file()][-1:]
        self.presets = {
            path.stem.lower(): path
            for folder, name in places
            for path in sorted(folder.glob(f"presets/{name}/*.yaml"))
        }
        for path in (*self._families, *self.presets.values()):
            self._contents[path] = path.read_bytes()

    def for_family(self, family: str) -> DictConfig:
        """A copy takes those of its original's defaults that it has a setting for."""
        settings = _nested(self.read(self._families[0]).get(family) if self._families else None)
        if self._families and self._families[0].stem != self._name:
            return OmegaConf.masked_copy(settings, [key for key in self._keys if key in settings])
        return settings

    def path_of(self, preset: str) -> Path:
        if preset.lower().endswith((".yaml", ".yml")):
            return Path(preset).expanduser()
        if preset.lower() not in self.presets:
            raise RunError(
                f"{self._name} has no preset {preset!r}. "
                f"Use {' or '.join([*self.presets, 'the path of a YAML file'])}."
            )
        return self.presets[preset.lower()]

    def env_of(self, preset: str | None) -> DictConfig:
        """The env and its options, where a preset names them."""
        settings = _nested(self.read(self.path_of(preset)) if preset else None)
        return OmegaConf.masked_copy(settings, ["env", "env_options"] if "env" in settings else [])

    def preset(self, name: str, family: str) -> DictConfig:
        if not (settings := self.read(path := self.path_of(name))):
            raise RunError(f"The preset {path} is empty. Give it lines of the form `key: value`.")
        families = settings.pop("families", None)
        families = [families] if isinstance(families, str) else families
        if families is not None and family not in (str(each).lower() for each in families):
            raise RunError(
                f"preset={name} is for {', '.join(families)} envs, not for {family} ones. "
                "Leave it out to get the family's defaults."
            )
        only_for = settings.pop("only_for", None) or {}
        return cast(DictConfig, OmegaConf.merge(_nested(settings), _nested(only_for.get(family))))

    def read(self, path: Path) -> DictConfig:
        try:
            if path not in self._contents:
                self._contents[path] = path.read_bytes()
            settings = OmegaConf.load(io.BytesIO(self._contents[path]))
        except OSError as error:
            reason = error.strerror or "it must hold lines of the form `key: value`"
            raise RunError(f"Cannot read {path}: {reason}.") from None
        except yaml.YAMLError as error:
            raise RunError(f"Cannot read {path} as UTF-8 YAML: {error}") from None
        if not isinstance(settings, DictConfig) or any("=" in str(key) for key in settings):
            raise RunError(f"{path} must hold lines of the form `key: value`.")
        return settings


def _nested(settings: DictConfig | None) -> DictConfig:
    """`eval.episodes: 3` is a nested key too."""
    nested = OmegaConf.create()
    for key, value in settings.items_ex(resolve=False) if settings else ():
        OmegaConf.update(nested, str(key), value)
    return nested
