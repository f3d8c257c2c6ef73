"""Plays the agent of a run folder: scores it, records it, or shows it in a window."""

import argparse
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from omegaconf import OmegaConf
from rich.console import Console
from rich.progress import Progress
from scipy import special

import envs
from jaxcade import RunError, load_run
from experiments.runs import printable
from experiments.selection import number
from jaxcade.collect import video
from jaxcade.collect.evaluation import means
from jaxcade.launch.command import short_errors
from jaxcade.launch.overrides import parse_overrides
from jaxcade.runs.run import VIDEO_STEPS


def summarize(scores: list[float], of: str = "game") -> str:
    text = f"Mean of {len(scores)} {of}(s): {fmean(scores):,.2f}"
    if len(scores) == 1:
        return text
    margin = special.stdtrit(len(scores) - 1, 0.975) * stdev(scores) / len(scores) ** 0.5
    return f"{text} (95% t-interval {fmean(scores) - margin:,.2f} to {fmean(scores) + margin:,.2f})"


def play(arguments: argparse.Namespace) -> None:
    for override in arguments.overrides:
        if "=" not in override:
            raise RunError(f"Name one run folder, not {arguments.run_dir} and {override}.")
    given: Any = OmegaConf.to_container(parse_overrides(arguments.overrides))
    protocol = given.pop("env_options", {})
    run = load_run(arguments.run_dir, trust=arguments.trust, algorithm=arguments.algorithm, **given)
    if arguments.video:
        video.require_format(arguments.video)
    against = None if arguments.snapshot is None else run.policy(snapshot=arguments.snapshot)
    options = {
        "against": against,
        "checkpoint": arguments.checkpoint,
        "greedy": arguments.greedy,
        "env_options": protocol,
    }
    if arguments.window:
        video.show(run.screens(**options, most_steps=arguments.steps))
    if arguments.video:
        print(f"Video: {run.video(arguments.video, **options, most_steps=arguments.steps).path}")
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Evaluating", total=1)
        played = run.episodes(
            arguments.episodes, **options, on_progress=lambda done: bar.update(task, completed=done)
        )
    scores = [episode.score for episode in played]
    which = f"{arguments.checkpoint} checkpoint"
    if isinstance(arguments.checkpoint, int):
        which = f"policy of step {min(s for s in run.kept_steps if s >= arguments.checkpoint):,}"
    print(
        f"Whole games of {run.config.env}, {which}",
        *arguments.overrides,
        *([f"against snapshot {arguments.snapshot}"] if against else []),
        sep=", ",
    )
    if envs.describe(run.config.env, run.config.env_options).opponents:
        losses, draws, wins = (np.mean(np.sign(scores) == sign) for sign in (-1, 0, 1))
        print(f"Won {wins:.1%}, drew {draws:.1%}, lost {losses:.1%}")
    else:
        for game, score in enumerate(scores, 1):
            print(f"Game {game}: {score:,.10g}")
    for name, mean in list(means(played).items())[3:]:  # Those of the env's `info`.
        print(f"Mean {printable(name)}: {mean:,.4g}")
    print(summarize(scores))


def checkpoint(word: str) -> Any:
    return word if (step := number(word.replace(",", ""))) is None else int(step)


def main() -> None:
    parser = argparse.ArgumentParser(prog="jaxcade evaluate", description=__doc__)
    add = parser.add_argument
    add("run_dir")
    add("overrides", nargs="*", metavar="env_options.KEY=VALUE", help="another protocol")
    add("--episodes", type=int, metavar="N", help="games to play; by default as the run did")
    add("--checkpoint", type=checkpoint, default="last", help="last, best, or a kept step")
    add("--greedy", action=argparse.BooleanOptionalAction, help="by default as the run did")
    add("--snapshot", type=int, metavar="N", help="play against this member of the run's league")
    add("--video", type=Path, metavar="FILE", help="record one game as .mp4 or .gif")
    add("--window", action="store_true", help="watch one game live")
    add("--steps", type=int, default=VIDEO_STEPS, metavar="N", help="the most steps to show")
    add("--trust", action="store_true", help="import code that came with the run")
    add("--algorithm", metavar="FILE", help="the run's algorithm, if it has moved")
    with short_errors():
        play(parser.parse_intermixed_args())


if __name__ == "__main__":
    main()
