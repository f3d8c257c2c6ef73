"""A run folder, read back."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

import envs
from jaxcade.algorithm import find_algorithm
from jaxcade.checkpoints import Checkpoints, Which
from jaxcade.config import build
from jaxcade.errors import RunError
from jaxcade.evaluation import evaluate
from jaxcade.folder import read_settings, read_summary
from jaxcade.metrics import Row, read_rows
from jaxcade.model import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def load_run(folder: str | os.PathLike[str]) -> "Run":
    path = Path(folder).expanduser().resolve()
    read_summary(path)
    return Run(path)


class Run:
    """Everything here comes from the folder, so it works alike in any process."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def summary(self) -> dict[str, Any]:
        return read_summary(self.folder)

    @property
    def metrics(self) -> list[Row]:
        return read_rows(self.folder)

    @functools.cached_property
    def config(self) -> Any:
        config_type = find_algorithm(self.summary["algorithm"]).Config
        return build(config_type, read_settings(self.folder))

    def policy(self, checkpoint: Which = "last") -> Model:
        config, algorithm = self.config, find_algorithm(self.summary["algorithm"])
        spec = envs.describe(config.env, config.env_options).spec
        template = jax.eval_shape(lambda: algorithm.make_policy(config, spec, jax.random.PRNGKey(0)))
        return Checkpoints(self.folder).load_policy(template, checkpoint)

    def evaluate(
        self, episodes: int | None = None, checkpoint: Which = "last", greedy: bool | None = None
    ) -> list[float]:
        """The score of each game. With no arguments, these are the run's final evaluation's."""
        own = self.config.eval
        episodes = (own.episodes or type(own).episodes) if episodes is None else episodes
        if episodes < 1:
            raise RunError(f"Cannot evaluate {episodes} games. Ask for one or more.")
        act = find_algorithm(self.summary["algorithm"]).act
        greedy = own.greedy if greedy is None else greedy
        return evaluate(self.config, act, self.policy(checkpoint), episodes, greedy)

    def plot(self) -> "Figure":
        """The learning curve."""
        from jaxcade.plot import learning_curve

        settings = read_settings(self.folder)
        title = f"{self.summary['algorithm']} on {settings['env']}, seed {settings['seed']}"
        return learning_curve(self.metrics, title)

    def __repr__(self) -> str:
        summary = self.summary
        ending = f" ({summary['reason']})" if summary["status"] == "stopped" else ""
        scores = {name: summary[f"{key}_return"] for name, key in SCORES.items()}
        known = [f"{name} score {score:,.1f}" for name, score in scores.items() if score is not None]
        head = f"{summary['status'].capitalize()} at step {summary['step']:,}{ending}"
        return f"{head}: {', '.join(known) or 'no game has ended'}.\nFolder: {self.folder}"


SCORES = {"training": "train", "evaluation": "eval"}
