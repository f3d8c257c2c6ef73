"""Each faster way of collecting or computing equals the plain one, and nothing stalls or leaks."""

import contextlib
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    TINY,
    algorithm,
    assert_close,
    initial,
    on_host,
    same,
    slow,
    slow_but,
    tiny,
    toy,
    train,
    train_tiny,
)

from jaxcade import EnvError, collector, load_config
from algos import ppo
from envs.pool import PoolEnv
from jaxcade.collect.groups import LocalGroups
from jaxcade.collector import Collector, scans
from jaxcade.model import Model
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


@pytest.mark.parametrize("env", ["Pendulum", "jax:Pendulum"])
def test_a_reward_exponent_shrinks_rewards_and_keeps_their_sign_and_the_scores(env):
    def play(exponent):
        overrides = f"env={env}", "env_options.max_episode_steps=10", f"reward_exponent={exponent}"
        config, state = initial("ppo", *overrides)
        with Collector(config, ppo.act) as player:
            return np.array(player.collect(state.policy).reward), player.games

    (plain, scores), (roots, same_scores) = play(1), play(0.5)
    assert plain.min() < -2 and scores == same_scores and len(scores) == 2
    assert_close(roots, -np.sqrt(-plain), rtol=1e-5)


def test_a_reward_exponent_serves_gains_losses_and_zero():
    config, state = initial("ppo", toy("Signed-v0"), "reward_exponent=0.5")
    with Collector(config, ppo.act) as player:
        assert_close(player.collect(state.policy).reward[:4, 0], np.array([-3, 0, 2, 0.5]))


def test_a_scanned_rollout_refuses_a_bad_action_and_stays_out_of_the_cache():
    def wild(config, policy, observation, *_):
        return jnp.full(2, 9), ()

    config = load_config("ppo", *tiny("ppo", "xla_rollout=null"))
    with Collector(config, wild) as player, pytest.raises(EnvError, match="from 0 to 1"):
        player.collect(Model({}, None, None, stack=1))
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


@pytest.mark.parametrize("name", slow_but(["ppo", "pqn", "rainbow"], "ppo"))
def test_a_step_of_the_envs_costs_one_upload_and_one_wait(name, capfd, monkeypatch):
    """JAX's guard counts uploads. A CPU shares its memory with the host, so waits need a spy."""
    events, asarray, step, record = [], np.asarray, PoolEnv.step, Training.record
    module, guard = algorithm(name), contextlib.ExitStack()

    def note(event, function):
        return lambda *a, **k: events.append(event) or function(*a, **k)

    def fetch(x, *a, **k):
        events.extend(["wait"] * isinstance(x, jax.Array))
        return asarray(x, *a, **k)

    def recording(self, *arguments):
        record(self, *arguments)
        if self.step == 64:
            events.clear(), capfd.readouterr()
            guard.enter_context(jax.transfer_guard_host_to_device("log_explicit"))
        if self.step == 128:
            guard.close()
            events.append("end")

    monkeypatch.setattr(np, "asarray", fetch)
    monkeypatch.setattr(PoolEnv, "step", note("step", step))
    monkeypatch.setattr(Training, "record", recording)
    monkeypatch.setattr(module, "update", note("update", module.update))
    monkeypatch.setattr(collector, "choose_packed", note("choose", collector.choose_packed))
    own = ("rollout_steps=1", "steps_per_update=2") if name == "rainbow" else ()
    train_tiny(name, *SMALL_ATARI, *own, "stop_step=128", "log.every_steps=1000")
    events = events[: events.index("end")]
    uploads = capfd.readouterr().err.count("host-to-device transfer")
    assert uploads == events.count("wait") == events.count("step") == 32
    if name == "rainbow":  # The action that a step waits for was queued before the update.
        assert events == ["wait", "step", "choose", "update"] * 32


def test_acting_ahead_plays_the_same_rollouts_of_one_policy():
    config, state = initial("ppo")
    ahead = load_config("ppo", *tiny("ppo", "act_ahead=true"))
    assert same(rollouts(ahead, state.policy), rollouts(config, state.policy))


@pytest.mark.parametrize(("name", "minibatches"), [("ppo", 4), slow("pqn", 4), slow("ppg", 4)])
def test_an_overlapped_update_is_the_same_in_parts_that_are_each_waited_for(
    name, minibatches, monkeypatch
):
    (config, state), module, waits = initial(name), algorithm(name), []
    with Collector(config, module.act) as player:
        rollout = player.collect(state.policy)
    whole = module.update(config, jax.tree.map(jnp.copy, state), rollout)
    monkeypatch.setattr(jax, "block_until_ready", lambda x: waits.append(1) or x)
    divided = module.update(load_config(name, *tiny(name, "overlap=1")), state, rollout)
    assert_close(whole, divided, atol=1e-5)
    assert len(waits) == minibatches


@pytest.mark.parametrize("name", slow_but(TINY, "ppo"))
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
        _, state = initial(name, *SMALL_ATARI, "hidden=[256]", f"dtype={dtype}")
        call = jax.jit(lambda policy: policy(observation, None if name == "rainbow" else False))
        return call(state.policy)

    exact, rough = output("float32"), output("bfloat16")
    assert_close(exact, rough, atol=0.03)
    assert not same(exact, rough)
