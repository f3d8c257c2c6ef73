"""The checkpoints of one run: the last two whole states, the best policy, and any that are kept."""

import numbers
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxcade import RunError
from jaxcade.config import RunConfig
from jaxcade.history import History
from jaxcade.logs.progress import say
from jaxcade.model import Model
from jaxcade.runs import archive, segments

KEPT = 2
Which = Literal["last", "best"] | int  # Or a step that was kept.


class NonFiniteError(RunError):
    """Learning has diverged."""


def fields_of(state: Any) -> dict[str, Any]:
    """The top level of a named tuple, a dict, a registered dataclass or any other pytree."""
    return archive.named_leaves(state, is_leaf=lambda x: x is not state)


def with_fields(state: Any, fields: dict[str, Any]) -> Any:
    if isinstance(state, dict):
        return state | fields
    top = jax.tree.structure(state, is_leaf=lambda x: x is not state)
    return jax.tree.unflatten(
        top, [fields.get(name, old) for name, old in fields_of(state).items()]
    )


def policy_of(state: Any) -> Model:
    policy = state.get("policy") if isinstance(state, dict) else getattr(state, "policy", None)
    if not isinstance(policy, Model):
        raise RunError("The state needs a field named policy, which holds a `make_model(...)`.")
    return policy


def agent_of(state: Any) -> dict[str, Any]:
    """The policy, and the scalars beside it, such as the unit of its values."""
    others = {name: x for name, x in fields_of(state).items() if name != "policy"}
    leaves = archive.named_leaves(others).items()
    scalars = {name: x for name, x in leaves if getattr(x, "ndim", None) == 0}
    return scalars | {"policy": policy_of(state)}


class Checkpoints:
    """A state is a pytree with a `policy`. If it has a `history`, that is saved row by row."""

    def __init__(self, run_folder: Path, config: RunConfig | None = None) -> None:
        self._config = config
        self._folder = run_folder / "checkpoints"
        self._rows, self._best = self._folder / "history", self._folder / "best.npz"
        self._forms = dict[str, Any]()  # Of each field of a new state.

    def newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("state-*.npz"), reverse=True)

    def save(self, state: Any, notes: dict[str, Any], *, final: bool = False) -> None:
        """The history of a `final` state is not stored, as nothing will resume from it."""
        _require_finite(policy_of(state))
        fields, history = _without_history(state)
        # A new state cannot serve as the pattern of a field that has grown since.
        grown = [name for name in fields if _form(fields[name]) != self._forms.get(name)]
        notes = notes | {"fields": {name: fields.pop(name) for name in grown if name != "policy"}}
        for name, value in notes["fields"].items():
            if any(map(_is_named_tuple, jax.tree.leaves(value, _is_named_tuple))):
                raise RunError(
                    f"The state's {name} holds a named tuple, and has another form than at the "
                    "start, so it could not be restored. Let `init` give it its final form."
                )
        arrays = archive.named_leaves(fields)
        if history and not final:
            segments.save_rows(self._rows, history)
            arrays["history/written"] = history.written
        earlier = self.newest_first()
        number = int(earlier[0].stem.removeprefix("state-")) + 1 if earlier else 1
        archive.save(self._folder / f"state-{number:08d}.npz", arrays, notes)
        for path in earlier[KEPT - 1 :]:
            path.unlink()
        if history and earlier:
            oldest = archive.load(earlier[0], "history/written")[0].get("history/written", 0)
            segments.drop_rows(self._rows, before=int(oldest) - len(history.age))

    def drop_history(self) -> None:
        if self._rows.exists():
            shutil.rmtree(self._rows)

    def restore(self, make_state: Callable[[], Any]) -> tuple[Any, dict[str, Any] | None]:
        """The newest whole checkpoint and its notes, or a new state and None if there is none."""

        def new_state() -> Any:
            policy_of(state := make_state())
            self._forms = {name: _form(value) for name, value in fields_of(state).items()}
            return state

        paths, problems = self.newest_first(), []
        for path in paths:
            try:
                state, notes = self._load(path, new_state())
            except archive.DamagedError as error:
                problems.append(str(error))
                continue
            for problem, damaged in zip(problems, paths, strict=False):
                say(f"{problem} Resuming from the checkpoint before it.")
                damaged.rename(damaged.with_suffix(".damaged"))
            self._drop_policies(after=notes["step"])
            return state, notes
        if problems:
            raise RunError(f"No checkpoint loads. {' '.join(problems)} Use resume=fresh.")
        self.drop_history()
        self._drop_policies(after=0)
        return new_state(), None

    def _load(self, path: Path, template: Any) -> tuple[Any, dict[str, Any]]:
        (arrays, notes), (fields, history) = archive.load(path), _without_history(template)
        grown = notes.get("fields", {})
        if history and "history/written" not in arrays:  # The run had finished, and is extended.
            assert self._config
            written = notes["step"] // self._config.num_envs
            grown |= {name: fields[name] for name in self._config.beside_history if name in fields}
            grown["history"] = history._replace(written=jnp.int32(written))
        alike = {name: value for name, value in fields.items() if name not in grown}
        fields = archive.fill(alike, arrays, path) | grown
        if history and "history/written" in arrays:
            written = int(arrays["history/written"])
            fields["history"] = segments.load_rows(self._rows, history, written)
            segments.drop_rows(self._rows, after=written)
        return with_fields(template, fields), notes

    def is_best(self, score: float) -> bool:
        return score >= self._of_best("score", -np.inf)

    def save_best(self, agent: dict[str, Any], score: float, step: int) -> None:
        _require_finite(agent["policy"])
        archive.save(self._best, archive.named_leaves(agent | {"score": score, "step": step}))

    def keep(self, agent: dict[str, Any], step: int) -> None:
        _require_finite(agent["policy"])
        archive.save(self._folder / f"policy-{step:010d}.npz", archive.named_leaves(agent))

    def kept(self) -> dict[int, Path]:
        paths = sorted(self._folder.glob("policy-*.npz"))
        return {int(path.stem.removeprefix("policy-")): path for path in paths}

    def _drop_policies(self, after: int) -> None:
        """A policy from steps that will be played anew is no part of this run."""
        if self._of_best("step", 0) > after:
            self._best.unlink()
        for step, path in self.kept().items():
            if step > after:
                path.unlink()

    def _of_best(self, name: str, otherwise: float) -> float:
        try:
            return float(archive.load(self._best, name)[0][name])
        except archive.DamagedError:
            return otherwise

    def load_policy(
        self, template: Model, which: Which = "last", snapshot: int | None = None
    ) -> Model:
        """With `snapshot`, that member of the state's pool instead of its policy."""
        path, arrays = self.policy_arrays(which, snapshot)
        if unused := arrays.keys() - archive.named_leaves(template).keys():
            raise RunError(
                f"{path} does not fit this agent, which has no {min(unused)}. "
                "Use the same network settings and normalize_observations."
            )
        return archive.fill(template, arrays, path)

    def policy_arrays(
        self, which: Which = "last", snapshot: int | None = None
    ) -> tuple[Path, archive.Arrays]:
        problems = []
        for path in self._paths(which):
            try:
                prefix = "policy/" if snapshot is None else _pool_slot(path, snapshot)
                arrays, _ = archive.load(path, prefix)
            except archive.DamagedError as error:
                problems.append(str(error))
                continue
            for problem in problems:
                say(f"{problem} Using the checkpoint before it.")
            return path, {name.removeprefix(prefix): array for name, array in arrays.items()}
        raise RunError(" ".join([f"{self._folder} has no usable {which} checkpoint.", *problems]))

    def load_scalars(self, which: Which) -> dict[str, float]:
        """Those of the state, by their paths. A policy's file of format 1 has the last state's."""
        paths = [self.policy_arrays(each)[0] for each in dict.fromkeys(("last", which))]
        arrays = {name: x for path in paths for name, x in archive.load(path)[0].items()}
        return {
            name: float(x) for name, x in arrays.items() if not x.ndim and x.dtype.kind in "biuf"
        }

    def _paths(self, which: Which) -> list[Path]:
        if which in ("last", "best"):
            return self.newest_first() if which == "last" else [self._best]
        kept = self.kept()
        # A run takes whole rollouts, so it keeps a policy a little after the step that was asked.
        near = self._config.rollout_size if self._config else 1
        if isinstance(which, numbers.Real) and (
            paths := [kept[s] for s in kept if 0 <= s - which < near]
        ):
            return paths
        steps = ", ".join(map(str, kept)) or "none, as checkpoint.keep_every_steps was not set"
        raise RunError(
            f"A checkpoint is last or best, or the number of a kept step, not {which!r}. "
            f"Kept: {steps}."
        )


def _without_history(state: Any) -> tuple[dict[str, Any], History | None]:
    fields = fields_of(state)
    return fields, fields.pop("history") if isinstance(fields.get("history"), History) else None


def _is_named_tuple(node: Any) -> bool:
    return hasattr(node, "_fields")


def _form(tree: Any) -> Any:
    return jax.tree.structure(tree), [np.shape(leaf) for leaf in jax.tree.leaves(tree)]


def _pool_slot(path: Path, snapshot: int) -> str:
    """Snapshots are the `pool` of a field of the state, whose `number` names each slot's."""
    arrays = archive.load(path)[0]
    field = next((name.split("/")[0] for name in arrays if name.split("/")[1:2] == ["pool"]), "")
    numbers = list(arrays.get(f"{field}/number", []))
    if snapshot < 0 or snapshot not in numbers:
        kept = ", ".join(str(number) for number in sorted(numbers) if number >= 0)
        raise RunError(f"The run has no snapshot {snapshot}. Its snapshots are: {kept or 'none'}.")
    return f"{field}/pool/{numbers.index(snapshot)}/"


def _require_finite(policy: Model) -> None:
    """Only of what is learned. The rest of a state may hold an infinity on purpose."""
    weights = policy.structure.choose(policy.params, jax.tree.map(np.size, policy.params))
    for name, array in archive.named_leaves({"params": weights, "moments": policy.moments}).items():
        if not np.isfinite(np.asarray(array)).all():
            raise NonFiniteError(f"policy/{name} is not finite")
