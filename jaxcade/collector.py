"""Plays a policy in a batch of envs. Only the newest frame goes to the device each step."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import envs
from envs.pool import PoolEnv
from envs.versus import Versus
from jaxcade import tape
from jaxcade.compilation import compiled, prepare_compiler, uncached
from jaxcade.config import RunConfig
from jaxcade.machine import cores
from jaxcade.model import Model
from jaxcade.rivals import Lineup, Rivals
from jaxcade.rollout import Rollout
from jaxcade.tape import Act, Tape

OnStep = Callable[[], None]

EVALUATION_ROLLOUT_STEPS = 16


class Game(NamedTuple):
    step: int  # The agent step at which it ended.
    env: int
    score: float
    length: int
    opponent: int = 0  # Its number in the lineup, if there was one.


class Order(NamedTuple):
    """What a learner asks a collector for."""

    policy: Model
    lineup: Lineup
    version: int  # The rollouts that the policy has learned from.


class Played(NamedTuple):
    rollout: Rollout
    games: list[Game]
    version: int


class Collector:
    """`collect(policy)` gives the next rollout. Each game that ends is appended to `games`.

    `share=(i, n)` plays only the i-th of n equal groups of the run's envs. With `evaluation_envs`
    it plays whole games on that many envs that training never uses.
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
        greedy: bool = False,
        render: bool = False,
        threads: int | None = None,
    ) -> None:
        prepare_compiler()
        evaluation = evaluation_envs is not None
        self._config, self._act, self._greedy = config, act, greedy
        self._steps = EVALUATION_ROLLOUT_STEPS if evaluation else config.rollout_steps
        count = evaluation_envs or config.num_envs // share[1]
        self._own = range(share[0] * count, (share[0] + 1) * count)
        seeds = envs.seeds(
            config.seed, self._own.stop, evaluation=evaluation, step=0 if evaluation else step
        )
        self.env = envs.make(
            config.env,
            config.env_options,
            seeds[-count:],
            cores=threads or cores(),
            evaluation=evaluation,
            render=render,
        )
        if env_state is not None:
            self.env.load_state(env_state)
        self.spec, self.step, self.games = self.env.spec, step, list[Game]()
        self._stream = np.array([config.seed, 1 + evaluation + 2 * share[0]], np.uint32)
        self._rivals: Rivals | None = None
        self._tape: Tape | None = None
        self._totals = np.zeros((2, count))  # The length and score of each env's game so far.
        self._scan: Callable[..., Any] | None = None
        if not evaluation and scans(config):
            self._handle, traced_step = cast(PoolEnv, self.env).traced()
            self._scan = compiled(donate=("written",))(functools.partial(_scan, act, traced_step))

    def collect(
        self, policy: Model, on_step: OnStep = lambda: None, lineup: Lineup = ()
    ) -> Rollout:
        """`on_step` may raise to abandon the rollout, after which the collector is unusable.

        In a game for two, a `lineup` takes the place of the protocol's opponent.
        """
        config, start, written = self._config, self.step, self._tape
        if lineup:
            if not self._rivals:
                seed = [*self._stream.tolist(), start]
                self._rivals = Rivals(config, self._act, self._own, seed)
                cast(Versus, self.env).opponent = self._rivals
            self._rivals.assign(policy, lineup)
        if not written:
            self._last: envs.Step = self.env.reset()
            written = tape.blank(
                config, self._act, self._steps, policy, self._last.frame, self._stream, start
            )
        play = self._play_compiled if self._scan else self._play_on_host
        self._tape, rollout, outcomes = play(policy, written, on_step)
        self._count(outcomes, start)
        return rollout

    def play(self, order: Order, on_step: OnStep = lambda: None) -> Played:
        rollout = self.collect(order.policy, on_step, order.lineup)
        games, self.games = self.games, []
        return Played(rollout, games, order.version)

    def _play_on_host(
        self, policy: Model, written: Tape, on_step: OnStep
    ) -> tuple[Tape, Rollout, np.ndarray]:
        config, last, steps = self._config, self._last, []
        for _ in range(self._steps):
            written, action = tape.choose(
                config, self._act, self._greedy, policy, written, last.frame, last.first
            )
            last = self.env.step(np.asarray(action))
            steps.append(_outcome(last) + ((self._rivals.numbers.copy(),) if self._rivals else ()))
            self.step += config.num_envs
            on_step()
        outcomes, self._last = np.array(steps, np.float32), last
        return *tape.finish(config, written, last.frame, last.first, outcomes[:, :4]), outcomes

    def _play_compiled(
        self, policy: Model, written: Tape, on_step: OnStep
    ) -> tuple[Tape, Rollout, np.ndarray]:
        assert self._scan
        # The code names this very pool, so no later run could use it.
        with uncached() if self._tape is None else nullcontext():
            self._handle, self._last, written, rollout, outcomes = self._scan(
                self._config, policy, written, self._handle, self._last
            )
        outcomes = np.asarray(outcomes)  # Waits, so that the pool outlives the call.
        cast(PoolEnv, self.env).spaces.check(np.asarray(rollout.action))
        self.step += self._config.rollout_size
        on_step()
        return written, rollout, outcomes

    def _count(self, outcomes: np.ndarray, start: int) -> None:
        totals = self._totals + outcomes[:, 3:5].cumsum(0, float)
        counted, (rows, ended) = np.zeros(self._totals.shape), outcomes[:, 5].nonzero()
        for row, env in zip(rows.tolist(), ended.tolist(), strict=True):
            length, score = (totals[row, :, env] - counted[:, env]).tolist()
            counted[:, env] = totals[row, :, env]
            step = start + (row + 1) * self._config.num_envs
            opponent = int(outcomes[row, 6, env]) if self._rivals else 0
            self.games.append(Game(step, self._own[env], score, int(length), opponent))
        self._totals = totals[-1] - counted

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scan = None
        self.env.close()


def scans(config: RunConfig) -> bool:
    """By default where it is known to pay: on a CPU, for envs that cost less than Python."""
    if config.xla_rollout is not None:
        return config.xla_rollout
    env = envs.describe(config.env, config.env_options)
    return env.traceable and env.family in envs.CHEAP and jax.default_backend() == "cpu"


def _outcome(step: envs.Step) -> tuple[np.ndarray, ...]:
    return step.reward, step.terminated, step.truncated, step.valid, step.score, step.game_over


def _scan(
    act: Act,
    traced_step: Callable[..., Any],
    config: RunConfig,
    policy: Model,
    written: Tape,
    handle: Array,
    last: envs.Step,
) -> tuple[Any, ...]:
    """The host's loop as one `lax.scan`, through EnvPool's XLA interface."""

    def step(carry: tuple[Any, ...], _: None) -> tuple[tuple[Any, ...], Array]:
        handle, last, written = carry
        written, action = tape.choose(config, act, False, policy, written, last.frame, last.first)
        handle, last = traced_step(handle, last, action)
        return (handle, last, written), jnp.array(_outcome(last), jnp.float32)

    carry, outcomes = jax.lax.scan(step, (handle, last, written), length=config.rollout_steps)
    handle, last, written = carry
    finished = tape.finish(config, written, last.frame, last.first, outcomes[:, :4])
    return handle, last, *finished, outcomes
