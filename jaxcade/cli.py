"""Makes an algorithm's file a Hydra program."""

import argparse
import dataclasses
import functools
import logging
import os
import re
import shlex
import signal
import sys
import traceback
from types import ModuleType
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, ListConfig, OmegaConf

from jaxcade import RunError
from envs import EnvError
from jaxcade.config import RunConfig, flatten, to_dict
from jaxcade.launch import workers
from jaxcade.launch.algorithms import algorithm_of, as_algorithm, find_algorithm
from jaxcade.launch.command import explained, short_errors
from jaxcade.launch.compose import compose
from jaxcade.launch.overrides import as_text, quoted, unreadable_override
from jaxcade.launch.recipes import CONF
from jaxcade.launch.signals import StopRequest
from jaxcade.launch.sweep import NoteFiles, Start
from jaxcade.launch.together import can_join, train_all
from jaxcade.launch.usage import usage
from jaxcade.logs.progress import say
from jaxcade.runs.folder import unwritable
from jaxcade.runs.run import Run


class _JobFailed(Exception):
    """Has been shown already. Hydra goes on with the sweep, and raises this again at its end."""


def main(config_type: type[RunConfig]) -> None:
    """Runs the `train` of the file that calls this, or else that of the config's own file."""
    caller = sys.modules[sys._getframe(1).f_globals["__name__"]]
    module = caller if hasattr(caller, "train") else sys.modules[config_type.__module__]
    with short_errors():
        launch(as_algorithm(module, config_type), f"python {sys.argv[0]}")


def launch(algorithm: ModuleType, program: str) -> None:
    config_type = algorithm.Config
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--cfg", "-c")
    flags, rest = parser.parse_known_args()
    if flags.help:
        chosen = [word.split(",")[0] for word in rest if word.startswith(("env=", "preset="))]
        return say(usage(config_type, program, chosen))
    start, store = Start(config_type), ConfigStore.instance()
    NoteFiles.note = functools.partial(start.note_files, config_type)
    sweeps = [word.removeprefix("sweep=") for word in rest if word.startswith("sweep=")]
    if sweeps:
        sweep = start.read_sweep(sweeps[-1])
        params = sweep.hydra.sweeper.params.items_ex(resolve=False)
        sweep.hydra.sweeper.params = {_for_hydra(f"{key}=")[:-1]: _listed(x) for key, x in params}
        store.store("chosen", sweep, group="sweep", package="_global_")
    # Hydra's own `--cfg job` would show the settings before family and preset are applied.
    job = functools.partial(_job, start, flags.cfg == "job")
    left_out = (*(f"sweep={name}" for name in sweeps), *["--resolve"] * (flags.cfg == "job"))
    in_sweep = bool(flags.multirun or sweeps)
    sys.argv[1:] = [
        *(["--multirun"] if in_sweep else []),
        *(["--cfg", flags.cfg] if flags.cfg not in (None, "job") else []),
        *(_for_hydra(as_text(word, in_sweep)) for word in rest if word not in left_out),
    ]
    defaults = {"defaults": ["program", "_self_", *[{"sweep": "chosen"}] * bool(sweeps)]}
    # Every setting starts out missing, so what Hydra composes is exactly what the user gave.
    keys = [f"{key}={MISSING}" for key, _ in flatten(to_dict(config_type()))]
    store.store("jaxcade", OmegaConf.merge(defaults, OmegaConf.from_dotlist(keys)))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra raise its errors instead of printing them.
    logging.raiseExceptions = False  # Hydra's lines may meet a closed pipe.
    # Hydra 1.3 has a help text that is no string, which this check of Python 3.14 refuses.
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    try:
        with workers.supervised():
            try:
                hydra.main(str(CONF), "jaxcade", version_base="1.3")(lambda given: job(given))()
            except _JobFailed:
                _train_together(start.together)
                raise
            _train_together(start.together)
    except _JobFailed as error:
        sys.exit(f"Error: the sweep has failed jobs. The first: {error}")
    except OverrideParseException as error:
        sys.exit(f"Error: {unreadable_override(error)}")
    except HydraException as error:
        if several := re.match(r"Ambiguous value for argument '\+*(.*)'", str(error)):
            sys.exit(f"Error: {several[1]} has several values. Add -m to sweep over them.")
        sys.exit(f"Error: {error}")
    except UnicodeDecodeError as error:
        sys.exit(f"Error: a file of Hydra's is not UTF-8 ({error}). Save it as that.")
    except OSError as error:
        sys.exit(f"Error: {unwritable(error)}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        say("", end="")


def _for_hydra(word: str) -> str:
    """Hydra wants a plus before a key that it does not know, and we check keys ourselves."""
    return f"++{word}" if re.match(r"(?!hydra\b)[\w.]+=", word) else word


def _listed(values: Any) -> str:
    """YAML's list of values is Hydra's choice among them."""
    items = values if isinstance(values, ListConfig) else [values]
    return ",".join("null" if item is None else str(item) for item in items)


def _job(start: Start, show_only: bool, given: DictConfig) -> None:
    in_sweep = HydraConfig.get().mode == RunMode.MULTIRUN
    try:
        job = functools.partial(_compose_and_train, start, show_only, given, in_sweep)
        return workers.run(job)
    except Exception as error:
        cause = _shown(error)
    raise _JobFailed(cause) if in_sweep else SystemExit(1)


def _shown(error: Exception) -> str:
    if isinstance(error, RunError | EnvError):
        say(explained(error), sys.stderr)
        return str(error)
    say("".join(traceback.format_exception(error)).rstrip(), sys.stderr)
    return repr(error)


def _train_together(configs: list[RunConfig]) -> None:
    causes = [_shown(each) for each in train_all(configs) if isinstance(each, Exception)]
    if StopRequest.interrupts:
        raise KeyboardInterrupt
    if causes:
        raise _JobFailed(causes[0])


def _compose_and_train(start: Start, show_only: bool, given: DictConfig, in_sweep: bool) -> None:
    Start.current = start
    config = compose(find_algorithm(start.algorithm).Config, given, start.recipes)
    # A requeue goes on with its own run, but is not the user's word that an edit does not matter.
    requeued = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    config = dataclasses.replace(config, resume="auto" if requeued else config.resume or "auto")
    if show_only:
        return say(yaml.safe_dump(to_dict(config), sort_keys=False, allow_unicode=True).rstrip())
    if (
        in_sweep
        and HydraConfig.get().launcher._target_.endswith("BasicLauncher")
        and can_join(config)
    ):
        return start.together.append(config)
    run = algorithm_of(type(config)).train(config)
    # Of several processes, only the first has a run.
    if run and run.summary["status"] == "stopped" and not in_sweep:
        say(f"Continue with:\n  {_continuation(run, config)}")
    if StopRequest.interrupts:
        raise KeyboardInterrupt


def _continuation(run: Run, config: RunConfig) -> str:
    spent = {"resume", run.summary["reason"], *(["run_dir"] if config.run_dir else [])}
    words = [word for word in sys.orig_argv if word.lstrip("+").partition("=")[0] not in spent]
    if config.run_dir:
        words.append(f"run_dir={quoted(run.folder)}")
    return shlex.join(words)
