"""Board games on the real EnvPool, their fixed opponents, and one seat's view of a game for two."""

import numpy as np
import pytest
from gymnasium import spaces

import envs
from envs import EnvError, lookahead
from envs.board import BoardGames
from envs.interface import Part, Spec
from envs.names import find_task, task_names
from envs.spaces import Spaces
from envs.versus import Position, Versus, best_legal


def random_moves(name, moves, count=64, threads=1):
    """Each mover's board and action, with the positions before and after."""
    games, rng = BoardGames(find_task(name), {"opponent": "random"}), np.random.default_rng(0)
    games.start(list(range(count)), threads, False)
    before, everyone = games.reset(True), np.arange(count)
    for _ in range(moves):
        seat = before.to_move.argmax(1)
        action = best_legal(rng, before.frame[1][everyone, seat])
        after = games.move(everyone, np.stack([action, action], axis=1))
        boards = [
            x.frame[0][everyone, seat].reshape(count, *games._planes) > 0 for x in (before, after)
        ]
        going = ~before.over
        yield boards[0][going], action[going], boards[1][going], after.reward[everyone, seat][going]
        before = after


@pytest.mark.parametrize(("name", "moves"), [("TicTacToe", 30), ("ConnectFour", 90), ("Hex", 130)])
def test_the_lookahead_sees_exactly_the_moves_that_win(name, moves):
    rule, wins = lookahead.rule(name), 0
    for board, action, _, reward in random_moves(name, moves, threads=2):
        worth = rule(board)
        np.testing.assert_array_equal(worth[np.arange(len(action)), action] >= 2, reward > 0)
        wins += (reward > 0).sum()
        other = board.copy()  # What must be blocked is what would win for the other player.
        other[..., :2], other[..., 2:3] = board[..., 1::-1], ~board[..., 2:3]
        np.testing.assert_array_equal(worth % 2 == 1, rule(other) >= 2)
    assert wins > 50


def test_the_lookahead_counts_the_discs_that_turn():
    for board, action, after, _ in random_moves("Othello", 62):
        turned = board[..., 1].sum((1, 2)) - after[..., 1].sum((1, 2))
        np.testing.assert_array_equal(
            lookahead.othello(board)[np.arange(len(action)), action], turned
        )


def test_the_lookahead_captures_and_keeps_its_eyes():
    rows = ["ox.x.", "...xx", ".....", "xo...", "ox..."]
    board = np.array([[[point == stone for stone in "xo"] for point in row] for row in rows])
    worth = lookahead.go(board[None])[0]
    assert (worth[5], worth[4], worth[12], worth[25]) == (2, -1, 1, 0)


@pytest.mark.parametrize("name", task_names("board"))
def test_every_board_game_plays(name):
    env, rng = envs.make(name, {}, [0, 1, 2], cores=1), np.random.default_rng(0)
    step = env.reset()
    for _ in range(4):
        step = env.step(best_legal(rng, step.frame[-1]))
        assert [(x.shape[1:], x.dtype.name) for x in step.frame] == list(env.spec.frame)
        assert not (step.reward[~step.game_over]).any()


def random_games(options, steps):
    """The score of each game of random TicTacToe, and whether the agent opened it."""
    env, rng = envs.make("TicTacToe", options, list(range(200)), cores=1), np.random.default_rng(0)
    step, opened, games = env.reset(), np.zeros(200, bool), []
    for _ in range(steps):
        opened = np.where(step.first, ~step.frame[0].any(1), opened)
        step = env.step(best_legal(rng, step.frame[-1]))
        games += zip(step.score[step.game_over], opened[step.game_over], strict=True)
    return np.array(games).T


def test_random_play_has_its_known_odds_from_both_seats():
    """The first player wins 58.5% of random games, and the second 28.8%."""
    score, opened = random_games({"opponent": "random"}, 200)
    assert opened.mean() == pytest.approx(0.5, abs=0.02)
    for seat, odds in ((opened == 1, (0.585, 0.288)), (opened == 0, (0.288, 0.585))):
        assert ((score[seat] > 0).mean(), (score[seat] < 0).mean()) == pytest.approx(
            odds, abs=0.025
        )
    assert random_games({"seat": "first"}, 20)[1].all()
    assert not random_games({"seat": "second"}, 20)[1].any()


class Scripted:
    """Seats move in the order of `TURNS`. Move i pays 10^i to seat 0, and takes it from seat 1."""

    TURNS = ((1, 0), (0, 1), (0, 1), (1, 1), (0, 1), (0, 0))
    spec = Spec((Part((2,), "float32"),), 1, 9, False, None)

    def __init__(self):
        self.spaces, self.heard = Spaces(spaces.Box(0, 1), spaces.Discrete(9)), []

    def start(self, seeds, threads, render):
        self.t = 0

    def fixed_opponent(self, rng):
        return lambda envs, frame, opening: 5 + opening

    def reset(self, both_seats):
        return self.look(0)

    def move(self, envs, actions):
        if self.t == 5:
            self.t = 0
            return self.look(0)
        self.heard += actions[0][np.array(self.TURNS[self.t], bool)].tolist()
        self.t += 1
        return self.look(10 ** (self.t - 1))

    def look(self, pay):
        frame, reward = np.float32([[[self.t, 0], [self.t, 1]]]), np.float32([[pay, -pay]])
        to_move = np.array([self.TURNS[self.t]], bool)
        return Position((frame,), to_move, reward, 2 * reward, np.array([self.t == 5]))


def test_rewards_are_credited_across_the_opponents_turns_on_both_sides():
    env = Versus(games := Scripted(), "both")
    env.start([0], 1, False)
    assert env.reset().frame[0].tolist() == [[0, 0]]
    steps = [env.step(np.array([1])) for _ in range(7)]
    assert [s.frame[0][0].tolist() for s in steps[:3]] == [[3, 0], [5, 0], [1, 1]]
    assert [s.reward[0] for s in steps] == [111, 11000, -1, -10, -100, -1000, -10000]
    assert [s.score[0] for s in steps] == [2 * s.reward[0] for s in steps]
    assert [bool(s.valid[0]) for s in steps] == [True, True, False, True, True, True, True]
    assert [i for i, s in enumerate(steps) if s.terminated[0]] == [1, 6]
    assert games.heard == [1, 6, 5, 1, 5, 5, 6, 1, 1, 5, 1, 1]


def test_bad_options_are_named():
    with pytest.raises(EnvError, match=r"opponent=bot.*'lookahead' or 'random'"):
        envs.describe("ConnectFour", {"opponent": "bot"})
    with pytest.raises(EnvError, match="Did you mean seat"):
        envs.describe("Chess", {"seats": "first"})
