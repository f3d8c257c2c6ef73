"""Collectors and an evaluator as Ray actors. Ray queues their calls, and restarts the dead."""

import uuid
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

import jax

import envs
from jaxcade import cluster
from jaxcade.algorithm import find_algorithm, name_of, policy_template
from jaxcade.collector import Collector, Order, Played
from jaxcade.config import RunConfig, build, to_dict
from jaxcade.errors import RunError
from jaxcade.evaluation import examine
from jaxcade.identity import identify
from jaxcade.model import Model
from jaxcade.progress import say
from jaxcade.tape import Act

RETRIES = 3  # Of one call. A crash that the call itself causes would otherwise repeat for ever.


class Actors:
    """The learner's side. Models travel as bare arrays, as each side compiles for its own."""

    def __init__(self, config: RunConfig, act: Act, step: int, env_state: Any) -> None:
        self._lives: dict[int, str] = {}
        self._python_env = bool(envs.describe(config.env, config.env_options).modules)
        with ExitStack() as stack:
            ray = self._ray = stack.enter_context(
                cluster.connected(config.ray_address, config.collectors)
            )
            actor = ray.remote(max_restarts=-1, max_task_retries=RETRIES)(Worker)
            run = name_of(type(config)), to_dict(config), _source(config), env_state

            def hire(group: int, cpus: int) -> Any:
                worker = actor.options(num_cpus=cpus).remote(*run, group)
                stack.callback(ray.kill, worker)
                return worker

            self._collectors = [hire(group, 1) for group in range(config.collectors)]
            self._evaluator = hire(-1, 0) if config.eval.episodes else None
            self.close = stack.pop_all().close

    def play(self, order: Order, step: int) -> list[Future[Played]]:
        sent = self._ray.put(jax.tree.map(_arrays, order, is_leaf=lambda x: isinstance(x, Model)))
        return [each.play.remote(sent, step).future() for each in self._collectors]

    def examine(self, policy: Model) -> Future[dict[str, float]]:
        assert self._evaluator
        return self._evaluator.examine.remote(_arrays(policy)).future()

    def env_states(self) -> list[Any]:
        if not self._python_env:  # Only those have any, and saving should not need the actors.
            return [None]
        asked = [each.env_state.remote().future() for each in self._collectors]
        return [self.result(future) for future in asked]

    def result(self, future: Future[Any]) -> Any:
        errors = self._ray.exceptions
        try:
            group, life, result = future.result()
        except errors.RayTaskError as error:
            raise (
                error.cause if isinstance(error.cause, envs.EnvError | RunError) else error
            ) from None
        except errors.RayError as error:
            raise RunError(f"A collector cannot be kept alive. {error}") from None
        if self._lives.setdefault(group, life) != life:
            say(f"{f'Collector {group}' if group >= 0 else 'The evaluator'} has been replaced.")
            self._lives[group] = life
        return result


class Worker:
    """Answers with its group, a token of this life of its process, and the result."""

    def __init__(
        self, name: str, settings: dict[str, Any], source: str, env_state: Any, group: int
    ) -> None:
        jax.config.update("jax_platforms", "cpu")
        self._algorithm = find_algorithm(name)
        self._config = config = build(self._algorithm.Config, settings)
        self._same_source = _source(config) == source
        self._structure, self._env_state = jax.tree.structure(policy_template(config)), env_state
        self._signature = group, uuid.uuid4().hex
        self._collector: Collector | None = None

    def play(self, order: Any, step: int) -> tuple[Any, ...]:
        """A new collector starts at `step`, on fresh seeds, as a resumed run does."""
        self._collector = self._collector or Collector(
            self._config,
            self._algorithm.act,
            step=step,
            share=(self._signature[0], self._config.groups),
            env_state=self._env_state,
            threads=1,
        )
        lineup = [(number, arrays and self._model(arrays)) for number, arrays in order.lineup]
        played = self._collector.play(Order(self._model(order.policy), lineup, order.version))
        return *self._signature, played._replace(rollout=jax.device_get(played.rollout))

    def examine(self, arrays: list[Any]) -> tuple[Any, ...]:
        return *self._signature, examine(self._config, self._algorithm.act, self._model(arrays))

    def env_state(self) -> tuple[Any, ...]:
        group, count = self._signature[0], self._config.num_envs // self._config.groups
        given = self._env_state and self._env_state[group * count : (group + 1) * count]
        return *self._signature, self._collector.env.state() if self._collector else given

    def _model(self, arrays: list[Any]) -> Model:
        if not self._same_source:
            raise RunError(
                "A collector has other source code than the learner. Give every node the same "
                "checkout or, after an edit, go on with resume=continue."
            )
        return jax.tree.unflatten(self._structure, jax.device_put(arrays))


def _arrays(x: Any) -> Any:
    return jax.device_get(jax.tree.leaves(x)) if isinstance(x, Model) else x


def _source(config: RunConfig) -> str:
    return identify(
        type(config), None, envs.describe(config.env, config.env_options).modules
    ).source
