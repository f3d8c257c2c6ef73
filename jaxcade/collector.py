"""Plays a policy in a batch of envs. Only the newest frame goes to the device each step."""

import functools
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import envs
from jaxcade import RunError
from envs.pool import PoolEnv
from envs.versus import Versus
from jaxcade.collect.partial_rollout import (
    Act,
    Outcomes,
    PartialRollout,
    blank,
    choose,
    choose_packed,
    finish,
    finish_packed,
    packed,
)
from jaxcade.compilation import compiled, prepare_compiler, uncached
from jaxcade.config import RunConfig
from jaxcade.distributed.machine import cores
from jaxcade.distributed.stacked import Stacked, of_job, per_job, side_by_side, stack
from jaxcade.model import Model
from jaxcade.rivals import Lineup, Rivals
from jaxcade.rollout import Rollout

OnStep = Callable[[], None]

EVALUATION_STEPS, EVALUATION_STEPS_ON_DEVICE = 16, 128  # Between two looks at what has ended.


class Episode(NamedTuple):
    """A whole episode as it is scored, which on Atari spans all lives."""

    step: int  # The agent step at which it ended.
    env: int
    score: float
    length: int
    opponent: int = 0  # Its number in the lineup, if there was one.
    truncated: bool = False  # It hit the time limit.
    info: Mapping[str, float] = {}  # The numbers in the env's last `info`.

    @property
    def numbers(self) -> dict[str, float]:
        """By the names that their metrics have after `episode_` or `eval_`."""
        own = {"return": self.score, "length": self.length, "truncated": self.truncated}
        return own | {"info_" * (key in (*own, "step")) + key: x for key, x in self.info.items()}


Game = Episode  # The name that algorithm files import.


class Order(NamedTuple):
    policy: Model
    lineup: Lineup
    version: int  # The rollouts that the policy has learned from.


class Played(NamedTuple):
    rollout: Rollout
    episodes: list[Episode]
    version: int


class Collector:
    """`collect(policy)` gives the next rollout. Each episode that ends is appended to `games`.

    `share=(i, n)` plays only the i-th of n equal groups of the run's envs. With `evaluation_envs`
    it plays whole episodes on that many envs that training never uses, with other seeds in each
    `evaluation_round`.
    """

    def __init__(
        self,
        config: RunConfig,
        act: Act,
        *,
        step: int = 0,
        share: tuple[int, int] = (0, 1),
        env_state: Any = None,
        evaluation_envs: int | None = None,
        evaluation_round: int = 0,
        greedy: bool = False,
        render: bool = False,
        threads: int | None = None,
    ) -> None:
        prepare_compiler()
        evaluation = evaluation_envs is not None
        self._config, self._act, self._greedy = config, act, greedy
        count = evaluation_envs or config.num_envs // share[1]
        self._own = range(share[0] * count, (share[0] + 1) * count)
        how: Any = {"evaluation": evaluation, "step": evaluation_round if evaluation else step}
        self._seeds = per_job(
            config.seed,
            lambda seed: np.array(envs.seeds(seed, self._own.stop, **how)[-count:], np.int32),
        )
        self.env = envs.make(
            config.env,
            config.env_options,
            of_job(self._seeds, 0).tolist(),
            cores=threads or cores(),
            evaluation=evaluation,
            render=render,
        )
        self._dynamics = getattr(self.env, "dynamics", None)  # Of an env that is written in JAX.
        self._saved = [each for each in env_state or () if each] if self._dynamics else []
        if env_state is not None:
            self.env.load_state(env_state)
        self._steps = config.rollout_steps
        if evaluation:
            self._steps = EVALUATION_STEPS_ON_DEVICE if self._dynamics else EVALUATION_STEPS
        self.spec, self.step, self.games = self.env.spec, step, list[Episode]()
        stream = 1 + evaluation + 2 * (share[0] + evaluation_round)
        self._stream = per_job(config.seed, lambda seed: np.array([seed, stream], np.uint32))
        self._rivals: Rivals | None = None
        self._partial: PartialRollout | None = None
        self._packet: Array | None = None  # The newest frame, on the device.
        self._next_action: Array | None = None
        self._acts_ahead = config.act_ahead and not evaluation
        # The length and score of each env's episode so far. Several jobs' envs lie side by side.
        self._totals = np.zeros((2, side_by_side(self._seeds).size))
        self._scan: Callable[..., Any] | None = None
        if not evaluation and not self._dynamics and scans(config):
            self._handle, traced_step = cast(PoolEnv, self.env).traced()

            def scan_of_pool(config: RunConfig, policy: Model, part: Any, *pool: Any) -> Any:
                return _scan(config, policy, part, pool[0], pool[1], act, traced_step, False)

            self._scan = compiled(donate=("part",))(scan_of_pool)

    def collect(
        self, policy: Model, on_step: OnStep = lambda: None, lineup: Lineup = ()
    ) -> Rollout:
        """`on_step` may raise to abandon the rollout, after which the collector is unusable.

        In a game for two, a `lineup` takes the place of the protocol's opponent.
        """
        rollout, episodes, _ = self.play(Order(policy, lineup, 0), on_step)
        self.games += episodes
        return rollout

    def play(self, order: Order, on_step: OnStep = lambda: None) -> Played:
        policy, lineup, version = order
        config, start, part = self._config, self.step, self._partial
        if lineup:
            if not self._rivals:
                seed = [*self._stream.tolist(), start]
                self._rivals = Rivals(config, self._act, self._own, seed)
                cast(Versus, self.env).opponent = self._rivals
            self._rivals.assign(policy, lineup)
        if not part:
            if self._dynamics:
                self._handle, self._last = _begin(config, self._dynamics, self._seeds)
            else:
                self._last = self.env.reset()
            part = blank(
                config, self._act, self._steps, policy, self._last.frame, self._stream, start
            )
            self._require_actions(of_job(part.chosen[0], 0).shape[1:])
            part = self._resumed(part) if self._saved else part
        play = self._play_compiled if self._scan else self._play_on_host
        play = self._play_on_device if self._dynamics else play
        self._partial, rollout, outcomes, infos = play(policy, part, on_step)
        episodes = self._ended(Outcomes(*outcomes.swapaxes(0, 1)), infos, start)
        return Played(rollout, episodes, version)

    def env_state(self, job: int = 0) -> Any:
        """What must outlive the process, as a list with an entry for each env, or None.

        Of a JAX env that is all there is, so that a resumed run goes on as if it had not stopped.
        """
        if not self._dynamics:
            return self.env.state()
        count = len(self._own)
        if not self._partial:
            return [self._saved[job] if self._saved else None, *[None] * (count - 1)]
        arrays = of_job(jax.tree.leaves((self._partial, self._handle, self._last)), job)
        return [(arrays, self._totals[:, job * count :][:, :count]), *[None] * (count - 1)]

    def _resumed(self, part: PartialRollout) -> PartialRollout:
        arrays, totals = zip(*self._saved, strict=True)
        leaves = stack(arrays) if isinstance(self._seeds, Stacked) else jax.device_put(arrays[0])
        self._totals[:, : len(totals) * len(self._own)] = np.concatenate(totals, axis=1)
        structure = jax.tree.structure((part, self._handle, self._last))
        part, self._handle, self._last = jax.tree.unflatten(structure, leaves)
        return part

    def _require_actions(self, shape: tuple[int, ...]) -> None:
        spec, count = self.spec, len(self._own)
        expected = (count, spec.actions) if spec.continuous else (count,)
        if shape != expected and (not spec.factors or shape != (count, len(spec.factors))):
            raise RunError(f"`act` gives actions of the shape {shape}. It must give {expected}.")

    def _play_on_host(self, policy: Model, part: PartialRollout, on_step: OnStep) -> Any:
        config, last, steps, infos = self._config, self._last, [], []
        choose = functools.partial(choose_packed, config, self._act, self._greedy, policy)
        for row in range(self._steps):
            action, self._next_action = self._next_action, None
            if action is None:
                fresh = row or self._packet is None
                part, action = choose(part, self._packed(last) if fresh else self._packet)
            last = self.env.step(np.asarray(action))
            steps.append(_outcome(last) + ((self._rivals.numbers.copy(),) if self._rivals else ()))
            infos.append(last.info)
            self.step += config.num_envs
            on_step()
        outcomes, self._last = np.array(steps, np.float32), last
        part, rollout, self._packet = finish_packed(config, part, self._packed(last, outcomes))
        if self._acts_ahead:  # It is queued before the update, so the envs step while that runs.
            part, self._next_action = choose(part, self._packet)
        return part, rollout, outcomes, infos

    def _packed(self, step: envs.Step, *more: np.ndarray) -> np.ndarray:
        pairs = zip(step.frame, self.spec.frame, strict=True)
        return packed([x.astype(part.dtype, copy=False) for x, part in pairs], step.first, *more)

    def _play_compiled(self, policy: Model, part: PartialRollout, on_step: OnStep) -> Any:
        assert self._scan
        # The code names this very pool, so no later run could use it.
        with uncached() if self._partial is None else nullcontext():
            self._handle, self._last, part, rollout, outcomes, _ = self._scan(
                self._config, policy, part, self._handle, self._last
            )
        outcomes = np.asarray(outcomes)  # Waits, so that the pool outlives the call.
        cast(PoolEnv, self.env).spaces.check(np.asarray(rollout.action))
        self.step += self._config.rollout_size
        on_step()
        return part, rollout, outcomes, [{}] * self._steps

    def _play_on_device(self, policy: Model, part: PartialRollout, on_step: OnStep) -> Any:
        """`on_step` comes first, so that a stop leaves the envs where the learner is."""
        on_step()
        how = {"act": self._act, "advance": self._dynamics.advance, "greedy": self._greedy}  # type: ignore[union-attr]
        self._handle, self._last, part, rollout, outcomes, info = _scan_on_device(
            self._config, policy, part, self._handle, self._last, **how
        )
        self.step += self._steps * self._config.num_envs
        columns = {key: side_by_side(column) for key, column in info.items()}
        infos = [{key: x[row] for key, x in columns.items()} for row in range(self._steps)]
        return part, rollout, side_by_side(outcomes), infos

    def _ended(self, outcomes: Outcomes, infos: list[Any], start: int) -> list[Episode]:
        totals = self._totals + np.stack([outcomes.valid, outcomes.score], 1).cumsum(0, float)
        counted, episodes = np.zeros(self._totals.shape), []
        for row, env in np.argwhere(outcomes.game_over).tolist():
            length, score = (totals[row, :, env] - counted[:, env]).tolist()
            counted[:, env] = totals[row, :, env]
            step = start + (row + 1) * self._config.num_envs
            opponent = int(outcomes.opponent[row, env]) if self._rivals else 0
            cut = bool(outcomes.truncated[row, env])
            info = {key: float(x[env]) for key, x in infos[row].items() if np.isfinite(x[env])}
            own = self._own.start + env
            episodes.append(Episode(step, own, score, int(length), opponent, cut, info))
        self._totals = totals[-1] - counted
        return episodes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scan = None
        self.env.close()


def scans(config: RunConfig) -> bool:
    """By default where it is known to pay: on a CPU, for envs that cost less than Python."""
    if config.xla_rollout is not None or config.act_ahead:
        return bool(config.xla_rollout)
    env = envs.describe(config.env, config.env_options)
    return env.traceable and env.family in envs.CHEAP and jax.default_backend() == "cpu"


def _outcome(step: envs.Step) -> tuple[np.ndarray, ...]:
    """One row of `Outcomes`."""
    return step.reward, step.terminated, step.truncated, step.valid, step.score, step.game_over


def _scan(
    config: RunConfig,
    policy: Model,
    part: PartialRollout,
    handle: Any,
    last: envs.Step,
    act: Act,
    advance: Callable[..., Any],
    greedy: bool,
) -> tuple[Any, ...]:
    """The host's loop as one `lax.scan`, through EnvPool's XLA interface or a JAX env."""

    def step(carry: tuple[Any, ...], row: Array) -> tuple[tuple[Any, ...], Any]:
        handle, last, part = carry
        part = part._replace(row=row)  # Known to be the same in all jobs, which spares a scatter.
        part, action = choose(config, act, greedy, policy, part, last.frame, last.first)
        handle, last = advance(handle, last, action)
        return (handle, last, part), (jnp.array(_outcome(last), jnp.float32), last.info)

    rows = jnp.arange(len(part.chosen[0]))
    (handle, last, part), (outcomes, info) = jax.lax.scan(step, (handle, last, part), rows)
    return handle, last, *finish(config, part, last.frame, last.first, outcomes), outcomes, info


_scan_on_device = compiled(static=("act", "advance", "greedy"), donate=("part",))(_scan)


@compiled(static=("dynamics",))
def _begin(config: RunConfig, dynamics: Any, seeds: Any) -> tuple[Any, envs.Step]:
    return dynamics.begin(seeds)
