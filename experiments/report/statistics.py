"""Means over seeds and games with bootstrap intervals, after Agarwal et al. (2021)."""

import csv
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from experiments.report.results import Result, group

RESAMPLES, CURVE_POINTS = 2000, 50
BASELINES = Path(__file__).parent.parent / "atari57_random_human.csv"  # As tabulated in DQN Zoo.


class Estimate(NamedTuple):
    value: Any
    low: Any  # The ends of a 95% interval.
    high: Any


def bootstrap(statistic: Callable[..., np.ndarray], *scores: np.ndarray) -> Estimate:
    """Each of `scores` is [tasks, seeds]. Seeds are redrawn within each task, independently."""
    rng = np.random.default_rng(0)
    draws = [
        np.take_along_axis(x[None], rng.integers(x.shape[1], size=(RESAMPLES, *x.shape)), 2)
        for x in scores
    ]
    low, high = np.percentile(statistic(*draws), [2.5, 97.5], axis=0)
    return Estimate(statistic(*(x[None] for x in scores))[0], low, high)


# Statistics of [resamples, tasks, seeds].
AGGREGATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "IQM": lambda x: stats.trim_mean(x.reshape(len(x), -1), 0.25, axis=1),
    "Median": lambda x: np.median(x.mean(2), axis=1),
    "Mean": lambda x: x.mean((1, 2)),
}


def improvement(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The chance that a run of x beats a run of y on a random task. A tie counts half."""
    return (1 + np.sign(x[..., None] - y[..., None, :]).mean((1, 2, 3))) / 2


def profile(scores: np.ndarray, thresholds: np.ndarray) -> Estimate:
    """The share of runs above each threshold."""
    return bootstrap(lambda x: np.stack([(x > t).mean((1, 2)) for t in thresholds], 1), scores)


def mean_curve(runs: list[Result]) -> dict[str, Any]:
    """Scores averaged in equal bins of steps, as far as every seed went, then over seeds."""
    edges = np.linspace(0, min(run.curve[0, -1] for run in runs), CURVE_POINTS + 1)
    binned = [_binned(run.curve, edges) for run in runs]
    steps = np.unique(np.concatenate([[each[0, 0] for each in binned], edges]))
    steps = steps[steps >= max(each[0, 0] for each in binned)] if len(runs) > 1 else binned[0][0]
    steps = steps if len(steps) else edges[-1:]
    seconds, scores = (np.array([np.interp(steps, b[0], b[i]) for b in binned]) for i in (1, 2))
    shares = np.random.default_rng(0).multinomial(len(runs), [1 / len(runs)] * len(runs), 400)
    low, high = np.percentile(shares @ scores / len(runs), [2.5, 97.5], axis=0)
    arrays = {
        "steps": steps,
        "seconds": seconds.mean(0),
        "mean": scores.mean(0),
        "low": low,
        "high": high,
    }
    return {name: array.round(4).tolist() for name, array in arrays.items()} | {
        "seeds": {run.seed: row.round(4).tolist() for run, row in zip(runs, scores, strict=True)}
    }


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
    improvements: dict[tuple[str, str], Estimate]
    aggregates: dict[str, dict[str, Estimate]]  # By statistic, then method. Human-normalised.
    thresholds: np.ndarray
    profiles: dict[str, Estimate]


def compare(results: list[Result]) -> Comparison | None:
    """Tasks weigh alike, so a method uses as many seeds on each as it has on all."""
    with BASELINES.open() as file:
        human = {r["game"]: (float(r["random"]), float(r["human"])) for r in csv.DictReader(file)}
    normalised = results[0].suite.startswith("Atari") and any(r.env in human for r in results)
    results = [r for r in results if r.env in human or not normalised]
    cells = group(results, lambda r: (r.method, r.task))
    methods = sorted({r.method for r in results})
    tasks = [t for t in sorted({r.task for r in results}) if all((m, t) in cells for m in methods)]
    if not tasks:
        return None

    def score(result: Result) -> float:
        zero, one = human[result.env] if normalised else (0, 1)
        return (result.score - zero) / (one - zero)

    seeds = {m: min(len(cells[m, t]) for t in tasks) for m in methods}
    scores = {
        m: np.array([[*map(score, cells[m, t][:n])] for t in tasks]) for m, n in seeds.items()
    }
    pairs = itertools.combinations(methods, 2)
    improvements = {(a, b): bootstrap(improvement, scores[a], scores[b]) for a, b in pairs}
    if not normalised:
        return Comparison(tasks, seeds, improvements, {}, np.zeros(0), {})
    aggregates = {
        name: {m: bootstrap(f, scores[m]) for m in methods} for name, f in AGGREGATES.items()
    }
    pooled = np.concatenate([x.ravel() for x in scores.values()])
    thresholds = np.linspace(min(0, pooled.min()), np.clip(1.05 * pooled.max(), 0.1, 8), 81)
    profiles = {m: profile(scores[m], thresholds) for m in methods}
    return Comparison(tasks, seeds, improvements, aggregates, thresholds, profiles)
