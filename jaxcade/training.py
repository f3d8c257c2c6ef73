"""A run while it trains: resuming, logging, evaluating, saving and stopping."""

import signal
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import jax
import yaml

import envs
from jaxcade.algorithm import fingerprint, name_of
from jaxcade.checkpoints import Checkpoints, NonFiniteError
from jaxcade.clock import Clock
from jaxcade.collector import Act, Collector, require_rollout_fits
from jaxcade.compilation import use_persistent_cache
from jaxcade.compose import complete
from jaxcade.config import ConfigT, RunConfig, to_dict
from jaxcade.errors import RunError
from jaxcade.evaluation import evaluate
from jaxcade.files import write_json, write_text
from jaxcade.folder import FORMAT, claim, read_summary, unwritable
from jaxcade.metrics import MetricsLog
from jaxcade.mirrors import Mirrors
from jaxcade.model import Model
from jaxcade.progress import Progress, Status, say
from jaxcade.provenance import provenance
from jaxcade.rollout import Rollout
from jaxcade.run import Run
from jaxcade.scores import Scores
from jaxcade.signals import StopRequest

StateT = TypeVar("StateT")


class _Finished(Exception):
    """Leaves the algorithm's `with` block, as its run needs no more training."""


class _Interrupted(Exception):
    """Leaves the algorithm's `with` block after a signal, at a point where the state is whole."""


@contextmanager
def open_training(config: RunConfig, act: Act) -> Iterator["Training"]:
    """Claims the run's folder. However the block is left, the folder then says how the run ended."""
    clock, config = Clock(), complete(config)
    env = envs.describe(config.env, config.env_options)
    require_rollout_fits(config, env.spec)
    use_persistent_cache()
    source = fingerprint([sys.modules[type(config).__module__], *env.modules])
    with StopRequest() as request, claim(config, source) as folder, suppress(_Finished):
        training = Training(config, act, env.spec, folder, source, request, clock)
        try:
            with training.resources:
                with suppress(_Interrupted):
                    yield training
                training.conclude()
        except _Finished:
            say(f"This run has already finished.\n{training.run}")
            raise
        except BaseException as error:
            raise training.fail(error) from error.__cause__
        finally:
            training.close()
        say(str(training.run))
    if request.received == signal.SIGTERM:
        raise SystemExit(128 + signal.SIGTERM)


class Training:
    """Call `restore` once. Then, while `unfinished()`, `collect`, learn and `record`."""

    def __init__(
        self,
        config: RunConfig,
        act: Act,
        spec: envs.Spec,
        folder: Path,
        source: str,
        request: StopRequest,
        clock: Clock,
    ) -> None:
        self.spec, self.run, self.resources = spec, Run(folder), ExitStack()
        self.step = 0  # Agent steps that the recorded state has learned from.
        self._config, self._act, self._source = config, act, source
        self._request, self._clock, self._checkpoints = request, clock, Checkpoints(folder)
        self._collector: Collector | None = None
        self._mirrors: Mirrors | None = None
        self._scores, self._activity = Scores(), "compiling"
        self._evaluation: tuple[int, float | None] = 0, None  # The last one's step and score.
        self._unsaved = False

    def restore(self, init: Callable[[ConfigT, envs.Spec, jax.Array], StateT]) -> StateT:
        """The run's last checkpoint, or else `init(config, spec, key)`."""
        config, folder = self._config, self.run.folder
        earlier = read_summary(folder) if (folder / "summary.json").exists() else {}
        if earlier.get("status") == "finished":
            raise _Finished
        say(f"Training {name_of(type(config))} on {config.env} in {folder}")
        self.resources.enter_context(Progress(self._status))
        state, saved = self._checkpoints.restore(lambda: init(config, self.spec, jax.random.PRNGKey(config.seed)))  # type: ignore[arg-type]
        if saved:
            self.step, self._evaluation = saved["step"], saved["evaluation"]
            self._scores = Scores(saved["scores"])
            self._clock.load_state(saved["clock"])
            say(f"Resuming at step {self.step:,}.")
        elif config.init_from:
            Run(Path(config.init_from)).summary  # noqa: B018  Says so if it is no run.
            policy = Checkpoints(Path(config.init_from)).load_policy(state.policy)
            state = state._replace(policy=policy)
        self._state, self._saved_at = state, self._clock.seconds
        collector = Collector(config, self._act, step=self.step, env_state=saved and saved["env"])
        self._collector = self.resources.enter_context(collector)
        sources = [*earlier.get("sources", []), self._source]
        self._summary = {
            "format": FORMAT,
            "algorithm": name_of(type(config)),
            "id": earlier.get("id", uuid.uuid4().hex[:12]),
            "source": self._source,
            "sources": list(dict.fromkeys(sources)),
            "protocol": config.env_options,
            **provenance(),
        }
        self._write_summary("running")
        settings = yaml.safe_dump(to_dict(config), sort_keys=False, allow_unicode=True)
        write_text(folder / "config.yaml", settings)
        self._log = MetricsLog(folder, saved and saved["log"])
        self._mirrors = Mirrors(config, folder, self._summary)
        return state

    def unfinished(self) -> bool:
        """Also evaluates and logs, if that is due."""
        config = self._config
        every = config.eval.every_steps
        due = every and self.step // every > self._evaluation[0] // every
        if config.eval.episodes and (due or self._stop_reason()):
            self._evaluate()
        every = config.log.every_steps
        if self.step // every > self._log.step // every or self._evaluation[0] > self._log.step:
            self._write_row()
        return not self._stop_reason()

    def collect(self, policy: Model) -> Rollout:
        assert self._collector, "Call restore() first."
        return self._collector.collect(policy, self._heed_signals)

    def record(self, state: Any, metrics: Mapping[str, Any], activity: str = "") -> None:
        """Takes the newest state and what was measured on the way to it. Saves, if that is due."""
        assert self._collector, "Call restore() first."
        self._state, self._activity, self._unsaved = state, activity, True
        self.step, games = self._collector.step, self._collector.games
        if games:
            self._scores.add(games, self.step)
            for game in games:
                self._log.add({"episode_return": game.score, "episode_length": game.length})
            games.clear()
        if metrics:
            self._log.add(metrics)
            self._clock.tick(self.step)
        self._heed_signals()
        if self._clock.seconds - self._saved_at >= self._config.checkpoint.every_seconds:
            self._save()
            self._write_summary("running")

    def conclude(self) -> None:
        reason = self._stop_reason()
        received = self._request.received
        self._activity = "saving"
        if not received:
            self._write_row()
        finished = reason == "total_steps" and not received
        if self._unsaved or finished:
            self._save(final=finished)
        self._write_summary("finished" if finished else "stopped", received.name if received else reason)
        if finished:
            self._checkpoints.drop_history()
        self.run.plot().savefig(self.run.folder / "curve.png")
        self._activity = ""

    def fail(self, error: BaseException) -> BaseException:
        """Notes the failure in the folder, and returns the error to raise."""
        if isinstance(error, NonFiniteError):
            kept = self._checkpoints.newest_first()
            error = RunError(
                f"Training diverged by step {self.step:,}: {error}. "
                + (f"The last good checkpoint is {kept[0]}. " if kept else "")
                + "Try a lower learning_rate."
            )
        elif isinstance(error, OSError) and self._mirrors:
            error = RunError(f"{unwritable(error)} The same command resumes from the last checkpoint.")
        if self._mirrors:
            interrupted = isinstance(error, KeyboardInterrupt)
            with suppress(OSError):  # The disk may be what failed.
                self._write_summary("stopped" if interrupted else "failed", str(error) or "SIGINT")
        return error

    def close(self) -> None:
        if self._mirrors:
            self._mirrors.close(self._summary)
        self._state = self._collector = None

    def _heed_signals(self) -> None:
        if self._request.received:
            raise _Interrupted

    def _stop_reason(self) -> str | None:
        config, score = self._config, self._evaluation[1]
        if self.step >= config.total_steps:
            return "total_steps"
        if config.stop_step and self.step >= config.stop_step:
            return "stop_step"
        target = config.stop_return
        if target is not None and (self._scores.reached(target) or (score is not None and score >= target)):
            return "stop_return"
        return None

    def _evaluate(self) -> None:
        if self._evaluation[0] == self.step:
            return
        self._log.fetch()
        settings, policy = self._config.eval, self._state.policy
        self._activity, self._unsaved = "evaluating", True
        with self._clock.paused():
            scores = evaluate(
                self._config, self._act, policy, settings.episodes, settings.greedy, self._heed_signals
            )
        self._evaluation = self.step, fmean(scores)
        self._checkpoints.offer_best(policy, fmean(scores), self.step)

    def _write_row(self) -> None:
        if self._log.step == self.step:
            return
        assert self._mirrors
        exact = {
            "seconds": round(self._clock.seconds, 3),
            "steps_per_second": self._clock.speed,
            "recent_return": self._scores.recent,
            "running_return": self._scores.running,
            "eval_return": self._evaluation[1] if self._evaluation[0] == self.step else None,
        }
        self._mirrors.log(self._log.write(self.step, exact))
        self._unsaved = True

    def _save(self, final: bool = False) -> None:
        assert self._collector
        notes = {
            "step": self.step,
            "log": self._log.state(),
            "scores": self._scores.state(),
            "clock": self._clock.state(),
            "evaluation": self._evaluation,
            "env": self._collector.env.state(),
        }
        self._checkpoints.save(self._state, notes, final=final)
        if not self._config.eval.episodes and self._scores.recent is not None:
            self._checkpoints.offer_best(self._state.policy, self._scores.recent, self.step)
        self._saved_at, self._unsaved = self._clock.seconds, False

    def _write_summary(self, status: str, reason: str | None = None) -> None:
        self._summary |= {
            "status": status,
            "reason": reason,
            "step": self.step,
            "seconds": round(self._clock.seconds, 3),
            "train_return": self._scores.train_return(self.step),
            "eval_return": self._evaluation[1],
            "eval_step": self._evaluation[0] or None,
            "steps_per_second": self._clock.speed,
        }
        write_json(self.run.folder / "summary.json", self._summary)

    def _status(self) -> Status:
        config, collector = self._config, self._collector
        step = collector.step if collector else self.step
        target = min(config.total_steps, config.stop_step or config.total_steps)
        return Status(step, target, self._clock.speed, self._scores.recent, self._activity)
