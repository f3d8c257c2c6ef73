"""Google's football engine. `make test-football` installs it and runs these."""

import importlib.util
import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import assert_close, train

import envs
from jaxcade import load_config
from algos import ppo
from envs import EnvError, football
from envs.football import FootballGames

engine = pytest.mark.skipif(
    not importlib.util.find_spec("gfootball"), reason="Run `make football` for the engine."
)
RIGHT, SHOT, SPRINT = 5, 12, 13


def test_without_the_engine_the_user_gets_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gfootball.env.football_env_core", None)
    football._library.cache_clear()
    with pytest.raises(EnvError, match="make football"):
        load_config("selfplay", "env=football:1_vs_1_easy")


def opened(scenario, seed=0, **options):
    games = FootballGames(scenario, football.PROTOCOL | options)
    games.start([seed], 1, False)
    return games, games.reset(both_seats=True)


@engine
@pytest.mark.parametrize("side", [0, 1])
def test_each_side_attacks_to_its_right_and_is_paid_for_its_goals(side):
    games, now = opened("1_vs_1_easy", shaping=0.5)
    rewards, scores, steps = np.zeros(2), np.zeros(2), 0
    while not now.over[0]:
        ours, _, situation, legal = (part[0, side] for part in now.frame)
        (x, y), has_ball, actions = ours[0, 3:5], ours[0, 8], np.zeros((1, 2), int)
        bearing = np.arctan2(-y, 1 - x) if has_ball else np.arctan2(situation[39], situation[38])
        run = 1 + (4 + round(bearing / (np.pi / 4))) % 8
        actions[0, side] = SHOT if has_ball and x > 0.6 else SPRINT if legal[SPRINT] else run
        actions[0, 1 - side] = 3  # The other keeper runs off to the side.
        now = games.move(np.array([0]), actions)
        assert_close(now.frame[0][0, 0, :, 3:7], -now.frame[1][0, 1, :, 3:7])
        rewards, scores, steps = rewards + now.reward[0], scores + now.score[0], steps + 1
    assert steps <= games.spec.time_limit and scores[side] == -scores[1 - side] >= 1
    assert games._matches[0].raw["score"][side] == scores[side]
    assert rewards[side] == -rewards[1 - side] == pytest.approx(scores[side] + 0.5, abs=0.11)
    assert not games.move(np.array([0]), actions).over[0]


@engine
def test_the_mask_follows_the_players_state():
    games, now = opened("1_vs_1_easy")
    assert not now.frame[-1][0, :, [SHOT, 14, 15, 18]].any() and now.frame[-1][0, :, :9].all()
    games.move(np.array([0]), np.array([[SPRINT, RIGHT]]))
    legal = games.move(np.array([0]), np.zeros((1, 2), int)).frame[-1][0]
    assert legal[:, 13:16].tolist() == [[False, False, True], [True, True, False]]


@engine
def test_nobody_passes_without_a_teammate_or_shoots_from_afar():
    games, now = opened("1_vs_1_easy")
    shots, actions = {}, np.array([[RIGHT, 3]])
    while not now.score.any():
        raw, legal = games._matches[0].raw, now.frame[-1][0, 0]
        assert not legal[9:12].any()
        if raw["ball_owned_team"] == 0:
            shots[np.hypot(1 - raw["ball"][0], raw["ball"][1])] = legal[SHOT]
        now = games.move(np.array([0]), actions)
    assert min(shots) < 0.4 < max(shots) and all(may == (far < 0.4) for far, may in shots.items())


@engine
def test_a_skipped_step_is_an_action_and_then_idling():
    (fine, _), (coarse, _) = (opened("1_vs_1_easy", frame_skip=n) for n in (1, 7))
    env, actions, goals = np.array([0]), np.array([[RIGHT, 3]]), 0
    for _ in range(coarse.spec.time_limit):
        now, parts = coarse.move(env, actions), [fine.move(env, actions)]
        while len(parts) < 7 and not parts[-1].over[0]:
            parts.append(fine.move(env, 0 * actions))
        assert all((a == b).all() for a, b in zip(now.frame, parts[-1].frame, strict=True))
        assert now.score[0, 0] == sum(part.score[0, 0] for part in parts)
        goals += now.score[0, 0]
        if now.over[0]:
            break
    assert now.over[0] and goals > 0


@engine
def test_a_seed_fixes_the_match_whatever_the_threads():
    def played(seeds, cores):
        env = envs.make("football:11_vs_11_kaggle", {"opponent": "random"}, seeds, cores=cores)
        env.reset()
        frame = [env.step(np.array([RIGHT, RIGHT])) for _ in range(30)][-1].frame
        env.close()
        return frame[0]

    first = played([1, 2], 1)
    assert first.shape == (2, 11, 12) and (first == played([1, 2], 2)).all()
    assert (first != played([3, 4], 1)).any()


@engine
def test_the_network_ignores_the_order_of_a_team():
    config = load_config("selfplay", "env=football:11_vs_11_kaggle", "lstm=0")
    spec = envs.describe(config.env, config.env_options).spec
    policy, rng = ppo.init(config, spec, jax.random.PRNGKey(0)).policy, np.random.default_rng(0)
    ours, theirs, *rest = (rng.random((2, *part.shape)).astype(part.dtype) for part in spec.frame)
    value = policy((ours, theirs, *rest)).value
    assert_close(policy((ours[:, ::-1], np.roll(theirs, 1, 1), *rest)).value, value, atol=1e-5)
    assert (policy((theirs, ours, *rest)).value != value).all()


@engine
def test_self_play_trains_resumes_and_saves_replays():
    small = "num_envs=2", "minibatch_size=64", "lstm=8", "hidden=[16]", "eval.episodes=1"
    match = "env=football:1_vs_1_easy", *small, "total_steps=384", "run_dir=run"
    train("selfplay", *match, "stop_step=128", "eval.episodes=0")
    run = train("selfplay", *match)
    assert {"wins_vs_bot", "wins_vs_random", "rating", "episode_return"} < run.metrics[-1].keys()
    assert list(run.folder.glob("videos/*.mp4"))
    (score,) = run.evaluate(1, env_options={"replays": "my replays"})
    with min(Path("my replays").glob("*.dump")).open("rb") as file:
        steps = [pickle.load(file) for _ in range(500)]
    assert -np.diff(steps[-1]["observation"]["score"]) == score


@engine
def test_mistakes_are_named():
    with pytest.raises(EnvError, match="Did you mean football:11_vs_11_kaggle"):
        envs.describe("football:11v11_kaggle", {})
    assert envs.describe("Football:1-vs-1-Easy", {}).name == "football:1_vs_1_easy"
