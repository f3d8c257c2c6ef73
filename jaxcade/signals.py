"""Turns Ctrl-C and SIGTERM into a request, so that a run stops where it can save."""

import signal
import threading
from typing import Any, Self


class StopRequest:
    """`received` is the first signal. A second Ctrl-C interrupts at once."""

    received: signal.Signals | None = None

    def __enter__(self) -> Self:
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
        self._previous = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: Any) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = signal.Signals(number)
