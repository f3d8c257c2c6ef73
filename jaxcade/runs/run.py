"""A run folder, read back."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import envs
from jaxcade import RunError
from jaxcade.collect.evaluation import play_episodes
from jaxcade.collect.partial_rollout import Act
from jaxcade.collect.video import Video, screens, write
from jaxcade.collector import Episode
from jaxcade.compilation import compiled
from jaxcade.launch.algorithms import algorithm_of, policy_template
from jaxcade.launch.compose import load_config
from jaxcade.model import Model
from jaxcade.rivals import Lineup, act_once
from jaxcade.runs.checkpoints import Checkpoints, Which
from jaxcade.runs.folder import Row, label, read_rows, read_settings, read_summary
from jaxcade.runs.observations import Observer
from jaxcade.runs.reopen import load_config_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

SCORES = {"training": "train", "evaluation": "eval"}
VIDEO_STEPS = 10_000


def load_run(
    folder: str | os.PathLike[str], *, trust: bool = False, algorithm: Any = None, **settings: Any
) -> "Run":
    """`trust` allows code that lies in one folder with the run to be imported.

    `algorithm` is the path of its file or its `Config`, if it cannot be found as it was recorded.
    `settings` give it a class from a notebook, `network=MyTorso`, or a setting that was renamed.
    """
    read_summary(path := Path(folder).expanduser().resolve())
    return Run(path, functools.partial(load_config_of, path, trust, algorithm, settings))


class Run:
    """Everything here comes from the folder, so it works alike in any process."""

    def __init__(
        self, folder: Path, config: Callable[[], Any] | None = None, act: Act | None = None
    ) -> None:
        self.folder, self._own_act = folder, act
        self._load_config = config or functools.partial(load_config_of, folder, False, None, {})
        self._policies: dict[tuple[Any, ...], Model] = {}
        self._scalars: tuple[Model | None, dict[str, float]] = None, {}

    @property
    def summary(self) -> dict[str, Any]:
        return read_summary(self.folder)

    @property
    def metrics(self) -> list[Row]:
        return read_rows(self.folder)

    @functools.cached_property
    def config(self) -> Any:
        """This imports the run's algorithm, and says so if its code has changed."""
        return self._load_config()

    @property
    def _act(self) -> Act:
        return self._own_act or algorithm_of(type(self.config)).act

    @functools.cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.config.seed)

    @functools.cached_property
    def _env(self) -> envs.Description:
        return envs.describe(self.config.env, self.config.env_options)

    @functools.cached_property
    def _observer(self) -> Observer:
        return Observer(self._env, self.policy().memory_shape)

    @property
    def kept_steps(self) -> list[int]:
        """Those of `checkpoint.keep_every_steps`. Each serves as a `checkpoint`."""
        return list(Checkpoints(self.folder).kept())

    def policy(self, checkpoint: Which = "last", snapshot: int | None = None) -> Model:
        """With `snapshot`, that member of its league. Read anew only after the run has saved."""
        checkpoints = Checkpoints(self.folder, self.config)
        if (key := (checkpoint, snapshot, *checkpoints.newest_first())) not in self._policies:
            template = policy_template(self.config)
            self._policies = {key: checkpoints.load_policy(template, checkpoint, snapshot)}
        return self._policies[key]

    def table(self) -> "DataFrame":
        """The metrics, indexed by step."""
        from pandas import DataFrame

        return DataFrame(self.metrics or {"step": []}).set_index("step")

    def act(
        self, observation: Any, greedy: bool = True, checkpoint: Which = "last", first: Any = False
    ) -> Any:
        """The env's action for one of its observations, or one for each of a batch.

        On Atari an observation is a stack of frames. Elsewhere an agent with a stack or an LSTM
        remembers earlier calls, back to the last that was a game's `first`.
        """
        policy, seed = self.policy(checkpoint), self._rng.integers(2**32, dtype=np.uint32)
        seen, single = self._observer.see(observation, first, remember=True)
        action, *memory = act_once(self.config, self._act, greedy, policy, seen, seed)
        self._observer.memory = memory[0] if memory else None
        actions = self._env.spaces.decode(np.asarray(action))
        return actions[0] if single else actions

    def predict(
        self, observation: Any, checkpoint: Which = "last", first: Any = False
    ) -> dict[str, np.ndarray]:
        """All that the agent says of what `act` takes. This leaves its memory as it is."""
        policy, function = self.policy(checkpoint), algorithm_of(type(self.config)).predict
        if self._scalars[0] is not policy:
            self._scalars = policy, Checkpoints(self.folder, self.config).load_scalars(checkpoint)
        seen, single = self._observer.see(observation, first, remember=False)
        said = _predict(self.config, function, policy, seen, self._scalars[1])
        return {name: np.array(x[0] if single else x) for name, x in said.items()}

    def values(self, observation: Any, **options: Any) -> np.ndarray:
        """Discounted returns, in the rewards that the agent learned from."""
        return self._predicted("values", observation, options)

    def q_values(self, observation: Any, **options: Any) -> np.ndarray:
        return self._predicted("q_values", observation, options)

    def action_probabilities(self, observation: Any, **options: Any) -> np.ndarray:
        return self._predicted("action_probabilities", observation, options)

    def _predicted(self, name: str, observation: Any, options: dict[str, Any]) -> np.ndarray:
        if name not in (said := self.predict(observation, **options)):
            raise RunError(f"This agent has no {name}. `predict` gives its {' and '.join(said)}.")
        return said[name]

    def extend(self, total_steps: int, loss: Any = None) -> "Run":
        """Trains a finished run on, in its own folder."""
        return self._train(loss, run_dir=self.folder, resume="continue", total_steps=total_steps)

    def repeat(self, *overrides: str, loss: Any = None, **settings: Any) -> "Run":
        """A new run with this one's settings, but for those that are given."""
        return self._train(loss, *overrides, preset=self.folder, **settings)

    def _train(self, loss: Any, *overrides: str, **settings: Any) -> "Run":
        if (variant := self.summary["variant"]) and not loss:
            raise RunError(f"This run was trained with {variant}. Pass that again, as loss=.")
        kind, network = type(self.config), self.config.network
        own = {"network": network} if isinstance(network, type) else {}
        config = load_config(kind, *overrides, **own | settings)
        return algorithm_of(kind).train(config, *[loss] * bool(loss))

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
        played = self.episodes(episodes, checkpoint, greedy, env_options, against)
        return [episode.score for episode in played]

    def episodes(
        self,
        episodes: int | None = None,
        checkpoint: Which = "last",
        greedy: bool | None = None,
        env_options: dict[str, Any] | None = None,
        against: Model | None = None,
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> list[Episode]:
        """The games of `evaluate`, each with its `score`, `length` and `info`."""
        own = self.config.eval
        episodes = (own.episodes or type(own).episodes) if episodes is None else episodes
        if episodes < 1:
            raise RunError(f"Cannot evaluate {episodes} games. Ask for one or more.")
        how = self._playing(checkpoint, greedy, env_options, against)
        # The best policy was chosen for its luck on the run's own episodes, so it plays others.
        how |= {"round_": int(checkpoint == "best"), "on_progress": on_progress}
        return play_episodes(episodes=episodes, **how)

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
        how = self._playing(checkpoint, greedy, env_options, against)
        return screens(most_steps=most_steps, **how)

    def video(self, path: str | os.PathLike[str] | None = None, **options: Any) -> Video:
        """Records `screens(**options)` as an MP4 or a GIF, by default in the run's folder."""
        target = Path(path or self.folder / "videos" / "game.mp4")
        return write(target, self.screens(**options))

    def plot(self) -> "Figure":
        """The learning curve."""
        from jaxcade.logs.curve import learning_curve

        settings = read_settings(self.folder)
        name = self.summary["name"] or label(self.summary["algorithm"], self.summary["variant"])
        title = f"{name} on {settings['env']}, seed {settings['seed']}"
        return learning_curve(self.metrics, title)

    def _lineup(self, against: Model | None) -> Lineup:
        if against is None:
            return []
        env = self._env
        if not env.opponents:
            raise RunError(f"{env.name} has no seat for an opponent. Leave it out.")
        if not isinstance(against, Model) or against.frame != env.spec.frame:
            raise RunError(f"The opponent must be the `policy()` of a run on {env.name}.")
        return [(0, against)]

    def _playing(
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
            "act": self._act,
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
        if summary["mostly_cut"]:
            known.append("no training score, as resumes cut most recent episodes short")
        return (
            f"{head}: {', '.join(known) or 'no episode has ended'}.{mixed}\nFolder: {self.folder}"
        )


@compiled(static=("predict",))
def _predict(config: Any, predict: Any, policy: Model, observation: Any, scalars: Any) -> Any:
    return predict(config, policy, observation, scalars)
