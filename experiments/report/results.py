"""Reads run folders, and sorts them into methods and tasks by what differs between them."""

import csv
import json
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from envs.names import find_task
from jaxcade import EnvError, RunError
from jaxcade.config import RunConfig, flatten, operational_keys
from jaxcade.logs.metrics import read_rows
from jaxcade.runs.folder import read_settings, read_summary
from jaxcade.runs.identity import label

KeyT = TypeVar("KeyT", bound=Hashable)

NO_PART_OF_A_METHOD = {*operational_keys(RunConfig()), "env", "env_options", "seed"}
PLANNED_ENDS = ("total_steps", "stop_step", "stop_return")


@dataclass
class Result:
    folder: Path
    algorithm: str  # With its variant and preset.
    env: str
    seed: int
    settings: dict[str, str]  # Values are as a user would type them.
    protocol: dict[str, str]
    step: int
    reason: str | None
    measure: str  # What the score is: train_return or eval_return.
    score: float
    curve: np.ndarray  # [4, rows]: step, seconds, games since the last row, their mean score.
    has_league: bool
    method: str = ""
    suite: str = ""  # Tasks whose scores may be pooled.
    task: str = ""


class Mark(NamedTuple):
    """A published score."""

    task: str
    method: str
    step: float
    score: float


def read_marks(path: Path) -> list[Mark]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = [[x.strip() for x in line] for line in csv.reader(file, skipinitialspace=True)]
        header, *cells = filter(any, lines)
        rows = [dict(zip(map(str.lower, header), each, strict=False)) for each in cells]
        return [
            Mark(_spelled(r["env"]), r["method"], float(r["step"]), float(r["score"])) for r in rows
        ]
    except (OSError, KeyError, ValueError, csv.Error) as error:
        raise RunError(
            f"Cannot read {path} ({error!r}). It must be UTF-8, with commas between the columns "
            "env,method,step,score and plain numbers in the last two."
        ) from None


def _spelled(env: str) -> str:
    try:
        return find_task(env).name
    except EnvError:  # A Python env, or a task that its protocol sets apart.
        return env


def group(results: Iterable[Result], key: Callable[[Result], KeyT]) -> dict[KeyT, list[Result]]:
    groups = defaultdict[KeyT, list[Result]](list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def load(roots: list[Path], wanted: str, unfinished: bool) -> tuple[list[Result], list[str]]:
    """The usable runs, in order, and a note on each thing that is missing or left out."""
    results, notes = [], []
    for folder in sorted({folder.resolve(): folder for folder in _folders(roots)}.values()):
        try:
            summary = read_summary(folder)
            if summary["reason"] not in PLANNED_ENDS:
                notes.append(_unfinished(folder, summary["status"], summary["step"], unfinished))
                if not unfinished:
                    continue
            score = "eval_return" if "opponent" in summary["protocol"] else wanted
            if summary[score] is None:
                notes.append(f"No {score}, left out: {folder}.")
                continue
            results.append(_read(folder, summary, score))
        except (RunError, OSError, ValueError, KeyError, TypeError) as error:
            notes.append(f"Damaged, left out: {folder} ({error!r}).")
    _name_tasks(results)
    _name_methods(results)
    kept = []
    for same in group(results, lambda r: (r.task, r.method, r.seed)).values():
        kept.append(longest := max(same, key=lambda r: r.step))
        notes += [
            f"A repeat of {longest.folder}, left out: {r.folder}." for r in same if r is not longest
        ]
    for cell in group(kept, lambda r: (r.task, r.method)).values():
        for r in cell:
            if r.reason == "stop_step" and r.step < max(other.step for other in cell):
                notes.append(_unfinished(r.folder, "stopped", r.step, unfinished))
                kept = [other for other in kept if unfinished or other is not r]
    kept.sort(key=lambda r: (r.task, r.method, r.seed))
    return kept, [*notes, *_gaps(kept)]


def _unfinished(folder: Path, status: str, step: int, kept: bool) -> str:
    return f"Unfinished{'' if kept else ', left out'}: {folder} ({status} at step {step:,})."


def _folders(roots: list[Path]) -> Iterator[Path]:
    for root in roots:
        if not root.is_dir():
            raise RunError(f"{root} is no folder. Name folders that hold runs, such as runs.")
        for folder, children, files in os.walk(root, followlinks=True):
            if {"summary.json", "metrics.jsonl"} & set(files):
                children.clear()
                yield Path(folder)


def _read(folder: Path, summary: dict[str, Any], score: str) -> Result:
    config = read_settings(folder)
    settings = {key: value for key, value in config.items() if key not in NO_PART_OF_A_METHOD}
    preset = f" {Path(config['preset']).stem.lower()}" if config["preset"] else ""
    rows = read_rows(folder)
    if score == "eval_return":
        settings["eval.greedy"] = config["eval"]["greedy"]
        points = [
            (r.get("eval_step", r["step"]), r["seconds"], 1.0, r[score]) for r in rows if score in r
        ]
    else:
        points = [
            (r["step"], r["seconds"], r["episodes"], r["episode_return"])
            for r in rows
            if r["episodes"]
        ]
    if not points:
        raise ValueError("metrics.jsonl holds no scores")
    return Result(
        folder=folder,
        algorithm=label(summary["algorithm"], summary["variant"]) + preset,
        env=config["env"],
        seed=config["seed"],
        settings=_as_typed(
            settings | {"code": "+".join(source[:6] for source in summary["sources"])}
        ),
        protocol=_as_typed(summary["protocol"]),
        step=summary["step"],
        reason=summary["reason"],
        measure=score,
        score=float(summary[score]),
        curve=np.array(points, float).T,
        has_league="league" in summary,
    )


def _as_typed(settings: dict[str, Any]) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in flatten(settings)}


def _differing(dicts: list[dict[str, str]]) -> set[str]:
    return {key for key in set().union(*dicts) if len({each.get(key) for each in dicts}) > 1}


def _spell(values: dict[str, str], keys: set[str]) -> str:
    return ", ".join(f"{key}={values[key]}" for key in sorted(keys & values.keys()))


def _name_tasks(results: list[Result]) -> None:
    def kind(result: Result) -> str:
        atari = "noop_max" in result.protocol and not result.env.startswith("gymnasium:")
        return "Atari" if atari else result.env

    for name, alike in group(results, kind).items():
        keys = _differing([result.protocol for result in alike])
        for result in alike:
            suffix = f" ({_spell(result.protocol, keys) or 'default'})" if keys else ""
            result.task = result.env + suffix
            result.suite = name + suffix if name == "Atari" else "Other envs"


def _name_methods(results: list[Result]) -> None:
    """Defaults follow the env, so methods differ within one env, or among Atari's games."""
    for algorithm, alike in group(results, lambda r: r.algorithm).items():
        by_env = group(alike, lambda r: "Atari" if r.suite.startswith("Atari") else r.env).values()
        keys = set().union(*(_differing([r.settings for r in runs]) for runs in by_env))
        built_in = [r.settings for r in alike if not r.env.startswith("gymnasium:")]
        keys |= _differing(built_in) & {"code"}  # A Python env's own source is part of its code.
        for result in alike:
            result.method = f"{algorithm} {_spell(result.settings, keys)}".strip()


def _gaps(results: list[Result]) -> Iterator[str]:
    seeds, cells = {r.seed for r in results}, group(results, lambda r: (r.task, r.method))
    on_task, leagues = group(results, lambda r: r.task), {r.method for r in results if r.has_league}
    for task in on_task:
        for method in sorted({r.method for r in results}):
            runs = cells.get((task, method), [])
            if method in leagues and not any("opponent" in r.protocol for r in on_task[task]):
                continue
            if missing := sorted(seeds - {r.seed for r in runs}):
                yield f"Missing: {method} on {task}, seed {', '.join(map(str, missing))}."
            if len({r.step for r in runs}) > 1:
                yield f"The seeds of {method} on {task} ended at different steps."
