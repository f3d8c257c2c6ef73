"""Every algorithm learns, on tasks whose answers are known."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import QUIET, slow, toy, train

from jaxcade import load_config
from algos import ppo

ONE = (jnp.ones((1, 1)),)
BRIEF = "eval.every_steps=0", "eval.episodes=8"


@pytest.mark.parametrize(
    "overrides",
    [
        ["ppo"],
        slow(["ppo", "preset=a2c"]),
        slow(["ppo", "optimizer=muon"]),
        ["ppg"],
        ["pqn"],
        slow(["pqn", "dueling=true", "munchausen=0.9", "munchausen_temperature=0.15"]),
        slow(["rainbow"]),
        slow(["rainbow", "preset=dqn"]),
        slow(["rainbow", "preset=btr"]),
        ["reinforce"],
    ],
    ids=" ".join,
)
def test_cartpole_is_learned_with_family_defaults(overrides):
    run = train(*overrides, "env=CartPole", "stop_return=150", "eval.episodes=0")
    assert run.summary["reason"] == "stop_return"


@pytest.mark.parametrize(
    ("name", "steps"),
    [("ppo", 30_000), slow("ppg", 30_000), slow("reinforce", 60_000), ("ddpg", 4000)],
)
def test_continuous_actions_are_learned_within_the_envs_bounds(name, steps):
    rate = {"reinforce": 3e-2, "ddpg": 1e-3}.get(name, 1e-2)  # The noise must shrink soon.
    run = train(name, toy("Aim"), f"total_steps={steps}", f"learning_rate={rate}", *BRIEF)
    assert run.summary["eval_return"] > -0.05


@pytest.mark.slow
@pytest.mark.parametrize("form", ["discrete", "tuple", "dict"])
def test_each_kind_of_observation_is_learned_from(form):
    small = (
        "width=0.25",
        "learning_rate=3e-3",
        "num_envs=8",
        "rollout_steps=32",
        "minibatch_size=64",
    )
    run = train("ppo", toy("Cue"), f"env_options.form={form}", "total_steps=4000", *small, *BRIEF)
    assert run.summary["eval_return"] >= 7.5


@pytest.mark.parametrize(
    ("delay", "baseline"), [slow(4, "none"), (8, "standardize"), slow(8, "learned")]
)
def test_reinforce_learns_from_delayed_rewards(delay, baseline):
    settings = f"env_options.delay={delay}", f"baseline={baseline}", "total_steps=30000"
    assert train("reinforce", toy("Cue"), *settings, *BRIEF).summary["eval_return"] == 8


@pytest.mark.slow
def test_muon_learns_through_the_hidden_layers_alone():
    """The heads are frozen, so Adam's share of the optimiser cannot be what learns."""

    def loss(config, policy, batch):
        def frozen(path, x):
            return x if "layers" in str(path) and x.ndim == 2 else jax.lax.stop_gradient(x)

        return ppo.loss(
            config, policy.with_params(jax.tree.map_with_path(frozen, policy.params)), batch
        )

    config = load_config("ppo", toy("Cue"), *QUIET, *BRIEF, "optimizer=muon", "total_steps=8000")
    assert [
        ppo.train(replace(config, seed=seed), loss).summary["eval_return"] for seed in (0, 1)
    ] == [8, 8]


@pytest.mark.slow
def test_beyond_the_rainbow_learns_from_images_with_all_its_parts():
    torso = "network=impala", "width=0.25", "spectral_norm=true", "pool_to=2", "hidden=[128]"
    brief = "total_steps=1600", "learning_starts=200", "learning_rate=3e-3", "gamma=0.5"
    run = train(
        "rainbow", toy("Cue"), "env_options.form=first", "preset=btr", *torso, *brief, *BRIEF
    )
    assert run.summary["eval_return"] >= 7.8


@pytest.mark.parametrize("preset", ["null", slow("btr")])
def test_rainbow_learns_from_delayed_rewards(preset):
    settings = "env_options.delay=2", "total_steps=4000", "learning_starts=200", "gamma=0.7"
    brief = "target_every_steps=100", "learning_rate=3e-3", "hidden=[32,32]", *BRIEF
    assert (
        train("rainbow", toy("Cue"), f"preset={preset}", *settings, *brief).summary["eval_return"]
        >= 7.8
    )


@pytest.mark.slow
def test_quantiles_learn_the_spread_of_a_return():
    """Half of the episodes pay -10 and half 10."""
    settings = *OFF_POLICY, "quantiles=8", "total_steps=2000", "noisy=false", "prioritized=false"
    run = train(
        "rainbow", toy("Coin"), *settings, "normalize_observations=false", "eval.episodes=0"
    )
    quantiles = run.policy()(ONE)[0, 0]
    assert quantiles[:2] == pytest.approx(-10, abs=2) and quantiles[-2:] == pytest.approx(10, abs=2)


@pytest.mark.slow
def test_ppg_learns_with_one_network():
    run = train("ppg", toy("Cue"), "separate_critic=false", "total_steps=10000", *BRIEF)
    assert run.summary["eval_return"] == 8


ON_POLICY = "normalize_rewards=false", "learning_rate=1e-2", "total_steps=30000", "num_envs=4"
OFF_POLICY = "learning_starts=100", "learning_rate=3e-3", "n_steps=2", "steps_per_update=1"


@pytest.mark.parametrize(
    ("name", "overrides", "value"),
    [
        ("ppo", ON_POLICY, lambda policy: policy(ONE).value),
        slow("ppg", ON_POLICY, lambda policy: policy(ONE).value),
        ("pqn", ON_POLICY, lambda policy: policy(ONE)),
        (
            "rainbow",
            (*OFF_POLICY, "total_steps=2000", "target_every_steps=50", "support=[0,10]"),
            lambda policy: jax.nn.softmax(policy(ONE, None)) @ np.linspace(0, 10, 51),
        ),
        slow(
            "rainbow",
            (*OFF_POLICY, "total_steps=2000", "tau=0.05", "preset=no_distribution"),
            lambda policy: policy(ONE, None),
        ),
        slow(
            "ddpg",
            (*OFF_POLICY, "total_steps=2000", "tau=0.05", "env_options.continuous=true"),
            lambda policy: policy(ONE, policy(ONE)),
        ),
    ],
)
def test_a_time_limit_is_no_terminal_state(name, overrides, value):
    """Reward 1 at gamma 0.8 is worth 5. Taking the limit of 4 steps for an end gives about 2."""
    plain = "gamma=0.8", "normalize_observations=false", "eval.episodes=0", "hidden=[32]"
    run = train(name, toy("Constant"), *plain, *overrides)
    assert np.max(value(run.policy())) == pytest.approx(5, abs=0.3)
