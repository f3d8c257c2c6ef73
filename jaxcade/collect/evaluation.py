"""Whole, unclipped episodes on envs and seeds that training never uses."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

import envs
from envs import EnvError
from jaxcade.collect.partial_rollout import Act
from jaxcade.collector import Collector, Episode, OnStep, Order
from jaxcade.config import RunConfig
from jaxcade.distributed.stacked import per_job, side_by_side
from jaxcade.model import Model
from jaxcade.rivals import Lineup

MOST_ENVS = 16
LONGEST_EPISODE = 100_000  # For envs without a time limit of their own.


def play_episodes(
    config: RunConfig,
    act: Act,
    policy: Model,
    greedy: bool,
    episodes: int,
    on_step: OnStep = lambda: None,
    lineup: Lineup = (),
    round_: int = 0,
    on_progress: Callable[[float], None] = lambda share: None,
) -> list[Episode]:
    """Whole episodes. The same policy, seed and round give the same ones.

    Each env owes a fixed share of them: taking the first episodes to end would favour short ones.
    If the config stands for several jobs, their episodes come one job after the other.
    """
    count = min(episodes, MOST_ENVS)
    jobs = side_by_side(per_job(config.seed, lambda seed: np.zeros(1))).size
    quotas = [len(range(env, episodes, count)) for env in range(count)] * jobs
    ended: list[list[Episode]] = [[] for _ in quotas]
    # A sampled evaluation explores as training does at its end.
    step = config.total_steps
    how: Any = {"evaluation_envs": count, "evaluation_round": round_, "greedy": greedy}
    with Collector(config, act, step=step, **how) as collector:
        longest = 2 * max(quotas) * (collector.spec.time_limit or LONGEST_EPISODE)
        while not (done := np.array([*map(len, ended)]) >= quotas).all():
            collector.env.retire(done)
            if collector.step > step + longest * config.num_envs:
                raise EnvError(
                    f"A game of {config.env} does not end, so it cannot be scored. "
                    "Set env_options.max_episode_steps, or eval.episodes=0."
                )
            for episode in collector.play(Order(policy, lineup, 0), on_step).episodes:
                ended[episode.env].append(episode)
            on_progress(sum(map(min, map(len, ended), quotas)) / sum(quotas))
    return [each for played, quota in zip(ended, quotas, strict=True) for each in played[:quota]]


def means(episodes: Sequence[Episode]) -> dict[str, float]:
    """Of each of the episodes' numbers, over those that have it."""
    each = [episode.numbers for episode in episodes]
    keys = dict.fromkeys(key for numbers in each for key in numbers)
    return {key: fmean(numbers[key] for numbers in each if key in numbers) for key in keys}


class Evaluator:
    """A run's own evaluation, of one policy at a time. On Ray it goes on beside training."""

    share = 0.0  # Of the episodes of the evaluation in progress, those that have ended.

    def __init__(self, config: RunConfig, act: Act) -> None:
        self._config, self._act = config, act

    def start(self, policy: Model, on_step: OnStep = lambda: None) -> None:
        """In a game for two it plays every fixed opponent."""
        config = self._config
        how = self._act, policy, config.eval.greedy, config.eval.episodes, on_step
        episodes = play_episodes(
            config, *how, on_progress=functools.partial(setattr, self, "share")
        )
        by_job = (episodes[i : i + how[3]] for i in range(0, len(episodes), how[3]))
        self.results = [{f"eval_{key}": x for key, x in means(own).items()} for own in by_job]
        for name in envs.describe(config.env, config.env_options).opponents:
            other = dataclasses.replace(config, env_options=config.env_options | {"opponent": name})
            played = episodes if other == config else play_episodes(other, *how)
            self.results[0][f"wins_vs_{name}"] = fmean(each.score > 0 for each in played)
            self.results[0][f"losses_vs_{name}"] = fmean(each.score < 0 for each in played)

    def done(self) -> bool:
        return True

    def result(self, on_step: OnStep = lambda: None) -> dict[str, float]:
        return self.results[0]
