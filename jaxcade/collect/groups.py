"""A run's stream of rollouts, from groups of envs that step while other work goes on."""

import abc
import functools
import threading
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

import jax
import jax.numpy as jnp

from jaxcade import RunError
from envs import Spec
from jaxcade.collect.partial_rollout import Act
from jaxcade.collector import Collector, Episode, OnStep, Order, Played
from jaxcade.config import RunConfig
from jaxcade.distributed import devices
from jaxcade.distributed.machine import free_memory, in_bytes
from jaxcade.distributed.memory import rollout_bytes
from jaxcade.model import Model
from jaxcade.rivals import Lineup
from jaxcade.rollout import Rollout

BYTES_AN_ENV = 2**20  # An Atari emulator takes about this much; most envs take less.
LARGE_FRAME = 2**20
POLL_SECONDS = 0.1


class EnvGroups(ExitStack, abc.ABC):
    """Keeps `overlap` rollouts on order beyond the one that is being learned from.

    Every group of envs, in a thread or on Ray, plays its share of each order in turn. No result
    depends on timing: a group has its own envs and key, and an order fixes the policy.
    """

    def __init__(self, config: RunConfig, step: int, env_state: Any) -> None:
        super().__init__()
        self._config, self._mesh = config, devices.mesh(config)
        self.step = step  # Agent steps in the rollouts handed out.
        self.metrics: dict[str, float] = {}  # Of the last of them.
        size, self._ordered = config.num_envs // config.groups, deque[list[Future[Any]]]()
        self._states = [env_state and env_state[i * size :][:size] for i in range(config.groups)]

    @property
    def steps_played(self) -> int:
        return self.step

    def next(
        self, policy: Model, on_step: OnStep = lambda: None, lineup: Lineup = ()
    ) -> tuple[Rollout, list[Episode]]:
        """The next rollout, on every device, and the episodes that ended in it."""
        if self._mesh:
            policy, lineup = devices.local((policy, lineup))
        parts = self._play(Order(policy, lineup, self.step // self._config.rollout_size), on_step)
        rollout = _join([part.rollout for part in parts]) if len(parts) > 1 else parts[0].rollout
        episodes = [episode for part in parts for episode in part.episodes]
        self.step += self._config.rollout_size
        if self._mesh:
            rollout = devices.gather_rollout(rollout, self._mesh)
            episodes = [Episode(*fields) for each in devices.gather(episodes) for fields in each]
        return rollout, sorted(episodes)

    def env_state(self) -> Any:
        return self._states[0] and [state for group in self._states for state in group]

    def _play(self, order: Order, on_step: OnStep) -> list[Played]:
        order = order._replace(policy=_copy(order.policy))  # The update overwrites it in place.
        while len(self._ordered) <= self._config.lag:
            step = self.step + len(self._ordered) * self._config.rollout_size
            self._ordered.append(self._submit(order, step))
        wait_for(self._ordered[0], on_step)
        parts = [self._result(future) for future in self._ordered.popleft()]
        self.metrics = {"policy_lag": max(order.version - part.version for part in parts)}
        return parts

    @abc.abstractmethod
    def _submit(self, order: Order, step: int) -> list[Future[Any]]: ...

    def _result(self, future: Future[Any]) -> Any:
        return future.result()


class LocalGroups(EnvGroups):
    """Each of `env_groups` has a thread, so one group is emulated while another is in inference."""

    def __init__(self, config: RunConfig, act: Act, step: int = 0, env_state: Any = None) -> None:
        super().__init__(config, step, env_state)
        first, enter = jax.process_index() * config.env_groups, self.enter_context
        make = functools.partial(Collector, config, act, step=step)
        self._collectors = [
            enter(make(share=(i, config.groups), env_state=self._states[i]))
            for i in range(first, first + config.env_groups)
        ]
        if jax.process_count() > 1 and self._collectors[0].env_state() is not None:
            self.close()
            raise RunError(f"Only one process can save the state of {config.env}. Use one.")
        self._threads = {each: enter(ThreadPoolExecutor(1, "envs")) for each in self._collectors}
        self._closed = threading.Event()
        self.callback(self._closed.set)

    @property
    def steps_played(self) -> int:
        """Also counts the rollout in progress."""
        return self._collectors[0].step

    def env_state(self) -> Any:
        self._states = [thread.submit(c.env_state).result() for c, thread in self._threads.items()]
        return super().env_state()

    def _play(self, order: Order, on_step: OnStep) -> list[Played]:
        if self._config.env_groups == 1 and not self._config.lag:
            return [self._collectors[0].play(order, on_step)]
        return super()._play(order, on_step)

    def _submit(self, order: Order, step: int) -> list[Future[Any]]:
        return [thread.submit(c.play, order, self._watch) for c, thread in self._threads.items()]

    def _watch(self) -> None:
        if self._closed.is_set():
            raise RunError("Nobody will learn from this rollout.")


def wait_for(futures: Iterable[Future[Any]], on_step: OnStep) -> None:
    while wait(futures, POLL_SECONDS).not_done:
        on_step()
    on_step()  # A signal to the whole job may be why they have failed.


def require_rollout_fits(config: RunConfig, spec: Spec) -> None:
    emulators = config.num_envs * BYTES_AN_ENV * (spec.stack > 1)
    if (need := rollout_bytes(config, spec) + emulators) > free_memory():
        if spec.frame_bytes > LARGE_FRAME:
            raise RunError(
                f"One observation of {config.env} takes {in_bytes(spec.frame_bytes)}, as arrays of "
                f"{[part.shape for part in spec.frame]}, so its rollouts need {in_bytes(need)}. "
                "Shrink the observation. A Discrete one is one-hot: split it into a MultiDiscrete."
            )
        raise RunError(
            f"Rollouts of num_envs={config.num_envs} x rollout_steps={config.rollout_steps} need "
            f"{in_bytes(need)}, but {in_bytes(free_memory())} are free. Lower one of the two"
            + (", or overlap." if config.lag else ".")
        )


_copy = jax.jit(functools.partial(jax.tree.map, jnp.copy))


@jax.jit
def _join(parts: list[Rollout]) -> Rollout:
    return jax.tree.map(lambda *x: jnp.concatenate(x, axis=1) if x[0].ndim else x[0], *parts)
