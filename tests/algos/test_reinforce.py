"""REINFORCE's returns and gradient against hand-worked and naive ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, initial, on_host, random_stream, toy, window
from hypothesis import given
from hypothesis import strategies as st

from algos import reinforce

SHORT = toy("Cue"), "rollout_steps=3", "gamma=0.5", "normalize_observations=false"
SHORT += ("bootstrap=false",)


def episodes(rewards, ends):
    """The same rewards in both envs, with episodes that end at the given rows."""
    stream = random_stream(np.random.default_rng(0), len(rewards), 2, ending=0)
    for row in ends:
        stream.terminated[row], stream.valid[row + 1 : row + 2] = True, False
    return stream._replace(reward=np.float32([rewards, rewards]).T, action=stream.action % 2)


def stored(config, state, stream):
    for start in range(0, len(stream.valid), 3):
        state, due = reinforce.store(config, state, window(stream, start, 3))
    return state, due


def test_rewards_to_go_by_hand_across_three_rollouts():
    stream = episodes([1, 0, 0, 0, 2, 0, 16, 99, 4], ends=[6])
    state, due = stored(*initial("reinforce", *SHORT), stream)
    assert state.waiting.total[:7, 0].tolist() == [1.375, 0.75, 1.5, 3, 6, 8, 16]
    assert state.waiting.ready[:9, 0].tolist() == [True] * 7 + [False] * 2 and due


def test_the_baseline_completes_a_return_at_a_time_limit_but_not_at_an_end():
    config, state = initial("reinforce", *SHORT, "bootstrap=true")
    state = state._replace(returns=state.returns._replace(mean=jnp.float32(10), variance=4.0))
    stream = episodes([1, 0, 2, 99, 0, 0], ends=[2])
    stream.terminated[2, 0], stream.truncated[2] = False, True  # The other ends on its last step.
    last = 10 + 2 * float(state.policy(stream.frames[0][3, 0]).value)
    state, _ = stored(config, state, stream)
    assert_close(state.waiting.total[0], np.float32([1.5 + last / 8, 1.5]), atol=1e-5)


def test_returns_can_restart_at_each_reward():
    config, state = initial("reinforce", *SHORT, "restart_at_reward=true")
    state, due = stored(config, state, episodes([0, 0, 0, -8, 0, 4], ends=[]))
    assert state.waiting.total[:6, 0].tolist() == [-1, -2, -4, -8, 2, 4] and not due


def test_a_game_cut_by_a_resume_is_not_learned_from():
    stream = episodes([1] * 6, ends=[5])
    stream.age[3:] -= 3
    state, _ = stored(*initial("reinforce", *SHORT), stream)
    assert state.waiting.ready[:6, 0].tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize("memory", [2, 60])
@given(seed=st.integers(0, 10**6), ending=st.sampled_from([0.05, 0.4]))
def test_each_step_is_learned_once_from_its_whole_return_or_counted_as_forgotten(
    memory, seed, ending
):
    config, state = initial("reinforce", *SHORT, f"memory_steps={memory}", "episodes_per_update=4")
    stream = random_stream(np.random.default_rng(seed), 60, 2, ending)
    stream = stream._replace(action=stream.action % 2)
    expected, following = np.zeros((60, 2)), np.full(2, np.nan)
    for t in reversed(range(60)):
        ended = stream.terminated[t] | stream.truncated[t]
        following = expected[t] = stream.reward[t] + 0.5 * np.where(ended, 0, following)
    learned, forgotten = [], 0
    for start in range(0, 60, 3):
        state, due = reinforce.store(config, state, window(stream, start, 3))
        if due:
            ready, total = on_host((state.waiting.ready, state.waiting.total))
            sample = (
                np.int32(state.history.frames[0])[ready].ravel() - 1
            )  # Frames number the steps.
            np.testing.assert_allclose(total[ready], expected.ravel()[sample], atol=1e-5)
            state, metrics = reinforce.update(config, state)
            learned, forgotten = [*learned, *sample], forgotten + metrics["forgotten_steps"]
    forgotten += state.forgotten
    assert len(set(learned)) == len(learned) and (memory == 2 or not forgotten)
    waiting = (state.waiting.open | state.waiting.ready).sum()
    assert len(learned) + forgotten + waiting == stream.valid.sum()


@pytest.mark.parametrize("baseline", ["none", "standardize"])
def test_the_gradient_is_the_mean_over_all_steps(baseline):
    long = "total_steps=1e4", "memory_steps=400", "entropy_weight=0", f"baseline={baseline}"
    config, state = initial("reinforce", *SHORT, *long)
    stream = episodes([0] * 299 + [3], ends=[299])  # More steps than one piece holds.
    stream = stream._replace(frames=(np.sin(stream.frames[0]),))
    returns = np.repeat(3 * 0.5 ** np.arange(299, -1, -1), 2)
    returns = (returns - returns.mean()) / returns.std() if baseline == "standardize" else returns

    def objective(params):
        pi = state.policy.with_params(params)((stream.frames[0][:300].reshape(-1, 1),)).pi
        return -(returns * pi.log_probs[jnp.arange(600), stream.action.ravel()]).mean()

    expected = on_host(jax.jit(jax.grad(objective))(state.policy.params))
    state, _ = reinforce.update(config, stored(config, state, stream)[0])
    assert_close(jax.tree.map(lambda mu: mu * 10, state.opt_state[1].mu), expected, atol=1e-6)
