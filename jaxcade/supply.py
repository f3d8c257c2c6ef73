"""A run's stream of rollouts, from groups of envs that step while other work goes on."""

import functools
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from envs import Spec
from jaxcade import parallel
from jaxcade.collector import Collector, Game, OnStep
from jaxcade.config import RunConfig
from jaxcade.errors import RunError
from jaxcade.machine import free_memory, in_bytes
from jaxcade.model import Model
from jaxcade.rollout import Rollout
from jaxcade.tape import Act

BYTES_AN_ENV = 2**20  # An Atari emulator takes about this much; most envs take less.


class _Closed(Exception):
    """Ends a rollout that nobody will learn from."""


class Supply:
    """Each of `env_groups` has a thread, so one group is emulated while another is in inference.

    With `overlap`, rollout n+1 is played while update n runs, by the policy from before that
    update. No result depends on timing: each group has its own envs, key and fixed policy.
    """

    def __init__(self, config: RunConfig, act: Act, step: int = 0, env_state: Any = None) -> None:
        self._config, self._mesh = config, parallel.mesh(config)
        self.step = step  # Agent steps in the rollouts handed out.
        self._closed, self._resources = threading.Event(), ExitStack()
        first, groups = (
            jax.process_index() * config.env_groups,
            jax.process_count() * config.env_groups,
        )
        self._collectors = [
            self._resources.enter_context(
                Collector(config, act, step=step, share=(group, groups), env_state=env_state)
            )
            for group in range(first, first + config.env_groups)
        ]
        self._threads = self._resources.enter_context(ThreadPoolExecutor(config.env_groups, "envs"))
        self._playing: list[Future[Rollout]] = []
        if jax.process_count() > 1 and self.env_state() is not None:
            raise RunError(f"Only one process can save the state of {config.env}. Use one.")

    @property
    def steps_played(self) -> int:
        """Also counts the rollout in progress."""
        return self._collectors[0].step

    def next(self, policy: Model, on_step: OnStep = lambda: None) -> tuple[Rollout, list[Game]]:
        """The next rollout, on every device, and the games that ended in it."""
        config, local = self._config, parallel.local(policy) if self._mesh else policy
        if config.env_groups == 1 and not config.overlap:
            rollout = self._collectors[0].collect(local, on_step)
        else:
            rollout = _join(
                [part.result() for part in self._playing or self._start(local, on_step)]
            )
        games = sorted(game for collector in self._collectors for game in collector.games)
        for collector in self._collectors:
            collector.games.clear()
        if config.overlap:  # The update will overwrite the policy in place.
            self._playing = self._start(_copy(local), on_step)
        self.step += config.rollout_size
        if self._mesh:
            rollout = parallel.gather_rollout(rollout, self._mesh)
            rows = parallel.gather_rows(np.array(games).reshape(-1, 4), config.rollout_size)
            games = sorted(Game(int(s), int(e), score, int(n)) for s, e, score, n in rows.tolist())
        return rollout, games

    def env_state(self) -> Any:
        wait(self._playing)
        states = [collector.env.state() for collector in self._collectors]
        return states[0] and [state for group in states for state in group]

    def _start(self, policy: Model, on_step: OnStep) -> list[Future[Rollout]]:
        def watch() -> None:
            if self._closed.is_set():
                raise _Closed
            on_step()

        return [self._threads.submit(each.collect, policy, watch) for each in self._collectors]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._resources.close()


def require_rollout_fits(config: RunConfig, spec: Spec) -> None:
    rows = config.rollout_steps + spec.stack + 1
    # One rollout is learned from while the next is written, and joining groups copies it.
    copies = 2 + config.overlap + (config.env_groups > 1)
    each = rows * (copies * spec.frame_bytes + 100) + BYTES_AN_ENV * (spec.stack > 1)
    if (need := config.num_envs * each) > free_memory():
        raise RunError(
            f"Rollouts of num_envs={config.num_envs} x rollout_steps={config.rollout_steps} need "
            f"{in_bytes(need)}, but {in_bytes(free_memory())} are free. Lower one of the two."
        )


_copy = jax.jit(functools.partial(jax.tree.map, jnp.copy))


@jax.jit
def _join(parts: list[Rollout]) -> Rollout:
    return jax.tree.map(lambda *x: jnp.concatenate(x, axis=1) if x[0].ndim else x[0], *parts)
