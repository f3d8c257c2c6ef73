"""Every compiled call of every algorithm, at full size, as an A100's compiler makes it."""

import dataclasses
import math
import re

import jax
import numpy as np
import pytest
from helpers import algorithm

import envs
from jaxcade import collector, compilation, load_config
from jaxcade.collect import partial_rollout
from jaxcade.distributed import memory
from jaxcade.distributed.stacked import Stacked, per_job

CARD = 80 * 2**30
LARGE = 2**28
WIDTHS = {"pred": 1, "u8": 1, "s8": 1, "bf16": 2, "s32": 4, "u32": 4, "f32": 4}
COMMANDS = [
    "ppo env=Pong",
    "ppo env=Pong preset=throughput",
    "ppo env=Pong lstm=256 deterministic=true",
    "ppo env=Starpilot",
    "ppg env=SpaceInvaders",
    "ppg env=Starpilot",
    "pqn env=Pong",
    "pqn env=Pong preset=throughput",
    "rainbow env=Pong",
    "rainbow env=Pong preset=btr",
    "reinforce env=Pong",
    "ddpg env=HalfCheetah",
    "selfplay env=ConnectFour",
]


@pytest.fixture
def programs(a100, monkeypatch):
    """Makes each outermost `jax.jit` compile for the GPU and answer with shapes. Lists them."""
    made, jit, there = {}, jax.jit, jax.sharding.make_single_device_sharding(a100)

    def placed(x):
        if isinstance(x, np.ndarray | jax.Array | jax.ShapeDtypeStruct):
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there)
        return x

    def compiling(function, **options):
        real = jit(function, **options)

        def call(*args, **kwargs):
            if compilation.get_opaque_trace_state() != compilation.UNTRACED:
                return real(*args, **kwargs)
            args, kwargs = jax.tree.map(placed, (args, kwargs))
            traced = real.trace(*args, **kwargs)
            if (key := (function.__name__, id(real), traced.jaxpr)) not in made:
                made[key] = traced.lower().compile()
            return jax.tree.map(placed, traced.out_info)

        call.eval_shape = real.eval_shape
        return call

    compilation.forget_compiled()
    monkeypatch.setattr(jax, "jit", compiling)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("jaxcade.distributed.parts._stacked", compiling(stack_all))
    for module in ("history", "model", "distributed.memory"):
        monkeypatch.setattr(f"jaxcade.{module}.free_memory", lambda: CARD)
    yield made
    compilation.forget_compiled()


def stack_all(trees):
    return jax.tree.map(lambda *x: jax.numpy.stack(x), *trees)


def learn(name, config, state, rollout):
    """Calls each compiled function of an algorithm's loop once."""
    module = algorithm("ppo" if name == "selfplay" else name)
    if name in ("rainbow", "ddpg", "reinforce"):
        module.store(config, state, rollout)
        module.update(config, state, *[np.int32(1)][: name == "ddpg"])
    else:
        module.update(config, state, rollout)
    if name == "rainbow":
        module.move_target(config, state, 1.0)
    if name == "ppg":
        for function in (module.remember_policy, module.aux_update):
            function(config, state, np.arange(config.aux_minibatch_size, dtype=np.int32))


def fused_convolutions(text):
    """Counts those in a custom fusion. Without a card, the text names no library that runs it."""
    custom = set(re.findall(r"kind=kCustom, calls=(%[\w.-]+)", text))
    computations = re.findall(r"^(%[\w.-]+) (.*?)^}$", text, re.MULTILINE | re.DOTALL)
    return sum(body.count("convolution_kind=") for name, body in computations if name in custom)


def copied_bytes(text):
    shapes = re.findall(r"= (\w+)\[([\d,]+)\]\S* copy\(", text)
    return [WIDTHS.get(kind, 8) * math.prod(map(int, dims.split(","))) for kind, dims in shapes]


@pytest.mark.parametrize("command", COMMANDS)
def test_an_algorithm_compiles_in_place_and_within_the_memory_that_it_announces(command, programs):
    name, *overrides = command.split()
    config, module = load_config(name, *overrides), algorithm("ppo" if name == "selfplay" else name)
    spec, count = envs.describe(config.env, config.env_options).spec, config.num_envs
    state = module.init(config, spec, np.zeros(2, np.uint32))
    programs.clear()  # A new state has nothing to share memory with.

    frame = tuple(np.zeros((count, *part.shape), part.dtype) for part in spec.frame)
    steps, first, stream = config.rollout_steps, np.zeros(count, bool), np.zeros(2, np.uint32)
    part = partial_rollout.blank(config, module.act, steps, state.policy, frame, stream, 0)
    packet = partial_rollout.packed(frame, first)
    partial_rollout.choose_packed(config, module.act, False, state.policy, part, packet)
    packet = partial_rollout.packed(frame, first, np.zeros((steps, 6, count), np.float32))
    learn(name, config, state, partial_rollout.finish_packed(config, part, packet)[1])

    held, history = memory.nbytes(state), memory.nbytes(getattr(state, "history", ()))
    announced = held + memory.working_bytes(config, spec, state.policy)
    names, peaks = [], []
    for (function, *_), program in programs.items():
        text, used = program.as_text(), program.memory_analysis()
        names.append(function)
        inputs = max(used.argument_size_in_bytes, held)
        new = used.temp_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes
        peaks.append(inputs + new)
        assert fused_convolutions(text) == text.count(" convolution("), function
        if spec.has_image and function in ("choose_packed", "update", "minibatch", "aux_update"):
            assert fused_convolutions(text), function
        if history > LARGE and used.argument_size_in_bytes > history:
            assert used.alias_size_in_bytes >= history, function
            assert max(copied_bytes(text), default=0) < history / 2, function
            assert new < announced - held, function
    print(f"{command}: announced {announced / 1e9:.2f} GB, compiled {max(peaks) / 1e9:.2f} GB")
    assert max(peaks) <= announced < 2 * max(peaks) + 2**30
    assert ("minibatch" if config.lag else "update") in names


@pytest.mark.parametrize("name", ["ppo", "pqn", "rainbow"])
def test_a_sweep_of_many_jobs_compiles(name, programs):
    config, module, jobs = load_config(name, "env=minatar:Breakout"), algorithm(name), 64
    rates = Stacked.of(np.linspace(1e-4, 1e-3, jobs, dtype=np.float32), "learning_rate")
    config = dataclasses.replace(config, seed=Stacked.of(range(jobs)), learning_rate=rates)
    env = envs.make(config.env, config.env_options, [0], cores=1)
    pairs = per_job(config.seed, lambda seed: np.uint32([0, seed]))
    state = getattr(module, "_init", module.init)(config, env.spec, pairs)
    seeds = per_job(config.seed, lambda seed: np.arange(config.num_envs, dtype=np.int32))
    handle, last = collector._begin(config, env.dynamics, seeds)
    steps = config.rollout_steps
    part = partial_rollout.blank(config, module.act, steps, state.policy, last.frame, pairs, 0)
    how = {"act": module.act, "advance": env.dynamics.advance, "greedy": False}
    rollout = collector._scan_on_device(config, state.policy, part, handle, last, **how)[3]
    before = len(programs)
    learn(name, config, state, rollout)
    learning = list(programs.values())[before:]
    assert any(fused_convolutions(program.as_text()) for program in learning)

    one = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.parts[0].shape[1:], x.parts[0].dtype), state
    )
    each = memory.working_bytes(config, env.spec, one.policy) - memory.SLACK
    assert max(program.memory_analysis().temp_size_in_bytes for program in learning) < jobs * each


def test_the_compiler_knows_the_option_for_several_hosts(programs):
    jax.jit(jax.numpy.dot, compiler_options=dict(compilation.TUNED_BY_EACH))(
        *np.ones((2, 64, 64), "f")
    )
    assert len(programs) == 1
