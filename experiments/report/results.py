"""Reads run folders, and sorts them into methods and tasks by what differs between them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxcade import RunError, flatten
from envs.protocol import AGENTS_CHOICE
from experiments.report.versions import code_names, linked
from experiments.selection import chosen, facts_of
from jaxcade.runs.folder import (
    OF_EPISODES,
    RECENT_EPISODES,
    Row,
    accepted,
    as_typed,
    find_runs,
    label,
    learning_part,
    read_rows,
    read_settings,
    read_summary,
)

NO_PART_OF_A_METHOD = "env", "env_options", "seed"
PLANNED_ENDS = ("total_steps", "stop_step", "stop_return")
TRAIN, EVAL = "train_return", "eval_return"
SAME_STEP = 1.02  # Runs take whole rollouts, so equal budgets end a little apart.


@dataclass
class Result:
    folder: Path
    summary: dict[str, Any]
    config: dict[str, Any]
    rows: list[Row]
    measure: str = TRAIN  # What its score is.
    curve_of: str = TRAIN  # What its curve shows.
    method: str = ""
    differing: frozenset[str] = frozenset()  # The settings that its method is named by.
    differing_options: frozenset[str] = frozenset()  # Those that its task is named by.
    names: frozenset[str] = frozenset()  # All that the user may call its method.
    rank: int = 0  # Of its method.
    suite: str = ""  # Tasks whose scores may be pooled.
    task: str = ""
    title: str = ""  # Its env, without the module where no other has that name.

    def __post_init__(self) -> None:
        summary, config = self.summary, self.config
        preset = f" {Path(config['preset']).stem.lower()}" if config["preset"] else ""
        self.algorithm: str = (
            summary["name"] or label(summary["algorithm"], summary["variant"]) + preset
        )
        self.facts = facts_of(summary, config)
        self.env, self.seed, self.step = config["env"], config["seed"], summary["step"]
        self.step = min(self.step, config.get("total_steps", self.step))  # It takes whole rollouts.
        self.rollout_size: int = config.get("num_envs", 1) * config.get("rollout_steps", 1)
        self.options: dict[str, Any] = summary["protocol"]
        self.is_atari = "noop_max" in self.options and not self.env.startswith("gymnasium:")
        own = AGENTS_CHOICE if self.is_atari and not self.options.get("karpathy") else ()
        self.protocol = _typed({key: x for key, x in self.options.items() if key not in own})
        settings = {
            key: x
            for key, x in learning_part(config, summary).items()
            if key not in NO_PART_OF_A_METHOD
        }
        self.settings = _typed(
            settings | {key: self.options[key] for key in own if key in self.options}
        )
        self.settings["extended_at"] = ",".join(str(each["step"]) for each in summary["extensions"])
        if summary["name"]:  # Several algorithms may share it.
            self.settings["algorithm"] = self.facts["algorithm"]

    @property
    def score(self) -> float:
        return float(self.summary[self.measure])

    def curve(self, measure: str | None = None) -> np.ndarray:
        """[4, rows]: the step, the seconds, the episodes since the last row, their mean score."""
        if (measure or self.curve_of) == EVAL:
            rows = [r for r in self.rows if EVAL in r]
            points = [(r.get("eval_step", r["step"]), r["seconds"], 1.0, r[EVAL]) for r in rows]
        else:
            rows = [r for r in self.rows if r["episodes"]]
            points = [(r["step"], r["seconds"], r["episodes"], r["episode_return"]) for r in rows]
        return np.array(points, float).reshape(-1, 4).T

    def metric(self, name: str) -> np.ndarray:
        """As `curve`, for any key of the log. Means over episodes are weighed by their number."""
        of_episodes, of_evaluation = name.startswith(OF_EPISODES), name.startswith("eval_")
        points = [
            (
                row.get("eval_step", row["step"]) if of_evaluation else row["step"],
                *(row["seconds"], row["episodes"] if of_episodes else 1, row[name]),
            )
            for row in self.rows
            if name in row and (row["episodes"] or not of_episodes)
        ]
        return np.array(points, float).reshape(-1, 4).T

    def method_without(self, *keys: str) -> str:
        return f"{self.algorithm} {_spell(self.settings, set(self.differing) - set(keys))}".strip()

    def task_without(self, *keys: str) -> str:
        left = set(self.differing_options) - set(keys)
        return self.title + f" ({_spell(self.protocol, left) or 'default'})" * bool(left)

    def score_at(self, step: int) -> float | None:
        """What its score was at an earlier step, if its log can tell."""
        if self.step <= SAME_STEP * step:
            return self.score
        curve = self.curve(self.measure)
        last = max(SAME_STEP * step, step + self.rollout_size - 1)
        if not any(0.9 * step <= row["step"] <= last for row in self.rows):
            return None
        steps, _, episodes, scores = curve[:, curve[0] <= last][:, ::-1]
        if self.measure == EVAL:
            return scores[0] if len(steps) and SAME_STEP * steps[0] >= step else None
        counted = (steps > 0.9 * step) | (episodes.cumsum() - episodes < RECENT_EPISODES)
        return np.average(scores[counted], weights=episodes[counted]) if len(steps) else None


def group[KeyT: Hashable](
    results: Iterable[Result], key: Callable[[Result], KeyT]
) -> dict[KeyT, list[Result]]:
    groups = defaultdict[KeyT, list[Result]](list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def steps_differ(results: list[Result]) -> bool:
    return max(r.step for r in results) > SAME_STEP * min(r.step for r in results)


def load(
    roots: list[Path], wanted: str | None, unfinished: bool, where: Iterable[str] = ()
) -> tuple[list[Result], list[str]]:
    """The usable runs, in order, and a note on each thing that is missing or left out."""
    read, notes = [], list[str]()
    for folder in find_runs(roots):
        try:
            read.append(
                Result(folder, read_summary(folder), read_settings(folder), read_rows(folder))
            )
        except (RunError, OSError, ValueError, KeyError, TypeError) as error:
            notes.append(f"Damaged, left out: {folder} ({error!r}).")
    read = list(itertools.compress(read, chosen([result.facts for result in read], where)))
    for r in read:
        if r.summary["reason"] not in PLANNED_ENDS:
            notes.append(_unfinished(r.folder, r.summary["status"], r.step, unfinished))
        notes += [
            f"Its metrics lack steps {a:,} to {b:,}: {r.folder}." for a, b in r.summary["gaps"]
        ]
    read = [r for r in read if unfinished or r.summary["reason"] in PLANNED_ENDS]
    _name_tasks(read)
    results = _scored(read, wanted, notes)
    _name_methods(results)
    kept = []
    for same in group(results, lambda r: (r.task, r.method, r.seed)).values():
        kept.append(best := max(same, key=_newness))
        notes += [
            f"A repeat of {best.folder}, left out: {r.folder}." for r in same if r is not best
        ]
    for cell in group(kept, lambda r: (r.task, r.method)).values():
        for r in cell:
            if r.summary["reason"] == "stop_step" and r.step < max(other.step for other in cell):
                notes.append(_unfinished(r.folder, "stopped", r.step, unfinished))
                kept = [other for other in kept if unfinished or other is not r]
    kept.sort(key=lambda r: (r.task, r.method, r.seed))
    return kept, [*notes, *_missing(kept)]


def _newness(result: Result) -> tuple[float, ...]:
    """The longest repeat counts, and then the newest. Format 1 shows that by its name alone."""
    attempt = result.folder.suffix.removeprefix(".run")
    return result.step, result.summary["created"], int(attempt) if attempt.isdigit() else 1


def _unfinished(folder: Path, status: str, step: int, kept: bool) -> str:
    return f"Unfinished{'' if kept else ', left out'}: {folder} ({status} at step {step:,})."


def _scored(results: list[Result], wanted: str | None, notes: list[str]) -> list[Result]:
    """Chooses each run's score. A benchmark that evaluates at the end alone is judged by that."""
    scored = []
    for runs in group(results, lambda r: r.task).values():
        final = all(_evaluates_at_the_end_alone(run) for run in runs)
        for run in runs:
            run.curve_of = EVAL if "opponent" in run.options else wanted or TRAIN
            run.measure = EVAL if final and not wanted else run.curve_of
            if run.summary.get(run.measure) is None:
                why = (
                    "resumes cut its episodes short"
                    if run.summary["mostly_cut"]
                    else "no episode ended"
                )
                why = f"{why}; try --score eval" if run.measure == TRAIN else "it has no evaluation"
                notes.append(f"No {run.measure}, left out: {run.folder} ({why}).")
            elif not run.curve(run.measure).size:
                notes.append(f"Damaged, left out: {run.folder} (metrics.jsonl holds no scores).")
            else:
                run.curve_of = run.curve_of if run.curve().size else run.measure
                if run.measure == EVAL:
                    run.settings["eval.greedy"] = as_typed(run.config["eval"]["greedy"])
                scored.append(run)
    return scored


def _evaluates_at_the_end_alone(run: Result) -> bool:
    evaluated = run.is_atari and run.summary.get(EVAL) is not None
    return evaluated and run.config["eval"]["every_steps"] == 0


def _typed(settings: dict[str, Any]) -> dict[str, str]:
    return {key: as_typed(value) for key, value in flatten(settings)}


def _differing(dicts: list[dict[str, str]], lacking_counts: bool = True) -> set[str]:
    def values(key: str) -> set[str | None]:
        return {each.get(key) for each in dicts if lacking_counts or key in each}

    return {key for key in set().union(*dicts) if len(values(key)) > 1}


def _spell(values: dict[str, str], keys: set[str]) -> str:
    return ", ".join(f"{key}={values[key]}" for key in sorted(keys & values.keys()) if values[key])


def _name_tasks(results: list[Result]) -> None:
    def short(env: str) -> str:
        return env.rpartition(":")[2] if env.count(":") > 1 or env.startswith("gymnasium:") else env

    counts = Counter(map(short, {result.env for result in results}))
    for result in results:
        result.title = short(result.env) if counts[short(result.env)] == 1 else result.env
    for name, alike in group(results, lambda r: "Atari" if r.is_atari else r.env).items():
        keys = _differing([result.protocol for result in alike])
        for result in alike:
            result.differing_options = frozenset(keys)
            result.task = result.task_without()
            suffix = result.task.removeprefix(result.title)
            result.suite = name + suffix if result.is_atari else "Other envs"


def _name_methods(results: list[Result]) -> None:
    """Defaults follow the env, so methods differ within one env, or among Atari's games."""
    weights = linked(accepted(r.summary, "init_weights") for r in results)
    versions = linked(accepted(r.summary, "source") for r in results if r.summary["variant"])
    for runs in group(
        results, lambda r: (versions.get(r.summary["sources"][0]), r.config["preset"])
    ).values():
        if all(
            run.summary["variant"] and run.summary["files"] and not run.summary["name"]
            for run in runs
        ):  # Edits of one loss.
            for run in runs:
                run.algorithm = min(each.algorithm for each in runs)
    for alike in group(results, lambda r: r.algorithm).values():
        for result, code in zip(alike, code_names([r.summary for r in alike]), strict=True):
            result.settings["code"] = code
            if own := result.summary["init_weights"]:
                result.settings["init_weights"] = weights[own][:6]
        for runs in group(alike, lambda r: r.settings["code"]).values():
            predated = _typed({k: x for r in runs for k, x in r.summary["predated"].items()})
            for result in runs:
                result.settings = predated | result.settings
        by_env = group(alike, lambda r: "Atari" if r.is_atari else r.env).values()
        keys = set().union(*(_differing([r.settings for r in runs], False) for runs in by_env))
        # In format 1, a Python env's own source is part of the hash.
        comparable = [r for r in alike if r.summary["files"] or not r.env.startswith("gymnasium:")]
        keys |= _differing([r.settings for r in comparable]) & {"code"}
        if len(
            {(r.settings.get("init_from"), r.settings.get("init_weights")) for r in alike}
        ) == len({r.settings.get("init_from") for r in alike}):
            keys.discard("init_weights")  # The paths tell them apart already.
        for result in alike:
            result.differing = frozenset(keys)
            result.method = result.method_without()


def _missing(results: list[Result]) -> Iterator[str]:
    seeds, cells = {r.seed for r in results}, group(results, lambda r: (r.task, r.method))
    leagues = {r.method for r in results if "league" in r.summary}
    for task, on_task in group(results, lambda r: r.task).items():
        for method in sorted({r.method for r in results}):
            runs = cells.get((task, method), [])
            if method in leagues and "opponent" not in on_task[0].options:
                continue
            if missing := sorted(seeds - {r.seed for r in runs}):
                yield f"Missing: {method} on {task}, seed {', '.join(map(str, missing))}."
            if len({r.step for r in runs}) > 1:
                yield f"The seeds of {method} on {task} ended at different steps."


def methods_of(results: Iterable[Result]) -> list[str]:
    """In the order in which they are shown."""
    return list(dict.fromkeys(r.method for r in sorted(results, key=lambda r: r.rank)))
