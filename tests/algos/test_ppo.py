"""The losses and updates of PPO and PPG."""

import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, initial, on_host, same
from scipy import stats

from jaxcade import optimize
from algos import ppg, ppo
from jaxcade.collector import Collector
from networks.distributions import Categorical

SHORT = "env_options.max_episode_steps=5"


def collect(config, state):
    with Collector(config, ppo.act) as collector:
        return collector.collect(state.policy)


def test_the_clipped_losses_by_hand():
    config = ppo.Config(clip=0.2, value_clip=0.5, entropy_weight=0)
    ones = jnp.ones(4)
    pi = Categorical(jnp.log(jnp.array([[0.75, 0.25]] * 4)))  # Ratios 1.5, 1.5, 0.5 and 0.5.
    advantage, target = jnp.array([1.0, -1, 1, -1]), jnp.array([3.0, 1, 0, 1])
    batch = ppo.Batch(
        (), jnp.array([0, 0, 1, 1]), jnp.log(ones / 2), ones, advantage, target, ones > 0
    )
    loss, metrics = ppo.policy_loss(config, pi, batch)
    np.testing.assert_allclose(loss, [-1.2, 1.5, -0.5, 0.8], rtol=1e-6)
    np.testing.assert_allclose(metrics["kl"][::2], [0.5 - np.log(1.5), np.log(2) - 0.5], rtol=1e-5)
    errors = ppo.value_loss(config, jnp.array([3.0, 3, 0.75, 1]), batch)
    np.testing.assert_allclose(errors, [1.5**2 / 2, 2, 0.75**2 / 2, 0])


@pytest.mark.parametrize("algorithm", [ppo, ppg])
def test_the_dummy_step_is_not_trained_on(algorithm):
    name = algorithm.__name__.removeprefix("algos.")
    config, state = initial(name, SHORT)
    rollout = collect(config, state)
    dummy = ~rollout.valid
    assert dummy.any()
    corrupt = rollout._replace(
        action=jnp.where(dummy, 1 - rollout.action, rollout.action),
        reward=jnp.where(dummy, 1000.0, rollout.reward),
    )
    clean = algorithm.update(config, state, rollout)
    assert same(clean, algorithm.update(config, initial(name, SHORT)[1], corrupt))
    corrupt = rollout._replace(action=jnp.where(dummy, rollout.action, 1 - rollout.action))
    assert not same(clean, algorithm.update(config, initial(name, SHORT)[1], corrupt))


@pytest.mark.parametrize("valid", [0, 1])
def test_minibatches_with_one_valid_sample_or_none_stay_finite(valid):
    config, state = initial("ppo")
    rollout = collect(config, state)._replace(valid=jnp.arange(32).reshape(16, 2) < valid)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(ppo.update(config, state, rollout)))


def test_a_kl_target_ends_the_update_early():
    config, state = initial("ppo", "target_kl=1e-12")
    _, metrics = ppo.update(config, state, collect(config, state))
    assert metrics["minibatches"] == 2  # The first still has the rollout's policy. There are four.


def test_a_gradient_in_pieces_equals_the_whole_one():
    config, state = initial("ppo", "env=Pong", "width=0.25")
    rng = np.random.default_rng(0)
    numbers = np.float32(rng.normal(size=(5, 130)))
    frames = rng.integers(0, 255, (130, 4, 84, 84), np.uint8)
    batch = ppo.Batch((frames,), rng.integers(6, size=130), *numbers[:4], np.ones(130, bool))
    loss = functools.partial(ppo.loss, config)
    grads, each = jax.jit(optimize.gradient, static_argnums=0)(
        loss, state.policy, batch, numbers[4]
    )

    def whole(params):
        losses, _ = loss(state.policy.with_params(params), batch)
        return losses @ numbers[4], losses

    expected = jax.jit(jax.grad(whole, has_aux=True))(state.policy.params)
    assert_close((grads, each["loss"]), expected, rtol=1e-3, atol=1e-3)


def test_every_epoch_visits_every_sample_once():
    def step(seen, index):
        return seen.at[index].add(1), {}

    key = jax.random.key(0)
    seen, _ = optimize.run_epochs(step, jnp.zeros(12), key, samples=12, epochs=3, minibatch_size=4)
    assert seen.tolist() == [3] * 12


@pytest.mark.parametrize("separate", [False, True])
def test_ppg_values_reach_the_actors_torso_in_the_auxiliary_phase_only(separate):
    config, state = initial("ppg", f"separate_critic={separate}")
    observation, ones = (jnp.ones((2, 4)),), jnp.ones(2)

    def moved(loss, batch):
        grads, _ = optimize.gradient(functools.partial(loss, config), state.policy, batch, ones)
        return {
            name for name in grads if any(abs(x).max() > 1e-6 for x in jax.tree.leaves(grads[name]))
        }

    critic = {"critic", "critic_head"} if separate else {"value_head"}
    assert moved(ppg.value_loss, ppo.Batch(observation, *[ones] * 6)) == critic
    aux = ppg.AuxBatch(observation, state.policy(observation).pi, ones, ones)
    assert moved(ppg.aux_loss, aux) == {"actor", "value_head"} | critic


def test_ppgs_cloning_term_is_the_kl_from_the_old_policy():
    config, state = initial("ppg")
    observation, old = (jnp.ones((1, 4)),), np.array([0.9, 0.1])
    batch = ppg.AuxBatch(observation, Categorical(jnp.log(old)[None]), jnp.zeros(1), None)
    new = np.exp(state.policy(observation).pi.log_probs[0])
    kl = ppg.aux_loss(config, state.policy, batch)[1]["kl"]
    assert kl[0] == pytest.approx(stats.entropy(old, new), rel=1e-5)


def test_every_auxiliary_phase_starts_at_kl_zero_and_moves_the_parameters():
    config, state = initial("ppg", "learning_rate=0.1")
    recorded, phases = [], 0
    training = SimpleNamespace(record=lambda state, metrics, activity: recorded.append(metrics))
    with Collector(config, ppg.act) as collector:
        while collector.step < config.total_steps:  # The last phase comes as the schedule ends.
            state, _ = ppg.update(config, state, collector.collect(state.policy))
            before = on_host(state.policy.params)
            state = ppg.auxiliary_phase(config, state, training)
            if kls := [metrics["aux_kl"] for metrics in recorded if metrics]:
                assert len(kls) == config.aux_epochs * 128 // 16 and collector.step % 128 == 0
                assert abs(kls[0]) < 1e-7 < kls[-1]
                assert not same(before, state.policy.params)
                phases += 1
            recorded.clear()
    assert phases == 4


def test_the_auxiliary_buffer_holds_what_the_actor_saw():
    def watching(config, policy, observation, *rest):
        action, extras, _ = ppg.act(config, policy, observation, *rest)
        return action, (extras, observation[0])

    small = "env_options.img_height=16", "env_options.img_width=16", "network=mlp"
    config, state = initial("ppg", "env=Breakout", *small, "env_options.max_episode_steps=40")
    seen = []
    with Collector(config, watching) as collector:
        for _ in range(8):
            rollout = collector.collect(state.policy)
            seen.append(rollout.extras[1])
            state, _ = ppg.update(config, state, rollout._replace(extras=rollout.extras[0]))
    stored = ppg.aux_batch(config, state, jnp.arange(128)).observation[0]
    np.testing.assert_array_equal(stored, np.reshape(seen[4:], stored.shape))
    assert state.history.frames[0].shape == (64 + 3, 2, 1, 16, 16)
