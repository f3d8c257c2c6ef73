"""The user's say over methods: their grouping, choice, order and names, and the step compared."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from jaxcade import RunError
from experiments.report.results import SAME_STEP, Result, group, steps_differ
from experiments.selection import natural, number, require_known
from jaxcade.runs.folder import as_typed

BARE = "algorithm", "name"  # Their values need no key beside them.


def regroup(results: list[Result], keys: Sequence[str]) -> list[str]:
    """Names methods by these settings alone. Gives a note on each that then pools several."""
    require_known(keys, [result.facts for result in results])
    before = {result.folder: result.method for result in results}
    for result in results:
        pairs = ((key, as_typed(result.facts.get(key))) for key in keys)
        result.method = " ".join(value if key in BARE else f"{key}={value}" for key, value in pairs)
    pooled = {
        m: sorted({before[r.folder] for r in rs})
        for m, rs in group(results, lambda r: r.method).items()
    }
    return [
        f"{method} pools the runs of {'; '.join(parts)}. Each run counts as a seed."
        for method, parts in pooled.items()
        if len(parts) > 1
    ]


def matching(pattern: str, results: Sequence[Result]) -> list[Result]:
    """The runs that go by this name or, failing that, that fit it with `*` for any text."""
    runs = [r for r in results if pattern in r.names] or [
        r
        for r in results
        if any(fnmatchcase(name, pattern.replace("[", "[[]")) for name in r.names)
    ]
    if not runs:
        known = ", ".join(map(repr, sorted({r.method for r in results}, key=_in_order)))
        raise RunError(f"There is no method {pattern!r}. The methods are: {known}.")
    return runs


def relabel(results: list[Result], rename: Mapping[str, str]) -> None:
    """Renames methods, the first words of methods, and envs. Methods keep their old names too."""
    before = len(group(results, lambda r: r.method)), len(group(results, lambda r: r.task))
    for result in results:
        first_words = [result.algorithm] * result.method.startswith(result.algorithm)
        result.names = frozenset([result.method, *first_words])
    for old, new in rename.items():
        on_env = [r for r in results if old in (r.env, r.title, r.task)]
        for r in on_env:
            r.task, r.title = (
                (new, r.title)
                if old == r.task != r.title
                else (new + r.task.removeprefix(r.title), new)
            )
        for r in [] if on_env else matching(old, results):
            whole = old != r.algorithm
            r.method = new if whole else new + r.method.removeprefix(old)
            r.algorithm = r.algorithm if whole else new
            r.names |= {r.method, new}
    if (len(group(results, lambda r: r.method)), len(group(results, lambda r: r.task))) != before:
        raise RunError("Two methods or envs would get one name. To pool runs, group by a setting.")


def arrange(results: list[Result], wanted: Sequence[str]) -> list[Result]:
    """The runs of the `wanted` methods, in that order."""
    order = [
        method
        for runs in [matching(each, results) for each in wanted] or [results]
        for method in sorted({r.method for r in runs}, key=_in_order)
    ]
    results = [result for result in results if result.method in order]
    for result in results:
        result.rank = order.index(result.method)
    return sorted(results, key=lambda r: (r.task, r.rank, r.seed))


def cut_at(results: list[Result], step: float | str) -> None:
    """Scores each run as it stood at `step`. "common" is the last that all of a task reached."""
    if step != "common" and (number(step) or 0) < 1:
        raise RunError(f"Cannot compare at step {step}. Give a number, such as 1e6, or common.")
    for runs in group(results, lambda r: r.task).values():
        at = int(number(step) or min(run.step for run in runs))
        if step == "common" and not steps_differ(runs):
            continue
        for run in runs:
            if run.step < at or (score := run.score_at(at)) is None:
                raise RunError(
                    f"{run.folder} has no {run.measure} at step {at:,}. Choose another step, or "
                    "leave that run out."
                )
            others = (
                dict.fromkeys(("train_return", "eval_return")) if run.step > SAME_STEP * at else {}
            )
            run.summary, run.step = run.summary | others | {run.measure: score}, at


def _in_order(method: str) -> list[tuple[int, float, str]]:
    """Alphabetical, but with the values of settings by their size."""
    return [natural(word) for word in re.split(r"[=, ]+", method)]
