"""Tables of scores as Markdown, CSV and LaTeX."""

import math
import re
from collections.abc import Sequence
from statistics import fmean, stdev

from pandas import DataFrame

from experiments.report.results import Result, group, methods_of, steps_differ
from experiments.report.statistics import Comparison, Estimate

Table = Sequence[Sequence[str]]  # The first row is the head.
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}"}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}


class Bold(str):
    """The cell that is the best of its kind."""


def best_in_bold(cells: Sequence[str], values: Sequence[float]) -> list[str]:
    """NaN stands for a cell that takes no part. One cell alone is not the best of anything."""
    rivals = [value for value in values if not math.isnan(value)]
    best = max(rivals) if len(rivals) > 1 else math.nan
    return [
        Bold(cell) if value == best else cell for cell, value in zip(cells, values, strict=True)
    ]


def scores(results: list[Result], bold: bool = True) -> Table:
    """A row for each task and a column for each method: mean ± deviation over seeds (seeds).

    Where the runs of a task differ in length, each cell gives its steps, and none is in bold.
    """
    methods, rows = methods_of(results), []
    for task, alike in group(results, lambda r: r.task).items():
        by_method, uneven = group(alike, lambda r: r.method), steps_differ(alike)
        columns = [by_method.get(method, []) for method in methods]
        cells = [
            _cell(runs) + f" at {in_steps(runs)}" * uneven if runs else "n/a" for runs in columns
        ]
        means = [
            fmean(r.score for r in runs) if runs and not uneven else math.nan for runs in columns
        ]
        steps = "not common" if uneven else in_steps([min(alike, key=lambda r: r.step)])
        rows.append([task, *(best_in_bold(cells, means) if bold else cells), steps])
    return [["Env", *methods, "Steps"], *rows]


def _cell(runs: list[Result]) -> str:
    values = [run.score for run in runs]
    digits = 0 if abs(fmean(values)) >= 1000 else 1 if abs(fmean(values)) >= 10 else 2
    spread = f" ± {stdev(values):,.{digits}f}" if len(values) > 1 else ""
    return f"{fmean(values):,.{digits}f}{spread} ({len(values)})"


def aggregates(comparison: Comparison) -> Table:
    digits, columns = 3 if comparison.anchors else 2, []
    for estimates in comparison.aggregates.values():
        cells = [interval(each, digits) for each in estimates.values()]
        columns.append(best_in_bold(cells, [each.value for each in estimates.values()]))
    seeds = map(str, comparison.seeds.values())
    rows = zip(comparison.seeds, *columns, seeds, strict=True)
    return [[comparison.scale, *comparison.aggregates, "Seeds"], *rows]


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


def as_csv(table: DataFrame) -> str:
    """With no text that a spreadsheet would take for a formula."""

    def inert(cell: object) -> object:
        return (
            f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")) else cell
        )

    return table.map(inert).to_csv(index=False, lineterminator="\n")


def plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*|<>\[\]$&~]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def as_markdown(table: Table) -> str:
    def cell(text: str) -> str:
        return f"**{plain(text)}**" if isinstance(text, Bold) else plain(text)

    head, *rows = (f"| {' | '.join(map(cell, row))} |\n" for row in table)
    return "".join([head, "|---" + "|---:" * (len(table[0]) - 1) + "|\n", *rows])


def as_latex(table: Table, caption: str = "") -> str:
    """Needs the booktabs package. The caption is a comment above it."""

    def cell(text: str) -> str:
        escaped = " ".join(text.split()).translate(str.maketrans(LATEX))
        escaped = re.sub(r"(?<![\w=])-(?=\d)", "$-$", escaped)
        return rf"\textbf{{\boldmath {escaped}}}" if isinstance(text, Bold) else escaped

    head, *rows = (" & ".join(map(cell, row)) + r" \\" for row in table)
    opening = r"\begin{tabular}{l" + "r" * (len(table[0]) - 1) + "}"
    comment = [f"% {cell(caption)}"] * bool(caption)
    return "\n".join(
        [
            *comment,
            opening,
            r"\toprule",
            head,
            r"\midrule",
            *rows,
            r"\bottomrule",
            "\\end{tabular}\n",
        ]
    )
