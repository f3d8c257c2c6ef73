"""Layers a config: dataclass < the env's family < preset < what the user gave."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import conf
import envs
from jaxcade import RunError
from jaxcade.config import ConfigT, RunConfig, build, to_dict
from jaxcade.launch.algorithms import find_algorithm, name_of, serving

CONF = Path(conf.__file__).parent


def load_config(algorithm: str, *overrides: str) -> Any:
    """The config that `python algos/<algorithm>.py <overrides>` would run."""
    return compose(find_algorithm(algorithm).Config, parse_overrides(overrides))


def parse_overrides(overrides: Iterable[str]) -> DictConfig:
    given = OmegaConf.create()
    try:
        for override in OverridesParser.create().parse_overrides(list(overrides)):
            if override.is_sweep_override():
                raise RunError(f"{override.input_line} is a sweep. Load one config for each value.")
            OmegaConf.update(given, override.key_or_group, override.value())
    except HydraException as error:
        raise RunError(unreadable_override(error)) from None
    return given


def unreadable_override(error: Exception) -> str:
    return (
        f"Hydra cannot read an override: {str(error).splitlines()[0]}\n"
        "Write key=value, and quote a value with unusual characters: \"run_dir='my café'\"."
    )


def compose(config_type: type[ConfigT], given: DictConfig) -> ConfigT:
    defaults = dataclasses.asdict(config_type())

    def layered(*layers: Any) -> ConfigT:
        try:
            merged = OmegaConf.to_container(OmegaConf.merge(defaults, *layers, given), resolve=True)
        except (OmegaConfBaseException, TypeError) as error:
            raise RunError(f"The settings do not compose: {error}") from None
        return build(config_type, merged)  # type: ignore[arg-type]

    first = layered()
    family = envs.describe(first.env, first.env_options).family
    by_family = _read(_recipe_paths(config_type, "{}.yaml")[0]).get(family) or {}
    preset = _preset(config_type, first.preset, family) if first.preset else {}
    return complete(layered(by_family, preset, {"env_options": envs.implied_options(first.env)}))


def complete(config: ConfigT) -> ConfigT:
    """Checks a config against its env, and spells out every value that is left to be derived."""
    config = build(type(config), dataclasses.asdict(config))
    env = envs.describe(config.env, config.env_options)
    if config.needs_two_players and not env.opponents:
        raise RunError(f"{env.name} is no game for two. Try ConnectFour or football:1_vs_1_easy.")
    if (kind := env.spec.action_space) not in config.action_spaces:
        raise RunError(
            f"{env.name} has {kind} actions, which {name_of(type(config))} cannot serve. "
            f"These can: {', '.join(serving(kind))}."
        )
    needs, axes = ("teams", 2) if config.network == "teams" else ("images", 3)
    if config.network != "mlp" and len(env.spec.frame[0].shape) != axes:
        raise RunError(f"network={config.network} needs {needs}, which {env.name} lacks. Use mlp.")
    if config.xla_rollout and not env.traceable:
        raise RunError(
            f"xla_rollout serves EnvPool's 32-bit tasks, and {env.name} is none. Leave it out."
        )
    config.check()
    mode = config.wandb.mode or os.environ.get("WANDB_MODE", "offline")
    settings = to_dict(config) | {
        "env": env.name,
        "env_options": env.protocol,
        "hidden": config.hidden_sizes,
        "overlap": config.lag,
        "init_from": config.init_from and str(Path(config.init_from).expanduser().resolve()),
        "wandb": dataclasses.asdict(config.wandb) | {"mode": mode},
    }
    return build(type(config), settings)


def presets(config_type: type[RunConfig]) -> dict[str, Path]:
    folders = reversed(_recipe_paths(config_type, "presets/{}"))
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.yaml"))}


def _recipe_paths(config_type: type[RunConfig], pattern: str) -> list[Path]:
    """A copied algorithm uses its own YAML where it has some, and else its original's."""
    paths = (CONF / pattern.format(name) for name in (name_of(config_type), config_type.recipes))
    return [path for path in paths if path.exists()]


def _preset(config_type: type[RunConfig], name: str, family: str) -> DictConfig:
    known = presets(config_type)
    path = Path(name) if name.lower().endswith((".yaml", ".yml")) else known.get(name.lower())
    if path is None:
        raise RunError(
            f"{name_of(config_type)} has no preset {name!r}. "
            f"Use {' or '.join([*known, 'the path of a YAML file'])}."
        )
    if not (settings := _read(path)):
        raise RunError(f"The preset {path} is empty. Give it lines of the form `key: value`.")
    families = settings.pop("families", None)
    families = [families] if isinstance(families, str) else families
    if families is not None and family not in (str(each).lower() for each in families):
        raise RunError(
            f"preset={name} is for {', '.join(families)} envs, not for {family} ones. "
            "Leave it out to get the family's defaults."
        )
    if "env" in settings:
        raise RunError(f"The preset {path} names an env. Give env= on the command line instead.")
    nested = OmegaConf.create()
    for key, value in settings.items_ex(resolve=False):  # `eval.episodes: 3` is a nested key too.
        OmegaConf.update(nested, str(key), value)
    return nested


def _read(path: Path) -> DictConfig:
    try:
        with path.open("rb") as file:
            settings = OmegaConf.load(file)
    except OSError as error:
        raise RunError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise RunError(f"Cannot read {path} as UTF-8 YAML: {error}") from None
    if not isinstance(settings, DictConfig) or any("=" in str(key) for key in settings):
        raise RunError(f"{path} must hold lines of the form `key: value`.")
    return settings
