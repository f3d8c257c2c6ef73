"""Runs inside a timed program: measures one window, reports it, and waits for its next turn."""

import json
import resource
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import psutil

import envs.pool  # noqa: F401  Silences Gymnasium's remarks on EnvPool's spaces.

MARK = "window: "


class Meter:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._spent = seconds, defaultdict[str, float](float)
        self._opened: tuple[int, float] | None = None

    @property
    def started(self) -> bool:
        return self._opened is not None

    def timed(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = function(*args, **kwargs)
            self._spent[name] += time.perf_counter() - start
            return result

        return call

    def tick(self, step: int) -> None:
        """Call this after the first update, and after each cycle of collecting and learning."""
        if self._opened is None:
            process = psutil.Process()
            # The kernel's boot time is in whole seconds, so the age is read off its own clock.
            started = process.create_time() - psutil.boot_time()
            report = {"first_update": time.clock_gettime(time.CLOCK_BOOTTIME) - started}
        elif (elapsed := time.perf_counter() - self._opened[1]) >= self._seconds:
            report = {name: spent / elapsed for name, spent in self._spent.items()}
            report["speed"] = (step - self._opened[0]) / elapsed
            report["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        else:
            return
        print(f"\n{MARK}{json.dumps(report)}\n", end="", flush=True)
        if not sys.stdin.readline():
            sys.exit()
        self._spent.clear()
        self._opened = step, time.perf_counter()
