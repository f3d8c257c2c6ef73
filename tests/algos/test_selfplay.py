"""The league, its opponents, and learning in it."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import initial, last_checkpoint, same, tiny, train, train_tiny
from hypothesis import given
from hypothesis import strategies as st

from jaxcade import EnvError, RunError, load_config
from algos import ppo, selfplay
from experiments.report import make_report
from experiments.report.league import payoff
from experiments.report.results import load
from jaxcade.collector import Collector, Episode
from jaxcade.model import Model
from jaxcade.rivals import ITSELF, Rivals
from jaxcade.rollout import Recalled
from networks.lstm import Past

CONFIG = selfplay.Config(pool_size=4)


def player(number):
    return Model({"number": jnp.float32(number)}, None, None, stack=1)


def league_of(count, config=CONFIG):
    league = selfplay.no_league(config, player(0))
    for number in range(count):
        league = selfplay.with_snapshot(league, player(number), 100 * number)
    return league


def games(opponent, wins=0, draws=0, losses=0):
    return [Episode(0, 0, score, 1, opponent) for score in [2] * wins + [0] * draws + [-1] * losses]


def test_results_decay_and_leave_out_games_against_itself():
    first = games(0, wins=6, draws=2, losses=1) + games(ITSELF, losses=9) + games(7, losses=9)
    league = selfplay.with_results(CONFIG, league_of(2), first)
    league = selfplay.with_results(CONFIG, league, games(0, wins=1) + games(1, losses=4))
    expected = [[0, 0, 1.8], [0, 0, 4], [7.3, 0, 0]]
    assert league.summary()["points"] == expected
    assert league.win_rates()[:2] == pytest.approx([9.3 / 13.1, 2 / 8])


def test_opponents_are_drawn_from_itself_and_by_squared_loss_rate():
    results = games(0, wins=88, losses=8) + games(1, wins=48, losses=48) + games(2, 78, 0, 18)
    league = selfplay.with_results(CONFIG, league_of(3), results)
    many = dataclasses.replace(CONFIG, matches=20_000, self_play=0.4)
    lineup = selfplay.draw_lineup(many, league, np.random.default_rng(0))
    shares = np.bincount([number + 1 for number, _ in lineup]) / 20_000
    assert shares == pytest.approx([0.4, *(0.6 * np.array([0.01, 0.25, 0.04]) / 0.3)], abs=0.01)
    assert all(m is None if n == ITSELF else m.params["number"] == n for n, m in lineup[:50])


def test_snapshots_come_by_win_rate_or_by_time():
    config = dataclasses.replace(CONFIG, snapshot_every_steps=500)
    assert selfplay.snapshot_is_due(config, league_of(0), 0)
    league = selfplay.with_results(config, league_of(2), games(0, wins=50) + games(1, 6, 0, 4))
    assert [selfplay.snapshot_is_due(config, league, step) for step in (599, 600)] == [False, True]
    league = selfplay.with_results(config, league, games(1, wins=10))
    assert selfplay.snapshot_is_due(config, league, 101)
    assert not selfplay.snapshot_is_due(config, selfplay.with_snapshot(league, player(2), 101), 102)


@given(st.lists(st.lists(st.integers(0, 20), min_size=4, max_size=4), min_size=4, max_size=8))
def test_a_full_pool_keeps_the_first_and_drops_the_easiest(rounds):
    league = league_of(4)
    for new, wins in enumerate(rounds, 4):
        played = zip(league.number.tolist(), wins, strict=True)
        league = selfplay.with_results(
            CONFIG, league, [g for n, w in played for g in games(n, w, 0, 5)]
        )
        rates = dict(zip(league.number.tolist(), league.win_rates(), strict=True))
        league = selfplay.with_snapshot(league, player(new), 0)
        (dropped,) = rates.keys() - set(league.number)
        assert dropped and rates[dropped] == max(rates[n] for n in rates if n)
        assert [model.params["number"] for model in league.pool] == league.number.tolist()
        points = np.array(league.summary()["points"])
        assert (points[-2] == points[-1]).all() and not points.diagonal().any()


def test_ratings_order_agents_of_known_strength():
    strengths, rng = [0, 400, 150, 700, 550], np.random.default_rng(0)
    config = dataclasses.replace(CONFIG, pool_size=5, payoff_decay=0.5)
    league = league_of(1, config)
    for number, strength in enumerate(strengths[1:], 1):
        for _ in range(10):
            chances = [1 / (1 + 10 ** ((other - strength) / 400)) for other in strengths[:number]]
            wins = rng.binomial(1000, chances)
            played = [g for n, w in enumerate(wins) for g in games(n, w, 0, 1000 - w)]
            league = selfplay.with_results(config, league, played)
        league = selfplay.with_snapshot(league, player(number), number)
    assert league.summary()["ratings"][:5] == pytest.approx(strengths, abs=30)


def test_beating_each_last_snapshot_in_a_circle_is_no_progress():
    """Rock, paper and scissors, however unevenly the pairs have met."""
    points = np.array([[0, 10, 900], [90, 0, 100], [100, 900, 0]], float)
    assert abs(selfplay.ratings(points)).max() < 10
    assert selfplay.ratings(np.array([[0, 250], [750, 0]]))[1] == pytest.approx(191, abs=1)


def test_each_opponent_acts_by_its_own_weights_and_memory_until_its_game_ends(monkeypatch):
    config, state = initial("selfplay", "lstm=4", "num_envs=6")
    rng, moves, call = np.random.default_rng(0), [], Rivals.__call__
    models = {
        number: jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape)), state.policy)
        for number in (ITSELF, 3, 8, 9)
    }

    def greedily(config, policy, observation, key, step, greedy):
        return ppo.act(config, policy, observation, key, step, True)

    def spy(self, envs, frame, opening):
        actions = call(self, envs, frame, opening)
        moves.extend(zip(envs, *frame, opening, actions, self.numbers[envs], strict=True))
        return actions

    monkeypatch.setattr(Rivals, "__call__", spy)
    with Collector(config, greedily) as collector:
        for numbers in ((ITSELF, 3, 8), (9,)):
            lineup = [(n, None if n == ITSELF else models[n]) for n in numbers]
            collector.collect(models[ITSELF], lineup=lineup)

    forward, memory, opponents = jax.jit(Model.__call__), {}, [[] for _ in range(6)]
    for env, board, legal, opening, action, number in moves:
        if opening:
            memory[env] = np.zeros((1, 1, 2, 4), np.float32)
            opponents[env].append(number)
        assert number == opponents[env][-1]
        seen = Recalled((board[None], legal[None]), Past(memory[env], np.zeros(1, bool)))
        pi, _, _, memory[env] = forward(models[number], seen)
        assert action == pi.mode()[0]
    for env, met in enumerate(opponents):
        assert (met[0], met[-1]) == ((ITSELF, 3, 8)[env % 3], 9)
        logged = [game.opponent for game in collector.games if game.env == env]
        assert logged == met[: len(logged)] and len(logged) >= len(met) - 1


def test_snapshots_stay_frozen_and_resume_with_the_run():
    early = train_tiny("selfplay", "run_dir=run", "stop_step=96").policy()
    run = train_tiny("selfplay", "run_dir=run", "stop_step=192")
    assert run.summary["league"]["steps"][:2] == [0, 96]
    assert same(run.policy(snapshot=1), early) and not same(run.policy(), early)
    assert same(run.policy(snapshot=0), initial("selfplay")[1].policy)
    assert last_checkpoint("run")[0]["league/points"].any()
    with pytest.raises(RunError, match=r"no snapshot 5\. Its snapshots are: 0, 1"):
        run.policy(snapshot=5)


def test_self_play_learns_tic_tac_toe():
    small = (
        "hidden=[64,64]",
        "num_envs=256",
        "rollout_steps=8",
        "minibatch_size=512",
        "optimizer=adam",
    )
    run = train("selfplay", "env=TicTacToe", *small, "total_steps=2e5", "learning_rate=0.01")
    row, ratings = run.metrics[-1], run.summary["league"]["ratings"]
    assert row["losses_vs_random"] < 0.06 and row["wins_vs_random"] > 0.8
    assert ratings[0] == 0 and 50 < ratings[1] < ratings[-1]
    assert np.mean(run.evaluate(200, against=run.policy(snapshot=0))) > 0.7
    assert np.mean(run.evaluate(200, against=run.policy())) == pytest.approx(0, abs=0.2)


def test_the_report_draws_the_league():
    run = train_tiny("selfplay", "eval.episodes=8", "stop_return=0.9")
    results, _ = load([Path("runs")], "train_return", False)
    assert results[0].score == run.summary["eval_return"] != run.summary["train_return"]
    make_report("runs").save()
    assert "league_1.png" in Path("report/report.md").read_text()
    assert Path("report/league_1.png").read_bytes().startswith(b"\x89PNG")
    shares = payoff([[0, 1, 0.2], [3, 0, 0], [0.3, 5, 0]])
    np.testing.assert_equal(
        shares, [[np.nan, 0.25, np.nan], [0.75, np.nan, 0], [np.nan, 1, np.nan]]
    )


@pytest.mark.slow
def test_agents_with_and_without_memory_meet():
    plain, recurrent = train_tiny("selfplay"), train_tiny("selfplay", "lstm=4", "dtype=bfloat16")
    assert len(plain.evaluate(4, against=recurrent.policy())) == 4
    assert recurrent.video(against=plain.policy()).path.stat().st_size


def test_a_game_for_one_is_refused():
    with pytest.raises(RunError, match="no game for two"):
        load_config("selfplay", "env=CartPole")
    with pytest.raises(RunError, match=r"Give it to selfplay\.train"):
        ppo.train(load_config("selfplay", *tiny("selfplay")))


def test_an_agent_answers_a_board_and_refuses_what_is_none():
    run, board, mask = train_tiny("selfplay"), np.zeros((3, 3, 2)), np.arange(9) == 7
    assert run.act({"observation": board, "action_mask": mask}) == 7
    for bad in (board, {"observation": board}, {"observation": board.T, "action_mask": mask}):
        with pytest.raises(EnvError, match="An observation must be of"):
            run.act(bad)
    with pytest.raises(RunError, match="allows no action"):
        run.act({"observation": board, "action_mask": 0 * mask})
    with pytest.raises(RunError, match="of a run on TicTacToe"):
        run.evaluate(against=train_tiny("ppo").policy())
