"""A stand-in for a GPU with 16 cores, which shows how long the emulators would wait for it.

Like a real one it runs one compiled call at a time, in the order of dispatch, and a caller waits
only when it needs a result. The real loop runs on it, with a tiny network. The stated times are
estimates for an H100, and the clock runs slowly so that the CPU's own computing does not count.
"""

import importlib
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from io import StringIO
from typing import Any

import jax

from jaxcade import compilation, load_config
from envs.patching import replaced
from envs.pool import PoolEnv
from jaxcade.training import Training

# Microseconds.
EMULATION = 20  # Of one step of one env, while all cores work: 50,000 steps a second.
LAUNCH = 50  # Of any compiled call.
INFERENCE, INFERENCE_EACH = 150, 1.0  # Of a call that acts, and of each observation in it.
MINIBATCH, MINIBATCH_EACH = 700, 3.0  # Of a gradient step, and of each sample in it.
SLOWER = 8
WARM_UP, CYCLES = 3, 6
TINY = (
    *("env=Pong", "network=mlp", "hidden=[4]", "env_options.img_height=16", "optimizer=adam"),
    *(
        "env_options.img_width=16",
        "eval.episodes=0",
        "wandb.mode=disabled",
        "log.tensorboard=false",
    ),
    "dtype=float32",
)
COMMANDS = [
    *("ppo preset=throughput overlap=0 env_groups=1", "ppo preset=throughput"),
    *("pqn", "pqn preset=throughput"),
]


class Device:
    def __init__(self, config: Any) -> None:
        minibatch = MINIBATCH + MINIBATCH_EACH * config.minibatch_size
        self._costs = {
            "choose_packed": INFERENCE + INFERENCE_EACH * config.num_envs / config.env_groups,
            "minibatch": minibatch,
            "update": minibatch * config.epochs * config.rollout_size / config.minibatch_size,
        }
        self._lock, self._free_at, self._own = threading.Lock(), 0.0, threading.local()

    def queueing(self, jit: Callable[..., Any]) -> Callable[..., Any]:
        def make(function: Any, **options: Any) -> Any:
            compiled, cost = jit(function, **options), self._costs.get(function.__name__, 0)

            def call(*args: Any, **kwargs: Any) -> Any:
                with self._lock:
                    start = max(time.perf_counter(), self._free_at)
                    self._own.done_at = self._free_at = start + _seconds(LAUNCH + cost)
                return compiled(*args, **kwargs)

            vars(call)["eval_shape"] = compiled.eval_shape
            return call

        return make

    def wait(self, result: Any = None) -> Any:
        """For the last call of this thread."""
        time.sleep(max(0, getattr(self._own, "done_at", 0) - time.perf_counter()))
        return result


def busy_share(command: str) -> float:
    """The share of the time in which the emulators work."""
    name, *overrides = command.split()
    cores, worked, marks = threading.Lock(), [0.0], list[tuple[float, float]]()
    record = Training.record

    def step(env: PoolEnv, action: Any) -> Any:
        device.wait()
        with cores:
            time.sleep(seconds := _seconds(EMULATION * len(action)))
            worked[0] += seconds
        return env._last._replace(valid=env._last.first)

    def recording(*arguments: Any) -> None:
        record(*arguments)
        marks.append((time.perf_counter(), worked[0]))

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        size = load_config(name, *TINY, *overrides).rollout_size
        stop = (WARM_UP + CYCLES) * size
        config = load_config(name, *TINY, *overrides, runs_root=folder, stop_step=stop)
        device = Device(config)
        stack.callback(compilation.forget_compiled)
        compilation.forget_compiled()
        stack.enter_context(replaced(jax, "jit", device.queueing(jax.jit)))
        stack.enter_context(replaced(jax, "block_until_ready", device.wait))
        stack.enter_context(replaced(PoolEnv, "step", step))
        stack.enter_context(replaced(Training, "record", recording))
        stack.enter_context(redirect_stdout(StringIO()))
        importlib.import_module(f"algos.{name}").train(config)
    (start, before), (end, after) = marks[WARM_UP - 1], marks[-1]
    return (after - before) / (end - start)


def _seconds(microseconds: float) -> float:
    return SLOWER * microseconds / 1e6
