"""Chooses runs by conditions such as `env=Pong`, `tags=paper` or `learning_rate<1e-3`."""

import difflib
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from jaxcade import RunError, flatten
from jaxcade.runs.folder import as_typed, label

CONDITION = re.compile(r"([\w.]+)(!=|<=|>=|==?|<|>)(.*)", re.DOTALL)
ORDERS: dict[str, Any] = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
SUFFIXES = {"k": "e3", "m": "e6", "b": "e9"}
Facts = dict[str, Any]


def facts_of(summary: Mapping[str, Any], config: Mapping[str, Any]) -> Facts:
    """What a run can be chosen, sorted and grouped by."""
    return dict(flatten(summary["predated"] | dict(config))) | {
        "algorithm": label(summary["algorithm"], summary["variant"]),
        **{
            key: summary.get(key)
            for key in ("name", "tags", "status", "step", "seconds", "created")
        },
        **{key: summary.get(f"{key}_return") for key in ("train", "eval")},
        **summary["evaluation"],
        "code": summary["sources"][-1][:6],
    }


def require_known(
    keys: Iterable[str], runs: Sequence[Mapping[str, Any]], what: str = "setting"
) -> None:
    known = set().union(*runs)
    for key in keys:
        if runs and key not in known:
            near = [
                each for each in sorted(known) if key in (_initials(each), each.partition("_")[2])
            ]
            near = near or difflib.get_close_matches(key, known, 3) or sorted(known)
            raise RunError(f"No run has the {what} {key}. Try {', '.join(near)}.")


def chosen(runs: Sequence[Facts], conditions: Iterable[str]) -> list[bool]:
    """Whether each run meets all the conditions. `a,b` means either, and `*` any text."""
    parsed = []
    for text in conditions:
        if not (match := CONDITION.fullmatch(text)):
            raise RunError(f"Cannot read the condition {text}. Write it as env=Pong or eval>10.")
        key, relation, value = match.groups()
        if relation in ORDERS and number(value) is None:
            raise RunError(f"{text} compares with no number. Write it as {key}{relation}10.")
        parsed.append(("tags" if key == "tag" else key, relation.replace("==", "="), value))
    require_known((key for key, *_ in parsed), runs)
    return [all(_meets(run, *condition) for condition in parsed) for run in runs]


def number(value: Any) -> float | None:
    try:
        return float(re.sub(r"(?<=\d)[kmb]$", lambda m: SUFFIXES[m[0]], str(value).lower()))
    except ValueError:
        return None


def natural(value: Any) -> tuple[int, float, str]:
    """A key that sorts numbers by their size, and then text."""
    found = number(value)
    return (1, 0, as_typed(value)) if found is None else (0, found, "")


def _initials(key: str) -> str:
    return "".join(word[:1] for word in key.split("_"))


def _meets(run: Facts, key: str, relation: str, wanted: str) -> bool:
    if relation in ORDERS:
        found = number(run.get(key))
        return found is not None and ORDERS[relation](found, number(wanted))
    values = run.get(key, []) if key == "tags" else [run[key]] if key in run else []
    values = [*values, *(str(x).rpartition(":")[2] for x in values if key == "env")]
    options = [wanted, *wanted.split(",")]
    return any(_equal(value, each) for value in values for each in options) == (relation == "=")


def _equal(value: Any, wanted: str) -> bool:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value == number(wanted)
    pattern = wanted.lower().replace("[", "[[]")
    return fnmatchcase(
        as_typed(value).lower(), "null" if value is None and pattern == "none" else pattern
    )


def folders_and_conditions(words: Sequence[str]) -> tuple[list[Path], list[str]]:
    conditions = [word for word in words if CONDITION.fullmatch(word) and not Path(word).is_dir()]
    return [Path(word) for word in words if word not in conditions], conditions
