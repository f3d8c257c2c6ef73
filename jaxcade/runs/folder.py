"""Decides which folder a run belongs in, and keeps other processes out of it."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import yaml

from jaxcade import RunError
from jaxcade.config import RunConfig, experiment_id, flatten, learning_settings
from jaxcade.logs.progress import say
from jaxcade.runs.checkpoints import Checkpoints
from jaxcade.runs.identity import Identity, label

FORMAT = 1
LOCK = ".lock"


def read_summary(folder: Path) -> dict[str, Any]:
    path = folder / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
        version = summary["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(
            f"{folder} is not a whole run folder: cannot read its summary.json ({error}). "
            "A run folder's name usually ends in seed<N>."
        ) from None
    if version > FORMAT:
        raise RunError(f"{folder} has run format {version}. Upgrade jaxcade to open it.")
    return summary


def read_settings(folder: Path) -> dict[str, Any]:
    path = folder / "config.yaml"
    try:
        return dict(yaml.load(path.read_bytes(), yaml.CSafeLoader))
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        raise RunError(f"Cannot read {path}: {error}") from None


@contextmanager
def claim(config: RunConfig, identity: Identity) -> Iterator[Path]:
    """The folder of this run, new or not, locked."""
    try:
        folder, lock = _choose(config, identity)
    except filelock.Timeout as error:
        raise RunError(
            f"Another process is training in {Path(error.lock_file).parent}. "
            "Stop it, or use another seed or resume=fresh."
        ) from None
    except OSError as error:
        raise RunError(unwritable(error)) from None
    try:
        yield folder
    finally:
        lock.release()


def unwritable(error: OSError) -> str:
    return f"Cannot write the run's files: {error}. Free space, or change runs_root or run_dir."


def _choose(config: RunConfig, identity: Identity) -> tuple[Path, filelock.BaseFileLock]:
    name, source = label(identity.algorithm, identity.variant), identity.source
    base = _base(config, name)
    resume = config.resume or ("auto" if config.run_dir else "fresh")
    runs = {
        path: read_summary(path) for path in _attempts(base) if (path / "summary.json").exists()
    }
    if resume != "fresh" and runs:
        # The newest run of this source, but before it the very folder that the user named.
        order = sorted(runs, key=lambda path: bool(config.run_dir) and path == base)[::-1]
        folder = next((path for path in order if runs[path]["source"] == source), order[0])
        if name != (held := label(runs[folder]["algorithm"], runs[folder]["variant"])):
            raise RunError(f"{folder} holds a run of {held}. Choose another run_dir.")
        _require_same_settings(folder, config)
        if runs[folder]["source"] == source:
            return folder, _lock(folder)
        if runs[folder]["status"] != "finished" and Checkpoints(folder).newest_first():
            if resume == "continue":
                return folder, _lock(folder)
            raise RunError(
                f"The source has changed since the unfinished run in {folder} began. Add "
                "resume=continue to go on with the new code, or resume=fresh to start a new run."
            )
        say(f"The source has changed since the run in {folder}, so a new run starts beside it.")
    for number in range(max(map(_number, runs), default=0) + 1, 10**6):
        folder = base if number == 1 else base.with_name(f"{base.name}.run{number}")
        _require_unused(folder)
        try:
            return folder, _lock(folder)
        except filelock.Timeout:
            if resume != "fresh":
                raise
    raise AssertionError("unreachable")


def _base(config: RunConfig, name: str) -> Path:
    if config.run_dir:
        return Path(config.run_dir).expanduser().resolve()
    env = re.sub(r"[^\w.-]+", "_", config.env).strip(".")
    parts = name, env, experiment_id(config), f"seed{config.seed}"
    return Path(config.runs_root).expanduser().resolve().joinpath(*parts)


def _attempts(base: Path) -> list[Path]:
    """`base`, and the runs started beside it as `<base>.run2`, `<base>.run3`, ..."""
    pattern = re.compile(re.escape(base.name) + r"(\.run\d+)?")
    siblings = base.parent.iterdir() if base.parent.is_dir() else ()
    return sorted((path for path in siblings if pattern.fullmatch(path.name)), key=_number)


def _number(folder: Path) -> int:
    return int(match[1]) if (match := re.search(r"\.run(\d+)$", folder.name)) else 1


def _lock(folder: Path) -> filelock.BaseFileLock:
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK)
    lock.acquire(blocking=False)
    return lock


def _require_unused(folder: Path) -> None:
    names = ("config.yaml", "metrics.jsonl", "checkpoints", "curve.png")
    if taken := [name for name in names if (folder / name).exists()]:
        raise RunError(f"{folder} is no run but holds a {taken[0]}. Choose another run_dir.")


def _require_same_settings(folder: Path, config: RunConfig) -> None:
    if not (folder / "config.yaml").exists():  # Killed between its first two writes.
        return
    wanted, saved = learning_settings(config), read_settings(folder)
    new = dict(flatten(wanted))
    old = dict(flatten({key: saved.get(key, value) for key, value in wanted.items()}))
    if changed := sorted(key for key in new | old if new.get(key) != old.get(key)):
        listed = ", ".join(f"{key}={old.get(key)} (now {new.get(key)})" for key in changed)
        raise RunError(
            f"The run in {folder} has {listed}. Restore that, or choose another run_dir."
        )
