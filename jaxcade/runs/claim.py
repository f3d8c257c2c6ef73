"""Decides which folder a run belongs in, and keeps other processes out of it."""

import dataclasses
import glob
import itertools
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from jaxcade import RunError
from jaxcade.config import experiment_id
from jaxcade.logs.progress import say
from jaxcade.runs.earlier import EarlierRun, Request
from jaxcade.runs.files import write_json
from jaxcade.runs.folder import FORMAT, blank_summary, unwritable
from jaxcade.runs.lock import Busy, locked


class Claim(NamedTuple):
    folder: Path
    summary: dict[str, Any]  # What the run has recorded so far.
    settings: dict[str, Any]  # The learning settings that it keeps.
    stands: bool = False  # It is over, and its result is the answer.


@contextmanager
def claim(request: Request) -> Iterator[Claim]:
    """The folder of this run, new or not, locked."""
    try:
        chosen, lock = _choose(request)
    except Busy as error:
        raise RunError(
            f"Another process is training in {error.folder}. "
            "Stop it, or use another seed or resume=fresh."
        ) from None
    except OSError as error:
        raise RunError(unwritable(error)) from None
    try:
        yield chosen
    finally:
        lock.close()


def _choose(request: Request) -> tuple[Claim, ExitStack]:
    config, base = request.config, _base(request)
    resume = config.resume or ("auto" if config.run_dir else "fresh")
    new = Claim(base, _new_summary(request), request.settings)
    if resume != "fresh" and (run := _find(request, base)):
        changes = run.changes()
        if not changes or resume == "continue":
            lock = locked(run.folder)
            try:  # Another process may have gone on with it until a moment ago.
                return _take_up(EarlierRun(run.folder, request), request), lock
            except BaseException:
                lock.close()
                raise
        changed = f"Changed since the run in {run.folder}: {'; '.join(changes.values())}."
        if not run.finished and run.has_checkpoint:
            raise RunError(
                f"{changed} That run is unfinished. Add resume=continue to go on with it, or "
                "resume=fresh to start a new run."
            )
        say(f"{changed} A new run starts beside it. With resume=continue the old one would stand.")
    elif resume == "continue" and not config.run_dir and (other := _other_seed(request, base)):
        kept = ", ".join(text for key, text in other.differences().items() if key != "seed")
        say(f"This seed takes the settings of {other.folder}: {kept}.")
        new.summary["equivalent"]["experiment"].append(request.hashes["experiment"])
        settings = other.settings | {"seed": config.seed}
        new = Claim(other.folder.with_name(base.name), new.summary, settings)
    return _open_new(new, patient=resume == "fresh")


def _find(request: Request, base: Path) -> EarlierRun | None:
    """The run that fits best: unchanged if there is one, with the same settings, and the newest."""
    config = request.config
    runs = [EarlierRun(path, request) for path in _attempts(base) if _is_run(path)]
    if not config.run_dir and all(run.changes() for run in runs):
        paths = _relatives(base, base.name, request.loss_label)
        runs += _asked_for((path for path in paths if path.parent != base.parent), request)

    def misfit(run: EarlierRun) -> tuple[Any, ...]:
        lost = run.summary["checkpoint_step"] and not (run.finished or run.has_checkpoint)
        named = bool(config.run_dir) and run.folder == base
        newness = -run.summary["created"], -_number(run.folder)
        other = not run.is_to_be_extended
        return other, bool(run.changes()), not run.same_settings, bool(lost), not named, *newness

    if not runs:
        return None
    run = min(runs, key=misfit)
    if not run.same_method:
        raise RunError(f"{run.folder} holds a run of {run.name}. Choose another run_dir.")
    run.require_settings()
    return run


def _other_seed(request: Request, base: Path) -> EarlierRun | None:
    """A run of the same command under older defaults, whose sweep this seed would split."""
    runs = _asked_for(_relatives(base, "seed*", None), request)
    runs = [run for run in runs if not (run.lost_settings or run.summary["extensions"])]
    if not runs or any(run.same_settings for run in runs):
        return None
    return max(runs, key=lambda run: run.summary["created"])


def _relatives(base: Path, seeds: str, loss_label: str | None) -> list[Path]:
    """Folders of the same algorithm and env, whatever their settings."""
    env, algorithm = base.parents[1], base.parents[2]
    patterns = [f"{glob.escape(env.name)}/*/{seeds}{suffix}" for suffix in ("", ".run*")]
    homes = [algorithm]
    if loss_label:
        homes += algorithm.parent.glob(f"{glob.escape(loss_label)}-*")
    return sorted({path for home in homes for each in patterns for path in home.glob(each)})


def _asked_for(folders: Iterable[Path], request: Request) -> list[EarlierRun]:
    runs = []
    for folder in folders:
        with suppress(RunError):  # A damaged run of other settings is not in the way.
            run = EarlierRun(folder, request)
            # An extended run is not what its new total_steps would have given from the start.
            fits = run.same_command if run.summary["extensions"] else run.is_asked_for
            runs += [run] if run.same_method and fits else []
    return runs


def _take_up(run: EarlierRun, request: Request) -> Claim:
    summary, config, changes = run.summary, request.config, run.changes()
    labels = {key: x for key, x in _labels(request).items() if x and x != summary[key]}
    summary |= labels
    if run.is_to_be_extended:
        return _extended(run, request)
    stands = run.finished
    if not stands and summary["checkpoint_step"] and not run.has_checkpoint:
        stands = _has_met_its_stop(run, request)
        if not stands:
            raise RunError(
                f"The run in {run.folder} reached step {summary['step']:,}, but its checkpoints "
                "are gone, so it cannot go on. resume=fresh starts a new run beside it."
            )
    _count_as_same(run, request, changes)
    if request.command not in summary["commands"] and not summary["extensions"]:
        summary["commands"].append(request.command)
    if (changes or labels) and stands:
        write_json(run.folder / "summary.json", summary | {"format": FORMAT})
    return Claim(run.folder, summary, run.settings | {"seed": config.seed}, stands)


def _count_as_same(run: EarlierRun, request: Request, changes: dict[str, str]) -> None:
    if changes:
        say(f"Changed, and counted as the same run: {'; '.join(changes.values())}.")
        run.summary["predated"] |= run.predated
    for key in changes:
        run.summary["equivalent"][key].append(request.hashes[key])


def _extended(run: EarlierRun, request: Request) -> Claim:
    summary, changes = run.summary, run.changes()
    before, after = run.settings["total_steps"], request.config.total_steps
    if not run.has_checkpoint:
        raise RunError(f"The checkpoints of {run.folder} are gone, so it cannot be extended.")
    try:  # A replay has to fill again, as in a new run.
        dataclasses.replace(request.config, total_steps=after - summary["step"]).check()
    except RunError as error:
        raise RunError(f"The added steps are too few. Counting only them, {error}") from None
    changes.pop("experiment", None)
    _count_as_same(run, request, changes)
    summary["equivalent"]["experiment"].append(summary["experiment"])
    summary["predated"] |= run.predated
    schedules = f"Each schedule over total_steps goes on as in a run of {after:,} steps."
    extension = {"step": summary["step"], "from": before, "to": after, "schedules": schedules}
    summary["extensions"] = [*summary["extensions"], extension]
    say(f"Extending the run from {before:,} to {after:,} steps. {schedules}")
    return Claim(run.folder, summary, request.settings)


def _has_met_its_stop(run: EarlierRun, request: Request) -> bool:
    config, summary = request.config, run.summary
    if config.stop_step and summary["step"] >= config.stop_step:
        return True
    reached = run.stop_return if summary["reason"] == "stop_return" else None
    return None not in (reached, config.stop_return) and config.stop_return <= reached  # type: ignore[operator]


def _new_summary(request: Request) -> dict[str, Any]:
    new = {"id": uuid.uuid4().hex[:12], "created": round(time.time(), 3), "sources": []}
    return blank_summary() | new | _labels(request) | {"commands": [request.command]}


def _labels(request: Request) -> dict[str, Any]:
    return {"name": request.config.name, "tags": list(request.config.tags)}


def _open_new(new: Claim, patient: bool) -> tuple[Claim, ExitStack]:
    """With `patient`, a folder that another process has just taken is passed over."""
    base = new.folder
    taken = [_number(path) for path in _attempts(base) if _is_run(path)]
    for number in itertools.count(max(taken, default=0) + 1):
        folder = base if number == 1 else base.with_name(f"{base.name}.run{number}")
        names = ("config.yaml", "metrics.jsonl", "checkpoints", "curve.png")
        if found := [name for name in names if (folder / name).exists()]:
            raise RunError(f"{folder} is no run but holds a {found[0]}. Choose another run_dir.")
        try:
            return new._replace(folder=folder), locked(folder)
        except Busy:
            if not patient:
                raise
    raise AssertionError("unreachable")


def _base(request: Request) -> Path:
    config = request.config
    if config.run_dir:
        return Path(config.run_dir).expanduser().resolve()
    env = re.sub(r"[^\w.-]+", "_", config.env).strip(".")
    parts = request.name, env, experiment_id(config), f"seed{config.seed}"
    return Path(config.runs_root).expanduser().resolve().joinpath(*parts)


def _is_run(folder: Path) -> bool:
    return (folder / "summary.json").exists()


def _attempts(base: Path) -> list[Path]:
    """`base`, and the runs started beside it as `<base>.run2`, `<base>.run3`, ..."""
    pattern = re.compile(re.escape(base.name) + r"(\.run\d+)?")
    siblings = base.parent.iterdir() if base.parent.is_dir() else ()
    return [path for path in siblings if pattern.fullmatch(path.name)]


def _number(folder: Path) -> int:
    return int(match[1]) if (match := re.search(r"\.run(\d+)$", folder.name)) else 1
