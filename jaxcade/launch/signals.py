"""Turns Ctrl-C, SIGTERM and a cluster's warning into a request to stop where a run can save."""

import signal
import threading
import time
from typing import Any, Self

REQUEUE = signal.SIGUSR2  # Submitit's handler of it requeues the job and exits.
REQUEUE_SECONDS = 20


class StopRequest:
    """`received` is the last signal. A second Ctrl-C interrupts at once.

    On leaving, after the run has saved, SIGTERM ends the process and `REQUEUE` is passed on.
    """

    received: signal.Signals | None = None
    interrupts = 0  # Of all runs. Training returns after Ctrl-C, and a sweep must still end.

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM]
        numbers += [REQUEUE] if callable(signal.getsignal(REQUEUE)) else []
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._previous = {n: signal.signal(n, self._note) for n in numbers if on_main_thread}
        return self

    def __exit__(self, *_: object) -> None:
        if self.received == signal.SIGTERM and REQUEUE in self._previous:
            deadline = time.monotonic() + REQUEUE_SECONDS  # A preemption sends SIGTERM first.
            while self.received != REQUEUE and time.monotonic() < deadline:
                time.sleep(0.1)
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self.received == REQUEUE and REQUEUE in self._previous:
            signal.raise_signal(REQUEUE)
        elif self.received not in (None, signal.SIGINT):
            raise SystemExit(128 + self.received)

    def _note(self, number: int, _: Any) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        StopRequest.interrupts += number == signal.SIGINT
        if self.received != REQUEUE:
            self.received = signal.Signals(number)
