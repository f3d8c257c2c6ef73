"""What a run will need of an accelerator's memory, known before it trains."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxcade import RunError
from envs import Spec
from jaxcade.config import RunConfig
from jaxcade.distributed.machine import free_memory, in_bytes
from jaxcade.model import Model
from jaxcade.rollout import Recalled
from networks.lstm import Past

# `make test-gpu-compile` holds these to what XLA's compiler reports for each algorithm.
COPIES_OF_ACTIVATIONS = 2.2  # With their gradients.
COPIES_OF_WEIGHTS = 6
SLACK = 2**26
WHOLE_EPISODES = 512  # The batch of an algorithm that has no setting for it.
LAYERS = "dot_general", "conv_general_dilated"


def nbytes(tree: Any) -> int:
    arrays = (x for x in jax.tree.leaves(tree) if hasattr(x, "dtype"))
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)


def rollout_bytes(config: RunConfig, spec: Spec) -> int:
    rows = config.rollout_steps + spec.stack + 1
    # One rollout is learned from while the next is written, and joining groups copies it.
    copies = 2 + config.lag + (config.groups > 1)
    return config.num_envs * rows * (copies * spec.frame_bytes + 100)


def working_bytes(config: RunConfig, spec: Spec, policy: Model) -> int:
    """Beside the state: rollouts, and the arrays that live only during an update."""
    samples = max(*_batches(config).values(), config.num_envs)
    activations = int(COPIES_OF_ACTIVATIONS * samples * _bytes_of_a_sample(policy))
    frames = config.rollout_size * spec.frame_bytes  # As they are copied into a history.
    return (
        rollout_bytes(config, spec)
        + frames
        + activations
        + COPIES_OF_WEIGHTS * nbytes(policy)
        + SLACK
    )


def announce(config: RunConfig, spec: Spec, state: Any, policy: Model) -> str:
    """Refuses a run whose update would not fit beside its `state`, which is on the device."""
    held, needed = nbytes(state), working_bytes(config, spec, policy)
    sizes = f"{in_bytes(held)} for the state, and up to {in_bytes(needed)} more to learn"
    if needed > free_memory():
        batches = _batches(config)
        keys = [max(batches, key=batches.__getitem__)]
        keys += [
            k for k in ("replay_capacity", "phase_rollouts", "memory_steps") if hasattr(config, k)
        ]
        raise RunError(
            f"This run needs {sizes}, but only {in_bytes(free_memory())} more are free on the "
            f"device. Lower {' or '.join(keys)}."
        )
    return f"Memory: {sizes}."


def _batches(config: RunConfig) -> dict[str, int]:
    keys = [field.name for field in dataclasses.fields(config) if field.name.endswith("batch_size")]
    return {key: getattr(config, key) or config.rollout_size for key in keys} or {
        "width": WHOLE_EPISODES
    }


def _bytes_of_a_sample(policy: Model) -> int:
    """Its observation and the output of each layer, as floats."""

    def call(policy: Model, parts: Any, past: Any) -> Any:
        return policy(Recalled(parts, past) if past else parts)

    def floats(count: int) -> int:
        parts = tuple(np.zeros((count, *shape), np.float32) for shape in policy.observation_shapes)
        shape = policy.memory_shape
        past = shape and Past(np.zeros((count, *shape), np.float32), np.zeros(count, bool))
        try:
            layers = _outputs(jax.make_jaxpr(call)(policy, parts, past).jaxpr)
        except TypeError:  # The network takes more than an observation.
            layers = 0
        return layers + sum(part.size for part in parts)

    return 4 * (floats(33) - floats(32))


def _outputs(jaxpr: Any) -> int:
    own = sum(e.outvars[0].aval.size for e in jaxpr.eqns if e.primitive.name in LAYERS)
    inner = (x for e in jaxpr.eqns for x in e.params.values() if hasattr(x, "eqns"))
    return own + sum(map(_outputs, inner))
