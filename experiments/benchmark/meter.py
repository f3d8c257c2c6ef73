"""Runs inside a timed program: measures one window, reports it, and waits for its next turn."""

import json
import resource
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import psutil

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
            report = {"first_update": _age()}
        elif (elapsed := time.perf_counter() - self._opened[1]) >= self._seconds:
            report = {name: spent / elapsed for name, spent in self._spent.items()}
            report["speed"] = (step - self._opened[0]) / elapsed
        else:
            return
        _send(report)
        if not sys.stdin.readline():
            sys.exit()
        self._spent.clear()
        self._opened = step, time.perf_counter()

    def end(self, steps: int) -> None:
        """For work that is timed whole, from the start of its process."""
        _send({"speed": steps / _age()})


def _age() -> float:
    """The kernel's boot time is in whole seconds, so this is read off its own clock."""
    started = psutil.Process().create_time() - psutil.boot_time()
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started


def _send(report: dict[str, float]) -> None:
    report["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"\n{MARK}{json.dumps(report)}\n", end="", flush=True)
