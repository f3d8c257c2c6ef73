"""Opens a run for training, and sees that its folder says how that ended."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from types import CellType, FunctionType
from typing import Any

import jax

import envs
from jaxcade import RunError
from jaxcade.collect.groups import require_rollout_fits
from jaxcade.collect.partial_rollout import Act
from jaxcade.compilation import forget_compiled, prepare_compiler
from jaxcade.config import RunConfig, build, learning_settings, to_dict
from jaxcade.distributed import devices
from jaxcade.distributed.accelerator import describe_device
from jaxcade.distributed.jobs import JobsTraining
from jaxcade.distributed.processes import NothingToTrain, SecondaryTraining
from jaxcade.distributed.stacked import Stacked
from jaxcade.launch.algorithms import config_of, modules_of, name_of
from jaxcade.launch.compose import complete
from jaxcade.launch.signals import Interrupted, StopRequest
from jaxcade.launch.sweep import Start
from jaxcade.logs.clock import Clock
from jaxcade.logs.progress import say
from jaxcade.runs.claim import claim
from jaxcade.runs.earlier import Request
from jaxcade.runs.folder import unwritable
from jaxcade.runs.identity import Identity, identify
from jaxcade.runs.source import remember_imports
from jaxcade.runs.trust import require_own_settings
from jaxcade.training import Training

Function = Callable[..., Any]

_compiled_from: dict[Path | None, str] = {}  # The hash of each file that has trained a run here.


def open_training(
    config: RunConfig, act: Act, loss: Function | None = None
) -> AbstractContextManager[Training]:
    """A `loss` from outside the algorithm's file makes the run a variant, kept and named apart.

    A run that is continued keeps its saved settings: inside the block, `config` has those.
    """
    caller = sys._getframe(1)
    code, scope = caller.f_code, caller.f_globals
    loop: Any = scope.get(code.co_name)
    if getattr(loop, "__code__", None) is not code:  # It is nested, wrapped, or a whole cell.
        cells = tuple(CellType(caller.f_locals.get(name)) for name in code.co_freevars)
        loop = FunctionType(code, scope, closure=cells)
    return _open_training(config, act, loss, loop)


@contextmanager
def _open_training(
    given: RunConfig, act: Act, loss: Function | None, loop: Function
) -> Iterator[Any]:
    clock, kind, home = Clock(), type(given), sys.modules.get(loop.__globals__["__name__"])
    # A `train` that borrows another's config is an algorithm. Any other loop is a variant.
    if loop.__name__ == "train" and home and home not in modules_of(kind):
        own = getattr(home, "Config", kind)
        if own not in (kind, config_of(home, kind)) and hasattr(home, "__file__"):
            name = name_of(kind)
            raise RunError(f"This is a config of {name}. Give it to {name}.train.")
        kind = config_of(home, kind)
    if home in modules_of(kind)[1:]:
        _require_used(kind, home, loss)
    if not isinstance(given.seed, Stacked):  # Before `StopRequest`, as JAX takes SIGTERM here.
        devices.connect(config := complete(given, kind))
    describe_device()  # It refuses a GPU that has failed, before any folder is made.
    prepare_compiler()
    with StopRequest() as request, suppress(NothingToTrain):
        code = functools.partial(_identify, loss=loss, loop=loop, act=act)
        open_run = functools.partial(
            _open_run, kind=kind, act=act, loss=loss, identify=code, request=request
        )
        if isinstance(given.seed, Stacked):
            with JobsTraining(
                given, act, lambda job: open_run(job, clock=Clock())
            ).opened() as jobs:
                yield jobs
            return
        if not jax.process_index():
            with open_run(given, clock=clock) as training:
                yield training
        elif (settings := devices.gather(None)[0]) is None:
            raise NothingToTrain
        else:
            with _keeping(settings, given, config) as config:
                secondary = SecondaryTraining(config, act, request)
                with secondary.resources:
                    yield secondary


@contextmanager
def _open_run(
    given: RunConfig,
    *,
    kind: type[RunConfig],
    act: Act,
    loss: Function | None,
    identify: Callable[[RunConfig], Identity],
    request: StopRequest,
    clock: Clock,
) -> Iterator[Training]:
    config, training = complete(given, kind), None
    with ExitStack() as stack:
        try:
            require_rollout_fits(config, envs.describe(config.env, config.env_options).spec)
            identity = identify(config)
            claimed = stack.enter_context(claim(Request(config, identity, loss)))
            if claimed.settings != learning_settings(config):
                require_own_settings(claimed.settings, claimed.folder)
                config = stack.enter_context(_keeping(claimed.settings, given, config))
                identity = identify(config)
            if extensions := claimed.summary["extensions"]:
                stack.callback(vars(given).pop, "extended_at")
                vars(given)["extended_at"] = extensions[-1]["step"]
                if jax.process_count() > 1:
                    raise RunError("An extended run trains in one process. Leave distributed out.")
            devices.gather(claimed.settings)
            training = Training(config, act, claimed, identity, request, clock)
            with training.resources:
                with suppress(Interrupted):
                    yield training
                training.conclude()
        except BaseException as error:
            if training and training.log and not isinstance(error, NothingToTrain):
                raise training.fail(error) from error.__cause__
            devices.gather(None)  # The other processes are waiting to start.
            if isinstance(error, OSError):
                raise RunError(unwritable(error)) from None
            raise
        finally:
            if training:
                training.close()
    say(str(training.run))


def _require_used(kind: type, home: Any, loss: Function | None) -> None:
    """A file that borrows another's `train` gets that one's functions, whatever it defines."""
    own = vars(sys.modules[kind.__module__])
    for name in ("make_policy", "init", "act", "update", "loss") if "__file__" in own else ():
        theirs = getattr(home, name, None)
        if theirs and own.get(name, theirs) is not theirs and (name != "loss" or loss is theirs):
            raise RunError(
                f"{name_of(kind)} defines {name}, but the train of {home.__name__} would use its "
                f"own. Give it to {name_of(kind)}.train, and copy there what calls {name}."
            )


def _identify(config: RunConfig, loss: Function | None, loop: Function, act: Act) -> Identity:
    identity = identify(config, loss, loop, act)
    if Start.current:
        Start.current.require_same(identity.files)
    now = {file.path: file.digest for file in identity.files.values()}
    if identity.is_live or any(_compiled_from.get(path, x) != x for path, x in now.items()):
        forget_compiled()  # Compiled code holds the values that it read when it was traced.
    _compiled_from.update(now)
    return identity


@contextmanager
def _keeping(settings: dict[str, Any], given: RunConfig, config: RunConfig) -> Iterator[RunConfig]:
    """Lends a run's saved settings to the very object that the algorithm's loop reads."""
    now, before = to_dict(config), dict(vars(given))
    kept = build(type(config), now | settings)
    changed = {key: getattr(kept, key) for key in settings if settings[key] != now[key]}
    vars(given).pop("for_compiler", None)
    vars(given).update(changed)
    try:
        yield complete(given, type(config))
    finally:
        vars(given).clear()
        vars(given).update(before)


remember_imports()
