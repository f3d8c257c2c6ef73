"""Replay against brute force, on tiny buffers that wrap many times."""

import jax
import numpy as np
import pytest
from helpers import naive_stack, random_stream, window
from hypothesis import given
from hypothesis import strategies as st

from jaxcade import replay, sum_tree
from envs import Part, Spec

add = jax.jit(replay.add, static_argnums=(0, 4))
transitions = jax.jit(replay.transitions, static_argnums=(0, 3))
assign, sample = jax.jit(sum_tree.assign), jax.jit(sum_tree.sample, static_argnums=2)


def brute_force(stream, row, env, config, cut):
    reward = 0.0
    for steps in range(1, config.n_steps + 1):
        t = row + steps - 1
        reward += config.gamma ** (steps - 1) * stream.reward[t, env]
        if stream.terminated[t, env]:
            return reward, 0.0, steps
        if stream.truncated[t, env] or t + 2 == cut:
            break
    return reward, config.gamma**steps, steps


@pytest.mark.parametrize(
    ("num_envs", "steps", "n_steps", "stack", "capacity"),
    [(3, 1, 3, 4, 15), (2, 3, 5, 2, 7), (1, 2, 1, 1, 3)],
)
@given(seed=st.integers(0, 10**6), ending=st.sampled_from([0.05, 0.3, 0.9]))
def test_exactly_the_whole_transitions_can_be_drawn(
    num_envs, steps, n_steps, stack, capacity, seed, ending
):
    config = replay.ReplayConfig(
        num_envs=num_envs, rollout_steps=steps, n_steps=n_steps, replay_capacity=capacity, gamma=0.9
    )
    rng, cut = np.random.default_rng(seed), 18  # A resume restarts the games at row 18.
    before, after = (random_stream(rng, rows, num_envs, ending) for rows in (cut, 30))
    stream = jax.tree.map(
        lambda a, b: np.concatenate([a[:cut], b]), *(s._replace(step=None) for s in (before, after))
    )
    stream = stream._replace(
        frames=(np.float32(rng.permutation(49 * num_envs)).reshape(49, -1, 1),)
    )
    history, tree = replay.make_replay(
        config, Spec((Part((1,), "float32"),), stack, 2, False, None)
    )
    rows, kept = len(history.age), -(-capacity // num_envs)
    for written in range(steps, 49, steps):
        history, tree = add(config, history, tree, window(stream, written - steps, steps), stack)
        expected = {
            row % rows * num_envs + env: (row, env)
            for row in range(max(0, written - n_steps - kept), written - n_steps)
            for env in range(num_envs)
            if stream.valid[row, env] and row != cut - 1
        }
        assert set(np.flatnonzero(tree[0])) == expected.keys()
        got = jax.device_get(transitions(config, history, np.arange(rows * num_envs), stack))
        for index, (row, env) in expected.items():
            reward, discount, later = brute_force(stream, row, env, config, cut)
            assert (got.reward[index], got.discount[index]) == pytest.approx(
                (reward, discount), abs=1e-5
            )
            assert got.action[index] == stream.action[row, env]
            assert got.observation[0][index].tolist() == naive_stack(stream, row, env, stack)
            if discount:
                assert got.next_observation[0][index].tolist() == naive_stack(
                    stream, row + later, env, stack
                )


@pytest.mark.parametrize("capacity", [3, 1000, 40_000])
@given(seed=st.integers(0, 10**6), scale=st.sampled_from([1e-6, 1.0, 1e6]))
def test_frequencies_match_priorities(capacity, seed, scale):
    rng, tree = np.random.default_rng(seed), sum_tree.make(capacity)
    tree = assign(tree, np.arange(capacity), np.float32(rng.random(capacity) * 1e4))
    weights = np.zeros(capacity, np.float32)  # All priority lies next to one position.
    weights[(rng.choice([0, rng.integers(capacity)]) + np.array([-1, 0])) % capacity] = scale * (
        0.01 + rng.random(2)
    )
    tree = assign(tree, np.arange(capacity), weights)
    index, weight = sample(tree, jax.random.key(seed), 2000)
    np.testing.assert_array_equal(weight, weights[index])
    assert weight.min() > 0
    frequencies = np.bincount(index, minlength=capacity) / 2000
    np.testing.assert_allclose(frequencies, weights / weights.sum(), atol=1.1e-3)


@given(st.integers(0, 10**6))
def test_sums_stay_true_when_an_index_repeats(seed):
    rng, tree = np.random.default_rng(seed), sum_tree.make(1500)
    for _ in range(3):
        tree = assign(
            tree, rng.choice([0, 31, 32, 1023, 1024, 1499], 16), np.float32(rng.random(16))
        )
    assert float(tree[-1].sum()) == pytest.approx(float(np.asarray(tree[0]).sum()), rel=1e-5)


@given(st.integers(1, 300), st.integers(1, 5), st.sampled_from([0.25, 1, 3, 4, 64]))
def test_the_ratio_of_updates_to_steps_holds_for_any_number_of_envs(num_envs, steps, ratio):
    config = replay.ReplayConfig(
        num_envs=num_envs, rollout_steps=steps, steps_per_update=ratio, learning_starts=1000
    )
    starts = range(0, 3000, config.rollout_size)
    numbers = [number for step in starts for number in config.updates_after(step)]
    assert numbers == list(range(int((starts[-1] + config.rollout_size - 1000) / ratio)))
