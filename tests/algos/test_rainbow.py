"""The losses and updates of Rainbow and DDPG."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, initial, last_checkpoint, on_host, train_tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import envs
from jaxcade import load_config, optimize, replay, sum_tree
from algos import ddpg, rainbow
from envs import Part
from jaxcade.collector import Collector
from jaxcade.launch.algorithms import policy_template
from jaxcade.model import Model
from jaxcade.returns import quantile_loss

project = jax.jit(rainbow.project)


def filled(*overrides):
    config, state = initial("rainbow", "noise_steps=0", "epsilon_with_noise=false", *overrides)
    with Collector(config, rainbow.act) as collector:
        for _ in range(20):
            state = rainbow.store(config, state, collector.collect(state.policy))
    return config, state


@given(
    st.sampled_from([0.0, 1.0, -2.0, 50.0, -50.0]) | st.floats(-7, 7),
    st.sampled_from([0.0, 1.0, 0.99]),
    st.integers(0, 1000),
)
def test_the_projection_equals_the_papers_and_keeps_all_mass(reward, discount, seed):
    atoms, p = np.linspace(-5, 5, 11), np.random.default_rng(seed).dirichlet(np.ones(11))
    expected = np.zeros(12)
    for atom, mass in zip(atoms, p, strict=True):
        position = np.clip(reward + discount * atom, -5, 5) + 5
        expected[math.floor(position)] += mass * (1 - position % 1)
        expected[math.floor(position) + 1] += mass * (position % 1)
    got = project((reward + discount * atoms)[None], p[None], atoms)[0]
    np.testing.assert_allclose(got, expected[:11], atol=1e-5)
    assert got.sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("double", "mask", "next_value"),
    [(True, [1, 1], 10), (False, [1, 1], 20), (True, [0, 1], 20), (False, [1, 0], 10)],
)
def test_double_q_values_the_online_legal_choice_by_the_target(double, mask, next_value):
    class Table(Model):
        def __call__(self, observation, key, fractions=None):
            return jnp.array(self.params)[None, :, None]

    online, expected = (
        Table([2.0, 1.0], None, None, 1, frame=(Part((2,), "bool"),)),
        1 + next_value / 2,
    )
    state = rainbow.State(online, [10.0, 20.0], *[None] * 6)
    steps = replay.Transitions((), None, jnp.array([1.0]), jnp.array([0.5]), (jnp.array([mask]),))
    config = rainbow.Config(double=double, distributional=False)
    assert rainbow.bellman_target(config, state, steps, None, [None] * 2) == expected


def test_each_use_of_the_network_draws_its_own_noise(monkeypatch):
    keys, call = [], Model.__call__

    def spy(self, observation, key, fractions=None):
        jax.debug.callback(lambda key: keys.append(tuple(key.tolist())), key)
        return call(self, observation, key)

    monkeypatch.setattr(Model, "__call__", spy)
    config, state = filled("gamma=0.123")  # A config of its own, so that it is traced anew.
    for _ in range(2):
        state, _ = rainbow.update(config, state)
    jax.effects_barrier()
    assert len(set(keys)) == len(keys) == 40 + 2 * 3


def test_updates_weigh_by_importance_set_priorities_and_train_sigma():
    config, state = filled("support=[-10,10]", "max_grad_norm=null")
    leaves = np.float32(
        np.ravel(state.priorities[0]) * np.linspace(0.1, 3, state.priorities[0].size)
    )
    state = state._replace(
        priorities=sum_tree.assign(state.priorities, jnp.arange(len(leaves)), leaves)
    )
    keys = jax.random.split(state.key, 5)
    index, _ = sum_tree.sample(state.priorities, keys[1], 8)
    steps = replay.transitions(config, state.history, index, 1)
    target = rainbow.bellman_target(config, state, steps, jnp.linspace(-10, 10, 51), keys[2:4])

    weight = (leaves[index] / leaves.sum() * np.count_nonzero(leaves)) ** -(0.4 + 0.6 * 80 / 512)

    def weighted(params):
        logits = state.policy.with_params(params)(steps.observation, keys[4])[
            np.arange(8), steps.action
        ]
        losses = -(target * jax.nn.log_softmax(logits)).sum(1)
        return (weight / weight.max() * losses).mean(), losses

    grads, losses = on_host(jax.jit(jax.grad(weighted, has_aux=True))(state.policy.params))
    state, _ = rainbow.update(config, state)
    assert_close(
        jax.tree.map(lambda mu: mu * 10, state.opt_state[1].mu), grads, atol=1e-6, rtol=1e-3
    )
    np.testing.assert_allclose(state.priorities[0].ravel()[index], losses**0.5, rtol=1e-5)
    assert all(
        layer["sigma"]["kernel"].any() for x in ("hidden", "heads") for layer in grads[x].values()
    )


@given(st.integers(0, 10**6))
def test_the_quantile_loss_equals_a_naive_loop(seed):
    rng = np.random.default_rng(seed)
    (quantiles, targets), fractions = rng.normal(0, 2, (2, 1, 3)), rng.random((1, 3))
    expected = 0
    for quantile, fraction in zip(quantiles[0], fractions[0], strict=True):
        for u in targets[0] - quantile:
            weight = 1 - fraction if u < 0 else fraction
            expected += weight * (u**2 / 2 if abs(u) < 1 else abs(u) - 0.5) / 3
    assert quantile_loss(quantiles, fractions, targets)[0][0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("form", ["distributional=false", "quantiles=4", "atoms=201"])
def test_munchausens_target_has_the_papers_mean_in_every_form(form):
    """r + a clip(t log pi(a|s)) + g sum pi'(q' - t log pi'), whose sum is t logsumexp(q' / t)."""
    config, state = filled(
        form, "munchausen=0.9", "munchausen_temperature=0.5", "double=false", "noisy=false"
    )
    rng, atoms = np.random.default_rng(0), jnp.linspace(-30, 30, config.atoms)
    shaken = [
        jax.tree.map(lambda x: x + np.float32(rng.normal(0, 0.4, x.shape)), state.target_params)
        for _ in "ab"
    ]
    state = state._replace(policy=state.policy.with_params(shaken[0]), target_params=shaken[1])
    keys = jax.random.split(state.key, 2)
    steps = replay.transitions(
        config, state.history, sum_tree.sample(state.priorities, keys[0], 8)[0], 1
    )

    def mean(output):
        return special.softmax(output, -1) @ atoms if config.categorical else np.mean(output, -1)

    fractions = rainbow.random_fractions(config, keys[0])
    q = mean(state.policy(steps.observation))
    next_q = mean(state.policy.with_params(shaken[1])(steps.next_observation, None, fractions))
    log_pi = special.log_softmax(q / 0.5, -1)[np.arange(8), steps.action]
    soft_value = 0.5 * special.logsumexp(next_q / 0.5, -1)
    expected = steps.reward + 0.9 * np.clip(0.5 * log_pi, -1, 0) + steps.discount * soft_value
    target = rainbow.bellman_target(config, state, steps, atoms, keys)
    got = target @ atoms if config.categorical else target.mean(-1)
    assert_close(got, expected, atol=0.1 if config.categorical else 1e-4)


def test_beyond_the_rainbow_has_the_papers_size():
    config = load_config("rainbow", "env=BattleZone", "preset=btr")
    shapes = policy_template(config).params
    assert shapes["embedding"]["kernel"].shape == (64, 6 * 6 * 64)
    assert shapes["hidden"][0]["mean"]["kernel"].shape == (2304, 512)
    assert shapes["heads"][0]["mean"]["kernel"].shape == (512, 18)
    assert config.target_every_steps / config.steps_per_update == 500


def test_epsilon_decays():
    linear = rainbow.Config(epsilon_start=1, epsilon_end=0.2, epsilon_steps=100)
    exponential = dataclasses.replace(linear, epsilon_decay="exponential")
    assert [rainbow.epsilon(linear, step) for step in (0, 50, 900)] == pytest.approx([1, 0.6, 0.2])
    assert rainbow.epsilon(exponential, 100) == pytest.approx(0.2 + 0.8 / math.e)


def test_a_hard_target_is_the_policy_at_the_last_copy():
    """Updates begin at step 32, so the second copy comes 64 steps later."""
    early = last_checkpoint(train_tiny("rainbow", "stop_step=96", "run_dir=early").folder)[0]
    late = last_checkpoint(train_tiny("rainbow", "stop_step=160", "run_dir=late").folder)[0]
    name = "/hidden/0/mean/kernel"
    np.testing.assert_array_equal(late["target_params" + name], early["policy/params" + name])
    assert late["opt_state/1/count"] == (160 - 32) / 8


def test_a_million_atari_steps_take_under_seven_and_a_half_gigabytes():
    config, spec = load_config("rainbow", "env=Pong"), envs.describe("Pong", {}).spec
    buffers = jax.eval_shape(lambda: replay.make_replay(config, spec))
    assert 7.056e9 < sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(buffers)) < 7.1e9


def test_storing_and_updating_leave_the_replay_in_place():
    large = "replay_capacity=2e6", "total_steps=2e6"
    config, state = initial("rainbow", *large)
    with Collector(config, rainbow.act) as collector:
        rollout = collector.collect(state.policy)
    smallest = state.history.data.valid.nbytes
    for function, arguments in ((rainbow.store, [rollout]), (rainbow.update, [])):
        jitted = jax.jit(functools.partial(function.__wrapped__, config), donate_argnums=0)
        memory = jitted.lower(state, *arguments).compile().memory_analysis()
        assert memory.temp_size_in_bytes < smallest
        assert memory.output_size_in_bytes - memory.alias_size_in_bytes < smallest


def test_ddpgs_actor_loss_leaves_the_critic_alone():
    _, state = initial("ddpg")
    observation, action = (jnp.ones((2, 3)),), jnp.full((2, 1), 0.5)
    exact = ddpg.Batch(observation, action, state.policy(observation, action), None)
    grads, _ = optimize.gradient(
        functools.partial(ddpg.loss, None), state.policy, exact, jnp.ones(2)
    )
    moved = {name for name in grads if any(x.any() for x in jax.tree.leaves(grads[name]))}
    assert moved == {"actor", "action_head"}
