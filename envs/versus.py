"""A game for two as an env for one, in which the other player's moves happen within a step."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from envs.interface import Env, EnvError, Spec, Step, opening_step, whole_game_step
from envs.spaces import Spaces

Frame = tuple[np.ndarray, ...]
# opponent(envs, frame, opening) -> actions, where `opening` marks its first move of a game.
Opponent = Callable[[np.ndarray, Frame, np.ndarray], np.ndarray]


class Position(NamedTuple):
    """Some envs after a move. Seat 0 opens the game, or plays from the left."""

    frame: Frame  # [envs, 2, ...]: what each seat sees.
    to_move: np.ndarray  # [envs, 2]: one seat if they take turns, both if they move at once.
    reward: np.ndarray  # [envs, 2]
    score: np.ndarray  # [envs, 2]: the reward without shaping.
    over: np.ndarray  # [envs]


class Games(Protocol):
    """A batch of games with both seats open."""

    spec: Spec
    spaces: Spaces

    def start(self, seeds: list[int], threads: int, render: bool) -> None: ...

    def fixed_opponent(self, rng: np.random.Generator) -> Opponent | None:
        """The one that the protocol names. None is the engine's own, which sits in seat 1."""

    def reset(self, both_seats: bool) -> Position: ...

    def move(self, envs: np.ndarray, actions: np.ndarray) -> Position:
        """`actions` is [envs, 2]. A game that is over ignores them, and begins again."""

    def render(self) -> np.ndarray: ...

    def close(self) -> None: ...


def best_legal(rng: np.random.Generator, legal: np.ndarray, worth: Any = 0) -> np.ndarray:
    """For each row, one of the legal actions whose whole-numbered `worth` is highest."""
    return np.where(legal, worth + rng.random(legal.shape), -np.inf).argmax(1)


class Versus(Env):
    """The agent changes seats after each game, unless `seat` is "first" or "second".

    A step's reward is all that the agent's seat gains until its next turn. Replace `opponent`
    before `reset` to play another than the protocol's.
    """

    def __init__(self, games: Games, seat: str) -> None:
        self.spec, self.spaces, self._games, self._rule = games.spec, games.spaces, games, seat

    def start(self, seeds: list[int], threads: int, render: bool) -> None:
        self._games.start(seeds, threads, render)
        self._all = np.arange(len(seeds))
        self.opponent = self._games.fixed_opponent(np.random.default_rng(seeds))

    def reset(self) -> Step:
        self._swaps = self._rule == "both" and self.opponent is not None
        self.seats = (self._all * self._swaps + (self._rule == "second")) % 2
        self._opening = np.ones(len(self._all), bool)
        self._position = self._games.reset(both_seats=self.opponent is not None)
        self._play(self._waiting(), np.zeros_like(self._all))
        self._last = opening_step(self._frame(self._all, self.seats))
        return self._last

    def step(self, action: np.ndarray) -> Step:
        if len(action) != len(self._all):
            raise EnvError(f"{len(self._all)} envs were given {len(action)} actions.")
        self.spaces.check(action)
        self.seats ^= self._last.game_over & self._swaps
        self._opening |= self._last.game_over
        reward, score = self._play(self._all, action)
        frame, over = self._frame(self._all, self.seats), self._position.over.copy()
        step = whole_game_step(self._last, frame, reward, over, np.zeros_like(over))
        self._last = step._replace(score=score)
        return self._last

    def _play(self, envs: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Moves in `envs` until it is the agent's turn in all. Gives its rewards and scores."""
        gains, now = np.zeros((2, len(action)), np.float32), self._position
        actions = np.stack([action, action], axis=1)
        while len(envs):
            theirs = envs[now.to_move[envs, 1 - self.seats[envs]] & ~now.over[envs]]
            if self.opponent and len(theirs):
                seats = 1 - self.seats[theirs]
                frame, opening = self._frame(theirs, seats), self._opening[theirs]
                actions[theirs, seats] = self.opponent(theirs, frame, opening)
                self._opening[theirs] = False
            after = self._games.move(envs, actions[envs])
            for whole, part in zip(now.frame + now[1:], after.frame + after[1:], strict=True):
                whole[envs] = part
            gains[:, envs] += [x[envs, self.seats[envs]] for x in (now.reward, now.score)]
            envs = self._waiting()
        return gains

    def _waiting(self) -> np.ndarray:
        """The envs in which the opponent alone is to move."""
        return np.flatnonzero(~self._position.to_move[self._all, self.seats] & ~self._position.over)

    def _frame(self, envs: np.ndarray, seats: np.ndarray) -> Frame:
        return tuple(part[envs, seats] for part in self._position.frame)

    def render(self) -> np.ndarray:
        return self._games.render()

    def close(self) -> None:
        self._games.close()
