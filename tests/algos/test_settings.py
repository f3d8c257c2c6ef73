"""No setting is accepted and never read: changing any one changes what is computed."""

import dataclasses
import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, algorithm, last_checkpoint, same, slow_but, tiny, toy, train_tiny

import envs
from jaxcade import load_config
from jaxcade.collector import Collector
from jaxcade.config import learning_settings
from jaxcade.rollout import Recalled
from networks.lstm import Past

OTHER = {
    "network": "impala",
    "activation": "elu",
    "hidden": (5,),
    "dtype": "bfloat16",
    "optimizer": "rmsprop",
    "baseline": "none",
    "epsilon_decay": "exponential",
    "support": (-1.0, 3.0),
    "value_clip": 0.3,
    "target_kl": 0.1,
    "max_grad_norm": 0.7,
    "memory_steps": 7,
    "lstm": 4,
    "quantiles": 4,
    "munchausen": 0.5,
    "pool_to": 2,
    "noise_steps": 7,
    "sequence_steps": 8,
}
NEEDS = {  # By a setting's first word, or its whole name.
    **dict.fromkeys(
        ("network", "spectral", "pool"), (toy("Cue"), "env_options.form=first", "width=0.125")
    ),
    **{"sequence": ["lstm=4"], "epsilon": ["noisy=false"], "epsilon_with_noise": []},
    "munchausen_temperature": ["munchausen=0.9"],
    "frame_differences": [
        toy("Cue"),
        "env_options.form=first",
        "env_options.stack_num=2",
        "width=0.125",
    ],
}
# These steer the host's loop and leave the compiled code alone. Others are tested elsewhere.
ON_HOST = {
    "ppo": {"seed": 1, "overlap": True, "env_groups": 2, "act_ahead": True},
    "rainbow": {"learning_starts": 64, "steps_per_update": 4, "target_every_steps": 16, "tau": 0.5},
    "ddpg": {"steps_per_update": 2},
    "selfplay": {
        **{"matches": 1, "self_play": 1, "pfsp_exponent": 20, "pool_size": 2},
        **{"payoff_decay": 0.01, "snapshot_win_rate": 0.1, "snapshot_every_steps": 32},
    },
}
ELSEWHERE = {"env", "env_options", "init_from", "seed", "collectors", "reward_exponent"}
SHARED_CODE = {"network", "total_steps", "num_envs", "rollout_steps"}  # Tested once, in PPO.


def program(name, config, rollouts):
    """A hash of all that the algorithm would compile for this config."""
    module, spec = algorithm(name), envs.describe(config.env, config.env_options).spec
    key, step = jax.random.PRNGKey(0), jnp.int32(0)
    shape = name, config.env, config.num_envs, config.rollout_steps, getattr(config, "lstm", 0)
    if shape not in rollouts:
        with Collector(config, module.act) as collector:
            rollouts[shape] = collector.collect(module.init(config, spec, key).policy)

    def everything(rollout):
        state = module.init(config, spec, key)
        observation = tuple(jnp.zeros((1, *size)) for size in spec.observation_shapes)
        if units := state.policy.memory_shape:
            observation = Recalled(observation, Past(jnp.zeros((1, *units)), jnp.ones(1, bool)))
        acts = [module.act(config, state.policy, observation, key, step, g) for g in (False, True)]
        if name in ("ppo", "pqn"):
            return acts, module.update(config, state, rollout)
        if name == "ppg":
            index = jnp.arange(config.aux_minibatch_size)
            return (
                acts,
                module.update(config, state, rollout),
                module.aux_update(config, state, index),
            )
        extra = [step] if name == "ddpg" else []
        return acts, module.store(config, state, rollout), module.update(config, state, *extra)

    return hashlib.sha256(jax.jit(everything).lower(rollouts[shape]).as_text().encode()).digest()


def changed(key, value):
    if key in OTHER:
        return OTHER[key]
    if isinstance(value, bool):
        return not value
    return value * 2 if isinstance(value, int) else value / 2


# Self-play's program is PPO's.
@pytest.mark.parametrize("name", slow_but(sorted(TINY.keys() - {"selfplay"}), "rainbow"))
def test_each_setting_changes_the_compiled_program(name):
    own = algorithm(name).Config.__annotations__ if name != "ppo" else None
    base, programs, rollouts = load_config(name, *tiny(name)), {}, {}
    keys = learning_settings(base).keys() - ELSEWHERE - ON_HOST.get(name, {}).keys()
    if own is not None:
        keys &= {*own, "gamma", "normalize_observations", "batch_size", "n_steps", "hidden"}
        keys -= SHARED_CODE
    assert len(keys) > 5 and "learning_rate" in keys
    for key in sorted(keys):
        needs = NEEDS.get(key, NEEDS.get(key.split("_")[0], []))
        needs = [] if name == "pqn" and key.startswith("epsilon") else needs  # It has no noise.
        config = load_config(name, *tiny(name, *needs))
        if config not in programs:
            programs[config] = program(name, config, rollouts)
        other = dataclasses.replace(config, **{key: changed(key, getattr(config, key))})
        assert program(name, other, rollouts) != programs[config], key


@pytest.mark.parametrize("name", slow_but(ON_HOST, "ppo"))
def test_each_setting_of_the_loop_changes_the_weights(name):
    def weights(*overrides):
        arrays = last_checkpoint(train_tiny(name, *overrides).folder)[0]
        return np.concatenate(
            [arrays[key].ravel() for key in sorted(arrays) if key.startswith("policy/")]
        )

    base = weights()
    assert base.size and same(base, weights()) and ON_HOST[name]
    for key, value in ON_HOST[name].items():
        assert not same(base, weights(f"{key}={value}")), key
