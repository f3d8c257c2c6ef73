"""What a run writes down about itself: its settings, source, summary and metrics."""

from collections.abc import Mapping
from typing import Any

from jaxcade.collector import Episode
from jaxcade.config import RunConfig, experiment_id, operational_keys, to_dict
from jaxcade.launch.algorithms import reference_to
from jaxcade.logs.clock import Clock
from jaxcade.logs.metrics import MetricsLog
from jaxcade.logs.progress import say
from jaxcade.logs.scores import Scores
from jaxcade.logs.trackers import Trackers
from jaxcade.runs.claim import Claim
from jaxcade.runs.files import write_json
from jaxcade.runs.folder import FORMAT, read_rows, write_settings, write_source
from jaxcade.runs.identity import Identity
from jaxcade.runs.provenance import provenance

SCHEDULES = "learning_rate", "epsilon"


class RunLog:
    """`saved` is the `state()` that a checkpoint holds."""

    def __init__(
        self,
        config: RunConfig,
        claim: Claim,
        identity: Identity,
        clock: Clock,
        saved: dict[str, Any] | None,
        resumes_exactly: bool,
    ) -> None:
        self._folder, self._clock, earlier = claim.folder, clock, claim.summary
        self.step: int = saved["step"] if saved else 0  # Agent steps learned from.
        self.checkpoint_step = self.step
        self.scores = Scores(
            saved and saved["scores"] | {"step": 0 if resumes_exactly else self.step}
        )
        self.eval_step: int = saved["evaluation"][0] if saved else 0
        self.eval_return: float | None = saved["evaluation"][1] if saved else None
        self.unlogged: dict[str, float] = (saved or {}).get("unlogged", {})  # An evaluation.
        if saved:
            clock.load_state(saved["clock"])
        self._summary: dict[str, Any] = {
            "format": FORMAT,
            "algorithm": identity.algorithm,
        } | earlier
        self._summary |= {
            "format": FORMAT,
            "algorithm_file": reference_to(type(config)),
            "variant": earlier.get("variant", identity.variant),
            "operational": operational_keys(config),
            "source": identity.source,
            "sources": list(dict.fromkeys([*earlier["sources"], identity.source])),
            "files": identity.digests,
            "init_weights": (saved and earlier["init_weights"]) or identity.init_weights,
            "experiment": experiment_id(config),
            "protocol": config.env_options,
            **provenance([file.path for file in identity.files.values()]),
        }
        self.write_summary("running")
        self._unmeasured = any("values" not in each for each in earlier["extensions"][-1:])
        write_settings(
            self._folder, to_dict(config) | {key: earlier[key] for key in ("name", "tags")}
        )
        texts = {name: file.text for name, file in identity.files.items()}
        write_source(self._folder, identity.source, texts)
        self.metrics = MetricsLog(self._folder, saved and saved["log"])
        if gap := self.metrics.gap:
            say(f"metrics.jsonl has lost its rows from step {gap[0]:,} to {gap[1]:,}.")
            self._summary["gaps"] = [*earlier["gaps"], gap]
            self.write_summary("running")
        self.trackers = Trackers(config, self._folder, self._summary)

    def state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "log": self.metrics.state(),
            "scores": self.scores.state(),
            "clock": self._clock.state(),
            "evaluation": (self.eval_step, self.eval_return),
            "unlogged": self.unlogged,
        }

    def add(self, step: int, episodes: list[Episode], metrics: Mapping[str, Any]) -> None:
        self.step = step
        if episodes:
            self.scores.add(episodes, step)
            self.metrics.add_episodes(episodes)
        if metrics:
            self.metrics.add(metrics)
            if self._unmeasured:
                self._note_schedules(metrics)
            self._clock.tick(step)

    def _note_schedules(self, metrics: Mapping[str, Any]) -> None:
        """An extension records their values in the last row before it, and at its first update."""
        extension, self._unmeasured = self._summary["extensions"][-1], False
        rows = [row for row in read_rows(self._folder) if row["step"] <= extension["step"]]
        extension["values"] = {
            key: [before[-1], float(metrics[key])]
            for key in SCHEDULES
            if key in metrics and (before := [row[key] for row in rows if key in row])
        }

    def add_evaluation(self, step: int, metrics: dict[str, float]) -> None:
        """`step` is that of the policy, which lies in the past if it was evaluated elsewhere."""
        self.eval_step, self.eval_return = step, metrics["eval_return"]
        self.unlogged, self._summary["evaluation"] = metrics | {"eval_step": step}, metrics

    def write_row(self) -> None:
        recent = self.scores.recent
        exact = {
            "seconds": round(self._clock.seconds, 3),
            "steps_per_second": self._clock.speed,
            "recent_return": recent,
            "running_return": None if recent is None else self.scores.running,
        }
        self.trackers.log(self.metrics.write(self.step, exact | self.unlogged))
        self.unlogged = {}

    def write_summary(self, status: str, reason: str | None = None, **extras: Any) -> None:
        self._summary |= extras | {
            "status": status,
            "reason": reason,
            "step": self.step,
            "checkpoint_step": self.checkpoint_step,
            "seconds": round(self._clock.seconds, 3),
            "train_return": self.scores.train_return(self.step),
            "mostly_cut": self.scores.mostly_cut(self.step),
            "eval_return": self.eval_return,
            "eval_step": self.eval_step or None,
            "steps_per_second": self._clock.speed,
        }
        write_json(self._folder / "summary.json", self._summary)

    def close(self) -> None:
        self.trackers.close(self._summary)
