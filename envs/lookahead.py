"""Players of board games that look one move ahead.

A rule takes boards [batch, rows, columns, planes], whose first two planes are the mover's stones
and the other's, and says what each action is worth.
"""

import functools
import itertools
import re
from collections.abc import Callable

import numpy as np

WIN, BLOCK = 2, 1
DIRECTIONS = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]


def rule(game: str) -> Callable[[np.ndarray], np.ndarray] | None:
    if re.fullmatch(r"(Chinese)?Go\d+x\d+", game):
        return go
    rules = {"TicTacToe": tic_tac_toe, "ConnectFour": connect_four, "Othello": othello}
    return (rules | {"Hex": hex_game}).get(game)


def tic_tac_toe(boards: np.ndarray) -> np.ndarray:
    return _wins_and_blocks(boards, 3).reshape(len(boards), -1)


def connect_four(boards: np.ndarray) -> np.ndarray:
    landing = boards.shape[1] - 1 - boards.any(-1).sum(1, keepdims=True)
    return np.take_along_axis(_wins_and_blocks(boards, 4), landing, axis=1)[:, 0]


def othello(boards: np.ndarray) -> np.ndarray:
    """The discs that a move turns."""
    turned = np.zeros(boards.shape[:3], int)
    for rows, columns in DIRECTIONS:
        run = np.ones(turned.shape, bool)  # The other's discs fill the way so far.
        for distance in range(1, boards.shape[1]):
            there = _shifted(boards, distance * rows, distance * columns)
            turned += (distance - 1) * (run & there[..., 0])
            run &= there[..., 1]
    return _with_last_action(turned)


def hex_game(boards: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    near = np.array([[[0, 1, 1], [1, 1, 1], [1, 1, 0]]])

    def joins_top_to_bottom(stones: np.ndarray) -> np.ndarray:
        joins = np.ones(stones.shape, bool)
        for row in (0, -1):
            edge = np.zeros_like(joins)
            edge[:, row] = True
            chains = ndimage.binary_propagation(stones & edge, near, mask=stones)
            joins &= edge | ndimage.binary_dilation(chains, near)
        return joins

    def turn(x: np.ndarray) -> np.ndarray:
        """Plane 2 marks the mover who plays sideways. The board is symmetric about its diagonal."""
        return np.where(boards[:, :1, :1, 2], x.swapaxes(1, 2), x)

    mine, theirs = turn(boards[..., 0]), turn(boards[..., 1]).swapaxes(1, 2)
    worth = WIN * joins_top_to_bottom(mine) + BLOCK * joins_top_to_bottom(theirs).swapaxes(1, 2)
    return _with_last_action(turn(worth))


def go(boards: np.ndarray) -> np.ndarray:
    """The stones that a move captures or extends from atari. It passes before it fills an eye."""
    from scipy import ndimage

    worth = np.ones(boards.shape[:3], int)
    for board, points in zip(boards, worth, strict=True):
        points[ndimage.binary_dilation(~board[..., 0], [[0, 1, 0], [1, 0, 1], [0, 1, 0]]) == 0] = -1
        for plane in (0, 1):
            groups, count = ndimage.label(board[..., plane])
            for group in (groups == number + 1 for number in range(count)):
                liberties = ndimage.binary_dilation(group) & ~board[..., :2].any(-1)
                points[liberties] += group.sum() * (liberties.sum() == 1)
    return _with_last_action(worth)


def _wins_and_blocks(boards: np.ndarray, length: int) -> np.ndarray:
    """For each empty cell, whether it completes a line of the mover's, or of the other's."""
    lines = _lines(*boards.shape[1:3], length)
    stones = boards.reshape(len(boards), -1, 2).swapaxes(1, 2)
    completes = (stones @ lines.T == length - 1) @ lines > 0
    return (WIN * completes[:, 0] + BLOCK * completes[:, 1]).reshape(boards.shape[:3])


@functools.cache
def _lines(height: int, width: int, length: int) -> np.ndarray:
    """[lines, cells], with 1 where a cell lies on a line."""
    cells = np.eye(height * width, dtype=np.float32).reshape(1, height, width, -1)
    rays = [sum(_shifted(cells, i * r, i * c) for i in range(length)) for r, c in DIRECTIONS[:4]]
    lines = np.array(rays).reshape(-1, height * width)
    return lines[lines.sum(1) == length]


def _shifted(boards: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """At each cell, what lies that far from it, or nothing if that is off the board."""
    pad, (height, width) = max(abs(rows), abs(columns)), boards.shape[1:3]
    padded = np.pad(boards, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    return padded[:, pad + rows : pad + rows + height, pad + columns : pad + columns + width]


def _with_last_action(worth: np.ndarray) -> np.ndarray:
    """Adds a pass or a swap, worth 0."""
    return np.pad(worth.reshape(len(worth), -1), [(0, 0), (0, 1)])
