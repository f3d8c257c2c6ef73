"""Each faster way of collecting or computing equals the plain one, and nothing stalls or leaks."""

import functools
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    TINY,
    assert_close,
    initial,
    on_host,
    same,
    tiny,
    toy,
    train,
    train_tiny,
)

from jaxcade import EnvError, load_config
from algos import ppo
from jaxcade.collect import partial_rollout
from jaxcade.collect.groups import LocalGroups
from jaxcade.collector import Collector, scans
from jaxcade.model import Model
from jaxcade.session import open_training
from jaxcade.training import Training

SMALL_ATARI = "env=Breakout", "width=0.125"


def rollouts(config, policy, count=3):
    with LocalGroups(config, ppo.act) as groups:
        return [on_host(groups.next(policy)) for _ in range(count)]


@pytest.mark.parametrize(
    "overrides",
    [
        (*SMALL_ATARI, "env_options.max_episode_steps=40"),
        ("env=Pong", "env_options.karpathy=true", "network=mlp"),
        ("env=Pendulum", "env_options.max_episode_steps=20"),
        ("env=Blackjack", "env_groups=2"),
    ],
    ids=lambda overrides: overrides[0],
)
def test_the_scanned_rollout_equals_the_hosts(overrides):
    config, state = initial("ppo", *overrides)
    scanned = load_config("ppo", *tiny("ppo", *overrides, "xla_rollout=true"))
    assert_close(rollouts(scanned, state.policy), rollouts(config, state.policy), atol=1e-4)


def test_a_scanned_rollout_refuses_a_bad_action_and_stays_out_of_the_cache():
    def wild(config, policy, observation, *_):
        return jnp.full(2, 9), ()

    config = load_config("ppo", *tiny("ppo", "xla_rollout=null"))
    with Collector(config, wild) as collector, pytest.raises(EnvError, match="from 0 to 1"):
        collector.collect(Model({}, None, None, stack=1))
    assert scans(config)
    cached = [path.name for path in Path(jax.config.jax_compilation_cache_dir).iterdir()]
    assert any("blank" in name for name in cached) and not any("of_pool" in name for name in cached)


def test_groups_play_the_runs_own_envs_side_by_side():
    def alternate(config, policy, observation, key, step, greedy):
        return jnp.full(len(observation[0]), step // 4 % 3 // 2), ()

    def play(count):
        config = load_config("ppo", *tiny("ppo", "num_envs=4", f"env_groups={count}"))
        with LocalGroups(config, alternate) as groups:
            return [groups.next(Model({}, None, None, stack=1)) for _ in range(4)]

    assert same(play(1), play(2)) and sum(len(games) for _, games in play(2)) > 4


def test_groups_draw_different_actions():
    config, state = initial("ppo", toy("Constant"), "env_groups=2")
    action = rollouts(config, state.policy)[0][0].action
    assert (action[:, 0] != action[:, 1]).any()


def test_overlap_lags_by_exactly_one_update_and_plays_meanwhile():
    def stamp(config, policy, observation, *_):
        return jnp.zeros(2, int), policy.params

    config, versions = load_config("ppo", *tiny("ppo", "overlap=true")), []
    with LocalGroups(config, stamp) as groups:
        for version in range(4):
            policy = Model(jnp.full(2, version), None, None, stack=1)
            versions.append(np.unique(groups.next(policy)[0].extras).tolist())
            assert groups.metrics == {"policy_lag": version - versions[-1][0]}
            policy.params.delete()  # As an update in place does.
            # The learner only waits, and the envs go on without it.
            deadline = time.monotonic() + 60
            while groups.steps_played < groups.step + config.rollout_size:
                assert time.monotonic() < deadline
                time.sleep(0.01)
    assert versions == [[0], [0], [1], [2]]


def test_overlapped_training_repeats_bit_for_bit_resumes_and_learns():
    both = "overlap=true", "env_groups=2"
    assert same(train_tiny("ppo", *both).policy(), train_tiny("ppo", *both).policy())
    assert train_tiny("ppo", *both, "run_dir=run", "stop_step=64").summary["step"] == 64
    assert train_tiny("ppo", *both, "run_dir=run").summary["step"] == 512
    run = train(
        "ppo", "env=CartPole", *both, "dtype=bfloat16", "stop_return=200", "eval.episodes=0"
    )
    assert run.summary["reason"] == "stop_return"
    assert {x.dtype.name for x in jax.tree.leaves(run.policy())} == {"float32"}


def test_only_the_newest_frame_and_its_flags_go_to_the_device(capfd, monkeypatch):
    """The guard counts the transfers. The collector's NumPy arguments account for them all."""
    sent = []

    def spy(function, *arguments):
        sent.extend(x.shape for x in jax.tree.leaves(arguments) if isinstance(x, np.ndarray))
        return function(*arguments)

    with open_training(load_config("ppo", *tiny("ppo", *SMALL_ATARI)), ppo.act) as training:
        state = training.restore(ppo.init)
        config = training.run.config
        state, _ = ppo.update(config, state, training.collect(state.policy))
        for name in ("choose", "finish"):
            monkeypatch.setattr(
                f"jaxcade.collector.{name}", functools.partial(spy, getattr(partial_rollout, name))
            )
        with jax.transfer_guard_host_to_device("log_explicit"):
            rollout = training.collect(state.policy)
        with jax.transfer_guard("disallow_explicit"):
            training.record(*ppo.update(config, state, rollout))
    assert sent == [(2, 1, 84, 84), (2,)] * 17 + [(16, 6, 2)]
    assert capfd.readouterr().err.count("host-to-device transfer") == len(sent)


def test_only_actions_come_back_while_collecting(monkeypatch):
    """A CPU shares its memory with the host, so the guard cannot see this direction."""
    config, state = initial("ppo", *SMALL_ATARI)
    fetched, asarray = [], np.asarray
    with Collector(config, ppo.act) as collector:
        collector.collect(state.policy)
        monkeypatch.setattr(
            np, "asarray", lambda x, *a, **k: fetched.append(x) or asarray(x, *a, **k)
        )
        collector.collect(state.policy)
    assert [x.shape for x in fetched if isinstance(x, jax.Array)] == [(2,)] * 16


@pytest.mark.parametrize("name", TINY)
def test_nothing_is_traced_again_after_warm_up_or_for_another_seed(name, monkeypatch):
    steps, traced, record = [0], [], Training.record

    def spy(self, *arguments):
        record(self, *arguments)
        steps.append(self.step)

    def listener(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            traced.append(steps[-1])

    monkeypatch.setattr(Training, "record", spy)
    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        fresh = "gamma=0.93", "eval={episodes:1,every_steps:128}", "checkpoint.every_seconds=0"
        train_tiny(name, *fresh)
        train_tiny(name, *fresh, "seed=1")
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert traced and max(traced) <= 128


@pytest.mark.parametrize("name", ["ppo", "rainbow"])
def test_bfloat16_computes_nearly_what_float32_does(name):
    observation = (np.random.default_rng(0).integers(0, 255, (4, 4, 84, 84), np.uint8),)

    def output(dtype):
        _, state = initial(name, *SMALL_ATARI, f"dtype={dtype}")
        call = jax.jit(lambda policy: policy(observation, None if name == "rainbow" else False))
        return call(state.policy)

    exact, rough = output("float32"), output("bfloat16")
    assert_close(exact, rough, atol=0.03)
    assert not same(exact, rough)
