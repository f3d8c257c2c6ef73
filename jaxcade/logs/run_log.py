"""What a run writes down about itself: config.yaml, summary.json, and its metrics."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from jaxcade.collector import Episode
from jaxcade.config import RunConfig, to_dict
from jaxcade.logs.clock import Clock
from jaxcade.logs.metrics import MetricsLog
from jaxcade.logs.scores import Scores
from jaxcade.logs.trackers import Trackers
from jaxcade.runs.files import write_json, write_text
from jaxcade.runs.folder import FORMAT, read_summary
from jaxcade.runs.identity import Identity
from jaxcade.runs.provenance import provenance


class RunLog:
    """`saved` is the `state()` that a checkpoint holds."""

    def __init__(
        self,
        config: RunConfig,
        folder: Path,
        identity: Identity,
        clock: Clock,
        saved: dict[str, Any] | None,
    ) -> None:
        self._folder, self._clock = folder, clock
        self.step: int = saved["step"] if saved else 0  # Agent steps learned from.
        self.scores = Scores(saved and saved["scores"])
        self.eval_step: int = saved["evaluation"][0] if saved else 0
        self.eval_return: float | None = saved["evaluation"][1] if saved else None
        self.unlogged: dict[str, float] = {}  # An evaluation that waits for the next row.
        if saved:
            clock.load_state(saved["clock"])
        earlier = read_summary(folder) if (folder / "summary.json").exists() else {}
        self._summary = {
            **earlier,
            "format": FORMAT,
            **identity._asdict(),
            "id": earlier.get("id", uuid.uuid4().hex[:12]),
            "sources": list(dict.fromkeys([*earlier.get("sources", []), identity.source])),
            "protocol": config.env_options,
            **provenance(),
        }
        self.write_summary("running")
        settings = yaml.safe_dump(to_dict(config), sort_keys=False, allow_unicode=True)
        write_text(folder / "config.yaml", settings)
        self.metrics = MetricsLog(folder, saved and saved["log"])
        self.trackers = Trackers(config, folder, self._summary)

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "log": self.metrics.state(),
            "scores": self.scores.state(),
            "clock": self._clock.state(),
            "evaluation": (self.eval_step, self.eval_return),
        }

    def add(self, step: int, episodes: list[Episode], metrics: Mapping[str, Any]) -> None:
        self.step = step
        if episodes:
            self.scores.add(episodes, step)
            self.metrics.add_episodes(episodes)
        if metrics:
            self.metrics.add(metrics)
            self._clock.tick(step)

    def add_evaluation(self, step: int, metrics: dict[str, float]) -> None:
        """`step` is that of the policy, which lies in the past if it was evaluated elsewhere."""
        self.eval_step, self.eval_return = step, metrics["eval_return"]
        self.unlogged = metrics | {"eval_step": step}

    def write_row(self) -> None:
        exact = {
            "seconds": round(self._clock.seconds, 3),
            "steps_per_second": self._clock.speed,
            "recent_return": self.scores.recent,
            "running_return": self.scores.running,
        }
        self.trackers.log(self.metrics.write(self.step, exact | self.unlogged))
        self.unlogged = {}

    def write_summary(self, status: str, reason: str | None = None, **extras: Any) -> None:
        self._summary |= extras | {
            "status": status,
            "reason": reason,
            "step": self.step,
            "seconds": round(self._clock.seconds, 3),
            "train_return": self.scores.train_return(self.step),
            "eval_return": self.eval_return,
            "eval_step": self.eval_step or None,
            "steps_per_second": self._clock.speed,
        }
        write_json(self._folder / "summary.json", self._summary)

    def close(self) -> None:
        self.trackers.close(self._summary)
