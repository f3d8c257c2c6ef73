"""Means over seeds and games with bootstrap intervals, after Agarwal et al. (2021)."""

import csv
import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcade import RunError
from experiments.report.published import DATA
from experiments.report.results import Result, group, methods_of, steps_differ

RESAMPLES, CURVE_POINTS = 2000, 50
SCALES = {"human": "Human-normalised score", "minmax": "Min-max normalised score", "none": "Score"}


@functools.cache
def human_scores() -> dict[str, tuple[float, float]]:
    """Each Atari game's scores of random and of human play."""
    with (DATA / "atari57_random_human.csv").open() as file:
        return {r["game"]: (float(r["random"]), float(r["human"])) for r in csv.DictReader(file)}


class Estimate(NamedTuple):
    value: Any
    low: Any  # The ends of a 95% interval, or NaN if there is only one seed.
    high: Any


def bootstrap(statistic: Callable[..., np.ndarray], *scores: np.ndarray) -> Estimate:
    """Each of `scores` is [tasks, seeds]. Seeds are redrawn within each task, independently."""
    rng = np.random.default_rng(0)
    draws = [
        np.take_along_axis(x[None], rng.integers(x.shape[1], size=(RESAMPLES, *x.shape)), 2)
        for x in scores
    ]
    low, high = np.percentile(statistic(*draws), [2.5, 97.5], axis=0)
    if min(x.shape[1] for x in scores) == 1:
        low = high = np.nan * low
    return Estimate(statistic(*(x[None] for x in scores))[0], low, high)


def interquartile_mean(x: np.ndarray) -> np.ndarray:
    ordered, quarter = np.sort(x.reshape(len(x), -1)), x[0].size // 4
    return ordered[:, quarter : x[0].size - quarter].mean(1)


# Statistics of [resamples, tasks, seeds].
AGGREGATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "IQM": interquartile_mean,
    "Median": lambda x: np.median(x.mean(2), axis=1),
    "Mean": lambda x: x.mean((1, 2)),
}


def improvement(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The chance that a run of x beats a run of y on a random task. A tie counts half."""
    return (1 + np.sign(x[..., None] - y[..., None, :]).mean((1, 2, 3))) / 2


def profile(scores: np.ndarray, thresholds: np.ndarray) -> Estimate:
    """The share of runs above each threshold."""
    return bootstrap(lambda x: np.stack([(x > t).mean((1, 2)) for t in thresholds], 1), scores)


def mean_curve(runs: list[Result], metric: str | None = None) -> dict[str, Any]:
    """Scores or a metric, averaged in equal bins as far as all seeds went, then over seeds.

    The times are those of the median seed, as one seed of a sweep compiles for all.
    """
    curves = [run.metric(metric) if metric else run.curve() for run in runs]
    edges = np.linspace(0, min(curve[0, -1] for curve in curves), CURVE_POINTS + 1)
    binned = [_binned(curve, edges) for curve in curves]
    steps = np.unique(np.concatenate([[each[0, 0] for each in binned], edges]))
    steps = steps[steps >= max(each[0, 0] for each in binned)] if len(runs) > 1 else binned[0][0]
    steps = steps if len(steps) else edges[-1:]
    seconds, scores = (np.array([np.interp(steps, b[0], b[i]) for b in binned]) for i in (1, 2))
    shares = np.random.default_rng(0).multinomial(len(runs), [1 / len(runs)] * len(runs), 400)
    low, high = np.percentile(shares @ scores / len(runs), [2.5, 97.5], axis=0)
    arrays = {
        "steps": steps,
        "seconds": seconds[seconds[:, -1].argsort()[(len(runs) - 1) // 2]],
        "mean": scores.mean(0),
        "low": low,
        "high": high,
    }
    pooled = len({run.seed for run in runs}) < len(runs)
    names = [str(run.folder) if pooled else run.seed for run in runs]
    return {name: _short(array) for name, array in arrays.items()} | {
        "seeds": dict(zip(names, map(_short, scores), strict=True))
    }


def _short(numbers: np.ndarray) -> list[float]:
    return [float(f"{x:.8g}") for x in numbers]


def mean_of(runs: list[Result]) -> Estimate:
    return bootstrap(AGGREGATES["Mean"], np.array([[run.score for run in runs]]))


def _binned(curve: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """[3, bins with games]: the mean step, seconds and score of the games in each."""
    index, games = np.searchsorted(edges, curve[0]), curve[2]
    counts = np.bincount(index, games)
    return (
        np.array([np.bincount(index, games * curve[i])[counts > 0] for i in (0, 1, 3)])
        / counts[counts > 0]
    )


class Comparison(NamedTuple):
    """Of the methods in one suite, on the tasks that all of them have."""

    tasks: list[str]
    seeds: dict[str, int]
    steps: str  # A sentence, if the runs differ in length.
    improvements: dict[tuple[str, str], Estimate]
    aggregates: dict[str, dict[str, Estimate]]  # By statistic, then method. Normalised.
    thresholds: np.ndarray
    profiles: dict[str, Estimate]
    normalization: str  # A key of `SCALES`.
    anchors: dict[str, tuple[float, float]]  # The scores of each task that count as 0 and 1.

    @property
    def scale(self) -> str:
        return SCALES[self.normalization]


def compare(results: list[Result], normalize: str = "auto") -> Comparison | None:
    """Tasks weigh alike, so a method uses as many seeds on each as it has on all."""
    human = human_scores()
    known = results[0].is_atari and any(r.env in human for r in results)
    if normalize not in ("auto", *SCALES) or (normalize == "human" and not known):
        raise RunError(
            f"Cannot normalise the scores of {results[0].env} by {normalize!r}. Use minmax or none "
            "or, on the 57 Atari games, human."
        )
    normalize = "human" if normalize == "auto" and known else normalize
    results = [r for r in results if r.env in human or normalize != "human"]
    cells, methods = group(results, lambda r: (r.method, r.task)), methods_of(results)
    tasks = [t for t in sorted({r.task for r in results}) if all((m, t) in cells for m in methods)]
    if not tasks:
        return None
    if normalize == "auto":
        normalize = "minmax" if len(tasks) > 1 else "none"
    by_task = group((r for r in results if r.task in tasks), lambda r: r.task)
    raw, steps = _at_common_steps([r for runs in by_task.values() for r in runs])
    anchors = {
        task: human[runs[0].env] if normalize == "human" else _extremes(runs, raw)
        for task, runs in by_task.items()
        if normalize != "none"
    }

    def score(result: Result) -> float:
        zero, one = anchors.get(result.task, (0, 1))
        return (raw[result.folder] - zero) / ((one - zero) or 1)

    seeds = {m: min(len(cells[m, t]) for t in tasks) for m in methods}
    scores = {
        m: np.array([[*map(score, cells[m, t][:n])] for t in tasks]) for m, n in seeds.items()
    }
    pairs = itertools.combinations(methods, 2)
    improvements = {(a, b): bootstrap(improvement, scores[a], scores[b]) for a, b in pairs}
    aggregates = {
        name: {m: bootstrap(f, scores[m]) for m in methods} for name, f in AGGREGATES.items()
    }
    pooled = np.concatenate([x.ravel() for x in scores.values()])
    thresholds = np.linspace(min(0, pooled.min()), np.clip(1.05 * pooled.max(), 0.1, 8), 81)
    if not anchors:
        margin = 0.05 * (np.ptp(pooled) or 1)
        thresholds = np.linspace(pooled.min() - margin, pooled.max() + margin, 81)
    profiles = {m: profile(scores[m], thresholds) for m in methods}
    return Comparison(
        tasks, seeds, steps, improvements, aggregates, thresholds, profiles, normalize, anchors
    )


def _extremes(runs: list[Result], scores: dict[Path, float]) -> tuple[float, float]:
    """The lowest point of the runs' mean curve, which is about chance, and their best score."""
    finals = [scores[run.folder] for run in runs]
    return min(*mean_curve(runs)["mean"], *finals), max(finals)


def _at_common_steps(results: list[Result]) -> tuple[dict[Path, Any], str]:
    """Each run's score at the last step that all runs of its task reached, and a word on that."""
    by_task = group(results, lambda r: r.task)
    common = {task: min(run.step for run in runs) for task, runs in by_task.items()}
    uneven = [f"{common[task]:,} on {task}" for task, runs in by_task.items() if steps_differ(runs)]
    scores = {run.folder: run.score_at(common[run.task]) for run in results}
    if None in scores.values():
        final = {run.folder: run.score for run in results}
        return final, "These are final scores, NOT at a common step, as the runs differ in length."
    return scores, f"Compared at a common step: {'; '.join(uneven)}." * bool(uneven)
