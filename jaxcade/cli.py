"""Makes an algorithm's file a Hydra program."""

import dataclasses
import functools
import inspect
import os
import re
import shlex
import signal
import sys
import traceback
from collections.abc import Callable

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf

from envs import EnvError
from jaxcade.algorithm import find_algorithm, name_of
from jaxcade.compose import CONF, compose, presets, unreadable_override
from jaxcade.config import RunConfig, flatten, to_dict
from jaxcade.errors import RunError
from jaxcade.folder import unwritable
from jaxcade.progress import say
from jaxcade.run import Run


class _JobFailed(Exception):
    """Has been shown already. Hydra goes on with the sweep, and raises this again at its end."""


def main(config_type: type[RunConfig]) -> None:
    name, typed = name_of(config_type), sys.argv[1:]
    if {"-h", "--help"} & set(typed):
        return say(_help(config_type))
    arguments = [_as_addition(argument) for argument in typed]
    job: Callable[[DictConfig], None] = functools.partial(_train, name)
    if shown := _without_cfg_job(arguments):
        arguments, job = shown[0], functools.partial(_show, name)
    # Every setting starts out missing, so what Hydra composes is exactly what the user gave.
    schema = OmegaConf.from_dotlist([f"{key}={MISSING}" for key, _ in flatten(to_dict(config_type()))])
    defaults = {"defaults": ["program", "_self_"]}
    ConfigStore.instance().store("jaxcade", OmegaConf.merge(defaults, schema))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra raise its errors instead of printing them.
    sys.argv[1:] = arguments
    try:
        hydra.main(str(CONF), "jaxcade", version_base="1.3")(lambda given: job(given))()
    except _JobFailed:
        sys.exit(1)
    except OverrideParseException as error:
        sys.exit(f"Error: {unreadable_override(error)}")
    except HydraException as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {unwritable(error)}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _as_addition(argument: str) -> str:
    """Hydra wants `++` before a key that it does not know, and we check keys ourselves."""
    key = re.match(r"([\w.]+)=", argument)
    ours = key and key[1].split(".")[0] != "hydra"
    return f"++{argument}" if key and ours and (key[1] == "preset" or not (CONF / key[1]).is_dir()) else argument


def _without_cfg_job(arguments: list[str]) -> tuple[list[str]] | None:
    """Hydra's own `--cfg job` would show the settings before family and preset are applied."""
    text = "\0".join(["", *arguments, ""])
    rest, found = re.subn(r"\0(--cfg|-c)[\0=]job(?=\0)", "", text)
    return ([part for part in rest.split("\0") if part not in ("", "--resolve")],) if found else None


def _config(name: str, given: DictConfig) -> RunConfig:
    config = compose(find_algorithm(name).Config, given)
    return dataclasses.replace(config, resume=config.resume or "auto")


def _reported(job: Callable[[str, DictConfig], None]) -> Callable[[str, DictConfig], None]:
    @functools.wraps(job)
    def run(name: str, given: DictConfig) -> None:
        try:
            return job(name, given)
        except (RunError, EnvError) as error:
            if error.__cause__:  # The user's own code raised it, and they will want to see where.
                traceback.print_exception(error.__cause__)
            print(f"Error: {error}", file=sys.stderr, flush=True)
        except Exception:
            traceback.print_exc()
        raise _JobFailed

    return run


@_reported
def _show(name: str, given: DictConfig) -> None:
    say(yaml.safe_dump(to_dict(_config(name, given)), sort_keys=False, allow_unicode=True).rstrip())


@_reported
def _train(name: str, given: DictConfig) -> None:
    config = _config(name, given)
    run = find_algorithm(name).train(config)
    summary = run.summary
    if summary["status"] == "stopped" and HydraConfig.get().mode == RunMode.RUN:
        say(f"Continue with:\n  {_continuation(run, config)}")
    if summary["reason"] == "SIGINT":
        raise KeyboardInterrupt


def _continuation(run: Run, config: RunConfig) -> str:
    spent = {"resume", run.summary["reason"], *(["run_dir"] if config.run_dir else [])}
    words = [word for word in sys.orig_argv if word.lstrip("+").partition("=")[0] not in spent]
    if config.run_dir:
        words.append("run_dir='{}'".format(str(run.folder).replace("'", r"\'")))
    return shlex.join(words)


def _help(config_type: type[RunConfig]) -> str:
    """The settings, each with its default and its comment in the source."""
    lines = [
        inspect.getdoc(sys.modules[config_type.__module__]) or "",
        f"\nUsage: python {sys.argv[0]} [-m] env=NAME [key=value ...] [--cfg job]",
        f"Presets: {', '.join(presets(config_type)) or 'none'}",
        "Defaults are for Atari. `--cfg job` shows those of another env, `--hydra-help` the flags.\n",
    ]
    config = config_type()
    for key, value in flatten(to_dict(config) | {"env_options": "{}"}):
        *group, field = key.split(".")
        owner = type(functools.reduce(getattr, group, config))
        source = "".join(inspect.getsource(base) for base in owner.__mro__[:-1])
        comment = re.search(rf"^    {field}:.*  # (.*)", source, re.MULTILINE)
        shown = "null" if value is None else str(value).lower() if isinstance(value, bool) else value
        lines.append(f"  {f'{key}={shown}':34} {comment[1] if comment else ''}".rstrip())
    return "\n".join(lines)
