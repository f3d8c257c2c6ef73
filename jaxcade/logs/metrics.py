"""metrics.jsonl: rows that average whatever was measured since the row before."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcade import flatten
from jaxcade.runs.checkpoints import NonFiniteError
from jaxcade.runs.folder import OF_EPISODES, Row, read_rows

DIVERGENCE = ("loss", "grad_norm")  # Any other metric that is not finite is left out of its mean.
LONGEST_VECTOR = 64  # A larger array is logged by its quantiles.
QUANTILES = {"min": 0, "q25": 0.25, "median": 0.5, "q75": 0.75, "max": 1}


class MetricsLog:
    """Nothing waits for a value until a row or a checkpoint needs it."""

    def __init__(self, folder: Path, saved: dict[str, Any] | None = None) -> None:
        saved = saved or {"size": 0, "step": 0, "sums": {}}
        self._path = folder / "metrics.jsonl"
        self._path.touch()
        # Rows past the checkpoint describe training that is lost, and will be redone.
        whole = self._path.read_bytes()[: saved["size"]].rfind(b"\n") + 1
        os.truncate(self._path, whole)
        self.step: int = saved["step"]  # Of the last row.
        last = (
            [0, *(row["step"] for row in read_rows(folder))][-1]
            if whole < saved["size"]
            else self.step
        )
        self.gap = [last, self.step] if last < self.step else None  # Its rows are missing.
        self._sums: dict[str, tuple[float, int]] = saved["sums"]
        self._unfetched: list[Mapping[str, Any]] = []
        self._on_accelerator = jax.default_backend() != "cpu"

    def state(self) -> dict[str, Any]:
        self.fetch()
        with self._path.open("ab") as file:
            os.fsync(file.fileno())
        return {"size": self._path.stat().st_size, "step": self.step, "sums": self._sums}

    def add(self, metrics: Mapping[str, Any]) -> None:
        if self._on_accelerator:  # The copy then runs beside later work, and `fetch` finds it done.
            jax.copy_to_host_async(metrics)
        self._unfetched.append(metrics)

    def add_episodes(self, episodes: Sequence[Any]) -> None:
        for episode in episodes:
            for name, value in episode.numbers.items():
                self._sum(OF_EPISODES + name, value)

    def _sum(self, name: str, value: float, count: int = 1) -> None:
        total, before = self._sums.get(name, (0.0, 0))
        self._sums[name] = total + value, before + count

    def fetch(self) -> None:
        """Raises `NonFiniteError` if learning has diverged."""
        with jax.transfer_guard_device_to_host("allow"):
            for metrics in self._unfetched:
                for name, value in _numbers(metrics):
                    if math.isfinite(value):
                        self._sum(name, value)
                    elif name in DIVERGENCE:
                        raise NonFiniteError(f"{name} is {value}")
        self._unfetched.clear()

    def write(self, step: int, exact: Mapping[str, float | None]) -> Row:
        self.fetch()
        means = {name: total / count for name, (total, count) in sorted(self._sums.items())}
        episodes = {"episodes": self._sums.get("episode_return", (0, 0))[1]}
        row = {"step": step, **exact, **episodes}
        row |= {name: mean for name, mean in means.items() if name not in row}
        present = {name: value for name, value in row.items() if value is not None}
        with self._path.open("a") as file:
            file.write(json.dumps(present) + "\n")
        self.step, self._sums = step, {}
        return present


def _numbers(metrics: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    """A vector, such as a histogram, becomes `name/0`, `name/1`, ..."""
    for name, value in metrics.items():
        if isinstance(value, dict):
            yield from _numbers(dict(flatten(value, f"{name}/")))
        elif isinstance(value, tuple):  # As `jnp.histogram` gives counts and edges.
            yield from _numbers({f"{name}/{i}": item for i, item in enumerate(value)})
        elif (array := np.asarray(value)).size == 1:
            yield name, array.item()
        elif array.size <= LONGEST_VECTOR:
            yield from ((f"{name}/{i}", x) for i, x in enumerate(array.ravel().tolist()))
        else:
            levels = np.quantile(array.astype(float), list(QUANTILES.values())).tolist()
            yield from ((f"{name}/{key}", x) for key, x in zip(QUANTILES, levels, strict=True))
