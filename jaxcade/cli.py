"""Makes an algorithm's file a Hydra program."""

import argparse
import dataclasses
import functools
import os
import re
import shlex
import signal
import sys
import traceback

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf

from envs import EnvError
from jaxcade import RunError
from jaxcade.config import RunConfig, flatten, to_dict
from jaxcade.launch import workers
from jaxcade.launch.algorithms import find_algorithm, name_of
from jaxcade.launch.compose import CONF, compose, unreadable_override
from jaxcade.launch.signals import StopRequest
from jaxcade.launch.usage import usage
from jaxcade.logs.progress import say
from jaxcade.runs.folder import unwritable
from jaxcade.runs.run import Run

PRIMARY = {"defaults": ["program", "_self_"], "hydra": {"searchpath": ["pkg://experiments"]}}


class _JobFailed(Exception):
    """Has been shown already. Hydra goes on with the sweep, and raises this again at its end."""


def main(config_type: type[RunConfig]) -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--cfg", "-c")
    flags, rest = parser.parse_known_args()
    if flags.help:
        try:
            chosen = [word for word in rest if word.startswith(("env=", "preset="))]
            return say(usage(config_type, [word.split(",")[0] for word in chosen]))
        except (RunError, EnvError) as error:
            sys.exit(f"Error: {error}")
    # Hydra's own `--cfg job` would show the settings before family and preset are applied.
    job = functools.partial(_job, name_of(config_type), flags.cfg == "job")
    sys.argv[1:] = [
        *(["--multirun"] if flags.multirun else []),
        *(["--cfg", flags.cfg] if flags.cfg not in (None, "job") else []),
        *(_for_hydra(word) for word in rest if (word, flags.cfg) != ("--resolve", "job")),
    ]
    # Every setting starts out missing, so what Hydra composes is exactly what the user gave.
    keys = [f"{key}={MISSING}" for key, _ in flatten(to_dict(config_type()))]
    ConfigStore.instance().store("jaxcade", OmegaConf.merge(PRIMARY, OmegaConf.from_dotlist(keys)))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra raise its errors instead of printing them.
    try:
        with workers.supervised():
            hydra.main(str(CONF), "jaxcade", version_base="1.3")(lambda given: job(given))()
    except _JobFailed as error:
        sys.exit(f"Error: the sweep has failed jobs. The first: {error}")
    except OverrideParseException as error:
        sys.exit(f"Error: {unreadable_override(error)}")
    except HydraException as error:
        sys.exit(f"Error: {error}")
    except UnicodeDecodeError as error:
        sys.exit(f"Error: a file of Hydra's is not UTF-8 ({error}). Save it as that.")
    except OSError as error:
        sys.exit(f"Error: {unwritable(error)}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _for_hydra(word: str) -> str:
    """Hydra wants a plus before a key that it does not know, and we check keys ourselves."""
    if word.startswith("sweep="):
        return word.replace("sweep", "+sweep@_global_", 1)  # A header would not survive a BOM.
    return f"++{word}" if re.match(r"(?!hydra\b)[\w.]+=", word) else word


def _job(name: str, show_only: bool, given: DictConfig) -> None:
    in_sweep = HydraConfig.get().mode == RunMode.MULTIRUN
    try:
        config = compose(find_algorithm(name).Config, given)
        requeued = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        config = dataclasses.replace(
            config, resume="continue" if requeued else config.resume or "auto"
        )
        if show_only:
            return say(
                yaml.safe_dump(to_dict(config), sort_keys=False, allow_unicode=True).rstrip()
            )
        return workers.run(functools.partial(_train, name, config, in_sweep))
    except (RunError, EnvError) as error:
        if error.__cause__:  # The user's own code raised it, and they will want to see where.
            traceback.print_exception(error.__cause__)
        print(f"Error: {error}", file=sys.stderr, flush=True)
        cause = str(error)
    except Exception as error:
        traceback.print_exc()
        cause = repr(error)
    raise _JobFailed(cause) if in_sweep else SystemExit(1)


def _train(name: str, config: RunConfig, in_sweep: bool) -> None:
    run = find_algorithm(name).train(config)
    # Of several processes, only the first has a run.
    if run and run.summary["status"] == "stopped" and not in_sweep:
        say(f"Continue with:\n  {_continuation(run, config)}")
    if StopRequest.interrupts:
        raise KeyboardInterrupt


def _continuation(run: Run, config: RunConfig) -> str:
    spent = {"resume", run.summary["reason"], *(["run_dir"] if config.run_dir else [])}
    words = [word for word in sys.orig_argv if word.lstrip("+").partition("=")[0] not in spent]
    if config.run_dir:
        words.append("run_dir='{}'".format(str(run.folder).replace("'", r"\'")))
    return shlex.join(words)
