"""Advantages and normalisers against naive NumPy."""

import jax
import numpy as np
import pytest
from helpers import random_stream, window
from hypothesis import given
from hypothesis import strategies as st

from jaxcade import normalize, returns
from jaxcade.optimize import permutation

seeds, fractions = st.integers(0, 10**6), st.floats(0, 1)
gae, scale_rewards = jax.jit(returns.gae), jax.jit(normalize.scale_rewards)


@given(seeds, fractions, fractions)
def test_gae_equals_the_sum_of_discounted_errors(seed, gamma, lambda_):
    rng = np.random.default_rng(seed)
    rollout, value = random_stream(rng, 12, 3), np.float32(rng.normal(size=(13, 3)))
    expected = np.zeros((12, 3))
    for start, env in np.argwhere(rollout.valid):
        for t in range(start, 12):
            future = 0 if rollout.terminated[t, env] else value[t + 1, env]
            delta = rollout.reward[t, env] + gamma * future - value[t, env]
            expected[start, env] += (gamma * lambda_) ** (t - start) * delta
            if rollout.terminated[t, env] or rollout.truncated[t, env]:
                break
    np.testing.assert_allclose(gae(rollout, value, gamma, lambda_), expected, atol=1e-4)


def test_explained_variance_by_hand():
    target, valid = np.array([1.0, 3.0, 99.0]), np.array([True, True, False])
    assert returns.explained_variance(np.array([1.5, 2.5, 0]), target, valid) == 0.75
    assert returns.explained_variance(target, np.ones(3), valid) == 0


@given(seeds)
def test_moments_equal_those_of_all_valid_samples(seed):
    rng = np.random.default_rng(seed)
    x, valid = np.float32(rng.normal(50, 3, (4, 5, 2, 3))), rng.random((4, 5, 2)) < 0.7
    valid[1] = False
    moments = normalize.no_moments((3,), deviation=255)
    for batch in zip(x, valid, strict=True):
        moments = jax.jit(normalize.add_samples)(moments, *batch)
    np.testing.assert_allclose(moments.mean, x[valid].mean(0), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, x[valid].var(0), rtol=1e-3)


def test_each_frame_of_a_stack_is_centred_and_pixels_share_a_deviation():
    moments = normalize.Moments(1.0, np.float32([[[10, 20]]]), np.float32([[[0, 6]]]))
    stack = np.uint8([[[[12, 20]], [[10, 14]]]])
    assert normalize.normalize_part(moments, stack).ravel().tolist() == pytest.approx([1, 0, 0, -3])


@given(seeds)
def test_rewards_are_divided_by_the_deviation_of_their_discounted_sum(seed):
    stream, sums, running = random_stream(np.random.default_rng(seed), 20, 2), [], np.zeros(2)
    for t, env in np.argwhere(stream.valid):
        running[env] = 0.9 * running[env] + stream.reward[t, env]
        sums.append(running[env])
        running[env] *= not (stream.terminated[t, env] or stream.truncated[t, env])
    scale, _ = scale_rewards(normalize.no_reward_scale(2), window(stream, 0, 10), 0.9)
    _, reward = scale_rewards(scale, window(stream, 10, 10), 0.9)
    np.testing.assert_allclose(reward, stream.reward[10:] / np.std(sums), rtol=1e-4)


def test_the_range_of_returns_holds_a_gain_that_follows_a_loss():
    stream = random_stream(np.random.default_rng(0), 150, 1, ending=0)
    stream = stream._replace(reward=np.float32([[-1]] * 100 + [[1]] * 50))
    seen = returns.widen_return_range(returns.no_return_range(1), stream, 0.99)
    assert (seen.low, seen.high) == pytest.approx(
        (100 * (0.99**100 - 1), 100 * (1 - 0.99**50)), 1e-4
    )


@pytest.mark.parametrize("size", [1, 100, 1024, 1025])
def test_the_quick_permutation_is_jaxs_but_for_rare_ties(size):
    keys = jax.random.split(jax.random.key(0), 20)
    quick, plain = (
        jax.vmap(lambda key, f=f: f(key, size))(keys) for f in (permutation, jax.random.permutation)
    )
    assert (np.sort(quick) == np.arange(size)).all() and np.mean(quick == plain) > 0.999
