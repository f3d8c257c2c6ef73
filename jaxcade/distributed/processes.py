"""The processes of a run other than the first. They play and learn, but write nothing."""

import signal
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import jax

import envs
from jaxcade.collect.groups import LocalGroups
from jaxcade.collect.partial_rollout import Act
from jaxcade.config import RunConfig
from jaxcade.distributed import devices
from jaxcade.launch.signals import StopRequest
from jaxcade.model import Model
from jaxcade.rivals import Lineup
from jaxcade.rollout import Rollout


class NothingToTrain(Exception):
    """Leaves the algorithm's `with` block before its loop."""


def all_go_on(request: StopRequest, wish: bool = True) -> bool:
    """Whether no process wants to stop. A signal to any of them counts for all."""
    signals, wishes = zip(*devices.gather((request.received or 0, wish)), strict=True)
    if any(signals):
        request.received = signal.Signals(max(signals))
    return all(wishes) and not any(signals)


class SecondaryTraining:
    """Has the methods of `Training`, and meets its collective calls one for one."""

    run = None

    def __init__(self, config: RunConfig, act: Act, request: StopRequest) -> None:
        self._config, self._act, self._request = config, act, request
        self.resources = ExitStack()

    def restore(self, init: Callable[..., Any]) -> Any:
        config = self._config
        spec = envs.describe(config.env, config.env_options).spec
        state = init(config, spec, jax.random.PRNGKey(config.seed))
        self.step = devices.gather(None)[0]
        if self.step is None:
            raise NothingToTrain
        self._groups = self.resources.enter_context(LocalGroups(config, self._act, self.step))
        return devices.replicate(state, devices.mesh(config))

    def unfinished(self) -> bool:
        return all_go_on(self._request)

    def collect(self, policy: Model, lineup: Lineup = ()) -> Rollout:
        rollout, self.games = self._groups.next(policy, lineup=lineup)
        return rollout

    def record(self, state: Any, metrics: Mapping[str, Any], activity: str = "") -> None:
        self.step = self._groups.step
