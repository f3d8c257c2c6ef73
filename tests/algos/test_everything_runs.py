"""Every Atari game, and every preset on every family that it claims, takes an update."""

import dataclasses

import pytest
import yaml
from helpers import FAMILIES, QUIET, TINY, algorithm

from jaxcade import load_config
from envs.names import task_names
from jaxcade.launch.recipes import Recipes

pytestmark = pytest.mark.slow

SHORT = *QUIET, "eval.episodes=0", "width=0.125"


def assert_updates(name, config):
    run = algorithm(name).train(config)
    assert run.summary["status"] == "finished" and "loss" in run.metrics[-1]


@pytest.mark.parametrize("game", task_names("atari"))
def test_every_atari_game(game):
    small = "num_envs=2", "rollout_steps=16", "minibatch_size=32", "epochs=1", "total_steps=32"
    assert_updates("ppo", load_config("ppo", f"env={game}", *SHORT, *small))


def claims():
    """Each preset with the families that it names, or else all that its algorithm serves."""
    for name in TINY:
        config_type = algorithm(name).Config
        for preset, path in Recipes(config_type).presets.items():
            for family in yaml.safe_load(path.read_text()).get("families", FAMILIES):
                if family != "board" or "masked" in config_type.action_spaces:
                    continuous = family in ("mujoco", "pixels")
                    if not continuous or "continuous" in config_type.action_spaces:
                        yield name, preset, family


@pytest.mark.parametrize(("name", "preset", "family"), list(claims()))
def test_every_preset_on_every_family_that_it_claims(name, preset, family):
    config = load_config(name, f"env={FAMILIES[family][0]}", f"preset={preset}", *SHORT)
    changes = {"total_steps": config.rollout_size}
    if name == "rainbow":
        start = (config.n_steps + 1) * config.rollout_size
        changes = {
            "learning_starts": start,
            "total_steps": start + 2 * int(config.steps_per_update) + 32,
        }
    elif name == "reinforce":
        limit = {"max_episode_steps": 50}
        changes = {"total_steps": 64 * config.num_envs, "env_options": config.env_options | limit}
    assert_updates(name, dataclasses.replace(config, **changes))
