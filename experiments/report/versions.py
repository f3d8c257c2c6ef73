"""Which runs count as runs of the same code."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

from jaxcade.runs.folder import accepted

Summary = dict[str, Any]


def linked(hashes: Iterable[list[str]]) -> dict[str, str]:
    """Each hash, with the smallest that a chain of runs has had beside it or accepted for it."""
    classes: list[set[str]] = []
    for own in map(set, hashes):
        joined = own.union(*(each for each in classes if each & own))
        classes = [*(each for each in classes if not each & own), joined]
    return {member: min(each) for each in classes for member in each}


def code_names(summaries: Sequence[Summary]) -> list[str]:
    """A short name for the code of each run of one algorithm.

    Runs differ where a file that both reach does, unless `resume=continue` has linked them. A
    file that only one reaches, such as its env's, sets nothing apart.
    """
    classes = linked(accepted(summary, "source") for summary in summaries)
    files: dict[str, dict[str, set[str]] | None] = dict.fromkeys(sorted(classes.values()))
    for summary in summaries:
        name = classes[summary["sources"][0]]
        for file, digest in (summary["files"] or {}).items():
            # The algorithm's own code is always compared, wherever it lay.
            file = "" if PurePath(file).stem in (summary["algorithm"], "<train>") else file
            files[name] = known = files[name] or {}
            known.setdefault(file, set()).add(digest)
    names, merged = {}, dict[str, Any]()
    for name, own in files.items():
        fits = (other for other, theirs in merged.items() if own and theirs and _agree(own, theirs))
        names[name] = next(fits, name)
        merged[names[name]] = own and own | merged.get(names[name], {})
    return [names[classes[summary["sources"][0]]][:6] for summary in summaries]


def _agree(a: dict[str, set[str]], b: dict[str, set[str]]) -> bool:
    return all(a[file] == b[file] for file in a.keys() & b.keys())
