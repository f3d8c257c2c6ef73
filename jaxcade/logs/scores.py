"""Means over the episodes of a run, in a memory that does not grow with their number."""

from collections import deque
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np

from jaxcade.collector import Episode
from jaxcade.runs.folder import RECENT_EPISODES

RUNNING_DECAY = 0.99
BIN_SHARE = 20_000  # Episodes that end within this fraction of the steps so far are summed.


class Scores:
    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        # The last tenth of the run, as the first step, summed score and count of each bin.
        self._bins, self._recent = deque[list[float]](), deque[list[float]](maxlen=RECENT_EPISODES)
        self._cuts: list[
            list[int]
        ] = []  # The step of each resume, and the steps that it left unscored.
        self._count = self._scored_steps = 0
        self.running = (
            0.0  # An exponential mean over episodes, and a plain one of the first hundred.
        )
        if saved and "games" in saved:  # Format 1 kept each one.
            self.add((Episode(int(step), 0, x, 0) for step, x in saved["games"].tolist()), 0)
            self.running, self._scored_steps = saved["running"] or 0.0, saved["step"]
        elif saved:
            self._bins += saved["bins"].tolist()
            self._recent += saved["recent"]
            self._cuts, self.running, self._count, self._scored_steps = saved["rest"]
        if saved and (lost := saved["step"] - self._scored_steps) > 0:
            self._cuts.append([saved["step"], lost])
            self._scored_steps += lost

    def state(self) -> dict[str, Any]:
        rest = self._cuts, self.running, self._count, self._scored_steps
        return {"bins": np.array(self._bins), "recent": list(self._recent), "rest": rest}

    def add(self, episodes: Iterable[Episode], step: int) -> None:
        for end, _, score, length, *_ in episodes:
            if not self._bins or end - self._bins[-1][0] > end // BIN_SHARE:
                self._bins.append([end, 0.0, 0])
            self._bins[-1][1] += score
            self._bins[-1][2] += 1
            self._recent.append([end, score])
            self._count, self._scored_steps = self._count + 1, self._scored_steps + length + 1
            self.running += max(1 - RUNNING_DECAY, 1 / self._count) * (score - self.running)
        while self._bins and self._bins[0][0] <= 0.9 * step:
            self._bins.popleft()

    @property
    def recent(self) -> float | None:
        return fmean(score for _, score in list(self._recent)) if self._recent else None

    def reached(self, target: float) -> bool:
        return len(self._recent) == RECENT_EPISODES and (self.recent or 0) >= target

    def train_return(self, step: int) -> float | None:
        self.add([], step)
        if self.mostly_cut(step):
            return None
        count = sum(count for _, _, count in self._bins)
        return sum(x for _, x, _ in self._bins) / count if count >= RECENT_EPISODES else self.recent

    def mostly_cut(self, step: int) -> bool:
        """Whether resumes cut most of the recent play short. Only short episodes then end."""
        start = min(0.9 * step, self._recent[0][0]) if self._recent else 0
        lost = sum(lost for cut, lost in self._cuts if start < cut < step)
        return lost > (step - start) / 2
