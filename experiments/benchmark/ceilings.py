"""What no program could beat: the emulators alone, and the learner's arithmetic alone."""

import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import envs
from jaxcade.distributed.machine import cores
from jaxcade.launch.algorithms import policy_template
from networks.conv import plain_convolutions

SECONDS = 0.7
MATRIX_SIDE = 2048


def calls_per_second(function: Callable[[], Any]) -> float:
    function()
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        function()
        count += 1
    return count / elapsed


def emulation(config: Any) -> float:
    """Steps a second under random actions."""
    count, rng = config.num_envs, np.random.default_rng(0)
    env = envs.make(config.env, config.env_options, envs.seeds(0, count), cores=cores())
    spec = env.spec
    uniform = rng.uniform(-1, 1, (99, count, spec.actions))
    actions = itertools.cycle(uniform if spec.continuous else uniform.argmax(-1))
    env.reset()
    return count * calls_per_second(lambda: env.step(next(actions)))


@functools.cache
def matrix_rate(dtype: str) -> float:
    """Floating-point operations a second in a large matrix product."""
    x = jnp.ones((MATRIX_SIDE, MATRIX_SIDE), dtype)
    product = jax.jit(functools.partial(jnp.dot, preferred_element_type=jnp.float32))
    return 2 * MATRIX_SIDE**3 * calls_per_second(lambda: product(x, x).block_until_ready())


def operations_a_step(name: str, config: Any) -> float:
    """XLA's count for the network in its plain form, times the passes that one step pays for."""
    spec = envs.describe(config.env, config.env_options).spec
    policy = policy_template(config)
    observation = tuple(np.zeros((1, *shape), np.float32) for shape in spec.observation_shapes)

    def forward(params: Any, observation: Any) -> jax.Array:
        model = jax.tree.map(lambda x: jnp.ones(x.shape), policy).with_params(params)
        extra = [None] if name == "rainbow" else [model(observation)] if name == "ddpg" else []
        return jnp.array([(x**2).sum() for x in jax.tree.leaves(model(observation, *extra))]).sum()

    with plain_convolutions(), jax.default_device(jax.devices("cpu")[0]):  # A GPU gives no count.
        lowered = [
            jax.jit(f).lower(policy.params, observation) for f in (forward, jax.grad(forward))
        ]
    once, gradient = ((each.cost_analysis() or {})["flops"] for each in lowered)
    if name == "ppg":  # One pass acts, and one remembers the policy.
        share = 0.5 if config.separate_critic else 1  # Of a pass that needs one network only.
        value = config.value_epochs * (gradient if config.separate_critic else once)
        partial = once + value + config.epochs * gradient
        return once + share * partial + config.aux_epochs * gradient
    if name in ("rainbow", "ddpg"):
        targets = 1 + getattr(config, "double", 0)
        return once + config.batch_size / config.steps_per_update * (targets * once + gradient)
    return once + getattr(config, "epochs", 1) * gradient
