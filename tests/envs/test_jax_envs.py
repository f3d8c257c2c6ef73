"""Envs written in JAX: ours against Gymnasium, and the interfaces of Pgx and gymnax."""

import itertools

import gymnasium
import jax
import numpy as np
import pgx
import pytest
from helpers import TINY, last_checkpoint, same, slow_but, train, train_tiny

import envs
from jaxcade import load_config, load_run
from envs import EnvError, jax_classic
from envs.jax_env import MINATAR_GAMES

IDS = "CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0"


@pytest.mark.parametrize("env_id", IDS)
def test_each_step_equals_gymnasiums(env_id):
    """Pushing along with the motion reaches the ends, the walls and the limits of speed."""
    ours, theirs = jax_classic.TASKS[env_id[:-3]](), gymnasium.make(env_id)
    step, observe, endings = jax.jit(ours.step), jax.jit(ours.observe), 0
    assert (
        ours.time_limit == theirs.spec.max_episode_steps
        and ours.action_space == theirs.action_space
    )
    starts = [theirs.reset(seed=seed) and np.array(theirs.unwrapped.state) for seed in range(300)]
    mine = jax.vmap(ours.reset)(jax.random.split(jax.random.key(0), 300))
    for extreme in (np.min, np.max):
        np.testing.assert_allclose(extreme(mine, 0), extreme(starts, 0), rtol=0.1)
    theirs.action_space.seed(0)
    for t in range(1500):
        state, action = np.float32(theirs.unwrapped.state), theirs.action_space.sample()
        if t % 5 and env_id in ("Acrobot-v1", "MountainCar-v0"):
            action = 2 * int(state[-1] > 0)
        observation, reward, terminated, truncated, _ = theirs.step(action)
        state, own_reward, own_end = step(state, action, None)
        np.testing.assert_allclose(observe(state), observation, atol=2e-4)
        assert (float(own_reward), bool(own_end)) == (pytest.approx(reward, abs=1e-3), terminated)
        if terminated or truncated:
            endings += terminated
            theirs.reset()
    assert endings or env_id == "Pendulum-v1"


def play(name, options, steps, count=4):
    env, rng = envs.make(name, options, envs.seeds(0, count), cores=1), np.random.default_rng(0)
    return [
        env.reset(),
        *(env.step(rng.integers(env.spec.actions, size=count)) for _ in range(steps)),
    ]


def test_episodes_end_and_restart_as_envpools_do():
    steps = play("jax:cartpole-v1", {"max_episode_steps": 15}, 100)
    assert steps[0].first.all() and not steps[0].valid.any()
    assert any(s.terminated.any() for s in steps) and any(s.truncated.any() for s in steps)
    length = np.zeros(4)
    for before, after in itertools.pairwise(steps):
        assert (after.valid == ~before.game_over).all() and (after.reward == after.valid).all()
        length = (length + 1) * after.valid
        assert (after.truncated == (length == 15) & ~after.terminated).all()
        assert (abs(after.frame[0][after.first]) <= 0.05).all()
        assert (abs(after.frame[0][after.terminated, 2]) > 0.2).all()  # The true last observation.
    firsts = np.concatenate([step.frame[0][step.first] for step in steps])
    assert len(np.unique(firsts, axis=0)) == len(firsts)


@pytest.mark.parametrize("game", MINATAR_GAMES)
def test_minatars_games_are_grids_with_pgxs_planes_and_actions(game):
    theirs, about = (
        pgx.make(f"minatar-{MINATAR_GAMES[game]}"),
        envs.describe(f"minatar:{game.lower()}", {}),
    )
    assert (about.name, about.family, about.spec.actions) == (
        f"minatar:{game}",
        "minatar",
        theirs.num_actions,
    )
    assert about.spec.frame == (((theirs.observation_shape[-1], 10, 10), "int8"),)
    for name in ("ppo", "ppg", "pqn", "rainbow", "reinforce"):
        config = load_config(name, f"env={about.name}")
        assert config.network == "grid" and config.total_steps <= 5_000_000


def test_minatars_planes_keep_their_meaning():
    (paddle, ball, _, bricks), *_ = play("minatar:Breakout", {}, 0)[0].frame[0]
    assert (
        paddle[9, 4] == paddle.sum() == ball.sum() == 1 and bricks[1:4].sum() == bricks.sum() == 30
    )


def test_gymnaxs_end_is_a_time_limit_only_where_nothing_else_ends_the_episode():
    steps = play("jax:own_jax_envs:Walk", {"max_steps_in_episode": 4, "goal": 4}, 200)
    assert any(s.terminated.any() for s in steps) and any(s.truncated.any() for s in steps)
    for step in steps:
        place, time = step.frame[0].T
        assert (step.terminated == (place == 4)).all() and (step.game_over == (time == 4)).all()


def test_a_users_gymnax_env_is_learned():
    run = train("ppo", "env=jax:own_jax_envs:Walk", "total_steps=8000")
    assert run.summary["eval_return"] == 1 and load_run(run.folder).act([0, 0]) == 1


def test_a_pgx_env_brings_its_mask():
    assert envs.describe("jax:pgx.play2048:Play2048", {}).spec.masked


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("jax:Cartpol", {}, "Use jax:CartPole"),
        ("minatar:Pong", {}, "minatar:Breakout"),
        ("jax:CartPole", {"max_episode_step": 3}, "Did you mean max_episode_steps"),
        ("jax:own_jax_envs:Walk", {"gaol": 3}, "Did you mean goal"),
        ("jax:own_jax_envs:Run", {}, "has no Run"),
        ("jax:own_jax_envs:Params", {}, "neither gymnax's"),
        ("jax:pgx.tic_tac_toe:TicTacToe", {}, "2 players"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(EnvError, match=message):
        envs.describe(name, options)


@pytest.mark.parametrize("name", slow_but(sorted(TINY.keys() - {"selfplay"}), "ppo", "rainbow"))
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(name):
    env = "env=jax:Pendulum" if name == "ddpg" else "env=jax:CartPole"
    whole = train_tiny(name, env)
    for step in (96, 96, 288, 512):
        cut = train_tiny(name, env, "run_dir=cut", f"stop_step={step}")
    states = [
        {k: x for k, x in last_checkpoint(r.folder)[0].items() if "notes" not in k}
        for r in (whole, cut)
    ]
    assert same(*states) and whole.summary["train_return"] == cut.summary["train_return"]
