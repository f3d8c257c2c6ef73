"""Means over the games of a run."""

from collections import deque
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np

from jaxcade.collector import Episode

RECENT_EPISODES = 20
RUNNING_DECAY = 0.99


class Scores:
    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        saved = saved or {"games": np.zeros((0, 2)), "running": None}
        # The step and score of the games in the last tenth of the run, and of at least twenty.
        self._games = deque(map(tuple, saved["games"].tolist()))
        self.running: float | None = saved["running"]  # An exponential mean over games.
        self.recent: float | None = None
        self.add([], 0)

    def state(self) -> dict[str, Any]:
        return {"games": np.array(self._games).reshape(-1, 2), "running": self.running}

    def add(self, games: Iterable[Episode], step: int) -> None:
        for game in games:
            self._games.append((game.step, game.score))
            past = game.score if self.running is None else self.running
            self.running = RUNNING_DECAY * past + (1 - RUNNING_DECAY) * game.score
        while len(self._games) > RECENT_EPISODES and self._games[0][0] <= 0.9 * step:
            self._games.popleft()
        if count := min(RECENT_EPISODES, len(self._games)):
            self.recent = fmean(self._games[-1 - i][1] for i in range(count))

    def reached(self, target: float) -> bool:
        return len(self._games) >= RECENT_EPISODES and (self.recent or 0) >= target

    def train_return(self, step: int) -> float | None:
        self.add([], step)
        return fmean(score for _, score in self._games) if self._games else None
