"""Runs the jobs of a sweep on a JAX env together, in as few compiled programs as can be."""

import dataclasses
import json
import math
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper

import envs
from jaxcade import RunError
from envs import EnvError
from jaxcade.config import RunConfig, learning_settings, to_dict
from jaxcade.distributed.jobs import Job, TooMany
from jaxcade.distributed.machine import cores
from jaxcade.distributed.stacked import NotVectorizable, Stacked
from jaxcade.launch.algorithms import algorithm_of
from jaxcade.launch.compose import load_config
from jaxcade.launch.overrides import parse
from jaxcade.launch.signals import StopRequest
from jaxcade.logs.progress import say
from jaxcade.runs.run import Run

JOBS_A_CORE = 16  # Beyond this a CPU gains nothing more, and their arrays leave its cache.
JOBS_AN_ACCELERATOR = 256
# What only a job's own `Training` reads.
OWN = (
    *("seed", "preset", "name", "tags", "stop_step", "stop_return", "runs_root", "run_dir"),
    *("resume", "wandb", "log"),
)
Train = Callable[[RunConfig], Any]


def train_sweep(
    algorithm: str | type[RunConfig], *overrides: str, loss: Any = None, **settings: Any
) -> list[Run]:
    """The runs of `jaxcade <algorithm> -m <overrides>`, in order. It takes what `load_config` does.

    As on the command line, finished jobs stand and the others resume. An interrupt saves all, and
    returns those that had begun.
    """
    (combinations,) = BasicSweeper.split_arguments(parse(overrides, in_sweep=True), None)
    configs = [load_config(algorithm, *words, **settings) for words in combinations]
    outcomes = train_all([dataclasses.replace(c, resume=c.resume or "auto") for c in configs], loss)
    if failures := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
        count = f"{len(failures)} of {len(outcomes)} jobs failed, and the others have run"
        raise RunError(f"{count}. The first: {failures[0]}") from failures[0]
    return [run for run in outcomes if run]


def can_join(config: RunConfig) -> bool:
    one_place = config.devices * config.groups == 1 and not config.lag
    on_device = envs.describe(config.env, config.env_options).on_device
    return on_device and one_place and config.jobs_at_once != 1


def train_all(configs: Sequence[RunConfig], loss: Any = None) -> list[Any]:
    """Each job's `Run` or error, or None if an interrupt came before it."""

    def train(config: RunConfig) -> Any:
        return algorithm_of(type(config)).train(config, *[loss] * bool(loss))

    jobs, interrupts = [Job(config) for config in configs], StopRequest.interrupts
    for _ in _train(jobs, train, fixed=frozenset()):
        if StopRequest.interrupts > interrupts:
            break
    return [job.outcome for job in jobs]


def _train(jobs: list[Job], train: Train, fixed: frozenset[str]) -> Iterator[None]:
    """Yields after each call of `train`. Jobs that differ in a `fixed` setting are kept apart."""
    groups: dict[str, list[Job]] = {}
    for job in jobs:
        shared = to_dict(job.config).items()
        free = (*OWN, *(key for key in _floats(job.config) if key not in fixed))
        groups.setdefault(json.dumps([item for item in shared if item[0] not in free]), []).append(
            job
        )
    for group in groups.values():
        yield from _train_group(group, train, fixed)


def _train_group(jobs: list[Job], train: Train, fixed: frozenset[str]) -> Iterator[None]:
    first = jobs[0].config
    swept = [key for key in _floats(first) if len({getattr(job.config, key) for job in jobs}) > 1]
    most = JOBS_A_CORE * cores() if jax.default_backend() == "cpu" else JOBS_AN_ACCELERATOR
    most = first.jobs_at_once or most if len(jobs) > 1 and can_join(first) else 1
    while most > 1 and (waiting := [job for job in jobs if not (job.outcome or job.alone)]):
        some = waiting[: math.ceil(len(waiting) / math.ceil(len(waiting) / most))]
        stacked = {
            k: Stacked.of([getattr(job.config, k) for job in some], k) for k in ("seed", *swept)
        }
        try:
            train(dataclasses.replace(first, composed_from=some, **stacked))  # type: ignore[arg-type]
        except TooMany as error:
            most = error.fitting
        except Exception as error:
            for job in some:
                if job.began:  # It goes on in the folder that it has, from its last checkpoint.
                    job.config = dataclasses.replace(job.config, resume="auto")
            if blamed := _blamed(error, swept):
                say(f"Jobs that differ in {' or '.join(blamed)} run apart, as {_reason(error)}.")
                yield from _train(
                    [job for job in jobs if not job.outcome], train, fixed | {*blamed}
                )
                return
            say(f"The jobs run one by one, as {_reason(error)}.")
            break
        yield
    for job in jobs:
        if not job.outcome:
            try:
                job.outcome = train(job.config)
            except Exception as error:
                job.outcome = error
            yield


def _floats(config: RunConfig) -> list[str]:
    return [key for key, value in learning_settings(config).items() if type(value) is float]


def _blamed(error: Exception, swept: list[str]) -> list[str]:
    """The swept settings that the code needs as plain numbers, if that is what went wrong."""
    if isinstance(error, NotVectorizable):
        return [error.setting] if error.setting in swept else []
    lines = " ".join(frame.line or "" for frame in traceback.extract_tb(error.__traceback__))
    return [key for key in swept if re.search(rf"\b{key}\b", lines)] or swept


def _reason(error: Exception) -> str:
    if isinstance(error, RunError | EnvError):
        return f"together {str(error).rstrip('.')}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not re.search("site-packages|distributed/stacked", f.filename)][-1]
    what = (
        str(error)
        if isinstance(error, NotVectorizable)
        else f"it raises {type(error).__name__} for several"
    )
    if isinstance(error, jax.errors.ConcretizationTypeError):
        what = "it needs a plain number"
    return f"{what} in line {own.lineno} of {own.filename.rpartition('/')[2]}"
