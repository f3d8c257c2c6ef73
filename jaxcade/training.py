"""A run while it trains: resuming, evaluating, saving and stopping."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import jax

import envs
from jaxcade import RunError
from envs import EnvError, Spec
from jaxcade.collect import video
from jaxcade.collect.evaluation import Evaluator
from jaxcade.collect.groups import EnvGroups, LocalGroups
from jaxcade.collect.partial_rollout import Act
from jaxcade.collector import Episode
from jaxcade.config import RunConfig
from jaxcade.distributed import devices, memory
from jaxcade.distributed.accelerator import describe_device
from jaxcade.distributed.processes import NothingToTrain, all_go_on
from jaxcade.distributed.ray_actors import RayGroups
from jaxcade.launch.signals import Interrupted, StopRequest
from jaxcade.logs.clock import Clock
from jaxcade.logs.progress import Progress, Status, say
from jaxcade.logs.run_log import RunLog
from jaxcade.model import Model
from jaxcade.rivals import Lineup
from jaxcade.rollout import Rollout
from jaxcade.runs import archive
from jaxcade.runs.checkpoints import (
    Checkpoints,
    NonFiniteError,
    agent_of,
    fields_of,
    policy_of,
    with_fields,
)
from jaxcade.runs.claim import Claim
from jaxcade.runs.folder import label, unwritable
from jaxcade.runs.identity import Identity
from jaxcade.runs.run import Run, load_run

VIDEO_STEPS = 1000


class Training:
    """Call `restore` once. Then, while `unfinished()`, `collect`, learn and `record`."""

    log: RunLog = None  # type: ignore[assignment]  # Both are made by `restore`.
    _groups: EnvGroups = None  # type: ignore[assignment]

    def __init__(
        self,
        config: RunConfig,
        act: Act,
        claim: Claim,
        identity: Identity,
        request: StopRequest,
        clock: Clock,
    ) -> None:
        self.run, self.resources = Run(claim.folder, lambda: config, act), ExitStack()
        self._config, self._act, self._claim, self._identity = config, act, claim, identity
        self._request, self._clock, self._checkpoints = (
            request,
            clock,
            Checkpoints(claim.folder, config),
        )
        self._mesh, self._alone = devices.mesh(config), jax.process_count() == 1
        self._env = envs.describe(config.env, config.env_options)
        self.checkpoint_step: int = claim.summary["checkpoint_step"]  # As it was claimed.
        self._activity, self._unsaved = "compiling", False
        self._evaluated: tuple[int, Any] | None = None  # A step and agent that await their score.
        self._scores_show_skill = not config.needs_two_players  # A league's stay near a draw.
        self.games = list[Episode]()  # The episodes that ended in the rollout not yet recorded.

    @property
    def step(self) -> int:
        """Agent steps that the recorded state has learned from."""
        return self.log.step

    def restore[StateT](self, init: Callable[[Any, Spec, jax.Array], StateT]) -> StateT:
        """The run's last checkpoint, or else `init(config, spec, key)`."""
        config = self._config
        if self.stands():
            raise NothingToTrain
        say(f"Training {label(*self._identity[:2])} on {config.env} in {self.run.folder}")
        for remark in (describe_device(), *self._env.remarks):
            say(remark)
        self.resources.enter_context(Progress(self.status, f"{config.env}, seed {config.seed}"))
        spec, key = self._env.spec, jax.random.PRNGKey(config.seed)
        state, saved = self.load(lambda: init(config, spec, key))
        if jax.default_backend() != "cpu":  # A CPU takes a batch in pieces.
            say(memory.announce(config, spec, state, policy_of(state)))
        step, env_state = (saved["step"], saved["env"]) if saved else (0, None)
        groups: EnvGroups
        if config.collectors:
            groups = evaluator = RayGroups(config, step, env_state)
        else:
            groups = LocalGroups(config, self._act, step, env_state)
        self.resources.enter_context(groups)
        judge = evaluator if config.collectors else Evaluator(config, self._act)
        self.begin(state, saved, groups, judge, devices.local if self._mesh else lambda tree: tree)
        devices.gather(step)  # The other processes are waiting to start.
        self._state = devices.replicate(state, self._mesh)
        return self._state

    def stands(self) -> bool:
        """Whether the run is over already, which it then says."""
        if self._claim.stands:
            say(f"This run has already {self._claim.summary['status']}.\n{self.run}")
        return self._claim.stands

    def load(self, new_state: Callable[[], Any]) -> tuple[Any, Any]:
        """The state to start from, and the notes of its checkpoint if it has one."""
        state, saved = self._checkpoints.restore(new_state)
        if saved:
            say(f"Resuming at step {saved['step']:,}.")
        elif self._config.init_from:
            source = Checkpoints(load_run(self._config.init_from).folder)
            state = with_fields(state, {"policy": source.load_policy(policy_of(state))})
        return state, saved

    def begin(self, state: Any, saved: Any, groups: Any, evaluator: Any, own: Any) -> None:
        """`own` takes this run's share of arrays that span several devices or jobs."""
        self._state, self._groups, self._evaluator, self._own = state, groups, evaluator, own
        exact = self._env.on_device and not self._config.lag  # Else a resume cuts episodes short.
        self.log = RunLog(self._config, self._claim, self._identity, self._clock, saved, exact)
        self._saved_at, self._kept_at = (
            self._clock.seconds,
            max(self._checkpoints.kept(), default=0),
        )

    def unfinished(self) -> bool:
        """Also evaluates and logs, if that is due."""
        config, log, step = self._config, self.log, self.step
        self._take_evaluation()
        every = config.eval.every_steps
        due = every and step // every > log.eval_step // every and not self._evaluated
        last = self._stop_reason() and not self._evaluation_suffices()
        if config.eval.episodes and (due or last) and log.eval_step < step:
            self._evaluate()
        if (every := config.checkpoint.keep_every_steps) and step // every > self._kept_at // every:
            self._checkpoints.keep(agent_of(self._own(self._state)), step)
            self._kept_at = step
        every = config.log.every_steps
        if step // every > log.metrics.step // every or log.unlogged:
            self._write_row()
        go_on = not self._stop_reason()
        return go_on if self._alone else all_go_on(self._request, go_on)

    def collect(self, policy: Model, lineup: Lineup = ()) -> Rollout:
        rollout, self.games = self._groups.next(policy, self._heed_signals, lineup)
        if self._groups.metrics:
            self.log.metrics.add(self._groups.metrics)
        return rollout

    def record(self, state: Any, metrics: Mapping[str, Any], activity: str = "") -> None:
        """Takes the newest state and what was measured on the way to it. Saves, if that is due."""
        self._state, self._activity, self._unsaved = state, activity, True
        self.log.add(self._groups.step, self.games, metrics)
        self.games = []
        self._heed_signals()
        if self._clock.seconds - self._saved_at >= self._config.checkpoint.every_seconds:
            self._save()

    def conclude(self) -> None:
        received, self._activity = self._request.received, "saving"
        reason = received.name if received else self._stop_reason()
        if not received:
            self._write_row()
        finished = reason == "total_steps"
        if self._unsaved or finished:
            self._save(final=finished)
        self._summarize("finished" if finished else "stopped", reason)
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
        elif isinstance(error, jax.errors.JaxRuntimeError) and "RESOURCE_EXHAUSTED" in str(error):
            error = RunError(
                f"The device has too little memory ({str(error).splitlines()[0]}). "
                "Lower the size of the minibatch, the rollout or the network."
            )
        elif isinstance(error, OSError):
            error = RunError(f"{unwritable(error)} The same command resumes the run.")
        status = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
        with suppress(OSError):  # The disk may be what failed.
            self.log.write_summary(status, str(error) or "SIGINT")
        return error

    def close(self) -> None:
        if self.log:
            self.log.close()
        self._state = None

    def _heed_signals(self) -> None:
        """Several processes can only stop together, in `unfinished`."""
        if self._request.received and self._alone:
            raise Interrupted

    def _stop_reason(self) -> str | None:
        config, target = self._config, self._config.stop_return
        if self.step >= config.total_steps:
            return "total_steps"
        if config.stop_step and self.step >= config.stop_step:
            return "stop_step"
        if target is None:
            return None
        trained = self._scores_show_skill and self.log.scores.reached(target)
        return "stop_return" if trained or self._evaluation_suffices() else None

    def _evaluation_suffices(self) -> bool:
        score, target = self.log.eval_return, self._config.stop_return
        return score is not None and target is not None and score >= target

    def _evaluate(self) -> None:
        """On Ray it runs beside training, which only waits for the last one."""
        agent = agent_of(self._own(self._state))
        self.log.metrics.fetch()
        with self._evaluating():
            self._evaluator.start(agent["policy"], self._heed_signals)
        self._evaluated = self.step, jax.tree.map(archive.plain, agent)
        self._take_evaluation()

    def _take_evaluation(self) -> None:
        if self._evaluated and (self._evaluator.done() or self._stop_reason()):
            (step, agent), self._evaluated = self._evaluated, None
            with self._evaluating():
                self._keep_evaluation(step, agent, self._evaluator.result(self._heed_signals))

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        self._activity, self._unsaved = "evaluating", True
        with self._clock.paused():
            try:
                yield
            except EnvError:
                self._save()
                raise

    def _keep_evaluation(self, step: int, agent: Any, metrics: dict[str, float]) -> None:
        config, policy = self._config, agent["policy"]
        self.log.add_evaluation(step, metrics)
        if self._checkpoints.is_best(score := metrics["eval_return"]):
            self._save()  # Or a kill would leave a best policy from steps that are lost.
            self._checkpoints.save_best(agent, score, step)
        if config.eval.video:
            path = self.run.folder / "videos" / f"{step:010d}.mp4"
            try:
                game = video.screens(config, self._act, policy, config.eval.greedy, VIDEO_STEPS)
                self.log.trackers.video(video.write(path, game).path, self.step)
            except (EnvError, RunError) as error:
                say(f"Training goes on without a video. {error}")

    def _write_row(self) -> None:
        if self.log.metrics.step < self.step:
            self.log.write_row()
            self._unsaved = True

    def _save(self, final: bool = False) -> None:
        state, recent = self._own(self._state), self.log.scores.recent
        notes = self.log.state() | {"env": self._groups.env_state()}
        self._checkpoints.save(state, notes, final=final)
        judged = self._scores_show_skill and not self._config.eval.episodes
        if judged and recent is not None and self._checkpoints.is_best(recent):
            self._checkpoints.save_best(agent_of(state), recent, self.step)
        self._saved_at, self._unsaved = self._clock.seconds, False
        self.log.checkpoint_step = self.step
        self._summarize("running")

    def _summarize(self, status: str, reason: str | None = None) -> None:
        """A field of the state that has a `summary()` adds it under its own name."""
        fields = fields_of(self._state).items()
        extras = {name: self._own(x).summary() for name, x in fields if hasattr(x, "summary")}
        self.log.write_summary(status, reason, **extras)

    def status(self) -> Status:
        config = self._config
        target = min(config.total_steps, config.stop_step or config.total_steps)
        if not self.log:
            return Status(0, target, None, None, self._activity)
        step, score = self._groups.steps_played, self.log.scores.recent
        share = getattr(self._evaluator, "share", 0) if self._activity == "evaluating" else 0
        return Status(
            step, target, self._clock.speed, score, self._activity + f" {share:.0%}" * bool(share)
        )
