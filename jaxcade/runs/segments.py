"""Keeps a `History` on disk as append-only segments, so that each row is written once."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxcade.history import History
from jaxcade.runs import archive

SEGMENT_BYTES = 2**26  # Bounds the memory that saving and loading need beside the history.


def save_rows(folder: Path, history: History) -> None:
    """Writes the rows that the folder lacks."""
    rings, end = history[:3], int(history.written)
    stored = max((stop for _, stop in _segments(folder).values()), default=0)
    length = _segment_rows(history)
    for start in range(max(stored, end - len(history.age)), end, length):
        stop = min(start + length, end)
        rows = archive.named_leaves(jax.device_get(_read(rings, start, length)))
        path = folder / f"{start:010d}-{stop:010d}.npz"
        archive.save(path, {name: array[: stop - start] for name, array in rows.items()})


def load_rows(folder: Path, history: History, end: int) -> History:
    """Fills `history`, in place, as it was when `end` rows had been written."""
    rings, length = history[:3], _segment_rows(history)
    needed = max(0, end - len(history.age))
    for path, (start, stop) in _segments(folder).items():
        if start <= needed < stop <= end:
            shapes = jax.eval_shape(functools.partial(_read, length=stop - start), rings, start)
            rows = archive.fill(shapes, archive.load(path)[0], path, on_device=False)
            padded = jax.tree.map(functools.partial(_pad, length=length), rows)
            rings = jax.block_until_ready(_write(rings, padded, start, stop))
            needed = stop
    if needed < end:
        raise archive.DamagedError(f"{folder} lacks the rows from {needed}.")
    return History(*rings, jnp.int32(end))


def drop_rows(folder: Path, *, before: int = 0, after: float = float("inf")) -> None:
    for path, (start, stop) in _segments(folder).items():
        if stop <= before or start >= after:
            path.unlink()


def _segments(folder: Path) -> dict[Path, tuple[int, int]]:
    bounds = {path: path.stem.partition("-") for path in sorted(folder.glob("*-*.npz"))}
    return {path: (int(start), int(stop)) for path, (start, _, stop) in bounds.items()}


def _segment_rows(history: History) -> int:
    rows = len(history.age)
    size = sum(ring.nbytes for ring in jax.tree.leaves(history[:3]))
    return min(rows, max(1, SEGMENT_BYTES * rows // size))


def _pad(rows: Any, length: int) -> Any:
    """Gives every segment one shape, and so one compiled `_write`."""
    return rows.take(range(length), axis=0, mode="clip")


@functools.partial(jax.jit, static_argnames="length")
def _read(rings: Any, start: int, length: int) -> Any:
    return jax.tree.map(lambda ring: ring[(start + jnp.arange(length)) % len(ring)], rings)


@functools.partial(jax.jit, donate_argnames="rings")
def _write(rings: Any, rows: Any, start: int, stop: int) -> Any:
    def write(ring: Any, rows: Any) -> Any:
        number = start + jnp.arange(len(rows))
        index = jnp.where(number < stop, number % len(ring), len(ring))
        return ring.at[index].set(rows, mode="drop")

    return jax.tree.map(write, rings, rows)
