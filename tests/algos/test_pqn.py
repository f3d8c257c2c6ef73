"""PQN's targets and exploration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import initial, random_stream, same, toy, train
from hypothesis import given
from hypothesis import strategies as st

from algos import pqn
from jaxcade.collector import Collector
from networks.q_network import ActionValues
from networks.torsos import Torso


@given(st.integers(0, 10**6), st.sampled_from([0, 0.65, 1]))
def test_the_targets_are_the_weighted_mean_of_n_step_returns(seed, lambda_):
    rng, config = np.random.default_rng(seed), pqn.Config(gamma=0.9, q_lambda=lambda_)
    rollout, best = random_stream(rng, 8, 2), np.float32(rng.normal(size=(9, 2)))
    got = np.array(jax.jit(pqn.lambda_returns, static_argnums=0)(config, rollout, best))
    for start, env in np.argwhere(rollout.valid):
        expected, rewards, left = 0, 0, 1
        for n, t in enumerate(range(start, 8), 1):
            rewards += 0.9 ** (n - 1) * rollout.reward[t, env]
            n_step = rewards + 0.9**n * best[t + 1, env] * ~rollout.terminated[t, env]
            last = t == 7 or rollout.terminated[t, env] or rollout.truncated[t, env]
            expected, left = expected + left * (1 if last else 1 - lambda_) * n_step, left * lambda_
            if last:
                break
        assert got[start, env] == pytest.approx(expected, abs=1e-4)


def test_the_dummy_step_is_not_trained_on():
    short = "env_options.max_episode_steps=5"
    config, state = initial("pqn", short)
    with Collector(config, pqn.act) as collector:
        rollout = collector.collect(state.policy)

    def learned(changed):
        action = jnp.where(changed, 1 - rollout.action, rollout.action)
        corrupt = rollout._replace(action=action, reward=rollout.reward + 99 * changed)
        return pqn.update(config, initial("pqn", short)[1], corrupt)[0]

    clean = learned(jnp.zeros_like(rollout.valid))
    assert same(clean, learned(~rollout.valid)) and not same(clean, learned(rollout.valid))


def test_it_explores_evenly_among_legal_actions_as_often_as_epsilon_says():
    config, state = initial("pqn", toy("Doors"), "epsilon_end=0.2", "epsilon_fraction=0.5")
    observation = np.ones((9000, 1), np.float32), np.tile([True, False, True, True], (9000, 1))
    values = state.policy(observation)[0]
    action, (best, taken) = pqn.act(
        config, state.policy, observation, jax.random.key(0), 128, False
    )
    expected = 0.6 * np.array([1, 0, 1, 1]) / 3 + 0.4 * (np.arange(4) == values.argmax())
    assert np.bincount(action) / 9000 == pytest.approx(np.array(expected), abs=0.02)
    np.testing.assert_allclose(best, values.max(), atol=1e-5)
    np.testing.assert_allclose(taken, values[action], atol=1e-5)


def test_munchausens_policy_is_a_softmax_over_legal_actions_and_greedy_in_evaluation():
    settings = "munchausen=0.9", "munchausen_temperature=2", "epsilon_end=0"
    config, state = initial("pqn", toy("Doors"), *settings)
    legal = np.array([True, False, True, True])
    observation = np.ones((9000, 1), np.float32), np.tile(legal, (9000, 1))
    weights = np.exp(np.array(state.policy(observation)[0]) / 2) * legal
    arguments = config, state.policy, observation, jax.random.key(0), 512
    action, (value, _) = pqn.act(*arguments, False)
    assert np.bincount(action) / 9000 == pytest.approx(weights / weights.sum(), abs=0.02)
    np.testing.assert_allclose(value, 2 * np.log(weights.sum()), atol=1e-5)
    assert set(pqn.act(*arguments, True)[0].tolist()) == {weights.argmax()}


@given(st.integers(0, 10**6))
def test_one_step_munchausen_targets_are_those_of_the_paper(seed):
    """Equation 2 of Vieillard et al., 2020, which has no soft maximum in it."""
    config = pqn.Config(gamma=0.9, q_lambda=0, munchausen=0.8, munchausen_temperature=0.5)
    rng = np.random.default_rng(seed)
    q, action = np.float32(rng.normal(size=(9, 2, 3))), rng.integers(3, size=(8, 2, 1))
    taken = np.take_along_axis(q[:-1], action, -1)[..., 0]
    rollout = random_stream(rng, 8, 2)._replace(extras=(pqn.state_value(config, q[:-1]), taken))
    got = np.array(jax.jit(pqn.targets, static_argnums=0)(config, rollout, q[-1]))

    pi = np.exp(q / 0.5) / np.exp(q / 0.5).sum(-1, keepdims=True)
    bonus = np.clip(0.5 * np.log(np.take_along_axis(pi[:-1], action, -1)[..., 0]), -1, 0)
    ahead = (pi * (q - 0.5 * np.log(pi))).sum(-1)[1:] * ~rollout.terminated
    expected, valid = rollout.reward + 0.8 * bonus + 0.9 * ahead, np.array(rollout.valid)
    np.testing.assert_allclose(got[valid], expected[valid], atol=1e-4)


def test_a_dueling_head_adds_one_value_to_advantages_of_mean_zero():
    torso = Torso([(2,)], "mlp", 1, (), "relu", rngs=nnx.Rngs(0))
    network = ActionValues(torso, 2, nnx.Rngs(0), dueling=True)
    network.head.kernel[...] = jnp.array([[1.0, 5, 10], [0, 0, 20]])
    assert network((jnp.ones((1, 2)),)).tolist() == [[28, 32]]


def test_a_masked_env_is_learned():
    assert (
        train(
            "pqn",
            toy("Doors"),
            "total_steps=12000",
            "hidden=[32]",
            "gamma=0.3",
            "learning_rate=0.01",
        ).summary["eval_return"]
        == 4
    )
