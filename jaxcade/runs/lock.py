"""Keeps a second process out of a folder, and lets one in again after the first was killed."""

import fcntl
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

LOCK, LEASE = ".lock", ".lease"
RENEWAL_SECONDS = 3.0
PATIENCE = 20  # Renewals that may fail to show. NFS caches a file's times for up to a minute.


class Busy(Exception):
    def __init__(self, folder: Path) -> None:
        self.folder = folder


def locked(folder: Path) -> ExitStack:
    """Holds the folder until the result is closed, or raises `Busy`."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        file = stack.enter_context((folder / LOCK).open("a"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy(folder) from None
        except OSError:  # The file system has no locks, as Lustre may not.
            _lease(folder / LEASE, stack)
        return stack.pop_all()


def _lease(marker: Path, stack: ExitStack) -> None:
    """A marker that its holder keeps touching. One that stands still was left by a kill."""
    with suppress(FileNotFoundError):
        before = marker.stat().st_mtime_ns
        for _ in range(PATIENCE):
            time.sleep(RENEWAL_SECONDS)
            if marker.stat().st_mtime_ns != before:
                raise Busy(marker.parent)
        marker.unlink()
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        raise Busy(marker.parent) from None
    released = threading.Event()

    def renew() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with suppress(OSError):
                marker.touch()

    (thread := threading.Thread(target=renew, daemon=True)).start()
    stack.callback(marker.unlink, missing_ok=True)
    stack.callback(thread.join)
    stack.callback(released.set)
