"""Names, protocols and the contract with the real EnvPool."""

import itertools
import subprocess
import sys

import envpool
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import toy

import envs
from jaxcade import load_config
from envs.names import find_task, task_names
from envs.pool import AtariEnv
from envs.protocol import ATARI, evaluation_protocol, protocol_name
from jaxcade.collect.evaluation import play_episodes
from jaxcade.collector import Collector
from jaxcade.model import Model
from jaxcade.rollout import observe


def random_actions(config, policy, observation, key, step, greedy):
    return jax.random.randint(key, (len(observation[0]),), 0, 4), observation


def play(name, options, steps, count=2):
    env, rng = envs.make(name, options, envs.seeds(0, count), cores=2), np.random.default_rng(0)
    spec, result = env.spec, [env.reset()]
    for _ in range(steps):
        continuous = rng.normal(size=(count, spec.actions))
        result.append(
            env.step(continuous if spec.continuous else rng.integers(spec.actions, size=count))
        )
    return spec, result


@pytest.mark.parametrize(
    "name",
    ["spaceinvaders", "space_invaders", "SpaceInvaders-v5", "SpaceInvadersNoFrameskip-v4"],
)
def test_spellings_are_one_game(name):
    assert load_config("ppo", f"env={name}") == load_config("ppo", "env=SpaceInvaders")


def test_ale_ids_bring_sticky_actions_unless_told_otherwise():
    def sticky(*overrides):
        return load_config("ppo", *overrides).env_options["repeat_action_probability"]

    assert (sticky("env=Pong"), sticky("env=ALE/Pong-v5")) == (0, 0.25)
    assert sticky("env=ALE/Pong-v5", "env_options.repeat_action_probability=0.1") == 0.1


def test_bare_names_mean_the_newest_version_and_names_round_trip():
    assert find_task("cartpole").id == "CartPole-v1"
    assert (find_task("Blackjack").suite, find_task("Blackjack-v5").suite) == ("toy_text", "atari")
    assert len(task_names("atari")) >= 100
    for suite in envs.names.SUITES.values():
        for name in task_names(suite):
            assert (find_task(name).name, find_task(name).suite) == (name, suite)


@pytest.mark.parametrize(
    "name",
    [
        *task_names("classic"),
        *task_names("toy_text"),
        *("Hopper", "LunarLander", "BipedalWalker", "CarRacing", "starpilot"),
        "gfootball/academy_empty_goal_close",
    ],
)
def test_frames_match_the_spec(name):
    spec, steps = play(name, {}, 5)
    for step in steps:
        assert [(x.shape[1:], x.dtype.name) for x in step.frame] == list(spec.frame)
    assert not spec.has_image or spec.frame[0].shape[0] <= 4  # Channels come first.


def test_integer_observations_are_one_hot():
    _, steps = play("CliffWalking", {}, 0)
    assert steps[0].frame[0].tolist() == [np.eye(48)[36].tolist()] * 2
    assert play("Blackjack", {}, 0)[1][0].frame[0].sum(1).tolist() == [3, 3]


def test_cliff_walking_gets_the_time_limit_that_envpool_ignores():
    _, steps = play("CliffWalking", {"max_episode_steps": 7}, 24)
    assert [t for t, step in enumerate(steps) if step.truncated.all()] == [7, 15, 23]
    for step in steps[::8]:
        assert (step.frame[0].argmax(1) == 36).all() and not step.valid.any()


@pytest.mark.parametrize("name", ["CartPole", "gymnasium:CartPole-v1"])
def test_the_step_after_an_ending_is_marked(name):
    _, steps = play(name, {"max_episode_steps": 15}, 200)
    assert any(s.terminated.any() for s in steps) and any(s.truncated.any() for s in steps)
    for before, after in itertools.pairwise(steps):
        ended = before.terminated | before.truncated
        assert (after.valid == ~ended).all() and (after.first == ended).all()
        assert (after.reward == after.valid).all()


def test_stacks_and_scores_equal_envpools_own():
    """Breakout with a short limit has lost lives, game overs and truncations."""
    overrides = "env=Breakout", "env_options.max_episode_steps=150", "num_envs=3", "seed=3"
    config = load_config("ppo", *overrides, "rollout_steps=50", "minibatch_size=50")
    options = {**config.env_options, "reward_clip": False}
    del options["fire_after_lost_life"]
    raw = envpool.make_gymnasium("Breakout-v5", num_envs=3, env_seed=envs.seeds(3, 3), **options)
    stacks, _ = raw.reset()
    totals, games, endings = np.zeros(3), [], set()
    with Collector(config, random_actions) as collector:
        for _ in range(10):
            rollout = collector.collect(Model({}, None, None, stack=4))
            for t in range(50):
                np.testing.assert_array_equal(rollout.extras[0][t], stacks)  # As the actor saw it.
                np.testing.assert_array_equal(observe(rollout, t, jnp.arange(3), 4)[0], stacks)
                stacks, reward, terminated, truncated, info = raw.step(np.array(rollout.action[t]))
                totals += reward
                for env in np.flatnonzero(info["terminated"] | truncated):
                    games.append((env, totals[env]))
                    totals[env] = 0
                endings |= set(zip(terminated, truncated, info["terminated"], strict=True))
            np.testing.assert_array_equal(observe(rollout, 50, jnp.arange(3), 4)[0], stacks)
    assert {(1, 0, 0), (1, 0, 1), (0, 1, 0)} <= endings
    assert [(game.env, game.score) for game in collector.games] == games


def test_scores_are_unclipped_and_rewards_clipped():
    _, steps = play("SpaceInvaders", {}, 200)
    assert max(s.score.max() for s in steps) >= 5
    assert all((s.reward == np.sign(s.score)).all() for s in steps)


def test_a_game_that_ends_in_the_no_ops_after_a_lost_life_is_closed():
    """With long no-ops, the last life of Space Invaders is often lost before the agent acts."""
    _, steps = play("SpaceInvaders", {"noop_max": 3000}, 500)
    silent = [step for step in steps if (step.game_over & ~step.valid).any()]
    assert silent and all((step.first >= step.game_over & ~step.valid).all() for step in silent)


def test_karpathys_frames_are_his_red_channel_differences():
    env = envs.make("Pong", {"karpathy": True, "frame_skip": 1}, [7], cores=1)
    options = {"img_height": 210, "img_width": 160, "gray_scale": False, "stack_num": 1}
    raw = envpool.make_gymnasium("Pong-v5", env_seed=[7], frame_skip=1, **options)

    def mask(frame):
        return np.int8(~np.isin(frame[0, 0, 35:195:2, ::2], (144, 109))).ravel()

    assert not env.reset().frame[0].any()
    before, moved = mask(raw.reset()[0]), 0
    for t in range(200):
        action = np.array([t // 20 % 2])
        after = mask(raw.step(action + 2)[0])
        np.testing.assert_array_equal(env.step(action).frame[0][0], after - before)
        before, moved = after, moved + (after != before).any()
    assert moved > 100


def test_env_seeds_are_disjoint():
    uses = [{}, {"evaluation": True}, {"step": 1024}]
    seeds = [s for seed in range(20) for use in uses for s in envs.seeds(seed, 32, **use)]
    assert len(set(seeds)) == len(seeds) and min(seeds) >= 0 and max(seeds) < 2**31


def test_procgen_evaluates_on_unseen_levels():
    def levels(evaluation):
        env = envs.make(
            "Coinrun", {"num_levels": 2}, envs.seeds(0, 12), cores=2, evaluation=evaluation
        )
        return {frame.tobytes() for frame in env.reset().frame[0]}

    seen, unseen = levels(False), levels(True)
    assert len(seen) == 2 and len(unseen) > 6 and not seen & unseen
    assert not evaluation_protocol(find_task("Pong"), ATARI)["episodic_life"]


@pytest.mark.parametrize("action", [[0, 2], [-1, 0], [0.0, 1.0], [0]])
def test_actions_that_would_crash_envpool_are_refused(action):
    env = envs.make("CartPole", {}, [0, 1], cores=1)
    env.reset()
    with pytest.raises(envs.EnvError, match="ctions"):
        env.step(np.array(action))


def test_both_channel_orders_give_one_frame():
    name = toy("Cue").removeprefix("env=")
    first, last = (play(name, {"form": form}, 3)[1] for form in ("first", "last"))
    assert first[-1].frame[0].shape == (2, 3, 20, 24)
    np.testing.assert_array_equal(first[-1].frame[0], last[-1].frame[0])


def test_async_envs_equal_sync_ones():
    steps = [
        play("gymnasium:CartPole", {"vectorization_mode": m}, 30)[1] for m in ("sync", "async")
    ]
    np.testing.assert_equal(*steps)


def test_a_missing_system_library_gives_the_line_that_installs_it(tmp_path):
    (tmp_path / "libEGL.so.1").write_text("")  # The loader finds this first, and cannot load it.
    code = "import envs; envs.describe('Pong', {})"
    command = ["env", f"LD_LIBRARY_PATH={tmp_path}", sys.executable, "-c", code]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "sudo apt-get install libegl1 libopengl0" in result.stderr


def test_envpool_is_kept_from_switching_matplotlibs_windows_off():
    code = "import envs, os; envs.describe('Taxi', {}); print(os.getenv('MPLBACKEND'))"
    output = subprocess.check_output(["env", "-u", "MPLBACKEND", sys.executable, "-c", code])
    assert not output.strip()


def test_evaluation_serves_after_a_lost_life_as_training_does():
    def game_ends(**options):
        env = envs.make("Breakout", options, [0], cores=1, evaluation=True)
        env.reset()
        return any(env.step(np.zeros(1, int)).game_over[0] for _ in range(300))

    assert game_ends()
    assert not game_ends(episodic_life=False)  # This agent has had to learn to serve.


@pytest.mark.parametrize("name, options", [("Breakout", {}), ("Pong", {"karpathy": True})])
def test_retired_emulators_stop_and_the_others_play_as_they_would_have(name, options):
    def steps(retiring):
        env = envs.make(name, options, envs.seeds(0, 5), cores=2, evaluation=True)
        env.reset()
        for t, action in enumerate(np.random.default_rng(0).integers(2, size=(200, 5))):
            env.retire(retiring <= t)
            yield jax.tree.leaves(env.step(action))

    retiring = np.array([10, 200, 100, 200, 200])
    for t, pair in enumerate(zip(steps(retiring), steps(retiring + 200), strict=True)):
        for some, everyone in zip(*pair, strict=True):
            np.testing.assert_array_equal(some[retiring > t], everyone[retiring > t])
            assert not some[retiring <= t].any()


def test_an_evaluation_has_the_same_episodes_when_emulators_retire(monkeypatch):
    config, masks, retire = load_config("ppo", "env=Breakout"), [], AtariEnv.retire
    how = config, random_actions, Model({}, None, None, stack=4), False, 3
    monkeypatch.setattr(AtariEnv, "retire", lambda _, done: masks.append(done))
    expected = play_episodes(*how)
    assert any(done.any() for done in masks)
    monkeypatch.setattr(AtariEnv, "retire", retire)
    assert play_episodes(*how) == expected


@pytest.mark.parametrize("name", ["MsPacman", "Asterix"])
def test_evaluation_leaves_the_agents_action_alone_in_a_game_without_fire(name):
    def frames(**options):
        env = envs.make(name, options, [0], cores=1, evaluation=True)
        env.reset()
        steps = [env.step(np.full(1, 2)) for _ in range(400)]
        assert len({int(step.memory[0]) for step in steps}) > 1  # A life was lost.
        return np.array([step.frame[0] for step in steps])

    assert envs.describe(name, {}).protocol["fire_after_lost_life"]
    np.testing.assert_array_equal(frames(), frames(fire_after_lost_life=False))


def test_dopamines_protocol_is_sticky_and_gives_no_help():
    options = {"protocol": "Dopamine"}
    protocol = envs.describe("Breakout", options).protocol
    assert protocol_name(protocol | {"img_width": 64, "reward_clip": False}) == "dopamine"
    assert protocol_name(protocol | {"frame_skip": 2}) is None
    assert protocol_name(envs.describe("Pong", {}).protocol) == "default"
    assert (protocol["max_episode_steps"], envs.describe("Breakout", options).spec.actions) == (
        27_000,
        4,
    )

    env = envs.make("Breakout", options, list(range(8)), cores=1)
    first = env.reset().frame[0]
    assert (first == first[0]).all()  # No random starts.
    assert {tuple(env.step(np.zeros(8, int)).memory) for _ in range(100)} == {(5,) * 8}  # No FIRE.
    steps = [env.step(np.ones(8, int)) for _ in range(80)]
    assert (steps[-1].memory < 5).all() and not any(step.terminated.any() for step in steps)

    def paddles(**changes):
        env = envs.make("Breakout", options | changes, list(range(8)), cores=1)
        env.reset()
        moved = [env.step(np.full(8, 2 + t % 2)) for t in range(12)][-1]
        return len({frame.tobytes() for frame in moved.frame[0]})

    assert paddles() > 2 and paddles(repeat_action_probability=0) == 1
    with pytest.raises(envs.EnvError, match="default or dopamine"):
        envs.describe("Pong", {"protocol": "machado"})


def test_procgens_exploration_mode_starts():
    names = [name for name in task_names("procgen") if "Exploration" in name]
    assert len(names) == 8 and all(play(name, {}, 2)[1] for name in names)
    with pytest.raises(envs.EnvError, match="num_levels=5"):
        envs.describe(names[0], {"num_levels": 5})


def test_envpool_still_has_what_is_patched_for_a_compiled_rollout():
    env = envs.make("CartPole", {}, [0], cores=1)
    last, (handle, step) = env.reset(), env.traced()
    assert not jax.make_jaxpr(step)(handle, last, np.zeros(1, np.int32)).effects
