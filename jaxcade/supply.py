"""A run's stream of rollouts, from groups of envs that step while other work goes on."""

import functools
import threading
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from envs import Spec
from jaxcade import parallel
from jaxcade.collector import Collector, Game, OnStep, Order, Played
from jaxcade.config import RunConfig
from jaxcade.errors import RunError
from jaxcade.machine import free_memory, in_bytes
from jaxcade.model import Model
from jaxcade.remote import Actors
from jaxcade.rivals import Lineup
from jaxcade.rollout import Rollout
from jaxcade.tape import Act

BYTES_AN_ENV = 2**20  # An Atari emulator takes about this much; most envs take less.
POLL_SECONDS = 0.1


class Supply:
    """Keeps `overlap` rollouts on order beyond the one that is being learned from.

    Every group of envs, in a thread or on Ray, plays its share of each order in turn. No result
    depends on timing: a group has its own envs and key, and an order fixes the policy.
    """

    def __init__(self, config: RunConfig, act: Act, step: int = 0, env_state: Any = None) -> None:
        self._config, self._mesh = config, parallel.mesh(config)
        self.step = step  # Agent steps in the rollouts handed out.
        self.metrics: dict[str, float] = {}  # Of the last of them.
        count = config.num_envs // config.groups
        states = [env_state and env_state[i : i + count] for i in range(0, config.num_envs, count)]
        self.crew: Actors | Threads
        self.crew = (
            Actors(config, states) if config.collectors else Threads(config, act, step, states)
        )
        self._ordered = deque[list[Future[Played]]]()
        if jax.process_count() > 1 and self.env_state() is not None:
            self.crew.close()
            raise RunError(f"Only one process can save the state of {config.env}. Use one.")

    @property
    def steps_played(self) -> int:
        """Also counts the rollout in progress, if that is played here."""
        return self.crew.collectors[0].step if isinstance(self.crew, Threads) else self.step

    def next(
        self, policy: Model, on_step: OnStep = lambda: None, lineup: Lineup = ()
    ) -> tuple[Rollout, list[Game]]:
        """The next rollout, on every device, and the games that ended in it."""
        config, version = self._config, self.step // self._config.rollout_size
        if self._mesh:
            policy, lineup = parallel.local((policy, lineup))
        if isinstance(self.crew, Threads) and config.env_groups == 1 and not config.lag:
            parts = [self.crew.collectors[0].play(Order(policy, lineup, version), on_step)]
        else:
            order = Order(_copy(policy), lineup, version)  # The update overwrites it in place.
            while len(self._ordered) <= config.lag:
                step = self.step + len(self._ordered) * config.rollout_size
                self._ordered.append(self.crew.play(order, step))
            parts = self.results(self._ordered[0], on_step)
            self._ordered.popleft()
            self.metrics = {"policy_lag": max(version - part.version for part in parts)}
        rollout = _join([part.rollout for part in parts]) if len(parts) > 1 else parts[0].rollout
        games = sorted(game for part in parts for game in part.games)
        self.step += config.rollout_size
        if self._mesh:
            rollout = parallel.gather_rollout(rollout, self._mesh)
        if jax.process_count() > 1:
            rows = parallel.gather_rows(np.array(games).reshape(-1, 5), config.rollout_size)
            games = sorted(
                Game(int(s), int(e), x, int(n), int(o)) for s, e, x, n, o in rows.tolist()
            )
        return rollout, games

    def env_state(self) -> Any:
        states = self.crew.env_states()
        return states[0] and [state for group in states for state in group]

    def results(self, futures: Iterable[Future[Any]], on_step: OnStep) -> list[Any]:
        while wait(futures, POLL_SECONDS).not_done:
            on_step()
        on_step()  # A signal to the whole job may be why they have failed.
        return [self.crew.result(future) for future in futures]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.crew.close()


class Threads:
    """Each of `env_groups` has a thread, so one group is emulated while another is in inference."""

    def __init__(self, config: RunConfig, act: Act, step: int, states: list[Any]) -> None:
        self._closed, self._resources = threading.Event(), ExitStack()
        first, enter = jax.process_index() * config.env_groups, self._resources.enter_context
        self.collectors = [
            enter(Collector(config, act, step=step, share=(i, config.groups), env_state=states[i]))
            for i in range(first, first + config.env_groups)
        ]
        self._threads = {each: enter(ThreadPoolExecutor(1, "envs")) for each in self.collectors}

    def play(self, order: Order, step: int) -> list[Future[Played]]:
        return [
            thread.submit(each.play, order, self._watch) for each, thread in self._threads.items()
        ]

    def result(self, future: Future[Any]) -> Any:
        return future.result()

    def env_states(self) -> list[Any]:
        return [thread.submit(each.env.state).result() for each, thread in self._threads.items()]

    def _watch(self) -> None:
        if self._closed.is_set():
            raise RunError("Nobody will learn from this rollout.")

    def close(self) -> None:
        self._closed.set()
        self._resources.close()


def require_rollout_fits(config: RunConfig, spec: Spec) -> None:
    rows = config.rollout_steps + spec.stack + 1
    # One rollout is learned from while the next is written, and joining groups copies it.
    copies = 2 + config.lag + (config.groups > 1)
    each = rows * (copies * spec.frame_bytes + 100) + BYTES_AN_ENV * (spec.stack > 1)
    if (need := config.num_envs * each) > free_memory():
        raise RunError(
            f"Rollouts of num_envs={config.num_envs} x rollout_steps={config.rollout_steps} need "
            f"{in_bytes(need)}, but {in_bytes(free_memory())} are free. Lower one of the two"
            + (", or overlap." if config.lag else ".")
        )


_copy = jax.jit(functools.partial(jax.tree.map, jnp.copy))


@jax.jit
def _join(parts: list[Rollout]) -> Rollout:
    return jax.tree.map(lambda *x: jnp.concatenate(x, axis=1) if x[0].ndim else x[0], *parts)
