"""Whole, unclipped games on envs and seeds that training never uses."""

import dataclasses
from statistics import fmean

import envs
from envs import EnvError
from jaxcade.collector import Collector, OnStep
from jaxcade.config import RunConfig
from jaxcade.model import Model
from jaxcade.rivals import Lineup
from jaxcade.tape import Act

MOST_ENVS = 16
LONGEST_GAME = 100_000  # For envs without a time limit of their own.


def evaluate(
    config: RunConfig,
    act: Act,
    policy: Model,
    greedy: bool,
    episodes: int,
    on_step: OnStep = lambda: None,
    lineup: Lineup = (),
) -> list[float]:
    """The scores of `episodes` games. The same policy and seed give the same games.

    Each env owes a fixed share of them: taking the first games to end would favour short ones.
    """
    count = min(episodes, MOST_ENVS)
    quotas = [len(range(env, episodes, count)) for env in range(count)]
    scores: list[list[float]] = [[] for _ in quotas]
    # A sampled evaluation explores as training does at its end.
    step = config.total_steps
    with Collector(config, act, step=step, evaluation_envs=count, greedy=greedy) as collector:
        longest = 2 * max(quotas) * (collector.spec.time_limit or LONGEST_GAME)
        while any(len(played) < quota for played, quota in zip(scores, quotas, strict=True)):
            if collector.step > step + longest * config.num_envs:
                raise EnvError(
                    f"A game of {config.env} does not end, so it cannot be scored. "
                    "Set env_options.max_episode_steps, or eval.episodes=0."
                )
            collector.collect(policy, on_step, lineup)
            for game in collector.games:
                scores[game.env].append(game.score)
            collector.games.clear()
    return [score for played, quota in zip(scores, quotas, strict=True) for score in played[:quota]]


def examine(
    config: RunConfig, act: Act, policy: Model, on_step: OnStep = lambda: None
) -> dict[str, float]:
    """The metrics of a run's own evaluation. In a game for two it plays every fixed opponent."""
    how = act, policy, config.eval.greedy, config.eval.episodes, on_step
    scores = evaluate(config, *how)
    metrics = {"eval_return": fmean(scores)}
    for name in envs.describe(config.env, config.env_options).opponents:
        options = config.env_options | {"opponent": name}
        other = dataclasses.replace(config, env_options=options)
        played = scores if options == config.env_options else evaluate(other, *how)
        metrics[f"wins_vs_{name}"] = fmean(score > 0 for score in played)
        metrics[f"losses_vs_{name}"] = fmean(score < 0 for score in played)
    return metrics
