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


def matching(pattern: str, methods: Sequence[str]) -> list[str]:
    """The method of that name or, failing that, those that fit it with `*` for any text."""
    fitting = (
        [pattern]
        if pattern in methods
        else [m for m in methods if fnmatchcase(m, pattern.replace("[", "[[]"))]
    )
    if not fitting:
        raise RunError(
            f"There is no method {pattern!r}. The methods are: {', '.join(map(repr, methods))}."
        )
    return fitting


def arrange(
    results: list[Result], wanted: Sequence[str], rename: Mapping[str, str]
) -> list[Result]:
    """The runs of the `wanted` methods, which may go by their old names or their new ones."""
    methods = sorted({result.method for result in results}, key=_in_order)
    names = {old: new for pattern, new in rename.items() for old in matching(pattern, methods)}
    names = {method: names.get(method, method) for method in methods}
    by_new = {new: old for old, new in names.items()}
    if len(by_new) < len(names):
        raise RunError("Two methods would get one name. To pool their runs, group by a setting.")
    order = [m for each in wanted for m in matching(by_new.get(each, each), methods)] or methods
    results = [result for result in results if result.method in order]
    for result in results:
        result.rank, result.method = order.index(result.method), names[result.method]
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
