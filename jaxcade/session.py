"""Opens a run for training, and sees that its folder says how that ended."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, cast

import jax

import envs
from jaxcade import RunError
from jaxcade.collect.groups import require_rollout_fits
from jaxcade.collect.partial_rollout import Act
from jaxcade.compilation import prepare_compiler
from jaxcade.config import RunConfig
from jaxcade.distributed import devices
from jaxcade.distributed.processes import NothingToTrain, SecondaryTraining
from jaxcade.launch.compose import complete
from jaxcade.launch.signals import StopRequest
from jaxcade.logs.clock import Clock
from jaxcade.logs.progress import say
from jaxcade.runs.folder import claim, unwritable
from jaxcade.runs.identity import identify
from jaxcade.training import Interrupted, Training


@contextmanager
def open_training(
    config: RunConfig, act: Act, loss: Callable[..., Any] | None = None
) -> Iterator[Training]:
    """A `loss` from outside the algorithm's file makes the run a variant, kept and named apart."""
    clock, config = Clock(), complete(config)
    devices.connect(config)
    env = envs.describe(config.env, config.env_options)
    require_rollout_fits(config, env.spec)
    prepare_compiler()
    identity = identify(type(config), loss, env.modules)
    if identity.variant:
        jax.clear_caches()  # The loss may read a variable that has changed since it was compiled.
    with StopRequest() as request, suppress(NothingToTrain), ExitStack() as stack:
        if jax.process_index():
            secondary = SecondaryTraining(config, act, env.spec, request)
            with secondary.resources:
                yield cast(Training, secondary)
            return
        training = None
        try:
            folder = stack.enter_context(claim(config, identity))
            training = Training(config, act, env.spec, folder, identity, request, clock)
            with training.resources:
                with suppress(Interrupted):
                    yield training
                training.conclude()
        except BaseException as error:
            if training is None or training.log is None:
                devices.gather(None)  # The other processes are waiting to start.
                if isinstance(error, OSError):
                    raise RunError(unwritable(error)) from None
                raise
            raise training.fail(error) from error.__cause__
        finally:
            if training:
                training.close()
        say(str(training.run))
