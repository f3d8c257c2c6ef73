"""Other people's scores, and whether they were reached under a run's protocol."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxcade import EnvError, RunError
from envs.names import find_task
from envs.protocol import protocol_name
from experiments.report.results import Result, group

DATA = Path(__file__).parents[1] / "data"
COLUMNS = "env", "method", "step", "score"
REACH = 2.05  # Shipped curves are drawn as far as this many times the steps of the longest run.


class Mark(NamedTuple):
    """A published score."""

    env: str
    method: str
    step: float
    score: float
    protocol: str = ""


def marks_by_task(
    results: list[Result], source: str | Path
) -> tuple[dict[str, list[Mark]], list[str]]:
    """`source` is "matching", "all" or "none" of the shipped curves, or a file to add to those
    that match. Also gives notes for the report."""
    atari = any(result.is_atari for result in results) and source != "none"
    shipped = read_marks(DATA / "atari_published_curves.csv") if atari else []
    own = [] if source in ("matching", "all", "none") else read_marks(Path(source).expanduser())
    marks, used = {}, set()
    for task, runs in group(results, lambda r: r.task).items():
        first, reach = runs[0], REACH * max(run.step for run in runs)
        protocol = protocol_name(first.options) if first.is_atari else None
        chosen = [mark for mark in own if mark.env in (first.env, first.title, task)]
        used |= {mark.env for mark in chosen}
        chosen += [
            mark
            for mark in shipped
            if mark.env == first.env and mark.step <= reach
            if source == "all" or mark.protocol == protocol
        ]
        marks[task] = [_labelled(mark, protocol, first.is_atari) for mark in chosen]
    absent = ", ".join(sorted({mark.env for mark in own} - used))
    return marks, [f"Published, but with no run of that name: {absent}."] * bool(absent)


def _labelled(mark: Mark, protocol: str | None, is_atari: bool) -> Mark:
    if mark.protocol.lower() == protocol:
        return mark
    remark = f"{'different ' * is_atari}protocol: {mark.protocol}"
    return mark._replace(
        method=f"{mark.method} ({remark if mark.protocol else 'protocol not stated'})"
    )


def read_marks(path: Path) -> list[Mark]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise RunError(f"Cannot read {path} as UTF-8 text: {error}.") from None
    names, marks = dict[str, str](), []
    for number, row in _rows(path, lines):
        step, score = (_number(path, number, row, key) for key in ("step", "score"))
        if row["env"] not in names:
            names[row["env"]] = _spelled(row["env"])
        marks.append(Mark(names[row["env"]], row["method"], step, score, row.get("protocol", "")))
    return marks


def _rows(path: Path, lines: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header, which may follow a title and use commas, semicolons or tabs."""
    for start, line in enumerate(lines):
        for delimiter in ",;\t":
            reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            header = [cell.strip().lower() for cell in next(reader)] if delimiter in line else []
            if not set(COLUMNS) <= set(header):
                continue
            for row in reader:
                cells, number = [cell.strip() for cell in row], start + reader.line_num
                if any(cells[len(header) :]):
                    raise RunError(
                        f"Line {number} of {path} has more cells than the header. Write numbers "
                        "without separators, as 4000, and quote text that holds a comma."
                    )
                if any(cells):
                    yield number, dict(zip(header, cells + [""] * len(header), strict=False))
            return
    raise RunError(f"{path} has no header that names the columns {','.join(COLUMNS)}. Add one.")


def _number(path: Path, line: int, row: dict[str, str], key: str) -> float:
    try:
        if math.isfinite(number := float(row[key].replace("\N{MINUS SIGN}", "-"))):
            return number
    except ValueError:
        pass
    raise RunError(
        f"Line {line} of {path} has the {key} {row[key]!r}. Write a plain number, as 4000 or 195.5."
    )


def _spelled(env: str) -> str:
    try:
        return find_task(env, suggest=False).name
    except EnvError:  # A Python env, or a task that its protocol sets apart.
        return env
