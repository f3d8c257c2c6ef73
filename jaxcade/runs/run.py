"""A run folder, read back."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

import envs
from jaxcade import RunError
from jaxcade.collect.evaluation import evaluate
from jaxcade.collect.video import Video, screens, write
from jaxcade.config import build
from jaxcade.launch.algorithms import find_algorithm, policy_template
from jaxcade.logs.metrics import Row, read_rows
from jaxcade.model import Model
from jaxcade.rivals import Lineup, act_once
from jaxcade.rollout import Recalled
from jaxcade.runs.checkpoints import Checkpoints, Which
from jaxcade.runs.folder import read_settings, read_summary
from jaxcade.runs.identity import label
from networks.lstm import Past

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

SCORES = {"training": "train", "evaluation": "eval"}
VIDEO_STEPS = 10_000


def load_run(folder: str | os.PathLike[str]) -> "Run":
    read_summary(path := Path(folder).expanduser().resolve())
    return Run(path)


class Run:
    """Everything here comes from the folder, so it works alike in any process."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._policies: dict[tuple[Any, ...], Model] = {}
        self._memory: list[Any] = []

    @property
    def summary(self) -> dict[str, Any]:
        return read_summary(self.folder)

    @property
    def metrics(self) -> list[Row]:
        return read_rows(self.folder)

    @functools.cached_property
    def config(self) -> Any:
        return build(self._algorithm.Config, read_settings(self.folder))

    @functools.cached_property
    def _algorithm(self) -> ModuleType:
        return find_algorithm(self.summary["algorithm"])

    @functools.cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.config.seed)

    def policy(self, checkpoint: Which = "last", snapshot: int | None = None) -> Model:
        """With `snapshot`, that member of its league. Read anew only after the run has saved."""
        checkpoints = Checkpoints(self.folder)
        if (key := (checkpoint, snapshot, *checkpoints.newest_first())) not in self._policies:
            template = policy_template(self.config)
            self._policies = {key: checkpoints.load_policy(template, checkpoint, snapshot)}
        return self._policies[key]

    def table(self) -> "DataFrame":
        """The metrics, indexed by step."""
        from pandas import DataFrame

        return DataFrame(self.metrics or {"step": []}).set_index("step")

    def act(
        self, observation: Any, greedy: bool = True, checkpoint: Which = "last", first: bool = False
    ) -> Any:
        """The env's action for one of its observations, which on Atari is a stack of frames.

        An agent with an LSTM remembers earlier calls, back to the last that was a game's `first`.
        """
        config, act, policy = self.config, self._algorithm.act, self.policy(checkpoint)
        env = envs.describe(config.env, config.env_options)
        shapes, parts = env.spec.observation_shapes, observation
        parts = parts if isinstance(parts, tuple) else (parts,)
        if tuple(getattr(x, "shape", None) for x in parts) == shapes and not env.spaces.tabular:
            kinds = zip(parts, env.spec.frame, strict=True)
            parts = tuple(np.asarray(x, part.dtype)[None] for x, part in kinds)
        elif env.family in envs.ASSEMBLED:
            raise RunError(f"One observation of {config.env} is arrays of the shapes {shapes}.")
        else:
            parts = env.spaces.encode_one(observation)
        if env.spec.masked and not parts[-1].any():
            raise RunError("The action_mask allows no action. Give the legal ones a 1.")
        if policy.memory_shape:
            (memory,) = self._memory or [np.zeros((1, *policy.memory_shape), np.float32)]
            parts = Recalled(parts, Past(memory, jnp.array([first])))
        seed = self._rng.integers(2**32, dtype=np.uint32)
        action, *self._memory = act_once(config, act, greedy, policy, parts, seed)
        return env.spaces.decode(np.asarray(action))[0]

    def evaluate(
        self,
        episodes: int | None = None,
        checkpoint: Which = "last",
        greedy: bool | None = None,
        env_options: dict[str, Any] | None = None,
        against: Model | None = None,
    ) -> list[float]:
        """The score of each game. With no arguments, these are the run's final evaluation's.

        In a game for two, `against` is a policy to play instead of the protocol's opponent. It
        samples its actions, and so by default the agent does too.
        """
        own = self.config.eval
        episodes = (own.episodes or type(own).episodes) if episodes is None else episodes
        if episodes < 1:
            raise RunError(f"Cannot evaluate {episodes} games. Ask for one or more.")
        return evaluate(episodes=episodes, **self._game(checkpoint, greedy, env_options, against))

    def screens(
        self,
        checkpoint: Which = "last",
        greedy: bool | None = None,
        env_options: dict[str, Any] | None = None,
        most_steps: int = VIDEO_STEPS,
        against: Model | None = None,
    ) -> Iterator[np.ndarray]:
        """The colour frames of one game."""
        if most_steps < 1:
            raise RunError(f"Cannot show {most_steps} steps. Ask for one or more.")
        game = self._game(checkpoint, greedy, env_options, against)
        return screens(most_steps=most_steps, **game)

    def video(self, path: str | os.PathLike[str] | None = None, **options: Any) -> Video:
        """Records `screens(**options)` as an MP4 or a GIF, by default in the run's folder."""
        target = Path(path or self.folder / "videos" / "game.mp4")
        return write(target, self.screens(**options))

    def plot(self) -> "Figure":
        """The learning curve."""
        from jaxcade.logs.curve import learning_curve

        settings = read_settings(self.folder)
        name = label(self.summary["algorithm"], self.summary["variant"])
        title = f"{name} on {settings['env']}, seed {settings['seed']}"
        return learning_curve(self.metrics, title)

    def _lineup(self, against: Model | None) -> Lineup:
        if against is None:
            return []
        env = envs.describe(self.config.env, self.config.env_options)
        if not env.opponents:
            raise RunError(f"{env.name} has no seat for an opponent. Leave it out.")
        if not isinstance(against, Model) or against.frame != env.spec.frame:
            raise RunError(f"The opponent must be the `policy()` of a run on {env.name}.")
        return [(0, against)]

    def _game(
        self,
        checkpoint: Which,
        greedy: bool | None,
        env_options: dict[str, Any] | None,
        against: Model | None,
    ) -> dict[str, Any]:
        """The arguments that scoring and showing a game share."""
        config = self.config
        if env_options:
            before = envs.describe(config.env, config.env_options).spec
            after = envs.describe(config.env, config.env_options | env_options)
            if dataclasses.replace(after.spec, time_limit=before.time_limit) != before:
                raise RunError(f"{env_options} changes what the agent sees or does. Leave it out.")
            config = dataclasses.replace(config, env_options=after.protocol)
        return {
            "config": config,
            "act": self._algorithm.act,
            "policy": self.policy(checkpoint),
            "greedy": config.eval.greedy and against is None if greedy is None else greedy,
            "lineup": self._lineup(against),
        }

    def __repr__(self) -> str:
        summary = self.summary
        ending = f" ({summary['reason']})" if summary["status"] == "stopped" else ""
        scores = {name: summary[f"{key}_return"] for name, key in SCORES.items()}
        known = [
            f"{name} score {score:,.{1 + (abs(score) < 10)}f}"
            for name, score in scores.items()
            if score is not None
        ]
        head = f"{summary['status'].capitalize()} at step {summary['step']:,}{ending}"
        mixed = " Its code changed on the way." * (len(summary["sources"]) > 1)
        return f"{head}: {', '.join(known) or 'no game has ended'}.{mixed}\nFolder: {self.folder}"
