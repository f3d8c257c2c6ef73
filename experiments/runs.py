"""Lists runs: how each stands, its scores, and the settings that differ between them."""

import argparse
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxcade import RunError, flatten
from experiments.selection import (
    Facts,
    chosen,
    facts_of,
    folders_and_conditions,
    natural,
    require_known,
)
from jaxcade.launch.command import short_errors
from jaxcade.runs.folder import as_typed, find_runs, learning_part, read_settings, read_summary

if TYPE_CHECKING:
    from pandas import DataFrame

COLUMNS = "name", "algorithm", "env", "seed", "status", "step", "train", "eval", "tags"


def list_runs(
    *folders: str | os.PathLike[str],
    where: str | Iterable[str] = (),
    sort: str | Iterable[str] = (),
) -> "DataFrame":
    """What `jaxcade runs` lists, with a column for each setting that differs."""
    from pandas import DataFrame

    conditions, keys = ([x] if isinstance(x, str) else list(x) for x in (where, sort))
    runs = _selected([Path(folder) for folder in folders], conditions, keys)
    differing = dict.fromkeys(key for own in _differing(runs) for key in own)
    columns = list(dict.fromkeys([*COLUMNS, "total_steps", *differing, "folder"]))
    return DataFrame(runs, columns=columns)


def _selected(roots: list[Path], conditions: Sequence[str], sort: Sequence[str]) -> list[Facts]:
    runs = [_read(folder) for folder in find_runs(x.expanduser() for x in roots or [Path("runs")])]
    keys = [key.strip() for each in sort for key in each.split(",")]
    require_known((key.lstrip("-") for key in keys), runs)
    runs = [run for run, wanted in zip(runs, chosen(runs, conditions), strict=True) if wanted]
    for key in reversed(keys):  # Runs that lack a value come last, in either direction.
        name = key.lstrip("-")
        runs.sort(key=lambda run: natural(run.get(name)), reverse=key != name)
        runs.sort(key=lambda run: run.get(name) is None)
    return runs


def _read(folder: Path) -> Facts:
    try:
        summary, config = read_summary(folder), read_settings(folder)
        learning = ["preset", "code", *dict(flatten(learning_part(config, summary)))]
        facts = facts_of(summary, config) | {"learning": learning}
    except (RunError, KeyError):
        facts = {"status": "damaged", "learning": []}
    return facts | {"folder": str(folder)}


def _differing(runs: list[Facts]) -> list[list[str]]:
    """Defaults follow the algorithm and the env, so only runs that share those are compared."""
    seen: dict[tuple[str, ...], set[str]] = {}
    for run in runs:
        for key in run["learning"]:
            seen.setdefault((run["algorithm"], run["env"], key), set()).add(repr(run[key]))
    return [
        [
            k
            for k in run["learning"]
            if len(seen[run["algorithm"], run["env"], k]) > 1 and k not in COLUMNS
        ]
        for run in runs
    ]


def _cells(run: Facts, differing: list[str]) -> dict[str, str]:
    cells: dict[str, Any] = {key: "" if run.get(key) is None else run[key] for key in COLUMNS}
    if run["status"] != "damaged":
        cells |= {key: _score(run[key]) for key in ("train", "eval")}
        cells |= {"step": f"{run['step']:,}/{run['total_steps']:,}", "tags": ",".join(run["tags"])}
    cells["settings"] = " ".join(f"{key}={as_typed(run[key])}" for key in differing)
    return {key: printable(str(cell)) for key, cell in (cells | {"folder": run["folder"]}).items()}


def _score(score: float | None) -> str:
    return "-" if score is None else f"{score:,.{1 + (abs(score) < 10)}f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="jaxcade runs", description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", metavar="FOLDER|CONDITION", help="by default runs; env=Pong, 'eval>10'")
    add("--where", action="append", default=[], metavar="CONDITION", help="the same as a bare one")
    add("--sort", action="append", default=[], metavar="KEY", help="a column or a setting")
    add("--reverse", "-r", action="store_true", help="from the highest down")
    words = re.sub("--sort\0-(?!-)", "--sort=-", "\0".join(sys.argv[1:]))  # As in --sort -eval.
    arguments = parser.parse_intermixed_args(words.split("\0") if words else [])
    roots, conditions = folders_and_conditions(arguments.words)
    keys = [
        key for each in arguments.sort or ["created"] * arguments.reverse for key in each.split(",")
    ]
    with short_errors():
        conditions += arguments.where
        if not (runs := _selected(roots, conditions, ["-" * arguments.reverse + k for k in keys])):
            sys.exit(f"These folders hold no runs{' that meet the conditions' * bool(conditions)}.")
        rows = list(map(_cells, runs, _differing(runs)))
        shown = [key for key in rows[0] if key not in ("name", "tags") or any(r[key] for r in rows)]
        table = [shown, *([row[key] for key in shown] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for cells in table:
            print("  ".join(map(str.ljust, cells, widths)).rstrip())


def printable(text: str) -> str:
    """Someone else's run must not be able to steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


if __name__ == "__main__":
    main()
