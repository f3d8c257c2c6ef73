"""Replaces a library's attribute for a moment, where the library offers no public way.

- EnvPool declares a side effect on its XLA calls, which sends every call of a compiled rollout
  down a slow path through Python. Its handle orders the calls already.
- Ray finds its own address by aiming at a public DNS server, and its API server asks three clouds'
  metadata services, even with all reporting off.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Raises `AttributeError` if a new version of the library lacks the name."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
