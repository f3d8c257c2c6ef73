"""metrics.jsonl: rows that average whatever was measured since the row before."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcade.runs.checkpoints import NonFiniteError

Row = dict[str, float]


def read_rows(folder: Path) -> list[Row]:
    """All whole rows. A run that is live or was killed may end in half of one."""
    path = folder / "metrics.jsonl"
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return json.loads(b"[" + b",".join(lines) + b"]")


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
        self._sum("episode_return", sum(episode.score for episode in episodes), len(episodes))
        self._sum("episode_length", sum(episode.length for episode in episodes), len(episodes))

    def _sum(self, name: str, value: float, count: int = 1) -> None:
        total, before = self._sums.get(name, (0.0, 0))
        self._sums[name] = total + value, before + count

    def fetch(self) -> None:
        """Raises `NonFiniteError` if learning has diverged."""
        with jax.transfer_guard_device_to_host("allow"):
            for metrics in self._unfetched:
                for name, array in metrics.items():
                    if not math.isfinite(value := np.asarray(array).item()):
                        raise NonFiniteError(f"{name} is {value}")
                    self._sum(name, value)
        self._unfetched.clear()

    def write(self, step: int, exact: Mapping[str, float | None]) -> Row:
        self.fetch()
        means = {name: total / count for name, (total, count) in sorted(self._sums.items())}
        episodes = {"episodes": self._sums.get("episode_return", (0, 0))[1]}
        row = {"step": step, **exact, **episodes, **means}
        present = {name: value for name, value in row.items() if value is not None}
        with self._path.open("a") as file:
            file.write(json.dumps(present) + "\n")
        self.step, self._sums = step, {}
        return present
