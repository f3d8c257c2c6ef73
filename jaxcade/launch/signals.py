"""Turns Ctrl-C, a closed terminal and a cluster's signals into a request to save and stop."""

import signal
import threading
import time
from typing import Any, Self

REQUEUE = signal.SIGUSR2  # Submitit's handler of it requeues the job and exits.
REQUEUE_SECONDS = 20


class Interrupted(Exception):
    """Leaves the algorithm's `with` block after a signal, at a point where the state is whole."""


def stop_signals() -> list[signal.Signals]:
    """One that the process was told to ignore, as by `nohup`, stays ignored."""
    others = signal.SIGHUP, signal.SIGUSR1, REQUEUE
    heeded = [number for number in others if signal.getsignal(number) != signal.SIG_IGN]
    return [signal.SIGINT, signal.SIGTERM, *heeded]


class StopRequest:
    """`received` is the last signal. A second Ctrl-C interrupts at once.

    On leaving, after the run has saved, `REQUEUE` is passed on, and any signal but Ctrl-C ends the
    process.
    """

    received: signal.Signals | None = None
    interrupts = 0  # Of all runs. Training returns after Ctrl-C, and a sweep must still end.

    def __enter__(self) -> Self:
        numbers = stop_signals()
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._previous = {n: signal.signal(n, self._note) for n in numbers if on_main_thread}
        return self

    def __exit__(self, *_: object) -> None:
        requeues = "submitit" in str(getattr(self._previous.get(REQUEUE), "__module__", ""))
        if self.received == signal.SIGTERM and requeues:
            deadline = time.monotonic() + REQUEUE_SECONDS  # A preemption sends SIGTERM first.
            while self.received != REQUEUE and time.monotonic() < deadline:
                time.sleep(0.1)
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self.received == REQUEUE and callable(self._previous.get(REQUEUE)):
            signal.raise_signal(REQUEUE)
        if self.received not in (None, signal.SIGINT):
            raise SystemExit(128 + self.received)

    def _note(self, number: int, _: Any) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        StopRequest.interrupts += number == signal.SIGINT
        if self.received != REQUEUE:
            self.received = signal.Signals(number)
