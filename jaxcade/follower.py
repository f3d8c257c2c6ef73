"""A process other than the first. It plays and learns, but writes and decides nothing."""

import signal
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import jax
import numpy as np

from envs import Spec
from jaxcade import parallel
from jaxcade.config import RunConfig
from jaxcade.model import Model
from jaxcade.rivals import Lineup
from jaxcade.rollout import Rollout
from jaxcade.signals import StopRequest
from jaxcade.supply import Supply
from jaxcade.tape import Act

DONE = 1000  # Above every signal's number.


class Dismissed(Exception):
    """Leaves the algorithm's `with` block, as there is no training to do."""


def all_go_on(request: StopRequest, wish: bool = True) -> bool:
    """Whether no process wants to stop. A signal to any of them counts for all."""
    verdict = parallel.largest(request.received or (0 if wish else DONE))
    if 0 < verdict < DONE:
        request.received = signal.Signals(verdict)
    return not verdict


class Follower:
    """Has the methods of `Training`, and meets its collective calls one for one."""

    run = None

    def __init__(self, config: RunConfig, act: Act, spec: Spec, request: StopRequest) -> None:
        self._config, self._act, self._spec, self._request = config, act, spec, request
        self.step, self.resources = 0, ExitStack()

    def restore(self, init: Callable[..., Any]) -> Any:
        config = self._config
        state = init(config, self._spec, jax.random.PRNGKey(config.seed))
        if parallel.largest(0) == DONE:
            raise Dismissed
        state, step = parallel.replicate((state, np.int32(0)), parallel.mesh(config))
        self.step = int(step)
        self._supply = self.resources.enter_context(Supply(config, self._act, self.step))
        return state

    def unfinished(self) -> bool:
        return all_go_on(self._request)

    def collect(self, policy: Model, lineup: Lineup = ()) -> Rollout:
        rollout, self.games = self._supply.next(policy, lineup=lineup)
        return rollout

    def record(self, state: Any, metrics: Mapping[str, Any], activity: str = "") -> None:
        self.step = self._supply.step
