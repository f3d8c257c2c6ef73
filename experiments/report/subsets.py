"""Atari-5 and Atari-3-Val (Aitchison et al., 2023), which predict the median over all 57 games."""

import csv
import functools
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np

from experiments.report.published import DATA
from experiments.report.results import EVAL, TRAIN, Result, group
from experiments.report.statistics import Estimate, bootstrap, human_scores
from experiments.report.tables import Table, in_steps, interval

SUBSETS = "Atari-5", "Atari-3-Val"
STALLING = "DoubleDunk"  # An agent that only runs the clock down scores 845% of a human there.


@functools.cache
def weights(subset: str) -> dict[str, float]:
    games = {game.lower(): game for game in human_scores()}
    with (DATA / "atari_subset_weights.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["subset"] == subset]
    return {games[row["game"]]: float(row["weight"]) for row in rows}


def index(subset: str, scores: dict[str, list[float]], capped: bool = False) -> Estimate:
    """10^sum(weight * log10(1 + max(0, percent of human))) - 1, of each game's mean over seeds."""
    games = weights(subset)

    def of(*by_game: np.ndarray) -> np.ndarray:
        total = np.zeros(len(by_game[0]))
        for (game, weight), seeds in zip(games.items(), by_game, strict=True):
            random, human = human_scores()[game]
            percent = 100 * (seeds.mean((1, 2)) - random) / (human - random)
            most = 100 if capped and game == STALLING else None
            total += weight * np.log10(1 + percent.clip(0, most))
        return 10**total - 1

    return bootstrap(of, *(np.array([scores[game]]) for game in games))


def tables(results: list[Result]) -> Iterator[Table]:
    """For the runs of one protocol: a table for each subset that some method has all games of."""
    for subset in SUBSETS:
        games, rows = weights(subset), []
        head = ["Index", f"With {STALLING} at most 100%"][: 1 + (STALLING in games)]
        for method, runs in group(
            sorted(results, key=lambda r: r.rank), lambda r: r.method
        ).items():
            by_game = group((run for run in runs if run.env in games), lambda r: r.env)
            for measure, name in {EVAL: "evaluation", TRAIN: "training"}.items():
                scores: Any = {g: [r.summary.get(measure) for r in rs] for g, rs in by_game.items()}
                if len(scores) < len(games) or any(None in each for each in scores.values()):
                    continue
                counted = [run for alike in by_game.values() for run in alike]
                indices = [index(subset, scores, bool(i)) for i in range(len(head))]
                rows.append(
                    [
                        *(method, name, in_steps(counted), str(min(map(len, scores.values())))),
                        *(interval(each, digits=1) for each in indices),
                        *(f"{fmean(scores[game]):,.1f}" for game in games),
                    ]
                )
        if rows:
            yield [[subset, "Episodes", "Steps", "Seeds", *head, *games], *rows]


def time_limits(results: list[Result]) -> Iterator[str]:
    """A note on each Atari game whose scored episodes did not all end by themselves."""
    for (task, method), runs in group(results, lambda r: (r.task, r.method)).items():
        late = [
            row for run in runs if run.is_atari for row in run.rows if row["step"] > 0.9 * run.step
        ]
        kinds = {"evaluation": "eval_truncated", "training": "episode_truncated"}
        if hit := [name for name, key in kinds.items() if any(row.get(key) for row in late)]:
            yield f"Episodes of {method} on {task} hit the time limit, in {' and '.join(hit)}."
