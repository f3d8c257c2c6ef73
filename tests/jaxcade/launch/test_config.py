"""How settings are layered, and what bad ones are told."""

import dataclasses
from pathlib import Path

import pytest
from helpers import FAMILIES, TINY, algorithm, toy, train

import envs
from jaxcade import EnvError, RunError, load_config
from algos import ppo
from jaxcade.config import experiment_id
from jaxcade.launch.recipes import Recipes


def test_the_order_is_dataclass_family_preset_command_line():
    assert load_config("ppo", "env=Pong").learning_rate == ppo.Config.learning_rate == 2.5e-4
    assert load_config("ppo", "env=CartPole").network == "mlp"
    a2c = load_config("ppo", "env=CartPole", "preset=a2c", "num_envs=3")
    assert (a2c.network, a2c.rollout_steps, a2c.num_envs) == ("mlp", 5, 3)


@pytest.mark.parametrize("spelling", ["1e6", "1_000_000", "1000000", "1.0e6", "'1000000'"])
def test_spellings_of_a_million(spelling):
    steps = load_config("ppo", f"total_steps={spelling}").total_steps
    assert steps == 10**6 and isinstance(steps, int)


def test_identity_follows_learning_settings_only():
    def identity(*overrides):
        return experiment_id(load_config("ppo", "env=Pong", *overrides))

    harmless = "seed=4", "stop_step=9", "eval.episodes=1", "runs_root=x", "width=1", "hidden=[512]"
    assert identity() == identity(*harmless, "env=pong", "env_options.noop_max=30.0")
    assert len({identity(), identity("gamma=0.9"), identity("env_options.noop_max=3")}) == 3


def test_a_preset_can_be_a_file_saved_on_windows():
    Path("mine.YAML").touch()
    with pytest.raises(RunError, match="is empty"):
        load_config("ppo", "preset=mine.YAML")
    Path("mine.YAML").write_bytes(
        "# café\r\ngamma: 0.5\r\ntotal_steps: 2e6\r\neval.episodes: 3\r\n".encode("utf-8-sig")
    )
    config = load_config("ppo", "preset=mine.YAML")
    assert (config.gamma, config.total_steps, config.eval.episodes) == (0.5, 2_000_000, 3)


def test_wandb_is_offline_unless_asked(monkeypatch):
    assert load_config("ppo").wandb.mode == "offline"
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert load_config("ppo").wandb.mode == "disabled"
    assert load_config("ppo", "wandb.mode=offline").wandb.mode == "offline"


@pytest.mark.parametrize("name", TINY)
def test_every_family_and_preset_composes_or_is_refused_for_a_reason(name):
    config_type, composed = algorithm(name).Config, set()
    for family, games in FAMILIES.items():
        for game in games:
            env = envs.describe(game, {})
            assert env.family == family
            alone = config_type.needs_two_players and not env.opponents
            if env.spec.action_kind in config_type.action_spaces and not alone:
                assert (load_config(name, f"env={game}").network != "mlp") == env.spec.has_image
                for preset in Recipes(config_type).presets:
                    try:
                        composed.add(load_config(name, f"env={game}", f"preset={preset}").preset)
                    except RunError as error:
                        assert f"not for {family}" in str(error)
    assert composed == Recipes(config_type).presets.keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ppo env=SpaceInvader", "Did you mean SpaceInvaders"),
        ("ppo learnig_rate=1", "Did you mean learning_rate"),
        ("ppo eval.episode=1", "Did you mean eval.episodes"),
        ("ppo eval=3", "eval"),
        ("ppo minibatch_size=300", "does not divide .* Try minibatch_size=256"),
        ("ppo minibatch_size=1", "normalize_advantages=false"),
        ("ppg aux_minibatch_size=1000", "aux_minibatch_size=1000 does not divide"),
        ("ppo num_envs=0", "num_envs=0: .* greater than or equal to 1"),
        ("ppo num_envs=2.5", "num_envs=2.5: .* integer"),
        ("ppo learning_rate=-1", "learning_rate=-1: .* greater than 0"),
        ("ppo gamma=nan", "gamma=nan: .* finite"),
        ("ppo seed=0,1", "is a sweep"),
        ("ppo gamma", "key=value"),
        ("ppo env_options.noop_max=0", "noop_max=0: .* greater than or equal to 1"),
        ("ppo env_options.noops=3", "Did you mean noop_max"),
        ("ppo env_options.mode=999", "mode"),
        ("ppo env=FrozenLake env_options.size=5", "size"),
        ("ppo env_groups=3", "does not divide into 3 groups"),
        ("ppo devices=99", "devices=99, but JAX finds 1"),
        ("ppo distributed.processes=2", "distributed.coordinator=HOST:PORT"),
        ("ppo env=Hopper xla_rollout=true", "32-bit"),
        ("ppo env=CartPole network=nature", "needs images"),
        ("ppg env=CartPole preset=ding", "is for atari envs"),
        ("ppg preset=dong", "Use .*ding"),
        ("reinforce env=Breakout preset=karpathy", "Use env=Pong"),
        ("rainbow env=Pendulum", "These can: ddpg, ppg, ppo, reinforce"),
        ("ddpg env=CartPole", "These can: ppg, ppo, pqn, rainbow, reinforce"),
        ("rainbow total_steps=1000", "lower learning_starts"),
        ("rainbow replay_capacity=1e9 total_steps=1e9", r"replay_capacity=\d+ would fit"),
        ("ppg phase_rollouts=1e6", r"phase_rollouts=\d+ would fit"),
        ("ppo rollout_steps=1e9", "GB are free"),
        ("ppo env=CartPole init_from=nowhere", "not a whole run folder"),
        ("ppo env=gymnasium:Nothing-v0", "gymnasium:module:ID"),
        ("ppo env=gymnasium:absent:Cue-v0", "Cannot import absent"),
        (f"ppo {toy('Cue')} env_options.colour=3", "colour"),
        (f"ppo {toy('Spoken')}", "No algorithm serves"),
        ("sac", "The algorithms are: ddpg, ppg"),
    ],
)
def test_bad_input_is_named_before_any_training(arguments, message):
    name, *overrides = arguments.split()
    with pytest.raises((RunError, EnvError), match=message):
        load_config(name, *overrides)
        train(name, *overrides)
    assert not list(Path().glob("runs/**/summary.json"))


def test_a_config_built_by_hand_is_checked_too():
    with pytest.raises(RunError, match="num_envs=0"):
        ppo.train(dataclasses.replace(load_config("ppo"), num_envs=0))
