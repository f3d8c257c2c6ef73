"""EnvPool's board games, with both seats open."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from envs import lookahead
from envs.interface import Description
from envs.names import Task, find_task
from envs.protocol import checked_options, envpool_spec
from envs.spaces import Spaces
from envs.versus import Frame, Opponent, Position, Versus, best_legal

MOST_MOVES = 1000  # Of one player. Every game ends by itself, well before.


def open_env(name: str, options: dict[str, Any], evaluation: bool) -> tuple[Description, Versus]:
    task = find_task(name)
    opponents = ("lookahead", "random") if lookahead.rule(task.name) else ("random",)
    known = {"opponent": opponents[0], "seat": "both"}
    types = {"opponent": Literal[opponents], "seat": Literal["both", "first", "second"]}
    protocol = known | checked_options(task.name, known, types, options)
    env = Versus(BoardGames(task, protocol), protocol["seat"])
    return Description(task.name, "board", protocol, env.spec, env.spaces, opponents=opponents), env


class BoardGames:
    """A frame is the board's planes as one vector, seen by the seat, and the legal moves."""

    def __init__(self, task: Task, protocol: dict[str, Any]) -> None:
        self._task, self._opponent, native = task, protocol["opponent"], envpool_spec(task)
        self._planes, actions = native.observation_space.shape, native.action_space
        board = spaces.Box(-np.inf, np.inf, self._planes)
        seen = spaces.Dict(observation=board, action_mask=spaces.MultiBinary(int(actions.n)))
        self.spaces = Spaces(seen, actions, smallest_grid=np.inf)
        self.spec = self.spaces.spec(1, MOST_MOVES)

    def start(self, seeds: list[int], threads: int, render: bool) -> None:
        import envpool

        # With two players EnvPool only answers whole batches, so spare envs fill them up.
        self._count = len(seeds)
        self._pool = envpool.make_gymnasium(
            self._task.id,
            num_envs=2 * len(seeds),
            batch_size=len(seeds),
            num_threads=threads,
            env_seed=seeds * 2,
            **({"render_mode": "rgb_array"} if render else {}),
        )

    def fixed_opponent(self, rng: np.random.Generator) -> Opponent:
        rule = lookahead.rule(self._task.name) if self._opponent == "lookahead" else None

        def play(envs: np.ndarray, frame: Frame, opening: np.ndarray) -> np.ndarray:
            board, legal = frame
            worth = rule(board.reshape(-1, *self._planes) > 0) if rule else 0
            return best_legal(rng, legal, worth)

        return play

    def reset(self, both_seats: bool) -> Position:
        envs = np.arange(self._count, dtype=np.int32)
        self._opener, self._mover = np.zeros((2, self._count), int)  # A player's id; a seat.
        observation, info = self._pool.reset(envs)
        rewards, over = np.zeros(2 * self._count, np.float32), np.zeros(self._count, bool)
        return self._position(envs, observation, rewards, over, info)

    def move(self, envs: np.ndarray, actions: np.ndarray) -> Position:
        spare = np.arange(self._count + len(envs), 2 * self._count)
        chosen = np.concatenate([actions[np.arange(len(envs)), self._mover[envs]], 0 * spare])
        observation, reward, ended, cut, info = self._pool.step(chosen, np.append(envs, spare))
        return self._position(envs, observation, reward, ended | cut, info)

    def _position(
        self, envs: np.ndarray, observation: Any, reward: Any, over: Any, info: Any
    ) -> Position:
        rows = info["env_id"].argsort()[: len(envs)]  # Threads return them in any order.
        player, fresh = info["current_player"][rows], info["elapsed_step"][rows] == 0
        self._opener[envs[fresh]] = player[fresh]
        self._mover[envs] = player ^ self._opener[envs]
        pairs = info["players"]["env_id"].argsort(kind="stable").reshape(-1, 2)[: len(envs)]
        seats = np.take_along_axis(pairs, self._opener[envs, None] ^ np.arange(2), axis=1)
        board = observation[seats].reshape(len(envs), 2, -1).astype(np.float32)
        legal = info["legal_action_mask"][rows, None].repeat(2, axis=1)
        to_move = self._mover[envs, None] == np.arange(2)
        return Position((board, legal), to_move, reward[seats], reward[seats], over[rows])

    def render(self) -> np.ndarray:
        return self._pool.render(0)[0]

    def close(self) -> None:
        self._pool = None
