"""Whole, unclipped games on envs and seeds that training never uses."""

from envs import EnvError
from jaxcade.collector import Collector, OnStep
from jaxcade.config import RunConfig
from jaxcade.model import Model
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
            collector.collect(policy, on_step)
            for game in collector.games:
                scores[game.env].append(game.score)
            collector.games.clear()
    return [score for played, quota in zip(scores, quotas, strict=True) for score in played[:quota]]
