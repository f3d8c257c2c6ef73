"""The checkpoints of one run: the last two whole states, and the best policy."""

import shutil
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from jaxcade import RunError
from jaxcade.history import History
from jaxcade.logs.progress import say
from jaxcade.model import Model
from jaxcade.runs import archive, segments

KEPT = 2
Which = Literal["last", "best"]


class NonFiniteError(RunError):
    """Learning has diverged."""


class Checkpoints:
    """A state is a named tuple with a `policy` and, if it keeps past steps, a `history`."""

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / "checkpoints"
        self._rows, self._best = self._folder / "history", self._folder / "best.npz"

    def newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("state-*.npz"), reverse=True)

    def save(self, state: Any, notes: dict[str, Any], *, final: bool = False) -> None:
        """The history of a `final` state is not stored, as nothing will resume from it."""
        history = getattr(state, "history", None)
        arrays = _finite_arrays(state if history is None else state._replace(history=None))
        if history is not None and not final:
            segments.save_rows(self._rows, history)
            arrays["history/written"] = np.asarray(history.written)
        earlier = self.newest_first()
        number = int(earlier[0].stem.removeprefix("state-")) + 1 if earlier else 1
        archive.save(self._folder / f"state-{number:08d}.npz", arrays, notes)
        for path in earlier[KEPT - 1 :]:
            path.unlink()
        if history is not None and earlier:
            oldest = archive.load(earlier[0], "history/written")[0].get("history/written", 0)
            segments.drop_rows(self._rows, before=int(oldest) - len(history.age))

    def drop_history(self) -> None:
        if self._rows.exists():
            shutil.rmtree(self._rows)

    def restore(self, make_state: Any) -> tuple[Any, dict[str, Any] | None]:
        """The newest whole checkpoint and its notes, or a new state and None if there is none."""
        paths, problems = self.newest_first(), []
        for path in paths:
            try:
                state, notes = self._load(path, make_state())
            except archive.DamagedError as error:
                problems.append(str(error))
                continue
            for problem, damaged in zip(problems, paths, strict=False):
                say(f"{problem} Resuming from the checkpoint before it.")
                damaged.rename(damaged.with_suffix(".damaged"))
            return state, notes
        if problems:
            raise RunError(f"No checkpoint loads. {' '.join(problems)} Use resume=fresh.")
        self.drop_history()
        return make_state(), None

    def _load(self, path: Path, template: Any) -> tuple[Any, dict[str, Any]]:
        arrays, notes = archive.load(path)
        history: History | None = getattr(template, "history", None)
        if history is None:
            return jax.device_put(archive.fill(template, arrays, path)), notes
        state = jax.device_put(archive.fill(template._replace(history=None), arrays, path))
        if "history/written" in arrays:
            written = int(arrays["history/written"])
            history = segments.load_rows(self._rows, history, written)
            segments.drop_rows(self._rows, after=written)
        return state._replace(history=history), notes

    def offer_best(self, policy: Model, score: float, step: int) -> None:
        """Keeps the policy if it scored at least as much as any before it."""
        try:
            if score < archive.load(self._best, "score")[0]["score"]:
                return
        except archive.DamagedError:
            pass
        arrays = _finite_arrays({"policy": policy})
        archive.save(self._best, arrays | {"score": score, "step": step})

    def load_policy(
        self, template: Model, which: Which = "last", snapshot: int | None = None
    ) -> Model:
        """With `snapshot`, that member of the state's pool instead of its policy."""
        if which not in ("last", "best"):
            raise RunError(f"A checkpoint is last or best, not {which!r}.")
        problems = []
        for path in self.newest_first() if which == "last" else [self._best]:
            try:
                name = "policy" if snapshot is None else _pool_slot(path, snapshot)
                arrays, _ = archive.load(path, f"{name}/")
            except archive.DamagedError as error:
                problems.append(str(error))
                continue
            for problem in problems:
                say(f"{problem} Using the checkpoint before it.")
            if unused := arrays.keys() - archive.named_leaves({name: template}).keys():
                raise RunError(
                    f"{path} does not fit this agent, which has no {min(unused)}. "
                    "Use the same network settings and normalize_observations."
                )
            return jax.device_put(archive.fill(template, arrays, path, f"{name}/"))
        raise RunError(" ".join([f"{self._folder} has no usable {which} checkpoint.", *problems]))


def _pool_slot(path: Path, snapshot: int) -> str:
    """Snapshots are the `pool` of a field of the state, whose `number` names each slot's."""
    arrays = archive.load(path)[0]
    field = next((name.split("/")[0] for name in arrays if name.split("/")[1:2] == ["pool"]), "")
    numbers = list(arrays.get(f"{field}/number", []))
    if snapshot < 0 or snapshot not in numbers:
        kept = ", ".join(str(number) for number in sorted(numbers) if number >= 0)
        raise RunError(f"The run has no snapshot {snapshot}. Its snapshots are: {kept or 'none'}.")
    return f"{field}/pool/{numbers.index(snapshot)}"


def _finite_arrays(tree: Any) -> dict[str, Any]:
    arrays = archive.named_leaves(jax.device_get(tree))
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise NonFiniteError(f"{name} is not finite")
    return arrays
