"""Several jobs in one call of an algorithm's `train`, each with its own folder and stop rule."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

import envs
from jaxcade import RunError
from envs import EnvError, Spec
from jaxcade.collect.evaluation import Evaluator
from jaxcade.collect.partial_rollout import Act
from jaxcade.collector import Collector, Episode, OnStep, Order
from jaxcade.config import RunConfig, learning_settings
from jaxcade.distributed import memory
from jaxcade.distributed.accelerator import describe_device
from jaxcade.distributed.machine import free_memory
from jaxcade.distributed.processes import NothingToTrain
from jaxcade.distributed.stacked import NotVectorizable, Stacked, of_job, per_job, stack, vectorized
from jaxcade.launch.signals import Interrupted
from jaxcade.logs.progress import Progress, Status, say
from jaxcade.model import Model
from jaxcade.rollout import Rollout
from jaxcade.runs.checkpoints import policy_of

COPIES_OF_A_STATE = 3  # As it is restored, and for an update's own arrays.


@dataclass(eq=False)
class Job:
    config: RunConfig
    outcome: Any = None  # Its `Run` or its error, or None while it is still to do.
    began: bool = False  # It has written its folder.
    alone: bool = False  # It is extended, or keeps saved settings that the others do not share.


class TooMany(Exception):
    """Their states do not fit in memory."""

    def __init__(self, fitting: int) -> None:
        self.fitting = fitting


class Member(ExitStack):
    """One job of the group. To its `Training` it is both the envs and the evaluator."""

    metrics: Mapping[str, float] = {}

    def __init__(self, job: Job, group: "JobsTraining") -> None:
        super().__init__()
        self.job, self._group, self.row = job, group, 0
        self.training: Any = None

    @property
    def step(self) -> int:
        return self._group.collector.step

    steps_played = step

    def env_state(self) -> Any:
        return self._group.collector.env_state(self.row)

    def start(self, policy: Model, on_step: OnStep) -> None:
        self._group.evaluate(on_step)

    def done(self) -> bool:
        return True

    def result(self, on_step: OnStep) -> dict[str, float]:
        return self._group.evaluator.results[self.row]

    def end(self, error: BaseException | None = None) -> None:
        """Concludes its run, fails it, or with `NothingToTrain` leaves it as it is."""
        try:
            with self:
                if error:
                    raise error
        except NothingToTrain:
            pass
        except (RunError, EnvError) as failure:
            self.job.outcome = failure
        else:
            self.job.outcome = self.training.run


class JobsTraining:
    """Has the methods of `Training`. The config's `composed_from` lists the jobs.

    Those that stand at another step than the rest are left for a later group. One that stops
    early rides along, as the arrays keep their shapes, but nothing more of it is recorded.
    """

    run = None

    def __init__(self, config: RunConfig, act: Act, open_run: Callable[[RunConfig], Any]) -> None:
        self._config, self._act, self._open_run = config, act, open_run
        self._members, self._resources = list[Member](), ExitStack()
        self.evaluator, self._evaluated = Evaluator(config, act), -1
        self.step = 0

    @property
    def games(self) -> Any:
        raise NotVectorizable("training.games")

    @contextmanager
    def opened(self) -> Iterator["JobsTraining"]:
        error: BaseException | None = NothingToTrain()
        try:
            with self._resources, suppress(Interrupted):
                yield self
            error = None
        finally:
            for member in self._members:
                member.end(error)

    def restore(self, init: Callable[[Any, Spec, jax.Array], Any]) -> Any:
        config = self._config
        self._claim()
        stacked: dict[str, Any] = {"seed": config.seed, **config.swept}
        for name, value in stacked.items():  # Only those who take part keep a row.
            value.parts = Stacked.of([getattr(m.job.config, name) for m in self._members]).parts
        say(f"Training {len(self._members)} jobs together on {config.env}\n{describe_device()}")
        self._resources.enter_context(Progress(self._status, config.env))
        spec, rows = envs.describe(config.env, config.env_options).spec, len(self._members)
        keys = per_job(config.seed, lambda seed: np.asarray(jax.random.PRNGKey(seed)))
        state, loaded = _new_states(config, init, spec, rows, keys), []
        for row, member in enumerate(self._members):
            member.row = row
            loaded.append(member.training.load(functools.partial(of_job, state, row)))
        states, saved = zip(*loaded, strict=True)
        if {notes["step"] if notes else 0 for notes in saved} != {self.step}:
            raise RunError("their checkpoints are of different steps")
        self._state = stack(states) if self.step or config.init_from else state
        env_state = [each for notes in saved for each in notes["env"]] if self.step else None
        self.collector = Collector(config, self._act, step=self.step, env_state=env_state)
        for member, notes in zip(self._members, saved, strict=True):
            own = functools.partial(of_job, job=member.row)
            member.training.begin(self._state, notes, member, member, own)
            member.job.began = True
        return self._state

    def _claim(self) -> None:
        for job in self._config.composed_from:
            member, typed = Member(job, self), learning_settings(job.config)
            try:
                member.training = member.enter_context(self._open_run(job.config))
            except (RunError, EnvError) as error:
                job.outcome = error
                continue
            job.alone = learning_settings(job.config) != typed or bool(job.config.extended_at)
            step = member.training.checkpoint_step
            if member.training.stands():
                job.outcome = member.training.run
            elif not job.alone and (not self._members or step == self.step):
                self._members.append(member)
                self.step = step
                continue
            member.end(NothingToTrain())
        if not self._members:
            raise NothingToTrain

    def unfinished(self) -> bool:
        self._each(lambda member: member.training.unfinished())
        return bool(self._members)

    def collect(self, policy: Model) -> Rollout:
        rollout, episodes, _ = self.collector.play(Order(policy, (), 0))
        by_job, count = dict[int, list[Episode]](), self._config.num_envs
        for episode in episodes:
            by_job.setdefault(episode.env // count, []).append(episode)
        for member in self._members:
            member.training.games = by_job.get(member.row, [])
        return rollout

    def record(self, state: Any, metrics: Mapping[str, Any], activity: str = "") -> None:
        self._state, self.step = state, self.collector.step
        leaves, structure = jax.tree.flatten(metrics)
        rows = [x.on_host() if isinstance(x, Stacked) else None for x in leaves]

        def record(member: Member) -> bool:
            own = [
                x if row is None else row[member.row] for x, row in zip(leaves, rows, strict=True)
            ]
            member.training.record(state, jax.tree.unflatten(structure, own), activity)
            return True

        self._each(record)

    def evaluate(self, on_step: OnStep) -> None:
        """Of all jobs at once, when the first asks."""
        if self._evaluated != self.step:
            self.evaluator.start(policy_of(self._state), on_step)
            self._evaluated = self.step

    def _each(self, goes_on: Callable[[Member], bool]) -> None:
        """A failure ends its own job alone. After a signal, all get this far before they save."""
        interrupted = False
        for member in list(self._members):
            try:
                if goes_on(member):
                    continue
                error = None
            except Interrupted:
                interrupted = True
                continue
            except (RunError, OSError) as failure:
                error = failure
            self._members.remove(member)
            member.end(error)
        if interrupted:
            raise Interrupted

    def _status(self) -> Status:
        each = [member.training.status() for member in list(self._members)]
        scores = [status.score for status in each if status.score is not None]
        target, speed = (
            max((s.target for s in each), default=0),
            next((s.speed for s in each), None),
        )
        return Status(self.step, target, speed, float(np.mean(scores)) if scores else None, "each")


def _new_state(config: RunConfig, init: Any, spec: Spec, jobs: int, key: jax.Array) -> Any:
    state = init(config, spec, key)
    each = COPIES_OF_A_STATE * sum(getattr(x, "nbytes", 0) for x in jax.tree.leaves(state))
    each += COPIES_OF_A_STATE * 4 * config.rollout_size * spec.frame_bytes
    if jax.default_backend() != "cpu":
        each += memory.working_bytes(config, spec, policy_of(state)) - memory.SLACK
    if jobs > 1 and jobs * each > free_memory():
        raise TooMany(max(1, free_memory() // each))
    return state


# In turn, as batches of the QR behind orthogonal weights can deadlock XLA's threads on a CPU.
_new_states = vectorized(_new_state, static=("init", "spec", "jobs"), in_turn=True)
