"""PPO's LSTM, and masks of legal actions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import assert_close, initial, toy, train
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import entropy

from jaxcade import RunError, load_config, load_run
from algos import ppo
from jaxcade.collector import Collector
from networks.lstm import LSTM, Past

QUICK = "hidden=[16]", "num_envs=16", "minibatch_size=64", "learning_rate=0.01", "eval.episodes=200"


@given(st.integers(0, 10**6))
def test_the_lstm_equals_a_naive_loop(seed):
    rng, lstm = np.random.default_rng(seed), LSTM(3, 2, nnx.Rngs(0))
    x, first = np.float32(rng.normal(size=(4, 5, 3))), rng.random((4, 5)) < 0.3
    memory = np.float32(rng.normal(size=(4, 2, 2)))
    outputs, last = nnx.jit(LSTM.__call__)(lstm, x.reshape(20, 3), Past(memory, first.ravel()))
    w, b = np.array(lstm.from_input.kernel[...]), np.array(lstm.from_input.bias[...])
    u = np.array(lstm.from_output.kernel[...])
    for sequence, (c, h) in enumerate(memory):
        for t in range(5):
            c, h = (0 * c, 0 * h) if first[sequence, t] else (c, h)
            i, f, g, o = (x[sequence, t] @ w + h @ u + b).reshape(4, 2)
            c = expit(f + 1) * c + expit(i) * np.tanh(g)
            h = expit(o) * np.tanh(c)
            assert_close(outputs[5 * sequence + t], h, atol=1e-5)
        assert_close(last[sequence], np.stack([c, h]), atol=1e-5)


def test_sequences_replay_what_the_actor_saw_across_rollouts_and_resets():
    config, state = initial("ppo", toy("Recall"), "lstm=4", "sequence_steps=4")
    policy = jax.tree.map(lambda x: 3 * x, state.policy)
    with Collector(config, ppo.act) as collector:
        first, second = (collector.collect(policy) for _ in range(2))
    assert second.age[0].all() and not second.age[:16].all() and first.memory[16].any()
    np.testing.assert_array_equal(second.memory[0], first.memory[16])

    @jax.jit
    def replay(rollout):
        samples = ppo.prepare(config, policy, state.reward_scale, rollout)[1]
        batch = ppo.minibatch(config, rollout, samples, jnp.array([5, 0, 3, 6, 1, 7, 2, 4]), 1)
        pi, value, *_ = policy(batch.observation)
        return (pi.log_prob(batch.action), value), (batch.log_prob, batch.value)

    assert_close(*replay(second), atol=1e-5)
    # Two steps into a game, the memory depends on that game's bit and on nothing before.
    row, env = np.nonzero(np.array(second.age[2:16]) == 2)
    memories, bits = np.array(second.memory)[row + 2, env], np.array(second.frames[0])[row, env]
    assert len(np.unique(memories.round(5), axis=0)) == len(np.unique(bits)) < len(bits)


def test_only_memory_solves_a_task_whose_games_cross_rollouts():
    task = toy("Recall"), *QUICK, "rollout_steps=8", "sequence_steps=8", "total_steps=12_000"
    assert train("ppo", *task).summary["eval_return"] < 0.62
    train("ppo", *task, "lstm=8", "run_dir=run", "stop_step=6000")
    assert train("ppo", *task, "lstm=8", "run_dir=run").summary["eval_return"] == 1
    run = load_run("run")
    assert np.mean(run.evaluate()) == 1
    for bit in (0, 1, 1, 0):
        run.act(np.float32([2 * bit - 1]), first=True)
        assert [run.act(np.float32([0])) for _ in range(5)][-1] == bit


def test_illegal_actions_have_no_probability_entropy_or_gradient():
    config, state = initial("ppo", toy("Doors"))
    params = jax.tree.map(lambda x: x + jnp.arange(x.shape[-1]) / 20, state.policy.params)
    policy, legal = state.policy.with_params(params), np.array([[True, False, True, False]])
    lamp, one = np.ones((1, 1), np.float32), np.ones(1, np.float32)

    def total(params):
        batch = ppo.Batch((lamp, legal), np.array([2]), -one, one, one, one, one > 0)
        losses, metrics = ppo.loss(config, policy.with_params(params), batch)
        return losses.sum(), metrics

    features = np.tanh(
        np.float32([1, 1, 0, 1, 0]) @ policy.params["actor"]["layers"][0]["kernel"]
        + policy.params["actor"]["layers"][0]["bias"]
    )
    head = policy.params["policy_head"]
    expected = softmax((features @ head["kernel"] + head["bias"])[::2])
    probabilities = np.exp(policy((lamp, legal)).pi.log_probs[0])
    assert not probabilities[1::2].any()
    grads, metrics = jax.jit(jax.grad(total, has_aux=True))(policy.params)
    assert_close(probabilities[::2], expected, atol=1e-5)
    assert_close(metrics["entropy"], entropy(expected), atol=1e-5)
    assert not grads["policy_head"]["bias"][1::2].any() and grads["policy_head"]["bias"][::2].all()


def test_a_masked_env_is_learned_without_one_illegal_action():
    run = train("ppo", toy("Doors"), *QUICK, "rollout_steps=8", "total_steps=4000")
    assert run.summary["eval_return"] == 4
    assert run.act({"lamp": np.ones(1), "action_mask": np.int8([1, 1, 0, 0])}) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ppg", "lstm=8"), "use algos/ppo.py"),
        (("ppo", "lstm=8", "sequence_steps=24"), "Try sequence_steps=16"),
        (("ddpg", toy("Doors")), "masked actions.* These can: ppg, ppo, pqn, rainbow, reinforce"),
    ],
)
def test_what_cannot_work_is_refused(arguments, message):
    with pytest.raises(RunError, match=message):
        load_config(*arguments)
