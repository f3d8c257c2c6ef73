"""Layers a config: dataclass < the env's family < preset < what the user gave."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import envs
from jaxcade import RunError
from jaxcade.config import Origin, RunConfig, build, flatten, learning_settings, to_dict
from jaxcade.launch.algorithms import find_algorithm, name_of, serving
from jaxcade.launch.overrides import parse_overrides
from jaxcade.launch.recipes import Recipes
from jaxcade.launch.saved import saved_run
from jaxcade.model import fitting_network, network_class
from jaxcade.runs.source import remember_imports

MOST_COMBINATIONS = 512
FEWEST_ROWS = 40  # Of metrics, so that a short run has a curve too.


def load_config(algorithm: str | type[RunConfig], *overrides: str, **settings: Any) -> Any:
    """The config that `jaxcade <algorithm> <overrides>` would run.

    `algorithm` may also be a `Config` class, and a keyword may hold a class: `network=MyTorso`.
    """
    kind = algorithm if isinstance(algorithm, type) else find_algorithm(str(algorithm)).Config
    given, classes = parse_overrides(overrides), {}
    for key, value in settings.items():
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if isinstance(value, type):
            classes[key] = value
        OmegaConf.update(
            given, key, f"{value.__module__}:{value.__name__}" if key in classes else value
        )
    config = compose(kind, given, classes=classes)
    remember_imports()
    return config


def compose[ConfigT: RunConfig](
    config_type: type[ConfigT],
    given: DictConfig,
    recipes: Recipes | None = None,
    classes: Mapping[str, type] = {},
) -> ConfigT:
    recipes, defaults = recipes or Recipes(config_type), to_dict(config_type())
    own = {key: value for key, value in vars(config_type()).items() if isinstance(value, type)}

    def layered(*layers: Any) -> ConfigT:
        try:
            merged: Any = OmegaConf.to_container(
                OmegaConf.merge(defaults, *layers, given), resolve=True
            )
        except (OmegaConfBaseException, TypeError) as error:
            raise RunError(f"The settings do not compose: {error}") from None
        kept = {key: kind for key, kind in own.items() if merged[key] == defaults[key]}
        return build(config_type, merged | kept | dict(classes))

    first, typed = layered(), _typed(given)
    if saved := saved_run(config_type, first, typed):
        if saved.is_preset:  # The run's own preset names the method.
            given = cast(DictConfig, OmegaConf.merge(given, {"preset": saved.settings["preset"]}))
        config, typed = complete(layered(saved.settings)), saved.command | typed
    else:
        first = layered(recipes.env_of(first.preset))
        env, implied = envs.describe(first.env, first.env_options), envs.implied_options(first.env)
        suggested = {"env": first.env, "env_options": dict(env.suggested)}
        env = envs.describe(first.env, layered(suggested).env_options) if env.suggested else env
        fitting = {"network": fitting_network(env.spec)} if defaults["network"] == "nature" else {}
        preset = recipes.preset(first.preset, env.family) if first.preset else DictConfig({})
        family = recipes.for_family(env.family)
        config = complete(layered(suggested, fitting, family, preset, {"env_options": implied}))
        typed = dict(flatten({"env_options": implied})) | typed
        if "log.every_steps" not in typed | _typed(preset):
            every = max(1, min(config.log.every_steps, config.total_steps // FEWEST_ROWS))
            config = dataclasses.replace(
                config, log=dataclasses.replace(config.log, every_steps=every)
            )
    origin = Origin(typed, dict(flatten(learning_settings(config))))
    return dataclasses.replace(config, composed_from=origin)


def _typed(given: Any) -> dict[str, Any]:
    """Without the keys that Hydra has left missing."""
    pairs = flatten(cast(Any, OmegaConf.to_container(given)))
    return {key: value for key, value in pairs if value != MISSING}


def _fields(config: RunConfig) -> dict[str, Any]:
    return {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}


def _require_served(config: RunConfig, env: envs.Description) -> None:
    spec, name = env.spec, name_of(type(config))
    if (kind := spec.action_kind) not in config.action_spaces:
        bounds = " Or give its action_space bounds." * (not spec.bounded)
        raise RunError(
            f"{env.name} has {kind} actions, which {name} cannot serve. "
            f"These can: {', '.join(serving(kind))}.{bounds}"
        )
    if spec.factors and spec.actions > MOST_COMBINATIONS and "factored" not in config.action_spaces:
        raise RunError(
            f"The choices of {env.name} make {spec.actions:,} combinations. {name} learns a value "
            f"for each, and takes {MOST_COMBINATIONS} at most. These make each choice by itself: "
            f"{', '.join(serving('factored'))}."
        )


def complete[ConfigT: RunConfig](
    config: ConfigT, config_type: type[ConfigT] | None = None
) -> ConfigT:
    """Checks a config against its env, and spells out every value that is left to be derived."""
    config = build(config_type or type(config), _fields(config))
    env = envs.describe(config.env, config.env_options)
    if config.needs_two_players and not env.opponents:
        raise RunError(f"{env.name} is no game for two. Try ConnectFour or football:1_vs_1_easy.")
    _require_served(config, env)
    needs, axes = ("teams", 2) if config.network == "teams" else ("images", 3)
    if (
        not network_class(config)
        and config.network != "mlp"
        and len(env.spec.frame[0].shape) != axes
    ):
        raise RunError(f"network={config.network} needs {needs}, which {env.name} lacks. Use mlp.")
    if config.xla_rollout and not env.traceable:
        raise RunError(
            f"xla_rollout serves EnvPool's 32-bit tasks, and {env.name} is none. Leave it out."
        )
    if config.act_ahead and (config.xla_rollout or env.on_device):
        raise RunError("act_ahead is for envs that the host steps. Set act_ahead=false.")
    config.check()
    mode = config.wandb.mode or os.environ.get("WANDB_MODE", "offline")
    settings = _fields(config) | {
        "env": env.name,
        "env_options": env.protocol,
        "hidden": config.hidden_sizes,
        "overlap": config.lag,
        "init_from": config.init_from and str(Path(config.init_from).expanduser().resolve()),
        "wandb": dataclasses.asdict(config.wandb) | {"mode": mode},
    }
    return build(type(config), settings)
