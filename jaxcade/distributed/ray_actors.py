"""Collectors and an evaluator as Ray actors. Ray queues their calls, and restarts the dead."""

import copy
import uuid
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

import jax

import envs
from jaxcade import RunError
from jaxcade.collect.evaluation import Evaluator
from jaxcade.collect.groups import EnvGroups, wait_for
from jaxcade.collector import Collector, OnStep, Order
from jaxcade.config import RunConfig, build, to_dict
from jaxcade.distributed.ray_cluster import PATIENCE_SECONDS, connected
from jaxcade.launch.algorithms import algorithm_of, find_algorithm, policy_template, reference_to
from jaxcade.logs.progress import say
from jaxcade.model import Model
from jaxcade.runs.identity import identify

EVALUATOR = -1  # In place of the number of a group of envs.
RETRIES = 3  # Of one call. A crash that the call itself causes would otherwise repeat for ever.


class RayGroups(EnvGroups):
    """The learner's side, and its `Evaluator`. Models travel as bare arrays."""

    def __init__(self, config: RunConfig, step: int, env_state: Any) -> None:
        super().__init__(config, step, env_state)
        self._lives: dict[int, str] = {}
        if identify(config).is_live:
            raise RunError("Collectors cannot import a notebook's classes. Move those to a file.")
        with ExitStack() as stack:
            ray = self._ray = stack.enter_context(connected(config.ray_address, config.collectors))
            actor = ray.remote(max_restarts=-1, max_task_retries=RETRIES)(Worker)
            run = reference_to(type(config)), to_dict(config), _source(config)
            # All at once, or two runs could each hold a part of what the other waits for.
            cpus = ray.util.placement_group([{"CPU": 1}] * config.collectors)
            stack.callback(ray.util.remove_placement_group, cpus)
            if not cpus.wait(PATIENCE_SECONDS):
                free = ray.available_resources().get("CPU", 0)
                say(f"Waiting for {config.collectors} CPUs, as Ray has {free:.0f} free.")
            reserved = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(cpus)
            collector = actor.options(num_cpus=1, scheduling_strategy=reserved)
            self._collectors = [collector.remote(*run, group) for group in range(config.collectors)]
            if config.eval.episodes:
                self._evaluator = actor.options(num_cpus=0).remote(*run, EVALUATOR)
                stack.callback(ray.kill, self._evaluator)
            self.push(stack.pop_all())

    def start(self, policy: Model, on_step: OnStep) -> None:
        self._evaluation = self._evaluator.evaluate.remote(_arrays(policy)).future()

    def done(self) -> bool:
        return self._evaluation.done()

    def result(self, on_step: OnStep) -> dict[str, float]:
        wait_for([self._evaluation], on_step)
        return self._result(self._evaluation)

    def _submit(self, order: Order, step: int) -> list[Future[Any]]:
        sent = self._ray.put(jax.tree.map(_arrays, order, is_leaf=lambda x: isinstance(x, Model)))
        pairs = zip(self._collectors, self._states, strict=True)
        return [each.play.remote(sent, step, state).future() for each, state in pairs]

    def _result(self, future: Future[Any]) -> Any:
        """Also keeps the envs' state, so that saving needs no actor to be alive."""
        errors = self._ray.exceptions
        try:
            group, life, result, env_state = future.result()
        except errors.RayTaskError as error:
            raise (
                error.cause if isinstance(error.cause, envs.EnvError | RunError) else error
            ) from None
        except errors.RayError as error:
            raise RunError(f"A collector cannot be kept alive. {error}") from None
        if group != EVALUATOR:
            self._states[group] = env_state
        if self._lives.setdefault(group, life) != life:
            name = "The evaluator" if group == EVALUATOR else f"Collector {group}"
            say(f"{name} has been replaced.")
            self._lives[group] = life
        return result


class Worker:
    """Answers with its group, a token of this process, the result and its envs' state."""

    def __init__(self, name: str, settings: dict[str, Any], source: str, group: int) -> None:
        jax.config.update("jax_platforms", "cpu")
        self._config = config = build(find_algorithm(name).Config, settings)
        self._algorithm = algorithm_of(type(config))
        self._same_source = _source(config) == source
        self._structure = jax.tree.structure(policy_template(config))
        self._signature = group, uuid.uuid4().hex
        self._collector: Collector | None = None

    def play(self, order: Any, step: int, env_state: Any) -> tuple[Any, ...]:
        """A new collector starts from `step` and `env_state`, as a resumed run does."""
        self._collector = self._collector or Collector(
            self._config,
            self._algorithm.act,
            step=step,
            share=(self._signature[0], self._config.groups),
            env_state=copy.deepcopy(env_state),  # Ray's arrays are read-only.
            threads=1,
        )
        lineup = [(number, arrays and self._model(arrays)) for number, arrays in order.lineup]
        played = self._collector.play(Order(self._model(order.policy), lineup, order.version))
        played = played._replace(rollout=jax.device_get(played.rollout))
        return *self._signature, played, jax.device_get(self._collector.env_state())

    def evaluate(self, arrays: list[Any]) -> tuple[Any, ...]:
        (evaluator := Evaluator(self._config, self._algorithm.act)).start(self._model(arrays))
        return *self._signature, evaluator.result(), None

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
    return identify(config).source
