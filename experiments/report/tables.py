"""Tables of scores as Markdown, CSV and LaTeX."""

import csv
import io
import math
import re
from collections.abc import Sequence
from statistics import fmean, stdev

from experiments.report.results import Result, group, steps_differ
from experiments.report.statistics import Estimate

Table = Sequence[Sequence[str]]  # The first row is the head.
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}"}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}


def scores(results: list[Result]) -> Table:
    """A row for each task and a column for each method: mean ± deviation over seeds (seeds).

    Where the runs of a task differ in length, each cell gives its steps.
    """
    methods = sorted({r.method for r in results})
    cells = group(results, lambda r: (r.task, r.method))

    uneven = {task: steps_differ(runs) for task, runs in group(results, lambda r: r.task).items()}

    def cell(runs: list[Result]) -> str:
        values = [run.score for run in runs]
        digits = 0 if abs(fmean(values)) >= 1000 else 1 if abs(fmean(values)) >= 10 else 2
        spread = f" ± {stdev(values):,.{digits}f}" if len(values) > 1 else ""
        return (
            f"{fmean(values):,.{digits}f}{spread} ({len(values)})"
            + f" at {in_steps(runs)}" * uneven[runs[0].task]
        )

    tasks = dict.fromkeys(r.task for r in results)
    rows = [[t, *(cell(cells[t, m]) if (t, m) in cells else "n/a" for m in methods)] for t in tasks]
    return [["Env", *methods], *rows]


def in_steps(runs: list[Result]) -> str:
    ends = (extreme(run.step for run in runs) for extreme in (min, max))
    short = [
        f"{n / 1e6:.3g}M" if n >= 999_500 else f"{n / 1e3:.3g}k" if n >= 1000 else str(n)
        for n in ends
    ]
    return " to ".join(dict.fromkeys(short))


def interval(estimate: Estimate, digits: int = 3) -> str:
    value, low, high = (f"{number:.{digits}f}" for number in estimate)
    return value if math.isnan(estimate.low) else f"{value} ({low} to {high})"


def inert(text: str) -> str:
    """Text that a spreadsheet does not take for a formula."""
    return "'" * text.startswith(("=", "+", "-", "@")) + text


def as_csv(results: list[Result]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["env", "method", "seeds", "steps", "mean", "deviation", "min", "max", "of"])
    for (task, method), runs in group(results, lambda r: (r.task, r.method)).items():
        values, steps = [run.score for run in runs], min(run.step for run in runs)
        spread = stdev(values) if len(values) > 1 else ""
        numbers = len(runs), steps, fmean(values), spread, min(values), max(values)
        writer.writerow([*map(inert, (task, method)), *numbers, runs[0].measure])
    return text.getvalue()


def plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*|<>\[\]$&~]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def as_markdown(table: Table) -> str:
    head, *rows = (f"| {' | '.join(map(plain, row))} |\n" for row in table)
    return "".join([head, "|---" + "|---:" * (len(table[0]) - 1) + "|\n", *rows])


def as_latex(table: Table) -> str:
    """Needs the booktabs package."""
    head, *rows = (
        " & ".join(row) + r" \\"
        for row in ([c.translate(str.maketrans(LATEX)) for c in r] for r in table)
    )
    opening = r"\begin{tabular}{l" + "r" * (len(table[0]) - 1) + "}"
    return "\n".join(
        [opening, r"\toprule", head, r"\midrule", *rows, r"\bottomrule", "\\end{tabular}\n"]
    )
