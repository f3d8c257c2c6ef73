"""What the user sees while a run trains: a live bar, or plain lines where there is no terminal."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from multiprocessing import parent_process
from pathlib import Path
from typing import NamedTuple, TextIO

import rich
from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

EARLY_LINE_SECONDS, LATE_LINE_SECONDS, EARLY_SECONDS = 5, 30, 60


class Status(NamedTuple):
    step: int
    target: int
    speed: float | None  # Steps a second.
    score: float | None  # The mean of recent games.
    activity: str


def say(message: str, stream: TextIO | None = None, end: str = "\n") -> None:
    """Prints a message as it is, above the bar. If nobody reads any more, training goes on."""
    stream = stream or sys.stdout
    try:
        print(message + end, end="", file=stream, flush=True)  # Threads cannot split one write.
    except OSError:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


class Progress(ExitStack):
    """Polls `status` from a thread, so it keeps moving while the main one compiles or learns."""

    def __init__(self, status: Callable[[], Status], name: str) -> None:
        super().__init__()
        self._name = name
        self._status, self._start, self._done = status, time.monotonic(), threading.Event()
        console = rich.get_console()
        # The workers of a sweep share one terminal, where their bars would overwrite each other.
        if (console.is_interactive or console.is_jupyter) and not parent_process():
            (live := Live(get_renderable=self._bar, refresh_per_second=2)).start(refresh=True)
            self.callback(_stop, live)
        else:
            (printer := threading.Thread(target=self._print_lines, daemon=True)).start()
            self.callback(printer.join)
            self.callback(self._done.set)

    def _print_lines(self) -> None:
        while not self._done.is_set():
            say(f"{self._name}  {self._describe(self._status())}")
            early = time.monotonic() - self._start < EARLY_SECONDS
            self._done.wait(EARLY_LINE_SECONDS if early else LATE_LINE_SECONDS)

    def _bar(self) -> RenderableType:
        status, grid = self._status(), Table.grid(padding=(0, 1))
        bar = ProgressBar(status.target, status.step, width=12)
        grid.add_row(bar, Text(self._describe(status)))
        return grid

    def _describe(self, status: Status) -> str:
        parts = [_clock(time.monotonic() - self._start), f"{status.step:,}/{status.target:,}"]
        if status.speed:
            left = max(0, status.target - status.step) / status.speed
            parts += [f"{status.speed:,.0f} steps/s", f"{_clock(left)} left"]
        if status.score is not None:
            parts.append(f"score {status.score:,.1f}")
        return "  ".join([*parts, status.activity]).rstrip()


def _stop(live: Live) -> None:
    with suppress(OSError):  # The terminal has been closed.
        live.stop()


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
