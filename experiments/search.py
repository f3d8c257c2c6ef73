"""Searches an algorithm's settings with Optuna. Each trial is ordinary runs, averaged over seeds.

    jaxcade search ppo env=jax:Acrobot 'learning_rate=tag(log,interval(1e-4,1e-2))' epochs=2,4,8

A range is interval(LOW,HIGH), with tag(log,...) for a log scale, or a list or range(...) of values.
"""

import argparse
import dataclasses
import hashlib
import json
import re
import sqlite3
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml
from hydra.core.override_parser.types import IntervalSweep
from omegaconf import OmegaConf

import envs
from jaxcade import RunError, flatten, load_config
from experiments.evaluate import summarize
from jaxcade.config import learning_settings, operational_keys
from jaxcade.launch.algorithms import name_of
from jaxcade.launch.command import short_errors
from jaxcade.launch.overrides import parse, values_of
from jaxcade.launch.recipes import Recipes
from jaxcade.launch.signals import StopRequest
from jaxcade.launch.together import train_all
from jaxcade.runs.files import write_text
from jaxcade.runs.folder import as_typed
from jaxcade.runs.identity import identify
from jaxcade.runs.lock import Busy, locked

TUNING_SEEDS_FROM = 100  # So that the seeds from 0, which are reported, play no part in choosing.


class Search:
    def __init__(self, algorithm: str, overrides: list[str], seeds: int) -> None:
        try:
            import optuna
        except ImportError:
            raise RunError(
                "A search needs Optuna. Install the `search` extra, or optuna."
            ) from None
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._optuna, self._algorithm, self._seeds = optuna, algorithm, seeds
        self._fixed, self._space = list[str](), dict[str, Any]()
        for override in parse(overrides):
            if override.key_or_group == "seed" or (
                override.key_or_group == "env" and override.is_sweep_override()
            ):
                raise RunError(
                    "A search has one env, and chooses its seeds. Use --seeds for their number."
                )
            if override.is_sweep_override():
                self._space[override.key_or_group] = override
            else:
                self._fixed.append(override.input_line or "")
        if not self._space:
            raise RunError("Give a range to search, such as 'learning_rate=interval(1e-4,1e-2)'.")
        self.config = load_config(algorithm, *self._fixed)
        self._space = {key: self._distribution(key, each) for key, each in self._space.items()}
        # Scores of other code or other defaults must not steer this search.
        about = [
            learning_settings(self.config),
            repr(self._space),
            seeds,
            identify(self.config).source,
            self.config.eval,
        ]
        name = hashlib.sha256(repr(about).encode()).hexdigest()[:8]
        env = re.sub(r"[^\w.-]+", "_", self.config.env)
        self.folder = (
            Path(self.config.runs_root).expanduser()
            / "searches"
            / f"{name_of(type(self.config))}-{env}-{name}"
        )

    def _distribution(self, key: str, override: Any) -> Any:
        kinds, sweep = self._optuna.distributions, override.value()
        if not isinstance(sweep, IntervalSweep):
            return kinds.CategoricalDistribution([json.dumps(x) for x in values_of(override)])
        ends = [
            getattr(load_config(self._algorithm, *self._fixed, f"{key}={x}"), key, x)
            for x in (sweep.start, sweep.end)
        ]
        kind = kinds.IntDistribution if type(ends[0]) is int else kinds.FloatDistribution
        try:
            return kind(*ends, log="log" in sweep.tags)
        except (TypeError, ValueError) as error:
            raise RunError(f"{override.input_line} is no range: {error}") from None

    def settings(self, trial: Any) -> dict[str, Any]:
        """Three digits are enough, and make a preset that can be read."""
        return {
            key: json.loads(x)
            if isinstance(x, str)
            else float(f"{x:.3g}")
            if type(x) is float
            else x
            for key, x in trial.params.items()
        }

    def scores(self, candidates: list[dict[str, Any]], seeds: range, root: Path) -> list[Any]:
        """For each candidate, its score on each seed, or the error that it met."""
        configs, results = [], list[Any]()
        for settings in candidates:
            try:
                config = load_config(self._algorithm, *self._fixed, runs_root=str(root), **settings)
                configs += [dataclasses.replace(config, seed=seed, resume="auto") for seed in seeds]
                results.append(None)
            except RunError as error:
                results.append(error)
        runs = iter(train_all(configs))
        if StopRequest.interrupts:
            sys.exit("The same command resumes the search.")
        return [error or _scores([next(runs) for _ in seeds]) for error in results]

    def run(self, trials: int, batch: int) -> Any:
        """The best trial. Those that were under way at a kill go on, and so do their runs."""
        optuna, state = self._optuna, self._optuna.trial.TrialState
        storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs={"creator": self._connect})
        study = optuna.create_study(
            storage=storage, study_name="search", direction="maximize", load_if_exists=True
        )
        seeds = range(TUNING_SEEDS_FROM, TUNING_SEEDS_FROM + self._seeds)
        while True:
            running, count = study.get_trials(states=[state.RUNNING]), len(study.trials)
            for cut in (trial for trial in running if trial.params.keys() != self._space.keys()):
                study.tell(cut.number, state=state.FAIL)
            if not running and count >= trials:
                break
            if not running:
                study.sampler = optuna.samplers.TPESampler(seed=count, constant_liar=True)
                for _ in range(min(batch, trials - count)):
                    study.ask(self._space)
            running = study.get_trials(states=[state.RUNNING])
            results = self.scores(
                [self.settings(trial) for trial in running], seeds, self.folder / "trials"
            )
            for trial, scores in zip(running, results, strict=True):
                failed = isinstance(scores, Exception)
                study.tell(
                    trial.number, None if failed else fmean(scores), state.FAIL if failed else None
                )
                outcome = f"failed ({scores})" if failed else f"{fmean(scores):,.2f}"
                print(
                    f"Trial {trial.number}: {_spelled(self.settings(trial))}: {outcome}", flush=True
                )
        if not study.get_trials(states=[state.COMPLETE]):
            raise RunError("Every trial has failed. See why above, and change the ranges.")
        return study.best_trial

    def _connect(self) -> Any:
        return sqlite3.connect(self.folder / "study.db", check_same_thread=False)

    def preset(self, best: dict[str, Any]) -> str:
        """With the learning settings that the command fixed, so that it stands alone."""
        typed = dict(self.config.composed_from.typed)
        base = {}
        if name := typed.pop("preset", None):
            family = envs.describe(self.config.env, self.config.env_options).family
            preset: Any = OmegaConf.to_container(Recipes(type(self.config)).preset(name, family))
            base = dict(flatten(preset))
        ignored = "env", *operational_keys(self.config)
        fixed = {key: x for key, x in typed.items() if key.partition(".")[0] not in ignored}
        return yaml.safe_dump(base | fixed | best, sort_keys=False)


def _scores(runs: list[Any]) -> Any:
    if failures := [run for run in runs if isinstance(run, Exception)]:
        return failures[0]
    summaries = [run.summary for run in runs]
    scores = [
        s["train_return"] if s["eval_return"] is None else s["eval_return"] for s in summaries
    ]
    return RunError("no episode has ended") if None in scores else scores


def _spelled(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={as_typed(value)}" for key, value in settings.items())


def main() -> None:
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="jaxcade search", description=__doc__, formatter_class=raw
    )
    add = parser.add_argument
    add("algorithm")
    add("overrides", nargs="*", metavar="KEY=VALUE")
    add("--trials", type=int, default=32, metavar="N", help="in all; by default 32")
    add("--seeds", type=int, default=4, metavar="N", help="of each trial; by default 4")
    add("--batch", type=int, default=8, metavar="N", help="trials proposed at once; by default 8")
    add(
        "--fresh-seeds", type=int, default=8, metavar="N", help="to score the best on; by default 8"
    )
    arguments = parser.parse_intermixed_args()
    if (
        min(arguments.trials, arguments.seeds, arguments.batch) < 1
        or not 0 < arguments.fresh_seeds <= TUNING_SEEDS_FROM
    ):
        parser.error(
            f"Each number must be 1 or more, and --fresh-seeds at most {TUNING_SEEDS_FROM}."
        )
    with short_errors():
        search = Search(arguments.algorithm, arguments.overrides, arguments.seeds)
        try:
            with locked(search.folder):
                trial = search.run(arguments.trials, arguments.batch)
        except Busy:
            raise RunError(f"Another process is running the search in {search.folder}.") from None
        best, path = search.settings(trial), search.folder / "best.yaml"
        write_text(path, search.preset(best))
        (fresh,) = search.scores([best], range(arguments.fresh_seeds), search.folder / "best")
        if isinstance(fresh, Exception):
            raise RunError(f"The best settings, in {path}, failed on a fresh seed: {fresh}")
        print(f"Best: {_spelled(best)}, which scored {trial.value:,.2f} on the tuning seeds.")
        print(f"On fresh seeds: {summarize(fresh, 'seed')}\nUse them with: preset={path}")


if __name__ == "__main__":
    main()
