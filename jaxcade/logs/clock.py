"""A run's wall time and its steady speed, summed over the processes that trained it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from jaxcade.compilation import working_clock


class Clock:
    """Steady speed leaves out start-up, compiling, evaluation and all before the first update."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._steady_steps, self._steady_seconds = 0, 0.0
        self._mark: tuple[int, float] | None = None

    def state(self) -> tuple[float, int, float]:
        return self.seconds, self._steady_steps, self._steady_seconds

    def load_state(self, state: tuple[float, int, float]) -> None:
        seconds, self._steady_steps, self._steady_seconds = state
        self._start -= seconds

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    @property
    def speed(self) -> float | None:
        return self._steady_steps / self._steady_seconds if self._steady_steps else None

    def tick(self, step: int) -> None:
        now = working_clock()
        if self._mark:
            self._steady_steps += step - self._mark[0]
            self._steady_seconds += now - self._mark[1]
        self._mark = step, now

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = working_clock()
        try:
            yield
        finally:
            if self._mark:
                self._mark = self._mark[0], self._mark[1] + working_clock() - start
